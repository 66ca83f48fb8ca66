"""Times a wide and a narrow Spark query on one large run, which was resumed. It needs Java.

The bytes are those that Spark's Python workers read while a query runs, the driver's included.
Each query is run twice, and the second is measured, since the first also starts those workers.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import provtrack
from benchmarks.scale import stores
from benchmarks.scale.trial import expect

RANKS = 8
NAMES = [f"layers.{number}/grad_norm" for number in range(100)]
_NARROW_STEPS = 100


def steps_of(points: int) -> int:
    return points // (RANKS * len(NAMES))


def attempts(points: int) -> list[range]:
    """The second attempt logs a twentieth of the steps again."""
    steps = steps_of(points)
    return [range(steps * 11 // 20), range(steps // 2, steps)]


def values(points: int, attempt: int, rank: int) -> np.ndarray:
    """A row for each of the attempt's steps."""
    shape = len(attempts(points)[attempt]), len(NAMES)
    return np.random.default_rng([attempt, rank]).random(shape)


def resumed_job(folder: Path, points: int) -> None:
    options = {"store": folder / "store", "run_id": "job", "world_size": RANKS, "resume": "allow"}
    for attempt, steps in enumerate(attempts(points)):
        for rank in range(RANKS):
            with provtrack.start_run(rank=rank, **options) as run:
                for step, row in zip(steps, values(points, attempt, rank), strict=True):
                    run.log(dict(zip(NAMES, row.tolist(), strict=True)), step=step)


def expected_sums(points: int, steps: slice) -> np.ndarray:
    """Each name's sum over the ranks and these steps, in the current history."""
    total, resumed_at = np.zeros(len(NAMES)), attempts(points)[1].start
    for rank in range(RANKS):
        current = np.concatenate([values(points, 0, rank)[:resumed_at], values(points, 1, rank)])
        total += current[steps].sum(axis=0)
    return total


def _bytes_read() -> Counter[int]:
    read: Counter[int] = Counter()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name() != "java":
                read[process.pid] = process.io_counters().read_chars
    return read


def measure(session, title: str, where: str, count: int, sums: dict[str, float]) -> None:
    rows = f"FROM metrics WHERE run_id = 'job' {where}"
    query = f"SELECT name, count(*), sum(value), collect_set(task) FROM ({{}} {rows}) GROUP BY name"
    query = query.format("SELECT *, spark_partition_id() AS task")
    session.sql(query).collect()
    before, began = _bytes_read(), time.perf_counter()
    found = session.sql(query).collect()
    wall_s, size_bytes = time.perf_counter() - began, (_bytes_read() - before).total()
    expect("counts", {row[0]: row[1] for row in found}, dict.fromkeys(sums, count))
    expect("sums", all(np.isclose(row[2], sums[row[0]], rtol=1e-9) for row in found), True)
    tasks = len({task for row in found for task in row[3]})
    print(f"{title:<24}{count * len(sums):12,}{tasks:7}{size_bytes / 1e6:9.1f}{wall_s:8.1f}")


def main() -> None:
    from pyspark.sql import SparkSession

    from provtrack.integrations import spark

    parser = argparse.ArgumentParser("python -m benchmarks.scale.spark", description=__doc__)
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the store, and reuse it")
    parser.add_argument("--points", type=int, default=16_000_000, help="(default: %(default)s)")
    args = parser.parse_args()
    points, steps = args.points, steps_of(args.points)
    if steps < 10 * _NARROW_STEPS:
        parser.error(f"--points is {points}. Give 800000 or more.")
    with tempfile.TemporaryDirectory(prefix="provtrack-scale-") as temporary:
        within = Path(args.keep or temporary).absolute()
        os.environ.update(
            PYTHONPATH=str(Path(__file__).parents[2]),
            PYSPARK_PYTHON=sys.executable,
            SPARK_LOCAL_IP="127.0.0.1",
            SPARK_LOCAL_HOSTNAME="127.0.0.1",
        )
        stores.build_all([(resumed_job, points)], within)
        store = stores.folder_of(resumed_job, points, within) / "store"
        settings = {
            "spark.master": "local[*]",
            "spark.log.level": "ERROR",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": temporary,
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            spark.register(session, store)
            files = list(store.glob("runs/job/metrics/*"))
            print(f"{len(files)} files, {sum(f.stat().st_size for f in files) / 1e6:.0f} MB")
            print(f"{'':<24}        rows  tasks  MB read  wall s")
            sums = dict(zip(NAMES, expected_sums(points, slice(None)), strict=True))
            measure(session, "all names and steps", "", steps * RANKS, sums)
            name, of_name = NAMES[7], f"AND name = '{NAMES[7]}'"
            measure(session, "one name", of_name, steps * RANKS, {name: sums[name]})
            first = steps // 2 - _NARROW_STEPS // 2  # around the resume
            where = f"{of_name} AND step >= {first} AND step < {first + _NARROW_STEPS}"
            total = expected_sums(points, slice(first, first + _NARROW_STEPS))[7]
            measure(session, "one name, 100 steps", where, _NARROW_STEPS * RANKS, {name: total})


if __name__ == "__main__":
    # The script that builds a store finds its function by the name of the module.
    from benchmarks.scale import spark as this_module

    this_module.main()
