"""Event files: one JSON object a line, whose last field is the CRC-32 of the text before it."""

import functools
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel, TypeAdapter, ValidationError

from provtrack._forks import no_fork_in_pydantic
from provtrack._format.events import AnyEvent, Artifact, End, Event, Params, Start
from provtrack._format.paths import FORMAT, RUN_ID, WriterId, newer_format
from provtrack._format.record import unforked
from provtrack._format.text import escape, from_json_value, map_text

_OPENING = re.compile(rb'\{"format":([0-9]{1,9}),"writer":"')
_CLOSING = re.compile(rb',"crc":"([0-9a-f]{8})"\}')
_YEARS = range(1900, 9000)
_LONGEST_S = 1e10
_INT64 = range(-(2**63), 2**63)
_SIZES = range(2**53)  # shards' sizes are added up
# Ids, digests and fixed words: a password that happens to occur in one must not break it.
_VERBATIM = frozenset(
    {"type", "run_id", "parent", "process", "role", "status", "content", "ticket", "files"}
    | {"segment", "tables", "git"}
)


def encode_event(event: Event, writer: WriterId, seq: int, redact: Callable[[str], str]) -> bytes:
    fields = {
        key: value if key in _VERBATIM else _redacted(value, redact)
        for key, value in event.model_dump().items()
    }
    fields = map_text(fields, escape)
    fields.update(writer=str(writer), seq=seq, time=event.time.isoformat())
    text = json.dumps(fields, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    checked = text[:-1].encode()
    return checked + b',"crc":"%08x"}\n' % zlib.crc32(checked)


def _redacted(value: object, redact: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


@dataclass
class EventScan:
    events: list[Event] = field(default_factory=list)
    bad_lines: list[int] = field(default_factory=list)
    torn: bool = False  # the last line is incomplete, as it is while it is being written


def scan_events(data: bytes, *, source: object) -> EventScan:
    result = EventScan()
    lines = data.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    for number, raw in enumerate(lines, 1):
        line = raw.strip()
        if not line or _take(line, result.events, source):
            continue
        if number == len(lines) and not _CLOSING.search(line):
            result.torn = True
        else:
            result.bad_lines.append(number)
        # Damage to a line break joins intact events to the bytes around them.
        starts = [match.start() for match in _OPENING.finditer(line)]
        for start, limit in zip(starts, [*starts[1:], len(line)], strict=False):
            if closing := _CLOSING.search(line, start, limit):
                _take(line[start : closing.end()], result.events, source)
    return result


def _take(line: bytes, events: list[Event], source: object) -> bool:
    opening, closing = _OPENING.match(line), _CLOSING.fullmatch(line, max(len(line) - 18, 0))
    if not opening or not closing or zlib.crc32(line[: closing.start()]) != int(closing[1], 16):
        return False
    if int(opening[1]) > FORMAT:
        raise newer_format(source, int(opening[1]))
    try:
        event = _parse(line)
    except ValidationError as error:
        # An intact event of an unknown type is a later release's addition, not damage.
        return error.errors()[0]["type"] == "union_tag_invalid"
    if not _is_possible(event):
        return False
    events.append(event)
    return True


def _is_possible(event: Event) -> bool:
    """Whether a writer could have made it. Readers do sums and build tables on that footing."""
    if event.time.year not in _YEARS:
        return False
    if isinstance(event, Start) and event.parent is not None and not RUN_ID.fullmatch(event.parent):
        return False
    if isinstance(event, End) and not 0 <= event.duration_s < _LONGEST_S:
        return False
    if isinstance(event, Artifact) and event.shard and not (event.path or "/").startswith("/"):
        return False
    if isinstance(event, Params | Artifact):
        values = event.values if isinstance(event, Params) else event.metadata
        try:
            list(map(from_json_value, values.values()))
        except (ValueError, TypeError, OverflowError):
            return False
    return _numbers_fit(event)


def _numbers_fit(record: BaseModel) -> bool:
    """Of the record's own fields: the user's values, which are dicts, may hold any number."""
    for name, value in vars(record).items():
        if type(value) is int:
            if value not in (_SIZES if name == "size_bytes" else _INT64):
                return False
        elif isinstance(value, list) or hasattr(value, "model_dump"):
            items = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str) or _numbers_fit(item) for item in items):
                return False
    return True


@unforked
def _parse(line: bytes) -> Event:
    return event_adapter().validate_json(line)


@functools.cache
def event_adapter() -> TypeAdapter[AnyEvent]:
    with no_fork_in_pydantic():
        return TypeAdapter(AnyEvent)
