"""Files that are cut, corrupted, repeated, stale or of a newer format."""

import hashlib
import itertools
import random
import shutil
import struct
import warnings
import zlib

import pyarrow.parquet as pq
import pytest

import provtrack
from provtrack._format import frames
from provtrack._format.paths import SegmentId
from provtrack._recorder.disk import flusher
from provtrack._storage.tables import parquet
from provtrack._storage.tables.decode import decode_segment
from provtrack._storage.tables.parquet import FORMAT_KEY
from tests.storage.runs import (
    STEPS,
    checked_line,
    compact,
    fields_of,
    flipped,
    only,
    read,
    view_of,
)
from tests.storage.workload import calls, rows_of
from tests.support import column, rows

LOGGED = calls(STEPS)
WHOLE = rows_of(LOGGED)
NOTHING = rows_of([])
GARBAGE = b"\x89PJ\x01" + random.Random(0).randbytes(50).replace(b"\n", b"")


def named(folder, what):
    """The points, once it is shown that the damage is named and has spread nowhere."""
    points, warned = read(folder)
    assert any(what in message for message in warned), warned
    view = view_of(folder)
    assert any(what in damage for damage in view.describe()["damage"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert view.prov().records
    assert folder.name in [run.id for run in provtrack.open_store().runs()]
    assert read(folder.parent / "other") == (WHOLE, [])
    return points


def assert_clean(folder):
    assert read(folder) == (WHOLE, [])
    view = view_of(folder)
    assert view.describe()["damage"] == []
    assert view.summary("tokens").count == STEPS


def frame_starts(data):
    starts = [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 12 + struct.unpack_from("<I", data, starts[-1] + 4)[0])
    return starts


# Frames 0 to 5 are step 0. Frame 6, from `a` to `b`, is the one call of step 1.
WITHOUT_STEP_1 = rows_of([call for call in LOGGED if call[0] != 1])
STEP_0 = rows_of(calls(1))
JOURNAL_DAMAGE = {
    "magic": (lambda d, a, b: flipped(d, a), WITHOUT_STEP_1),
    "format": (lambda d, a, b: flipped(d, a + 3), WITHOUT_STEP_1),
    "length": (lambda d, a, b: flipped(d, a + 4), WITHOUT_STEP_1),
    "huge length": (lambda d, a, b: flipped(d, a + 7), WITHOUT_STEP_1),
    "layout": (lambda d, a, b: flipped(d, a + 30), WITHOUT_STEP_1),
    "value": (lambda d, a, b: flipped(d, b - 6), WITHOUT_STEP_1),
    "checksum": (lambda d, a, b: flipped(d, b - 1), WITHOUT_STEP_1),
    "zeroed frame": (lambda d, a, b: d[:a] + bytes(b - a) + d[b:], WITHOUT_STEP_1),
    "bytes taken out": (lambda d, a, b: d[: a + 20] + d[a + 25 :], WITHOUT_STEP_1),
    "garbage in a frame": (lambda d, a, b: d[: a + 20] + GARBAGE + d[a + 20 :], WITHOUT_STEP_1),
    "garbage between frames": (lambda d, a, b: d[:a] + GARBAGE + d[a:], WHOLE),
    "garbage first": (lambda d, a, b: GARBAGE + d, WHOLE),
    "seal": (lambda d, a, b: flipped(d, len(d) - 1), WHOLE),
    "zeros after the seal": (lambda d, a, b: d + bytes(4096), WHOLE),
    "zero-filled tail": (lambda d, a, b: d[:a] + bytes(len(d) - a), STEP_0),
    "cut in a header": (lambda d, a, b: d[: a + 5], STEP_0),
    "cut in a payload": (lambda d, a, b: d[: a + 40], STEP_0),
    "cut in a checksum": (lambda d, a, b: d[: b - 1], STEP_0),
    "cut between frames": (lambda d, a, b: d[:a], STEP_0),
    "cut in the seal": (lambda d, a, b: d[:-3], WHOLE),
    "empty": (lambda d, a, b: b"", NOTHING),
}


def damage_journal(path, place):
    change, intact = JOURNAL_DAMAGE[place]
    data = path.read_bytes()
    path.write_bytes(change(data, *frame_starts(data)[6:8]))
    return intact


@pytest.mark.parametrize("run_id", ["journal", "parquet"])
def test_an_undamaged_run_names_no_damage(runs, run_id):
    assert_clean(runs / run_id)


@pytest.mark.parametrize("place", JOURNAL_DAMAGE)
def test_a_damaged_journal_gives_its_intact_frames_and_is_never_unlinked(runs, place):
    path = only(runs, "journal/journal/*")
    intact = damage_journal(path, place)
    damaged = path.read_bytes()
    assert named(runs / "journal", f"journal/{path.name}") == intact
    assert compact(runs / "journal") == 0
    assert path.read_bytes() == damaged
    assert named(runs / "journal", f"journal/{path.name}") == intact


def test_any_changed_byte_of_a_journal_costs_one_frame_and_any_cut_only_what_follows(runs):
    data = only(runs, "journal/journal/*").read_bytes()
    starts = frame_starts(data)[:8]
    data = data[: starts[-1]]

    def bodies(data):
        found = frames.scan(data, source="")
        return sorted(bytes(body) for each in found.bodies.values() for body in each)

    for a, b in itertools.pairwise(starts):
        for at in range(a, b):
            assert bodies(flipped(data, at)) == bodies(data[:a] + data[b:])
            assert bodies(data[:at]) == bodies(data[:a])
            assert frames.scan(flipped(data, at), source="").bad_ranges == [(a, b)]


def test_a_segment_that_is_missing_between_others_is_named(runs):
    path = only(runs, "journal/journal/*")
    data = path.read_bytes()
    a, b = frame_starts(data)[6:8]
    path.write_bytes(data[:a] + frames.SEAL)
    path.with_suffix(".2").write_bytes(data[b:])
    assert named(runs / "journal", f"journal/{path.stem}.1 is missing") == WITHOUT_STEP_1


def test_a_block_that_does_not_fit_its_layout_costs_only_itself(runs):
    path = only(runs, "journal/journal/*")
    data = path.read_bytes()
    misfits = [(layout, b"\xff" * 29) for layout in frames.scan(data, source="").bodies]
    path.write_bytes(frames.encode_frame(misfits) + data)
    assert named(runs / "journal", "do not fit their layout") == WHOLE


@pytest.mark.parametrize("compacted", [False, True])
def test_what_a_retried_write_repeats_is_read_once(runs, compacted):
    path = only(runs, "journal/journal/*")
    data = path.read_bytes()
    starts = frame_starts(data)
    path.write_bytes(data[: starts[15]] + frames.SEAL)
    path.with_suffix(".1").write_bytes(data[starts[2] :])
    events = only(runs, "journal/events/*.jsonl")
    lines = events.read_bytes().splitlines(keepends=True)
    events.write_bytes(b"".join(lines[:-1]))
    events.with_suffix(".1.jsonl").write_bytes(b"".join(lines[1:]))
    assert not compacted or compact(runs / "journal") == 2
    assert_clean(runs / "journal")
    assert view_of(runs / "journal").artifacts().num_rows == 1


@pytest.mark.parametrize("place", ["cut between frames", "cut in a payload", "empty", "value"])
@pytest.mark.parametrize("noted", [False, True], ids=["no event", "event"])
def test_a_stale_or_damaged_segment_neither_hides_nor_replaces_its_parquet(runs, place, noted):
    folder, path = runs / "journal", only(runs, "journal/journal/*")
    data = path.read_bytes()
    assert compact(folder) == 1
    if noted:
        digests = {
            file.parent.name: hashlib.sha256(file.read_bytes()).hexdigest()
            for file in folder.glob("*/*.parquet")
        }
        events = only(folder, "events/*.jsonl")
        first = fields_of(events.read_bytes().splitlines()[0])
        event = {"type": "compacted", "segment": path.name, "size_bytes": len(data), "seq": 999}
        with events.open("ab") as file:
            file.write(checked_line({**first, **event, "tables": digests}))
    path.write_bytes(data)
    damage_journal(path, place)
    for _ in range(2):
        points, warned = read(folder)
        assert points == WHOLE
        assert bool(warned) == (place == "value" or not noted)
        assert view_of(folder).describe()["series"] == view_of(runs / "other").describe()["series"]
        assert compact(folder) == 0


def test_a_whole_segment_stands_in_for_its_damaged_parquet_and_mends_it(runs):
    folder, path = runs / "journal", only(runs, "journal/journal/*")
    data = path.read_bytes()
    compact(folder)
    path.write_bytes(data)
    only(folder, "metrics/*").write_bytes(GARBAGE)
    assert_clean(folder)
    assert compact(folder) == 1
    assert_clean(folder)


def line_of(data, word):
    at = data.index(word)
    return data.rfind(b"\n", 0, at) + 1, data.index(b"\n", at)


BOTH, FIRST = {"lr": 0.25, "late": 7}, {"lr": 0.25}
# From `a` to `b` is the line of the late param.
EVENT_DAMAGE = {
    "first line": (lambda d, a, b: flipped(d, 40), BOTH, "finished"),
    "opening brace": (lambda d, a, b: flipped(d, a), FIRST, "finished"),
    "format": (lambda d, a, b: flipped(d, a + 10, 2), FIRST, "finished"),
    "value": (lambda d, a, b: d.replace(b'"late":7', b'"late":8'), FIRST, "finished"),
    "checksum": (lambda d, a, b: flipped(d, b - 4, 1), FIRST, "finished"),
    "line break changed": (lambda d, a, b: flipped(d, b), BOTH, "finished"),
    "line break taken out": (lambda d, a, b: d[:b] + d[b + 1 :], BOTH, "finished"),
    "line break put in": (lambda d, a, b: d[: a + 50] + b"\n" + d[a + 50 :], FIRST, "finished"),
    "garbage before a line": (lambda d, a, b: d[:a] + GARBAGE + d[a:], BOTH, "finished"),
    "zeroed line": (lambda d, a, b: d[:a] + bytes(b - a + 1) + d[b + 1 :], FIRST, "finished"),
    "zeros after the end": (lambda d, a, b: d + bytes(4096), BOTH, "finished"),
    "end line": (lambda d, a, b: d.replace(b"finished", b"finishes"), BOTH, "crashed"),
    "zero-filled tail": (lambda d, a, b: d[: a + 9] + bytes(4096), FIRST, "crashed"),
    "cut in a line": (lambda d, a, b: d[: b - 1], FIRST, "crashed"),
    "cut in the first line": (lambda d, a, b: d[:30], {}, "crashed"),
    "empty": (lambda d, a, b: b"", {}, "crashed"),
    "missing": (None, {}, "crashed"),
}


@pytest.mark.parametrize("place", EVENT_DAMAGE)
def test_a_damaged_event_file_gives_its_intact_lines_and_every_point(runs, place):
    change, params, status = EVENT_DAMAGE[place]
    folder, path = runs / "parquet", only(runs, "parquet/events/*.jsonl")
    (folder / "run.json").unlink()
    start, rest = path.read_bytes().split(b"\n", 1)
    fields = fields_of(start)
    fields["process"]["started"] = "1"  # its writer is this process, which must count as gone
    data = checked_line(fields) + rest
    if change is None:
        path.unlink()
    else:
        path.write_bytes(change(data, *line_of(data, b'"late":7')))
    assert named(folder, f"events/{path.name}") == WHOLE
    assert (view_of(folder).params, view_of(folder).status) == (params, status)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").rstrip(),
    ],
    ids=["BOM", "CRLF", "both, with blank lines and no last break"],
)
def test_an_event_file_that_an_editor_saved_reads_as_clean(runs, change):
    path = only(runs, "parquet/events/*.jsonl")
    path.write_bytes(change(path.read_bytes()))
    assert_clean(runs / "parquet")
    assert (view_of(runs / "parquet").params, view_of(runs / "parquet").status) == (
        BOTH,
        "finished",
    )


