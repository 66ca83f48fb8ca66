"""Writes a report of how well the trained model reads the test set."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
network.load_state_dict(torch.load("model.pt"))
rows = torch.from_numpy(np.load("data/test.npy"))
with torch.no_grad():
    is_right = network(rows[:, :-1] / 16).argmax(1) == rows[:, -1]

report = {"accuracy": is_right.float().mean().item(), "digits": len(rows)}
Path("report.json").write_text(json.dumps(report) + "\n")
print(report)
