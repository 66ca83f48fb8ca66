"""Several users share a store whatever their umask, and a private store stays private."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import provtrack
from tests.support import rows

GROUP = 5000
WORK = """
import pathlib, sys, provtrack
who = sys.argv[1]
pathlib.Path(who).write_text(who)
options = dict(run_id="ours", resume="allow", store="shared", system_interval=None)
with provtrack.start_run(**options) as run:
    run.log({who: 1.0})
    run.log_artifact(who)
store = provtrack.open_store("shared")
if who == "second":
    assert store.run("ours").artifact_path("first").read_text() == "first"
    store.run("ours").tag("seen")
    store.remove("scratch")
    assert store.gc(now=True).purged
else:
    pathlib.Path("scratch").write_text("scratch")
    with provtrack.start_run(run_id="scratch", store="shared", system_interval=None) as run:
        run.log_artifact("scratch")
store.sync("backup")
"""


@pytest.fixture
def umask():
    before = os.umask(0o077)
    yield os.umask
    os.umask(before)


def use_everything(path):
    Path("out").mkdir()
    Path("out/model.pt").write_text("weights")
    Path("log.csv").write_text("step,loss\n0,0.5\n1,0.25\n")
    with provtrack.start_run(store=path, system_interval=None) as run:
        run.log({"loss": 0.5})
        run.log_artifact("out")
    store = provtrack.open_store(path)
    store.run(run.id).tag("best")
    store.import_logs("log.csv")
    store.run(run.id).artifact_path("out")


def access_of_others(path):
    """The group's and everyone's bits, of the folders and of the files that are not empty."""
    found = {"folders": set(), "files": set()}
    for each in path.rglob("*"):
        if each.is_dir() or each.stat().st_size:
            found["folders" if each.is_dir() else "files"].add(each.stat().st_mode & 0o077)
    return found


@pytest.mark.parametrize(
    ("mode", "folders", "files"),
    [(0o2775, 0o070, 0o040), (0o777, 0o077, 0o044), (0o2750, 0o050, 0o040), (0o755, 0, 0)],
    ids=["a group's", "everyone's", "for a group to read", "not shared"],
)
def test_what_is_made_in_a_store_follows_its_folder(store, umask, mode, folders, files):
    store.mkdir()
    store.chmod(mode)
    use_everything(store)
    assert access_of_others(store) == {"folders": {folders}, "files": {files}}


@pytest.mark.parametrize(("mask", "mode"), [(0o022, 0o775), (0o077, 0o700)])
def test_a_store_made_in_a_groups_folder_is_the_groups_unless_hidden(store, umask, mask, mode):
    store.parent.chmod(0o2775)
    umask(mask)
    provtrack.start_run(system_interval=None).end()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in (store, store / "runs")} == {mode}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("setpriv") or os.geteuid(), reason="needs root and setpriv")
def test_a_second_user_resumes_tags_removes_and_syncs_the_work_of_the_first():
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o777)
        for store in top / "shared", top / "backup":
            store.mkdir()
            os.chown(store, 0, GROUP)
            store.chmod(0o770)

        def run_as(user, *words):
            ids = [f"--reuid={user}", f"--regid={user}", f"--groups={GROUP}"]
            command = ["setpriv", *ids, sys.executable, "-B", "-c", *words]
            return subprocess.run(command, cwd=top, umask=0o077, capture_output=True, text=True)

        if run_as(5001, "import provtrack").returncode:
            pytest.skip("other users cannot read this environment")
        for user, who in (5001, "first"), (5002, "second"):
            done = run_as(user, WORK, who)
            assert (done.returncode, done.stderr) == (0, "")
        view = provtrack.open_store(top / "backup").run("ours")
        assert rows(view.artifacts(), "name", "stored") == [("first", True), ("second", True)]
        assert view.tags == ["seen"]
