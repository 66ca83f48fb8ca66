"""Real processes that hang. Most shorten the watchdog's ten seconds to two."""

import contextlib
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from provtrack._format.events import Stall, StallEnd
from provtrack._storage.run import RunRecord
from tests.analysis.diagnosis.replay import found
from tests.support import ON_LOOPBACK, TORCHRUN, latest, wait_until, write_script

pytestmark = pytest.mark.slow

PRELUDE = """
import ctypes, os, pathlib, sys, threading, time, provtrack
from provtrack._recorder.health import pauses
pauses.MIN_STALL_S = 2

def pause(name):
    pathlib.Path(f"in-{name}").touch()
    while not os.path.exists(f"leave-{name}"):
        time.sleep(0.02)
"""


@contextlib.contextmanager
def running(*commands):
    """Leaving the block kills the commands with all that they started."""
    processes = [subprocess.Popen(command) for command in commands]
    try:
        yield processes
    finally:
        family = [psutil.Process(each.pid) for each in processes if each.poll() is None]
        family += [child for each in family for child in each.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in family:
                with contextlib.suppress(psutil.Error):
                    member.send_signal(number)
        for process in processes:
            process.wait()
        wait_until(lambda: latest().status != "running")


def ranks_of(source, count=1):
    script = write_script(PRELUDE + textwrap.dedent(source))
    return [[sys.executable, script, str(rank)] for rank in range(count)]


def events(kind):
    return RunRecord(latest()._paths).of(kind)


def hang_with(n_stalled):
    wait_until(lambda: list(Path().glob("in-*")), 150)
    wait_until(lambda: len({event.writer for event in events(Stall)}) >= n_stalled)
    (finding,) = wait_until(lambda: [each for each in latest().diagnose() if each.kind == "hang"])
    return finding


def test_an_unchanged_ddp_script_with_a_stuck_loader_worker_is_named_live_and_after_sigkill(cli):
    pytest.importorskip("torch")
    script = write_script("""
        import pathlib, threading, torch, torch.distributed as dist

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                if index == 40 and dist.get_rank() == 1:
                    pathlib.Path("in-worker").touch()
                    threading.Event().wait()
                return torch.ones(4)

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
        options = {"num_workers": 2, "multiprocessing_context": "fork"}
        for x in torch.utils.data.DataLoader(Data(), 4, **options):
            model(x).sum().backward()
            optimiser.step()
    """)
    launcher = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]
    with running([sys.executable, "-m", "provtrack", "run", "--", *launcher, script]):
        live = hang_with(2)
        assert cli("runs").rows[-1][2:4] == ["running", "hang"]
        assert "error hang: Rank 1 made no progress" in cli("show").out
    (dead,) = latest().diagnose()
    for finding in (live, dead):
        assert (finding.kind, finding.severity, finding.ranks) == ("hang", "error", [1])
        assert (finding.step, finding.evidence["waiting"]) == (9, [0])
        assert finding.evidence["line"].endswith(":10 in __getitem__: threading.Event().wait()")
    pending = {c["rank"]: c["enqueued"] - c["completed"] for c in dead.evidence["collectives"]}
    assert pending == {0: 1, 1: 0}
    result = cli("diagnose")
    assert (result.status, "waiting at" in result.out) == (1, True)


def test_equal_stacks_are_grouped_and_the_odd_rank_is_named_with_its_phase_and_threads():
    source = """
        rank = int(sys.argv[1])
        run = provtrack.start_run(run_id="job", rank=rank, world_size=3)
        threading.Thread(target=time.sleep, args=(600,), name="uploader").start()
        for step in range(5):
            run.log({"loss": 1.0}, step)
        if rank == 2:
            with run.phase("augment"):
                pause("augment")
        pause("meeting")
    """
    with running(*ranks_of(source, 3)):
        finding = hang_with(3)
    odd, rest = finding.evidence["stacks"]
    assert (finding.ranks, odd["ranks"], odd["phase"], rest["ranks"]) == (
        [2],
        [2],
        "augment",
        [0, 1],
    )
    assert [other["name"] for other in odd["others"]] == ["uploader"]


def test_a_spawned_worker_gives_its_stack_too():
    pytest.importorskip("torch")
    source = """
        import torch

        def collate(batch):
            return pause("worker") if batch == [5] else batch

        if __name__ == "__main__":
            run = provtrack.start_run()
            options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": collate}
            for step, _ in enumerate(torch.utils.data.DataLoader(range(9), **options)):
                run.log({"loss": 1.0}, step)
    """
    with running(*ranks_of(source)):
        assert " in pause" in hang_with(1).evidence["line"]


