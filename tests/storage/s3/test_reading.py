import base64
import gzip
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._analysis.query.sql_views import VIEWS
from provtrack._storage.s3.paths import open_bucket
from provtrack._viewer.source import StoreSource
from tests.storage.s3.runs import record_all_kinds, save
from tests.support import column, run_script, wait_until
from tests.viewer.driving import client_of, serving

pytestmark = pytest.mark.slow

COMMANDS = [
    *(["runs"], ["runs", "--json"], ["runs", "--where", "metrics.loss < 2", "--json"]),
    *(["show", "train", "--json"], ["show", "a"], ["metrics", "train", "--json"]),
    *(["metrics", "killed", "--json"], ["outliers", "train", "--json"]),
    *(["stragglers", "train", "--json"], ["diff", "train", "tune", "--json"]),
    *(["why", "tune", "--json"], ["impact", "model.pt", "--json"], ["verify", "--json"]),
    ["reproduce", "tune", "--json"],
    [
        "sparql",
        "SELECT * { ?s ?p ?o FILTER(!isBlank(?s) && !isBlank(?o)) } ORDER BY ?s ?p ?o",
        "--json",
    ],
    *(["sql", f"SELECT * FROM {view} ORDER BY ALL", "--json"] for view in VIEWS),
    *(["export", "train", "--format", form, "-o", "-"] for form in ("prov-json", "csv", "card")),
    ["get", "train", "model.pt", "--step", "0", "-o", "-"],
]


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def answers_in(report):
    (packed,) = re.findall(r'id="answers">([^<]*)', Path(report).read_text())
    text = gzip.decompress(base64.b64decode(packed)).decode()
    assert "unstepped" in text
    return re.sub(r'"(made|stamp|store)":"[^"]*"', "", text).split(",")


def test_every_read_command_answers_from_the_bucket_as_from_the_directory(cli, s3, store):
    record_all_kinds()
    cli("compact")
    assert cli("sync", s3.url, "--json").json["runs"] == 3
    mirror = provtrack.open_store(s3.url).path
    for command in COMMANDS:
        shutil.rmtree(mirror)  # so that none relies on what another has fetched
        local, remote = cli(*command), cli(*command, "--store", s3.url)
        assert (local.status, bool(local.out)) == (0, True), local
        assert (remote.status, remote.err) == (0, local.err), command
        assert remote.out.replace(s3.url, str(store)) == local.out, command

    for side, place in (("local", store), ("remote", s3.url)):
        shutil.rmtree(mirror)
        mirror.mkdir()
        os.mkdir(side)
        for command in (
            ["get", "train", "shards", "-o", f"{side}/shards"],
            ["export", "train", "--format", "ro-crate", "-o", f"{side}/crate"],
            ["export", "train", "--format", "parquet", "-o", f"{side}/tables"],
            ["report", "-o", f"{side}.html"],
        ):
            assert cli(*command, "--store", place).status == 0
    local, remote = files_in("local"), files_in("remote")
    assert local.keys() == remote.keys()
    # The crate's description has the time of the export.
    assert {name for name in local if local[name] != remote[name]} <= {
        "crate/ro-crate-metadata.json"
    }
    assert answers_in("remote.html") == answers_in("local.html")
    assert "loss" in provtrack.open_store(s3.url).run("train")._repr_html_()


def test_the_viewer_serves_a_bucket_under_its_own_name(cli, s3):
    record_all_kinds()
    cli("sync", s3.url, "killed")
    with serving(s3.url) as link, client_of(link) as client:
        runs = client.get("/api/runs").json()
    assert (runs["store"], runs["columns"]["status"]) == (s3.url, ["crashed"])


def test_a_killed_run_is_read_from_its_journal_in_the_bucket(cli, s3):
    record_all_kinds()
    cli("sync", s3.url, "killed")
    (view,) = provtrack.open_store(s3.url).runs()
    assert (view.status, view.summary("loss").min) == ("crashed", 1.5)
    assert column(view.metrics(), "step") == [0, 1]
    assert cli("verify", "--store", s3.url).status == 0


def test_a_question_fetches_only_what_it_needs_and_only_once(cli, s3):
    record_all_kinds()
    cli("sync", s3.url)

    def fetched_by(*command):
        s3.asked("GET")
        assert cli(*command, "--store", s3.url).status == 0
        keys = set(s3.asked("GET")) - {"store.json"}
        return {"/".join(key.split("/")[1:3]) if key[0] == "r" else "object" for key in keys}

    assert fetched_by("metrics", "tune") == {"tune/events", "tune/run.json", "tune/metrics"}
    listed = fetched_by("runs")
    points = {each for each in listed if not each.endswith(("events", "run.json", "heartbeats"))}
    assert points == {"killed/journal"}  # to diagnose the one run that did not finish
    assert fetched_by("sql", "FROM texts WHERE run_id = 'train'") == {"train/texts"}
    assert fetched_by("get", "train", "model.pt", "-o", "-") == {"object"}
    assert fetched_by("runs") == fetched_by("metrics", "tune") == set()
    assert fetched_by("get", "train", "model.pt", "-o", "-") == set()


