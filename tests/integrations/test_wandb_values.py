"""What offline wandb cannot judge, and where the drop-in differs from it on purpose."""

import copy
import io
import json
import math
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack.integrations import wandb
from provtrack.integrations.wandb import _contents
from tests.integrations.trackers import warned
from tests.integrations.wandb_programs import pixels, put
from tests.support import column, latest, only_run, rows


@pytest.fixture
def run():
    with wandb.init(project="p", id="one") as started:
        yield started


def finished():
    wandb.finish()
    return latest()


def test_absls_flags_and_an_omegaconf_with_an_unset_value_are_configs(run):
    flags, omegaconf = pytest.importorskip("absl.flags"), pytest.importorskip("omegaconf")
    values = flags.FlagValues()
    flags.DEFINE_float("lr", 0.1, "", flag_values=values)
    run.config.update(values)
    run.config.update(omegaconf.OmegaConf.create({"a": "???", "b": {"c": "${d}"}, "d": 2}))
    assert run.config.b.c == 2
    assert finished().params == {"lr": 0.1, "a": "???", "b.c": 2, "d": 2}


def test_a_config_that_is_assigned_or_in_the_file_of_defaults_is_recorded():
    put("config-defaults.yaml", "a:\n  value: 1\nb:\n  value: 1\n")
    run = wandb.init(config={"b": 2})
    wandb.config = {"c": 3}
    run.config = {"d": 4}
    assert dict(wandb.config) == finished().params == {"a": 1, "b": 2, "c": 3, "d": 4}


def test_the_config_takes_any_change_and_keeps_objects_and_nan(run):
    run.config.update({"a": {"old": 1}, "f": abs, "nan": math.nan})
    run.config.a = {"new": 1}
    run.config.a["inner"] = 2
    assert (run.config.f, math.isnan(run.config.nan)) == (abs, True)
    params = finished().params
    assert (params["a.old"], params["a.new"], params["a.inner"]) == (None, 1, 2)


def test_a_change_to_a_copy_is_not_the_runs(run):
    for original in (run.config, run.summary):
        original["a"] = {"b": 1}
        for twin in (copy.copy(original), copy.deepcopy(original)):
            twin["a"]["b"] = twin["c"] = 2
        assert original == {"a": {"b": 1}}
    view = finished()
    assert (view.params, column(view.metrics())) == ({"a.b": 1}, [1])


def test_one_odd_value_does_not_cost_the_others(run):
    circle = {}
    circle["again"] = circle
    odd = {"circle": circle, "": 1, "object": object(), "complex": np.array([1j, 2]), 3: 4}
    artifact = wandb.Artifact("set", "data")
    with warned() as messages:
        run.config.update({**odd, "good": 1})
        run.log({**odd, "in": {**odd, "good": 1}})
        run.summary.update({**odd, "good": 2})
        artifact.add_file("missing")
        artifact.add_file(put("good", "3"), "../outside")
        artifact.add_file("good")
        run.log_artifact(artifact)
    view = finished()
    assert (view.params["good"], view.summary("in/good").last) == (1, 1)
    assert (column(view.metrics("good")), view.artifact_path("set").read_text()) == ([2], "3")
    assert any("circle" in each for each in messages)


def test_the_summary_has_the_open_row_and_keeps_the_siblings_of_a_nested_key(run):
    run.define_metric("acc", step_metric="epoch", summary="max")
    image = wandb.Image(np.ones((2, 2)))
    run.log({"acc": 0.9})
    run.log({"acc": 0.5, "image": image}, commit=False)
    run.summary["d"] = {"a": 1}
    run.summary["d"]["b"] = 2
    assert dict(run.summary) == {"acc": 0.5, "image": image, "d": {"a": 1, "b": 2}}
    assert (run.summary["acc"]["max"], run.summary["_step"]) == (0.9, 1)
    values = [run.summary["acc"], run.summary["d"]]
    assert pickle.loads(pickle.dumps(values)) == json.loads(json.dumps(values)) == values
    assert finished().metrics("acc").num_rows == 2
    assert "epoch" not in column(only_run().metrics(), "name")


def test_a_resumed_run_counts_on_from_a_row_of_media(run):
    run.log({"image": wandb.Image(np.ones((2, 2)))}, step=4)
    run.finish()
    with wandb.init(id="one", resume="must") as resumed:
        assert resumed.step == 5


@pytest.mark.parametrize(
    ("floats", "levels"),
    [
        ([0.4, 0.6, 1.0001], [102, 153, 255]),
        ([-1, -0.2, 1], [0, 102, 255]),
        ([0, 2, 9.5], [0, 2, 9]),
    ],
)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_floats_are_levels_unless_that_gives_no_picture(floats, levels, library, run):
    run.log({"i": wandb.Image(pytest.importorskip(library).asarray([floats]))})
    (png,) = column(finished().images())
    assert [pixel[0] for pixel in pixels(io.BytesIO(png))[0]] == levels


def test_a_restored_file_is_an_input_and_no_output(run):
    assert run.save(put("sub/model.pt", "weights")) == [os.path.abspath("sub/model.pt")]
    run.finish()
    os.remove("sub/model.pt")
    with wandb.init() as later:
        later.restore("sub/model.pt", "me/p/one").close()
        with pytest.raises(ValueError, match="not found"):
            later.restore("other.pt", "p/one")
    assert rows(latest().artifacts(), "name", "role") == [("sub/model.pt", "input")]
    put("sub/model.pt", "mine")
    for replace, text in ((False, "mine"), (True, "weights")):
        with wandb.restore("sub/model.pt", "p/one", replace) as file:
            assert file.read() == text
    assert len(provtrack.open_store().runs()) == 2


def test_a_file_too_large_to_copy_is_left_out_if_it_has_changed(run, monkeypatch):
    monkeypatch.setattr(_contents, "_MAX_COPIED_BYTES", 0)
    artifact = wandb.Artifact("set", "data")
    for name in "ab":
        artifact.add_file(put(name, name))
    put("a", "changed")
    with warned() as messages:
        run.log_artifact(artifact)
    assert os.listdir(finished().artifact_path("set")) == ["b"]
    assert ["has changed" in each for each in messages] == [True]


def test_an_incremental_artifact_has_the_files_of_the_version_before(run):
    for name in "ab":
        artifact = wandb.Artifact("set", "data", incremental=True)
        artifact.add_file(put(name, name))
        run.log_artifact(artifact)
    assert sorted(os.listdir(run.use_artifact("set:v1").download())) == ["a", "b"]
    assert run.log_artifact(Path("a")).name == "a"


def test_each_watched_model_has_series_of_its_own(run, torch):
    models = [torch.nn.Linear(1, 1, bias=False) for _ in range(2)]
    run.watch(models, log_freq=1)
    run.watch(models[0], log_freq=1)
    for model, size in zip(models, (1.0, 100.0), strict=True):
        model(torch.tensor([size])).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert [row for row in rows(finished().metrics(), "name", "value") if "grad" in row[0]] == [
        ("grad_norm", 1),
        ("grad_norm/weight", 1),
        ("grad_norm2", 100),
        ("grad_norm/model2/weight", 100),
    ]
