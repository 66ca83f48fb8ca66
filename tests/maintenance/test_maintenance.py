import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from provtrack._maintenance import gc
from provtrack._storage import liveness
from tests.support import column, latest, rows, run_script, wait_until, write_script

KILLED = """
import os, provtrack
run = provtrack.start_run(run_id="killed")
run.log({"x": 1})
run.flush()
os.kill(os.getpid(), 9)
"""
BUSY = """
import os, time, provtrack, provtrack._recorder.disk.flusher as flusher
flusher.SEGMENT_BYTES = 2000
with provtrack.start_run(run_id="live", flush_interval=0.01) as run:
    step = 0
    while not os.path.exists("stop"):
        run.log({"x": step}, step)
        if step % 20 == 0:
            with open("a.pt", "w") as file:
                file.write(str(step // 20 % 50))
            run.log_artifact("a.pt", step=step)
        step += 1
        time.sleep(0.002)
print(step)
"""


@pytest.fixture
def cli(capsys):
    def run(*argv, status=0):
        capsys.readouterr()
        assert main([os.fspath(argument) for argument in argv]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in argv else out + err

    return run


@contextlib.contextmanager
def busy_writer(store):
    with subprocess.Popen([sys.executable, write_script(BUSY)], stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: list(store.glob("runs/live/metrics/*.parquet")))
            yield process
        finally:
            Path("stop").touch()
            process.steps = int(process.communicate()[0])


def save(run_id, data, **arguments):
    Path("a.pt").write_bytes(data)
    with provtrack.start_run(run_id=run_id, **arguments) as run:
        run.log({"x": run.rank})
        run.log_artifact("a.pt")
    return run


def holds(store, data):
    return any(path.is_file() and path.read_bytes() == data for path in store.rglob("*"))


def test_compact_gives_a_killed_run_its_files_and_changes_no_answer(cli):
    run_script(KILLED, code=-9)
    view, before = latest(), latest().metrics()
    assert cli("compact", "--json") == {"runs": 1, "compacted": 1, "left": 0, "packed": 0}
    assert (view.status, view.metrics()) == ("crashed", before)
    assert json.loads((view.path / "run.json").read_bytes())["status"] == "crashed"
    assert (view.path / "provenance.json").exists()
    files = sorted(view.path.rglob("*"))
    assert cli("compact", "killed", "--json")["compacted"] == 0
    assert sorted(view.path.rglob("*")) == files


def test_a_missed_heartbeat_permits_no_deletion(cli, monkeypatch):
    run_script(KILLED, code=-9)
    monkeypatch.setattr(liveness, "_pid_space", lambda: "another host")
    monkeypatch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", 0)
    assert latest().status == "crashed"
    assert cli("compact", "--json") == {"runs": 1, "compacted": 0, "left": 1, "packed": 0}
    assert "suspended. If you know that it is over, pass --force" in cli("rm", "killed", status=2)
    assert column(latest().metrics()) == [1]
    cli("rm", "killed", "--force")
    assert provtrack.open_store().runs() == []


def test_tags_are_added_and_removed_in_order(cli):
    save("r", b"", tags=["a", "b"])
    assert cli("tag", "r", "λ c", "--remove", "a", "--json") == ["b", "λ c"]
    assert cli("tag", "r", "a") == "b\nλ c\na\n"
    assert json.loads((latest().path / "run.json").read_bytes())["tags"] == latest().tags
    assert (latest().status, latest().attempts) == ("finished", 1)


def test_rm_checks_every_run_before_it_removes_any(cli):
    save("r", b"")
    assert "'nope'" in cli("rm", "r", "nope", status=2)
    assert latest().id == "r"


@pytest.mark.slow
def test_gc_frees_only_what_no_run_refers_to_and_only_later(cli, store, monkeypatch):
    for n in range(1001):
        Path(f"many/{n}").parent.mkdir(exist_ok=True)
        Path(f"many/{n}").write_text(str(n))
    with provtrack.start_run(run_id="directory") as run:
        run.log_artifact("many")
    for run_id, data in [("a", b"shared"), ("b", b"shared"), ("c", b"alone")]:
        save(run_id, data)
    cli("rm", "b", "c")
    assert cli("gc", "--dry-run", "--json")["trashed"] == 1
    assert not (store / "trash").exists()
    assert cli("gc", "--json")["waiting_bytes"] == 5
    assert holds(store, b"alone")
    monkeypatch.setattr(gc, "GRACE_S", 0)
    assert cli("gc", "--json")["purged"] == 1
    assert not holds(store, b"alone")
    runs = provtrack.open_store()
    assert runs.run("a").artifact_path("a.pt").read_bytes() == b"shared"
    assert len(list(runs.run("directory").artifact_path("many").iterdir())) == 1001


@pytest.mark.slow
def test_an_object_that_is_logged_again_during_gc_survives(cli, store, monkeypatch):
    save("old", b"again")
    cli("rm", "old")
    look = gc.needed_by_store

    def look_and_then_log(paths):
        wanted = look(paths)
        monkeypatch.setattr(gc, "needed_by_store", look)
        save("new", b"again")
        return wanted

    monkeypatch.setattr(gc, "needed_by_store", look_and_then_log)
    assert cli("gc", "--now", "--json")["purged"] == 0
    assert latest().artifact_path("a.pt").is_relative_to(store / "objects")


@pytest.mark.slow
def test_sync_merges_the_stores_of_two_nodes_and_copies_nothing_twice(cli, store):
    for rank in (0, 1):
        save("r", b"%d" % rank, store=f"node{rank}", rank=rank, world_size=2)
        assert cli("sync", store, "--store", f"node{rank}", "--json")["files"] > 0
    assert cli("sync", store, "--store", "node1", "--json")["files"] == 0
    shutil.rmtree("node1")
    view = latest()
    assert (view.attempts, rows(view.metrics(), "rank", "value")) == (1, [(0, 0), (1, 1)])
    assert view.artifact_path("a.pt").read_bytes() == b"1"
    assert json.loads((view.path / "run.json").read_bytes())["series"][0]["last"] == 0.5
    assert "inside it" in cli("sync", store / "sub", status=2)


def test_sync_does_not_spread_a_damaged_object(cli):
    path = provtrack.open_store(save("r", b"good").path.parents[1]).run("r").artifact_path("a.pt")
    path.chmod(0o644)
    path.write_bytes(b"evil")
    assert "does not match its digest" in cli("sync", "copy", status=1)
    assert not holds(Path("copy"), b"evil")
    assert column(latest("copy").metrics()) == [0]


def test_sync_never_replaces_a_good_copy_with_a_damaged_file(cli):
    run = save("r", b"")
    cli("sync", "copy")
    (table,), (events,) = run.path.glob("metrics/*"), run.path.glob("events/*")
    os.truncate(table, 300)
    events.write_bytes(b"garbage" + events.read_bytes())
    said = cli("sync", "copy", status=1)
    assert ("does not match its digest" in said, "differs from its source" in said) == (True, True)
    assert (column(latest("copy").metrics()), latest("copy").describe()["damage"]) == ([0], [])


def test_gc_stops_at_a_run_whose_references_may_be_lost(cli, store):
    os.truncate(next(save("cut", b"precious").path.glob("events/*")), 300)
    assert "events of cut are damaged" in cli("gc", "--now", status=2)
    assert holds(store, b"precious")


@pytest.mark.slow
def test_a_live_writer_of_an_earlier_attempt_is_warned_of_and_protected(cli, store):
    with busy_writer(store):
        with pytest.warns(match="still being written"):
            provtrack.start_run(run_id="live").end()
        assert "still being written" in cli("rm", "live", status=2)


@pytest.mark.slow
def test_all_upkeep_is_safe_beside_a_live_writer_and_a_reader_of_the_copy(cli, store):
    with busy_writer(store) as writer:
        assert "still being written" in cli("rm", "live", "--force", status=2)
        for round in range(8):
            cli("compact")
            cli("tag", "live", f"t{round}")
            assert cli("gc", "--now", "--json")["held_by"] == "live"
            cli("sync", "copy")
            cli("compact", "--store", "copy")
            cli("sync", store, "--store", "copy")
            copy = latest("copy")
            points = column(copy.metrics())
            assert (copy.status, points) == ("running", list(range(len(points))))
            assert copy.artifact_path("a.pt").exists()
    cli("sync", "copy")
    for view in (latest(), latest("copy")):
        about = view.describe()
        assert (view.status, about["damage"], about["notices"]) == ("finished", [], [])
        assert (column(view.metrics()), len(view.tags)) == (list(range(writer.steps)), 8)
        assert list(view.path.glob("journal/*")) == list(view.path.glob("heartbeats/*")) == []
        for step in column(view.artifacts(), "step"):
            assert view.artifact_path("a.pt", step=step).read_text() == str(step // 20 % 50)


@pytest.mark.slow
def test_a_read_only_store_is_read_in_full_and_refuses_changes_clearly(store):
    isolate = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    run_script(
        KILLED.replace("run.flush()", "run.log_artifact('out', kind='checkpoint')"),
        code=-9,
        preexec_fn=_make_out,
    )
    mount = 'mount --bind store store && mount -o remount,ro,bind store && exec "$@"'
    done = run_script(
        """
        import provtrack
        from provtrack._cli import main
        view = provtrack.open_store().run("latest")
        assert (view.status, view.summary("x").last) == ("crashed", 1)
        assert (view.artifact_path("out") / "a").read_text() == "a"
        assert [main(a.split()) for a in ("export", "sync copy", "tag latest t")] == [0, 0, 2]
        edits = ["rename latest x", "note latest x", "alias x latest out", "prune --keep-last 0 -y"]
        assert [main(edit.split()) for edit in [*edits, "compact"]] == [2] * 5
        assert main(["du"]) == 0
        """,
        launcher=[*isolate, "sh", "-c", mount, "sh", sys.executable],
    )
    assert done.stderr.count("(Read-only file system). Ask its owner for write access") == 6


def _make_out():
    os.mkdir("out")
    Path("out/a").write_text("a")


def test_gc_leaves_alone_the_users_files_in_a_folder_that_is_also_the_store(
    cli, store, monkeypatch
):
    provtrack.start_run(system_interval=None).end()
    own, users = store / "objects" / ".0123.tmp", store / "notes" / ".draft.tmp"
    for path in (own, users):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    monkeypatch.setattr(gc, "GRACE_S", -60)
    cli("gc")
    assert (own.exists(), users.exists()) == (False, True)


def test_sync_says_that_it_has_no_bytes_of_a_reference(cli):
    Path("small.pt").write_text("small"), Path("large.pt").write_text("large")
    with provtrack.start_run() as run:
        run.use_artifact("small.pt"), run.log_artifact("small.pt")
    assert "Not included" not in cli("sync", "copy")
    with provtrack.start_run() as run:
        run.log_artifact("large.pt", copy=False)
    assert "Not included: the bytes of 1 output logged by reference" in cli("sync", "copy")
    assert cli("sync", "copy", "--json")["references"] == 1
