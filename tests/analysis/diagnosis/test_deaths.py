import json
import subprocess
import sys

import pytest

from tests.analysis.diagnosis.replay import found, start
from tests.support import latest, run_script, wait_until, write_script

LOST_PEER = "[gloo/transport/tcp/pair.cc:544] Connection closed by peer [127.0.0.1]:1"
TIMEOUT = "[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 5000ms for recv"


def end_ranks(*errors):
    for rank, error in enumerate(errors):
        try:
            with start(rank, len(errors)) as run:
                for step in range(4):
                    run.log({"loss": 1.0}, step)
                raise error
        except BaseException as raised:
            assert raised is error  # noqa: PT017
    return latest()


def test_the_rank_that_failed_is_named_and_not_those_that_it_brought_down():
    view = end_ranks(RuntimeError(LOST_PEER), KeyError("label"), KeyboardInterrupt())
    (finding,) = view.diagnose()
    assert (finding.kind, finding.ranks, finding.step) == ("crash", [1], 3)
    assert "KeyError: 'label'" in finding.summary
    assert finding.evidence["brought_down"] == [0, 2]


def test_a_collectives_timeout_is_put_on_the_rank_that_did_not_come():
    view = end_ranks(RuntimeError(TIMEOUT), KeyboardInterrupt(), RuntimeError(TIMEOUT))
    assert found(view) == [("error", "crash", [1])]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory. Tried to")])
def test_a_failed_allocation_is_out_of_memory(error, cli):
    assert found(end_ranks(error)) == [("error", "out_of_memory", [0])]
    assert cli("runs").rows[-1][2:4] == ["failed", "out_of_memory"]


def test_a_failure_that_a_later_attempt_got_past_is_no_error(cli):
    end_ranks(KeyError())
    start().end()
    assert (found(latest()), cli("diagnose").status) == ([("info", "crash", [0])], 0)


def test_an_interrupted_run_has_no_finding():
    assert found(end_ranks(KeyboardInterrupt())) == []


CGROUP = """
    import os, pathlib, signal, sys, time, provtrack
    from provtrack._probes.sensors import cgroup

    cgroup.PROC, rank = pathlib.Path("proc").absolute(), int(sys.argv[1])
    run = provtrack.start_run(run_id="job", rank=rank, world_size=2)
    run._writer._heartbeat.wait(30)
    pathlib.Path(f"began-{rank}").touch()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kills", "kind"), [(3, "crash"), (4, "out_of_memory")])
def test_a_kill_for_memory_is_told_from_another_by_the_cgroup_of_a_survivor(kills, kind, tmp_path):
    files = {
        "proc/cgroup": "0::/job\n",
        "proc/mountinfo": f"1 1 0:1 / {tmp_path}/groups rw - cgroup2 cgroup2 rw\n",
        "groups/job/cgroup.type": "domain\n",
        "groups/job/memory.events": "oom 5\noom_kill 3\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with subprocess.Popen([sys.executable, write_script(CGROUP, "rank.py"), "0"]) as survivor:
        try:
            wait_until((tmp_path / "began-0").exists)
            run_script(CGROUP, 1, code=-9)
            (tmp_path / "groups/job/memory.events").write_text(f"oom 9\noom_kill {kills}\n")
        finally:
            survivor.terminate()
    (finding,) = latest().diagnose()
    assert (finding.kind, finding.ranks, finding.evidence["oom_kills"]) == (kind, [1], kills - 3)


@pytest.mark.slow
def test_a_command_that_fails_with_no_python_in_it_is_a_crash(cli):
    command = [sys.executable, "-m", "provtrack", "run", "--", "sh", "-c", "exit 3"]
    assert subprocess.run(command).returncode == 3
    (finding,) = json.loads(cli("diagnose", "--json").out)["findings"]
    assert (finding["kind"], finding["evidence"]["exit_code"]) == ("crash", 3)
