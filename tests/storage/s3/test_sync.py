import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest

import provtrack
from provtrack._maintenance import upload
from provtrack._storage import liveness
from provtrack._storage.s3 import bucket
from tests.storage.s3.runs import live_run, record_all_kinds, save
from tests.support import column, latest, rows, wait_until

pytestmark = pytest.mark.slow


def start_sync(url, *arguments, **options):
    command = [sys.executable, "-m", "provtrack", "sync", url, *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)


def looks_during_sync(s3, look):
    """What a reader sees before each change that a sync makes, and after the last."""
    store = provtrack.open_store(f"{s3.url}?endpoint_override={s3.direct}")
    seen, turn = [], threading.Lock()

    def before(method, key):
        if method in ("PUT", "DELETE"):
            with turn:
                try:
                    seen.append(look(store))
                except Exception as error:
                    seen.append(error)

    s3.relay.before = before
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", provtrack.ProvtrackWarning)
        assert start_sync(s3.url).wait() == 0
        seen.append(look(store))
    s3.relay.before = lambda method, key: False
    assert [str(each.message) for each in warned] == []
    assert [each for each in seen if isinstance(each, Exception)] == []
    return seen


def test_a_reader_sees_each_point_once_at_every_moment_of_every_sync(cli, s3):
    def look(store):
        if not (views := store.runs()):
            return None, 0
        status, points = views[0].status, views[0].metrics("x")
        assert rows(points, "step", "value") == [(n, n) for n in range(points.num_rows)]
        saved = int(views[0].artifact_path("live.pt").read_text())
        assert saved <= points.num_rows
        return status, points.num_rows

    s3.put("store.json", b'{"format": 1}')
    seen = []
    with live_run() as process:
        for count in (3, 40, 2):
            total = process.log(count)
            seen += looks_during_sync(s3, look)
            assert seen[-1] == ("running", total)
        total = process.log(30)
    seen += looks_during_sync(s3, look)
    statuses, counts = zip(*seen, strict=True)
    assert list(statuses) == sorted(statuses, key=[None, "running", "finished"].index)
    assert list(counts) == sorted(counts)
    assert len(set(counts)) > 5
    assert {count for status, count in seen if status == "finished"} == {total}
    assert not [key for key in s3.sizes() if "/journal/" in key or "/heartbeats/" in key]


def test_the_ranks_and_attempts_of_a_run_appear_together(s3):
    def look(store):
        return [(v.status, v.attempts, v.ranks, v.metrics().num_rows) for v in store.runs()]

    for rank in (0, 1, 0, 1):
        save("r", rank=rank, world_size=2, resume="allow")
    s3.put("store.json", b'{"format": 1}')
    assert {tuple(each) for each in looks_during_sync(s3, look)} == {(), (("finished", 2, 2, 4),)}


def test_a_live_run_stays_running_between_syncs_that_are_far_apart(cli, s3, monkeypatch):
    with live_run() as process:
        process.log(1)
        cli("sync", s3.url)
        synced = time.time()
        with monkeypatch.context() as patch:
            patch.setattr(liveness, "_pid_space", lambda: "another host")
            patch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", 2)
            wait_until(lambda: time.time() > synced + 2)
            assert latest(s3.url).status == "running"
            with monkeypatch.context() as later:
                later.setattr(liveness, "LEASE_S", 1)
                assert latest(s3.url).status == "crashed"
            process.kill()
            process.wait()
            assert latest(s3.url).status == "running"
            assert start_sync(s3.url).wait() == 0
            wait_until(lambda: latest(s3.url).status == "crashed")


def test_only_what_is_new_or_has_grown_is_uploaded(cli, s3, tmp_path):
    save("done")
    with live_run() as process:
        process.log(1)
        cli("sync", s3.url)
        s3.asked("PUT")
        process.log(1)
        cli("sync", s3.url)
        kinds = {key.split("/")[2] if key[0] == "r" else "object" for key in s3.asked("PUT")}
        assert kinds == {"journal", "events", "heartbeats", "object"}
    cli("sync", s3.url)
    for _ in ("with its cache", "without"):
        s3.asked("PUT")
        assert cli("sync", s3.url, "--json").json["files"] == 0
        assert s3.asked("PUT") == []
        shutil.rmtree(tmp_path / "cache")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_upload_that_is_stopped_inside_a_checkpoint_is_completed_by_the_next(cli, s3, ending):
    save("big", data := os.urandom(1 << 20) * 45)
    digest = latest().artifacts()["sha256"][0].as_py()
    process, parts = start_sync(s3.url), itertools.count(1)

    def before(method, key):
        if method == "PUT" and digest in key and next(parts) == 2:
            process.send_signal(ending)
            time.sleep(1)  # the part stays under way until the signal has been handled

    s3.relay.before = before
    assert process.wait() in (-signal.SIGKILL, 128 + signal.SIGINT)
    s3.relay.before = lambda method, key: False
    assert [key for key in s3.sizes() if digest in key] == []
    assert provtrack.open_store(s3.url).runs() == []
    assert cli("sync", s3.url).status == 0
    assert latest(s3.url).artifact_path("model.pt").read_bytes() == data


def test_an_upload_that_loses_its_connection_is_completed_by_the_next(cli, s3, monkeypatch):
    monkeypatch.setattr(bucket, "_CHUNK_BYTES", 10 << 20)
    save("r", data := os.urandom(1 << 20) * 25)
    digest = latest().artifacts()["sha256"][0].as_py()

    def second_part(method, key):
        return method == "PUT" and sum(digest in key for key in s3.relay.keys("PUT")) > 1

    for s3.relay.before in (second_part, lambda method, key: "/events/" in key):
        result = cli("sync", s3.url)
        assert (result.status, "cannot be reached" in result.err) == (2, True)
        assert {size for key, size in s3.sizes().items() if digest in key} <= {len(data)}
        assert provtrack.open_store(s3.url).runs() == []
    s3.relay.before = lambda method, key: False
    assert cli("sync", s3.url, "--json").json["files"] == 1
    assert cli("verify", "--store", s3.url, "--json").json["runs"][0]["status"] == "finished"


