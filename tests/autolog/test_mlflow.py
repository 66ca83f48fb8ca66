"""`provtrack run` on scripts that use the real MLflow. Generated programs are in integrations/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.autolog.tracked import RUN, files, tracked, without
from tests.integrations.training import runs
from tests.oracles import offline
from tests.support import only_run, rows, write_script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
pytest.importorskip("torch")
long = pytest.mark.long

SINGLE = """
    import mlflow, mlflow.pytorch, torch
    from mlflow.exceptions import MlflowException
    from mlflow.models import infer_signature
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    mlflow.set_experiment("digits")
    with mlflow.start_run(tags={"team": "a"}):
        mlflow.log_params({"depth": 2, "sizes": [1, 2]})
        for _ in range(3):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            mlflow.log_metric("accuracy", 0.5)
        mlflow.log_metrics({"best": 0.75}, 0)
        open("notes.txt", "w").write("text")
        mlflow.log_artifact("notes.txt")
        mlflow.log_image(torch.zeros(2, 2).numpy(), key="sample", step=1, synchronous=True)
        mlflow.pytorch.log_model(
            model, name="net", pip_requirements=[], serialization_format="pickle"
        )
"""
LIGHTNING = """
    import sys, lightning, torch
    from lightning.pytorch.loggers import MLFlowLogger
    from provtrack.integrations.lightning import ProvtrackLogger

    class Model(lightning.LightningModule):
        def __init__(self, rate):
            super().__init__()
            self.save_hyperparameters()
            self.net = torch.nn.Linear(1, 1)
        def training_step(self, batch):
            self.log("train_loss", self.hparams.rate)
            return self.net(batch).sum()
        def test_step(self, batch):
            self.log("test_loss", self.hparams.rate)
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.rate)

    for rate in (0.5, 0.25):
        loggers = [MLFlowLogger("sweep", f"rate {rate}")]
        loggers += [ProvtrackLogger()] if sys.argv[1] == "True" else []
        trainer = lightning.Trainer(
            logger=loggers, max_epochs=1, log_every_n_steps=1, enable_checkpointing=False
        )
        model, loader = Model(rate), torch.utils.data.DataLoader(torch.ones(2, 1))
        trainer.fit(model, loader)
        trainer.test(model, loader)
        loggers[0].log_metrics({"own": rate}, 7)
