"""A packed run has few files, and is in every other way the run that it was."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import pytest

import provtrack
from provtrack._format import packs
from provtrack._format.events import Noted
from provtrack._format.paths import StorePaths
from provtrack._maintenance import packing
from provtrack._storage import liveness
from provtrack._storage.catalog import indexes
from provtrack._storage.editor import Editor
from tests.support import ROOT, run_script

RANKS = 4


@pytest.fixture(autouse=True)
def _few_files_are_many(monkeypatch):
    monkeypatch.setattr(packing, "MIN_FILES", 0)
    monkeypatch.setattr(packing, "_QUIET_S", -1)


def train(store, first_step, ranks=RANKS):
    options = {"store": store, "run_id": "job", "resume": "allow", "world_size": ranks}
    with contextlib.ExitStack() as stack:
        for rank in range(ranks):
            run = provtrack.start_run(**options, rank=rank, system_interval=None, activate=False)
            stack.enter_context(run)
            run.rewind(first_step)
            for step in range(first_step, first_step + 5):
                with run.phase("step", step=step):
                    run.log({"loss": rank + 1 / (step + 1), "note": f"at {step}"}, step=step)
            if rank == 0:
                Path("model.pt").write_text(f"weights of {first_step}")
                run.log_artifact("model.pt", kind="checkpoint", step=first_step)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    store = tmp_path_factory.mktemp("template") / "store"
    with contextlib.chdir(store.parent):
        for first_step in (0, 3):
            train(store, first_step)
    return store


@pytest.fixture
def loose(template, store):
    shutil.copytree(template, store)
    return provtrack.open_store(store)


@pytest.fixture
def packed(loose):
    assert loose.compact().packed == 2 * RANKS * 4
    return loose


def answers(store):
    with warnings.catch_warnings():
        warnings.simplefilter("error", provtrack.ProvtrackWarning)
        view = provtrack.open_store(store).run("job")
        checked = view.verify(store_only=True)
        assert checked.ok
        assert checked.digest
        tables = [view.metrics(history="all"), view.texts(), view.phases(), view.artifacts()]
        return checked.digest, view.describe(), view.summary("loss"), tables


def files_of(store):
    return [path for path in (store / "runs/job").rglob("*") if path.is_file()]


def format_of(store):
    return json.loads((store / "store.json").read_bytes())["format"]


def test_a_packed_run_has_four_files_and_the_same_digest_and_answers(packed, template, store):
    assert sorted(path.suffix for path in files_of(store)) == [".json"] * 3 + [".zip"]
    assert answers(store) == answers(template)
    assert (format_of(store), format_of(template)) == (2, 1)
    query = "select count(*) as n, sum(value) as total from metrics"
    assert packed.sql(query) == provtrack.open_store(template).sql(query)
    assert packed.du().files_bytes == provtrack.open_store(template).du().files_bytes
    assert packed.compact().packed == 0


def test_a_small_run_stays_loose_and_so_does_any_with_no_pack(loose, store, cli, monkeypatch):
    assert cli("compact", "--no-pack", "--json").json["packed"] == 0
    monkeypatch.setattr(packing, "MIN_FILES", 100)
    assert (loose.compact().packed, format_of(store)) == (0, 1)


def test_unzip_gives_the_files_back_as_they_were(packed, template, store):
    (pack,) = (store / "runs/job/packs").iterdir()
    with zipfile.ZipFile(pack) as archive:
        for name in archive.namelist():
            assert archive.read(name) == (template / "runs/job" / name).read_bytes()
        archive.extractall(store / "runs/job")
    assert answers(store) == answers(template)
    pack.unlink()
    assert answers(store) == answers(template)


def test_a_copy_that_lost_its_empty_folders_and_its_marker_is_whole(packed, template, store):
    for folder in (store / "runs/job").iterdir():
        with contextlib.suppress(OSError):
            folder.rmdir()
    (store / "store.json").unlink()
    assert answers(store) == answers(template)
    provtrack.start_run(system_interval=None).end()
    assert format_of(store) == 2


def test_a_packed_run_is_resumed_edited_and_packed_again_into_one(packed, store, monkeypatch):
    monkeypatch.setattr(indexes, "_MIN_RUNS_WORTH_SAVING", 0)
    monkeypatch.setattr(packing, "_EDITOR_QUIET_S", -1)
    (view,) = packed.runs()
    assert view.attempts == 2
    train(store, 6)
    view.tag("kept")
    before = answers(store)
    packed.compact()
    assert (len(files_of(store)), answers(store)) == (4, before)
    assert [(each.attempts, each.tags) for each in (view, *packed.runs())] == [(3, ["kept"])] * 2
    assert view.metrics("loss", rank=0)["step"].to_pylist() == list(range(11))


def test_a_pack_that_a_killed_merge_left_behind_is_deleted(packed, store):
    (first,) = (store / "runs/job/packs").iterdir()
    data = first.read_bytes()
    train(store, 6)
    packed.compact()
    expected = answers(store)
    first.write_bytes(data)
    packed.compact()
    assert (first.exists(), answers(store)) == (False, expected)


def test_gc_keeps_what_packed_events_need_and_prune_frees_the_rest(packed):
    assert packed.gc(now=True).trashed == 0
    packed.prune("job", keep_last=1)
    view = packed.run("job")
    assert view.artifacts(history="all")["pruned"].to_pylist() == [True, False]
    assert view.artifact_path("model.pt", in_store=True).read_text() == "weights of 3"
    assert view.verify(store_only=True).ok


def test_a_live_attempt_stays_loose_beside_the_packed_ones(loose, store):
    with provtrack.start_run(run_id="job", resume="must", system_interval=None) as run:
        run.log({"loss": 0.25}, step=8)
        run.flush()
        assert loose.compact().packed == 2 * RANKS * 4
        run.log({"loss": 0.125}, step=9)
    assert loose.run("job").metrics("loss")["value"].to_pylist()[-2:] == [0.25, 0.125]
    assert loose.run("job").verify().ok


def test_a_writer_that_may_still_add_to_its_events_stays_loose(loose, store, monkeypatch):
    monkeypatch.setattr(packing, "_QUIET_S", 600)
    loose.run("job").tag("recent")
    loose.compact()
    assert len(os.listdir(store / "runs/job/events")) == packing._LAST_TO_END + 1


def test_an_editor_that_was_packed_during_a_pause_hides_no_event(loose, store, monkeypatch):
    monkeypatch.setattr(packing, "_EDITOR_QUIET_S", -1)
    editor = Editor(StorePaths(store).run("job"))
    editor.emit(Noted(revision=1, text="first"))
    loose.compact()
    editor.emit(Noted(revision=2, text="second"))
    assert [note.text for note in loose.run("job").notes] == ["first", "second"]


def test_sync_carries_a_packed_run_both_ways(packed, template, store, tmp_path):
    copy = tmp_path / "copy"
    assert packed.sync(copy).ok
    assert (format_of(copy), len(files_of(copy)), answers(copy)) == (2, 4, answers(template))
    assert packed.sync(copy).files == provtrack.open_store(template).sync(copy).files == 0

    train(copy, 6)
    provtrack.open_store(copy).compact()
    assert provtrack.open_store(copy).sync(store).ok
    assert (len(files_of(store)), answers(store)) == (4, answers(copy))


def test_damage_to_a_packed_table_is_named_and_not_synced(packed, store, tmp_path):
    name, member = min(packs.contents(store / "runs/job")["metrics"].items())
    data = bytearray(Path(member.pack).read_bytes())
    data[member.header_offset + 150] ^= 0x55
    Path(member.pack).write_bytes(data)
    assert f"metrics/{name}" in str(packed.run("job").verify(store_only=True).runs[0].findings)
    with pytest.warns(provtrack.ProvtrackWarning, match="does not match its digest"):
        assert packed.sync(tmp_path / "copy").damaged == 1


@pytest.mark.parametrize("harm", ["cut", "renamed"])
def test_a_pack_with_a_damaged_index_never_passes_for_empty(packed, store, harm):
    (pack,) = (store / "runs/job/packs").iterdir()
    data = pack.read_bytes()
    head, _, tail = data.rpartition(b"events/g")
    pack.write_bytes(data[:-100] if harm == "cut" else head + b"events/h" + tail)
    for call in (lambda: packed.run("job"), lambda: packed.gc(now=True, force=True)):
        with pytest.raises(provtrack.StoreError, match=f"{pack.name} is damaged. Restore"):
            call()
    assert not packed.verify().ok


@pytest.mark.parametrize("lost", ["first", "last", "all"])
def test_a_lost_pack_stays_damage_until_a_sync_brings_it_back(
    loose, store, tmp_path, monkeypatch, lost
):
    monkeypatch.setattr(packing, "_MIN_PACK_BYTES", 20_000)
    monkeypatch.setattr(packing, "_MAX_FULL_PACKS", 1000)
    loose.compact()
    expected, intact = answers(store), shutil.copytree(store, tmp_path / "intact")
    found = sorted((store / "runs/job/packs").iterdir())
    assert len(found) > 2
    gone = {"first": found[:1], "last": found[-1:], "all": found}[lost]
    for pack in gone:
        pack.unlink()
    if lost != "all":
        with pytest.warns(provtrack.ProvtrackWarning, match=f"{gone[0].name} is missing"):
            provtrack.open_store(store).run("job").summary("loss")
        with pytest.warns(provtrack.ProvtrackWarning, match=f"{gone[0].name} is missing"):
            assert not loose.sync(tmp_path / "copy").ok
    loose.compact()
    assert f"packs/{gone[0].name}" in [each.path for each in loose.verify().runs[0].findings]
    with pytest.raises(provtrack.StoreError, match="The events of job are damaged"):
        loose.gc(now=True)
    assert provtrack.open_store(intact).sync(store).ok
    assert answers(store) == expected


def test_a_damaged_list_of_packs_is_named_and_can_be_deleted(packed, template, store):
    (store / "runs/job/packed.json").write_text("[1")
    assert [each.path for each in packed.verify().runs[0].findings] == ["packed.json"]
    (store / "runs/job/packed.json").unlink()
    packed.compact()
    assert (len(files_of(store)), answers(store)) == (4, answers(template))


def test_a_large_run_gets_several_packs_whose_long_tables_are_read_in_part(store, monkeypatch):
    monkeypatch.setattr(packing, "_MIN_PACK_BYTES", 1)
    choose = random.Random(0)
    for attempt in range(2):
        with provtrack.start_run(run_id="job", resume="allow", system_interval=None) as run:
            for step in range(9000 * attempt, 9000 * (attempt + 1)):
                run.log({name: choose.random() for name in "abcdefghijklmnop"}, step=step)
    opened = provtrack.open_store()
    before = opened.run("job").metrics("c"), opened.run("job").verify().digest
    opened.compact()
    assert len(packs.pack_names(store / "runs/job")) == 2
    assert (opened.run("job").metrics("c"), opened.run("job").verify().digest) == before


@pytest.mark.slow
def test_a_rank_killed_on_another_host_is_packed_only_by_force(store, monkeypatch):
    script = """
        import os, provtrack
        run = provtrack.start_run(run_id="job", system_interval=None)
        run.log({"loss": 1.5})
        run.flush()
        os.kill(os.getpid(), 9)
    """
    run_script(script, code=-9)
    monkeypatch.setattr(liveness, "_pid_space", lambda: "another host")
    monkeypatch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", -1)
    opened = provtrack.open_store()
    assert (opened.compact().packed, opened.compact().left) == (0, 1)
    assert opened.compact(force=True).left == 0
    view = opened.run("job")
    assert (len(files_of(store)), view.status, view.summary("loss").last) == (4, "crashed", 1.5)


@pytest.mark.slow
def test_the_release_refuses_a_packed_store_by_name(packed, store, tmp_path):
    command = ["git", "-C", ROOT, "archive", "be8504c", "provtrack"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("This checkout lacks the release's commit.")
    subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
    for arguments in (["runs"], ["gc", "--now"]):
        command = [sys.executable, "-m", "provtrack", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "is in store format 2" in done.stderr) == (2, True)


# Packs each store that it is told of in a child, which it kills just before its n-th change.
VICTIMS = """
import itertools, os, sys, time, provtrack, provtrack._api.maintenance
from provtrack._maintenance import packing
packing.MIN_FILES, packing._QUIET_S = 0, -1

