"""A script written for prov4ml, with only its import changed: DeepSpeed or FSDP, in bfloat16.

Ten of the digits get a wrong label, and `provtrack outliers` looks for them afterwards.

pip install ".[demo]" deepspeed
torchrun --standalone --nproc-per-node 2 examples/integrations/prov4ml_deepspeed.py [--fsdp]
provtrack outliers latest --store prov
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from provtrack.integrations import prov4ml  # was: import prov4ml

TRAINING = prov4ml.Context.TRAINING


def digits_with_wrong_labels(count: int) -> TensorDataset:
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    planted = torch.randperm(len(labels))[:count]
    labels[planted] = (labels[planted] + torch.randint(1, 10, (count,))) % 10
    indices = torch.arange(len(labels))
    return TensorDataset(indices, torch.isin(indices, planted), (images / 16).bfloat16(), labels)


def with_deepspeed(model, args):
    """Returns the model, and how to run backward and to step."""
    import deepspeed

    # On CPUs it would otherwise compile an all-reduce of its own, which takes a minute.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {
        "train_micro_batch_size_per_gpu": args.batch_size,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 1, "reduce_bucket_size": 100_000},
    }
    optimiser = torch.optim.Adam(model.parameters(), lr=args.lr)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimiser, config=config)
    return engine, engine.backward, engine.step


def with_fsdp(model, args):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=args.lr)

    def step():
        optimiser.step()
        optimiser.zero_grad()

    return model, torch.Tensor.backward, step


def main(args: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(args.seed)
    torch.set_default_dtype(torch.bfloat16)
    prov4ml.start_run(
        prov_user_namespace="www.example.org",
        experiment_name="digit_outliers",
        provenance_save_dir=args.save_dir,
        save_after_n_logs=100,
        collect_all_processes=False,
        disable_codecarbon=True,
    )
    for name, value in vars(args).items():
        prov4ml.log_param(name, value)

    data = digits_with_wrong_labels(args.outliers)
    sampler = DistributedSampler(data, seed=args.seed)
    loader = DataLoader(data, args.batch_size, sampler=sampler)
    prov4ml.log_dataset(loader, "digits")
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    model, backward, step = (with_fsdp if args.fsdp else with_deepspeed)(layers.to(device), args)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for indices, is_outlier, x, y in loader:
            started = time.perf_counter()
            loss = torch.nn.functional.cross_entropy(model(x.to(device)).float(), y.to(device))
            forward_done = time.perf_counter()
            backward(loss)
            backward_done = time.perf_counter()
            step()
            ended = time.perf_counter()
            prov4ml.log_metric("Step_time", ended - started, TRAINING, step=epoch)
            prov4ml.log_metric("Backward_time", backward_done - forward_done, TRAINING, step=epoch)
            prov4ml.log_metric("Optimizer_time", ended - backward_done, TRAINING, step=epoch)
            prov4ml.log_metric("Loss", loss, TRAINING, step=epoch)
            prov4ml.log_metric("Indices", indices.tolist(), TRAINING, step=epoch)
            prov4ml.log_metric("Outlier", is_outlier.tolist(), TRAINING, step=epoch)

    prov4ml.log_model(layers, "classifier")
    prov4ml.end_run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fsdp", action="store_true", help="instead of DeepSpeed")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=32, help="of each rank")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--outliers", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save-dir", default="prov")
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpu else "gloo")
    main(parser.parse_args(), torch.device("cuda" if has_gpu else "cpu"))
    dist.barrier()
    dist.destroy_process_group()
