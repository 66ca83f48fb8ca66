import os
import subprocess
import warnings
from pathlib import Path

import pytest

import provtrack


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with one run, in whose folder `a/b` the test works."""
    project = tmp_path / "project"
    (project / "a/b").mkdir(parents=True)
    monkeypatch.delenv("PROVTRACK_STORE")
    provtrack.start_run(run_id="r", store=project / "provruns", system_interval=None).end()
    monkeypatch.chdir(project / "a/b")
    return project


def assert_none_is_found():
    with pytest.raises(provtrack.StoreError, match="no provtrack store"):
        provtrack.open_store()


def test_the_store_is_found_from_a_subfolder_and_named(project, cli, monkeypatch):
    (project / ".git").mkdir()
    assert provtrack.open_store().path == project / "provruns"
    for argv in (["runs"], ["tag", "r", "good"], ["compact"]):
        result = cli(*argv)
        assert (result.status, result.err) == (
            0,
            f"provtrack: using the store {project}/provruns\n",
        )
    assert os.listdir() == []
    with pytest.raises(provtrack.StoreError):
        provtrack.open_store(search_parents=False)
    monkeypatch.chdir(project)
    assert cli("runs").err == ""


def test_the_nearest_store_wins(project):
    provtrack.open_store(project / "a/provruns", create=True)
    assert provtrack.open_store().path == project / "a/provruns"


@pytest.mark.parametrize("folder", ["a", "a/b"])
def test_the_search_ends_at_the_root_of_a_repository(project, folder):
    (project / folder / ".git").write_text("gitdir: elsewhere")
    assert_none_is_found()


@pytest.mark.parametrize("variable", ["HOME", "TMPDIR"])
@pytest.mark.parametrize("folder", [".", "a"])
def test_a_folder_of_many_projects_is_not_searched(project, monkeypatch, variable, folder):
    monkeypatch.setenv(variable, str(project / folder))
    assert_none_is_found()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
@pytest.mark.parametrize("folder", [".", "a", "provruns"])
def test_another_users_folder_is_searched_only_from_within_theirs(project, folder):
    os.chown(project / folder, 4321, -1)
    assert_none_is_found()
    os.chown(".", 4321, -1)
    assert provtrack.open_store().path == project / "provruns"


def test_a_store_that_is_named_is_never_looked_for_elsewhere(project, cli, monkeypatch):
    assert "no provtrack store" in cli("runs", "--store", "provruns").refusal
    monkeypatch.setenv("PROVTRACK_STORE", "provruns")
    assert_none_is_found()


def test_recording_stays_in_its_folder_and_warns_once(project):
    with warnings.catch_warnings(record=True, action="always") as warned:
        for _ in range(2):
            provtrack.start_run(system_interval=None).end()
    (message,) = (str(each.message) for each in warned)
    assert f"no longer use {project}/provruns" in message
    assert provtrack.open_store().path == project / "a/b/provruns"


def git_status():
    command = ["git", "status", "--porcelain", "--untracked-files=all"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_new_store_ignores_itself_in_git(store):
    subprocess.run(["git", "init", "--quiet"], check=True)
    provtrack.start_run(system_interval=None).end()
    Path("empty").mkdir()
    assert provtrack.open_store().sync("empty").ok
    assert git_status() == ""
    assert provtrack.open_store("empty").verify().findings == []
    (store / ".gitignore").unlink()
    provtrack.start_run(system_interval=None).end()
    assert "store/store.json" in git_status()


def test_a_folder_of_the_users_own_is_not_hidden_from_git(monkeypatch):
    for name in ("results", "work"):
        Path(name).mkdir()
    Path("results/.notes").write_text("mine")
    provtrack.open_store("results", create=True)
    monkeypatch.chdir("work")
    provtrack.open_store(".", create=True)
    assert list(Path("..").rglob(".gitignore")) == []
