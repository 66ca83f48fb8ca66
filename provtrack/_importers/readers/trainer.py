"""Reads the output folder of Hugging Face's `Trainer`.

Each checkpoint's `trainer_state.json` repeats the history so far, so the longest one is the run.
The Trainer's event files add the times, and whatever was logged after the last checkpoint.
"""

import contextlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.formats.jsonl_log import as_row, flatten
from provtrack._importers.layout import RunFolder
from provtrack._importers.readers import pickled
from provtrack._importers.readers.common import read_json
from provtrack._importers.sniffing import LFS_POINTER, is_lfs_pointer
from provtrack._importers.source import LogSource
from provtrack._importers.table import NO_TIMES, whole_number
from provtrack._importers.values import Value, as_value

_STATE_PARAMS = (
    "max_steps",
    "num_train_epochs",
    "train_batch_size",
    "logging_steps",
    "eval_steps",
    "save_steps",
    "trial_params",
)
_ARGUMENTS_FILE = "training_args.bin"
_CONFIG_FILES = {"model": "config.json", "peft": "adapter_config.json"}
_LABEL_MAPS = ("id2label", "label2id")


class _Point(NamedTuple):
    name: str
    value: Value
    step: int | None
    time_us: int | None = None


@dataclass
class _Training:
    """One training's longest state. An output folder that was used again holds several."""

    state: dict[str, Any]
    rows: list[str]  # These are the history's rows as text, in which NaN equals itself.
    folders: list[Path]  # These hold its states, the latest first.
    points: list[_Point]
    boards: list[list[_Point]] = field(default_factory=list)


def states(files: list[Path], run: RunFolder) -> None:
    """Read the `trainer_state.json` files of an output folder and of its checkpoints."""
    trainings = _trainings(files, run.draft)
    for board in run.boards:
        points = _recorded(board, run.batch)
        training = next((each for each in trainings if _agree(each.points, points)), None)
        if training:
            training.boards.append(points)
        elif any(isinstance(point.value, int | float) for point in points):
            board.read(run.batch)  # This training left no state.
            run.batch.drafts[-1].name = board.path.name
    for number, training in enumerate(trainings):
        draft = run.batch.new_draft() if number else run.draft
        if number:
            draft.name += f"/{training.folders[0].name}"
            draft.warn("Its history differs from the folder's longest, so it is a run of its own.")
        draft.modified_us = (training.folders[0] / files[0].name).stat().st_mtime_ns // 1000
        _add_params(training, draft)
        _add_points(training, draft)


def _trainings(files: list[Path], draft: Draft) -> list[_Training]:
    trainings: list[_Training] = []
    errors = []
    # The largest comes first, so that the history of each other one is compared with the longest.
    for path in sorted(files, key=lambda path: -path.stat().st_size):
        try:
            state = read_json(path)
            history = state.get("log_history")
            if not isinstance(history, list) or not all(isinstance(r, dict) for r in history):
                raise BadValueError(f"{path} has no list of rows under log_history. Mend it.")
            rows = [json.dumps(row, sort_keys=True) for row in history]
            same = next((t for t in trainings if all(map(str.__eq__, t.rows, rows))), None)
            if same is None:
                trainings.append(_Training(state, rows, [path.parent], _history(history)))
            elif _progress(state) > _progress(same.state):
                same.state, same.rows, same.points = state, rows, _history(history)
                same.folders.insert(0, path.parent)
            else:
                same.folders.append(path.parent)
        except BadValueError as error:
            errors.append(error)
    if not trainings:
        raise errors[0]
    for failure in errors:
        draft.warn(f"A file is left out: {failure}")
    return trainings


def _progress(state: dict[str, Any]) -> tuple[int, int]:
    return len(state["log_history"]), whole_number(state.get("global_step"), "step") or 0


def _history(history: list[dict[str, Any]]) -> list[_Point]:
    points, step = [], 0
    for row in history:
        cells = as_row(0, row).cells
        step = whole_number(cells.pop("step", step), "step") or 0
        values = {name: as_value(cell) for name, cell in cells.items()}
        points += [_Point(name, value, step) for name, value in values.items() if value is not None]
    return points


