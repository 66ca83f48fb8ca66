"""How many of 10 flipped labels `outliers` puts in its top 10, on scikit-learn's digits.

`python -m benchmarks.outliers_digits` gives the figures in docs/performance.md.
"""

import tempfile
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits

import provtrack

FLIPPED = 10
OPTIMISERS = {
    "Adam": torch.optim.Adam,
    "AdamW": torch.optim.AdamW,
    "RMSprop": torch.optim.RMSprop,
    "SGD": torch.optim.SGD,
    "SGD, momentum 0.9": lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9),
}


class Setup(NamedTuple):
    optimiser: str = "Adam"
    lr: float = 0.003
    batch: int = 32
    epochs: int = 20


SETUPS = [
    Setup(),
    Setup(lr=0.001),
    Setup("AdamW", 0.005, 48),
    Setup("RMSprop", 0.002, 24),
    Setup("SGD, momentum 0.9", 0.05),
    Setup("SGD", 0.3, 8),
    Setup(lr=0.01, batch=128),
    Setup(epochs=3),
    Setup(epochs=8),
    Setup(epochs=60),
]


def found(setup: Setup, seed: int, store: str) -> tuple[int, int]:
    """Train a 64-64-10 MLP. The counts are from per-sample loss, and from batch loss."""
    pixels, labels = load_digits(return_X_y=True)
    random = np.random.default_rng(seed)
    flipped = random.choice(len(labels), FLIPPED, replace=False)
    labels[flipped] = (labels[flipped] + random.integers(1, 10, FLIPPED)) % 10
    x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
    torch.set_num_threads(1)  # on a busy machine, more threads make so small a model far slower
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimiser = OPTIMISERS[setup.optimiser](model.parameters(), setup.lr)

    with provtrack.start_run(store=store, system_interval=None) as run:
        for epoch in range(setup.epochs):
            for ids in torch.randperm(len(y)).split(setup.batch):
                losses = torch.nn.functional.cross_entropy(model(x[ids]), y[ids], reduction="none")
                loss = losses.mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                run.log_samples(ids, {"loss": losses}, step=epoch)
                run.log({"Loss": loss, "Indices": ids}, step=epoch)

    view = provtrack.open_store(store).run(run.id)
    tops = view.outliers(FLIPPED), view.outliers(FLIPPED, loss="Loss", ids="Indices")
    own, estimated = (int(np.isin(top["sample"].to_pylist(), flipped).sum()) for top in tops)
    return own, estimated


def main() -> None:
    print("| optimiser | rate | batch | epochs | `sample-loss` | `batch-loss` |")
    print("|---|---:|---:|---:|---:|---:|")
    for setup in SETUPS:
        with tempfile.TemporaryDirectory() as store:
            means = np.mean([found(setup, seed, store) for seed in range(5)], axis=0)
        print("|", " | ".join([*map(str, setup), *(f"{m:.1f}" for m in means)]), "|", flush=True)


if __name__ == "__main__":
    main()
