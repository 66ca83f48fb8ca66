"""What a script sends to other trackers is recorded too."""

import os
import sys
from pathlib import Path

import pytest

from tests.autolog.tracked import files, tracked, without
from tests.support import only_run, rows, write_script

pytestmark = pytest.mark.slow

TENSORBOARD = """
    from torch.utils.tensorboard import SummaryWriter
    with SummaryWriter("logs") as writer:
        writer.add_scalar("accuracy", 0.5, 3)
        writer.add_hparams({"depth": 2}, {"best": 0.75})
"""
WANDB = """
    import wandb
    run = wandb.init(project="p", config={"depth": 2})
    wandb.config.width = 3
    run.config.update({"rate": 0.1})
    wandb.log({"accuracy": 0.5})
    run.log({"accuracy": 0.75, "weights": wandb.Histogram([1, 2, 3])})
    run.summary["best"] = 0.75
    open("model.txt", "w").write("weights")
    artifact = wandb.Artifact("net", "model")
    artifact.add_file("model.txt")
    wandb.log_artifact(artifact)
    wandb.finish()
"""
PROV4ML = """
    import prov4ml
    prov4ml.start_run(prov_user_namespace="www.example.org", experiment_name="x")
    prov4ml.log_param("depth", 2)
    prov4ml.log_metric("accuracy", 0.5, prov4ml.Context.TRAINING, step=3)
    prov4ml.end_run()
"""


@pytest.fixture
def without_trackers():
    return without("tensorboard", "wandb")


@pytest.mark.parametrize("is_installed", [True, False])
def test_tensorboard(is_installed, request):
    pytest.importorskip("torch.utils.tensorboard" if is_installed else "torch")
    python = [sys.executable] if is_installed else request.getfixturevalue("without_trackers")
    assert tracked(TENSORBOARD, launcher=python).stderr == ""
    view = only_run()
    assert rows(view.metrics(), "name", "step", "value") == [
        ("accuracy", 3, 0.5),
        ("best", 0, 0.75),
    ]
    assert (view.params, files()) == ({"depth": 2}, [])
    events = [path.read_bytes() for path in Path("logs").glob("*tfevents*")]
    assert [b"accuracy" in data for data in events] == [True] * is_installed


@pytest.mark.parametrize("mode", ["offline", "disabled", "not installed"])
def test_wandb(mode, request):
    python = [sys.executable]
    if mode == "not installed":
        python, mode = request.getfixturevalue("without_trackers"), ""
    else:
        pytest.importorskip("wandb")
    folders = {
        f"WANDB_{name}_DIR": os.path.abspath(".cache") for name in ("DATA", "CACHE", "CONFIG")
    }
    settings = {"WANDB_MODE": mode, "WANDB_ERROR_REPORTING": "false", **folders}
    assert "provtrack" not in tracked(WANDB, launcher=python, env=os.environ | settings).stderr
    view = only_run()
    assert rows(view.metrics(), "name", "value") == [
        ("accuracy", 0.5),
        ("accuracy", 0.75),
        ("best", 0.75),
    ]
    assert view.params == {"depth": 2, "width": 3, "rate": 0.1}
    assert rows(view.arrays(), "name", "dtype")[0][0] == "weights"
    assert {("output", "net")} <= set(files()) <= {("output", "net"), ("output", "model.txt")}
    theirs = [path.read_bytes() for path in Path().glob("wandb/offline-run-*/*.wandb")]
    assert [b"accuracy" in data for data in theirs] == [True] * (mode == "offline")


@pytest.mark.parametrize("is_installed", [True, False])
def test_prov4ml(is_installed):
    if is_installed:  # the real one does not import on every Python that provtrack supports
        stand_in = """
            import enum
            Context = enum.Enum("Context", "TRAINING")
            start_run = end_run = log_param = lambda *args, **kwargs: None
            def log_metric(key, value, context, step=0):
                print(key, value)
        """
        write_script(stand_in, "prov4ml.py")
    assert tracked(PROV4ML).stdout == "accuracy 0.5\n" * is_installed
    view = only_run()
    assert rows(view.metrics(), "name", "context", "step") == [("accuracy", "train", 3)]
    assert (view.params["depth"], view.status) == (2, "finished")


def test_a_probe_for_a_tracker_that_is_absent_finds_none():
    tracked("import importlib.util; assert importlib.util.find_spec('yprov4ml') is None")
