"""What the capture does when it is turned off, cannot work, or has only a helper to watch."""

import os

import pytest

import provtrack
from tests.autolog.tracked import files, printed, tracked
from tests.support import column, only_run, run_script


def test_without_hooks_a_command_is_only_supervised():
    source = """
        import os, sys
        open("unseen", "w").close(), open("named", "w").close()
        print("provtrack" in sys.modules, "PROVTRACK_TRACKED_BY" in os.environ)
    """
    done = tracked(source, options=["--output", "named"], env=os.environ | {"PROVTRACK_HOOKS": "0"})
    assert "PROVTRACK_HOOKS=0" in done.stderr
    assert (printed(only_run()), files()) == ("False False", [("output", "named")])


def test_without_hooks_autolog_patches_nothing_but_its_run_can_be_used():
    source = """
        import os, random, sys, provtrack
        def state():
            return random.seed, os._exit, vars(sys.stdout).copy(), sys.meta_path[0], {**os.environ}
        before = state()
        provtrack.autolog()
        provtrack.log({"x": 1})
        with provtrack.start_run("mine"):
            open("unseen", "w").close()
            assert state() == before
    """
    assert (
        "captures nothing" in run_script(source, env=os.environ | {"PROVTRACK_HOOKS": "0"}).stderr
    )
    view = only_run()
    assert (view.experiment, column(view.metrics("x")), files()) == ("mine", [1], [])


@pytest.mark.slow
def test_a_script_that_declines_hooks_is_still_captured_by_provtrack_run():
    tracked("import provtrack; provtrack.start_run(hooks=False); open('out', 'w').close()")
    assert (only_run().status, files()) == ("finished", [("output", "out")])


@pytest.mark.slow
def test_a_run_that_is_not_activated_does_not_take_the_capture():
    tracked("""
        import provtrack
        with provtrack.start_run("side", activate=False):
            open("out", "w").close()
    """)
    main, side = map(provtrack.open_store().run, ["train", "side"])
    assert (files(main), files(side), side.parent) == ([("output", "out")], [], main.id)


def test_without_posix_the_capture_is_refused_with_a_remedy(store):
    source = """
        import os, sys
        del os.fork, os.register_at_fork
        sys.modules.update(dict.fromkeys(["fcntl", "pty", "resource", "termios", "tty"]))
        import provtrack
        from provtrack._cli import main
        try:
            provtrack.autolog()
        except provtrack.ProvtrackError as error:
            print(error)
        sys.exit(main(["run", "true"]))
    """
    done = run_script(source, code=2)
    assert "autolog() needs a POSIX system" in done.stdout
    assert "needs a POSIX system" in done.stderr
    assert not store.exists()


@pytest.mark.slow
def test_a_helper_process_loads_neither_the_recorder_nor_a_heavy_library():
    source = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import sys; print(*sys.modules)"])
    """
    loaded = set(tracked(source).stdout.split())
    assert "provtrack._autolog.process_capture" in loaded
    assert loaded.isdisjoint({"provtrack._recorder.run", "pydantic", "psutil", "numpy", "torch"})
