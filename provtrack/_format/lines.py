"""Event files: one JSON object a line, whose last field is the CRC-32 of the text before it."""

import functools
import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from provtrack._forks import no_fork_in_pydantic
from provtrack._format.events import AnyEvent, Artifact, End, Event, Params, Start
from provtrack._format.paths import FORMAT, RUN_ID, WriterId, is_absolute, newer_format
from provtrack._format.record import fork_safe
from provtrack._format.text import escape, from_json_value, map_text

_LINE_START = re.compile(rb'\{"format":([0-9]{1,9}),"writer":"')
_LINE_END = re.compile(rb',"crc":"([0-9a-f]{8})"\}')
_LINE_END_BYTES = len(b',"crc":"00000000"}')
_TYPE = re.compile(rb'\{"format":1,"writer":"[^"]*","seq":[0-9]+,"time":"[^"]*","type":"([a-z_]+)"')
_KINDS: dict[bytes, type[Event]] = {
    kind.model_fields["type"].default.encode(): kind for kind in get_args(get_args(AnyEvent)[0])
}
_WITHOUT_INTEGERS = frozenset({str, type(None), bool, float, datetime, dict})
_YEARS = range(1900, 9000)
_MAX_DURATION_S = 1e10
_INT64 = range(-(2**63), 2**63)
_SIZES = range(2**53)  # shards' sizes are added up
# Ids, digests and fixed words: a password that happens to occur in one must not break it.
_NEVER_REDACTED = frozenset(
    {"type", "run_id", "parent", "process", "role", "status", "content", "ticket", "files"}
    | {"segment", "tables", "git", "sha256", "kept", "joining", "writer", "time"}
    | {"level", "checksum", "saves"}
)
_KEPT_TEXTS = frozenset({"files", "git", "kept"})  # the fields that name the object of a text


def encode_event(event: Event, writer: WriterId, seq: int, redact: Callable[[str], str]) -> bytes:
    """Make the event's line, with its secrets redacted and its checksum at the end."""
    fields = map_text(_redacted(event.model_dump(), redact), escape)
    fields.update(writer=str(writer), seq=seq, time=event.time.isoformat())
    return _line(fields)


def redact_again(lines: bytes, redact: Callable[[str], str], objects: Mapping[str, str]) -> bytes:
    """Return these event lines as they would have been with the secrets that are known now.

    `objects` gives the new digest of each kept text that has been redacted again.
    """
    result = []
    for line in lines.splitlines(keepends=True):
        if _parse_into(line.strip(), [], "an event"):  # a damaged line must not get a new checksum
            fields = json.loads(line)
            del fields["crc"]
            redacted = _redacted(fields, redact)
            for key in fields.keys() & _KEPT_TEXTS:
                redacted[key] = map_text(fields[key], lambda d: objects.get(d, d), keys=False)
            result.append(line if redacted == fields else _line(redacted))
        else:
            result.append(line)
    return b"".join(result)


def _redacted(fields: dict[str, Any], redact: Callable[[str], str]) -> dict[str, Any]:
    return {
        key: value if key in _NEVER_REDACTED else map_text(value, redact, keys=False)
        for key, value in fields.items()
    }


def _line(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    checked = text[:-1].encode()
    return checked + b',"crc":"%08x"}\n' % zlib.crc32(checked)


@dataclass
class EventScan:
    """What could be read of an event file."""

    events: list[Event] = field(default_factory=list)
    bad_lines: list[int] = field(default_factory=list)
    torn: bool = False  # the last line is incomplete, as it is while it is being written


def scan_events(data: bytes, *, source: object) -> EventScan:
    """Collect every intact event of a file. `source` names the file in an error."""
    result = EventScan()
    lines = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    for number, raw in enumerate(lines, 1):
        line = raw.strip()
        if not line or _parse_into(line, result.events, source):
            continue
        if number == len(lines) and not _LINE_END.search(line):
            result.torn = True
        else:
            result.bad_lines.append(number)
        # Damage to a line break joins intact events to the bytes around them.
        starts = [match.start() for match in _LINE_START.finditer(line)]
        for start, limit in zip(starts, [*starts[1:], len(line)], strict=False):
            end = _LINE_END.search(line, start, limit)
            if end is not None:
                _parse_into(line[start : end.end()], result.events, source)
    return result


def _parse_into(line: bytes, events: list[Event], source: object) -> bool:
    """Append the line's event to `events`. Return False if the line is damaged."""
    start = _LINE_START.match(line)
    if not start or not line.endswith(b',"crc":"%08x"}' % zlib.crc32(line[:-_LINE_END_BYTES])):
        return False
    if int(start[1]) > FORMAT:
        raise newer_format(source, int(start[1]))
    try:
        event = _parse(line)
    except ValidationError as error:
        # An intact event of an unknown type is a later release's addition, not damage.
        return error.errors()[0]["type"] == "union_tag_invalid"
    if not _is_plausible(event):
        return False
    events.append(event)
    return True


def _is_plausible(event: Event) -> bool:
    """Tell whether a writer could have made the event. Readers' sums and tables rely on that."""
    if event.time.year not in _YEARS:
        return False
    # Types are compared, since `isinstance` is slow for a model.
    if type(event) is Start and event.parent is not None and not RUN_ID.fullmatch(event.parent):
        return False
    if type(event) is End and not 0 <= event.duration_s < _MAX_DURATION_S:
        return False
    if type(event) is Artifact and event.shard and not is_absolute(event.path or "/"):
        return False
    if type(event) is Params or type(event) is Artifact:
        values = event.values if isinstance(event, Params) else event.metadata
        try:
            list(map(from_json_value, values.values()))
        except (ValueError, TypeError, OverflowError):
            return False
    return _numbers_fit(event)


def _numbers_fit(record: BaseModel) -> bool:
    """Check the integers in a record's fields. The user's values, in dicts, may be any size."""
    for name, value in record.__dict__.items():
        kind = type(value)
        if kind in _WITHOUT_INTEGERS:
            continue
        if kind is int:
            if value not in (_SIZES if name == "size_bytes" else _INT64):
                return False
        elif kind is list:
            for item in value:
                if type(item) is not str and not _numbers_fit(item):
                    return False
        elif hasattr(value, "model_dump") and not _numbers_fit(value):
            return False
    return True


@fork_safe
def _parse(line: bytes) -> Event:
    """Go by the type where a writer puts it, so that only the validators in use are built."""
    match = _TYPE.match(line)
    kind = _KINDS.get(match[1]) if match else None
    if kind is None:
        return event_adapter().validate_json(line)
    event: Event = _validator_of(kind)(line)
    return event


@functools.cache
def _validator_of(kind: type[Event]) -> Callable[[bytes], Any]:
    kind.model_rebuild()
    return kind.__pydantic_validator__.validate_json


@functools.cache
def event_adapter() -> TypeAdapter[AnyEvent]:
    with no_fork_in_pydantic():
        return TypeAdapter(AnyEvent)
