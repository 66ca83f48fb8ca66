import math
import shutil

import pytest

import provtrack
from provtrack._recorder import writer
from provtrack._storage.series import saved_summaries
from provtrack._storage.writers import WriterLog
from tests.support import latest


@pytest.fixture
def reductions(monkeypatch):
    """Makes every run count as large, and lists the names of each reduction from then on."""
    monkeypatch.setattr(writer, "_MAX_ROWS_AT_END", 0)
    monkeypatch.setattr(saved_summaries, "MIN_SAVED_WORK_S", 0)
    calls, summarise = [], saved_summaries.summarise_values

    def counted(record, names):
        calls.append(list(names))
        return summarise(record, names)

    monkeypatch.setattr(saved_summaries, "summarise_values", counted)
    return calls


def train(values, *, rewind=None):
    with provtrack.start_run(run_id="a", resume="allow") as run:
        if rewind is not None:
            run.rewind(rewind)
        for step, value in values.items():
            run.log({"loss": value, "nan": math.nan}, step=step)


def test_a_run_is_reduced_once_for_as_long_as_its_records_stay(reductions, store):
    train({0: 3.0, 1: 1.0, 2: 2.0})
    assert latest().summary("loss").min == 1
    assert latest().summary("loss").min == 1
    first = latest().describe()["series"]
    latest().note("An edit changes no summary.")
    assert latest().describe()["series"] == first
    assert math.isnan(latest().summary("nan").last)
    assert reductions == [["loss"], []]

    train({}, rewind=1)
    assert (latest().summary("loss").min, latest().summary("loss").count) == (3, 1)
    shutil.rmtree(store / "cache")
    assert latest().summary("loss").min == 3
    assert len(reductions) == 4


def test_a_live_runs_new_point_is_never_missed(reductions):
    with provtrack.start_run() as run:
        for value in (1.0, 2.0):
            run.log({"loss": value})
            run.flush()
            assert latest().summary("loss").last == value


def test_a_damaged_file_of_summaries_is_ignored_and_a_removed_runs_is_deleted(reductions, store):
    train({0: 3.0})
    latest().summary("loss")
    path = store / "cache/summaries/a"
    path.write_bytes(path.read_bytes().replace(b"3.0", b"7.0"))
    assert latest().summary("loss").last == 3
    opened = provtrack.open_store()
    opened.remove("a")
    opened.gc(now=True)
    assert not path.exists()


def test_a_stopped_runs_summary_is_repeated_without_reading_an_event(reductions, monkeypatch):
    train({0: 3.0})
    view = latest()
    first = view.summary("loss"), view.summary("nan").count
    monkeypatch.delattr(WriterLog, "_read")
    assert (view.summary("loss"), view.summary("nan").count) == first
