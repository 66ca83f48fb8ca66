import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("sklearn")

import psutil
import torch
from sklearn.datasets import load_digits

import provtrack
from provtrack._cli import main
from provtrack.reference import digits, group
from provtrack.reference.demo import flip_labels

DEMO = [sys.executable, "-m", "provtrack", "demo"]
STEPS_AN_EPOCH = 12


def points(view):
    """The first 20 epochs' training and validation."""
    rows = view.metrics().to_pylist()
    kept = [row for row in rows if row["context"] != "test" and row["step"] <= 20 * STEPS_AN_EPOCH]
    found = {(row["context"], row["name"], row["step"], row["rank"]): row["value"] for row in kept}
    assert len(found) == len(kept)
    return found


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def training(store, *argv, env=None):
    """A demo that has saved a checkpoint. On leaving, none of its processes is left."""

    def saves():
        with contextlib.suppress(provtrack.ProvtrackError):
            view = provtrack.open_store(store).run("latest")
            return view.artifacts()["name"].to_pylist().count("last.pt")
        return 0

    before, log = saves(), store.with_name("stderr")
    with log.open("w") as stderr:
        parent = subprocess.Popen(
            [*DEMO, *argv],
            env=os.environ | {"TMPDIR": str(store.parent)} | (env or {}),
            stderr=stderr,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_for(lambda: parent.poll() is not None or saves() > before)
        assert parent.poll() is None, log.read_text()
        family = psutil.Process(parent.pid).children(recursive=True)
        yield parent
        parent.wait()
        wait_for(lambda: all(map(is_gone, family)))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)
        parent.wait()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run([*DEMO, "--store", "my runs"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    view = provtrack.open_store(folder / "my runs").run("latest")
    return SimpleNamespace(folder=folder, out=done.stdout, view=view, left=os.listdir(folder))


@pytest.mark.slow
def test_the_demo_learns_on_two_ranks_and_leaves_only_the_store(demo):
    accuracy = demo.view.summary("accuracy", context="test").last
    assert accuracy >= 0.95
    assert f"{accuracy:.2%}" in demo.out
    assert (demo.view.status, demo.view.ranks, demo.view.attempts) == ("finished", 2, 1)
    assert demo.left == ["my runs"]
    for rank in (0, 1):
        steps = demo.view.metrics("loss", context="train", rank=rank)["step"].to_pylist()
        assert steps == list(range(1, 20 * STEPS_AN_EPOCH + 1))


def test_the_best_checkpoint_is_the_one_that_is_tested(demo):
    best = [row for row in demo.view.artifacts().to_pylist() if row["name"] == "best.pt"]
    *_, saved, used = best
    assert (saved["role"], used["role"], used["sha256"]) == ("output", "input", saved["sha256"])
    assert saved["step"] == demo.view.summary("loss", context="validation").best_step


@pytest.mark.slow
def test_the_commands_that_it_suggests_work_as_printed(demo):
    commands = demo.out.partition("Try next:\n")[2].splitlines()
    assert len(commands) > 2
    for command in commands:
        subprocess.run(shlex.split(command), cwd=demo.folder, check=True, capture_output=True)


def test_figures_are_exact_when_the_ranks_cannot_share_a_split_evenly(demo):
    _, images, labels = digits.load_splits(0)["validation"].tensors
    assert len(labels) % 2
    model = digits.build_model()
    model.load_state_dict(torch.load(demo.view.artifact_path("last.pt"))["model"])
    logits = model(images).detach()
    logged = {n: demo.view.summary(n, context="validation").last for n in ("loss", "accuracy")}
    assert logged["accuracy"] == (logits.argmax(1) == labels).sum().item() / len(labels)
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert logged["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.slow
def test_a_demo_that_is_stopped_twice_ends_as_if_it_never_was(demo, store, tmp_path):
    with training(store, "--epochs", "10000") as parent:
        os.killpg(parent.pid, signal.SIGKILL)
    view = provtrack.open_store().run("latest")
    assert view.status == "crashed"

    with training(store, "--resume", "latest") as parent:
        os.killpg(parent.pid, signal.SIGINT)
    assert (parent.returncode, view.status, view.params["epochs"]) == (130, "interrupted", 10000)
    assert "Traceback" not in (tmp_path / "stderr").read_text()

    # However far it got before the signals landed, it has at least one epoch to go.
    epochs = max(20, torch.load(view.artifact_path("last.pt"))["epoch"] + 1)
    env = os.environ | {"PROVTRACK_RUN_ID": view.id}
    subprocess.run([*DEMO, "--epochs", str(epochs)], env=env, check=True)
    assert (view.status, view.attempts) == ("finished", 3)
    assert points(view) == pytest.approx(points(demo.view))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda s: s.name)
def test_no_rank_outlives_its_parent(store, number):
    with training(store, "--ranks", "1", "--epochs", "1000000") as parent:
        parent.send_signal(number)
    assert provtrack.open_store().run("latest").status == "interrupted"


def test_the_demo_records_its_phases_samples_goal_and_flops(demo):
    names = set(demo.view.phases()["name"].to_pylist())
    assert names == {"step", "data", "forward", "backward", "optimiser", "evaluate", "checkpoint"}
    seen = demo.view.samples("loss")["sample"].to_pylist()
    assert sorted(seen) == sorted(digits.load_splits(0)["train"].tensors[0].tolist() * 20)
    goal = demo.view.summary("accuracy", context="validation")
    assert 0 < goal.train_time_to_goal_s < goal.time_to_goal_s
    assert demo.view.describe()["models"][0]["forward_flops"] > 0


def test_sample_ids_are_row_numbers_and_the_flipped_ones_are_those_listed():
    split = digits.load_splits(0)["train"]
    flipped = flip_labels(split, 10, seed=0)
    ids, _, labels = split.tensors
    wrong = ids[labels != torch.tensor(load_digits().target)[ids]]
    assert (sorted(wrong.tolist()), len(flipped)) == (flipped, 10)


@pytest.mark.slow
def test_the_suggested_commands_find_the_planted_faults():
    planted = [*DEMO, "--bad-labels", "10", "--slow-rank", "1"]
    out = subprocess.run(planted, capture_output=True, text=True, check=True).stdout
    flipped = set(map(int, re.search("flipped label: (.*)", out)[1].split(",")))
    outliers, stragglers = (
        json.loads(subprocess.check_output([*shlex.split(command), "--json"]))
        for command in out.partition("Try next:\n")[2].splitlines()[:2]
    )
    assert len(flipped & {row["sample"] for row in outliers[:10]}) >= 7
    assert (1, "data") in [(row["rank"], row["phase"]) for row in stragglers]


def test_a_slow_rank_that_does_not_exist_is_refused(capsys):
    assert main(["demo", "--slow-rank", "2"]) == 2
    assert "ranks 0 to 1" in capsys.readouterr().err


def test_a_finished_demo_is_not_resumed(demo, capsys):
    assert main(["demo", "--store", str(demo.folder / "my runs"), "--resume", "latest"]) == 2
    assert "is finished" in capsys.readouterr().err


@pytest.mark.slow
def test_an_unusable_store_is_one_message(tmp_path):
    (tmp_path / "file").write_text("")
    done = subprocess.run([*DEMO, "--store", "file"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert str(tmp_path / "file") in done.stderr


@pytest.mark.parametrize(
    "ranks",
    [pytest.param(n, marks=pytest.mark.slow if n == 1 else pytest.mark.long) for n in (1, 3, 4)],
)
def test_any_number_of_ranks_learns(ranks):
    subprocess.run([*DEMO, "--ranks", str(ranks)], check=True)
    view = provtrack.open_store().run("latest")
    assert view.ranks == ranks
    assert view.summary("accuracy", context="test").last >= 0.95


@pytest.mark.long
def test_torchrun_restarts_the_loop_as_a_new_attempt(store):
    def has_checkpoint():
        with contextlib.suppress(provtrack.ProvtrackError):
            return provtrack.open_store().run("latest").artifact_path("last.pt")

    command = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command += ["--max-restarts=1", "-m", "provtrack.reference.digits", "--epochs=60"]
    with subprocess.Popen(command) as torchrun:
        try:
            wait_for(has_checkpoint)
            psutil.Process(torchrun.pid).children()[-1].kill()
            assert torchrun.wait() == 0
        finally:
            torchrun.terminate()
    (view,) = provtrack.open_store().runs()
    assert (view.status, view.attempts) == ("finished", 2)
    steps = view.metrics("loss", context="train", rank=1)["step"].to_pylist()
    assert steps == list(range(1, 60 * STEPS_AN_EPOCH + 1))


@pytest.mark.parametrize(
    ("n_gpus", "devices", "backend"),
    [
        (0, ["cpu", "cpu"], "gloo"),
        (1, ["cuda:0", "cuda:0"], "gloo"),
        (4, ["cuda:0", "cuda:1"], "nccl"),
    ],
)
def test_two_ranks_use_the_gpus_that_there_are(n_gpus, devices, backend, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    chosen = [group._device_and_backend(rank, 2) for rank in range(2)]
    assert chosen == [(torch.device(device), backend) for device in devices]
