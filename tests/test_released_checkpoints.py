"""Every release must load what users pickled with an earlier one, and go on recording with it.

A pickle names private modules, classes and attributes, so these tests fail when one is renamed.
The files are never regenerated. `checkpoints/make_be8504c.py` shows what they hold.
"""

import pickle
from pathlib import Path

import pytest

import provtrack
from provtrack.integrations import prov4ml, wandb
from tests.support import column, only_run, rows

RELEASED = Path(__file__).with_name("checkpoints") / "be8504c"
pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning", "ignore:::lightning")


def load(name, framework_object=None):
    """Unpickle a file, with `framework_object` in place of the trainer that was left out of it."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _):
            return framework_object

    with (RELEASED / f"{name}.pickle").open("rb") as file:
        return Unpickler(file).load()


def four_rows():
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(4, 2)))


def checkpoints(view):
    return [name for name, kind in rows(view.artifacts(), "name", "kind") if kind == "checkpoint"]


def test_a_run_knows_its_id_and_takes_calls_although_its_job_is_over(store):
    run = load("run")
    run.log({"loss": 1.0})
    run.end()
    assert (type(run), run.id, run.rank, run.attempt) == (provtrack.Run, "released", 0, 1)
    assert not store.exists()


def test_a_tracker_keeps_its_state_and_records_in_the_new_run():
    tracker = load("mlbench")
    assert (tracker.current_epoch, tracker.best_metric_value) == (1, 80)
    tracker.record_loss(4.0)
    tracker.train()
    tracker.batch_start()
    tracker.batch_end()
    tracker.record_loss(1.0)
    provtrack.end_run()
    assert (tracker.epoch_stats["val_loss"].avg, len(tracker.cumulative_train_time)) == (3, 2)
    assert sorted(rows(only_run().metrics("loss"), "step", "value")) == [(1, 4), (2, 1)]


def test_a_file_of_torch_save_loads_and_is_an_input_of_its_trackers_run():
    torch = pytest.importorskip("torch")
    state = torch.load(RELEASED / "checkpoint.pt", weights_only=False)
    state["tracker"].record_loss(1.0)
    provtrack.end_run()
    assert (state["weight"].tolist(), state["run"].id) == ([1, 1], "released")
    assert state["config"].lr == 0.1
    assert rows(only_run().artifacts(), "role", "name") == [("input", "checkpoint.pt")]


def test_a_wandb_run_keeps_its_config_summary_and_step():
    saved = load("wandb")
    run, config, summary = saved["run"], saved["config"], saved["summary"]
    assert (run.id, run.path, run.name, run.step) == ("wandb", "released/wandb", "first", 1)
    assert (config.lr, summary["val/loss"], summary["_step"]) == (0.1, 0.5, 0)
    config.epochs = 3
    run.log({"val/loss": 0.25, "val/error": 0.5})
    Path("more.txt").write_text("more")
    assert run.save("more.txt") == [str(Path("more.txt").absolute())]
    assert run.log_artifact("more.txt").name == "more.txt"
    assert (dict(run.config), summary["val/loss"], run.step) == ({"lr": 0.1, "epochs": 3}, 0.25, 2)
    for name in ("run", "second_run", "disabled_run"):
        saved[name].finish()
    assert (saved["second_run"].id, saved["disabled_run"].disabled) == ("second", True)


def test_wandb_media_and_artifacts_can_be_logged_to_a_new_run():
    saved = load("wandb")
    Path("weights").write_text("weights")
    saved["artifact"].add_file("weights")
    with wandb.init(config=saved["config"]):
        wandb.log({name: saved[name] for name in ("table", "histogram", "unsupported")})
        wandb.log_artifact(saved["artifact"])
    view = only_run()
    assert (view.params, view.artifact_path("net").read_text()) == ({"lr": 0.1}, "weights")
    assert column(view.texts()) == ['{"columns": ["x"], "data": [[1]]}']
    assert column(view.arrays()) == [[0, 1, 2, 1, 2, 1]]


def test_prov4mls_enums_and_tracked_objects_record_in_a_new_run():
    saved = load("prov4ml", pytest.importorskip("torch").nn.Linear(2, 1))
    with provtrack.start_run():
        assert saved["function"](-2) == 2
        saved["log_epoch"](1)
        prov4ml.end_run()
    assert saved["context"] is prov4ml.Context.TRAINING
    assert saved["metrics_type"] is prov4ml.MetricsType.ZARR
    assert rows(only_run().metrics(), "name", "context", "value") == [("abs", "validation", 2)]
    assert column(only_run().arrays(), "name") == ["net/weight", "net/bias"]


def test_prov4mls_lightning_logger_keeps_its_prefix():
    pytest.importorskip("lightning")
    load("prov4ml_logger").log_metrics({"loss": 1.0}, 0)
    provtrack.end_run()
    assert (only_run().experiment, column(only_run().metrics(), "name")) == ("released", ["p-loss"])


def test_a_lightning_logger_and_what_it_put_in_its_trainer_record_a_fit():
    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            self.log("loss", loss := self.layer(batch[0]).sum())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = ("enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=2, log_every_n_steps=1, **dict.fromkeys(quiet, False)
    )
    saved = load("lightning", trainer)
    trainer.logger, trainer.callbacks = saved["logger"], saved["callbacks"]
    trainer.save_checkpoint = saved["save_checkpoint"]
    trainer.fit(Model(), four_rows())
    saved["save_checkpoint"]("last.ckpt")
    provtrack.end_run()
    view = only_run()
    assert (view.experiment, view.tags, view.summary("loss").count) == ("released", ["kept"], 2)
    assert checkpoints(view) == ["last.ckpt"]


def test_a_trainer_callback_and_what_it_put_in_its_trainer_record_a_training():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    args = transformers.TrainingArguments("out", use_cpu=True, max_steps=2, logging_steps=1)
    data = [{"input_ids": [1, 2], "labels": [1, 2]}]
    trainer = transformers.Trainer(model, args, train_dataset=data)
    saved = load("transformers", trainer)
    trainer.add_callback(saved["callback"])
    saved["train"]()
    saved["save_model"]("tuned")
    provtrack.end_run()
    view = only_run()
    assert (view.experiment, view.tags, view.summary("loss").count) == ("released", ["kept"], 2)
    assert view.artifact_path("tuned").is_dir()


def test_torchtnts_callback_and_logger_and_what_they_put_in_a_saver_record_a_training():
    framework, torch = pytest.importorskip("torchtnt.framework"), pytest.importorskip("torch")
    from torchtnt.framework.callbacks.dcp_saver import DistributedCheckpointSaver

    class Unit(framework.AutoUnit):
        def configure_optimizers_and_lr_scheduler(self, module):
            return torch.optim.SGD(module.parameters(), lr=0.1), None

        def compute_loss(self, state, data):
            return self.module(data[0]).sum(), None

    saver = DistributedCheckpointSaver("out")
    saved = load("torchtnt", saver)
    saver._checkpoint_impl = saved["_checkpoint_impl"]
    unit = Unit(module=torch.nn.Linear(2, 1), device=torch.device("cpu"))
    framework.train(unit, four_rows(), max_epochs=1, callbacks=[saved["callback"], saver])
    saved["logger"].log("score", 0.5, 4)
    provtrack.end_run()
    view = only_run()
    assert (view.tags, view.summary("step_loss").count) == (["kept"], 4)
    assert (view.summary("score").last, len(checkpoints(view))) == (0.5, 1)
