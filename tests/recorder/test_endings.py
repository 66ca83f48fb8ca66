"""However a process ends, its status says so, and its exit code is as without provtrack."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from prov.model import ProvDocument

import provtrack
from provtrack._cli import main
from provtrack._storage import liveness
from tests.support import (
    ON_LOOPBACK,
    TORCHRUN,
    column,
    latest,
    run_script,
    wait_until,
    write_script,
)

PRELUDE = """
import ctypes, os, signal, sys, threading, time, warnings
import provtrack
warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork")

def train():
    run = provtrack.start_run()
    for step in range(100):
        run.log({"x": step}, step)
    return run

def send(number):
    os.kill(os.getpid(), number)
    time.sleep(0.2)
"""

ENDINGS = {
    "no end_run": ("train()", "finished", 0),
    "exception": ("train(); 1 / 0", "failed", 1),
    "exception in with": ("with train(): 1 / 0", "failed", 1),
    "exception through finally": ("train()\ntry: 1 / 0\nfinally: provtrack.end_run()", "failed", 1),
    "exception and own exit hook": (
        "import atexit; train(); atexit.register(provtrack.end_run); 1 / 0",
        "failed",
        1,
    ),
    "exception and own excepthook": ("train(); sys.excepthook = print; 1 / 0", "failed", 1),
    "exception that is caught": ("train()\ntry: 1 / 0\nexcept Exception: pass", "finished", 0),
    "exception in a thread": (
        "thread = threading.Thread(target=lambda: (train(), 1 / 0)); thread.start(); thread.join()",
        "failed",
        0,
    ),
    "retry inside except": (
        "try: 1 / 0\nexcept Exception: train(); provtrack.end_run()",
        "finished",
        0,
    ),
    "sys.exit(1)": ("train(); sys.exit(1)", "failed", 1),
    "sys.exit(0)": ("train(); sys.exit(0)", "finished", 0),
    "sys.exit(message)": ("train(); sys.exit('no data')", "failed", 1),
    "sys.exit(0) in with": ("with train(): sys.exit(0)", "finished", 0),
    "sys.exit that is caught": (
        "train()\ntry: sys.exit(2)\nexcept SystemExit: pass",
        "finished",
        0,
    ),
    "sys.exit(main()) with 3": ("sys.exit(train() and 3)", "failed", 3),
    "sys.exit(main()) with 0": ("sys.exit(train() and 0)", "finished", 0),
    "raise SystemExit(2)": ("train(); raise SystemExit(2)", "failed", 2),
    "Ctrl-C": ("train(); send(signal.SIGINT)", "interrupted", -signal.SIGINT),
    "Ctrl-C that is caught": (
        "train()\ntry: send(signal.SIGINT)\nexcept KeyboardInterrupt: pass",
        "finished",
        0,
    ),
    "SIGTERM": ("train(); send(signal.SIGTERM); print('alive')", "interrupted", -signal.SIGTERM),
    "SIGTERM that is ignored": (
        "signal.signal(15, signal.SIG_IGN); train(); send(15)",
        "finished",
        0,
    ),
    "SIGTERM, earlier handler exits 0": (
        "signal.signal(15, lambda *_: os._exit(0)); train(); send(15)",
        "interrupted",
        0,
    ),
    "SIGTERM, later handler exits 0": (
        "train(); signal.signal(15, lambda *_: sys.exit(0)); send(15)",
        "interrupted",
        0,
    ),
    "SIGTERM, later handler exits with no exit hook": (
        "train(); signal.signal(15, lambda *_: os._exit(0)); send(15)",
        "interrupted",
        0,
    ),
    "SIGTERM, later handler lets it go on": (
        "train(); signal.signal(15, lambda *_: print('saving')); send(15); provtrack.end_run()",
        "interrupted",
        0,
    ),
    "SIGTERM, later handler chains to the default": (
        """
        train()
        def handler(number, frame):
            assert before == signal.SIG_DFL and signal.getsignal(number) is handler
            signal.signal(number, before)
            os.kill(os.getpid(), number)
        before = signal.signal(15, handler)
        send(15)
        """,
        "interrupted",
        -signal.SIGTERM,
    ),
    "SIGTERM, handler lets only a second one kill": (
        "train(); signal.signal(15, lambda *_: signal.signal(15, signal.SIG_DFL)); send(15)",
        "interrupted",
        0,
    ),
    "SIGTERM under asyncio that starts later": (
        """
        import asyncio
        async def serve():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(15, stop.set)
            os.kill(os.getpid(), 15)
            await stop.wait()
        train()
        asyncio.run(serve())
        """,
        "interrupted",
        0,
    ),
    "SIGTERM to a child that has just been forked": (
        """
        train()
        for _ in range(20):
            if (child := os.fork()) == 0:
                time.sleep(60)
            os.kill(child, 15)
            assert os.waitpid(child, 0)[1] == 15
        """,
        "finished",
        0,
    ),
    "SIGTERM to a native fork's child": (
        """
        train()
        if (child := ctypes.PyDLL(None).fork()) == 0:
            ctypes.PyDLL(None).pause()
            os._exit(0)
        os.kill(child, 15)
        time.sleep(0.3)
        os.kill(child, 9)
        """,
        "finished",
        0,
    ),
    "SIGTERM under asyncio": (
        """
        import asyncio
        async def serve():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(15, stop.set)
            with train():
                os.kill(os.getpid(), 15)
                await stop.wait()
        asyncio.run(serve())
        """,
        "interrupted",
        0,
    ),
    "SIGKILL": ("train().flush(); send(signal.SIGKILL)", "crashed", -signal.SIGKILL),
    "os._exit(0)": ("train().flush(); os._exit(0)", "crashed", 0),
    "segfault": ("train().flush(); ctypes.string_at(0)", "crashed", -signal.SIGSEGV),
}


def shown(capsys, *argv):
    capsys.readouterr()
    assert main(list(argv)) == 0
    return capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(("body", "status", "code"), ENDINGS.values(), ids=ENDINGS)
def test_an_ending_tells_the_truth_and_changes_nothing(body, status, code, capsys):
    source = PRELUDE + textwrap.dedent(body)
    done = run_script(source, code=code)
    without = run_script(source, code=code, env=os.environ | {"PROVTRACK_DISABLED": "1"})
    assert done.stdout.split()[:3] == without.stdout.split()[:3]
    assert done.stderr == without.stderr

    view = latest()
    assert (view.status, column(view.metrics())) == (status, list(range(100)))
    assert f'"pt:status": "{status}"' in (text := shown(capsys, "export", "latest"))
    assert ProvDocument.deserialize(content=text).get_records()
    if "1 / 0" in body and code:
        assert "ZeroDivisionError" in (page := shown(capsys, "show"))
        assert 'train.py", line' in page
    if "no data" in body:
        assert "sys.exit('no data')" in shown(capsys, "show")
    if "string_at" in body:
        assert "Segmentation fault" in (page := shown(capsys, "show"))
        assert "string_at" in page


@pytest.mark.slow
@pytest.mark.parametrize("flush_interval", [0.1, 0])
@pytest.mark.parametrize("delay_s", [0.01, 0.023, 0.11])
def test_a_handler_that_ends_the_run_inside_a_log_call_loses_nothing(flush_interval, delay_s):
    done = run_script(
        f"""
        import itertools, os, signal, sys, threading, provtrack

        def handler(number, frame):
            if "provtrack" not in frame.f_globals["__name__"]:
                return threading.Timer(0.001, os.kill, (os.getpid(), number)).start()
            provtrack.log({{"last words": 1}})
            provtrack.end_run()
            print(step, flush=True)
            os._exit(5)

        run = provtrack.start_run(flush_interval={flush_interval})
        signal.signal(signal.SIGTERM, handler)
        threading.Timer({delay_s}, os.kill, (os.getpid(), signal.SIGTERM)).start()
        for step in itertools.count():
            run.log({{"x": step}}, step)
        """,
        code=5,
    )
    view, step = latest(), int(done.stdout)
    assert (view.status, done.stderr) == ("interrupted", "")
    assert column(view.metrics("x")) in (list(range(step)), list(range(step + 1)))
    assert view.summary("last words").count == 1
    assert (view.path / "provenance.json").exists()


@pytest.mark.slow
def test_a_killed_run_lasted_until_its_last_write():
    run_script(
        PRELUDE + "run = train(); time.sleep(2); run.log({'y': 1}); run.flush(); send(9)", code=-9
    )
    assert latest().describe()["duration_s"] > 1.9


@pytest.mark.slow
def test_nothing_is_left_installed_after_the_end():
    run_script(
        """
        import faulthandler, signal, sys, threading, provtrack

        def state():
            wakeup = signal.set_wakeup_fd(-1)
            return signal.getsignal(15), wakeup, sys.exit, faulthandler.is_enabled()

        before = state()
        provtrack.start_run().end()
        assert state() == before
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            thread.join()
        """
    )


@pytest.mark.slow
def test_sigterm_kills_a_rank_that_is_blocked_in_a_collective(tmp_path):
    pytest.importorskip("torch")
    script = write_script(
        """
        import sys, time, torch, torch.distributed as dist, provtrack
        rank = int(sys.argv[1])
        dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
        if rank == 1:
            time.sleep(600)
        run = provtrack.start_run(flush_interval=600)
        run.log({"x": 1})
        print(flush=True)
        dist.all_reduce(torch.ones(1))
        """
    )
    ranks = [
        subprocess.Popen([sys.executable, script, rank, tmp_path / "init"], stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        ranks[0].stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            ranks[0].wait(1)
        ranks[0].terminate()
        assert ranks[0].wait(60) == -signal.SIGTERM
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert (latest().status, column(latest().metrics())) == ("interrupted", [1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("death", "status"),
    [("raise OSError('bad shard')", "failed"), ("os.kill(os.getpid(), 9)", "crashed")],
)
def test_one_rank_of_four_dying_is_named_and_its_peers_do_not_hang(death, status, capsys):
    pytest.importorskip("torch")
    run_script(
        f"""
        import os, torch, torch.distributed as dist, provtrack
        dist.init_process_group("gloo")
        run = provtrack.start_run(flush_interval=0)
        for step in range(10):
            run.log({{"x": step, f"only on {{run.rank}}": 1}}, step)
            dist.barrier()
            if (run.rank, step) == (2, 5):
                {death}
        """,
        launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=4"],
        code=1,
    )
    view = latest()
    assert (view.status, view.ranks) == (status, 4)
    assert column(view.metrics("x", reduce="mean"), "n_ranks")[:6] == [4] * 6
    cause = json.loads(shown(capsys, "show", "--json"))["failures"][0]
    assert cause["rank"] == 2
    assert status == "crashed" or "bad shard" in cause["failure"]["traceback"]


@pytest.mark.slow
def test_an_exception_in_a_spawned_rank_is_recorded_though_no_hook_sees_it():
    pytest.importorskip("torch")
    run_script(
        """
        import provtrack, torch.multiprocessing as mp

        def main(rank, error):
            provtrack.start_run(name=error.__name__)
            raise error("from the rank")

        if __name__ == "__main__":
            for error in (KeyError, KeyboardInterrupt):
                if error is KeyboardInterrupt:
                    import signal
                    def main(rank, error):
                        provtrack.start_run(name=error.__name__)
                        signal.raise_signal(signal.SIGINT)
                method = "spawn" if error is KeyError else "fork"
                try:
                    mp.start_processes(main, (error,), start_method=method)
                except mp.ProcessRaisedException:
                    pass
        """
    )
    store = provtrack.open_store()
    (rank,) = store.run("KeyError").describe()["attempts"][0]["ranks"]
    assert (rank["status"], rank["failure"]["type"], rank["exit_code"]) == ("failed", "KeyError", 1)
    assert store.run("KeyboardInterrupt").status == "interrupted"


@pytest.mark.slow
def test_on_another_host_a_killed_run_is_known_by_its_heartbeat(monkeypatch):
    script = write_script(
        """
        import time, provtrack, provtrack._storage.liveness as liveness
        liveness.HEARTBEAT_INTERVAL_S = 0.05
        print(provtrack.start_run().path, flush=True)
        time.sleep(600)
        """
    )
    monkeypatch.setattr(liveness, "_pid_space", lambda: "another host")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            (heartbeat,) = latest().path.glob("heartbeats/*")
            first = liveness.last_heartbeat(heartbeat)
            wait_until(lambda: liveness.last_heartbeat(heartbeat) > first)
        finally:
            process.kill()
    assert latest().status == "running"
    monkeypatch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", 1)
    wait_until(lambda: latest().status == "crashed")


def test_a_collection_cannot_deadlock_a_thread_that_starts_a_run():
    """Freeing a thread-local takes the lock that is held while another thread's stack is read."""
    run_script("""
        import faulthandler, gc, threading
        from concurrent.futures import ThreadPoolExecutor
        from provtrack._recorder.lifecycle.exits import ExitWatch

        def watch():
            for allocations in range(1, 60):
                gc.collect()
                garbage = [threading.local()]
                garbage.append(garbage)
                del garbage
                gc.set_threshold(gc.get_count()[0] + allocations)
                ExitWatch()
                gc.set_threshold(700)

        faulthandler.dump_traceback_later(60, exit=True)
        ThreadPoolExecutor(1).submit(watch).result()
    """)
