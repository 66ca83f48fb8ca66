"""Reading while writers compact."""

import contextlib
import subprocess
import sys

import pytest

import provtrack
from provtrack._format.paths import RunPaths
from provtrack._recorder.disk import flusher
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from tests.support import column, rows, wait_until, write_script

RANKS = 3
WRITER = """
    import sys
    import provtrack
    from provtrack._recorder.disk import flusher

    flusher.SEGMENT_BYTES = 4000
    rank = int(sys.argv[1])
    with provtrack.start_run(
        run_id="live", rank=rank, world_size=3, flush_interval=rank / 50, system_interval=None
    ) as run:
        step = 0
        while sys.stdin.readline():
            for step in range(step, step + 100):
                run.log({"x": step * 10 + rank, "note": f"{rank} {step}"}, step=step)
            print(step := step + 1, flush=True)
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
def test_a_live_reader_sees_every_rank_and_each_record_once_during_compaction(store):
    script = write_script(WRITER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    seen = dict.fromkeys([(t, rank) for t in ("metrics", "texts") for rank in range(RANKS)], 0)

    def look():
        view = provtrack.open_store().run("live")
        for table in ("metrics", "texts"):
            found = rows(getattr(view, table)(), "rank", "step", "value")
            for rank in range(RANKS):
                own = [row[1:] for row in found if row[0] == rank]
                assert own == [
                    (step, step * 10 + rank if table == "metrics" else f"{rank} {step}")
                    for step in range(max(len(own), seen[table, rank]))
                ]
                seen[table, rank] = len(own)
        return view

    with contextlib.ExitStack() as stack:
        writers = []
        for rank in range(RANKS):
            writer = subprocess.Popen([sys.executable, script, str(rank)], **pipes)
            writers.append(stack.enter_context(writer))
            print(file=writer.stdin, flush=True)
            assert writer.stdout.readline() == "100\n"
        # A burst for each look keeps the writers busy just then, however slow the machine is.
        bursts = 1
        while bursts < 8 or not list(store.glob("runs/live/metrics/*.parquet")):
            for writer in writers:
                print(file=writer.stdin, flush=True)
            bursts += 1
            look()
        assert (look().status, look().ranks) == ("running", RANKS)
        for writer in writers:
            writer.stdin.close()
        wait_until(lambda: look() and all(writer.poll() == 0 for writer in writers))
    assert look().status == "finished"
    assert set(seen.values()) == {100 * bursts}
    assert look().summary("x").count == 100 * bursts


@pytest.mark.slow
def test_a_segment_that_is_compacted_after_the_listing_is_read_from_its_parquet():
    with provtrack.start_run(system_interval=None, flush_interval=0) as run:
        run.log({"x": 1.0})
        record = RunRecord(RunPaths(run.path))
    assert record.journals
    assert not list(run.path.glob("journal/*"))
    assert column(read_rows(record, "metrics")) == [1.0]
    assert record.damage == []


def test_a_segment_that_a_listing_missed_leaves_no_gap(monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1)
    with provtrack.start_run(system_interval=None, flush_interval=0) as run:
        early = RunRecord(RunPaths(run.path))
        for x in (0.0, 1.0, 2.0):
            run.log({"x": x})
    # A directory that is listed while it changes may show a later name and not an earlier one.
    early.tables["metrics"] = {max(RunRecord(RunPaths(run.path)).tables["metrics"])}
    assert column(read_rows(early, "metrics")) == [0.0, 1.0, 2.0]
