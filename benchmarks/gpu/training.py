"""A GPT made of torch's own layers, and its training step. It knows nothing of provtrack.

As a program, with a size and a device, it times a block of steps for each line that it reads.
"""

import contextlib
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import nn

Step = Callable[[int], object]
Phase = Callable[[str, int], AbstractContextManager[object]]


class Size(NamedTuple):
    n_layers: int
    width: int
    n_words: int
    batch: int
    length: int
    block: int  # how many steps are timed together


SIZES = {
    "host-bound": Size(4, 128, 512, 8, 64, block=10),
    "GPT-2 small": Size(12, 768, 50_304, 8, 1024, block=8),
    "tiny": Size(1, 64, 64, 2, 8, block=2),
}


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def seconds_a_step(step: Step, n_steps: int, device: str) -> float:
    synchronize(device)
    began = time.perf_counter()
    for number in range(n_steps):
        step(number)
    synchronize(device)
    return (time.perf_counter() - began) / n_steps


class Gpt(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Embedding(size.n_words, size.width)
        self.places = nn.Parameter(torch.zeros(size.length, size.width))
        shape = size.width, size.width // 64, 4 * size.width
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(*shape, **options) for _ in range(size.n_layers)
        )
        self.norm = nn.LayerNorm(size.width)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(size.length))
        nn.init.normal_(self.words.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.words(tokens) + self.places
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return self.norm(hidden) @ self.words.weight.T


class Training:
    def __init__(self, size: Size, device: str) -> None:
        torch.manual_seed(0)
        self.size, self.device = size, device
        self._model = Gpt(size).to(device)
        self._optimiser = torch.optim.AdamW(self._model.parameters(), 1e-4, fused=True)
        self._tokens = torch.randint(size.n_words, (size.batch, size.length + 1), device=device)

    def step(self, number: int, phase: Phase = lambda *_: contextlib.nullcontext()) -> torch.Tensor:
        with phase("data", number):
            tokens = self._tokens.flip(0)
        with phase("forward", number), torch.autocast(self.device, torch.bfloat16):
            logits = self._model(tokens[:, :-1])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        with phase("backward", number):
            loss.backward()
        with phase("optimiser", number):
            self._optimiser.step()
            self._optimiser.zero_grad()
        return loss

    def time(self, step: Step) -> float:
        return seconds_a_step(step, self.size.block, self.device)


if __name__ == "__main__":
    training = Training(SIZES[sys.argv[1]], sys.argv[2])
    while sys.stdin.readline():
        print(training.time(training.step), flush=True)
