import hashlib
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from provtrack._recorder.disk import artifacts
from tests.support import column, latest, rows, wait_until


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def write(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def files_in(directory):
    found = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in found}


def test_each_save_survives_a_rewrite_in_place_and_a_deletion():
    with provtrack.start_run() as run:
        for step in range(3):
            run.log_artifact(write("last.pt", b"v%d" % step), kind="checkpoint", step=step)
        os.remove("last.pt")
    view = latest()
    assert rows(view.artifacts(), "name", "kind", "role", "sha256", "size_bytes", "step") == [
        ("last.pt", "checkpoint", "output", sha256(b"v%d" % step), 2, step) for step in range(3)
    ]
    assert view.artifact_path("last.pt").read_bytes() == b"v2"
    assert view.artifact_path("last.pt", step=0).read_bytes() == b"v0"
    with pytest.raises(LookupError, match=r"at step 7. Use one of \[2, 1, 0\]"):
        view.artifact_path("last.pt", step=7)
    with pytest.raises(LookupError, match=r"'best.pt'. Use one of \['last.pt'\]"):
        view.artifact_path("best.pt")


def test_equal_content_is_stored_once_and_inputs_and_references_not_at_all(store):
    data = os.urandom(100_000)
    for name in ("a.pt", "b.pt"):
        with provtrack.start_run() as run:
            run.log_artifact(write(name, data))
            run.log_artifact(write("big.pt", b"r" * 100_000), copy=False)
            assert run.use_artifact(str(write("in.pt", b"i" * 100_000))) == "in.pt"
    assert [v for v in files_in(store).values() if len(v) == 100_000] == [data]
    view = latest()
    assert column(view.artifacts(), "stored") == [True, False, False]
    assert view.artifact_path("big.pt") == Path("big.pt").absolute()
    write("big.pt", b"other")
    with pytest.raises(OSError, match=r"big\.pt, which has changed or gone"):
        view.artifact_path("big.pt")


