"""The questions about samples, on a long run that was resumed.

Each id is visited 100 times, in batches of 32. The second attempt replays the last steps of the
first, whose losses there were higher, so an answer that counts them is wrong.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import provtrack
from benchmarks.scale.trial import Case, Watch, expect

EPOCHS = 100
BATCH = 32
PLANTED = 10  # the first samples, whose loss is high
REPLAYED_STEPS = 100
LIMIT_BYTES = 2e9


def _id_of(numbers: np.ndarray) -> np.ndarray:
    return numbers * 1_000_003 + 2**40


def _path_of(numbers: np.ndarray) -> np.ndarray:
    return np.array([f"train/images/{number:012}.jpg" for number in numbers.tolist()], object)


def _steps_per_epoch(rows: int) -> int:
    return rows // EPOCHS // BATCH


def _epoch(number: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples' numbers and their losses, with a row for each step."""
    random = np.random.default_rng(number)
    order = random.permutation(_steps_per_epoch(rows) * BATCH).reshape(-1, BATCH)
    return order, (random.exponential(0.3, order.shape) + 20 * (order < PLANTED)).astype(np.float32)


def _epochs(rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return (_epoch(number, rows) for number in range(EPOCHS))


def _write(folder: Path, rows: int, name_ids) -> None:
    per_epoch = _steps_per_epoch(rows)
    steps = EPOCHS * per_epoch
    names = name_ids(np.arange(per_epoch * BATCH))
    for first, last in ((0, steps // 2 + REPLAYED_STEPS), (steps // 2, steps)):
        with provtrack.start_run(store=folder / "store", run_id="long", resume="allow") as run:
            for step in range(first, last):
                epoch, at = divmod(step, per_epoch)
                if at == 0 or step == first:
                    order, losses = _epoch(epoch, rows)
                    losses += first == 0 and step >= steps // 2
                    ids, means = names[order].tolist(), losses.mean(axis=1).tolist()
                run.log_samples(ids[at], {"loss": losses[at]}, step, context="train")
                run.log({"batch_loss": means[at]}, step, context="train")


def visits(folder: Path, rows: int) -> None:
    _write(folder, rows, _id_of)


def visits_by_path(folder: Path, rows: int) -> None:
    """The ids are strings of 29 characters."""
    _write(folder, rows, _path_of)


def _run(folder: Path) -> provtrack.RunView:
    return provtrack.open_store(folder / "store").run("long")


def _expect_scores(found: pa.Table, rows: int, name_ids) -> None:
    """The score is the mean of a sample's losses plus their standard deviation."""
    by_epoch = []
    for order, losses in _epochs(rows):
        is_planted = order < PLANTED
        by_epoch.append(losses[is_planted][np.argsort(order[is_planted])].astype(float))
    scores = np.mean(by_epoch, axis=0) + np.std(by_epoch, axis=0)
    worst = np.argsort(-scores)
    expect("samples", found["sample"].to_pylist(), name_ids(worst).tolist())
    expect("visits", found["visits"].to_pylist(), [EPOCHS] * PLANTED)
    expect("scores", np.allclose(found["score"].to_pylist(), scores[worst], rtol=1e-9), True)


def outliers(watch: Watch, folder: Path, rows: int) -> None:
    with watch:
        found = _run(folder).outliers(PLANTED)
    _expect_scores(found, rows, _id_of)


def outliers_by_path(watch: Watch, folder: Path, rows: int) -> None:
    with watch:
        found = _run(folder).outliers(PLANTED)
    _expect_scores(found, rows, _path_of)


def outliers_of_batches(watch: Watch, folder: Path, rows: int) -> None:
    with watch:
        found = _run(folder).outliers(PLANTED, loss="batch_loss")
    expect("samples", sorted(found["sample"].to_pylist()), _id_of(np.arange(PLANTED)).tolist())
    expect("visits", found["visits"].to_pylist(), [EPOCHS] * PLANTED)


def one_sample(watch: Watch, folder: Path, rows: int) -> None:
    number = int(_epoch(EPOCHS // 2, rows)[0][0, 0])  # it is in a step that was replayed
    with watch:
        found = _run(folder).samples(sample=_id_of(number))
    expected = []
    for epoch, (order, losses) in enumerate(_epochs(rows)):
        ((at, place),) = np.argwhere(order == number)
        expected.append((epoch * len(order) + at, losses[at, place]))
    steps, values = found["step"].to_pylist(), found["value"].to_pylist()
    expect("visits", list(zip(steps, values, strict=True)), expected)


def one_batch(watch: Watch, folder: Path, rows: int) -> None:
    """The step is one that both attempts logged."""
    order, losses = _epoch(EPOCHS // 2, rows)
    with watch:
        found = _run(folder).samples(step=EPOCHS // 2 * len(order) + 1)
    expect("samples", found["sample"].to_pylist(), _id_of(order[1]).tolist())
    expect("losses", found["value"].to_pylist(), losses[1].tolist())


CASES = [
    Case(outliers, "samples, outliers", visits, 100_000_000, 15, LIMIT_BYTES),
    Case(outliers_of_batches, "samples, by batch loss", visits, 100_000_000, None, LIMIT_BYTES),
    Case(one_sample, "samples, one's visits", visits, 100_000_000, 2, LIMIT_BYTES),
    Case(one_batch, "samples, one step", visits, 100_000_000, 2, LIMIT_BYTES),
    Case(outliers_by_path, "text ids, outliers", visits_by_path, 10_000_000, None, LIMIT_BYTES),
]
