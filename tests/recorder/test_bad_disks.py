"""A real filesystem, in a mount namespace of the script's own, is filled, frozen and locked."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

import provtrack
from provtrack._recorder.disk import buffer
from tests.support import column, latest, run_script, wait_until

PRELUDE = """
import contextlib, os, resource, shutil, subprocess, threading, time, provtrack

def sh(command):
    subprocess.run(command, shell=True, check=True)

@contextlib.contextmanager
def fault(begin, end):
    subprocess.run(begin, shell=True, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        sh(end)

full = lambda: fault("cat /dev/zero > disk/filler", "rm disk/filler")
frozen = lambda: fault("fsfreeze -f disk", "fsfreeze -u disk")
locked = lambda: fault("chattr -R +i disk/store", "chattr -R -i disk/store")

def steps(first, last):
    for step in range(first, last):
        provtrack.log({"x": step, "text": "t" * 200}, step)
"""
TMPFS = "mount -t tmpfs -o size=4m none disk"
EXT4 = "truncate -s 32M image && mkfs.ext4 -q image && mount -o loop image disk"


def on_a_disk(mount, body, **options):
    """Run the script with its store on that filesystem, and copy the store out afterwards."""
    os.mkdir("disk")
    isolate = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    trial = [*isolate, "sh", "-c", f"{mount} && rm -f image"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip(f"cannot run `{mount}` in a mount namespace")
    shell = f'{mount} && PROVTRACK_STORE=disk/store "$@" && cp -r disk/store store'
    launcher = [*isolate, "sh", "-c", shell, "sh", sys.executable, "-W", "error"]
    return run_script(PRELUDE + textwrap.dedent(body), launcher=launcher, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mount", "fault", "flush_interval", "warning"),
    [
        (TMPFS, "full", 0.1, "No space left"),
        (TMPFS, "full", 0, "No space left"),
        (EXT4, "locked", 0.1, "not permitted"),
        (EXT4, "locked", 0, "not permitted"),
        (EXT4, "frozen", 0.1, "not answering"),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_training_goes_on_and_held_records_are_written_later(mount, fault, flush_interval, warning):
    done = on_a_disk(
        mount,
        f"""
        with open("best.pt", "wb") as file:
            file.write(b"w" * 50_000)
        with provtrack.start_run(flush_interval={flush_interval}):
            steps(0, 100)
            provtrack.flush()
            with {fault}():
                steps(100, 150)
                provtrack.log_params({{"during": "p" * 10_000}})
                provtrack.log_artifact("best.pt")
                assert not provtrack.flush()
                steps(150, 200)
            time.sleep(0.5)
            steps(200, 300)
        """,
    )
    view = latest()
    about = view.describe()
    assert done.stderr.count("Training goes on") == 1
    assert any(warning in notice for notice in about["notices"])
    assert (view.status, about["lost_values"], about["damage"]) == ("finished", 0, [])
    assert column(view.metrics()) == column(view.texts(), "step") == list(range(300))
    assert len(view.params["during"]) == 10_000
    assert view.artifact_path("best.pt").read_bytes() == b"w" * 50_000
    assert list(view.path.glob("journal/*")) == []


@pytest.mark.slow
def test_a_disk_that_stays_full_still_gets_the_end_and_the_count_of_what_was_lost():
    done = on_a_disk(
        TMPFS,
        """
        provtrack.start_run()
        steps(0, 100)
        provtrack.flush()
        time.sleep(0.5)
        with full():
            steps(100, 2000)
            provtrack.end_run()
        """,
    )
    view = latest()
    kept = view.metrics().num_rows + view.texts().num_rows
    assert (view.status, kept + view.describe()["lost_values"]) == ("finished", 4000)
    assert 200 <= kept < 4000
    assert f"{4000 - kept:,} logged values were lost" in done.stderr


@pytest.mark.slow
def test_memory_is_capped_while_the_disk_is_stalled_and_the_rest_is_counted():
    on_a_disk(
        EXT4.replace("32M", "400M"),
        f"""
        import numpy
        array = numpy.zeros(125_000)
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        with provtrack.start_run():
            with frozen():
                before = peak()
                for step in range(1000):
                    provtrack.log({{"megabyte": array}}, step)
                assert peak() - before < {buffer.CAPACITY_BYTES} * 1.25
            time.sleep(0.5)
        """,
    )
    view = latest()
    kept = column(view.arrays(), "step")
    assert kept == list(range(len(kept)))
    assert 120 < len(kept) == 1000 - view.describe()["lost_values"] < 140


@pytest.mark.slow
def test_end_run_returns_though_the_disk_never_answers_and_the_end_is_written_if_it_does():
    done = on_a_disk(
        EXT4,
        """
        provtrack.start_run()
        with frozen():
            steps(0, 100)
            provtrack.end_run()
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            thread.join()
        """,
        env=os.environ | {"PROVTRACK_END_TIMEOUT_S": "1"},
    )
    assert "could not be written" in done.stderr
    assert (latest().status, column(latest().metrics())) == ("finished", list(range(100)))


@pytest.mark.parametrize("flush_interval", [0.1, 0])
def test_a_removed_store_is_made_anew_and_the_loss_is_counted(store, flush_interval):
    with pytest.warns(match="was removed|were lost"):  # noqa: PT031
        run = provtrack.start_run(name="kept", params={"lr": 1}, flush_interval=flush_interval)
        for step in range(100):
            run.log({"x": step}, step)
        run.flush()
        wait_until(lambda: b'"type":"code"' in next(run.path.glob("events/*.jsonl")).read_bytes())
        shutil.rmtree(store.rename(store.with_name("doomed")))
        run.flush()
        for step in range(100, 200):
            run.log({"x": step}, step)
        run.end()
    view = latest()
    assert (view.name, view.params, view.status) == ("kept", {"lr": 1}, "finished")
    assert (column(view.metrics()), view.describe()["lost_values"]) == (list(range(100, 200)), 100)


def test_a_store_that_is_away_for_a_while_gets_everything(store):
    with pytest.warns(match="No such file"), provtrack.start_run(system_interval=None) as run:  # noqa: PT031
        away = store.rename(store.with_name("away"))
        run.log({"x": 1})
        run.flush()
        away.rename(store)
        run.log({"x": 2})
    assert column(latest().metrics()) == [1, 2]


def test_after_a_stale_handle_new_files_take_over():
    with pytest.warns(match="Cannot write"), provtrack.start_run() as run:  # noqa: PT031
        run.log({"x": 1})
        run.flush()
        with open(os.devnull) as unwritable:
            for name in os.listdir("/proc/self/fd"):
                if os.path.realpath(f"/proc/self/fd/{name}").startswith(str(run.path)):
                    os.dup2(unwritable.fileno(), int(name))
        run.log({"x": 2})
        run.log_param("after", True)
    view = latest()
    assert (view.status, column(view.metrics()), view.params) == (
        "finished",
        [1, 2],
        {"after": True},
    )
    assert len(list(run.path.glob("events/*.jsonl"))) == 2


@pytest.mark.slow
def test_writes_are_off_the_training_thread_and_synced_on_a_timer_with_no_locks():
    run_script(
        """
        import os, sys, threading, time, provtrack, provtrack._storage.liveness as liveness
        liveness.HEARTBEAT_INTERVAL_S = 0.05
        synced, fsync, seen = threading.Event(), os.fsync, set()
        os.fsync = lambda fd: "journal/" in os.readlink(f"/proc/self/fd/{fd}") and synced.set()
        sys.addaudithook(lambda event, _: seen.add(event))
        writes = lambda: open("/proc/thread-self/io").read().split("syscw:")[1].split()[0]

        with provtrack.start_run() as run:
            before = writes()
            for step in range(20_000):
                run.log({"x": 1.0})
            assert writes() == before
            synced.wait()
        banned = {"fcntl.flock", "fcntl.lockf", "mmap.__new__", "sqlite3.connect", "os.symlink"}
        assert "os.rename" in seen and not seen & banned
        """
    )
