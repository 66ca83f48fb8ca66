"""Train a classifier of handwritten digits with DDP, record it, and survive being killed.

    provtrack demo
    torchrun --standalone --nproc-per-node 2 -m provtrack.reference.digits

Every series and checkpoint shares one axis: `step`, the number of optimiser steps taken.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from tqdm import tqdm

import provtrack
from provtrack.reference.demo import SlowLoader, flip_labels, plant_faults, what_next
from provtrack.reference.group import process_group

__all__: list[str] = []


@dataclass(frozen=True)
class Config:
    epochs: int = 20
    batch_size: int = 96  # over all ranks
    accumulation: int = 2  # backward passes per step
    lr: float = 0.01
    lr_decay: float = 0.99  # per step
    seed: int = 0
    bad_labels: int = 0  # these plant faults, for provtrack to find
    slow_rank: int | None = None
    hang_rank: int | None = None
    nan_rank: int | None = None


def load_splits(seed: int) -> dict[str, TensorDataset]:
    """Split scikit-learn's digits. A sample is its row number there, its image and its label."""
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    rows = {"train": order[:1152], "validation": order[1152:1437], "test": order[1437:]}
    return {context: TensorDataset(ids, images[ids], labels[ids]) for context, ids in rows.items()}


def build_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.GroupNorm(4, 32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def backward(
    run: provtrack.Run, ddp: DistributedDataParallel, images: Tensor, labels: Tensor, n_chunks: int
) -> Tensor:
    """Accumulate a batch's gradients chunk by chunk, and return each sample's loss."""
    chunks = list(zip(images.chunk(n_chunks), labels.chunk(n_chunks), strict=True))
    losses = []
    for number, (x, y) in enumerate(chunks, 1):
        # The ranks need exchange gradients only once, after the last chunk.
        with contextlib.nullcontext() if number == len(chunks) else ddp.no_sync():
            with run.phase("forward"):
                loss = cross_entropy(ddp(x), y, reduction="none")
            with run.phase("backward"):
                torch.autograd.backward(loss.sum() / len(labels))
        losses.append(loss.detach())
    return torch.cat(losses)


@torch.no_grad()
def evaluate(model: nn.Module, split: TensorDataset, device: torch.device) -> dict[str, float]:
    """Return the exact loss and accuracy of the whole split, which are the same on every rank."""
    # Not DistributedSampler, which evens out the ranks' shares by counting some samples twice.
    share = slice(dist.get_rank(), None, dist.get_world_size())
    _, images, labels = (tensor[share].to(device) for tensor in split.tensors)
    logits = model.eval()(images).double()
    correct = (logits.argmax(1) == labels).sum()
    sums = torch.stack([cross_entropy(logits, labels, reduction="sum"), correct])
    dist.all_reduce(sums)
    loss, accuracy = (sums / len(split)).tolist()
    return {"loss": loss, "accuracy": accuracy}


def save(run: provtrack.Run, state: dict[str, Any], path: Path, step: int) -> None:
    torch.save(state, path)
    run.log_artifact(path, kind="checkpoint", step=step)


def load(run: provtrack.Run, path: Path, name: str) -> Any:
    used = run.use_artifact(path, name=name, kind="checkpoint")
    return torch.load(used, map_location="cpu", weights_only=True)


def train(
    run: provtrack.Run,
    config: Config,
    splits: dict[str, TensorDataset],
    device: torch.device,
    folder: Path,
) -> float:
    """Train, or go on from the run's last checkpoint. Return the best model's test accuracy."""
    is_main = run.rank == 0
    model = build_model().to(device)
    ddp = DistributedDataParallel(model, device_ids=[device] if device.type == "cuda" else None)
    optimiser = torch.optim.AdamW(model.parameters(), lr=config.lr)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimiser, config.lr_decay)
    stateful: dict[str, Any] = {"model": model, "optimiser": optimiser, "scheduler": scheduler}
    sampler: DistributedSampler[Any] = DistributedSampler(splits["train"], seed=config.seed)
    loader = DataLoader(splits["train"], config.batch_size // sampler.num_replicas, sampler=sampler)
    iterate = SlowLoader() if run.rank == config.slow_rank else iter

    for context, split in splits.items():
        run.log_dataset(split, name="digits", context=context)
    run.log_model(ddp, example_input=torch.zeros(1, 1, 8, 8))
    run.define_metric("loss", best="min")
    run.define_metric("accuracy", best="max")
    run.define_metric("accuracy", best="max", context="validation", goal=0.95)

    epochs_done, step, best_path = 0, 0, folder / "best.pt"
    if run.attempt > 1:
        view = provtrack.open_store(run.path.parent.parent).run(run.id)
        if "last.pt" in view.artifacts()["name"].to_pylist():
            last = load(run, view.artifact_path("last.pt"), "last.pt")
            for name, item in stateful.items():
                item.load_state_dict(last[name])
            epochs_done, step = last["epoch"], last["step"]
        # What was logged after that checkpoint belongs to weights that no longer exist.
        run.rewind(step + 1)
        if epochs_done:
            best_path = view.artifact_path("best.pt")

    run.log_param("total_steps", config.epochs * len(loader))  # for `show --follow`
    epochs = range(epochs_done + 1, config.epochs + 1)
    progress = tqdm(
        epochs,
        initial=epochs_done,
        total=config.epochs,
        unit="epoch",
        disable=None if is_main else True,  # With None, only a terminal gets the bar.
    )
    for epoch in progress:
        sampler.set_epoch(epoch)
        model.train()
        batches = iterate(loader)
        for _ in range(len(loader)):
            step += 1
            # The phases inside take their step and context from this one.
            with run.phase("step", step=step, context="train"):
                with run.phase("data"):
                    ids, images, labels = next(batches)
                    images = plant_faults(run, images, step, config.hang_rank, config.nan_rank)
                    images, labels = images.to(device), labels.to(device)
                losses = backward(run, ddp, images, labels, config.accumulation)
                with run.phase("optimiser"):
                    optimiser.step()
                    optimiser.zero_grad()
            # Log the tensors themselves: `.item()` would wait for the GPU at every step.
            lr = scheduler.get_last_lr()[0]
            run.log({"loss": losses.mean(), "lr": lr}, step=step, context="train")
            run.log_samples(ids, {"loss": losses}, step=step, context="train")
            scheduler.step()

        with run.phase("evaluate", step=step, context="validation"):
            scores = evaluate(model, splits["validation"], device)
        if is_main:
            run.log(scores, step=step, context="validation")
            progress.set_postfix(scores, refresh=False)
        # Every rank's points reach the disk before the checkpoint, so a resumed run has no gap.
        run.flush()
        dist.barrier()
        if is_main:
            with run.phase("checkpoint", step=step):
                if run.is_best("loss", context="validation"):
                    best_path = folder / "best.pt"
                    save(run, model.state_dict(), best_path, step)
                state = {name: item.state_dict() for name, item in stateful.items()}
                save(run, state | {"epoch": epoch, "step": step}, folder / "last.pt", step)

    if is_main:
        model.load_state_dict(load(run, best_path, "best.pt"))
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, src=0)
    scores = evaluate(model, splits["test"], device)
    if is_main:
        run.log(scores, step=step, context="test")
    return scores["accuracy"]


