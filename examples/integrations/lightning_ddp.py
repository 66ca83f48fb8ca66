"""Lightning on two ranks. The only line for provtrack is `logger=ProvtrackLogger(...)`.

pip install ".[demo]" lightning
python examples/integrations/lightning_ddp.py
python examples/integrations/lightning_ddp.py --epochs 5 --resume checkpoints/last.ckpt
provtrack why checkpoints/last.ckpt
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, random_split

from provtrack.integrations.lightning import ProvtrackLogger


class Classifier(lightning.LightningModule):
    def __init__(self, width: int = 64, lr: float = 0.01) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
        )

    def training_step(self, batch):
        images, labels = batch
        loss = cross_entropy(self.layers(images), labels)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_accuracy", self.accuracy(*batch), sync_dist=True)

    def test_step(self, batch):
        self.log("test_accuracy", self.accuracy(*batch), sync_dist=True)

    def accuracy(self, images, labels):
        return (self.layers(images).argmax(1) == labels).float().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--resume", help="a checkpoint to go on from")
    parser.add_argument("--strategy", default="ddp", help="or ddp_spawn")
    args = parser.parse_args()

    lightning.seed_everything(0)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    splits = random_split(TensorDataset(images.float() / 16, labels), [1397, 200, 200])
    train, validation, test = (DataLoader(split, batch_size=32) for split in splits)

    trainer = lightning.Trainer(
        logger=ProvtrackLogger("lightning-digits"),
        accelerator="cpu",
        devices=2,
        strategy=args.strategy,
        max_epochs=args.epochs,
        log_every_n_steps=1,
        callbacks=[
            ModelCheckpoint("checkpoints", monitor="val_accuracy", mode="max", save_last=True)
        ],
    )
    model = Classifier()
    trainer.fit(model, train, validation, ckpt_path=args.resume)
    trainer.test(model, test, ckpt_path="best")


if __name__ == "__main__":
    main()
