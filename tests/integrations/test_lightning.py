import os
import signal
import threading
from pathlib import Path

import pytest

pytest.importorskip("lightning")

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, TensorDataset

import provtrack
from provtrack.integrations import prov4ml
from provtrack.integrations.lightning import ProvtrackLogger
from provtrack.integrations.prov4ml.utils import prov_getters
from tests.integrations.training import ancestry, artifacts, run_example, runs
from tests.support import column, only_run, rows, run_script

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning", "ignore:::lightning")
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


class Model(lightning.LightningModule):
    def __init__(self, lr=0.1, at_step=None):
        super().__init__()
        self.save_hyperparameters("lr")
        self.layer, self.at_step = torch.nn.Linear(2, 1), at_step or {}

    def training_step(self, batch):
        self.at_step.get(self.global_step, lambda: None)()
        self.log("loss", loss := self.layer(batch[0]).square().mean())
        return loss

    def validation_step(self, batch):
        self.log("loss", self.layer(batch[0]).square().mean())

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


def data():
    return DataLoader(TensorDataset(torch.ones(4, 2)), batch_size=2)


def trainer(logger=None, max_epochs=2, **options):
    logger = logger or ProvtrackLogger()
    return lightning.Trainer(
        logger=logger, accelerator="cpu", max_epochs=max_epochs, **QUIET, **options
    )


def fail():
    raise ValueError("diverged")


@pytest.mark.slow
def test_the_example_is_one_run_under_ddp_and_its_resume_under_ddp_spawn_leads_back_to_it():
    first = run_example("lightning_ddp.py", "--epochs=2")
    assert (first.attempts, first.params["width"]) == (1, 64)
    assert column(first.metrics("loss", reduce="mean"), "n_ranks") == [2] * 44
    assert first.summary("val_accuracy", context="validation").best > 0.8
    assert first.summary("test_accuracy", context="test").last > 0.8
    assert {"data", "forward", "backward", "optimizer"} < set(column(first.phases(), "name"))
    saves = artifacts(first, "output", "checkpoint")
    assert ("epoch=0-step=22.ckpt", 22) in saves
    assert len(saves) == len(set(saves))

    resume = ["--epochs=4", "--resume=checkpoints/last.ckpt", "--strategy=ddp_spawn"]
    second = run_example("lightning_ddp.py", *resume)
    assert set(column(second.metrics("loss"), "rank")) == {0, 1}
    assert set(column(second.metrics("test_accuracy"), "rank")) == {0, 1}
    came_from, names = ancestry("checkpoints/last.ckpt")
    assert came_from == {first.id, second.id}
    assert "train" in names


@pytest.mark.slow
def test_pytorch_lightning_names_a_slow_rank_and_ends_as_interrupted():
    run_script(
        """
        import os, signal, time
        import pytorch_lightning as pl, torch
        from provtrack.integrations.lightning import ProvtrackLogger

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 200
            def __getitem__(self, index):
                time.sleep(0.05 * torch.distributed.get_rank())
                return torch.ones(2)

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def training_step(self, batch):
                if self.global_step == 40:
                    os.kill(os.getpid(), signal.SIGINT)
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        assert isinstance(logger := ProvtrackLogger(), pl.loggers.Logger)
        logger.log_hyperparams({"before_fit": True})
        trainer = pl.Trainer(logger=logger, accelerator="cpu", devices=2, max_epochs=1)
        trainer.fit(Model(), torch.utils.data.DataLoader(Data()))
        """,
        code=1,
    )
    view = only_run()
    assert (view.status, view.ranks, view.params["before_fit"]) == ("interrupted", 2, True)
    assert rows(view.stragglers(), "rank", "phase") == [(1, "data")]


def test_sigterm_ends_the_run_as_interrupted():
    with pytest.raises(SystemExit):
        trainer().fit(Model(at_step={1: lambda: signal.raise_signal(signal.SIGTERM)}), data())
    assert only_run().status == "interrupted"