def test_a_long_evaluation_is_no_hang_once_it_has_ended_nor_when_it_comes_again():
    source = """
        run = provtrack.start_run()
        for epoch in range(2):
            for step in range(5):
                run.log({"loss": 1.0})
                time.sleep(0.3)
            pause(f"evaluation-{epoch}")
        run.log({"loss": 1.0})
        pause("elsewhere")
    """
    with running(*ranks_of(source)):
        hang_with(1)
        Path("leave-evaluation-0").touch()
        wait_until(lambda: events(StallEnd))
        assert found(latest()) == []
        wait_until(lambda: len(events(Stall)) > 1 and Path("in-evaluation-1").exists())
        again = wait_until(lambda: [s for s in events(Stall) if s.seq > events(StallEnd)[0].seq])[0]
        assert (again.is_overdue, again.usual_s >= 2) == (False, True)
        Path("leave-evaluation-1").touch()
        wait_until(lambda: len(events(StallEnd)) == 2)
        elsewhere = wait_until(
            lambda: [s for s in events(Stall) if s.seq > events(StallEnd)[1].seq]
        )
        assert (elsewhere[0].is_overdue, elsewhere[0].usual_s) == (True, 0)


def test_a_rank_that_waits_for_one_that_works_is_no_hang_but_one_that_holds_the_gil_is():
    pytest.importorskip("torch")
    source = """
        import torch.distributed as dist

        rank = int(sys.argv[1])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
        run = provtrack.start_run()
        for step in range(5):
            run.log({"loss": 1.0}, step)
        pathlib.Path("in-loop").touch()
        while rank == 1 and not os.path.exists("leave-loop"):
            run.log({"accuracy": 1.0}, context="validation")
            time.sleep(0.1)
        if rank == 1:
            ctypes.PyDLL(None).sleep(600)
        dist.barrier()
    """
    with running(*ranks_of(source, 2)):
        wait_until(Path("in-loop").exists, 150)
        wait_until(lambda: events(Stall))
        assert found(latest()) == []
        Path("leave-loop").touch()
        finding = hang_with(1)
    assert (finding.ranks, "holds the GIL" in finding.summary) == ([1], True)


def test_time_for_which_a_job_was_suspended_is_no_stall():
    source = """
        pauses.MIN_STALL_S = 3.5
        run = provtrack.start_run()
        run.log({"loss": 1.0})
        time.sleep(1)
        os.system(f"kill -STOP {os.getpid()}; sleep 4; kill -CONT {os.getpid()}")
        time.sleep(0.2)
    """
    with running(*ranks_of(source)) as (process,):
        assert process.wait() == 0
    assert events(Stall) == []


def test_a_kill_just_after_a_long_pause_is_a_crash():
    source = """
        run = provtrack.start_run(flush_interval=0)
        for step in range(9):
            run.log({"loss": 1.0}, step)
            if step == 5:
                pause("save")
        os.kill(os.getpid(), 9)
    """
    with running(*ranks_of(source)) as (process,):
        hang_with(1)
        Path("leave-save").touch()
        process.wait()
    assert found(latest()) == [("error", "crash", [0])]


def test_a_first_long_evaluation_that_uses_the_cpu_is_only_a_warning():
    source = """
        run = provtrack.start_run()
        for step in range(5):
            run.log({"loss": 1.0}, step)
        with run.phase("validation"), run.phase("bleu"):
            pathlib.Path("in-bleu").touch()
            while True:
                pass
    """
    with running(*ranks_of(source)):
        finding = hang_with(1)
    assert (finding.severity, "in the phase 'bleu'" in finding.summary) == ("warning", True)


def test_a_secret_in_the_line_that_hangs_is_not_kept(store):
    source = """
        def connect(password):
            pause("connect")

        run = provtrack.start_run()
        for step in range(5):
            run.log({"loss": 1.0}, step)
        connect(password="hunter2hunter2")
    """
    with running(*ranks_of(source)):
        stack = hang_with(1).evidence["stacks"][0]["stack"]
    assert "connect(password=" in stack[0]
    assert not any(b"hunter2" in path.read_bytes() for path in store.glob("runs/*/events/*"))
