"""Large segments are compacted by another process, which the run can do without."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

import provtrack
from provtrack._format.events import Compacted
from provtrack._recorder.disk import compactor
from provtrack._recorder.disk.channel import Channel
from tests.support import column, only_run, run_script, wait_until

ROW = {f"m{n}": 0.5 for n in range(10)}
CALLS = 45_000  # a little over one segment


def fill_a_segment(run, number):
    for step in range(number * CALLS, (number + 1) * CALLS):
        run.log(ROW, step)
    run.flush()
    wait_until(lambda: len(list(run.path.glob("metrics/*.parquet"))) > number)
    wait_until(lambda: not list(run.path.glob(f"journal/*.{number}")))


def compactors():
    """Those of this test, whose store they have in their environment."""
    found, store = [], os.environ["PROVTRACK_STORE"]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_compactor = any("compactor import serve" in word for word in process.cmdline())
            if is_compactor and process.environ().get("PROVTRACK_STORE") == store:
                found.append(process)
    return found


def assert_whole(segments):
    view = only_run()
    assert column(view.metrics("m9"), "step") == [*range(segments * CALLS)]
    assert (view.status, view.describe()["damage"]) == ("finished", [])
    assert list(view.path.glob("journal/*")) == []
    assert (view.path / "provenance.json").exists()


@pytest.mark.slow
def test_the_training_process_never_loads_pyarrow():
    run_script(f"""
        import signal, sys, time, provtrack
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with provtrack.start_run() as run:
            for step in range({CALLS}):
                run.log({ROW}, step)
            while not list(run.path.glob("metrics/*.parquet")):
                time.sleep(0.01)
        assert "pyarrow" not in sys.modules
    """)
    assert_whole(1)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["idle", "at work"])
def test_a_compactor_that_is_killed_is_replaced_and_none_is_left(when, monkeypatch):
    before, killed, emit = set(compactors()), [], Channel.emit

    def kill():
        (first,) = set(compactors()) - before
        first.send_signal(signal.SIGKILL)
        killed.append(first)

    def kill_and_emit(channel, event, **options):
        if isinstance(event, Compacted) and when == "at work" and not killed:
            kill()
        emit(channel, event, **options)

    monkeypatch.setattr(Channel, "emit", kill_and_emit)
    with provtrack.start_run() as run:
        fill_a_segment(run, 0)
        if when == "idle":
            kill()
        fill_a_segment(run, 1)
        fill_a_segment(run, 2)
        assert len(set(compactors()) - before - set(killed)) == len(killed) == 1
    assert set(compactors()) <= before
    assert_whole(3)


@pytest.mark.parametrize("python", ["/bin/false", "/no/such/python"])
def test_where_no_python_can_be_started_a_thread_does_the_work(python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    with provtrack.start_run() as run:
        fill_a_segment(run, 0)
    assert_whole(1)


@pytest.mark.slow
def test_an_idle_compactor_gives_its_memory_back(monkeypatch):
    monkeypatch.setattr("provtrack._recorder.writer.IDLE_S", compactor.IDLE_S / 100)
    before, seen, emit = set(compactors()), set(), Channel.emit

    def look_and_emit(channel, event, **options):
        seen.update(compactors())
        emit(channel, event, **options)

    monkeypatch.setattr(Channel, "emit", look_and_emit)
    with provtrack.start_run() as run:
        fill_a_segment(run, 0)
        assert len(seen - before) == 1
        wait_until(lambda: set(compactors()) <= before)
