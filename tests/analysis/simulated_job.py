"""The phase tables of a synchronous job whose slow ranks are known."""

import numpy as np
import pyarrow as pa

from provtrack._analysis.phases.pairing import pair
from provtrack._analysis.phases.stragglers import lagging_ranks
from provtrack._analysis.phases.timeline import as_timeline

STEP = [("data", 0.01), ("forward", 0.03), ("backward", 0.05), ("optimiser", 0.01)]


def slow(rank, name, seconds=0.02, when=lambda step: True):
    return lambda step, phase: (rank, seconds) if phase == name and when(step) else None


def simulate(*faults, plan=STEP, meet=(2,), ranks=4, steps=100, label=int, noise=0.1, seed=0):
    """Each rank's rows. The phases of `plan` at the positions `meet` end in a collective."""
    random = np.random.default_rng(seed)
    now, calls = np.zeros(ranks), []
    for step in range(steps):
        for position, (name, usual_s) in enumerate(plan):
            seconds = usual_s * random.lognormal(0, noise, ranks)
            seconds += (random.random(ranks) < noise / 5) * random.exponential(0.03, ranks)
            for rank, extra_s in filter(None, (fault(step, name) for fault in faults)):
                seconds[rank] += extra_s
            if position in meet:
                seconds = (now + seconds).max() - now + random.exponential(2e-4, ranks)
            calls.append((name, label(step), now, seconds))
            now = now + seconds
    names, labels, starts, lengths = zip(*(call for call in calls if call[0]), strict=True)
    nothing = pa.nulls(len(names), pa.string())
    shared = {"name": pa.array(names), "context": nothing, "parent": nothing}
    shared |= {"step": pa.array(labels, pa.int64()), "device_duration_s": nothing.cast("float64")}
    return [
        pa.table(shared | {"time": (1.7e15 + start * 1e6).astype(int), "duration_s": length})
        for start, length in zip(np.transpose(starts), np.transpose(lengths), strict=True)
    ]


def replaced(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def findings(tables, hosts=None, **options):
    phases = pair(enumerate(map(as_timeline, tables)), **options)
    return list(lagging_ranks(phases, dict(enumerate(hosts or ["node"] * len(tables)))))


def named(tables, hosts=None):
    return sorted((row["rank"], row["phase"]) for row in findings(tables, hosts))
