"""Trains with Lightning under FSDP on the CPU. Each rank writes down what Lightning told it.

Usage: lightning_fsdp.py adapter|plain full|sharded|fsdp2
"""

import json
import sys
from pathlib import Path

import fsdp_on_cpu  # noqa: F401
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from torch.distributed.fsdp import fully_shard

recorder, layout = sys.argv[1:]
logged = []


class OnCpu(FSDPStrategy):
    """Lightning refuses FSDP without a GPU, but checks only for the exact class."""


class Witness(Logger):
    name, version = "witness", 0

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        logged.extend((name, step, float(value)) for name, value in metrics.items())


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Linear(7, 1))

    def configure_model(self):
        if layout == "fsdp2":
            for module in (*self.net, self.net):
                fully_shard(module, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("val_loss", loss, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(8, 5), torch.randn(8, 1))
model, loggers = Model(), [Witness()]
n_parameters = sum(each.numel() for each in model.parameters())
if recorder == "adapter":
    from provtrack.integrations.lightning import ProvtrackLogger

    loggers.append(ProvtrackLogger("fsdp"))
if layout == "fsdp2":
    strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
else:
    strategy = OnCpu(auto_wrap_policy={torch.nn.Linear}, state_dict_type=layout)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy=strategy,
    logger=loggers,
    callbacks=[ModelCheckpoint("out", "checkpoint-{step}", save_top_k=-1)],
    max_epochs=2,
    log_every_n_steps=1,
    enable_progress_bar=False,
)
loader = torch.utils.data.DataLoader(data, batch_size=2)
trainer.fit(model, loader, loader)
told = {"logged": logged, "n_parameters": n_parameters}
Path(f"told-{trainer.global_rank}.json").write_text(json.dumps(told))
