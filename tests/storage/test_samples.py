"""Sample rows, read with any filter, against a plain computation on the calls that were made."""

import itertools
import os
import random
import statistics
import threading
from dataclasses import dataclass

import pytest

import provtrack
from provtrack._format import frames
from provtrack._format.events import Rewind
from provtrack._format.paths import RunPaths
from provtrack._recorder.disk import flusher
from provtrack._recorder.writer import Writer
from provtrack._storage.run import RunRecord
from provtrack._storage.series import samples
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.tables.compaction import compact_segment
from tests.storage.runs import flipped
from tests.support import column, latest, rows, run_script

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
SEEDS = int(os.environ.get("FUZZ_SCALE", "1")) * 12
COLUMNS = ("attempt", "rank", "context", "step", "name", "sample", "value")


@dataclass
class Call:
    attempt: int
    rank: int
    context: str | None
    given_step: int | None
    optimiser_step: int
    ids: list
    values: dict
    step: int = 0  # as a reader gives it


@pytest.fixture
def small_segments(monkeypatch):
    """Leave each run as journals of a few calls, with a frame for each call."""
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1500)
    for chore in ("_compact", "_leave"):
        monkeypatch.setattr(Writer, chore, lambda *_: None)


def start(**options):
    options |= {"flush_interval": 0, "system_interval": None}
    return provtrack.start_run(run_id="run", resume="allow", **options)


def compact(path, is_chosen=lambda: True):
    paths = RunPaths(path)
    for segment in sorted(RunRecord(paths).journals):
        if is_chosen():
            compact_segment(paths, segment, writer_is_done=True, note=lambda event: None)


def repeat_some_writes(path, chance):
    """Begin some segments with the records of the one before, as a retried write does."""
    paths = RunPaths(path)
    for earlier, later in itertools.pairwise(sorted(RunRecord(paths).journals)):
        if earlier.writer == later.writer and chance.random() < 0.25:
            repeated = paths.segment(earlier).read_bytes().removesuffix(frames.SEAL)
            paths.segment(later).write_bytes(repeated + paths.segment(later).read_bytes())


def log_at_random(chance):
    """Return the calls, and how each attempt began: a kind of rewind and its first step."""
    calls, beginnings, end = [], {}, 0
    ranks, stepless, texts = chance.choice([1, 2]), *chance.choices([0, 0, 0.1, 1], k=2)
    for attempt in range(1, chance.choice([2, 3, 4, 4])):
        first = max(end - chance.choice([-2, 0, 3, 6, 30]), 0) if attempt > 1 else 0
        kind = chance.choice(["plain", "plain", "given", "inferred", "adding"])
        beginnings[attempt], end = (kind, first), first + chance.choice([2, 12, 20])
        for rank in range(ranks):
            with start(rank=rank, world_size=ranks) as run:
                if kind == "inferred":
                    run._writer.channel.emit(Rewind(step=first + 1, resumed_at=first))
                elif kind != "plain":
                    run.rewind(first if kind == "given" else None)
                for step in range(first, end - chance.choice([0, 1])):
                    run.log({"loss": 1.0}, step, context="autolog")
                    for _ in range(chance.choice([0, 1, 1, 2])):
                        label = "{}.png".format if chance.random() < texts else int
                        ids = [label(n) for n in chance.choices(range(15), k=3)]
                        names = chance.choice([[], ["loss"], ["loss"], ["loss", "margin"]])
                        values = {name: [chance.random() for _ in ids] for name in names}
                        context = chance.choice(["train", "train", None])
                        given = None if chance.random() < stepless else step
                        run.log_samples(ids, values or None, given, context=context)
                        calls.append(Call(attempt, rank, context, given, step, ids, values))
    repeat_some_writes(run.path, chance)
    compact(run.path, lambda: chance.random() < 0.8)
    return calls, beginnings


def fill_in_steps(calls, beginnings):
    """A call with no step gets its position. An attempt goes on from the furthest of any rank."""
    for context in ("train", None):
        length, placed = 0, []
        for attempt, (kind, first) in beginnings.items():
            if kind == "given":
                length = min(length, first)
            lost = [at for call, at in placed if redone_by(call, beginnings) == attempt]
            begin = length = min([length, *lost])
            for rank in (0, 1):
                own = [
                    c for c in calls if (c.attempt, c.rank, c.context) == (attempt, rank, context)
                ]
                for at, call in enumerate(own, begin):
                    call.step = at if call.given_step is None else call.given_step
                    placed.append((call, at))
                length = max(length, begin + len(own))


def redone_by(call, beginnings):
    for attempt, (kind, first) in beginnings.items():
        if attempt > call.attempt and kind == "inferred" and call.optimiser_step >= first:
            return attempt
    return None


def is_current(call, calls, beginnings):
    later = {attempt: how for attempt, how in beginnings.items() if attempt > call.attempt}
    is_rewound = any(kind == "given" and call.step >= first for kind, first in later.values())
    is_replaced = call.given_step is not None and any(
        (other.context, other.given_step) == (call.context, call.given_step)
        for other in calls
        if other.attempt in later and later[other.attempt][0] != "adding"
    )
    return not (is_rewound or is_replaced or redone_by(call, beginnings))


