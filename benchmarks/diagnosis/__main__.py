"""`python -m benchmarks.diagnosis [--seed N]` fails under 95%, or on an error in a healthy job."""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import provtrack
from benchmarks.diagnosis.launch import run_job
from benchmarks.diagnosis.plan import FAULTS, Job, plan

TARGET = 0.95


def judge(job: Job, view: provtrack.RunView) -> tuple[bool, list[str]]:
    """A fault is named rightly if the first finding has its kind and exactly its ranks."""
    diagnosis = view.diagnose()
    found = [f"{each.severity} {each.kind} {each.ranks}" for each in diagnosis]
    if job.fault is None:
        return diagnosis.ok and (view.status, view.attempts) == ("finished", 2), found
    first = [(each.kind, each.ranks) for each in diagnosis.findings[:1]]
    return first == [(FAULTS[job.fault], job.ranks_at_fault)], found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2, help="how many run at once")
    parser.add_argument("--only", default="", help="run the jobs with this in their names")
    parser.add_argument("--keep", type=Path, help="keep the store and the logs in this folder")
    args = parser.parse_args()
    jobs = [job for job in plan(args.seed) if args.only in job.name]
    keep = args.keep and args.keep.absolute()
    with contextlib.ExitStack() as stack:
        store = (keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))) / "store"
        provtrack.open_store(store, create=True)
        pool = stack.enter_context(ThreadPoolExecutor(args.jobs))
        latencies_s, right, warnings = [], Counter(), Counter()
        results = pool.map(lambda job: run_job(job, store, keep), jobs)
        for job, latency_s in zip(jobs, results, strict=True):
            is_right, found = judge(job, provtrack.open_store(store).run(job.name))
            right[job.fault is not None] += is_right
            latencies_s += [latency_s] if latency_s else []
            if job.fault is None:
                warnings.update({each.split()[1] for each in found if each.startswith("warning")})
            at_fault = job.ranks_at_fault if job.fault else ""
            print("right" if is_right else "WRONG", job.name, at_fault, found, flush=True)
    n_faults = sum(job.fault is not None for job in jobs)
    n_healthy = len(jobs) - n_faults
    print(f"Faults named by kind and rank: {right[True]} of {n_faults}")
    print(f"Healthy jobs that finished with no error: {right[False]} of {n_healthy}")
    print(f"Healthy jobs with a warning, by kind: {dict(warnings)}")
    if latencies_s:
        print(f"A hang showed after {min(latencies_s):.1f} to {max(latencies_s):.1f} s")
    return int(right[True] < TARGET * n_faults or right[False] < n_healthy)


if __name__ == "__main__":
    sys.exit(main())
