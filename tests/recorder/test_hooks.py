"""What a run changes in its process, and the switch that stops it from changing anything."""

import json
import os
import signal
import sys
import textwrap

import pytest

from tests.support import column, latest, run_script

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")

CHANGES = """
import _signal, atexit, ctypes, faulthandler, json, multiprocessing, os, signal, sys, threading

exit_hooks, register = [], atexit.register
atexit.register = lambda hook, *a, **k: exit_hooks.append(hook) or register(hook, *a, **k)
masks_at_fork = []
# Hooks run before a fork in reverse order, so this one sees what those of provtrack did.
os.register_at_fork(before=lambda: masks_at_fork.append(signal.pthread_sigmask(0, [])))
native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

def state():
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    wakeup = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(wakeup)
    monitoring = getattr(sys, "monitoring", None)
    return {
        "SIGTERM": native_handler(signal.SIGTERM),
        "other signals": [signal.getsignal(n) for n in signal.valid_signals()],
        "signal functions": (signal.signal, signal.getsignal, _signal.signal, _signal.getsignal),
        "wake-up descriptor": wakeup,
        "mask at fork": masks_at_fork.pop(),
        "faulthandler": (faulthandler.is_enabled(), native_handler(signal.SIGSEGV)),
        "excepthooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "tracing": (sys.gettrace(), sys.getprofile()),
        "sys.exit": sys.exit,
        "sys.monitoring": monitoring and [monitoring.get_tool(n) for n in range(6)],
        "atexit": len(exit_hooks),
        "multiprocessing": dict(multiprocessing.current_process()._config),
        "environment": dict(os.environ),
    }

def print_changes():
    print(json.dumps([name for name, value in state().items() if value != before[name]]))

before = state()
import provtrack
"""
HOOKS = {
    "SIGTERM",
    "signal functions",
    "wake-up descriptor",
    "mask at fork",
    "faulthandler",
    "sys.monitoring" if sys.version_info >= (3, 12) else "sys.exit",
    "atexit",
    "multiprocessing",
}


def changes(body, **variables):
    done = run_script(CHANGES + textwrap.dedent(body), env=os.environ | variables)
    return [set(json.loads(line)) for line in done.stdout.splitlines()]


def changes_in_a_run(arguments, **variables):
    body = f"""
        with provtrack.start_run({arguments}) as run:
            run.log({{"x": 1}})
            run.flush()
            assert run.has_hooks == bool(exit_hooks)
            print_changes()
        """
    (during,) = changes(body, **variables)
    assert (latest().status, column(latest().metrics())) == ("finished", [1])
    return during


@pytest.mark.parametrize(
    ("arguments", "variable", "expected"),
    [("", "", HOOKS), ("hooks=False", "", set()), ("", "0", set()), ("hooks=True", "0", HOOKS)],
)
def test_one_switch_turns_off_every_hook(arguments, variable, expected):
    assert changes_in_a_run(arguments, PROVTRACK_HOOKS=variable) == expected


def test_hooks_last_only_while_a_run_that_wants_them_is_open():
    during, after = changes(
        """
        with provtrack.start_run(hooks=False, activate=False):
            with provtrack.start_run():
                provtrack.start_run(activate=False).end()
                print_changes()
            print_changes()
        """
    )
    assert during == HOOKS
    assert after <= {"atexit", "environment"}  # libraries that the end imports set variables


def without_hooks(body, code):
    prelude = (
        "import atexit, os, signal, sys, provtrack\n"
        "run = provtrack.start_run(hooks=False, flush_interval=0); run.log({'x': 1})\n"
    )
    run_script(prelude + body, code=code)
    assert column(latest().metrics()) == [1]
    return latest().status, latest().describe()["notices"]


@pytest.mark.parametrize(
    ("body", "code", "status"),
    [
        ("with run: pass", 0, "finished"),
        ("with run: 1 / 0", 1, "failed"),
        ("with run: sys.exit(3)", 3, "failed"),
        ("with run: signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "interrupted"),
        ("with run: signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, "crashed"),
        ("pass", 0, "crashed"),
        ("1 / 0", 1, "crashed"),
        ("atexit.register(run.end)", 0, "finished"),
        ("atexit.register(run.end); 1 / 0", 1, "failed"),
    ],
)
def test_without_hooks_a_run_has_only_the_end_that_it_saw(body, code, status):
    assert without_hooks(body, code) == (status, [])


@pytest.mark.parametrize("code", [0, 3])
def test_without_hooks_an_exit_code_that_was_not_seen_is_not_guessed(code):
    status, (notice,) = without_hooks(f"atexit.register(run.end); sys.exit({code})", code)
    assert (status, "exit code cannot be seen" in notice) == ("crashed", True)


def test_without_hooks_a_sigterm_that_may_have_been_missed_is_recorded_as_a_gap():
    body = "signal.signal(15, lambda *_: None); signal.raise_signal(15); run.end()"
    status, (notice,) = without_hooks(body, 0)
    assert (status, "may have been interrupted" in notice) == ("finished", True)


@pytest.mark.slow
def test_without_hooks_a_worker_logs_through_the_run_that_it_is_passed():
    run_script(
        """
        import multiprocessing, provtrack

        if __name__ == "__main__":
            with provtrack.start_run(hooks=False) as run:
                for method in ("spawn", "fork"):
                    context = multiprocessing.get_context(method)
                    worker = context.Process(target=run.log, args=({method: 1},))
                    worker.start()
                    worker.join()
        """
    )
    assert sorted(column(latest().metrics(), "name")) == ["fork", "spawn"]


TAKE_TOOL_IDS = """
import ctypes, sys, provtrack
for tool_id in range(6 if hasattr(sys, "monitoring") else 0):
    sys.monitoring.use_tool_id(tool_id, "another tool")
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit(1)", "raise SystemExit(1)"])
def test_a_failure_is_seen_where_sys_monitoring_cannot_be_used(ending):
    run_script(f"{TAKE_TOOL_IDS}provtrack.start_run(); {ending}", code=1)
    assert latest().status == "failed"


@pytest.mark.slow
def test_an_exit_code_that_nothing_can_show_is_recorded_as_a_gap():
    no_glibc = "real = ctypes.CDLL; ctypes.CDLL = lambda name, *a: name and real(name, *a)\n"
    run_script(f"{TAKE_TOOL_IDS}{no_glibc}provtrack.start_run(); raise SystemExit(1)", code=1)
    (notice,) = latest().describe()["notices"]
    assert "may have failed" in notice


@needs_monitoring
@pytest.mark.parametrize("ending", ["raise SystemExit(main())", "sys.exit(main())"])
def test_with_sys_monitoring_any_exit_is_in_the_end_event(ending):
    run_script(
        f"import sys, provtrack\nmain = lambda: provtrack.start_run() and 3\n{ending}", code=3
    )
    (rank,) = json.loads((latest().path / "run.json").read_bytes())["attempts"][0]["ranks"]
    assert (rank["status"], rank["exit_code"]) == ("failed", 3)
    assert ending in rank["failure"]["traceback"]
    assert list(latest().path.glob("events/*.exit")) == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.parametrize(("ending", "status"), [("1 / 0", "failed"), ("sys.exit(0)", "finished")])
def test_a_multiprocessing_child_that_leaves_its_run_open_ends_it(method, ending, status):
    run_script(
        f"""
        import multiprocessing, sys, provtrack

        def main():
            provtrack.start_run()
            {ending}

        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=main).start()
        """
    )
    assert latest().status == status
