"""MLBench's time to accuracy. Only the import of Tracker is provtrack's, and one `log_dataset`.

pip install ".[demo]"
alias job="torchrun --standalone --nproc-per-node 2 examples/integrations/mlbench_time_to_goal.py"
job --epochs 1
job --resume             # goes on until the goal is reached
job --validation-only    # scores every checkpoint
provtrack why latest     # leads back to both training runs
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

import provtrack
from provtrack.integrations.mlbench import Tracker

FOLDER = Path("checkpoints")


class Precision:
    name = "Prec@1"

    def __call__(self, scores, labels):
        return 100 * (scores.argmax(1) == labels).float().mean()


def accuracy_goal(name, value, tracker):
    if name == "val_global_Prec@1" and value >= 93:
        return f"93% reached in {tracker.get_total_train_time():.3f} seconds of training"
    return None


def train_round(tracker, model, optimizer, loader) -> None:
    tracker.train()
    loader.sampler.set_epoch(tracker.current_epoch)
    batches = iter(loader)
    for _ in range(len(loader)):
        tracker.batch_start()
        images, labels = next(batches)
        tracker.record_batch_load()
        optimizer.zero_grad()
        tracker.record_batch_init()
        scores = model(images)
        tracker.record_batch_fwd_pass()
        loss = cross_entropy(scores, labels)
        tracker.record_batch_comp_loss()
        loss.backward()
        tracker.record_batch_backprop()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= dist.get_world_size()
        tracker.record_batch_agg()
        optimizer.step()
        tracker.record_batch_opt_step()
        tracker.batch_end()
        tracker.record_loss(loss, len(labels))


@torch.no_grad()
def validation_round(tracker, model, loader) -> None:
    tracker.validation()
    tracker.validation_start()
    (metric,) = tracker.metrics
    values = torch.stack([metric(model(images), labels) for images, labels in loader])
    total = values.mean()
    dist.all_reduce(total)
    tracker.validation_end()
    tracker.record_metric(metric, values.mean())
    tracker.record_stat(f"global_{metric.name}", total / dist.get_world_size())


def restore(path, model, optimizer):
    saved = torch.load(path, weights_only=False)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    return saved["tracker"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20, help="stop here, goal or no goal")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--validation-only", action="store_true")
    args, rank = parser.parse_args(), dist.get_rank()

    torch.manual_seed(0)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    splits = random_split(TensorDataset(images.float() / 16, labels), [1497, 300])
    train, validation = (DataLoader(part, 30, sampler=DistributedSampler(part)) for part in splits)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    checkpoints = sorted(FOLDER.glob(f"*_{rank}.pth.tar"))

    if args.validation_only:
        for path in checkpoints:
            validation_round(restore(path, model, optimizer), model, validation)
        return
    if args.resume:
        tracker = restore(checkpoints[-1], model, optimizer)
    else:
        tracker = Tracker([Precision()], "digits", rank, goal=accuracy_goal)
        tracker.start()
        provtrack.log_dataset(train, name="digits", context="train")

    FOLDER.mkdir(exist_ok=True)
    while tracker.current_epoch < args.epochs and not tracker.goal_reached:
        train_round(tracker, model, optimizer, train)
        validation_round(tracker, model, validation)
        tracker.epoch_end()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        path = FOLDER / f"{tracker.current_epoch:03}_{rank}.pth.tar"
        torch.save({"tracker": tracker, **state}, path)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
