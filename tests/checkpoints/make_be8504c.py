"""The script that wrote the pickles in `be8504c/`, with the release at that commit.

It is kept to show what they hold. Never run it again with later code: users' checkpoints do not
change either. It was run in an empty `/tmp/example`, with the release on `PYTHONPATH`.

A framework's own object (a trainer, a saver, a model) is replaced by a persistent id, so that the
files name no framework's internals. `SummaryWriter` is missing: the release could not pickle one.
"""

import pickle
from pathlib import Path
from types import SimpleNamespace

import lightning
import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader, TensorDataset
from torchtnt.framework import AutoUnit, train
from torchtnt.framework.callbacks.dcp_saver import DistributedCheckpointSaver

import provtrack
from provtrack.integrations import mlbench, prov4ml, torchtnt, wandb
from provtrack.integrations.lightning import ProvtrackLogger
from provtrack.integrations.transformers import ProvtrackCallback

DATA = DataLoader(TensorDataset(torch.ones(4, 2)), batch_size=2)


def save(name, value, trainer=NotImplemented):
    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            return "trainer" if part is trainer else None

    with open(f"{name}.pickle", "wb") as file:
        Pickler(file).dump(value)


def save_run_and_tracker():
    with provtrack.start_run("released", run_id="released") as run:
        save("run", run)
        metric = SimpleNamespace(name="Prec@1")
        tracker = mlbench.Tracker([metric], "job", 0)
        tracker.batch_start()
        tracker.record_batch_fwd_pass()
        tracker.batch_end()
        tracker.validation()
        tracker.record_metric(metric, 80.0)
        tracker.epoch_end()
        tracker.record_loss(2.0)
        save("mlbench", tracker)

        wandb.init(config={"lr": 0.1})
        state = {"weight": torch.ones(2), "run": run, "config": wandb.config, "tracker": tracker}
        torch.save(state, "checkpoint.pt")
        wandb.finish()


def save_wandb():
    run = wandb.init(project="released", name="first", id="wandb", config={"lr": 0.1})
    wandb.define_metric("val/*", step_metric="epoch", summary="min")
    wandb.log({"epoch": 1, "val/loss": 0.5})
    Path("notes.txt").write_text("notes")
    wandb.save("notes.txt")
    artifact = wandb.Artifact("net", "model", metadata={"epoch": 1})
    artifact.add_reference("s3://bucket/net")
    parts = {
        "run": run,
        "config": wandb.config,
        "summary": wandb.summary,
        "second_run": wandb.init(id="second", reinit="create_new"),
        "disabled_run": wandb.init(mode="disabled", reinit="create_new"),
        "artifact": artifact,
        "table": wandb.Table(["x"], [[1]]),
        "histogram": wandb.Histogram(np_histogram=np.histogram([0, 0, 2], 2)),
        "unsupported": wandb.Video("clip.mp4"),
    }
    save("wandb", parts)
    parts["second_run"].finish()
    wandb.finish()


def save_prov4ml():
    prov4ml.start_run("released")
    model = prov4ml.WeightDistributionTrackedModel("net", torch.nn.Linear(2, 1))
    parts = {
        "context": prov4ml.Context.TRAINING,
        "metrics_type": prov4ml.MetricsType.ZARR,
        "function": prov4ml.ProvenanceTrackedFunction(abs, prov4ml.Context.VALIDATION),
        "log_epoch": model.log_epoch,
    }
    save("prov4ml", parts, model)
    save("prov4ml_logger", prov4ml.ProvMLLogger("released", prefix="p"))
    prov4ml.end_run()


def save_lightning():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            parts = {
                "logger": self.logger,
                "callbacks": self.trainer.callbacks,
                "save_checkpoint": self.trainer.save_checkpoint,
            }
            save("lightning", parts, self.trainer)
            return self.layer(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = ("enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    logger = ProvtrackLogger("released", tags=["kept"])
    trainer = lightning.Trainer(logger=logger, max_steps=1, **dict.fromkeys(quiet, False))
    trainer.fit(Model(), DATA)
    provtrack.end_run()


def save_transformers():
    sizes = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    args = transformers.TrainingArguments("out", use_cpu=True, max_steps=1, save_strategy="no")
    data = [{"input_ids": torch.tensor([1, 2]), "labels": torch.tensor([1, 2])}]
    callback = ProvtrackCallback("released", tags=["kept"])
    trainer = transformers.Trainer(model, args, train_dataset=data, callbacks=[callback])
    trainer.train()
    parts = {"callback": callback, "train": trainer.train, "save_model": trainer.save_model}
    save("transformers", parts, trainer)
    provtrack.end_run()


def save_torchtnt():
    class Unit(AutoUnit):
        def configure_optimizers_and_lr_scheduler(self, module):
            return torch.optim.SGD(module.parameters(), lr=0.1), None

        def compute_loss(self, state, data):
            return self.module(data[0]).sum(), None

    callback = torchtnt.ProvtrackCallback("released", tags=["kept"])
    saver = DistributedCheckpointSaver("saved")
    train(Unit(module=torch.nn.Linear(2, 1)), DATA, max_epochs=1, callbacks=[callback, saver])
    parts = {
        "callback": callback,
        "logger": torchtnt.ProvtrackLogger("released"),
        "_checkpoint_impl": saver._checkpoint_impl,
    }
    save("torchtnt", parts, saver)
    provtrack.end_run()


if __name__ == "__main__":
    save_run_and_tracker()
    save_wandb()
    save_prov4ml()
    save_lightning()
    save_transformers()
    save_torchtnt()
