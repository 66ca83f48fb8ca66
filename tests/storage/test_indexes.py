"""The indexes in cache/ make reading faster, and never change an answer."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from provtrack._format.paths import StorePaths
from provtrack._storage import liveness
from provtrack._storage.catalog import indexes, lookup, stamps
from tests.support import wait_until, write_script

INDEXES = ["mentions", "outlines", "runs"]


def record(run_id, store=None, *, loss=1.0, saves=None, **options):
    with provtrack.start_run(run_id=run_id, store=store, system_interval=None, **options) as run:
        run.log({"loss": loss})
        if saves is not None:
            Path("model.pt").write_text(saves)
            run.log_artifact("model.pt")


@pytest.fixture(scope="module")
def _two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        record("a", folder / "store", params={"lr": 1}, saves="of a")
        record("b", folder / "store", params={"lr": float("inf")})
    return folder / "store"


@pytest.fixture(autouse=True)
def reads(_two_runs, store, monkeypatch):
    """The runs that were read, rather than taken from an index."""
    shutil.copytree(_two_runs, store)
    monkeypatch.setattr(indexes, "_MIN_RUNS_WORTH_SAVING", 1)
    ids, real = [], lookup.cached_summary
    monkeypatch.setattr(lookup, "cached_summary", lambda run: ids.append(run.id) or real(run))
    return ids


def table(store=None):
    return provtrack.open_store(store).runs_table().to_pylist()


def of(run_id, store=None):
    return next(row for row in table(store) if row["id"] == run_id)


def makers(text, store=None):
    Path("asked.pt").write_text(text)
    return provtrack.open_store(store).why("asked.pt").runs


def warm(store):
    """Returns a view of each run, which now rests on the index."""
    paths = StorePaths(store)
    began = wait_until(lambda: stamps.read_clock(paths))
    wait_until(lambda: stamps.read_clock(paths).now_ns > began.now_ns)
    table(store), makers("of a", store)
    assert sorted(os.listdir(store / "cache")) == INDEXES
    return {view.id: view for view in provtrack.open_store(store).runs()}


def test_unchanged_runs_are_not_read_again_and_nothing_is_written(store, reads, monkeypatch):
    cold, views = table(), warm(store)
    reads.clear()
    monkeypatch.delattr("provtrack._analysis.lineage.digest_index.referenced_digests")
    monkeypatch.delattr("provtrack._analysis.lineage.record_cache.RunRecord")
    before = (store / "cache").stat().st_ctime_ns
    assert (table(), makers("of a")) == (cold, ["a"])
    assert (views["b"].status, views["b"].params) == ("finished", {"lr": float("inf")})
    assert (reads, (store / "cache").stat().st_ctime_ns) == ([], before)


def test_lineage_from_the_index_is_that_from_the_events(store, monkeypatch):
    Path("folder").mkdir()
    Path("folder/a").write_text("of a"), Path("folder/b").write_text("more")
    for attempt, lr in enumerate([1, float("nan")]):
        with provtrack.start_run(run_id="c", parent="b", resume="allow", params={"lr": lr}) as run:
            run.rewind(1)
            run.use_artifact("folder"), run.log_dataset("https://example.org/d\udcff")
            for step, flag in enumerate([1, True, 1.0]):
                run.log_param("flag", flag)
                Path("model.pt").write_text(f"{attempt} {step}")
                run.log_artifact("model.pt", step=step, shard=step == 2)

    def answers():
        opened = provtrack.open_store()
        walks = (opened.why("c"), opened.why("model.pt"), opened.impact("folder/a"))
        return [repr(walk.to_dict()) for walk in walks]

    with monkeypatch.context() as patch:
        patch.setattr(indexes, "_MIN_RUNS_WORTH_SAVING", 99)
        expected = answers()
        for step, flag in enumerate(["1", "True", "1.0"]):
            Path("asked.pt").write_text(f"1 {step}")
            save = provtrack.open_store().why("asked.pt").to_dict()["nodes"][1]
            assert repr(save["params"]) == f"{{'lr': nan, 'flag': {flag}}}"
    warm(store), answers()
    monkeypatch.delattr("provtrack._analysis.lineage.record_cache.RunRecord")
    assert answers() == expected


def test_damage_to_events_is_warned_of_at_every_walk(store):
    (events,) = (store / "runs/a/events").glob("*.jsonl")
    warm(store)
    events.write_bytes(events.read_bytes().replace(b'"lr"', b'"lR"'))
    for _ in range(3):
        with pytest.warns(provtrack.ProvtrackWarning, match="lineage may be incomplete"):
            assert makers("of a") == ["a"]


def test_a_few_runs_get_no_index(store, monkeypatch):
    monkeypatch.setattr(indexes, "_MIN_RUNS_WORTH_SAVING", 3)
    assert (len(table()), makers("of a")) == (2, ["a"])
    assert not (store / "cache").exists()


def test_changing_what_a_view_gave_does_not_change_the_view(store):
    view = warm(store)["a"]
    view.params.clear(), view.tags.append("mine")
    assert (view.params, view.tags) == ({"lr": 1}, [])


def test_a_tag_shows(store):
    view = warm(store)["a"]
    assert main(["tag", "a", "best"]) == 0
    assert view.tags == of("a")["tags"] == ["best"]


def test_a_resume_shows_while_it_is_live_and_after(store):
    view = warm(store)["a"]
    with provtrack.start_run(run_id="a", resume="allow", system_interval=None) as run:
        warm(store)
        assert view.status == of("a")["status"] == "running"
        run.log_param("lr", 2), run.log({"loss": 5.0})
        Path("model.pt").write_text("resumed")
        run.log_artifact("model.pt"), run.flush()
        assert (view.params, of("a")["metrics.loss"], makers("resumed")) == ({"lr": 2}, 5, ["a"])
    assert (view.status, view.attempts, table()[0]["id"]) == ("finished", 2, "a")


@pytest.mark.parametrize("how_far", ["whole", "points only"])
def test_an_attempt_that_is_synced_in_shows(store, tmp_path, how_far):
    shutil.copytree(store, node := tmp_path / "node")
    record("a", node, resume="allow", loss=7.0, saves="on the node")
    view = warm(store)["a"]
    if how_far == "whole":
        assert main(["sync", str(store), "--store", str(node)]) == 0
        assert (of("a")["metrics.loss"], makers("on the node")) == (7, ["a"])
    else:
        (new,) = (node / "runs/a/metrics").glob("g2-*")
        shutil.copy(new, store / "runs/a/metrics")
    listed = {run.id: run.attempts for run in lookup.listings(StorePaths(store))}
    assert view.attempts == listed["a"] == 2


def test_a_removed_run_leaves_the_index(store):
    warm(store)
    assert main(["rm", "a", "--yes"]) == 0
    assert ([row["id"] for row in table()], makers("of a")) == (["b"], [])
    assert not any(b'"a"' in (store / "cache" / name).read_bytes() for name in INDEXES)


def test_a_run_that_an_import_replaced_shows(store):
    Path("log.csv").write_text("step,loss\n0,3\n")
    assert main(["import", "log.csv"]) == 0
    (run_id,) = warm(store).keys() - {"a", "b"}
    Path("log.csv").write_text("step,loss\n0,3\n1,4\n")
    assert main(["import", "log.csv"]) == 0
    assert of(run_id)["metrics.loss"] == 4


def test_a_copy_of_the_store_has_answers_of_its_own(store, tmp_path):
    warm(store)
    subprocess.run(["cp", "-a", store, copy := tmp_path / "copy"], check=True)
    assert table(copy) == table()
    assert main(["tag", "a", "copied", "--store", str(copy)]) == 0
    assert (of("a", copy)["tags"], of("a")["tags"]) == (["copied"], [])


def test_an_exit_code_that_arrives_after_the_end_shows(store):
    (events,) = (store / "runs/a/events").glob("*.jsonl")
    events.with_suffix(".exit").touch()
    view = warm(store)["a"]
    events.with_suffix(".exit").write_bytes(b"\3")
    assert "(a, failed)" in str(provtrack.open_store().why("a"))
    assert view.status == of("a")["status"] == "failed"


@pytest.mark.parametrize("times", ["in one tick", "not kept for folders"])
def test_a_change_shows_though_no_time_does(store, monkeypatch, times):
    def stopped(real, folders_ns):
        def stat(*arguments, **options):
            found = real(*arguments, **options)
            ns = folders_ns if found.st_mode & 0o040000 else 10**18
            return os.stat_result(found[:10], {"st_ctime_ns": ns, "st_mtime_ns": ns})

        return stat

    for name in ("stat", "fstat"):
        folders_ns = 10**18 if times == "in one tick" else 0
        monkeypatch.setattr(os, name, stopped(getattr(os, name), folders_ns))
    view, _ = provtrack.open_store().runs()[-1], makers("of a")
    assert main(["tag", "a", "best"]) == 0
    assert view.tags == of("a")["tags"] == ["best"]
    assert os.listdir(store / "cache") == []


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "changed": lambda data: data.replace(b"finished", b"crashed!").replace(b'"a":["', b'"a":[" '),
    "of another release": lambda data: data.replace(b"provtrack ", b"provtrack 0", 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_made_again(store, damage):
    warm(store)
    expected = table()
    for path in (store / "cache").iterdir():
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    damaged = [(store / "cache" / name).read_bytes() for name in INDEXES]
    assert (table(), makers("of a")) == (expected, ["a"])
    assert {(store / "cache" / name).read_bytes() for name in INDEXES}.isdisjoint(damaged)


def test_an_index_from_earlier_that_is_put_back_misleads_nobody(store, tmp_path):
    warm(store)
    shutil.copytree(store / "cache", tmp_path / "earlier")
    record("b", resume="allow", loss=9.0, saves="later")
    warm(store)
    shutil.copytree(tmp_path / "earlier", store / "cache", dirs_exist_ok=True)
    assert (of("b")["metrics.loss"], makers("later")) == (9, ["b"])


def test_readers_may_race_each_other_and_a_deletion(store):
    expected = table()

    def read(_):
        shutil.rmtree(store / "cache", ignore_errors=True)
        return table()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(24))) == [expected] * 24


def test_a_store_that_can_hold_no_index_is_read_all_the_same(store, reads):
    (store / "cache").write_text("a file is in the way, even of root")
    view = provtrack.open_store().runs()[-1]
    assert (view.name, view.status, makers("of a")) == ("default", "finished", ["a"])
    assert reads.count("a") == 1
    record("a", resume="allow", params={"lr": 2})
    assert (view.attempts, view.params) == (2, {"lr": 2})


def test_a_run_with_no_end_is_indexed_only_while_it_stays_silent(store, reads, monkeypatch):
    script = "import provtrack, time; provtrack.start_run(run_id='c'); time.sleep(600)"
    with subprocess.Popen([sys.executable, write_script(script)]) as process:
        try:
            wait_until(lambda: list(store.glob("runs/c/heartbeats/*")))
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            with monkeypatch.context() as elsewhere:
                elsewhere.setattr(liveness, "_pid_space", lambda: "another machine")
                elsewhere.setattr(liveness, "HEARTBEAT_TIMEOUT_S", 0)
                view = warm(store)["c"]
                reads.clear()
                assert (view.status, reads) == ("crashed", [])
                (heartbeat,) = store.glob("runs/c/heartbeats/*")
                shutil.copy(store / "cache/runs", "given-up")
            assert provtrack.open_store().runs("status = 'running'") == [view]
            shutil.copy("given-up", store / "cache/runs")
            monkeypatch.setattr(liveness, "_pid_space", lambda: "another machine")
            liveness.write_heartbeat(heartbeat)
            assert provtrack.open_store().runs("status = 'running'") == [view]
        finally:
            process.kill()


def test_a_large_directory_is_found_by_its_files_once_its_manifest_arrives(store):
    Path("shards").mkdir()
    for number in range(1001):
        Path(f"shards/{number}").write_text(f"shard {number}")
    with provtrack.start_run(run_id="c", system_interval=None) as run:
        run.log_artifact("shards", copy=False)
        wait_until(lambda: provtrack.open_store().run("c").artifacts()["sha256"][0].is_valid)
    (store / "objects").rename(store / "on-their-way")
    warm(store)
    assert makers("shard 7") == []
    (store / "on-their-way").rename(store / "objects")
    assert makers("shard 7") == ["c"]
    assert provtrack.open_store().why("shards").runs == ["c"]
