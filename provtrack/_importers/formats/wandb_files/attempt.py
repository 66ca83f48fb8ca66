"""Reads one attempt of a W&B run into a draft."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Alert, Definition, EndStatus, Params, Severity
from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.formats.wandb_files import artifacts, folders, records
from provtrack._importers.formats.wandb_files.folders import Attempt
from provtrack._importers.formats.wandb_files.points import Points, flatten
from provtrack._importers.formats.wandb_files.side_files import SideFiles, command_of
from provtrack._recorder.calls.params import flat_params

_ALERT_LEVELS: dict[str, Severity] = {"WARN": "warning", "ERROR": "error"}
_GOALS = {1: "min", 2: "max"}
_AGGREGATES = ("min", "max", "mean", "best", "first", "last")
_STATUS_BY_EXIT_CODE: dict[int | None, EndStatus] = {
    0: "finished",
    255: "interrupted",  # W&B gives this for Ctrl-C.
    None: "interrupted",
}


@dataclass
class RunState:
    """What the attempts of one run share."""

    draft: Draft
    scratch: Callable[[], Path]  # This makes a folder that lasts until the run is in the store.
    has_config: bool = False
    is_damaged: bool = False
    last_values: dict[str, Any] = field(default_factory=dict)
    saved_at: dict[str, int] = field(default_factory=dict)  # the step of each artifact's last save


class AttemptReader:
    """Has a method `_on_<kind>` for each kind of record."""

    def __init__(self, state: RunState, attempt: Attempt, number: int) -> None:
        self._state, self._draft, self._attempt, self._number = state, state.draft, attempt, number
        self._buffer = state.draft.buffer(number, 0)
        self._points = Points(state.draft, number, attempt.files)
        self._files = SideFiles(state.draft, attempt.files)
        self._metadata = self._files.json(folders.METADATA)
        self._config = self._files.config()
        self._labels: dict[str, Any] = {"id": attempt.run_id}
        self._summary: dict[str, Any] = {}
        self._bests: dict[str, Any] = {}  # "min", "max" or None, for each name or pattern
        self._step: int | None = None  # that of the last row of the history
        self._started_us = attempt.started_us or _started_us(self._metadata)
        self._exit_code: int | None = None
        self._advance_to(self._started_us)

    def read(self) -> None:
        draft, attempt = self._draft, self._attempt
        draft.identity_keys |= attempt.identity_keys
        if self._number == 0:
            draft.name = attempt.run_id or draft.name
            if attempt.path.parent.name == "wandb":
                draft.experiment = attempt.path.parent.parent.name or draft.experiment
        self._learn_secrets()
        has_log = self._read_log()
        self._read_summary()
        if not has_log:
            self._points.add_output("stdout", self._files.text(folders.OUTPUT))
        self._points.close()
        self._record_config()
        self._record_definitions()
        for event, path in artifacts.saved_files(draft, attempt, self._buffer.last_us):
            artifacts.add_artifact(draft, self._number, event, path)
        self._record_process()

    def _read_log(self) -> bool:
        """Read the log, and return whether it had any record."""
        path, has_records = self._attempt.log, False
        if path is None:
            self._report_loss(
                "Its .wandb file is missing, so there is no history, and no record of how it ended."
            )
            return False
        log = records.Log(path)
        for kind, message in log:
            has_records = True
            getattr(self, f"_on_{kind}")(message)
        if log.damaged_blocks:
            self._state.is_damaged = True
            self._report_loss(
                f"{path.name} is damaged in {len(log.damaged_blocks):,} of its blocks, from byte "
                f"{min(log.damaged_blocks):,} on. The records there are lost."
            )
        if log.cut_at is not None:
            self._draft.cut_short(path, f"byte {log.cut_at:,}")
        if not has_records:
            self._report_loss(f"{path.name} holds no whole record, so there is no history.")
        if self._exit_code is None:
            self._draft.warn("Its log records no end: it was killed, or is still going.")
        return has_records

    def _report_loss(self, message: str) -> None:
        self._draft.warn(message)
        self._points.gap("values_lost", message, affects=["metrics"])

    def _advance_to(self, time_us: int | None) -> None:
        if time_us is not None and microseconds(time_us / 1e6):
            self._points.time_us = time_us
            self._buffer.first_us = min(self._buffer.first_us, time_us)
            self._buffer.last_us = max(self._buffer.last_us, time_us)

    def _advance_to_row(self, row: dict[str, Any]) -> None:
        if isinstance(row.get("_timestamp"), int | float):
            self._advance_to(microseconds(row["_timestamp"]))

    def _on_run(self, run: Any) -> None:
        draft = self._draft
        draft.name, draft.experiment = run.name or draft.name, run.project or draft.experiment
        draft.tags = list(run.tags) or draft.tags
        for buffer in draft.buffers.values():
            buffer.start |= {"group": run.group} if run.group else {}
        self._labels |= {key: getattr(run, key) for key in ("entity", "job_type", "notes", "sweep")}
        self._metadata = {"host": run.host, "git": MessageToDict(run.git)} | self._metadata
        if run.branch.run == run.id:
            draft.rewinds[self._number] = int(run.branch.step) + 1
        elif run.branch.run:
            self._labels["fork_from"] = f"{run.branch.run}?_step={int(run.branch.step)}"
        self._on_config(run.config)

    def _on_environment(self, environment: Any) -> None:
        self._metadata |= MessageToDict(environment)
        self._learn_secrets()

    def _on_config(self, changes: Any) -> None:
        records.apply_changes(self._config, changes)
        for item in changes.updates:  # The redactor learns secrets before the script prints them.
            self._points.redactor.param(".".join(records.key_path(item)), records.value_of(item))

    def _learn_secrets(self) -> None:
        self._buffer.start["command"] = self._points.redactor.command(command_of(self._metadata))
        for name, value in self._config.items():
            self._points.redactor.param(name, value)

    def _on_summary(self, changes: Any) -> None:
        records.apply_changes(self._summary, changes)

    def _on_history(self, history: Any) -> None:
        row: dict[str, Any] = {}
        for item in history.items:
            keys = records.key_path(item)
            records.set_nested(row, keys, records.value_of(item))
            records.remove_nested(self._summary, keys)
        step = row.get("_step")
        self._step = int(step) if isinstance(step, int | float) else history.step.number
        self._advance_to_row(row)
        for name, value in flatten(row):
            self._state.last_values[name] = value
            self._points.add(name, value, self._step)

    def _on_stats(self, stats: Any) -> None:
        self._advance_to(records.time_us(stats.time))
        for item in stats.items:
            self._points.add_stat(item.key, records.value_of(item), self._metadata.get("host"))

    def _on_output(self, output: Any) -> None:
        self._advance_to(records.time_us(output.time))
        self._points.add_output("stdout" if output.is_stdout else "stderr", output.text)

    _on_raw_output = _on_output

    def _on_written_line(self, line: Any) -> None:
        self._points.add_output("stdout", line.text.removesuffix("\n") + "\n")

    def _on_metric(self, metric: Any) -> None:
        best = "min" if metric.aggregates.min else "max" if metric.aggregates.max else None
        self._bests[metric.name or metric.pattern] = _GOALS.get(metric.goal, best)

    def _on_alert(self, alert: Any) -> None:
        self._points.add("alert", f"{alert.title}: {alert.text}", self._step or 0)
        level = _ALERT_LEVELS.get(alert.level, "info")
        redacted = self._points.redactor.text
        event = Alert(title=redacted(alert.title), text=redacted(alert.text), level=level)
        self._buffer.events.append(event.model_copy(update=self._now()))

    def _on_artifact(self, record: Any) -> None:
        if record.type in artifacts.OWN_TYPES:
            return
        # A save is fetched by its name and step, so two of one name never share a step.
        saved_at = self._state.saved_at
        step = saved_at[record.name] = max(self._step or 0, saved_at.get(record.name, -1) + 1)
        event, path = artifacts.logged_artifact(
            self._draft, self._attempt, record, step, self._state.scratch
        )
        timed = event.model_copy(update=self._now())
        artifacts.add_artifact(self._draft, self._number, timed, path)

    def _on_used_artifact(self, record: Any) -> None:
        # One that the script made itself has just been recorded, with its files.
        event = artifacts.used_artifact(record)
        known = ((other.role, other.name) for _, other, _ in self._draft.artifacts[-1:])
        is_known = ("input", event.name) in known and not event.metadata
        if record.type not in artifacts.OWN_TYPES and not is_known:
            artifacts.add_artifact(self._draft, self._number, event, None)

    def _on_tensorboard(self, record: Any) -> None:
        self._draft.warn(
            f"It followed the TensorBoard logs in {record.folder}. If their values are missing "
            "here, import that folder."
        )

    def _on_exit(self, record: Any) -> None:
        if self._exit_code is None:
            self._exit_code = record.code
        if self._started_us:
            runtime_us = record.runtime_ms * 1000 or record.runtime_s * 10**6
            self._advance_to(self._started_us + runtime_us)

    def _now(self) -> dict[str, datetime]:
        """Return the `time` for an event whose record has none: that of the record before."""
        time_us = self._points.time_us
        return {"time": datetime.fromtimestamp(time_us / 1e6, UTC)} if time_us else {}

    def _read_summary(self) -> None:
        """Add those values of the summary that do not follow from the history."""
        saved = self._files.json(folders.SUMMARY)
        step = saved.get("_step")
        if self._step is None or (isinstance(step, int) and step > self._step):
            self._summary |= saved
            self._advance_to_row(saved)
        last_values = self._state.last_values
        for name, value in flatten(self._summary):
            metric, _, ending = name.rpartition("/")
            is_aggregate = ending in _AGGREGATES and self._pattern_of(metric) is not None
            if not (is_aggregate and metric in last_values) and not _is_same(
                value, last_values.get(name)
            ):
                self._points.add(name, value, None, "summary")

    def _pattern_of(self, name: str) -> str | None:
        """Return the `define_metric` that holds for a name. W&B joins nested names with dots."""
        spellings = (name, name.replace("/", "."))
        exact = (spelling for spelling in spellings if spelling in self._bests)
        matching = (p for p in reversed(self._bests) if any(fnmatchcase(s, p) for s in spellings))
        return next(exact, None) or next(matching, None)

    def _record_definitions(self) -> None:
        for name, value in self._state.last_values.items():
            best = self._bests.get(self._pattern_of(name) or "")
            if best and isinstance(value, int | float):
                self._buffer.events.append(Definition(name=name, best=best))

    def _record_config(self) -> None:
        self._config.pop("_wandb", None)
        self._state.has_config |= bool(self._config)
        # A `Git` record would have to say whether the files matched the commit, which W&B does not.
        git = self._metadata.get("git") or {}
        self._labels |= {"commit": git.get("commit"), "remote": git.get("remote")}
        labels = {f"wandb.{key}": value for key, value in self._labels.items() if value}
        kept: dict[str, Any] = {}
        flat: dict[str, Any] = {}
        for key, value in (labels | self._config).items():
            try:
                leaves = flat_params({key: value}, self._points.redactor)
                if any(flat.get(name, leaf) != leaf for name, leaf in leaves.items()):
                    raise BadValueError("Another has the same name once it is flattened.")
            except BadValueError as error:
                self._draft.warn(f"The param {short_repr(key)} is left out. {error}")
            else:
                kept[key] = value
                flat |= leaves
        if self._number == 0:
            self._draft.params = kept
        else:
            self._buffer.events.append(Params(values=flat))

    def _record_process(self) -> None:
        buffer, metadata, code = self._buffer, self._metadata, self._exit_code
        buffer.start |= {
            "host": metadata.get("host") or "unknown",
            "user": metadata.get("username"),
        }
        buffer.events += filter(None, [self._files.environment(metadata)])
        status = _STATUS_BY_EXIT_CODE.get(code, "failed") if self._attempt.log else "finished"
        self._draft.status = status
        buffer.end = {"status": status, "exit_code": code}


def _is_same(summary: Any, logged: Any) -> bool:
    if isinstance(summary, dict) and isinstance(logged, dict):  # A table's address may differ.
        return summary == logged or summary.get("sha256", "") == logged.get("sha256")
    return bool(summary == logged or (summary != summary and logged != logged))


def _started_us(metadata: dict[str, Any]) -> int | None:
    with contextlib.suppress(ValueError):
        started = datetime.fromisoformat(str(metadata.get("startedAt")))
        return microseconds(started.replace(tzinfo=started.tzinfo or UTC).timestamp())
    return None
