"""Times each case at its full size and at a tenth, and fails if a target is missed.

Each trial is a new process that may have 256 files open, and checks its answer. Times in Python
leave out the imports; a command's are of its whole process. A case that uses an index in cache/ is
timed cold, with none, and warm. The target is for the warm one. The files are in the page cache.
"""

import argparse
import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import stores
from benchmarks.scale.trial import Case

_MAX_OPEN_FILES = 256
_MAX_GROWTH = 20  # for ten times the work, with room for noise
_LONG_ENOUGH_S = 2.0  # to be timed only once


# Each has a list, `CASES`.
_MODULES = ["cases", "long_runs", "many_writers", "joining", "samples"]
CASES = [
    case for name in _MODULES for case in importlib.import_module(f"{__package__}.{name}").CASES
]


def trial(case: Case, folder: Path, size: int, *, is_cold: bool) -> dict[str, float]:
    if is_cold:
        shutil.rmtree(folder / "store" / "cache", ignore_errors=True)
    function = case.run.__module__, case.run.__name__
    command = [sys.executable, "-m", "benchmarks.scale.trial", *function, folder, str(size)]
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def measure(case: Case, size: int, within: Path, *, is_cold: bool) -> dict[str, float]:
    """The median of three trials, unless they are long."""
    folder = stores.folder_of(case.make, size, within)
    trials = [trial(case, folder, size, is_cold=is_cold)]
    if not is_cold and case.is_repeated and trials[0]["wall_s"] < _LONG_ENOUGH_S:
        trials += [trial(case, folder, size, is_cold=False) for _ in range(2)]
    return {key: statistics.median(each[key] for each in trials) for key in trials[0]}


def report(case: Case, within: Path, *, is_cold: bool) -> bool:
    tenth, full = (measure(case, n, within, is_cold=is_cold) for n in (case.size // 10, case.size))
    growth = full["cpu_s"] / tenth["cpu_s"]
    checks = {} if growth < _MAX_GROWTH else {"linear growth": False}
    if case.target_s is not None and not is_cold:
        checks[f"under {case.target_s:g} s"] = full["wall_s"] < case.target_s
    if case.target_bytes is not None:
        checks[f"under {case.target_bytes / 1e9:g} GB"] = full["peak_bytes"] < case.target_bytes
    title = f"{case.size:,} {case.title}" + (", cold" if is_cold else ", warm" * case.uses_cache)
    verdicts = ", ".join(f"{what}: {'met' if met else 'MISSED'}" for what, met in checks.items())
    print(
        f"{title:<42}{full['wall_s']:8.3f}{full['cpu_s']:8.3f}{full['peak_bytes'] / 1e6:7.0f}"
        f"{tenth['wall_s']:9.3f}{growth:8.1f}  {verdicts}".rstrip(),
        flush=True,
    )
    return all(checks.values())


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the stores, and reuse them")
    parser.add_argument(
        "--shrink", metavar="N", type=int, default=1, help="divide each size by N, for a quick look"
    )
    parser.add_argument("names", metavar="CASE", nargs="*", help="(default: all)")
    args = parser.parse_args()
    if unknown := set(args.names) - (known := {case.run.__name__ for case in CASES}):
        parser.error(f"There is no case {min(unknown)!r}. Choose from {sorted(known)}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_OPEN_FILES, _MAX_OPEN_FILES))
    with tempfile.TemporaryDirectory(prefix="provtrack-scale-") as temporary:
        within, met = Path(args.keep or temporary).absolute(), []
        # With bytecode, as an installed package has.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
        chosen = [case for case in CASES if case.run.__name__ in (args.names or known)]
        chosen = [case._replace(size=case.size // args.shrink) for case in chosen]
        wanted = ((case.make, size) for case in chosen for size in (case.size, case.size // 10))
        stores.build_all(dict.fromkeys(wanted), within)
        print(f"{'':<42}  wall s   CPU s     MB  a tenth  growth")
        for case in chosen:
            for is_cold in (True, False) if case.uses_cache else (False,):
                met.append(report(case, within, is_cold=is_cold))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
