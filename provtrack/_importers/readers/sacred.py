"""Readers of the JSON files that Sacred's `FileStorageObserver` writes."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from provtrack._errors import short_repr
from provtrack._format.events import EndStatus, Failure
from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.formats.jsonl_log import flatten
from provtrack._importers.layout import RunFolder
from provtrack._importers.readers.common import read_json
from provtrack._importers.table import whole_number
from provtrack._importers.values import as_value

_STATUSES: dict[str, EndStatus] = {"COMPLETED": "finished", "FAILED": "failed"}


def series(files: list[Path], run: RunFolder) -> None:
    """Read `metrics.json`, which has lists of steps, times and values for each metric."""
    for name, lists in read_json(files[0]).items():
        try:
            points = list(zip(lists["values"], lists["steps"], lists["timestamps"], strict=True))
            stepped = [(value, whole_number(step, "step"), time) for value, step, time in points]
        except (KeyError, TypeError, ValueError):
            run.draft.warn(
                f"{short_repr(name)} is left out: it needs a whole step and a time for each value."
            )
            continue
        timed = [(value, step, _time(time, run.draft)) for value, step, time in stepped]
        for point in timed:
            _add(run.draft, name, *point)
        if timed:
            run.draft.identity_keys.add(ascii((name, timed[0])))


def info(files: list[Path], run: RunFolder) -> None:
    """Read `info.json` into a context of its own. A list `x_T` has the steps of the list `x`."""
    values = dict(flatten(read_json(files[0])))
    for name, value in values.items():
        steps = values.get(f"{name}_T")
        if isinstance(value, list) and isinstance(steps, list):
            for item, step in zip(value, steps, strict=False):
                _add(run.draft, name, item, whole_number(step, "step"), None, "info")
        elif not (name.endswith("_T") and name.removesuffix("_T") in values):
            _add(run.draft, name, value, None, None, "info")


def record(files: list[Path], run: RunFolder) -> None:
    """Read `run.json`, which has the run's status, times, host, result and artifacts."""
    draft = run.draft
    draft.status = "interrupted"  # This stays if the run was killed as it rewrote the file.
    facts = dict(flatten(read_json(files[0])))
    draft.experiment = str(facts.get("experiment/name", draft.experiment))
    draft.host = facts.get("host/hostname")
    draft.status = _STATUSES.get(str(facts.get("status")), "interrupted")
    trace = facts.get("fail_trace")
    if isinstance(trace, list) and trace:
        kind, _, message = str(trace[-1]).strip().partition(": ")
        failure = Failure(type=kind, message=message, traceback="".join(map(str, trace)))
        draft.buffer(0, 0).end["failure"] = failure
    draft.started_us = _time(facts.get("start_time"), draft)
    draft.ended_us = _time(facts.get("stop_time") or facts.get("heartbeat"), draft)
    if draft.started_us:
        draft.identity_keys = {ascii((draft.host, draft.started_us))}
    elif not draft.identity_keys:  # The run is only queued.
        draft.identity_keys = {ascii((draft.experiment, draft.name, draft.params))}
    for name, value in facts.items():
        if name.partition("/")[0] == "result":
            _add(draft, name, value, None, draft.ended_us)
    for name in facts.get("artifacts", ()):
        path = run.path / name
        if path.resolve().is_relative_to(run.path.resolve()):
            draft.add_output(path, name)
        else:
            draft.warn(f"The artifact {short_repr(name)} is left out: it is not in the folder.")


def _add(draft: Draft, name: str, parsed: Any, *place: Any) -> None:
    if "'py/reduce'" in repr(parsed) and not isinstance(parsed, str):
        draft.leave_out(f"pickled objects in {short_repr(name)}, such as tensors")
        return
    value = as_value(parsed)
    if value is not None:
        draft.add(name, value, *place)


def _time(text: str | None, draft: Draft) -> int | None:
    """Convert a time, which Sacred writes in UTC without saying so."""
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        draft.leave_out("times that are not in ISO 8601")
        return None
    return microseconds(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
