from pathlib import Path

import pytest

pytest.importorskip("torchtnt")

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchtnt.framework import AutoUnit, evaluate, fit, train
from torchtnt.framework.callbacks.dcp_saver import DistributedCheckpointSaver

import provtrack
from provtrack.integrations.torchtnt import ProvtrackCallback, ProvtrackLogger
from tests.integrations.training import ancestry, artifacts, run_example, runs
from tests.support import column, only_run, rows

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
DATA = DataLoader(TensorDataset(torch.ones(4, 2)))


class Unit(AutoUnit):
    def __init__(self, error=None, **options):
        super().__init__(module=torch.nn.Linear(2, 1), device=torch.device("cpu"), **options)
        self.logger, self.error = ProvtrackLogger(), error

    def configure_optimizers_and_lr_scheduler(self, module):
        return torch.optim.SGD(module.parameters(), lr=0.1), None

    def compute_loss(self, state, data):
        if self.error and self.train_progress.num_steps_completed == 1:
            raise self.error
        loss = self.module(data[0]).square().mean()
        self.logger.log(state.active_phase.name, loss, self.train_progress.num_steps_completed)
        return loss, None

    def on_train_end(self, state):
        super().on_train_end(state)
        self.logger.close()


@pytest.mark.slow
def test_the_example_is_one_run_on_two_ranks_and_its_resume_leads_back_to_it():
    first = run_example("torchtnt_autounit.py", "--epochs=2")
    assert (first.params["lr"], first.params["unit.gradient_accumulation_steps"]) == (0.01, 2)
    assert column(first.metrics("step_loss", reduce="mean"), "n_ranks") == [2] * 94
    assert rows(first.metrics("accuracy", reduce="mean"), "step", "n_ranks") == [(47, 2), (94, 2)]
    assert first.summary("accuracy").last > 0.8
    saves = artifacts(first, "output", "checkpoint")
    assert [step for _, step in saves] == [47, 94, 94]
    assert all((first.artifact_path(name) / ".metadata").is_file() for name, _ in saves)

    second = run_example("torchtnt_autounit.py", "--epochs=3")
    assert min(column(second.metrics("step_loss"), "step")) == 94
    (newest,) = Path("checkpoints").iterdir()
    came_from, names = ancestry(newest)
    assert came_from == {first.id, second.id}
    assert "train" in names


@pytest.mark.parametrize("order", [1, -1])
def test_train_and_evaluate_are_one_run_wherever_the_saver_is_among_the_callbacks(order):
    unit, recorder = Unit(gradient_accumulation_steps=2), ProvtrackCallback("tnt")
    saver = DistributedCheckpointSaver("out", save_every_n_train_steps=3, keep_last_n_checkpoints=1)
    train(unit, DATA, max_epochs=1, callbacks=[recorder, saver][::order])
    evaluate(unit, DATA, callbacks=[recorder])
    provtrack.end_run()
    view = only_run()
    assert (view.experiment, view.attempts, view.summary("EVALUATE").count) == ("tnt", 1, 4)
    own, ours = (rows(view.metrics(name), "step", "value") for name in ("TRAIN", "step_loss"))
    assert own == ours
    assert [step for _, step in artifacts(view, "output", "checkpoint")] == [3, 4]
    assert column(view.phases("compute"), "step") == [0, 1, 2, 3]


@pytest.mark.slow
def test_trials_are_runs_of_their_own_each_with_its_status():
    train(Unit(), DATA, max_epochs=1, callbacks=[ProvtrackCallback()])
    with pytest.raises(ValueError, match="diverged"):
        train(Unit(ValueError("diverged")), DATA, max_epochs=1, callbacks=[ProvtrackCallback()])
    with pytest.raises(KeyboardInterrupt):  # of which TorchTNT tells no callback
        train(Unit(KeyboardInterrupt()), DATA, max_epochs=1, callbacks=[ProvtrackCallback()])
    train(Unit(), DATA, max_epochs=2, callbacks=[ProvtrackCallback()])
    provtrack.end_run()
    assert [(view.status, view.summary("TRAIN").count) for view in runs()] == [
        ("finished", 4),
        ("failed", 1),
        ("interrupted", 1),
        ("finished", 8),
    ]


@pytest.mark.slow
def test_a_checkpoint_from_elsewhere_is_asked_for_and_then_linked():
    saver = DistributedCheckpointSaver("elsewhere")
    train(Unit(), DATA, max_epochs=1, callbacks=[ProvtrackCallback(), saver])
    (path,) = map(str, Path("elsewhere").iterdir())

    def resume(**options):
        saver.restore(path, unit := Unit())
        train(unit, DATA, max_epochs=2, callbacks=[ProvtrackCallback(**options)])

    with pytest.warns(provtrack.ProvtrackWarning, match="restored_from="):
        resume()
    resume(restored_from=path)
    provtrack.end_run()
    first, _, third = runs()
    assert first.id in ancestry(third.id)[0]


@pytest.mark.parametrize("evaluated", [0, 4])
def test_of_two_checkpoints_of_one_training_step_the_restored_one_is_the_input(evaluated):
    def callbacks():
        return [ProvtrackCallback(), DistributedCheckpointSaver("out", save_every_n_epochs=1)]

    fit(Unit(), DATA, DATA, max_epochs=1, callbacks=callbacks())
    assert len(list(Path("out").iterdir())) == 2
    name = f"epoch_1_train_step_4_eval_step_{evaluated}"
    DistributedCheckpointSaver.restore(f"out/{name}", unit := Unit())
    fit(unit, DATA, DATA, max_epochs=2, callbacks=callbacks())
    provtrack.end_run()
    first, second = runs()
    assert artifacts(second, "input", "checkpoint") == [(name, None)]
    assert first.id in ancestry(second.id)[0]


def test_the_logger_alone_starts_a_run_and_close_ends_it():
    logger = ProvtrackLogger("alone")
    logger.log_dict({"a": torch.tensor([1.5]), "b": np.array([[2]]), "c": 3}, 7)
    logger.close()
    view = only_run()
    assert (view.experiment, view.status) == ("alone", "finished")
    assert rows(view.metrics(), "name", "step", "value") == [
        ("a", 7, 1.5),
        ("b", 7, 2),
        ("c", 7, 3),
    ]


def test_a_loggers_options_that_come_too_late_are_not_dropped_in_silence():
    unit = Unit()
    unit.logger = ProvtrackLogger("too late")
    with pytest.warns(provtrack.ProvtrackWarning, match="experiment and options are not used"):
        train(unit, DATA, max_epochs=1, callbacks=[ProvtrackCallback()])
    provtrack.end_run()
    assert only_run().summary("TRAIN").count == 4


def test_a_value_that_cannot_be_logged_does_not_take_its_row_with_it():
    with pytest.warns(provtrack.ProvtrackWarning, match="'strange' was not recorded"):
        ProvtrackLogger().log_dict({"strange": object(), "loss": 1}, 0)
    provtrack.end_run()
    assert column(only_run().metrics(), "name") == ["loss"]