"""
TRAINER = """
    import sys, mlflow, torch, transformers
    from provtrack.integrations.transformers import ProvtrackCallback

    class Own(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            if "loss" in logs:
                mlflow.log_metric("own", 1, state.global_step)

    data = [{"input_ids": torch.tensor([1, 2]), "labels": torch.tensor([1, 2])}] * 2
    for rate in (0.5, 0.25):
        mlflow.end_run()
        config = transformers.GPT2Config(vocab_size=4, n_embd=4, n_layer=1, n_head=1)
        args = transformers.TrainingArguments(
            "out", use_cpu=True, max_steps=2, logging_steps=1, save_strategy="no",
            learning_rate=rate, run_name=f"rate {rate}", report_to="mlflow",
        )
        trainer = transformers.Trainer(
            transformers.GPT2LMHeadModel(config), args, train_dataset=data, eval_dataset=data,
            callbacks=[Own(), *[ProvtrackCallback()] * (sys.argv[1] == "True")],
        )
        trainer.train()
        trainer.evaluate()
"""


def with_mlflow(source, *arguments, uri="mlruns", code=0):
    pytest.importorskip("mlflow")
    env = os.environ | {"MLFLOW_TRACKING_URI": uri, "MLFLOW_ALLOW_FILE_STORE": "true"}
    command = offline(*RUN, "--", sys.executable, write_script(source), *map(str, arguments))
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "ProvtrackWarning" not in done.stderr


def points(view, *names):
    return rows(view.metrics(*names), "name", "step", "value")


@pytest.mark.parametrize(
    "uri",
    [*(pytest.param(uri, marks=long) for uri in ("mlruns", "sqlite:///m.db")), "not installed"],
)
def test_a_single_run_is_the_commands_own_and_mlflows_files_are_left_out(uri):
    if uri == "not installed":
        tracked(SINGLE, launcher=without("mlflow"))
    else:
        with_mlflow(SINGLE, uri=uri)
    view = only_run()
    assert sorted(points(view, "accuracy", "best")) == [
        *(("accuracy", step, 0.5) for step in range(3)),
        ("best", 0, 0.75),
    ]
    assert (view.params["depth"], view.params["sizes"]) == (2, [1, 2])
    assert "team=a" in view.tags
    assert sorted(files()) == [("output", "net"), ("output", "notes.txt")]
    assert (view.artifact_path("net") / "data" / "model.pth").is_file()
    assert rows(view.images(), "name", "step") == [("sample", 1)]
    assert (view.status, view.gaps) == ("finished", [])


@long
def test_a_run_that_a_crash_leaves_open_has_failed_although_mlflow_calls_it_finished():
    source = """
        import mlflow
        for number in range(2):
            mlflow.end_run()
            mlflow.start_run()
        raise ValueError
    """
    with_mlflow(source, code=1)
    assert [view.status for view in runs()] == ["failed", "finished", "failed"]


@long
def test_the_clients_runs_are_trials_but_not_those_that_it_only_tags():
    with_mlflow("import mlflow; mlflow.start_run()")
    source = """
        import mlflow
        client = mlflow.MlflowClient()
        for old in client.search_runs(["0"]):
            client.set_tag(client.get_run(old.info.run_id).info.run_id, "seen", "yes")
        for depth in (1, 2):
            run_id = client.create_run("0", run_name=f"depth {depth}").info.run_id
            client.log_param(run_id, "depth", depth)
            client.log_metric(run_id, "score", depth / 2, step=3)
            client.set_terminated(run_id)
    """
    with_mlflow(source)
    _, command, *trials = runs()
    assert command.tags == []
    assert [(view.name, view.parent, view.params["depth"], points(view)) for view in trials] == [
        (f"depth {depth}", command.id, depth, [("score", 3, depth / 2)]) for depth in (1, 2)
    ]


@long
def test_nested_runs_in_optunas_threads_are_each_that_trial():
    pytest.importorskip("optuna")
    source = """
        import mlflow, optuna
        def objective(trial):
            with mlflow.start_run(parent_run_id=parent.info.run_id):
                mlflow.log_metric("score", trial.number)
            return trial.suggest_float("x", 0, 1)
        with mlflow.start_run() as parent:
            optuna.create_study().optimize(objective, n_trials=4, n_jobs=2)
    """
    with_mlflow(source)
    scored = [view for view in runs() if "score" in view.metrics()["name"].to_pylist()]
    assert sorted(points(view, "score") for view in scored) == [[("score", 0, n)] for n in range(4)]
    assert all("x" in view.params for view in scored)
    assert len(runs()) <= 6  # the command's, the parent's and the trials'


@long
@pytest.mark.parametrize("has_adapter", [False, True])
def test_each_run_of_lightnings_logger_is_a_trial_with_each_value_once(has_adapter):
    pytest.importorskip("lightning")
    with_mlflow(LIGHTNING, has_adapter)
    command, *trials = runs()
    assert command.metrics().num_rows == 0
    for view, rate in zip(trials, (0.5, 0.25), strict=True):
        assert (view.name, view.params["rate"], view.status) == (f"rate {rate}", rate, "finished")
        assert sorted(points(view, "train_loss", "test_loss", "own")) == [
            ("own", 7, rate),
            ("test_loss", 2, rate),
            ("train_loss", 0, rate),
            ("train_loss", 1, rate),
        ]
    assert n_points_in_mlflow("train_loss") == 4


@long
@pytest.mark.parametrize("has_adapter", [False, True])
def test_each_run_of_the_trainers_callback_is_a_trial_with_each_value_once(has_adapter):
    pytest.importorskip("transformers")
    with_mlflow(TRAINER, has_adapter)
    command, *trials = runs()
    assert command.metrics().num_rows == 0
    for view, rate in zip(trials, (0.5, 0.25), strict=True):
        assert (view.name, view.params["learning_rate"]) == (f"rate {rate}", rate)
        assert ("model.n_embd" in view.params, "n_embd" in view.params) == (True, False)
        table = rows(view.metrics("loss", "eval_loss", "own"), "context", "name", "step")
        assert sorted(point for context, *point in table if context != "autolog") == [
            ["eval_loss", 2],
            *([name, step] for name in ("loss", "own") for step in (1, 2)),
        ]
    assert n_points_in_mlflow("loss") == 4


@long
def test_what_accelerate_gives_both_trackers_is_recorded_once():
    pytest.importorskip("accelerate")
    source = """
        from accelerate import Accelerator
        from provtrack.integrations.accelerate import ProvtrackTracker
        accelerator = Accelerator(log_with=["mlflow", ProvtrackTracker()], project_dir=".")
        accelerator.init_trackers("both", {"depth": 2})
        accelerator.log({"score": 0.5}, 1)
        accelerator.end_training()
    """
    with_mlflow(source)
    assert (points(only_run()), only_run().params["depth"]) == ([("score", 1, 0.5)], 2)
    assert n_points_in_mlflow("score") == 1


def n_points_in_mlflow(key):
    return sum(path.read_text().count("\n") for path in Path().glob(f"**/metrics/{key}"))
