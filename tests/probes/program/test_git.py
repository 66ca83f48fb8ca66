import os
import subprocess
import time

import pytest

from provtrack._probes.program import git as git_probe
from provtrack._probes.program.git import MAX_DIFF_BYTES, Checkout, read_checkout


def git(directory, *arguments, stdin=None):
    done = subprocess.run(
        ["git", *arguments], cwd=directory, input=stdin, capture_output=True, check=True
    )
    return done.stdout.decode().strip()


@pytest.fixture(autouse=True)
def own_git_settings(tmp_path, monkeypatch):
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "project"
    (root / "src").mkdir(parents=True)
    (root / "src/train.py").write_text("a = 1\n\nb = 2\nc = 3\n")
    (root / "weights.bin").write_bytes(b"\0\1\2")
    git(root, "init", "--initial-branch=feature/x")
    git(root, "add", ".")
    git(root, "commit", "-m", "First")
    return root


def test_a_clean_checkout_is_described_from_any_directory_in_it(repository):
    git(repository, "remote", "add", "fork", "https://example.org/fork.git")
    git(repository, "remote", "add", "origin", "https://example.org/origin.git")
    (repository / "untracked.txt").touch()
    assert read_checkout(repository / "src") == Checkout(
        root=str(repository),
        commit=git(repository, "rev-parse", "HEAD"),
        branch="feature/x",
        remote="https://example.org/origin.git",
        dirty=False,
        diff=None,
    )


def test_there_is_no_checkout_without_a_repository_or_without_git(repository, monkeypatch):
    assert read_checkout(repository.parent) is None
    assert read_checkout(repository / "missing") is None
    monkeypatch.setenv("PATH", "")
    assert read_checkout(repository) is None


def test_a_detached_head_has_no_branch(repository):
    git(repository, "checkout", "--detach")
    assert read_checkout(repository).branch is None


def test_a_new_repository_has_no_commit(tmp_path):
    git(tmp_path, "init", "--initial-branch=main")
    assert read_checkout(tmp_path) == Checkout(str(tmp_path), None, "main", None, True, None)


def test_the_diff_applies_whatever_the_users_settings(repository, tmp_path, monkeypatch):
    git(tmp_path, "clone", str(repository), "copy")
    for setting in (
        "color.ui=always",
        "diff.noprefix=true",
        "diff.external=false",
        "diff.context=0",
        "diff.relative=true",
        "diff.shout.textconv=rev",
    ):
        git(repository, "config", *setting.split("="))
    monkeypatch.setenv("GIT_DIFF_OPTS", "--unified=0")
    (repository / ".git/info/attributes").write_text("*.py diff=shout\n")
    changes = {
        "src/train.py": b"a = 1\n\nb = 'caf\xe9'\nc = 3\n",
        "weights.bin": b"\0\3",
        os.fsdecode(b"new \xff.txt"): b"staged\n",
    }
    for name, data in changes.items():
        (repository / name).write_bytes(data)
    git(repository, "add", "new *")

    checkout = read_checkout(repository / "src")

    assert checkout.dirty
    git(tmp_path / "copy", "apply", stdin=checkout.diff)
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in changes} == changes


def test_reading_writes_nothing_even_when_the_index_is_stale(repository):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in repository.rglob("*")}

    os.utime(repository / "src/train.py", (1, 1))
    os.utime(repository / "weights.bin", (1, 1))
    before = snapshot()
    assert not read_checkout(repository).dirty
    assert snapshot() == before


def test_a_huge_diff_is_dropped_and_the_checkout_stays_dirty(repository):
    (repository / "src/train.py").write_bytes((b"x" * 1023 + b"\n") * (MAX_DIFF_BYTES // 1024))
    checkout = read_checkout(repository)
    assert (checkout.dirty, checkout.diff, checkout.problem) == (True, None, "they are over 8 MiB")


def test_a_git_that_hangs_is_given_up_on(repository, monkeypatch):
    # Opening a named pipe blocks, as a dead network mount would.
    os.mkfifo(repository / "stuck")
    git(repository, "config", "include.path", str(repository / "stuck"))
    monkeypatch.setattr(git_probe, "_TIMEOUT_S", 0.2)
    started = time.monotonic()
    assert read_checkout(repository) is None
    assert time.monotonic() - started < 5
