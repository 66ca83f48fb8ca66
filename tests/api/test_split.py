import pickle
import random
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import provtrack
from provtrack._format.events import Rewind
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._recorder.disk import flusher
from provtrack._storage.tables import parquet

HISTORIES = ["one attempt", "resume", "rewind", "inferred rewind", "adding"]


def as_counts(table):
    return Counter(map(repr, table.to_pylist()))


def record_history(monkeypatch, history, seed):
    """Two ranks, with small segments and row groups. Later attempts log some steps again."""
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 12_000)
    monkeypatch.setattr(parquet, "_ROW_GROUP_ROWS", 4)
    rng = random.Random(seed)
    options = {"run_id": "run", "world_size": 2, "resume": "allow", "system_interval": None}
    for first in [0] if history == "one attempt" else [0, 40, 70]:
        for rank in range(2):
            with provtrack.start_run(rank=rank, flush_interval=0, **options) as run:
                if first and history in ("rewind", "adding"):
                    run.rewind(first - 5 if history == "rewind" else None)
                elif first and history == "inferred rewind":
                    run._writer.channel.emit(Rewind(step=first + 1, resumed_at=first))
                for step in range(first, first + rng.randint(45, 60)):
                    log_step(run, step, rng)
    return provtrack.open_store().run("run")


def log_step(run, step, rng):
    run.log({"loss": rng.random()}, step=step, context=AUTOLOG_CONTEXT)
    run.log({"a": rng.random(), "b": step, "c": rng.random()}, step=step)
    run.log({"unstepped": rng.random()})
    run.log({"mixed": rng.random()}, step=rng.choice([step, None]))
    if rng.random() < 0.2:
        run.log({"epoch": rng.random(), "said": "text"}, step=step // 10, context="validation")
        run.log_samples([step, 1], {rng.choice("xy"): [0.5, 1.5]}, step=step, context="train")
    if step < 10:
        run.log_samples([step], {rng.choice("xy"): [0.5]}, context="validation")


def assert_parts_give_the_rows(view, table, names, low, high, max_rows):
    steps = {"min_step": low, "max_step": high}
    reads = provtrack.open_store().split(table, *names, max_rows=max_rows, **steps)
    found = Counter()
    for read in pickle.loads(pickle.dumps(reads)):
        found += as_counts(read().drop_columns("run_id"))
    expected = getattr(view, table)(*names)
    if low is not None:
        expected = expected.filter((pc.field("step") >= low) & (pc.field("step") <= high))
    assert found == as_counts(expected), (table, names, low, high, max_rows)
    return len(reads), expected.num_rows


@pytest.mark.slow
@pytest.mark.parametrize("history", HISTORIES)
def test_the_parts_together_have_the_rows_of_the_run(monkeypatch, history):
    view = record_history(monkeypatch, history, seed=HISTORIES.index(history))
    for table, names in [
        *(("metrics", ()), ("metrics", ("a",)), ("metrics", ("mixed", "epoch"))),
        *(("samples", ()), ("samples", ("x",)), ("texts", ())),
    ]:
        max_rows = 150 if table == "metrics" and not names else 40
        parts, rows = assert_parts_give_the_rows(view, table, names, None, None, max_rows)
        assert rows > 0
        assert parts > 1 or table != "metrics" or "mixed" in names
        assert_parts_give_the_rows(view, table, names, 4, 44, max_rows)
    assert assert_parts_give_the_rows(view, "metrics", (), 38, 42, 10**9)[0] == 1


def test_a_live_run_is_read_as_it_was_split_or_later(monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 3000)
    with provtrack.start_run(flush_interval=0, system_interval=None) as run:
        for step in range(100):
            run.log({"x": step}, step=step)
        run.flush()
        reads = provtrack.open_store().split("metrics", max_rows=40)
        run.log({"x": -1})  # its step is its place in the whole series, which no part knows
        run.flush()
        rows = pa.concat_tables(read() for read in reads).sort_by("step")
    assert len(reads) > 1
    assert rows["step"].to_pylist() == rows["int_value"].to_pylist() == list(range(100))


def test_a_damaged_footer_is_warned_of_and_costs_only_its_file(monkeypatch):
    view = record_history(monkeypatch, "one attempt", seed=0)
    min(view.path.glob("metrics/*")).write_bytes(b"rubbish")
    with pytest.warns(provtrack.ProvtrackWarning, match="What is intact was read"):
        assert assert_parts_give_the_rows(view, "metrics", (), None, None, 200)[1] > 0


def test_only_exact_ids_choose_runs_and_bad_arguments_are_named():
    with provtrack.start_run(run_id="first", system_interval=None) as run:
        run.log({"x": 1})
    store = provtrack.open_store()
    assert store.split("metrics", run_ids=["fir", "latest", "../runs/first"]) == []
    assert [read().num_rows for read in store.split("metrics", run_ids="first")] == [1]
    for table, options, message in [
        ("runs", {}, "table='runs' is not known"),
        ("metrics", {"max_rows": 0}, "max_rows is 0"),
        ("system", {"min_step": 1}, "has no steps"),
    ]:
        with pytest.raises(provtrack.BadValueError, match=message):
            store.split(table, **options)
