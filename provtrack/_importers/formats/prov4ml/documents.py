"""Reads one rank's PROV-JSON document. Each version of prov4ml has a vocabulary of its own."""

import contextlib
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from provtrack._errors import short_repr
from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.formats.prov4ml.labels import Label, as_context
from provtrack._importers.formats.prov4ml.params import flattened, typed, unwrapped
from provtrack._importers.values import parse
from provtrack._recorder.calls.checks import MAX_NAME_CHARACTERS

Fields = dict[str, Any]
_V1_LISTS = [f"prov-ml:metric_{name}_list" for name in ("epoch", "value", "timestamp")]
_DATASET_FACT = re.compile(r"(.+)_stat_(batch_size|num_workers|shuffle|total_[a-z]+)")
# Version 2 keeps these among the params, as attributes of the run's activity.
_V2_BOOKKEEPING = (
    *("level", "provenance_path", "artifact_uri", "experiment_dir", "experiment_name", "run_id"),
    *("python_version", "global_rank", "local_rank", "node_rank"),
)
_HOUR_US = 3600 * 10**6


@dataclass
class LoggedFile:
    """A file, model or dataset that a document names. A dataset has no path."""

    entity: str
    label: str
    path: str
    role: Literal["input", "output"]
    context: str | None = None
    step: int | None = None
    is_model: bool = False
    time: str = ""
    facts: Fields = field(default_factory=dict)


@dataclass
class Document:
    digest: str
    params: Fields = field(default_factory=dict)
    labels: dict[str, Label] = field(default_factory=dict)  # by the path of the metric's file
    series: dict[Label, list[Any]] = field(default_factory=dict)  # Version 1's lists, as text.
    files: list[LoggedFile] = field(default_factory=list)
    is_whole: bool = True
    time_error_us: int = 2000  # Points' times are rounded to milliseconds.
    started_us: int | None = None
    ended_us: int | None = None
    host: str | None = None
    user: str | None = None

    def was_written_before(self, last_point_us: int) -> bool:
        """Return whether the run went on after this document, as after a snapshot."""
        if self.ended_us is None:
            return self.started_us is not None
        return last_point_us > self.ended_us + self.time_error_us


def read_document(path: Path, draft: Draft) -> Document:
    data = path.read_bytes()
    document = Document(hashlib.sha256(data).hexdigest())
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        draft.status, document.is_whole = "interrupted", False
        lost = "its params, and any metrics that only it holds, are left out"
        draft.warn(f"{path.name} is cut short or damaged ({error}), so {lost}.")
        return document
    _Reader(content, document, draft).read()
    return document


