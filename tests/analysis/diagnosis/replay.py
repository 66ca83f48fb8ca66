"""Writes runs whose phases take exactly as long as a test says, and reads their findings."""

import numpy as np

import provtrack
from tests.support import latest

EPOCH_S = 1_700_000_000


def start(rank=0, ranks=1, **options):
    options = {"run_id": "job", "system_interval": None} | options
    return provtrack.start_run(rank=rank, world_size=ranks, **options)


def replay(extra=lambda rank, step, phase: 0, *, ranks=4, steps=60, mesh=None, meet="backward"):
    """Record a job that meets in one phase. `extra` adds seconds; "" is time in no phase."""
    random = np.random.default_rng(0)
    plan = {"": 0, "data": 0.02, "forward": 0.3, "backward": 0.6, "optimiser": 0.05}
    now, rows = np.full(ranks, float(EPOCH_S)), []
    for step in range(steps):
        for name, usual_s in (plan | {"barrier": 0, "checkpoint": 0, "gc": 0}).items():
            seconds = usual_s * random.lognormal(0, 0.02, ranks)
            seconds += [extra(rank, step, name) for rank in range(ranks)]
            if name == meet:
                seconds = (now + seconds).max() - now
            rows.append((name, step, now, seconds))
            now = now + seconds
    for rank in range(ranks):
        with start(rank, ranks, mesh=mesh(rank) if mesh else None) as run:
            for name, step, began, seconds in rows:
                if name and seconds[rank]:
                    run.log_phase(name, start=began[rank], duration_s=seconds[rank], step=step)
    return latest()


def log_curves(*by_rank, name="loss", **others):
    """Record one series for each rank, and any others alike on all."""
    for rank, values in enumerate(by_rank):
        with start(rank, len(by_rank)) as run:
            for step, value in enumerate(values):
                run.log({name: value} | {key: each[step] for key, each in others.items()}, step)
    return latest()


def found(view):
    return [(each.severity, each.kind, each.ranks) for each in view.diagnose()]
