"""Hostile bytes for the readers. Set FUZZ_SCALE=50 for a longer search."""

import copy
import json
import os
import shutil
import struct
import tracemalloc
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import provtrack
from provtrack._format import frames, layouts
from provtrack._format.lines import scan_events
from provtrack._format.paths import SegmentId
from provtrack._format.tables import TABLES
from provtrack._storage.tables.decode import decode_segment
from tests.storage.runs import (
    STEPS,
    checked_line,
    checked_text,
    compact,
    fields_of,
    only,
    read,
    view_of,
)
from tests.storage.workload import calls, rows_of

WHOLE = rows_of(calls(STEPS))
SEGMENT = SegmentId.of("g1-0123456789-r0-01234567.0")


def fuzz(examples):
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_SCALE", "1")),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=20)), min_size=1, max_size=5
)
int64s = st.sampled_from([0, 1, 2, -1, 2**31, 2**63 - 1, -(2**63)])
HOSTILE = [
    *(None, True, -1, 2**63 - 1, -(2**63), 10**30, 1e30, "1" + "0" * 30, float("nan"), 1e308),
    *("", "\0", "..", "a/../b", "<a b>", "␛d800", "0" * 64, f"{SEGMENT}", [], {}, [[]], [""]),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", {"a": {"$float": "x"}}),
    *({"a": {"$float": [1]}}, {"a": float("inf")}, {"": 10**400}, {"nothing": "0" * 64}),
    {"a": json.loads("[" * 150 + "]" * 150)},
]
labels = st.sampled_from(["loss", "", "\0", "␛d800", "λ", "x" * 40_000])
shapes = st.lists(st.integers(-1, 2) | int64s, max_size=3)
payloads = st.one_of(
    st.binary(max_size=24),
    st.builds(
        layouts.array_payload,
        shapes,
        st.sampled_from([b"", bytes(8), bytes(16), b'["a"]', b'"a"', b"[1]", b"[null]"])
        | st.sampled_from([b'{"a":1}', b'["\\ud800"]', b"[" * 100_000, b"7"]),
    ),
    st.builds(struct.Struct("<q").pack, int64s),
)
bodies = st.one_of(
    st.binary(max_size=70),
    st.lists(int64s, max_size=10).map(lambda words: struct.pack(f"<{len(words)}q", *words)),
    st.lists(st.builds(layouts.sized_record, int64s, int64s, int64s, payloads), max_size=3).map(
        b"".join
    ),
)


@st.composite
def hostile_layouts(draw):
    types = draw(st.text("dqs", min_size=1, max_size=2))
    fields = draw(st.fixed_dictionaries({}, optional={"context": labels, "dtype": labels}))
    fields |= {"table": draw(st.sampled_from(list(TABLES))), "types": types}
    return json.dumps({**fields, "names": [draw(labels) for _ in types]}).encode()


blocks = st.lists(st.tuples(hostile_layouts() | st.binary(max_size=9), bodies), max_size=6)


def edited(data, changes):
    for where, length, inserted in changes:
        at = int(where * len(data))
        data = data[:at] + inserted + data[at + length :]
    return data