class _Reader:
    def __init__(self, content: Any, document: Document, draft: Draft) -> None:
        self._content, self._document, self._draft = content, document, draft
        self._first_contexts: dict[str, str | None] = {}  # of each param
        self._v1_datasets: dict[str, LoggedFile] = {}
        self._v1_steps: dict[str, Any] = {}
        self._activities: dict[tuple[str, str], set[str]] = defaultdict(set)  # by entity and role
        for relation, role in (("used", "input"), ("wasGeneratedBy", "output")):
            for _, fields in self._records(relation):
                entity = str(fields.get("prov:entity"))
                self._activities[entity, role].add(str(fields.get("prov:activity")))

    def read(self) -> None:
        for name, _ in self._records("agent"):
            self._document.user = name.removeprefix("yProv4ML:")
        for name, fields in self._records("activity"):
            self._read_times(fields)
            self._document.host = fields.get("yprov:host_name", self._document.host)
            if name.startswith("context:"):
                self._read_v2_params(name.removeprefix("context:"), fields)
        for name, fields in self._records("entity"):
            if any(key.startswith("prov-ml:") for key in fields):
                self._read_v1_entity(name, fields)
            elif "yProv4ML:path" in fields:
                self._read_v2_entity(name, fields)
            else:
                self._read_v3_entity(name, fields)
        self._document.files[:0] = self._v1_datasets.values()

    def _records(self, kind: str) -> Iterator[tuple[str, Fields]]:
        """Yield the records of one kind. PROV-JSON has a list where several share a name."""
        section = self._content.get(kind) if isinstance(self._content, dict) else None
        if not isinstance(section, dict):
            return
        for name, records in section.items():
            for record in _as_list(records):
                if isinstance(record, dict):
                    yield name, {key: _plain(value) for key, value in record.items()}

    def _read_times(self, fields: Fields) -> None:
        """Read an activity's times. Version 3 gives local times, and the zone as `CET+0100`."""
        offset = re.search(r"[+-][0-9]{4}$", str(fields.get("yprov:time_zone")))
        if offset is None and self._document.host is not None:
            return  # This is a context, inside the run whose times are known.
        zone = offset[0] if offset else ""
        for key in ("prov:startTime", "prov:startedAtTime", "prov:endTime", "prov:endedAtTime"):
            for text in _as_list(fields.get(key)):
                with contextlib.suppress(ValueError, OverflowError):
                    time = datetime.fromisoformat(str(text).partition("^^")[0] + zone)
                    self._add_time(time.timestamp(), is_start="start" in key)
                    # Summer time may have ended during the run, or its zone be unknown.
                    self._document.time_error_us = _HOUR_US * (1 if zone else 26)

    def _add_time(self, seconds: float, *, is_start: bool) -> None:
        document, time_us = self._document, microseconds(seconds)
        if time_us and is_start:
            document.started_us = min(document.started_us or time_us, time_us)
        elif time_us:
            document.ended_us = max(document.ended_us or time_us, time_us)

    def _add_param(self, key: str, value: Any, context: str | None) -> None:
        """Add a param. One that came first in another context is `<context>.<key>`."""
        if key in ("execution_start_time", "execution_end_time") and isinstance(value, float):
            self._add_time(value, is_start="start" in key)
            return
        if self._first_contexts.setdefault(key, context) != context:
            key = f"{context or 'run'}.{key}"
        for name, leaf in flattened(key, value).items():
            if 0 < len(name) <= MAX_NAME_CHARACTERS:
                self._document.params[name] = leaf
            else:
                self._draft.warn(f"The param {short_repr(name)} is left out, for its name.")

    def _read_v1_entity(self, name: str, fields: Fields) -> None:
        if "prov-ml:parameter_value" in fields:
            value = _typed(fields["prov-ml:parameter_value"])
            if not self._add_v1_dataset_fact(name, value):
                self._add_param(name, value, None)
        elif _V1_LISTS[1] in fields:
            self._document.series[Label.of_entity(name)] = [fields.get(key) for key in _V1_LISTS]
        elif "prov-ml:creation_epoch" in fields:  # Only the last model has this.
            self._v1_steps[name] = _typed(fields["prov-ml:creation_epoch"])
        elif "prov-ml:artifact_path" in fields:
            path, step = str(fields["prov-ml:artifact_path"]), self._v1_steps.get(name)
            file = LoggedFile(name, "", path, "output", step=step if type(step) is int else None)
            self._document.files.append(file)
        else:
            for key, value in fields.items():
                self._add_v1_dataset_fact(key.removeprefix("prov-ml:"), _typed(value))

    def _add_v1_dataset_fact(self, key: str, value: Any) -> bool:
        """Add a param such as `digits_stat_batch_size` to its dataset, if it is one."""
        match = _DATASET_FACT.fullmatch(key)
        if match:
            dataset = LoggedFile(match[1], match[1], "", "input")
            self._v1_datasets.setdefault(match[1], dataset).facts[match[2]] = value
        return match is not None

    def _read_v2_params(self, activity: str, fields: Fields) -> None:
        """Read a context's attributes. One that was given several values has them all."""
        context = as_context(activity)
        own = _V2_BOOKKEEPING if context is None else ("level",)
        for attribute, given in fields.items():
            key, values = attribute.removeprefix("yProv4ML:"), _as_list(given)
            if attribute.startswith("prov:"):
                continue
            if key == attribute:  # The first releases gave no prefix, and kept all as text.
                values = [_typed(value) for value in values]
            elif key in own:
                values = _without_own_value(values, activity)
            if len(values) > 1 and key != "execution_end_time":
                self._draft.warn(
                    f"The param {key!r} has several values, and prov4ml 2 does not record which "
                    "came last. It is kept as a list."
                )
                values = [[unwrapped(value) for value in values]]
            for value in values:
                self._add_param(key, unwrapped(value), context)

    def _read_v2_entity(self, name: str, fields: Fields) -> None:
        label = str(fields.get("yProv4ML:label", name.removeprefix("yProv4ML:")))
        path = str(fields["yProv4ML:path"])
        if "yProv4ML:context" in fields:
            rest = fields["yProv4ML:context"], fields.get("yProv4ML:source")
            self._document.labels[_metric_path(path)] = Label.of(label, *rest)
        else:
            self._add_file(name, label, path, fields.get("yProv4ML:role"), fields)

    def _read_v3_entity(self, name: str, fields: Fields) -> None:
        kind, label = str(fields.get("prov:type")), str(fields.get("prov:label", name))
        path = fields.get("dcterms:identifier")
        if "provml:HyperParameter" in kind:
            context = as_context(name.rpartition("//")[2])
            self._add_param(label, _typed(fields.get("prov:value")), context)
        elif "provml:Metric" in kind:
            context, source = fields.get("yprov:context"), fields.get("yprov:source")
            if label == name:  # Some releases label it `[<source>/]<key>/<context>`.
                label = label.removeprefix(f"{source}/").removesuffix(f"/{context}").strip("/")
            self._document.labels[_metric_path(str(path))] = Label.of(label, context, source)
        elif path is not None:
            self._add_file(name, label, str(path), fields.get("prov:role"), fields)

    def _add_file(self, name: str, label: str, path: str, role: object, fields: Fields) -> None:
        is_input = role == "input" or (role != "output" and (name, "input") in self._activities)
        file = LoggedFile(name, label, path, "input" if is_input else "output")
        activities = self._activities.get((name, file.role), ())
        contexts = {each.removeprefix("context:").rpartition("//")[2] for each in activities}
        file.context = as_context(contexts.pop()) if len(contexts) == 1 else None
        file.is_model = "provml:Model" in str(fields.get("prov:type"))
        file.time = str(fields.get("prov:generatedAtTime", ""))
        for key, value in fields.items():
            match = _DATASET_FACT.fullmatch(key)
            if match:
                file.facts[match[2]] = _typed(value)
        self._document.files.append(file)


def _without_own_value(values: list[Any], activity: str) -> list[Any]:
    """Return what the user logged under a name that version 2 also keeps a value of its own in."""
    likely = [value for value in values if value == activity] or values
    values.remove(likely[0])
    return values


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _typed(value: Any) -> Any:
    return typed(value) if isinstance(value, str) else value


def _plain(value: Any) -> Any:
    """Unwrap a typed value, which PROV-JSON writes as `{"$": ..., "type": ...}`."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not (isinstance(value, dict) and "$" in value):
        return value
    kind, text = str(value.get("type")), value["$"]
    if isinstance(text, str) and re.search("double|float", kind):
        with contextlib.suppress(ValueError):
            return float(text)  # This also takes XSD's INF.
    return parse(text) if isinstance(text, str) and re.search("int|long|boolean", kind) else text


def _metric_path(path: str) -> str:
    """Return the part of a metric file's path that is below the folder of metrics."""
    path = path.replace("\\", "/").rstrip("/")
    return re.split(r"(?:^|/)metrics(?:_GR[0-9]+)?/", path)[-1]
