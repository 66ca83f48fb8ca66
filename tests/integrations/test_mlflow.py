"""The MLflow drop-in: its names, and what `test_mlflow_oracle.py` does not generate."""

import importlib
import inspect
import json
import re
import sys
import threading
import tomllib
from pathlib import Path

import numpy
import pytest

import provtrack
from provtrack.integrations import mlflow
from provtrack.integrations.mlflow import _experiments, _record
from tests.integrations.trackers import EXAMPLES, warned
from tests.integrations.training import runs
from tests.oracles import run_offline
from tests.support import only_run, rows, run_script

HERE = Path(__file__).parent
SUPPORT = tomllib.loads((HERE / "support" / "mlflow.toml").read_text(encoding="utf-8"))
WARNS = [name for names in SUPPORT["warns"].values() for name in names]
pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    for name, value in {"_known": {"Default"}, "_current": None, "_tracking_uri": None}.items():
        monkeypatch.setattr(_experiments, name, value)
    yield
    while mlflow.active_run():
        mlflow.end_run()
    _record.RECORDS.clear()


@pytest.mark.slow
def test_each_public_name_of_mlflow_is_listed_and_each_that_works_takes_its_arguments():
    pytest.importorskip("mlflow")
    real = json.loads(run_offline(sys.executable, HERE / "programs" / "mlflow_names.py").stdout)
    works = {name.partition(".")[0] for name in SUPPORT["works"]}
    assert sorted([*works, *WARNS]) == sorted(real)
    assert sorted(works) == sorted(mlflow.__all__)
    for name in filter(real.get, works):
        ours = inspect.signature(getattr(mlflow, name)).parameters
        named = [key for key, each in ours.items() if each.kind is not each.VAR_KEYWORD]
        assert named == real[name][: len(named)], name  # any further one warns


def test_each_name_that_works_is_used_by_a_test():
    sources = [Path(__file__), HERE / "test_mlflow_oracle.py", EXAMPLES / "mlflow_sweep.py"]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    used = re.findall(r'(?:mlflow\.|call\(\s*")((?:pytorch\.)?\w+)', text)
    assert set(SUPPORT["works"]) - set(used) == set()


@pytest.mark.parametrize("name", WARNS)
def test_a_name_with_no_counterpart_warns_once_and_the_script_goes_on(name):
    with warned() as messages:
        for _ in range(2):
            result = getattr(mlflow, name)("x", option=1)
            if name in ("trace", "test"):
                assert result(abs) is getattr(mlflow, name)(abs) is abs
                continue
            with result as entered:
                entered.set_inputs({"x": 1})
            assert (list(result), len(result), bool(result)) == ([], 0, False)
            assert f"{result[0].info.run_id}".startswith("mlflow.")
    assert [f"mlflow.{name} " in message for message in messages] == [True]


def test_a_submodule_can_be_imported():
    tracking = importlib.import_module("provtrack.integrations.mlflow.tracking")
    with warned() as messages:
        tracking.MlflowClient().search_runs(["0"])
    assert ["mlflow.tracking.MlflowClient" in message for message in messages] == [True]


@pytest.mark.slow
def test_the_example_is_a_parent_with_a_child_for_each_trial(torch):
    assert run_script((EXAMPLES / "mlflow_sweep.py").read_text()).stderr == ""
    parent, *children = runs()
    assert (parent.experiment, parent.params) == ("line", {"best_lr": 0.1})
    assert [(view.parent, view.params, view.metrics("loss").num_rows) for view in children] == [
        (parent.id, {"lr": lr}, 20) for lr in (0.001, 0.01, 0.1)
    ]
    saved = children[0].artifact_path("line") / "data" / "model.pth"
    assert isinstance(torch.load(saved, weights_only=False), torch.nn.Linear)


def test_params_keep_their_types_and_an_odd_value_costs_no_other():
    class Unprintable:
        def __str__(self):
            raise RuntimeError("no text")

    odd = Unprintable()
    with warned() as messages, mlflow.start_run():
        mlflow.log_params({"odd": odd, "lr": 0.1, "optim": {"nesterov": True}, "text": "0.1"})
        mlflow.log_metrics({"odd": odd, "acc@1": 0.5, "": 1})
        mlflow.set_tags({"odd": odd, "team": "a", "": ""})
    view = only_run()
    assert view.params == {"lr": 0.1, "optim.nesterov": True, "text": "0.1"}
    assert rows(view.metrics(), "name", "step", "value") == [("acc@1", 0, 0.5)]
    assert (view.name, view.tags[1:]) == ("Default", ["team=a"])
    assert len(messages) == 5


