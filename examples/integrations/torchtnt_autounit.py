"""A TorchTNT AutoUnit on two ranks, with gradient accumulation and torcheval's metrics.

Run it again with more epochs, and it goes on from its last checkpoint.

pip install ".[demo]" torchtnt torcheval "setuptools<81"
python examples/integrations/torchtnt_autounit.py
python examples/integrations/torchtnt_autounit.py --epochs 5
provtrack show latest
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch.distributed.launcher import LaunchConfig, elastic_launch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split
from torcheval.metrics import MulticlassAccuracy
from torcheval.metrics.toolkit import sync_and_compute
from torchtnt.framework import AutoUnit, fit
from torchtnt.framework.callbacks.dcp_saver import DistributedCheckpointSaver
from torchtnt.utils import init_from_env, seed
from torchtnt.utils.loggers import MetricLogger

from provtrack.integrations.torchtnt import ProvtrackCallback, ProvtrackLogger


class Classifier(AutoUnit):
    def __init__(self, *, logger: MetricLogger, lr: float, **options) -> None:
        self.logger, self.lr = logger, lr
        super().__init__(**options)
        self.accuracy = MulticlassAccuracy()

    def configure_optimizers_and_lr_scheduler(self, module):
        return torch.optim.Adam(module.parameters(), lr=self.lr), None

    def compute_loss(self, state, data):
        images, labels = data
        scores = self.module(images)
        return torch.nn.functional.cross_entropy(scores, labels), scores

    def on_eval_step_end(self, state, data, step, loss, outputs) -> None:
        self.accuracy.update(outputs, data[1])

    def on_eval_end(self, state) -> None:
        step = self.train_progress.num_steps_completed
        self.logger.log("accuracy", sync_and_compute(self.accuracy), step)
        self.accuracy.reset()


def train(args: argparse.Namespace) -> None:
    device = init_from_env(device_type="cpu")
    seed(0)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    splits = random_split(TensorDataset(images.float() / 16, labels), [1497, 300])
    loaders = [DataLoader(split, 16, sampler=DistributedSampler(split)) for split in splits]
    unit = Classifier(
        logger=ProvtrackLogger(),
        lr=args.lr,
        module=torch.nn.Sequential(
            torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
        ),
        device=device,
        strategy="ddp",
        gradient_accumulation_steps=2,
    )
    saver = DistributedCheckpointSaver(
        "checkpoints",
        save_every_n_epochs=1,
        keep_last_n_checkpoints=1,
        async_checkpoint=True,
        process_group=torch.distributed.new_group(),  # its own, as it saves during training
    )
    saver.restore_from_latest("checkpoints", unit)
    recorder = ProvtrackCallback("tnt-digits", params=args)
    fit(unit, *loaders, max_epochs=args.epochs, callbacks=[recorder, saver])
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=0.01)
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=2,
        run_id="digits",
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
    )
    elastic_launch(config, train)(parser.parse_args())
