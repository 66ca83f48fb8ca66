"""Large files are read no more often than they must be, and their digests are always true."""

import hashlib
import mmap
import os
import pty
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import provtrack
from provtrack._probes import filesystems
from provtrack._recorder.disk import artifacts, digest_cache, hashing, objects, texts
from tests.recorder.test_bad_disks import EXT4, on_a_disk
from tests.support import column, latest, rows, run_script, wait_until, write_script

SIZE = (9 << 20) + 123
DATA = random.Random(0).randbytes(SIZE)
OTHER = DATA[:5_000_000] + b"other" + DATA[5_000_005:]
SECRET = "hf_" + "aB3dE9xQ1z" * 3
# Files of this size are then worth waiting for, as those of 100 MB and more always are.
PATIENT = """
from provtrack._recorder.disk import digest_cache
digest_cache._PATIENCE_BYTES_PER_S = 1e5
"""


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def write(path, data=DATA):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def overwrite_with_the_same_times(path, data=OTHER):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def record(call, path):
    """Make the call in a new run. Return the digest, and how many times `SIZE` it hashed."""
    sizes = []

    def result(self, real=hashing.Digester.result):
        sizes.append(real(self)[1])
        return real(self)

    with provtrack.start_run(system_interval=None) as run, pytest.MonkeyPatch.context() as patch:
        patch.setattr(hashing.Digester, "result", result)
        getattr(run, call)(path)
    (digest,) = column(provtrack.open_store().run(run.id).artifacts(), "sha256")
    return digest, round(sum(sizes) / SIZE)


def entries(store):
    return sorted((store / "cache" / "digests").glob("*"))


@pytest.fixture
def cached(monkeypatch):
    """Has the tests' files remembered, however small and young they are."""
    with open(write("probe", b""), "rb") as file:
        if filesystems.filesystem_of(file.fileno()) is None:
            pytest.skip("the temporary folder's filesystem keeps no true change times")
    monkeypatch.setattr(digest_cache, "_PATIENCE_BYTES_PER_S", 1e5)
    monkeypatch.setattr(digest_cache, "_TIMEOUT_S", 60)
    monkeypatch.setattr(texts, "_absent_secrets", {})


CALLS = ["use_artifact", "log_artifact"]