@pytest.mark.slow
def test_a_file_over_the_copy_limit_is_referenced_with_one_warning(monkeypatch):
    monkeypatch.setenv("PROVTRACK_END_TIMEOUT_S", "200")  # however slowly this machine hashes
    with open("huge.pt", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.warns(provtrack.ProvtrackWarning) as caught, provtrack.start_run() as run:  # noqa: PT031
        run.log_artifact("huge.pt")
        run.log_artifact("huge.pt")
    assert ["copy=True" in str(warning.message) for warning in caught] == [True]
    digest = "6d9bfe50425f2dfe4e2ac07efee1f0bc9d567348ad4aed62704ffe6f5884e9a8"
    assert rows(latest().artifacts(), "stored", "sha256") == [(False, digest)] * 2


def test_a_reference_that_changes_before_it_is_hashed_gets_no_digest(monkeypatch):
    rewritten = threading.Event()
    real = artifacts.digest_file
    monkeypatch.setattr(artifacts, "digest_file", lambda *a: rewritten.wait() and real(*a))
    with pytest.warns(match="ref.pt changed"), provtrack.start_run() as run:  # noqa: PT031
        run.log_artifact(write("ref.pt", bytes(9 << 20)), copy=False)
        with open("ref.pt", "r+b") as file:
            file.write(b"1")
        rewritten.set()
    assert rows(latest().artifacts(), "name", "sha256") == [("ref.pt", None)]


def test_a_link_is_recorded_by_its_own_name_and_present_content():
    write("epoch1.pt", b"one")
    write("epoch2.pt", b"two")
    os.symlink("epoch1.pt", "best.pt")
    with provtrack.start_run() as run:
        run.log_artifact("best.pt")
        os.remove("best.pt")
        os.symlink("epoch2.pt", "best.pt")
    assert latest().artifact_path("best.pt").read_bytes() == b"one"


def test_a_directory_stops_at_loops_and_reports_what_it_skipped():
    write("out/sub/a", b"a")
    os.symlink("..", "out/sub/up")
    os.symlink("nowhere", "out/dead")
    os.symlink("sub/a", "out/alias")
    os.mkfifo("out/pipe")
    with provtrack.start_run() as run, pytest.warns(match=r"dead .*pipe .*sub/up \(a link loop\)"):
        run.log_artifact("out")
    assert files_in(latest().artifact_path("out")) == {"sub/a": b"a", "alias": b"a"}
    assert "a dead link" in latest().describe()["notices"][0]


@pytest.mark.slow
@pytest.mark.parametrize("n_files", [3, 1001])
def test_a_directory_has_the_digest_that_sha256sum_gives_and_odd_names_survive(n_files):
    names = ["caf\udce9", "new\nline\\", *(f"d/{n}" for n in range(n_files - 2))]
    for name in names:
        write(f"out/{name}", os.fsencode(name))
    with provtrack.start_run() as run:
        run.log_artifact("out/")
    assert files_in(latest().artifact_path("out")) == files_in("out")
    if shutil.which("sha256sum"):
        listing = subprocess.check_output(
            ["sha256sum", *sorted(map(os.fsencode, names))], cwd="out"
        )
        assert rows(latest().artifacts(), "sha256", "n_files") == [(sha256(listing), n_files)]


def test_a_directory_that_was_handed_out_and_changed_is_put_right():
    with provtrack.start_run() as run:
        run.log_artifact(write("out/a", b"a").parent)
    (latest().artifact_path("out") / "a").write_bytes(b"changed")
    assert files_in(latest().artifact_path("out")) == {"a": b"a"}


def test_a_referenced_directory_that_has_gained_a_file_is_not_handed_out():
    with provtrack.start_run() as run:
        run.log_artifact(write("out/a", b"a").parent, copy=False)
    assert latest().artifact_path("out") == Path("out").absolute()
    write("out/b", b"b")
    with pytest.raises(OSError, match="has changed or gone"):
        latest().artifact_path("out")


def test_a_damaged_object_is_never_handed_out():
    with provtrack.start_run() as run:
        run.log_artifact(write("a.pt", b"good"))
    path = latest().artifact_path("a.pt")
    path.chmod(0o644)
    path.write_bytes(b"evil")
    with pytest.raises(OSError, match="no longer matches its digest"):
        latest().artifact_path("a.pt")


def test_shards_are_one_artifact_with_the_digest_of_their_directory():
    for rank in range(3):
        with provtrack.start_run(run_id="r", rank=rank, world_size=3) as run:
            for step in (1, 2):
                shard = write(f"ckpt{step}/part{rank}", b"%d %d" % (step, rank))
                run.log_artifact(shard, name="ckpt", step=step, shard=True)
            if rank == 2:
                run.use_artifact("ckpt2")
    view = latest()
    first, second, whole = view.artifacts().to_pylist()
    assert (first["step"], first["n_files"], first["size_bytes"]) == (1, 3, 9)
    assert first["sha256"] != second["sha256"] == whole["sha256"]
    assert files_in(view.artifact_path("ckpt", step=1)) == files_in("ckpt1")


def save_shards(*counts, status="interrupted", kind="checkpoint"):
    """Each rank logs so many files at each step. The last rank ends with the status."""
    for rank, at_each_step in enumerate(counts):
        run = provtrack.start_run(run_id="r", rank=rank, world_size=len(counts))
        for step, count in enumerate(at_each_step):
            for number in range(count):
                shard = write(f"ckpt{step}/{rank}.{number}", b"%d" % step)
                run.log_artifact(shard, name="ckpt", kind=kind, step=step, shard=True)
        run.end(status if rank == len(counts) - 1 else "finished")
    saves = latest().artifacts().to_pylist()
    return {save["step"]: save["missing_ranks"] for save in saves if save["missing_ranks"]}


def test_a_save_that_a_rank_did_not_complete_is_passed_over(capsys):
    assert save_shards([1, 1, 1, 1], [2, 2, 1, 0]) == {2: [1], 3: [1]}
    with pytest.warns(match=r"step 3 seems to lack shards of the ranks \[1\], so step 1 is given"):
        assert files_in(latest().artifact_path("ckpt")) == files_in("ckpt1")
    with pytest.warns(match="at step 2 .* may not load"):
        assert files_in(latest().artifact_path("ckpt", step=2)) == files_in("ckpt2")
    assert main(["show", "r"]) == 0
    assert "lacks rank 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("counts", "options", "missing"),
    [
        (([1], [0]), {}, {0: [1]}),
        (([1], [0]), {"kind": "model"}, {}),
        (([1, 1], [0, 0]), {}, {}),  # a replica, which never saves
        (([1, 1], [1, 0]), {"status": "finished"}, {}),
        (([1, 1, 1], [1, 0, 1]), {}, {}),
    ],
)
def test_only_a_rank_that_was_cut_short_is_missed(counts, options, missing):
    assert save_shards(*counts, **options) == missing