def test_an_open_store_and_its_views_see_later_syncs(cli, s3):
    save("first")
    cli("sync", s3.url)
    store = provtrack.open_store(s3.url)
    (view,) = store.runs()
    assert view.artifact_path("model.pt").read_bytes() == b"weights"
    save("second")
    save("first", b"better", resume="allow")
    cli("tag", "first", "best")
    cli("sync", s3.url)
    assert [each.id for each in store.runs()] == ["first", "second"]
    wait_until(lambda: view.tags == ["best"])
    assert (view.attempts, view.artifact_path("model.pt").read_bytes()) == (2, b"better")
    s3.files.delete_dir(s3.path("runs/second"))
    assert store.runs() == [view]


def test_a_store_and_a_view_can_be_sent_to_another_machine(cli, s3, tmp_path):
    save("first")
    cli("sync", s3.url)
    store = provtrack.open_store(s3.url)
    Path("sent").write_bytes(pickle.dumps((store, store.run("first"))))
    source = """
        import pickle
        store, view = pickle.load(open("sent", "rb"))
        print(view.metrics().num_rows, store.runs() == [view], store)
    """
    done = run_script(source, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "elsewhere")})
    assert done.stdout == f"1 True Store('{s3.url}')\n"


def test_the_cache_is_private_and_holds_only_the_keys_of_a_store(cli, s3, tmp_path):
    (cache := tmp_path / "cache" / "provtrack" / "s3").mkdir(0o755, parents=True)
    save("first")
    cli("sync", s3.url)
    for key in ("runs/first/events/.hidden", "runs/first/notes.txt", "runs/README", "other/x"):
        s3.put(key, b"not a record")
    assert provtrack.open_store(s3.url).run("latest").describe()["damage"] == []
    assert cache.stat().st_mode & 0o777 == 0o700
    assert not {".hidden", "notes.txt", "README", "x"} & {path.name for path in cache.rglob("*")}


def test_damage_in_the_bucket_is_found(cli, s3):
    save("first")
    cli("sync", s3.url)
    (table,) = (key for key in s3.sizes() if "/metrics/" in key)
    s3.put(table, b"rubbish")
    assert "does not match its digest" in cli("metrics", "first", "--store", s3.url).err
    assert cli("verify", "--store", s3.url).status == 1
    cli("sync", s3.url)
    assert cli("verify", "--store", s3.url).status == 0


def test_a_lost_connection_is_an_error_and_never_a_partial_answer(cli, s3):
    save("first")
    cli("sync", s3.url)
    s3.relay.before = lambda method, key: "/metrics/" in key
    assert "cannot be reached" in cli("sql", "FROM metrics", "--store", s3.url).refusal
    s3.relay.before = lambda method, key: False
    assert len(cli("sql", "FROM metrics", "--store", s3.url, "--json").json) == 1


def test_the_viewer_learns_of_later_syncs(cli, s3):
    save("first")
    cli("sync", s3.url)
    source = StoreSource(provtrack.open_store(s3.url))
    runs, run = source.stamp(), source.run("first").stamp
    assert source.stamp() == runs
    save("first", resume="allow")
    cli("sync", s3.url)
    assert (source.stamp() != runs, source.run("first", afresh=True).stamp != run) == (True, True)


def test_only_refresh_and_fetch_reach_the_bucket(cli, s3):
    save("first")
    cli("sync", s3.url)
    store = open_bucket(s3.url)
    s3.relay.requests.clear()
    run = store.run("first")
    named = [store.runs, store.objects, store.object("0" * 64), run.events, run.provenance]
    assert (all(map(os.fspath, named)), run.root.exists(), s3.relay.requests) == (True, False, [])
    run.refresh()
    assert run.provenance.stat().st_size > 0
    assert "runs/first/provenance.json" not in s3.asked("GET")
    assert b"activity" in run.fetch(run.provenance).read_bytes()
    assert s3.asked("GET") == ["runs/first/provenance.json"]


def test_a_bucket_is_read_without_locks_user_ids_or_file_modes(cli, s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.delattr(os, "geteuid")
    monkeypatch.setattr("provtrack._storage.s3.placeholders.HAS_FILE_MODES", False)
    save("first")
    cli("sync", s3.url)
    view = provtrack.open_store(s3.url).run("first")
    assert column(view.metrics()) == [0]
    assert view.artifact_path("model.pt").read_bytes() == b"weights"