@pytest.mark.parametrize("call", CALLS)
def test_a_file_is_hashed_once_and_in_later_runs_not_at_all(call, cached):
    write("a.pt")
    assert [record(call, "a.pt") for _ in range(2)] == [(sha256(DATA), 1), (sha256(DATA), 0)]
    assert record("use_artifact", "a.pt") == (sha256(DATA), 0)
    assert record("log_artifact", "a.pt") == (sha256(DATA), int(call == "use_artifact"))
    assert latest().artifact_path("a.pt").read_bytes() == DATA


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("change", ["in place", "removed and made again"])
def test_a_change_that_keeps_the_size_and_the_time_is_seen(call, change, cached):
    before = write("a.pt").stat()
    record(call, "a.pt")
    if change == "in place":
        overwrite_with_the_same_times("a.pt")
    else:  # which on ext4 gives the same inode
        os.remove("a.pt")
        os.utime(write("a.pt", OTHER), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert record(call, "a.pt")[0] == sha256(OTHER)


@pytest.mark.parametrize("call", CALLS)
def test_a_write_through_a_memory_map_is_seen(call, cached):
    with open(write("a.pt"), "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = DATA
        assert record(call, "a.pt")[0] == sha256(DATA)
        memory[:] = OTHER  # the pages are dirty already, so this sets no time
    assert record(call, "a.pt")[0] == sha256(OTHER)


@pytest.mark.parametrize("call", CALLS)
def test_a_file_that_changes_as_it_is_read_is_not_remembered(call, cached, store, monkeypatch):
    real = hashing.Digester.add

    def add(self, block):
        monkeypatch.setattr(hashing.Digester, "add", real)
        overwrite_with_the_same_times("a.pt", DATA[::-1])
        real(self, block)

    write("a.pt")
    monkeypatch.setattr(hashing.Digester, "add", add)
    record(call, "a.pt")
    assert entries(store) == []
    assert provtrack.open_store().verify(store_only=True).ok


def test_a_young_file_too_small_to_wait_for_is_remembered_only_once_it_is_old(cached, monkeypatch):
    monkeypatch.setattr(digest_cache, "_PATIENCE_BYTES_PER_S", 5e9)
    write("a.pt")
    assert [record("use_artifact", "a.pt")[1] for _ in range(2)] == [1, 1]
    monkeypatch.setattr(digest_cache, "_SETTLED_AGE_S", 0)
    assert [record("use_artifact", "a.pt")[1] for _ in range(2)] == [1, 0]


def test_the_same_inode_and_times_on_another_host_are_another_file(cached, monkeypatch):
    record("use_artifact", write("a.pt"))
    other = filesystems.Filesystem("another boot", has_whole_seconds=False)
    monkeypatch.setattr(digest_cache, "filesystem_of", lambda descriptor: other)
    assert record("use_artifact", "a.pt")[1] == 1


def test_a_damaged_entry_is_ignored_and_written_anew(cached, store):
    record("use_artifact", write("a.pt"))
    (entry,) = entries(store)
    whole = entry.read_bytes()
    wrong = whole.replace(sha256(DATA).encode(), sha256(OTHER).encode())
    for damaged in (wrong, whole[:-9], b"", bytes(len(whole))):
        entry.write_bytes(damaged)
        assert record("use_artifact", "a.pt") == (sha256(DATA), 1)
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_changes_no_answer(cached, store):
    write(store / "cache", b"not a folder")
    write("a.pt")
    assert [record(call, "a.pt") for call in CALLS] == [(sha256(DATA), 1)] * 2


def test_a_cache_that_hangs_does_not_hold_up_the_call(cached, store, monkeypatch):
    record("use_artifact", write("a.pt"))
    (entry,) = entries(store)
    entry.unlink()
    os.mkfifo(entry)
    monkeypatch.setattr(digest_cache, "_TIMEOUT_S", 0.05)
    assert record("use_artifact", "a.pt") == (sha256(DATA), 1)
    entry.write_bytes(b"")  # lets the thread go


def test_verify_hashes_the_file_whatever_the_cache_says(cached, store):
    record("use_artifact", write("a.pt"))
    (entry,) = entries(store)
    overwrite_with_the_same_times("a.pt")
    record("use_artifact", "a.pt")
    body = entry.read_bytes().split(b"\n")[1].replace(sha256(OTHER).encode(), sha256(DATA).encode())
    entry.write_bytes(digest_cache._header(body) + b"\n" + body)
    assert record("use_artifact", "a.pt") == (sha256(DATA), 0)
    assert not latest().verify().ok


def test_only_the_files_of_a_directory_that_changed_are_read_again(cached, store):
    for number in range(20):
        write(f"data/{number:02}", DATA[number::10])
    write("data/large")
    assert [record("use_artifact", "data")[1] for _ in range(2)] == [3, 0]
    for number in range(10):
        overwrite_with_the_same_times(f"data/{number:02}", b"changed")
    listing = subprocess.check_output("sha256sum *", shell=True, cwd="data")
    assert record("use_artifact", "data") == (sha256(listing), 1)
    assert len(entries(store)) == 2


@pytest.mark.parametrize("call", CALLS)
def test_the_files_of_a_directory_are_read_at_the_same_time(call, monkeypatch):
    both_are_open = threading.Barrier(2, timeout=60)

    def open_with_the_other(path):
        both_are_open.wait()
        return open(path, "rb")

    def read_content(tree, open_file, *rest, **options):
        return hashing.read_content(tree, open_with_the_other, *rest, **options)

    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(artifacts, "read_content", read_content)
    write("data/a")
    write("data/b", OTHER)
    with provtrack.start_run() as run:
        getattr(run, call)("data")
    listing = f"{sha256(DATA)}  a\n{sha256(OTHER)}  b\n"
    assert column(latest().artifacts(), "sha256") == [sha256(listing.encode())]


def test_one_unreadable_file_leaves_a_directory_without_a_digest_and_no_thread(monkeypatch):
    def digest_file(cache, file, progress):
        if Path(file.name).name == "2":
            raise OSError("a bad sector")
        return hashing.digest_file(cache, file, progress)

    monkeypatch.setattr(artifacts, "digest_file", digest_file)
    for number in range(4):
        write(f"data/{number}")
    with provtrack.start_run() as run, pytest.warns(match="without a digest: a bad sector"):
        run.use_artifact("data")
    assert column(latest().artifacts(), "sha256") == [None]
    helpers = {"provtrack-read", "provtrack-sha256"}
    wait_until(lambda: not helpers & {thread.name for thread in threading.enumerate()})


def test_a_rank_stops_hashing_once_another_has_the_digest(cached, monkeypatch):
    real = hashing.Digester.add

    def add(self, block):
        monkeypatch.setattr(hashing.Digester, "add", lambda *_: pytest.fail("it went on"))
        run_script(f"{PATIENT}import provtrack\nprovtrack.start_run().use_artifact('a.pt')")
        real(self, block)

    write("a.pt")
    monkeypatch.setattr(hashing, "_LOOK_AGAIN_S", 0)
    monkeypatch.setattr(hashing.Digester, "add", add)
    assert record("use_artifact", "a.pt")[0] == sha256(DATA)


@pytest.mark.parametrize("when", ["before the call", "once it has been seen"])
@pytest.mark.parametrize("fate", ["trashed", "deleted"])
def test_an_object_that_gc_takes_is_stored_again(fate, when, cached, store, monkeypatch):
    stored = store / "objects" / sha256(DATA)[:2] / sha256(DATA)
    real = objects.Objects.has

    def take():
        (store / "trash").mkdir()
        stored.rename(store / "trash" / stored.name if fate == "trashed" else "elsewhere")

    def has(self, *digest):
        monkeypatch.setattr(objects.Objects, "has", real)
        answer = real(self, *digest)
        take()
        return answer

    record("log_artifact", write("a.pt"))
    if when == "before the call":
        take()
    else:
        monkeypatch.setattr(objects.Objects, "has", has)
    record("log_artifact", "a.pt")
    assert stored.read_bytes() == DATA


def test_a_stored_file_is_still_searched_for_a_secret_that_is_new(cached, monkeypatch):
    write("a.pt", DATA[: (2 << 20) - 9] + SECRET.encode() + DATA[2 << 20 :])  # across two blocks
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef" * 2)
    record("log_artifact", "a.pt")
    with monkeypatch.context() as patch:
        patch.delattr(texts, "read_blocks")  # it is not searched twice for one secret
        assert record("log_artifact", "a.pt")[1] == 0
    monkeypatch.setenv("HF_TOKEN", SECRET)
    for _ in range(2):
        with pytest.warns(match="a.pt holds a secret"):
            record("log_artifact", "a.pt")


ON_A_DISK = f"""
import hashlib, pathlib, random
{PATIENT}
data = random.Random(0).randbytes({SIZE})
path = pathlib.Path("disk/a.pt")
"""
CLONED = """
def used_bytes():
    sh("sync -f disk")
    return shutil.disk_usage("disk").used

digest_cache._PATIENCE_BYTES_PER_S = {patience}
path.write_bytes(data * 2)
with provtrack.start_run() as run:
    before = used_bytes()
    run.log_artifact(path)
    print(used_bytes() - before)
    with open(path, "r+b") as file:
        file.write(bytes(len(data)))
"""
XFS = "truncate -s 300M image && mkfs.xfs -q image && mount -o loop image disk"
BTRFS = "truncate -s 200M image && mkfs.btrfs image >/dev/null && mount -o loop image disk"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mount", "patience"),
    [(XFS, 1e5), (XFS, 1e12), (BTRFS, 1e5)],
    ids=["xfs", "xfs, reading the clone", "btrfs"],
)
def test_a_clone_takes_no_space_and_outlives_a_rewrite(mount, patience):
    done = on_a_disk(mount, ON_A_DISK + CLONED.format(patience=patience))
    assert int(done.stdout) < SIZE / 2
    assert latest().artifact_path("a.pt").read_bytes() == DATA * 2


@pytest.mark.slow
def test_a_file_that_changes_after_its_clone_gets_the_digest_of_the_clone():
    script = """
from provtrack._recorder.disk import objects

def clone_and_change(*arguments, real=objects.clone_range):
    assert real(*arguments)
    with open(path, "r+b") as file:
        file.write(b"changed")
    return True

objects.clone_range = clone_and_change
path.write_bytes(data)
with provtrack.start_run() as run:
    run.log_artifact(path)
"""
    on_a_disk(XFS, ON_A_DISK + script)
    assert rows(latest().artifacts(), "sha256", "stored") == [(sha256(DATA), True)]
    assert latest().artifact_path("a.pt").read_bytes() == DATA


@pytest.mark.slow
@pytest.mark.parametrize(
    "mount",
    [EXT4.replace("-q", "-q -I 128"), "mount -t tmpfs none disk"],
    ids=["times in whole seconds", "tmpfs"],
)
def test_where_times_may_hide_a_change_nothing_is_remembered(mount, store):
    script = """
with provtrack.start_run() as run:
    for first in (b"a", b"b", b"c"):
        path.write_bytes(first + data)
        run.use_artifact(path)
"""
    on_a_disk(mount, ON_A_DISK + script)
    expected = [sha256(first + DATA) for first in (b"a", b"b", b"c")]
    assert column(latest().artifacts(), "sha256") == expected
    assert entries(store) == []


SHOWS_PROGRESS = """
import sys, provtrack
from provtrack._recorder.disk import progress_line

progress_line._DELAY_S = float(sys.argv[1])
with provtrack.start_run() as run:
    run.use_artifact("a\\x1b.pt")
    run.log_artifact("a\\x1b.pt")
    run.log_artifact("a\\x1b.pt", copy=False)
    sys.stderr.close()
    run.use_artifact("a\\x1b.pt")
"""


def on_a_terminal(delay_s, **variables):
    write("a\x1b.pt")
    reading, writing = pty.openpty()
    command = [sys.executable, write_script(SHOWS_PROGRESS), str(delay_s)]
    subprocess.run(command, stderr=writing, check=True, env=os.environ | variables, timeout=180)
    os.write(writing, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(reading, 1 << 16)
    os.close(reading)
    os.close(writing)
    return shown.decode().removesuffix("end")


@pytest.mark.slow
def test_a_terminal_shows_the_progress_of_a_call_and_is_left_clean():
    lines = on_a_terminal(0).split("\r\x1b[K")
    assert [line for line in lines if " 1.0 MiB of" in line] == [
        r"provtrack: hashing 1.0 MiB of 9.0 MiB, 'a\x1b.pt'",
        r"provtrack: copying 1.0 MiB of 9.0 MiB, 'a\x1b.pt'",
    ]
    assert lines[-1] == ""


@pytest.mark.slow
def test_no_progress_is_shown_early_or_by_another_rank_or_in_a_pipe():
    assert on_a_terminal(600) == ""
    second_rank = {"RANK": "1", "WORLD_SIZE": "2", "PROVTRACK_RUN_ID": "job"}
    assert "provtrack: hashing" not in on_a_terminal(0, **second_rank)
    assert run_script(SHOWS_PROGRESS, 0).stderr == ""