def rows_of(calls):
    result = []
    for call in calls:
        for name, values in (call.values or {None: [None] * len(call.ids)}).items():
            place = (call.attempt, call.rank, call.context, call.step, name)
            result += [(*place, *pair) for pair in zip(call.ids, values, strict=True)]
    return [dict(zip(COLUMNS, row, strict=True)) for row in result]


def as_shown(found):
    """One id that is a string makes strings of all."""
    if any(isinstance(row["sample"], str) for row in found):
        return [row | {"sample": str(row["sample"])} for row in found]
    return found


def in_order(found):
    """Calls stay in order. Within one, the order of the names depends on the segment."""
    place = COLUMNS[:4]
    groups = itertools.groupby(found, lambda row: [row[key] for key in place])
    return [sorted(group, key=lambda row: row["name"] or "") for _, group in groups]


@pytest.mark.slow
@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_filter_gives_the_rows_of_a_plain_computation(seed):
    chance = random.Random(seed)
    calls, beginnings = log_at_random(chance)
    fill_in_steps(calls, beginnings)
    current = [call for call in calls if is_current(call, calls, beginnings)]
    by_history, view = {"all": rows_of(calls), "current": rows_of(current)}, latest()

    for history in ["current"] * 12 + ["all"] * 3:
        like = chance.choice(by_history["all"])
        keys = chance.sample(["sample", "step", "context", "rank", "name"], chance.choice([1, 2]))
        filters = {key: like[key] for key in keys if like[key] is not None}
        expected = [row for row in by_history[history] if filters.items() <= row.items()]
        names = [filters.pop("name")] if "name" in filters else []
        if expected or filters:  # A name that gives no rows is warned of.
            found = view.samples(*names, **filters, history=history).select(COLUMNS).to_pylist()
            assert in_order(found) == in_order(as_shown(expected)), (names, filters, history)
    found = view.samples().select(COLUMNS).to_pylist()
    assert in_order(found) == in_order(as_shown(by_history["current"]))

    losses = {}
    of_loss = [r for r in by_history["current"] if (r["name"], r["context"]) == ("loss", "train")]
    for row in as_shown(of_loss):
        losses.setdefault(row["sample"], []).append(row["value"])
    if losses:
        scores = dict(rows(view.outliers(100, loss="loss", context="train"), "sample", "score"))
        expected = {n: statistics.mean(own) + statistics.pstdev(own) for n, own in losses.items()}
        assert scores == pytest.approx(expected)


@pytest.fixture
def resumed(small_segments):
    """Step n has the sample n, and in the second attempt, which replays five steps, 1000 + n."""
    for offset, steps in ((0, range(55)), (1000, range(50, 100))):
        with start() as run:
            for step in steps:
                run.log_samples([offset + step], {"loss": [0.5]}, step)
    compact(run.path)
    return run.path


@pytest.mark.parametrize(
    ("filters", "ids"), [({"sample": 7}, [7]), ({"step": 7}, [7]), ({"step": 52}, [1052])]
)
def test_only_segments_with_wanted_rows_are_decoded_whole(resumed, monkeypatch, filters, ids):
    whole, read_segment = [], samples.read_segment

    def noting(record, table, segment, names, columns):
        whole.extend([] if columns else [segment])
        return read_segment(record, table, segment, names, columns=columns)

    monkeypatch.setattr(samples, "read_segment", noting)
    assert column(latest().samples(**filters), "sample") == ids
    assert len(whole) in (1, 2)
    assert len(list(resumed.glob("samples/*"))) > 5


def test_a_damaged_file_that_may_have_held_the_sample_is_warned_of(resumed):
    path = min(resumed.glob("samples/*.0.parquet"))
    path.write_bytes(flipped(path.read_bytes(), 100))
    with pytest.warns(provtrack.ProvtrackWarning, match=f"{path.name} is damaged"):
        assert latest().samples(sample=0).num_rows == 0


def test_a_number_beyond_int64_matches_nothing(resumed):
    assert latest().samples(sample=2**64 + 7).num_rows == 0
    assert latest().samples(step=-(2**70)).num_rows == 0


def test_reading_ahead_keeps_the_order_and_stays_near_the_caller():
    taken = []
    items = (taken.append(n) or n for n in range(50))
    for n, result in enumerate(read_ahead(lambda n: (n, threading.get_ident()), items, ahead=3)):
        assert result[0] == n
        assert result[1] != threading.get_ident()
        assert len(taken) <= n + 4
    assert len(taken) == 50


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "ask()"], ids=["first use", "later use"])
def test_samples_can_be_read_while_the_interpreter_exits(resumed, before):
    source = f"""
        import atexit, provtrack
        view = provtrack.open_store().run("run")
        def ask():
            return view.samples(step=52)["sample"].to_pylist(), view.outliers(500).num_rows
        {before}
        atexit.register(lambda: print(*ask()))
    """
    assert run_script(source).stdout == "[1052] 100\n"
