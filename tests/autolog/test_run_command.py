"""`run_command` is `provtrack run` for a caller that goes on living."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import provtrack
from provtrack._api.command import CommandResult, run_command
from tests.autolog.tracked import files, printed
from tests.support import only_run, run_script, write_script


def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


@pytest.mark.slow
def test_a_command_is_recorded_under_its_labels():
    Path("raw.txt").write_text("raw")
    script = write_script("open('out.txt', 'w').write(open('raw.txt').read()); print('done')")
    result = run_command([sys.executable, Path(script)], store="mine", name="first", tags=["t"])
    view = only_run("mine")
    assert result == CommandResult(view.id, 0)
    assert (view.experiment, view.name, view.tags) == ("train", "first", ["t"])
    assert (view.status, printed(view)) == ("finished", "done")
    assert files(view) == [("input", "raw.txt"), ("output", "out.txt")]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -9 $$", -signal.SIGKILL)])
def test_a_failure_is_returned_and_leaves_the_caller_as_it_was(ending, code):
    before = handlers(), dict(os.environ), psutil.Process().children()
    with provtrack.start_run("sweep") as sweep:
        result = run_command(["sh", "-c", ending], parent=sweep.id)
        assert provtrack.active_run() is sweep
    store = provtrack.open_store()
    assert (result.returncode, store.run(result.run_id).status) == (code, "failed")
    assert (store.run(result.run_id).parent, store.run(sweep.id).status) == (sweep.id, "finished")
    assert (handlers(), dict(os.environ), psutil.Process().children()) == before


def test_a_program_that_cannot_be_executed_raises_and_restores_the_handlers():
    Path("broken").write_bytes(b"\0")
    Path("broken").chmod(0o755)
    before = handlers()
    with pytest.raises(OSError, match="Exec format"):
        run_command(["./broken"])
    assert (only_run().status, handlers()) == ("failed", before)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_caller_stops_a_sweep_once_the_run_is_saved(number):
    source = f"""
        from provtrack._api.command import run_command
        print("before")
        for trial in range(2):
            run_command(["sh", "-c", "echo trial; kill -{number.value} $PPID; exec sleep 60"])
    """
    assert run_script(source, code=-number).stdout == "before\ntrial\n"
    assert only_run().status == "interrupted"


def test_disabled_it_only_runs_the_command(store, monkeypatch):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    assert (run_command(["sh", "-c", "exit 3"]), store.exists()) == (CommandResult(None, 3), False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "python train.py"}, "command must be a list of strings"),
        ({"command": ["echo", 1]}, "command must be a list of strings"),
        ({"command": []}, "There is no command"),
        ({"inputs": "raw.txt"}, "inputs must be a list of strings"),
        ({"experiment": 3}, "^experiment must be a string"),
        ({"resume": True}, "resume=True is not known"),
    ],
)
def test_bad_arguments_leave_no_run(arguments, message, store):
    with pytest.raises(provtrack.ProvtrackError, match=message):
        run_command(**{"command": ["true"], **arguments})
    assert not store.exists()


def test_another_thread_is_refused(store):
    with ThreadPoolExecutor(1) as pool, pytest.raises(provtrack.RunStateError, match="main thread"):
        pool.submit(run_command, ["true"]).result()
    assert not store.exists()
