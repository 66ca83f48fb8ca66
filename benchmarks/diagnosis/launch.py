"""Starts a job's ranks under `autolog`, and treats them as a scheduler would."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path

import provtrack
from benchmarks.diagnosis.plan import Job

_TIME_LIMIT_S = 180
_HANG_LIMIT_S = 30
_GRACE_S = 10
# Importing the frameworks takes far longer than a job does, so the ranks are forked from a server.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["benchmarks.diagnosis.preload"])


def run_rank(job: Job, rank: int, store: Path, folder: Path, attempt: int) -> None:
    import torch.distributed as dist

    from benchmarks.diagnosis.loops import LOOPS

    os.setpgid(0, 0)  # so that its loader's workers can be killed with it
    os.chdir(folder)
    log = os.open(f"{attempt}-{rank}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
    os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(job.ranks)))
    os.environ.update(GROUP_RANK="0", TORCHELASTIC_RUN_ID="none", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")  # the file is used instead
    multiprocessing.set_start_method("fork", force=True)
    meeting = f"file://{folder}/rendezvous-{attempt}"
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=job.ranks)
    mesh = {"pp": rank} if job.framework == "pipeline" else None
    with provtrack.start_run(store=store, run_id=job.name, system_interval=0.4, mesh=mesh):
        provtrack.autolog()
        LOOPS[job.framework](job)
        dist.barrier()


def run_job(job: Job, store: Path, keep: Path | None) -> float | None:
    """Run the job to its end. If it hangs, return how long that took to show."""
    with tempfile.TemporaryDirectory(prefix=job.name, dir=keep) as name:
        folder = Path(name)
        latency_s = _attempt(job, store, folder, 1)
        if (folder / "preempted").exists():
            _attempt(job, store, folder, 2)
        for log in folder.glob("*.log") if keep else ():
            log.rename(keep / f"{job.name}-{log.name}")
    return latency_s


def _attempt(job: Job, store: Path, folder: Path, number: int) -> float | None:
    ranks = [
        PROCESSES.Process(target=run_rank, args=(job, rank, store, folder, number))
        for rank in range(job.ranks)
    ]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + _TIME_LIMIT_S
    try:
        while time.monotonic() < deadline and any(rank.is_alive() for rank in ranks):
            time.sleep(0.1)
            if (folder / "hanging").exists():
                return _seconds_until_found(job, store, (folder / "hanging").stat().st_mtime)
            is_preempted = number == 1 and (folder / "preempt").exists()
            if is_preempted or any(rank.exitcode for rank in ranks):
                for rank in ranks:
                    rank.terminate()
                for rank in ranks:
                    rank.join(_GRACE_S)
                if is_preempted:
                    (folder / "preempted").touch()
                break
    finally:
        for rank in ranks:
            rank.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGKILL)
        for rank in ranks:
            rank.join()
    return None


def _seconds_until_found(job: Job, store: Path, began: float) -> float | None:
    view = provtrack.open_store(store).run(job.name)
    while time.time() - began < _HANG_LIMIT_S:
        time.sleep(0.5)
        if any(finding.kind == "hang" for finding in view.diagnose()):
            return time.time() - began
    return None
