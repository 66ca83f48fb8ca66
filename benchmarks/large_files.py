"""What large files cost, beside `cp` and `sha256sum`: `python -m benchmarks.large_files [FOLDER]`.

Each round writes new random files, and times the tools and the calls on them in turn, so that
drift in the machine cancels. Every digest is checked against that of `sha256sum`.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import provtrack
from benchmarks.report import setting

TARGET = 1.2  # times the slower of the two tools
CASES = {  # the number of files, and the bytes of each
    "One file of 1 GiB": (1, 1 << 30),
    "8 files of 128 MiB": (8, 128 << 20),
    "4,096 files of 64 KiB": (4096, 64 << 10),
}
COLUMNS = ("`cp`", "`sha256sum`", "`log_artifact`", "again", "`use_artifact`", "again")
# This gives the digest of a directory, as docs/reference/store-format.md defines it.
HASH_A_FOLDER = 'cd "$0" && LC_ALL=C && sha256sum * | sha256sum'


def write_files(path: Path, n_files: int, size_bytes: int) -> None:
    if n_files > 1:
        path.mkdir()
    for number in range(n_files):
        with open(path / f"{number:05}.bin" if n_files > 1 else path, "wb") as file:
            for start in range(0, size_bytes, 1 << 20):
                file.write(os.urandom(min(size_bytes - start, 1 << 20)))


def timed(action: Callable[[], object]) -> float:
    os.sync()  # so that no trial pays for the writes of the one before
    # A hypervisor takes back memory that lies free, and the first write to it is then many times
    # slower. So each trial begins with memory that has just been used.
    with tempfile.TemporaryFile() as scratch:
        scratch.writelines(itertools.repeat(bytes(1 << 20), 1200))
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def time_call(call: str, path: Path, store: Path, sha256: str) -> float:
    """Time one call in a run of its own, and check what it recorded."""
    with provtrack.start_run(store=store) as run:
        seconds = timed(lambda: getattr(run, call)(path))
    (row,) = provtrack.open_store(store).run(run.id).artifacts().to_pylist()
    if (row["sha256"], row["stored"]) != (sha256, call == "log_artifact"):
        raise RuntimeError(f"{call} recorded {row}, and sha256sum gives {sha256}")
    return seconds


def one_round(folder: Path, n_files: int, size_bytes: int) -> list[float]:
    path = folder / "data"
    write_files(path, n_files, size_bytes)
    seconds = [timed(lambda: subprocess.run(["cp", "-r", path, folder / "copy"], check=True))]
    subprocess.run(["rm", "-r", folder / "copy"], check=True)
    command = ["sh", "-c", HASH_A_FOLDER] if n_files > 1 else ["sha256sum"]
    output: list[str] = []
    seconds.append(
        timed(lambda: output.append(subprocess.check_output([*command, path], text=True)))
    )
    for call in ("log_artifact", "use_artifact"):  # each has a new store, and so an empty cache
        seconds += [time_call(call, path, folder / call, output[0][:64]) for _ in range(2)]
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where to put the files and the stores")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not (shutil.which("cp") and shutil.which("sha256sum")):
        parser.error("It needs cp and sha256sum. Install GNU coreutils.")
    rounds = defaultdict(list)
    for _ in range(options.rounds):
        for title, case in CASES.items():
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                rounds[title].append(one_round(Path(folder), *case))
    print(f"| seconds | {' | '.join(COLUMNS)} | of the slower tool | target |")
    print(f"|---|{'---:|' * (len(COLUMNS) + 1)}---|")
    ratios = []
    for title, trials in rounds.items():
        medians = [statistics.median(column) for column in zip(*trials, strict=True)]
        ratios.append(max(medians[2:]) / max(medians[:2]))
        cells = " | ".join(f"{seconds:.3f}" for seconds in medians)
        verdict = "met" if ratios[-1] <= TARGET else "**missed**"
        print(f"| {title} | {cells} | {ratios[-1]:.2f} | {TARGET}: {verdict} |")
    version = subprocess.check_output(["sha256sum", "--version"], text=True).splitlines()[0]
    print(setting({"coreutils": version.split()[-1]}, options.rounds))
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
