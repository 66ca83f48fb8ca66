"""Maintenance from Python, which has every check that the commands have."""

import os
import shutil
from pathlib import Path

import pytest

import provtrack
from provtrack import BadTypeError, BadValueError, NotFoundError, StoreError
from tests.support import latest, run_script


@pytest.fixture
def opened():
    for run_id in ("first", "second"):
        Path("model.pt").write_text(run_id)
        with provtrack.start_run(run_id=run_id, tags=["old"], system_interval=None) as run:
            run.log_artifact("model.pt")
    return provtrack.open_store()


def ids(store):
    return sorted(view.id for view in store.runs())


def test_sync_copies_the_runs_that_are_named_and_prints_nothing(opened, capsys):
    capsys.readouterr()
    result = opened.sync(Path("copy"), "fir")
    assert (result.ok, result.runs, result.destination) == (True, 1, os.path.abspath("copy"))
    assert ids(provtrack.open_store("copy")) == ["first"]
    assert opened.sync("copy").runs == 2
    assert (opened.sync("copy").files, capsys.readouterr()) == (0, ("", ""))


def test_sync_is_not_ok_when_it_leaves_out_a_damaged_file(opened):
    path = opened.run("first").artifact_path("model.pt")
    path.chmod(0o644)
    path.write_text("wrong")
    with pytest.warns(provtrack.ProvtrackWarning, match="does not match its digest"):
        result = opened.sync("copy")
    assert (result.ok, result.damaged) == (False, 1)


def test_sync_checks_its_arguments_before_it_makes_the_destination(opened):
    with pytest.raises(NotFoundError):
        opened.sync("copy", "first", "nope")
    with pytest.raises(BadTypeError, match="destination must be a path"):
        opened.sync(None)
    with pytest.raises(BadValueError, match="inside it"):
        opened.sync(opened.path / "copy")
    assert not Path("copy").exists()


def test_compact_counts_the_segments_of_a_killed_run():
    code = "import os, provtrack; r = provtrack.start_run(); r.log({'x': 1}); r.flush()"
    run_script(f"{code}; os.kill(os.getpid(), 9)", code=-9)
    result = provtrack.open_store().compact()
    assert (result.runs, result.compacted, result.left) == (1, 1, 0)


def test_remove_takes_all_that_are_named_or_none(opened):
    with pytest.raises(BadValueError, match="nothing was removed"):
        opened.remove()
    with pytest.raises(NotFoundError):
        opened.remove("first", "nope")
    with provtrack.start_run(run_id="live"), pytest.raises(provtrack.RunStateError):
        opened.remove("first", "live", force=True)
    assert ids(opened) == ["first", "live", "second"]
    assert opened.remove("sec", "second", "live") == ["second", "live"]
    assert opened.gc(dry_run=True).trashed == 1
    assert opened.gc(now=True).purged_bytes == len("second")


def test_damaged_events_stop_gc_unless_it_is_forced(opened):
    os.truncate(next(opened.run("first").path.glob("events/*")), 300)
    with pytest.raises(StoreError, match=r"events of first are damaged.*force=True"):
        opened.gc(now=True)
    assert opened.gc(force=True).trashed == 1


def test_tag_takes_a_lone_string_as_one_tag_and_gives_tags_as_they_were_typed(opened):
    view = latest()
    assert view.tag("o", "caf\udce9", remove="old") == view.tags == ["o", "caf\udce9"]
    assert view.tag(remove=iter(["caf\udce9", "absent"])) == ["o"]
    for add, remove in [([["a"]], ()), ([""], ()), (["a"], 3), (["a"], [None])]:
        with pytest.raises((BadTypeError, BadValueError)):
            view.tag(*add, remove=remove)
    assert view.tags == ["o"]


def test_a_run_that_was_removed_cannot_be_tagged(opened):
    view = opened.run("first")
    opened.remove("first")
    with pytest.raises(NotFoundError, match="no longer"):
        view.tag("late")
    assert not view.path.exists()


def test_the_mirror_of_a_bucket_cannot_be_changed_through_its_path(opened):
    path = Path("cache/provtrack/s3/lab-runs-0123456789ab")
    shutil.copytree(opened.path, path, ignore=shutil.ignore_patterns("store.json"))
    mirror = provtrack.open_store(path)
    changes = [mirror.gc, mirror.compact, lambda: mirror.remove("first"), lambda: opened.sync(path)]
    for change in [*changes, lambda: mirror.run("first").tag("new")]:
        with pytest.raises(StoreError, match="in S3"):
            change()
    assert (ids(mirror), mirror.run("first").tags) == (["first", "second"], ["old"])
