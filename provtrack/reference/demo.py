"""What only the demo needs: faults for the analyses to find, and the text that it ends with."""

import os
import queue
import shlex
import shutil
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import TensorDataset

import provtrack

__all__: list[str] = []

_FAULTY_STEP = 18  # in the second epoch, after the first checkpoint
_COMMANDS = [
    "show {}",
    "metrics {} accuracy",
    "get {} best.pt",
    "export {} -o provenance.json",
    "report {} -o report.html",
]


def flip_labels(split: TensorDataset, count: int, seed: int) -> list[int]:
    """Give `count` samples another digit's label, and return their ids."""
    ids, _, labels = split.tensors
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(labels), generator=generator)[: max(count, 0)]
    labels[rows] = (labels[rows] + torch.randint(1, 10, rows.shape, generator=generator)) % 10
    return sorted(ids[rows].tolist())


class SlowLoader:
    """Stands in for `iter`, and delays each batch by a fifth of a recent step's duration."""

    def __init__(self) -> None:
        self._steps_s: deque[float] = deque([0.0], maxlen=15)

    def __call__(self, loader: Iterable[Any]) -> Iterator[Any]:
        for batch in loader:
            time.sleep(statistics.median(self._steps_s) / 5)
            began = time.perf_counter()
            yield batch
            self._steps_s.append(time.perf_counter() - began)


def plant_faults(
    run: provtrack.Run, images: torch.Tensor, step: int, hang_rank: int | None, nan_rank: int | None
) -> torch.Tensor:
    """At one step, have a rank wait for data that never comes, or get an image of NaN."""
    if step == _FAULTY_STEP and run.rank == nan_rank:
        images[0] = float("nan")
    if step == _FAULTY_STEP and run.rank == hang_rank and run.attempt == 1:
        print(
            f"\nRank {run.rank} hangs from here on. After 15 s, stop the demo with Ctrl-C, or "
            f"leave it running. Then try:\n  {_program()} diagnose {run.id}{_store_option(run)}",
            flush=True,
        )
        queue.Queue[torch.Tensor]().get()
    return images


def _store_option(run: provtrack.Run) -> str:
    store = run.path.parent.parent
    is_default = store == Path("provruns").absolute() and not os.environ.get("PROVTRACK_STORE")
    return "" if is_default else f" --store {_quoted(store)}"


def what_next(
    run: provtrack.Run, flipped: Sequence[int], slow_rank: int | None, nan_rank: int | None
) -> str:
    """Say what was planted and where the run is, and suggest commands that work as printed."""
    if not run.id:
        return "Nothing was recorded, since PROVTRACK_DISABLED is set."
    option, lines, commands = _store_option(run), [], []
    if nan_rank is not None:
        lines.append(f"Rank {nan_rank} had an image of NaN at step {_FAULTY_STEP}.")
        commands.append("diagnose {}")
    if flipped:
        lines.append(f"Samples with a flipped label: {', '.join(map(str, flipped))}")
        commands.append("outliers {}")
    if slow_rank is not None:
        lines.append(f"Rank {slow_rank} loaded its data slowly.")
        commands.append("stragglers {}")
    lines += [f"The run is in {_quoted(run.path)}", "", "Try next:"]
    for command in commands + _COMMANDS:
        lines.append(f"  {_program()} {command.format(run.id)}{option}")
    return "\n".join(lines)


def _program() -> str:
    """Return how to call provtrack. `make demo` runs from an environment that is not on PATH."""
    script = Path(sys.executable).with_name("provtrack")
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m provtrack"
    on_path = shutil.which("provtrack")
    return "provtrack" if on_path and script.samefile(on_path) else _quoted(script)


def _quoted(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(f"./{path.relative_to(here)}" if path.is_relative_to(here) else str(path))
