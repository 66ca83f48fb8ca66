"""A script written for TensorBoard: a sequence classifier under `mp.spawn`, with AMP.

It reads each digit as a sequence of eight rows. Stop it with Ctrl-C at any time: the best
checkpoint so far is still reloaded and tested. TensorBoard has no call for files, so two lines
tell provtrack of them.

pip install ".[demo]"
python examples/integrations/tensorboard_spawn.py
provtrack why runs/digit_rows/best.pt
"""

import argparse
import contextlib
import signal
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

import provtrack

# was: from torch.utils.tensorboard import SummaryWriter
from provtrack.integrations.tensorboard import SummaryWriter


class RowReader(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.recurrent = torch.nn.GRU(8, width, batch_first=True)
        self.head = torch.nn.Linear(width, 10)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(rows)[0][:, -1])


@torch.no_grad()
def accuracy(model: torch.nn.Module, data, device: torch.device) -> torch.Tensor:
    rows, labels = data[:]
    return (model(rows.to(device)).argmax(1) == labels.to(device)).float().mean()


def train(model, splits, writer: SummaryWriter, best_path: Path, args, device, pressed) -> None:
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=args.lr)
    sampler = DistributedSampler(splits["train"], seed=args.seed)
    loader = DataLoader(splits["train"], args.batch_size, sampler=sampler)
    best, step, batches = -1.0, 0, 0
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for rows, labels in loader:
            batches += 1
            steps_now = batches % args.accumulate == 0
            with contextlib.nullcontext() if steps_now else parallel.no_sync():
                with torch.autocast(device.type, torch.bfloat16):
                    loss = cross_entropy(parallel(rows.to(device)), labels.to(device))
                (loss / args.accumulate).backward()
            if steps_now:
                optimiser.step()
                optimiser.zero_grad()
                step += 1
                writer.add_scalar("train/loss", loss, step)

        score = accuracy(model, splits["dev"], device)
        writer.add_scalar("dev/accuracy", score, step)
        writer.add_histogram("head.weight", model.head.weight, step)
        if score > best and dist.get_rank() == 0:
            best = score
            torch.save(model.state_dict(), best_path)
            provtrack.log_artifact(best_path, kind="checkpoint", step=step)
            print(f"epoch {epoch}: dev accuracy {best:.3f}", flush=True)

        # Ranks stop together, or one would be left waiting for the others' gradients.
        presses = torch.tensor(len(pressed), device=device)
        dist.all_reduce(presses)
        if presses:
            raise KeyboardInterrupt


def worker(rank: int, args: argparse.Namespace, init_method: str) -> None:
    pressed = []
    signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    has_gpus = torch.cuda.device_count() >= args.ranks
    device = torch.device(f"cuda:{rank}" if has_gpus else "cpu")
    dist.init_process_group(
        "nccl" if has_gpus else "gloo", init_method, rank=rank, world_size=args.ranks
    )
    torch.manual_seed(args.seed)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    parts = random_split(
        TensorDataset(images.view(-1, 8, 8).float() / 16, labels), [0.7, 0.15, 0.15]
    )
    splits = dict(zip(("train", "dev", "test"), parts, strict=True))
    model = RowReader(args.width).to(device)

    with SummaryWriter(args.log_dir) as writer:
        best_path = Path(writer.get_logdir(), "best.pt")
        try:
            train(model, splits, writer, best_path, args, device, pressed)
        except KeyboardInterrupt:
            print(f"Rank {rank} stopped early.", flush=True)
        if rank == 0:
            model.load_state_dict(torch.load(provtrack.use_artifact(best_path, kind="checkpoint")))
            score = accuracy(model, splits["test"], device)
            writer.add_scalar("test/accuracy", score)
            writer.add_hparams(vars(args), {"hparam/test_accuracy": score})
            print(f"test accuracy {score:.3f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=16, help="of each rank")
    parser.add_argument("--accumulate", type=int, default=2, help="batches in a step")
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log-dir", default="runs/digit_rows")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the workers to handle
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, (arguments, Path(folder, "group").as_uri()), nprocs=arguments.ranks)
