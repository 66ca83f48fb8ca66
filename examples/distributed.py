"""Record one run from several ranks. Every rank runs the same lines.

pip install ".[demo]"
torchrun --standalone --nproc-per-node 2 examples/distributed.py
provtrack metrics latest loss --reduce mean
"""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import provtrack


def main() -> None:
    params = {"lr": 0.02, "epochs": 3, "batch_size": 32, "seed": 0}
    torch.manual_seed(params["seed"])
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    data = TensorDataset(images.float() / 16, labels)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, params["batch_size"], sampler=sampler)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 10))
    optimiser = torch.optim.Adam(model.parameters(), lr=params["lr"])

    with provtrack.start_run("distributed", params=params) as run:
        run.log_dataset(loader, name="digits", context="train")
        run.log_model(model)
        step = 0
        for epoch in range(params["epochs"]):
            sampler.set_epoch(epoch)
            for x, y in loader:
                step += 1
                loss = torch.nn.functional.cross_entropy(model(x), y)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                # Each rank logs its own loss; they are combined when the run is read.
                run.log({"loss": loss}, step=step, context="train")

        if run.rank == 0:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.pt")
                torch.save(model.module.state_dict(), path)
                run.log_artifact(path, kind="checkpoint", step=step)
            print(f"Recorded run {run.id}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