def test_a_moved_store_has_no_links_and_keeps_its_artifacts(store, tmp_path):
    with provtrack.start_run() as run:
        run.log({"x": 1.0})
        run.log_artifact(write("out/a", b"a").parent)
    shutil.rmtree("out")
    moved = store.rename(tmp_path / "caf\udce9 moved")
    assert not any(path.is_symlink() for path in moved.rglob("*"))
    assert not any(os.fsencode(store) in data for data in files_in(moved).values())
    assert files_in(latest(moved).artifact_path("out")) == {"a": b"a"}
    assert column(latest(moved).metrics()) == [1]


def test_a_dataset_says_whether_it_is_hashed_or_described():
    torch = pytest.importorskip("torch")
    tensors = torch.utils.data.TensorDataset(torch.arange(6.0))

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            raise AssertionError("it must not be read")

    with provtrack.start_run() as run:
        run.log_dataset(write("data.csv", b"a,b"), context="train")
        run.log_dataset("https://user:hunter2hunter2@example.org/sets/v1.tar?x=1")
        run.log_dataset(torch.utils.data.DataLoader(tensors, batch_size=2), name="loader")
        run.log_dataset(Stream(), name="stream")
    table = latest().artifacts()
    assert rows(table, "name", "role", "kind", "identity") == [
        ("data.csv", "input", "dataset", "content"),
        ("v1.tar", "input", "dataset", "description"),
        ("loader", "input", "dataset", "content"),
        ("stream", "input", "dataset", "description"),
    ]
    assert "hunter2" not in column(table, "path")[1]
    assert json.loads(column(table, "metadata")[2])


def test_a_dataset_of_many_files_is_hashed_in_the_background(monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_DATASET_FILES_AT_THE_CALL", 2)
    for n in range(5):
        write(f"images/{n}", b"%d" % n)
    for rank in range(2):
        with provtrack.start_run(run_id="r", rank=rank, world_size=2) as run:
            run.log_dataset("images")
            run.use_artifact("images")
    assert len(set(rows(latest().artifacts(), "sha256", "n_files"))) == 1
    assert column(latest().artifacts(), "n_files") == [5] * 4


def test_a_large_dataset_that_has_changed_is_hashed_again(monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_COPIED_BYTES", 0)
    with provtrack.start_run() as run:
        for data in (b"first", b"the second"):
            run.log_dataset(write("shard.bin", data))
            wait_until(lambda: None not in column(latest().artifacts(), "sha256"))
    assert column(latest().artifacts(), "sha256") == [sha256(b"first"), sha256(b"the second")]


def test_a_model_is_described():
    torch = pytest.importorskip("torch")
    with provtrack.start_run():
        provtrack.log_model(torch.nn.Linear(3, 2).bfloat16(), name="head")
    (model,) = latest().describe()["models"]
    assert (model["name"], model["parameters"], model["memory_bytes"]) == ("head", 8, 16)