def test_validate_fit_test_and_a_save_by_hand_are_one_run():
    one, model = trainer(), Model()
    one.validate(model, data(), verbose=False)
    one.fit(model, data(), data())
    one.save_checkpoint("final.ckpt")
    trainer(one.logger).test(model, data(), ckpt_path="final.ckpt", verbose=False)
    provtrack.end_run()
    view = only_run()
    contexts = column(view.metrics("loss"), "context")
    assert contexts == ["validation", *["train", "train", "validation"] * 2, "test"]
    assert artifacts(view, "output", "checkpoint") == [
        ("epoch=0-step=2.ckpt", 2),
        ("epoch=1-step=4.ckpt", 4),
        ("final.ckpt", 4),
    ]
    assert view.artifact_path("epoch=0-step=2.ckpt").is_file()  # which Lightning has deleted
    assert artifacts(view, "input", "checkpoint") == [("final.ckpt", None)]
    assert Path("lightning_logs", view.id, "checkpoints").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_trials_are_runs_of_their_own_each_with_its_status(is_shared):
    logger = ProvtrackLogger() if is_shared else None
    trainer(logger).fit(Model(0.1), data())
    with pytest.raises(ValueError, match="diverged"):
        trainer(logger).fit(Model(0.2, {1: fail}), data())
    trainer(logger).fit(Model(0.3), data())
    provtrack.end_run()
    assert [(v.params["lr"], v.status, v.summary("loss").count) for v in runs()] == [
        (0.1, "finished", 4),
        (0.2, "failed", 1),
        (0.3, "finished", 4),
    ]


@pytest.mark.slow
def test_a_test_after_another_trial_goes_back_to_its_own_run():
    first, model = trainer(), Model(0.1)
    first.fit(model, data())
    trainer().fit(Model(0.2), data())
    first.test(model, data(), verbose=False)
    provtrack.end_run()
    tested = {v.params["lr"]: v.metrics("loss", context="test").num_rows for v in runs()}
    assert tested == {0.1: 1, 0.2: 0}


def test_trials_under_one_given_id_are_numbered(monkeypatch):
    monkeypatch.setenv("PROVTRACK_RUN_ID", "lightning-job")
    for _ in range(2):
        trainer().fit(Model(), data())
    assert [view.id for view in runs()] == ["lightning-job", "lightning-job-2"]


def test_a_trainer_inside_a_hook_does_not_end_the_outer_run():
    trainer().fit(Model(at_step={1: lambda: trainer().fit(Model(), data())}), data())
    provtrack.end_run()
    assert (only_run().status, only_run().summary("loss").count) == ("finished", 8)


def test_a_users_run_is_used_and_left_open():
    with provtrack.start_run("mine") as run:
        with pytest.raises(ValueError, match="diverged"):
            trainer().fit(Model(at_step={1: fail}), data())
        trainer().fit(Model(), data())
        ProvtrackLogger().log_hyperparams({"alone": 1})
        run.log({"after": 1})
    view = only_run()
    assert (view.status, view.summary("loss").count, view.params["alone"]) == ("finished", 5, 1)


def test_a_restart_hides_the_steps_that_it_lost_and_keeps_its_checkpoint():
    def fit(model, epochs, **options):
        saver = ModelCheckpoint(".", filename="saved", every_n_epochs=2)
        one = trainer(ProvtrackLogger(run_id="again"), epochs, callbacks=[saver])
        one.fit(model, data(), **options)

    with pytest.raises(ValueError, match="diverged"):
        fit(Model(at_step={7: fail}), 9)
    fit(Model(), 3, ckpt_path="saved.ckpt")
    provtrack.end_run()
    view = only_run()
    assert rows(view.metrics("loss"), "step", "attempt")[3:] == [(3, 1), (4, 2), (5, 2)]
    assert view.artifact_path("saved.ckpt", step=4).is_file()