def die_at(last):
    changes = itertools.count()
    def hook(event, arguments):
        if event in ("os.rename", "os.remove") or (event == "open" and ".tmp" in str(arguments[0])):
            time.sleep(0.002)  # so that the reader sees more of the states in between
            if next(changes) == last:
                os.kill(os.getpid(), 9)
    sys.addaudithook(hook)

for line in sys.stdin:
    store, last = line.rsplit(maxsplit=1)
    child = os.fork()
    if child == 0:
        die_at(int(last))
        provtrack.open_store(store).compact()
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(store + ".tmp", "w") as file:
        file.write(str(status))
    os.rename(store + ".tmp", store + ".status")
"""


@pytest.mark.slow
@pytest.mark.parametrize("n_kills", [12, pytest.param(150, marks=pytest.mark.long)])
def test_packing_may_be_killed_at_any_point_beside_a_reader(packed, store, tmp_path, n_kills):
    train(store, 6)  # so that an earlier pack is merged too
    expected, choose, statuses = answers(store), random.Random(0), []
    command = [sys.executable, "-c", VICTIMS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as victims:
        for number in range(n_kills):
            copy, status = tmp_path / str(number), tmp_path / f"{number}.status"
            shutil.copytree(store, copy)
            print(copy, choose.randrange(60), file=victims.stdin, flush=True)
            view, deadline = provtrack.open_store(copy).run("job"), time.monotonic() + 60
            while not status.exists() and time.monotonic() < deadline:
                assert view.metrics(history="all") == expected[-1][0]
            statuses.append(int(status.read_text()))
            assert answers(copy) == expected
            provtrack.open_store(copy).compact()
            assert (len(files_of(copy)), answers(copy)) == (4, expected)
    assert -signal.SIGKILL in statuses
    assert set(statuses) <= {0, -signal.SIGKILL}