def main(argv: Sequence[str] | None = None, *, rendezvous: str = "env://") -> None:
    """Run one rank."""
    parser = argparse.ArgumentParser(description="Train a classifier of handwritten digits.")
    parser.add_argument("--epochs", type=int, default=Config.epochs)
    parser.add_argument("--store", help="default: $PROVTRACK_STORE, else ./provruns")
    parser.add_argument("--resume", metavar="ID", help="the id of an unfinished run")
    parser.add_argument("--bad-labels", metavar="N", type=int, default=0, help="flip N labels")
    parser.add_argument("--slow-rank", metavar="R", type=int, help="slow this rank's loader")
    parser.add_argument("--hang-rank", metavar="R", type=int, help="make this rank's loader hang")
    parser.add_argument("--nan-rank", metavar="R", type=int, help="give this rank a NaN image")
    args = parser.parse_args(argv)
    options = ("epochs", "bad_labels", "slow_rank", "hang_rank", "nan_rank")
    config = Config(**{name: getattr(args, name) for name in options})
    torch.manual_seed(config.seed)
    splits = load_splits(config.seed)
    flipped = flip_labels(splits["train"], config.bad_labels, config.seed)

    with (
        process_group(rendezvous) as device,
        tempfile.TemporaryDirectory(prefix="digits-") as folder,
        provtrack.start_run(
            "digits",
            params=config,
            tags=["demo"],
            store=args.store,
            run_id=args.resume,
            resume="must" if args.resume else "auto",
        ) as run,
    ):
        accuracy = train(run, config, splits, device, Path(folder))
    if run.rank == 0:
        advice = what_next(run, flipped, config.slow_rank, config.nan_rank)
        print(f"Test accuracy: {accuracy:.2%}\n{advice}")


if __name__ == "__main__":
    main()