def test_a_checkpoint_that_is_saved_in_the_background_is_recorded_once_it_is_whole():
    may_finish = threading.Event()

    class Slow(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            Path(path).write_bytes(b"half")
            may_finish.wait(60)
            super().save_checkpoint(checkpoint, path)

    saver = ModelCheckpoint(".", filename="{step}", save_top_k=-1)
    one = trainer(plugins=[AsyncCheckpointIO(Slow())], callbacks=[saver])
    one.fit(Model(at_step={3: may_finish.set}), data())
    provtrack.end_run()
    for name in ("step=2.ckpt", "step=4.ckpt"):
        assert only_run().artifact_path(name).read_bytes() == Path(name).read_bytes() != b"half"


def test_the_tuners_files_are_neither_inputs_nor_outputs():
    one, model = trainer(enable_checkpointing=False), Model()
    Tuner(one).lr_find(model, data(), num_training=3, update_attr=False)
    one.fit(model, data())
    provtrack.end_run()
    assert set(column(only_run().artifacts(), "kind")) == {"dataset"}
    assert only_run().summary("loss").count == 4


def test_fabric_can_use_the_logger():
    fabric = lightning.Fabric(accelerator="cpu", loggers=ProvtrackLogger("fabric"))
    fabric.logger.log_hyperparams({"lr": 0.5})
    fabric.log("loss", torch.tensor(2.0), step=7)
    provtrack.end_run()
    view = only_run()
    assert (view.params, rows(view.metrics(), "step", "value")) == ({"lr": 0.5}, [(7, 2.0)])


def test_prov4mls_logger_logs_to_the_run_of_its_start_run(monkeypatch):
    monkeypatch.setattr("provtrack.integrations.prov4ml._runs._last_start", {})
    prov4ml.start_run("www.example.org", "exp", "prov")
    trainer(prov4ml.ProvMLLogger(prefix="p"), max_epochs=1).fit(Model(), data())
    prov4ml.end_run()
    view = only_run("prov")
    assert list(prov_getters.get_metric(view, "p-loss_Context.TRAINING")["epoch"]) == [0, 1]
    assert "checkpoint" in column(view.artifacts(), "kind")


def test_a_value_that_cannot_be_logged_does_not_take_its_row_with_it():
    with pytest.warns(provtrack.ProvtrackWarning, match="'odd' was not recorded"):
        ProvtrackLogger().log_metrics({"odd": object(), "loss": 1}, 0)
    provtrack.end_run()
    assert column(only_run().metrics(), "name") == ["loss"]


def test_training_goes_on_with_a_warning_where_there_can_be_no_store():
    Path("file").write_text("")
    one = trainer(ProvtrackLogger(store="file/store"))
    with pytest.warns(provtrack.ProvtrackWarning, match="training goes on.*file/store"):
        one.fit(Model(), data())
    assert one.global_step == 4


def test_when_disabled_it_records_nothing(monkeypatch, store):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    (one := trainer()).fit(Model(), data())
    assert (one.global_step, os.path.exists(store)) == (4, False)


def test_a_misspelt_option_is_refused_before_training():
    with pytest.raises(TypeError, match="'tag'"):
        ProvtrackLogger(tag="baseline")


def test_the_best_save_is_lightnings_own_where_every_step_has_a_value():
    class Scripted(Model):
        def training_step(self, batch):
            self.log("score", float([9, 5, 1, 7][self.global_step]))
            return super().training_step(batch)

    saver = ModelCheckpoint(monitor="score", every_n_train_steps=1, save_top_k=-1)
    trainer(callbacks=[saver]).fit(Scripted(), data())
    best = only_run().best_save()
    assert (best.name, best.score.value) == (Path(saver.best_model_path).name, 1)


def test_a_callback_of_a_later_prov4ml_warns_and_training_goes_on():
    with pytest.warns(provtrack.ProvtrackWarning, match="yProvMLCallback is not recorded"):
        callback = prov4ml.yProvMLCallback()
    trainer(callbacks=[callback]).fit(Model(), data())
    assert only_run().summary("loss", context="train").count == 4