def read_everything(folder):
    """Use the whole read API, and return the points."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", provtrack.ProvtrackWarning)
        assert "other" in [run.id for run in provtrack.open_store().runs()]
        view = view_of(folder)
        assert view.status in repr(view)
        assert isinstance(view.params, dict)
        assert isinstance(view.tags, list)
        for table in (view.system(), view.artifacts(), view.metrics(reduce="mean")):
            table.validate(full=True)
        assert json.dumps(view.describe())
        assert view.prov().serialize()
    return read(folder)[0]


@pytest.fixture
def fresh(template, runs):
    """Gives a function that puts the run `journal` back as it was."""

    def again():
        shutil.rmtree(runs / "journal")
        return shutil.copytree(template / "runs" / "journal", runs / "journal")

    return again


@pytest.mark.slow
@fuzz(100)
@given(st.lists(st.binary() | st.sampled_from([b"\x89PJ\x01", b'{"format":1,"writer":"', b"\n"])))
def test_random_bytes_give_no_record(pieces):
    data = b"".join(pieces)
    decoded = decode_segment(data, SEGMENT)
    assert decoded.tables == {}
    assert bool(decoded.damage or decoded.torn) == bool(data)
    assert scan_events(data, source="").events == []


@fuzz(12)
@given(journal=edits, events=edits)
def test_edited_files_give_only_what_was_logged(fresh, journal, events):
    folder = fresh()
    for pattern, changes in (("journal/*", journal), ("events/*.jsonl", events)):
        path = only(folder, pattern)
        path.write_bytes(edited(path.read_bytes(), changes))
    points = read_everything(folder)
    for table, rows in points.items():
        assert rows == [row for row in WHOLE[table] if row in rows]
    assert view_of(folder).params.items() <= {"lr": 0.25, "late": 7}.items()


@fuzz(100)
@given(blocks)
def test_hostile_frames_decode_to_valid_tables_or_to_damage(blocks):
    decoded = decode_segment(frames.encode_frame(blocks), SEGMENT)
    for table in decoded.tables.values():
        table.validate(full=True)
    assert decoded.tables or decoded.damage or not any(body for _, body in blocks)


@pytest.mark.slow
@fuzz(12)
@given(blocks=blocks)
def test_hostile_frames_harm_no_other_record_and_compact_to_the_same(fresh, blocks):
    folder = fresh()
    path = only(folder, "journal/*")
    path.write_bytes(frames.encode_frame(blocks) + path.read_bytes())
    points = read_everything(folder)
    assert all(row in points[table] for table, rows in WHOLE.items() for row in rows)
    compact(folder)
    assert repr(read_everything(folder)) == repr(points)


def places_in(fields):
    for key, value in fields.items():
        yield fields, key
        if isinstance(value, dict) and key not in ("packages", "files", "variables"):
            yield from places_in(value)


def with_every_kind(lines):
    """The run's events, and the kinds that it has none of."""
    events = [fields_of(line) for line in lines]
    saved = next(event for event in events if event["type"] == "artifact")
    common = {key: saved[key] for key in ("format", "writer", "time")}
    sizes = {"parameters": 1, "trainable_parameters": 1, "memory_bytes": 4}
    more = [
        {**saved, "shard": True},
        {**saved, "shard": True, "path": "/b", "content": None, "ticket": "t"},
        {**saved, "role": "input"},
        {"type": "digest", "ticket": "t", "content": saved["content"]},
        {"type": "rewind", "step": 1000},
        {"type": "loss", "values": 1},
        {"type": "tags", "revision": 1, "add": ["a"], "remove": []},
        {"type": "compacted", "segment": "", "size_bytes": 1, "tables": {"metrics": "0" * 64}},
        {"type": "model", "name": "m", "class_name": "M", "architecture": "M()", **sizes},
    ]
    events += [{**common, **event, "seq": 1000 + n} for n, event in enumerate(more)]
    return json.loads(json.dumps(events))


@pytest.mark.slow
@fuzz(25)
@given(choose=st.randoms(use_true_random=True))
def test_hostile_events_with_good_checksums_harm_no_point(fresh, choose):
    folder = fresh()
    path = only(folder, "events/*.jsonl")
    events = with_every_kind(path.read_bytes().splitlines())
    for event in events:
        # Most changes are refused, so try until one is let in: those reach the readers.
        for _ in range(choose.choice([0, 1, 20])):
            fields, key = choose.choice([p for p in places_in(event) if p[1] != "format"])
            was, fields[key] = fields[key], copy.deepcopy(choose.choice(HOSTILE))
            if not scan_events(checked_line(event), source="").events:
                fields[key] = was
    path.write_bytes(b"".join(map(checked_line, events)))
    assert read_everything(folder) == WHOLE


def array_frame(payload):
    layout = layouts.encode_layout("arrays", ["a"], "d", dtype="float64")
    return frames.encode_frame([(layout, layouts.sized_record(0, 0, 0, payload))])


COSTLY = {
    "headers that each claim half the file": lambda: (
        (b"\x89PJ\x01" + struct.pack("<I", 1 << 19)) * (1 << 17)
    ),
    "a header that claims 4 GiB": lambda: b"\x89PJ\x01\xff\xff\xff\xff" + bytes(64),
    "a long name on many rows": lambda: frames.encode_frame(
        [(layouts.encode_layout("metrics", ["x" * 500_000], "d"), bytes(32 * 20_000))]
    ),
    "an array of many dimensions": lambda: array_frame(
        layouts.array_payload([2**62] * 500_000, b"")
    ),
    "an array that claims to be huge": lambda: array_frame(layouts.array_payload([2**40], b"")),
    "openings and no end": lambda: b'{"format":1,"writer":"' * 50_000,
    "endings and no opening": lambda: b',"crc":"00000000"}' * 50_000,
    "deep nesting": lambda: checked_text(b'{"format":1,"writer":"","a":' + b"[" * 1_000_000),
}


@pytest.mark.parametrize("kind", COSTLY)
def test_bytes_made_to_be_costly_are_refused_within_a_bounded_memory(kind):
    data = COSTLY[kind]()
    tracemalloc.start()
    try:
        decoded, found = decode_segment(data, SEGMENT), scan_events(data, source="")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (decoded.tables, found.events) == ({}, [])
    assert decoded.damage or decoded.torn
    assert peak_bytes < 32 << 20
