"""Plays programs, which are lists of calls, on any library that has a `SummaryWriter`.

As a script it serves the real libraries: it reads the path of a pickled request from each line of
its input, and leaves the pickled answer there.
"""

import contextlib
import importlib
import os
import pickle
import pkgutil
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch


class Call(NamedTuple):
    writer: int
    method: str
    args: tuple = ()
    kwargs: dict = {}  # noqa: RUF012 - it is never changed
    default_step: Any = None  # for tensorboardX's `use_metadata`


class Restart(NamedTuple):
    """Makes each writer anew, as a script does that has loaded a checkpoint."""

    purge_step: Any
    closes: bool


class Figure(NamedTuple):
    color: Any


class Program(NamedTuple):
    folders: tuple
    steps: list


def figure(color="red"):
    from matplotlib import pyplot

    return pyplot.figure(figsize=(0.1, 0.06), facecolor=color)


def _made(value):
    if isinstance(value, list) and value and isinstance(value[0], Figure):
        return [figure(*each) for each in value]
    return figure(*value) if isinstance(value, Figure) else value


def play(library, program, tick=lambda: None):
    """Return what each call returned or raised. `tick` is called before a file may be begun."""

    def start(purge_step):
        writers = [library.SummaryWriter(each, purge_step=purge_step) for each in program.folders]
        for writer in writers:
            writer.purge_step = None  # or tensorboardX would purge again whenever it reopens
        return writers

    writers, replaced, outcomes = start(None), [], []
    for step in program.steps:
        tick()
        if isinstance(step, Restart):
            for writer in writers:
                writer.close() if step.closes else replaced.append(writer)
            writers = start(step.purge_step)
            continue
        writer, scope = writers[step.writer % len(writers)], contextlib.nullcontext()
        if step.default_step is not None:
            scope = writer.use_metadata(global_step=step.default_step)
        if step.method == "add_hparams":
            writer._get_file_writer()  # tensorboardX's fails if the writer is closed
        with scope:
            try:
                result = getattr(writer, step.method)(*map(_made, step.args), **step.kwargs)
                outcomes.append(result)
            except Exception as error:
                outcomes.append(type(error).__name__)
    for writer in replaced + writers:
        writer.close()
    return outcomes


def public_names(library):
    names = {*dir(library), *(each.name for each in pkgutil.iter_modules(library.__path__))}
    owners = {"GlobalSummaryWriter": getattr(library, "GlobalSummaryWriter", object)}
    with library.SummaryWriter("names") as writer:
        owners |= {"SummaryWriter": writer, "FileWriter": writer.file_writer}
    names |= {f"{owner}.{name}" for owner, value in owners.items() for name in dir(value)}
    return {name for name in names if not name.startswith("_") and "._" not in name}


def evaluate(library, sources, tick=lambda: None):
    """Run each source with a `writer` of the folder `logs`. Return what each left in `result`."""
    results = {}
    with library.SummaryWriter("logs") as writer:
        for name, source in sources.items():
            tick()
            scope = {"library": library, "writer": writer, "np": np, "torch": torch}
            scope |= {"figure": figure, "tag": name, "importlib": importlib}
            exec(source, scope)
            results[name] = scope.get("result")
    return results


def serve():
    # The real writers name a file by the second. In the same second tensorboardX overwrites the
    # last one, and TensorBoard may read torch's out of order. So the clock jumps between calls.
    clock, skipped = time.time, [0]
    time.time = lambda: clock() + skipped[0]

    def tick():
        skipped[0] += 1

    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        path = Path(line.strip())
        os.chdir(path.parent)
        function, library, args = pickle.loads(path.read_bytes())
        options = {"tick": tick} if args else {}
        path.write_bytes(pickle.dumps(function(importlib.import_module(library), *args, **options)))
        print("done", file=answers, flush=True)