def test_a_tensor_is_never_read_back_at_the_call(torch):
    class NoReading(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function is not torch.Tensor.__float__
            return function(*args, **kwargs or {})

    with mlflow.start_run(), NoReading():
        mlflow.log_metric("loss", torch.tensor([0.5], requires_grad=True), 2)
    assert rows(only_run().metrics(), "step", "value") == [(2, 0.5)]


def test_experiments_and_the_tracking_uri():
    assert (mlflow.get_experiment_by_name("digits"), mlflow.is_tracking_uri_set()) == (None, False)
    mlflow.set_tracking_uri("http://127.0.0.1:9")
    assert mlflow.get_tracking_uri() == "http://127.0.0.1:9"
    experiment_id = mlflow.create_experiment("digits")
    with mlflow.start_run(experiment_id=experiment_id) as run:
        assert isinstance(run, mlflow.ActiveRun)
    _experiments._known.remove("digits")
    with pytest.raises(mlflow.exceptions.MlflowException, match="exists"):
        mlflow.create_experiment("digits")
    with pytest.raises(mlflow.MlflowException, match="exactly one"):
        mlflow.set_experiment()
    assert mlflow.get_experiment(experiment_id).name == only_run().experiment == experiment_id


def test_figures_series_of_images_and_the_runs_own_folder_are_recorded():
    figure = pytest.importorskip("matplotlib.figure").Figure(figsize=(1, 1))
    with mlflow.start_run():
        mlflow.log_figure(figure, "plots/curve.svg")
        mlflow.log_image(numpy.zeros((2, 3), numpy.uint8), key="sample", step=4)
        Path(mlflow.get_artifact_uri("own.txt")).write_text("text")
        assert [path.name for path in Path(mlflow.get_artifact_uri()).iterdir()] == ["own.txt"]
    view = only_run()
    assert "<svg" in view.artifact_path("plots/curve.svg").read_text()
    assert view.artifact_path("own.txt", in_store=True).read_text() == "text"
    assert rows(view.images(), "name", "step") == [("sample", 4)]


def test_another_process_resumes_a_run_with_its_params_and_tags():
    with mlflow.start_run(run_name="first", tags={"stage": "train"}) as first:
        mlflow.log_param("lr", 0.1)
        mlflow.log_metric("loss", 2, 0)
    _record.RECORDS.clear()
    with mlflow.start_run(first.info.run_id) as second:
        assert (second.data.params, second.data.metrics) == ({"lr": "0.1"}, {"loss": 2})
        mlflow.set_tag("stage", "test")
        mlflow.log_metric("loss", 1, 1)
    view = only_run()
    assert (view.name, view.attempts, view.tags[1:]) == ("first", 2, ["stage=test"])
    assert rows(view.metrics(), "value") == [(2,), (1,)]


def test_the_first_run_inside_one_of_provtracks_joins_it_and_later_ones_are_its_children():
    with provtrack.start_run("mine") as own:
        for depth in (1, 2):
            with mlflow.start_run():
                mlflow.log_param("depth", depth)
        assert own.is_open
    assert [(view.parent, view.params) for view in runs()] == [
        (None, {"depth": 1}),
        (own.id, {"depth": 2}),
    ]


def test_ctrl_c_is_no_failure():
    with pytest.raises(KeyboardInterrupt), mlflow.start_run():
        raise KeyboardInterrupt
    assert (only_run().status, mlflow.last_active_run().info.status) == ("interrupted", "FAILED")


def test_each_thread_has_its_own_run():
    meeting = threading.Barrier(3)

    def trial(number):
        with mlflow.start_run():
            meeting.wait(60)
            mlflow.log_param("number", number)

    threads = [threading.Thread(target=trial, args=[number]) for number in (1, 2)]
    for thread in threads:
        thread.start()
    trial(0)
    for thread in threads:
        thread.join()
    assert sorted(view.params["number"] for view in runs()) == [0, 1, 2]


def test_nothing_is_recorded_when_provtrack_is_disabled(monkeypatch, store):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    with mlflow.start_run(run_name="off"), mlflow.start_run(nested=True) as child:
        mlflow.set_tags({"team": "a", "mlflow.runName": "renamed"})
        mlflow.log_metric("loss", 1)
    assert mlflow.get_parent_run(child.info.run_id).info.run_name == "off"
    assert not store.exists()


def test_a_reopened_run_keeps_every_value_of_a_step():
    with mlflow.start_run() as first:
        mlflow.log_metric("accuracy", 0.6)
    with mlflow.start_run(run_id=first.info.run_id):
        mlflow.log_metric("accuracy", 0.7)
    mlflow.log_metric("accuracy", 0.8, run_id=first.info.run_id)
    assert rows(only_run().metrics(), "step", "value") == [(0, 0.6), (0, 0.7), (0, 0.8)]


def test_a_logged_model_loads_again_and_a_stand_in_is_no_measurement(torch):
    model = torch.nn.Linear(2, 1)
    with mlflow.start_run() as trained:
        uri = mlflow.pytorch.log_model(model).model_uri
    with mlflow.start_run() as served, warned() as messages:
        assert torch.equal(mlflow.pytorch.load_model(uri).weight, model.weight)
        mlflow.log_metric("score", mlflow.evaluate().metrics["score"])
    store = provtrack.open_store()
    assert store.why(served.info.run_id).runs[1:] == [trained.info.run_id]
    assert store.run(served.info.run_id).metrics().num_rows == 0
    assert "'score' was not recorded" in messages[-1]
    with pytest.raises(mlflow.MlflowException, match="no model"):
        mlflow.pytorch.load_model(f"{uri}x")