def test_listings_go_past_a_thousand_keys(cli, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.direct)
    Path("many").mkdir()
    for number in range(1010):
        Path("many", str(number)).write_text(str(number))
    with provtrack.start_run(run_id="wide", system_interval=None) as run:
        run.log_artifact("many")
    assert cli("sync", s3.url, "--json").json["files"] > 1010
    assert cli("sync", s3.url, "--json").json["files"] == 0
    # These fill the first page of the listing of runs.
    bucket.in_parallel(lambda number: s3.put(f"runs/a/notes/{number}", b""), range(1010))
    (view,) = provtrack.open_store(s3.url).runs()
    assert (view.id, column(view.artifacts(), "n_files")) == ("wide", [1010])


def test_two_machines_sync_their_ranks_and_runs_to_one_prefix_at_once(cli, s3, tmp_path):
    for rank in (0, 1):
        save("shared", b"%d" % rank, store=f"node{rank}", rank=rank, world_size=2)
        save(f"own{rank}", store=f"node{rank}")
    syncs = [
        start_sync(s3.url, "--store", n, env=os.environ | {"XDG_CACHE_HOME": f"{tmp_path}/{n}c"})
        for n in ("node0", "node1")
    ]
    assert [each.wait() for each in syncs] == [0, 0]
    store = provtrack.open_store(s3.url)
    assert {view.id for view in store.runs()} == {"shared", "own0", "own1"}
    view = store.run("shared")
    assert (view.ranks, rows(view.metrics(), "rank", "value")) == (2, [(0, 0), (1, 1)])
    assert view.summary("x").last == 0.5
    assert cli("sync", s3.url, "--store", "node0", "--json").json["files"] == 0
    assert cli("verify", "--store", s3.url, "--store-only").status == 0


def test_a_store_comes_back_from_the_bucket_with_the_same_digests(cli, s3):
    def digests(*store):
        return {run["id"]: run["digest"] for run in cli("verify", *store, "--json").json["runs"]}

    record_all_kinds()
    cli("sync", s3.url)
    assert cli("sync", "back", "--store", s3.url, "--json").json["runs"] == 3
    assert digests("--store", "back") == digests()
    assert None not in digests().values()
    assert cli("sync", "back", "--store", s3.url, "--json").json["files"] == 0
    assert cli("sync", s3.url, "--store", "back", "--json").json["files"] == 0


def test_a_stale_copy_takes_nothing_back(cli, s3):
    with live_run() as process:
        process.log(3)
        cli("sync", "stale")
        process.log(3)
    cli("sync", s3.url)
    before = s3.sizes()
    assert cli("sync", s3.url, "--store", "stale").status == 0
    assert s3.sizes() == before
    assert column(latest(s3.url).metrics()) == list(range(6))


def test_damaged_and_oversized_files_are_not_uploaded(cli, s3, monkeypatch):
    run = save("r", b"good")
    cli("sync", s3.url)
    (events,) = run.path.glob("events/*.jsonl")
    events.write_bytes(b"garbage" + events.read_bytes())
    save("damaged", b"fine")
    (path := latest().artifact_path("model.pt")).chmod(0o644)
    path.write_bytes(b"evil")
    save("large", bytes(200_001))
    monkeypatch.setattr(upload, "MAX_BYTES", 200_000)
    result = cli("sync", s3.url)
    assert result.status == 1
    assert f"{s3.url}/runs/r/events/{events.name} differs from its source" in result.err
    assert f"{path} does not match its digest" in result.err
    assert "that pyarrow can upload" in result.err
    assert [key for key, size in s3.sizes().items() if path.name in key or size > 200_000] == []
    assert provtrack.open_store(s3.url).run("r").describe()["damage"] == []


def test_with_lineage_the_runs_upstream_reach_the_bucket_too(s3):
    for run_id, source in (("first", None), ("second", "first"), ("unrelated", None)):
        with provtrack.start_run(run_id=run_id) as run:
            if source:
                run.use_artifact(source)
            Path(run_id).write_text(run_id)
            run.log_artifact(run_id)
    assert provtrack.open_store().sync(s3.url, "second", lineage=True).upstream == ("first",)
    shared = provtrack.open_store(s3.url)
    assert shared.why("second").runs == ["second", "first"]
    assert len(shared.runs()) == 2
    assert shared.run("second").fork("first").parent == "first"


def test_notes_aliases_and_pruning_travel_through_a_bucket(cli, s3):
    with provtrack.start_run(run_id="r") as run:
        for step in range(3):
            Path("m.pt").write_text(f"weights {step}")
            run.log_artifact("m.pt", step=step)
    store = provtrack.open_store()
    store.run("r").note("shared")
    store.set_alias("p", store.run("r").find_save("m.pt", step=0))
    (released,) = store.prune(keep_last=1).released
    store.sync(s3.url)
    assert not any(released.sha256 in key for key in s3.sizes())
    assert store.sync(s3.url).files == 0
    provtrack.open_store(s3.url).sync("back")
    for copy in map(provtrack.open_store, (s3.url, "back")):
        assert copy.alias("p").save.path().read_text() == "weights 0"
        assert copy.run("@p").notes[0].text == "shared"
        assert copy.verify(store_only=True).ok
        assert copy.du().runs[0].series[0].pruned == 1
    assert (
        "only `provtrack sync` writes" in cli("alias", "p", "--remove", "--store", s3.url).refusal
    )
