"""The data and the model that every job trains, with its fault in them. Neither knows provtrack.

Most of a step is sleep, as for a host that waits for its GPU, so that few cores can run many ranks.
"""

import gc
import os
import random
import signal
import threading
import time
from pathlib import Path

import torch
from torch import nn

from benchmarks.diagnosis.plan import STEP_S, Job

BATCH = 8
WIDTH = 16
EVERY = 20  # steps between evaluations and saves
_BLOCKS = 2
_HELD = []


def is_faulty(job: Job, *faults: str) -> bool:
    return job.fault in faults and int(os.environ["RANK"]) == job.rank


def hang() -> None:
    Path("hanging").touch()
    threading.Event().wait()


class Data(torch.utils.data.Dataset):
    def __init__(self, job: Job, size: int, *, is_training: bool) -> None:
        generator = torch.Generator().manual_seed(job.seed)
        weights = torch.randn(WIDTH, 1, generator=generator) / WIDTH**0.5
        self.x = torch.randn(size, WIDTH, generator=generator)
        self.y = self.x @ weights + torch.randn(size, 1, generator=generator) / 5
        self.job, self.is_training, self.n_read = job, is_training, 0

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        job, x, y = self.job, self.x[index], self.y[index]
        batch, position = divmod(self.n_read, BATCH)
        self.n_read += 1
        if self.is_training and position == 0:
            if job.fault == "slow_data" or is_faulty(job, "slow_loader"):
                time.sleep(job.size * STEP_S * (1 if job.fault == "slow_data" else 0.5))
            if batch == job.step and is_faulty(job, "hang_in_worker"):
                hang()
            if batch == job.step and is_faulty(job, "nan", "bad_batch"):
                y = y + (float("nan") if job.fault == "nan" else 12 * job.size)
        return {"x": x, "labels": y}


class Block(nn.Linear):
    delay_s = 0.0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(self.delay_s)
        return x + super().forward(x).relu()


class Model(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        torch.manual_seed(job.seed)
        self.blocks = nn.Sequential(*(Block(WIDTH, WIDTH) for _ in range(_BLOCKS)))
        self.head = nn.Linear(WIDTH, 1)
        self.job, self.n_steps = job, 0
        self.lengths = random.Random(job.seed + int(os.environ["RANK"]))
        if is_faulty(job, "garbage"):
            _HELD.append([[] for _ in range(300_000)])

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        seconds = self.misbehave() if self.training else self.job.evaluation_s
        for block in self.blocks:
            block.delay_s = seconds / _BLOCKS
        return {"loss": nn.functional.mse_loss(self.head(self.blocks(x)), labels)}

    def misbehave(self) -> float:
        """Do what the job's fault calls for at this step, and return how long the step computes."""
        job, step = self.job, self.n_steps
        self.n_steps += 1
        if step == job.stop_at and not Path("preempted").exists():
            Path("preempt").touch()
        if step == job.step and is_faulty(job, "hang", "exception", "kill", "allocation", "drift"):
            self.fail()
        if is_faulty(job, "leak"):
            _HELD.append(torch.ones(int(job.size * 2**20)))
        if is_faulty(job, "garbage") and step % 7 == 6:
            gc.collect()
        if job.fault == "lengths":
            return STEP_S * self.lengths.lognormvariate(0, 0.5 * job.size)
        return STEP_S * (1 + job.size / 2 if is_faulty(job, "slow_compute") else 1)

    def fail(self) -> None:
        if self.job.fault == "hang":
            hang()
        elif self.job.fault == "exception":
            raise KeyError("label")
        elif self.job.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.job.fault == "allocation":
            torch.empty(2**55)
        else:
            self.head.bias.data += 0.01


class SlowToSave:
    """Part of a checkpoint that takes long to write, as on a slow disk."""

    def __init__(self, job: Job) -> None:
        self.seconds = job.size * 12 * STEP_S if job.fault == "slow_save" else 0.0

    def __reduce__(self) -> tuple[object, ...]:
        time.sleep(self.seconds)
        return float, (0.0,)
