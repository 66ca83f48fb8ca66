"""A hook that fails costs a gap, and nothing else."""

import pytest

import provtrack
from tests.autolog.tracked import files, tracked
from tests.support import only_run, run_script, write_script

ODD_MODULES = """
    import importlib.util, sys, types

    class ClaimsToBeAModule:  # as cffi's `lib` does
        __slots__ = ()
        __class__ = types.ModuleType

    class RefusesEverything(types.ModuleType):
        def __getattribute__(self, name):
            raise RuntimeError(name)

        @property
        def __dict__(self):
            raise RuntimeError("woken")

    class Proxy:
        @property
        def __class__(self):
            raise RuntimeError("woken")

    odd = {"a": ClaimsToBeAModule(), "b": RefusesEverything("b"), "c": Proxy(), "d": None, 5: 5}
    sys.modules.update(odd)
    import numpy.random
    for name in odd:
        del sys.modules[name]
    numpy.random.seed(7)
"""
BREAKS_THE_FILE_HOOK = """
    from provtrack._autolog.files import watcher
    watcher.FileWatcher._note = None
    open("data.txt").close()
"""


def test_odd_objects_among_the_modules_change_nothing_in_the_record():
    tracked(ODD_MODULES)
    assert only_run().params["seed.numpy"] == 7
    assert only_run().gaps == []


def test_a_hook_that_cannot_be_installed_is_a_gap_of_every_run_and_spares_the_others():
    done = run_script("""
        import numpy.random, provtrack
        del numpy.random.seed
        provtrack.autolog()
        numpy.random.default_rng(3)
        provtrack.end_run()
        provtrack.start_run("later").end()
    """)
    later, first = provtrack.open_store().runs()
    assert first.params["seed.numpy_generator"] == 3
    for view in (first, later):
        (gap,) = view.gaps
        assert (gap.kind, gap.affects, gap.inferred) == ("hook_failed", ["params"], False)
        assert "numpy.random.seed" in gap.message
    assert done.stderr.count("could not record") == 1


def test_a_hook_that_raises_is_a_gap_only_of_the_runs_in_which_it_did():
    run_script("""
        import argparse, provtrack
        from provtrack._autolog.patching import watch
        watch(argparse, "ngettext", before=lambda *_: 1 / is_sound, affects=["params"])
        for name, is_sound in (("a", False), ("b", True), ("c", False)):
            with provtrack.start_run(run_id=name):
                assert argparse.ngettext("one", "many", 2) == "many"
    """)
    kinds = {view.id: [gap.kind for gap in view.gaps] for view in provtrack.open_store().runs()}
    assert kinds == {"a": ["hook_failed"], "b": [], "c": ["hook_failed"]}


@pytest.mark.parametrize("start", ["subprocess", "fork"])
def test_a_helper_process_reports_its_failed_hook_to_the_run(start):
    write_script("", "data.txt")
    write_script(BREAKS_THE_FILE_HOOK, "helper.py")
    tracked(f"""
        import os, subprocess, sys
        if {start == "fork"}:
            if os.fork() == 0:
                import helper
                os._exit(0)
            os.wait()
        else:
            subprocess.run([sys.executable, "-c", "import helper"], check=True)
        open("model.txt", "w").close()
    """)
    view = only_run()
    (gap,) = [gap for gap in view.gaps if gap.kind == "hook_failed"]
    assert gap.affects == ["inputs", "outputs"]
    assert ("output", "model.txt") in files(view)
    assert (view.status, view.ranks, view.verify().ok) == ("finished", 1, True)