def _recorded(board: LogSource, batch: ImportBatch) -> list[_Point]:
    """Return the points of a folder of event files, under the Trainer's own names."""
    points = []

    class Recorder(Draft):
        def add(
            self, name: str, value: Value, step: int | None, time_us: int | None, *_: Any, **__: Any
        ) -> None:
            name = re.sub(r"^(eval|test)/", r"\1_", name).removeprefix("train/")
            points.append(_Point(name, value, step, time_us))

    board.read(batch.scratch(Recorder))
    return points


def _key(point: _Point) -> tuple[str, int | None, str]:
    """Return what a point has in common with its copy in an event file, which has 32 bits."""
    if not isinstance(point.value, int | float):
        return point.name, point.step, ""
    with np.errstate(over="ignore"):
        return point.name, point.step, str(np.float32(point.value))


def _agree(history: list[_Point], board: list[_Point]) -> bool:
    """Return whether both have the same values at the first step that they share."""
    places = {(point.name, point.step) for point in history}
    shared = [point for point in board if (point.name, point.step) in places]
    if not shared:
        return not history  # A short training saves its only state before it logs anything.
    first = shared[0].step
    keys = {_key(point) for point in history if point.step == first}
    return all(_key(point) in keys for point in shared if point.step == first)


def _add_params(training: _Training, draft: Draft) -> None:
    state = training.state
    draft.params = {name: state[name] for name in _STATE_PARAMS if state.get(name) is not None}
    for point in training.boards[-1] if training.boards else ():
        if point.name == "args" and isinstance(point.value, str):
            with contextlib.suppress(ValueError, TypeError):
                draft.params |= json.loads(point.value)
    for prefix, name in {"": _ARGUMENTS_FILE, **_CONFIG_FILES}.items():
        path = next((f / name for f in training.folders if (f / name).is_file()), None)
        if path is None:
            continue
        try:
            if is_lfs_pointer(path):
                raise BadValueError(f"{path}: {LFS_POINTER}")
            if prefix:
                config = read_json(path)
                draft.params[prefix] = {k: v for k, v in config.items() if k not in _LABEL_MAPS}
            else:
                draft.params |= pickled.attributes(path)
        except BadValueError as error:
            draft.warn(f"Some params are left out: {error}")


def _add_points(training: _Training, draft: Draft) -> None:
    history, state = training.points, training.state
    repeated = [point for board in training.boards for point in board]
    times = {_key(point): point.time_us for point in repeated}
    # Until a point has a time, it would take that of the file, which is later than all others.
    draft.modified_us = min(filter(None, times.values()), default=draft.modified_us)
    for point in history:
        draft.add(point.name, point.value, point.step, times.get(_key(point)) if times else None)
    draft.complete_points = draft.points
    draft.identity_keys = {ascii(history[0] if history else (draft.name, draft.params))}

    places = {(point.name, point.step) for point in history}
    latest = training.boards[-1] if training.boards else []
    later = [p for p in latest if (p.name, p.step) not in places and p.name != "args"]
    for point in later:
        draft.add(*point)
    kept = {_key(point) for point in history + later} if repeated else set()
    for point in repeated:
        if isinstance(point.value, int | float) and _key(point) not in kept:
            draft.leave_out("values in event files that a later attempt replaced")
    if any(isinstance(point.value, float) for point in later):
        draft.warn("Values after the last saved state are from event files, which have 32 bits.")
    if not times:
        draft.warn(NO_TIMES)

    control = dict(flatten(state.get("stateful_callbacks") or {}))
    has_ended = (
        control.get("TrainerControl/args/should_training_stop")
        or _progress(state)[1] >= (state.get("max_steps") or 0)
        or any(point.name == "train_runtime" for point in history[-50:] + later)
    )
    draft.status = "finished" if has_ended else "interrupted"
