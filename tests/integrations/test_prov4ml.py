import ast
import enum
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack.integrations import prov4ml
from provtrack.integrations.prov4ml import Context, _runs, getters
from provtrack.integrations.prov4ml.utils import prov_getters
from tests.integrations.trackers import EXAMPLES, sources_of, warned
from tests.support import ON_LOOPBACK, TORCHRUN, column, only_run, rows, run_script

TRAINING = Context.TRAINING
SITE = "www.example.org"


@pytest.fixture(autouse=True)
def _ended():
    yield
    prov4ml.end_run()
    _runs._last_start.clear()
    _runs._latest = None
    if hasattr(Context, "WARMUP"):  # or the snapshot of the public API would find it
        del Context.WARMUP


@pytest.fixture
def recorded(torch):
    """Two batches in each of two epochs, in the store `prov`."""
    prov4ml.start_run(SITE, "exp", "prov")
    prov4ml.log_param("lr", 0.1)
    prov4ml.log_input("a question")
    for batch in range(4):
        prov4ml.log_metric("Loss", torch.tensor(batch / 2).bfloat16(), TRAINING, step=batch // 2)
        prov4ml.log_metric("Indices", [batch, 9], TRAINING, step=batch // 2)
        prov4ml.log_metric("Outlier", [batch == 3, False], TRAINING, step=batch // 2)
    prov4ml.log_metric("Loss", 7, Context.EVALUATION, timestamp=1_700_000_000_123)
    prov4ml.end_run()
    return only_run("prov")


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((SITE, "exp", "prov", False, 100, None, True), {}),
        ((SITE,), {"experiment_name": "exp", "provenance_save_dir": "prov"}),
        (("exp", SITE, "prov", True, 100, None, True, prov4ml.MetricsType.ZARR, ";"), {}),
        (("exp",), {"prov_user_namespace": SITE, "provenance_save_dir": "prov"}),
        (("exp", SITE, "prov", False, 100, None, "csv", ",", None, None), {}),
    ],
)
def test_a_run_starts_with_the_arguments_of_each_generation(args, kwargs):
    with warned() as messages:
        prov4ml.start_run(*args, **kwargs)
        prov4ml.end_run()
    view = only_run("prov")
    assert (view.experiment, view.status, messages) == ("exp", "finished", [])
    assert f"https://{SITE}/" in (view.path / "provenance.json").read_text()


def test_use_run_id_continues_a_run():
    for _ in range(2):
        prov4ml.start_run("exp", None, None, False, 100, None, "csv", ",", None, 4)
    prov4ml.end_run()
    assert (only_run().id, only_run().attempts) == ("exp_4", 2)


def test_files_models_and_datasets_are_logged_with_the_arguments_of_each_generation(torch):
    Path("f.txt").write_text("text")
    model, data = torch.nn.Linear(2, 1), torch.utils.data.TensorDataset(torch.ones(3))
    with warned() as messages, prov4ml.start_run_ctx(SITE, "exp"):
        prov4ml.log_dataset(data, "d1")
        prov4ml.log_dataset("d2", data, Context.DATASETS)
        prov4ml.log_dataset("d3", data, "Training", None, True)
        prov4ml.log_artifact("f.txt", TRAINING, 1)
        prov4ml.log_artifact("f.txt", context=TRAINING)
        prov4ml.log_artifact("a2", "f.txt", Context.TESTING, 2, False, True)
        prov4ml.log_artifact("a3", "f.txt", "mine", "tool", 3, True, None, False, False, {"k": 1})
        prov4ml.log_artifact("in", "f.txt", is_input=True)
        prov4ml.save_model_version(model, "s1", TRAINING, 1)
        prov4ml.save_model_version("s2", model, TRAINING, 2, False)
        prov4ml.save_model_version("s3", model, "validation", None, 3)
        prov4ml.log_model(model, "m1", True, False, False)
        prov4ml.log_model("m2", model, Context.MODELS, True, False, True)
        prov4ml.log_model("m3", model)
    view = only_run()
    assert rows(view.artifacts(), "name", "kind", "role", "context", "step", "stored") == [
        ("d1", "dataset", "input", None, None, False),
        ("d2", "dataset", "input", "datasets", None, False),
        ("d3", "dataset", "input", "train", None, False),
        ("f.txt", "file", "output", "train", 1, True),
        ("f.txt", "file", "output", "train", None, True),
        ("a2", "checkpoint", "output", "test", 2, False),
        ("a3", "file", "output", "mine", 3, True),
        ("in", "file", "input", None, None, False),
        ("s1", "checkpoint", "output", "train", 1, True),
        ("s2", "checkpoint", "output", "train", 2, True),
        ("s3", "checkpoint", "output", "validation", 3, True),
        ("m2", "checkpoint", "input", None, None, False),
        ("m3", "checkpoint", "output", None, None, True),
    ]
    assert json.loads(column(view.artifacts(), "metadata")[6]) == {"k": 1, "source": "tool"}
    assert torch.equal(torch.load(view.artifact_path("s1"))["weight"], model.weight)
    assert ({each["name"] for each in view.describe()["models"]}, messages) == (
        {"m1", "m2", "m3"},
        [],
    )


def test_the_smaller_calls_record_what_they_are_given(torch):
    model = prov4ml.WeightDistributionTrackedModel("net", torch.nn.Linear(3, 2))
    data = torch.utils.data.TensorDataset(torch.ones(5, 3), torch.ones(5))
    theirs = enum.Enum("Context", ["VALIDATION"])
    with warned() as messages:
        prov4ml.register_final_metric("abs", 10, prov4ml.FoldOperation.MIN)
        prov4ml.create_context("WARMUP", TRAINING)
        tracked = prov4ml.ProvenanceTrackedFunction(abs, Context.WARMUP)
        assert [tracked(-2), tracked(-3)] == [2, 3]
        prov4ml.log_param("size", 1, TRAINING)
        prov4ml.log_param("size", 2, theirs.VALIDATION)
        prov4ml.log_execution_command("python", "train.py")
        prov4ml.log_system_metrics(TRAINING, step=1)
        prov4ml.log_flops_per_epoch("epoch_flops", model, data, TRAINING)
        for _ in range(2):
            prov4ml.log_flops_per_batch("flops", model, data[:2], TRAINING)
        model.log_epoch(1)
        prov4ml.end_run()
    view = only_run()
    assert view.params.items() >= {
        ("abs_final", 2),
        ("size", 1),
        ("validation.size", 2),
        ("contexts.WARMUP.parent", "train"),
    }
    assert rows(view.metrics("abs"), "context", "step") == [("WARMUP", 0), ("WARMUP", 1)]
    assert column(view.metrics("flops", "epoch_flops")) == [60, 24, 48]
    assert 0 < view.summary("memory_usage").last < 100
    assert column(view.arrays(), "name") == ["net/weight", "net/bias"]
    assert (prov_getters.get_execution_command(view), messages) == ("python train.py", [])


def test_what_cannot_be_honoured_warns_once_and_the_rest_is_kept():
    with warned() as messages:
        prov4ml.start_run("exp", novelty=1)
        for _ in range(2):
            prov4ml.log_metric("bad", object(), TRAINING)
            prov4ml.log_metric("good", 1, TRAINING, unit="s")
            prov4ml.log_artifact("missing.txt", TRAINING)
            prov4ml.log_carbon_metrics(TRAINING)
            prov4ml.log_something_new()
        prov4ml.end_run()
    named = ["novelty", "'bad'", "unit", "missing.txt", "carbon", "something_new"]
    assert all(name in message for name, message in zip(named, messages, strict=True))
    assert (only_run().status, column(only_run().metrics())) == ("finished", [1, 1])


def test_a_snapshot_holds_the_run_so_far_and_the_run_goes_on():
    prov4ml.start_run(SITE, "exp", "prov")
    for step in range(3):
        prov4ml.log_metric("Loss", step, TRAINING, step=step)
        document, dot, svg = prov4ml.log_provenance_documents(create_graph=True)
        assert len(prov_getters.get_metric(document, "Loss_Context.TRAINING")) == step + 1
    assert (Path(dot).read_text().startswith("digraph"), svg) == (True, None)
    prov4ml.end_run()
    assert column(only_run("prov").metrics()) == [0, 1, 2]


def test_end_run_writes_what_it_is_asked_for_and_records_the_folder_of_artifacts():
    with warned() as messages:
        prov4ml.start_run("exp")
        Path(prov4ml.functs.get_artifacts_dir(), "plot.txt").write_text("plot")
        paths = prov4ml.end_run(True, True, True, True)
    assert [Path(path).stat().st_size > 0 for path in paths] == [True] * 4
    assert Path(prov4ml.functs.get_run_dir(), "card.md").exists()
    assert (only_run().artifact_path("plot.txt").read_text(), messages) == ("plot", [])
    assert only_run().verify().ok


def test_a_gpus_readings_have_the_keys_of_every_generation_and_one_may_fail(torch, monkeypatch):
    readings = {"is_initialized": True, "mem_get_info": (2**30, 2**32), "power_draw": 250_000}
    with warned() as messages, monkeypatch.context() as patch:
        prov4ml.start_run("exp")
        for name, reading in (readings | {"utilization": 80, "temperature": None}).items():
            patch.setattr(torch.cuda, name, lambda reading=reading: reading)
        prov4ml.log_system_metrics(TRAINING)
    prov4ml.end_run()
    values = dict(rows(only_run().metrics(), "name", "value"))
    assert values.items() >= {
        *(("gpu_power", 250), ("gpu_power_usage", 250), ("gpu_usage_pct", 80), ("gpu_usage", 80)),
        *(("gpu_memory_usage_pct", 75), ("gpu_memory_usage", 75), ("gpu_memory_usage_gb", 3)),
    }
    assert values["gpu_energy"] > 0
    assert ["gpu_temperature_c" in message for message in messages] == [True]


def test_inside_an_active_run_it_logs_to_that_run_and_leaves_it_open():
    with provtrack.start_run("mine") as run:
        prov4ml.start_run(SITE, "theirs", "prov")
        prov4ml.log_metric("x", 1)
        prov4ml.end_run()
        run.log({"x": 2})
    assert (column(only_run().metrics()), Path("prov").exists()) == ([1, 2], False)


def test_a_call_after_end_run_warns_once_and_stays_in_the_same_store(recorded, store):
    with warned() as messages:
        for step in range(2):
            prov4ml.log_metric("Loss", 9, TRAINING, step=step)
    prov4ml.end_run()
    late, first = provtrack.open_store("prov").runs(experiment="exp")
    assert (column(late.metrics()), first.summary("Loss", context="train").count) == ([9, 9], 4)
    assert ["after prov4ml.end_run" in each for each in messages] == [True]
    assert not store.exists()


@pytest.mark.slow
def test_the_tasks_of_a_slurm_step_are_ranks_of_one_run():
    script = """
        import os
        from provtrack.integrations import prov4ml
        prov4ml.start_run("exp")
        prov4ml.log_metric("x", int(os.environ["SLURM_PROCID"]))
        prov4ml.end_run()
    """
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    for task in "01":
        run_script(script, env=os.environ | step | {"SLURM_PROCID": task, "SLURM_NTASKS": "2"})
    view = only_run()
    assert rows(view.metrics(), "rank", "value") == [(0, 0), (1, 1)]
    assert list(prov_getters.get_metric(view, "x_None")["value"]) == [0]
    assert list(prov_getters.get_metric(view, "x_None", rank=1)["value"]) == [1]


def test_the_getters_take_a_document_its_path_or_a_view(recorded):
    path = recorded.path / "provenance.json"
    for data in (json.loads(path.read_text()), str(path), recorded.path, recorded):
        loss, ids, flags = (
            prov_getters.get_metric(data, f"{key}_Context.TRAINING", sort_by="time")
            for key in ("Loss", "Indices", "Outlier")
        )
        joined = loss[loss["epoch"] == 1].assign(ids=ids["value"], flags=flags["value"])
        assert joined[["value", "ids", "flags"]].values.tolist() == [
            [1.0, "[2, 9]", "[False, False]"],
            [1.5, "[3, 9]", "[True, False]"],
        ]


def test_the_getters_of_the_first_generations_answer_as_they_did(recorded):
    name = "Loss_Context.TRAINING"
    assert prov_getters.get_metrics(recorded, "Loss") in (
        [name, "Loss_Context.EVALUATION"],
        ["Loss_Context.EVALUATION", name],
    )
    assert prov_getters.get_metric(recorded, "Loss_Context.TESTING").to_dict("records") == [
        {"epoch": 0, "value": 7, "time": 1_700_000_000_123}
    ]
    part = prov_getters.get_metric(recorded, name, True, True, "value", 1, 3)
    assert (list(part["value"]), part["time"][0]) == ([0.5, 1], 0)
    assert prov_getters.get_avg_metric(recorded, name) == 0.75
    assert prov_getters.get_sum_metric(recorded, name) == 3
    assert prov_getters.get_metric_time(recorded, "Loss_Context.TESTING") == 0
    assert (prov_getters.get_param(recorded, "lr"), prov_getters.get_params(recorded, "lr")) == (
        0.1,
        [0.1],
    )
    assert (prov_getters.get_inputs(recorded), prov_getters.get_outputs(recorded)) == (
        ["a question"],
        [],
    )
    assert prov_getters.get_experiemnt_id(recorded) == recorded.id
    with pytest.raises(AttributeError, match="Indices_Context"):
        prov_getters.get_metric(recorded, "Loss")


def test_the_getters_of_the_third_generation_answer(recorded):
    (path,) = getters.list_provjson_in_proj("prov")
    frame = getters.get_metric(path, "Loss", context="Training")
    assert (list(frame), list(frame["value"])) == (["epoch", "value", "timestep"], [0, 0.5, 1, 1.5])
    assert list(getters.list_metrics(path, "training")["label"]) == ["Loss", "Indices", "Outlier"]
    assert getters.list_metric_paths(path)["Indices//train"] == str(recorded.path / "arrays")
    assert getters.list_parameters(path)["lr"] == getters.get_parameter(path, "lr", "value") == 0.1
    assert len(getters.list_entities(recorded, "provml:Metric")) == 2
    assert getters.get_parameter(path, getters.list_activities(path)[0], "status") == "finished"


def test_a_document_whose_store_has_moved_or_that_prov4ml_wrote_names_the_remedy(recorded):
    document = json.loads((recorded.path / "provenance.json").read_text())
    shutil.move("prov", "elsewhere")
    with pytest.raises(LookupError, match="Pass the path"):
        prov_getters.get_metrics(document)
    assert len(prov_getters.get_metrics(f"elsewhere/runs/{recorded.id}/provenance.json")) == 4
    with pytest.raises(LookupError, match="provtrack import"):
        prov_getters.get_metrics({"entity": {"Loss_Context.TRAINING": {}}})


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--fsdp"]], ids=["deepspeed", "fsdp"])
@pytest.mark.usefixtures("torch")
def test_outliers_finds_the_samples_that_the_example_plants(options):
    command = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", EXAMPLES / "prov4ml_deepspeed.py"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert (done.returncode, "ProvtrackWarning" in done.stderr) == (0, False), done.stderr
    view = only_run("prov")
    assert (view.status, view.ranks, view.params["epochs"]) == ("finished", 2, 20)
    assert "digits" in sources_of(view, "classifier")

    data, planted = json.loads((view.path / "provenance.json").read_text()), set()
    for rank in range(2):
        ids, flags = (
            prov_getters.get_metric(data, f"{key}_Context.TRAINING", sort_by="time", rank=rank)
            for key in ("Indices", "Outlier")
        )
        for batch in zip(ids["value"], flags["value"], strict=True):
            planted |= set(itertools.compress(*map(ast.literal_eval, batch)))
    outliers = [sys.executable, "-m", "provtrack", "outliers", "latest", "--store=prov", "--json"]
    found = {each["sample"] for each in json.loads(subprocess.check_output(outliers))}
    assert len(planted) == len(found) == 10
    assert len(found & planted) >= 7