def footer_start(data):
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


# From `a` to `b` is a row group's column of values. What is lost: nothing, the group or the file.
PARQUET_DAMAGE = {
    "first magic": (lambda d, a, b: flipped(d, 0), "nothing"),
    "last magic": (lambda d, a, b: flipped(d, len(d) - 1), "nothing"),
    "zeros after the end": (lambda d, a, b: d + bytes(4096), "nothing"),
    "garbage first": (lambda d, a, b: GARBAGE + d, "nothing"),
    "page header": (lambda d, a, b: flipped(d, a + 3), "group"),
    "page body": (lambda d, a, b: flipped(d, b - 9), "group"),
    "zeroed page": (lambda d, a, b: d[:a] + bytes(b - a) + d[b:], "group"),
    "garbage in a page": (lambda d, a, b: d[: b - 9] + GARBAGE + d[b - 9 :], "group"),
    "bytes taken out": (lambda d, a, b: d[: b - 9] + d[b - 5 :], "group"),
    "footer": (lambda d, a, b: flipped(d, footer_start(d) + 200), "file"),
    "format": (lambda d, a, b: flipped(d, d.rindex(FORMAT_KEY) + len(FORMAT_KEY) + 2, 2), "file"),
    "footer length": (lambda d, a, b: flipped(d, len(d) - 8), "file"),
    "zero-filled tail": (lambda d, a, b: d[:-100] + bytes(100), "file"),
    "cut in a page": (lambda d, a, b: d[: b - 9], "file"),
    "cut in the footer": (lambda d, a, b: d[:-20], "file"),
    "empty": (lambda d, a, b: b"", "file"),
    "missing": (None, "file"),
}


