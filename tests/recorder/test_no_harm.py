"""Signals, children and greenlets behave in a tracked program as they do without provtrack."""

import signal
import subprocess
import sys

import pytest

from provtrack._format.events import Code
from provtrack._format.paths import RunPaths
from provtrack._storage.run import RunRecord
from tests.autolog.tracked import RUN
from tests.support import column, only_run, run_script

pytestmark = pytest.mark.slow
LAUNCHERS = {"start_run": [sys.executable], "provtrack run": [*RUN, "--", sys.executable]}
# A little over one segment, which starts the compactor.
FILL_A_SEGMENT = """
for step in range(45_000):
    run.log({f"m{n}": 0.5 for n in range(10)}, step)
while not list(run.path.glob("metrics/*.parquet")):
    time.sleep(0.01)
"""


def recorded_commit():
    code = RunRecord(RunPaths(only_run().path)).of(Code)
    return next(event.git.commit for event in code if event.git)


def make_repository():
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", *identity, "commit", "-qm", "Begin", "--allow-empty"], check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()


@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
def test_blocked_signals_stay_pending_until_the_script_takes_them(launcher):
    done = run_script(
        """
        import os, signal, provtrack
        run = provtrack.start_run()
        open("a.txt", "w").write("a")
        run.log_artifact("a.txt")
        numbers = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGRTMIN}
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        for number in numbers:
            os.kill(os.getpid(), number)
        assert run.flush() and signal.sigpending() == numbers
        for number in numbers - {signal.SIGTERM}:
            assert signal.sigwait({number}) == number
        print("saved", flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        print("survived", flush=True)
        """,
        launcher=launcher,
        code=-signal.SIGTERM,
    )
    assert (done.stdout, only_run().status) == ("saved\n", "interrupted")


@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
def test_the_script_has_no_children_but_its_own(launcher):
    commit = make_repository()
    script = f"""
import os, signal, time, provtrack
ended = []
signal.signal(signal.SIGCHLD, lambda *_: ended.append(1))
run = provtrack.start_run()
{FILL_A_SEGMENT}
assert not ended
child = os.posix_spawnp("true", ["true"], os.environ)
assert os.wait() == (child, 0)
try:
    print(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    print("none left", len(ended))
"""
    assert run_script(script, launcher=launcher).stdout == "none left 1\n"
    assert recorded_commit() == commit


PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT, START = "import os, time, provtrack\n", "run = provtrack.start_run()\n"


@pytest.mark.parametrize(
    ("beginning", "ending"),
    [
        (PATCH + IMPORT + START, "os.kill(os.getpid(), 9)"),
        (IMPORT + PATCH + START, "os.kill(os.getpid(), 15); time.sleep(60)"),
        (IMPORT + START + PATCH, "pass"),
    ],
    ids=["patched first, killed", "patched after the import, terminated", "patched last"],
)
def test_under_gevent_points_reach_the_disk_while_the_loop_computes(beginning, ending):
    pytest.importorskip("gevent")
    commit = make_repository()
    script = f"""{beginning}
open("a.txt", "w").write("a")
run.log_artifact("a.txt")
run.log({{"loss": 0.25}}, step=0)
give_up = time.monotonic() + 60
for folder, text in ("journal", b"loss"), ("events", b'"type":"code"'):
    while not any(text in path.read_bytes() for path in run.path.glob(folder + "/*")):
        assert time.monotonic() < give_up
{ending}
"""
    done, view = run_script(script, code=None), only_run()
    assert view.status == {-9: "crashed", -15: "interrupted", 0: "finished"}[done.returncode]
    assert (done.stderr, column(view.metrics("loss"))) == ("", [0.25])
    assert recorded_commit() == commit
    assert view.artifact_path("a.txt").read_text() == "a"
