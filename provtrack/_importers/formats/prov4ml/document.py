"""Reads the params, metrics and times in a prov4ml PROV-JSON document."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.literals import parse

Row = tuple[Any, Any, Any]  # step, value and time, each as it was parsed
_V1_LISTS = [f"prov-ml:metric_{name}_list" for name in ("epoch", "value", "timestamp")]
_ENUM_CONTEXT = re.compile(r"(.+)_(Contexts?\.[A-Z0-9_]*[A-Z0-9])(?:_(.+))?")


class Label(NamedTuple):
    """The three names by which prov4ml knows a series."""

    key: str
    context: str | None
    source: str | None

    @classmethod
    def of(cls, key: object, context: object = None, source: object = None) -> Self:
        rest = (None if name in (None, "None", "") else str(name) for name in (context, source))
        return cls(str(key), *rest)

    @classmethod
    def of_stem(cls, stem: str) -> Self:
        """Parse `<key>_<context>[_<source>]`. Only the key is taken to have underscores."""
        match = _ENUM_CONTEXT.fullmatch(stem)
        return cls.of(*(match.groups() if match else stem.rsplit("_", 2)))


@dataclass
class Document:
    digest: str
    params: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Label] = field(default_factory=dict)  # by the name of the metric's file
    series: dict[Label, Iterator[Row]] = field(default_factory=dict)
    started_us: int | None = None
    ended_us: int | None = None


def read_document(path: Path, draft: Draft) -> Document:
    data = path.read_bytes()
    document = Document(hashlib.sha256(data).hexdigest())
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        draft.status = "interrupted"
        lost = "its params, and any metrics that only it holds, are left out"
        draft.warn(f"{path.name} is cut short or damaged ({error}), so {lost}.")
        return document
    for name, fields in _records(content, "entity"):
        _read_entity(name, fields, document, draft)
    starts, ends = [], []
    for name, fields in _records(content, "activity"):
        starts.append(_time(fields.get("prov:startTime")))
        ends.append(_time(fields.get("prov:endTime")))
        for key, value in fields.items():
            if name.startswith("context:") and key.startswith("yProv4ML:"):
                _add_param(key.removeprefix("yProv4ML:"), value, name, document)
    document.started_us = min(filter(None, starts), default=None)
    document.ended_us = max(filter(None, ends), default=None)
    return document


def _read_entity(name: str, fields: dict[str, Any], document: Document, draft: Draft) -> None:
    kind = str(fields.get("prov:type"))
    if "prov-ml:parameter_value" in fields:
        document.params[name] = fields["prov-ml:parameter_value"]
    elif "provml:HyperParameter" in kind:
        key = str(fields.get("prov:label", name))
        _add_param(key, fields.get("prov:value"), name, document)
    elif _V1_LISTS[1] in fields:
        label = Label.of_stem(name if _ENUM_CONTEXT.fullmatch(name) else f"{name}_None_None")
        document.series[label] = _listed_rows(name, fields, draft)
    elif "provml:Metric" in kind:
        source = name.split("//")[0] if name.count("//") == 2 else None
        label = Label.of(fields.get("prov:label", name), fields.get("yprov:context"), source)
        document.labels[_file_name(fields.get("dcterms:identifier"))] = label
    elif "yProv4ML:path" in fields:
        rest = fields.get("yProv4ML:context"), fields.get("yProv4ML:source")
        label = Label.of(name.removeprefix("yProv4ML:"), *rest)
        document.labels[_file_name(fields["yProv4ML:path"])] = label


def _add_param(key: str, value: Any, owner: str, document: Document) -> None:
    """Add a param. If another context gave it a different value, name it after its own."""
    clashes = document.params.get(key, value) != value
    document.params[f"{key} ({owner.removeprefix('context:')})" if clashes else key] = value


def _listed_rows(name: str, fields: dict[str, Any], draft: Draft) -> Iterator[Row]:
    lists = [parse(str(fields.get(key))) for key in _V1_LISTS]
    if not all(isinstance(column, list) and len(column) == len(lists[1]) for column in lists):
        draft.warn(f"The metric {name!r} is left out: it is not three plain lists of one length.")
        return
    for row in zip(*lists, strict=True):
        step, value, time = (parse(cell) if isinstance(cell, str) else cell for cell in row)
        yield step, value, time


def _records(content: Any, kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the records of one kind. PROV-JSON has a list where several share a name."""
    section = content.get(kind) if isinstance(content, dict) else None
    if not isinstance(section, dict):
        return
    for name, records in section.items():
        for record in records if isinstance(records, list) else [records]:
            if isinstance(record, dict):
                yield name, {key: _plain(value) for key, value in record.items()}


def _plain(value: Any) -> Any:
    """Unwrap a typed value, which PROV-JSON writes as `{"$": ..., "type": ...}`."""
    if not (isinstance(value, dict) and "$" in value):
        return value
    is_typed = re.search("int|long|double|float|boolean", str(value.get("type")))
    return parse(value["$"]) if is_typed and isinstance(value["$"], str) else value["$"]


def _file_name(path: object) -> str:
    return re.split(r"[/\\]", str(path).rstrip("/"))[-1]


def _time(text: object) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        return microseconds(datetime.fromisoformat(str(text)).timestamp())
    return None