def damage_parquet(path, place, group):
    change, lost = PARQUET_DAMAGE[place]
    chunk = pq.read_metadata(path).row_group(group).column(3)
    a = chunk.dictionary_page_offset or chunk.data_page_offset
    if change is None:
        path.unlink()
    else:
        path.write_bytes(change(path.read_bytes(), a, a + chunk.total_compressed_size))
    return lost


@pytest.mark.parametrize("place", PARQUET_DAMAGE)
def test_a_damaged_parquet_file_is_named_and_gives_no_wrong_value(runs, place):
    path = only(runs, "parquet/metrics/*")
    lost = damage_parquet(path, place, 0)
    intact = WHOLE if lost == "nothing" else {**WHOLE, "metrics": []}
    assert named(runs / "parquet", f"metrics/{path.name}") == intact


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A run with one file of over 1 MiB, a row group for each series, and its values."""
    store, choose = tmp_path_factory.mktemp("large"), random.Random(0)
    values = {name: [choose.random() for _ in range(20_000)] for name in "abcdefgh"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(store)
        patch.setattr(flusher, "SEGMENT_BYTES", 1 << 30)
        with provtrack.start_run(store=store, run_id="large", system_interval=None) as run:
            for step, row in enumerate(zip(*values.values(), strict=True)):
                run.log(dict(zip(values, row, strict=True)), step=step)
    assert only(run.path, "metrics/*").stat().st_size > 1 << 20
    return run.path, values


@pytest.mark.parametrize("place", PARQUET_DAMAGE)
def test_a_large_damaged_file_gives_its_intact_series_by_name(large, runs, place):
    source, values = large
    folder = shutil.copytree(source, runs / "large")
    path = only(folder, "metrics/*")
    lost = damage_parquet(path, place, 1)
    intact = {"nothing": "abc", "group": "ac", "file": ""}[lost]
    with pytest.warns(provtrack.ProvtrackWarning, match=f"metrics/{path.name}"):
        table = view_of(folder).metrics("a", "b", "c")
    assert column(table) == [values[name][step] for step in range(20_000) for name in intact]
    assert any(path.name in damage for damage in view_of(folder).describe()["damage"])


def test_no_changed_byte_of_a_parquet_file_goes_unnoticed_even_without_its_digest(runs):
    path = only(runs, "parquet/metrics/*")
    data, columns = path.read_bytes(), ["name", "step", "value", "seq"]
    whole, footer = rows(pq.read_table(path), *columns), parquet.read_footer(path)
    with path.open("r+b", buffering=0) as file:
        for at in range(len(data)):
            file.seek(0)
            file.write(flipped(data, at, 1 << at % 8))
            said = []
            found = parquet.read_table(
                path, "metrics", names=(), columns=columns, sha256=None, report=said.append
            )
            assert said, at
            assert rows(found, *columns) in ([], whole), at
            assert parquet.read_footer(path) in ((0, None), footer), at


def test_a_file_of_the_same_segment_with_other_bytes_is_read_and_named(runs):
    path = only(runs, "parquet/metrics/*")
    data = only(runs, "journal/journal/*").read_bytes()
    partial = decode_segment(data[: frame_starts(data)[6]], SegmentId.of(path.name))
    parquet.write_table(path, "metrics", partial.tables["metrics"])
    points = named(runs / "parquet", "does not match its digest")
    assert points["metrics"] == STEP_0["metrics"]


def test_no_name_that_a_writer_accepts_is_taken_for_damage():
    names = ["\udce9" * 4096, "provtrack.format\x18\x012", "provtrack.crc\x18\x0800000000"]
    for name in names:
        with provtrack.start_run(system_interval=None) as run:
            run.log({name: 1.5}, context=name)
        assert parquet.read_footer(only(run.path, "metrics/*"))[0] == 1
        assert column(view_of(run.path).metrics(name)) == [1.5]
        assert view_of(run.path).describe()["damage"] == []


def newer_frame(runs):
    path = only(runs, "journal/journal/*")
    checked = b"\x89PJ\x02" + struct.pack("<I", 3) + b"new"
    path.write_bytes(checked + struct.pack("<I", zlib.crc32(checked)) + path.read_bytes())
    return path


def newer_event(runs):
    path = only(runs, "parquet/events/*.jsonl")
    data = path.read_bytes()
    path.write_bytes(data + checked_line({**fields_of(data.splitlines()[0]), "format": 2}))
    return path


def newer_parquet(runs):
    path = only(runs, "parquet/metrics/*")
    pq.write_table(pq.read_table(path).replace_schema_metadata({FORMAT_KEY: b"2"}), path)
    return path


@pytest.mark.parametrize("make", [newer_frame, newer_event, newer_parquet])
def test_a_newer_format_is_refused_by_name_and_left_alone(runs, make):
    path = make(runs)
    folder, data = path.parent.parent, path.read_bytes()
    view = view_of(folder)
    for call in (view.metrics, view.describe, view.prov, lambda: view.summary("tokens")):
        with pytest.raises(provtrack.ProvtrackError, match=f"{path.name} is in store format 2"):
            call()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert "other" in [run.id for run in provtrack.open_store().runs()]
    if make is newer_frame:
        with pytest.raises(provtrack.ProvtrackError, match="format 2"):
            compact(folder)
    assert path.read_bytes() == data
