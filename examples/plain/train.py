"""Trains a small classifier of digits on each rank that torchrun starts."""

import argparse

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", default="model.pt")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--seed", type=int, help="without one, no two runs are alike")
args = parser.parse_args()

dist.init_process_group("gloo")
if args.seed is not None:
    torch.manual_seed(args.seed)

rows = torch.from_numpy(np.load("data/train.npy"))
digits = TensorDataset(rows[:, :-1] / 16, rows[:, -1].long())
sampler = DistributedSampler(digits)
network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
model = nn.parallel.DistributedDataParallel(network)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(args.epochs):
    sampler.set_epoch(epoch)
    for images, labels in DataLoader(digits, batch_size=32, sampler=sampler):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()

if dist.get_rank() == 0:
    torch.save(network.state_dict(), args.out)
dist.barrier()
dist.destroy_process_group()
