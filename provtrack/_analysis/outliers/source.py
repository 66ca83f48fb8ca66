"""Chooses the loss, the ids and the context, or says what the run lacks."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from provtrack._errors import NotFoundError, short_repr
from provtrack._format.paths import SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import from_numpy
from provtrack._storage.tables.segments import read_segment, segments_by_writer

_EXAMPLE_CALL = 'run.log_samples(ids, {"loss": losses}, step=step)'
_MAX_NAMES_LISTED = 10
# Each name and context, and whether all its points were given a step.
Series = dict[tuple[str | None, str | None], bool]


class LossSource(NamedTuple):
    """Where a run keeps the ids of its samples, and their loss."""

    loss: str
    context: str | None  # The context of the ids.
    is_per_sample: bool = True
    array: str | None = None  # The series that holds the ids, if `log_samples` does not.
    loss_context: str | None = None
    has_steps: bool = True


def choose_source(
    record: RunRecord, *, loss: str | None, ids: str | None, context: str | None
) -> LossSource:
    id_series = _series(record, "samples") if ids is None else _series(record, "arrays", [ids])
    if not id_series:
        raise NotFoundError(_no_ids(record, ids))
    contexts = {label for _, label in id_series}
    if context is not None and context not in contexts:
        raise NotFoundError(
            f"Run {record.paths.id} has no sample ids in the context {short_repr(context)}. "
            f"Its contexts with ids are {_listed(contexts)}."
        )
    if context is None:
        if ids is None and loss is not None and len(contexts) > 1:
            having = chain(id_series, _series(record, "metrics", [loss]))
            contexts = contexts & {label for name, label in having if name == loss} or contexts
        context = _default_context(record, contexts)

    values = [] if ids is not None else [n for n, label in id_series if n and label == context]
    if loss in values:
        return LossSource(loss, context)
    if loss is None and values:
        name = _named(values, "loss") or _only(values)
        if name is None:
            raise NotFoundError(
                f"Run {record.paths.id} has the per-sample values {_listed(values)}"
                f"{_inside(context)}. Choose one with --loss (loss= in Python)."
            )
        return LossSource(name, context)

    metrics = _series(record, "metrics")
    name, loss_context = _batch_loss(record, metrics, loss, context, values)
    has_steps = all(stepped for (_, label), stepped in id_series.items() if label == context)
    return LossSource(
        name,
        context,
        is_per_sample=False,
        array=ids,
        loss_context=loss_context,
        has_steps=has_steps and metrics[name, loss_context],
    )


def sample_series(record: RunRecord) -> list[tuple[str | None, str | None]]:
    """List each name and context of `log_samples`. Ids that came with no value have no name."""
    return list(_series(record, "samples"))


def _default_context(record: RunRecord, contexts: Collection[str | None]) -> str | None:
    if len(contexts) == 1:
        return next(iter(contexts))
    labels = [label for label in contexts if label is not None]
    training = _named(labels, "train") or _named(labels, "training")
    if training is None and None not in contexts:
        raise NotFoundError(
            f"Run {record.paths.id} has sample ids in the contexts {_listed(contexts)}. "
            "Choose one with --context (context= in Python)."
        )
    return training


def _batch_loss(
    record: RunRecord, metrics: Series, loss: str | None, context: str | None, values: list[str]
) -> tuple[str, str | None]:
    """Find a metric in the ids' context. Training is often logged with none, so those two match."""
    others = [label for _, label in metrics if _is_training(label) and _is_training(context)]
    for candidate in dict.fromkeys([context, *others]):
        names = [name for name, label in metrics if name and label == candidate]
        like = [name for name in names if "loss" in name.lower()]
        name = (_named(names, "loss") or _only(like)) if loss is None else loss
        if name in names:
            return name, candidate
    known = {name for name, label in metrics if label in (context, *others)}
    kinds = {"per-sample values": values, "scalar metrics": known}
    choices = " and ".join(f"the {kind} {_listed(names)}" for kind, names in kinds.items() if names)
    hint = f"Choose with --loss (loss= in Python) from {choices}. " if choices else ""
    raise NotFoundError(
        f"Run {record.paths.id} has sample ids{_inside(context)}, but no "
        f"{'loss' if loss is None else short_repr(loss)} beside them. {hint}"
        f'To record one, add {_EXAMPLE_CALL} or run.log({{"loss": loss}}, step=step).'
    )


def _no_ids(record: RunRecord, ids: str | None) -> str:
    arrays = {name for name, _ in _series(record, "arrays")}
    problem = "has no samples" if ids is None else f"has no array {short_repr(ids)}"
    if ids is not None and _series(record, "samples"):
        remedy = "Leave out --ids (ids= in Python) to use those from log_samples."
    else:
        remedy = f"Add {_EXAMPLE_CALL} to the loop."
    if arrays:
        remedy += f" If one of {_listed(arrays)} holds each batch's ids, pass it as --ids"
        remedy += " (ids= in Python)."
    return f"Run {record.paths.id} {problem}. {remedy}"


def _series(record: RunRecord, table: str, names: Sequence[str] = ()) -> Series:
    def read(segment: SegmentId) -> list[tuple[dict[str, str | None], bool]]:
        rows = read_segment(record, table, segment, names, columns=["name", "context", "step"])
        if rows.num_rows == 0:
            return []
        varying = [rows[n] for n in ("name", "context") if not columns.is_constant(rows[n])]
        starts = columns.run_starts(columns.codes(*varying)) if varying else np.zeros(1, np.int64)
        has_steps = np.logical_and.reduceat(columns.validity(rows["step"]), starts)
        labels = rows.select(["name", "context"]).take(from_numpy(starts))
        return list(zip(labels.to_pylist(), has_steps.tolist(), strict=True))

    result: Series = {}
    segments = list(chain(*segments_by_writer(record, table).values()))
    for labels, stepped in chain.from_iterable(read_ahead(read, segments)):
        key = labels["name"], labels["context"]
        result[key] = result.get(key, True) and stepped
    return result


def _named(names: Collection[str], wanted: str) -> str | None:
    """Return `wanted` if it is there, or else the one name that differs from it only in case."""
    return wanted if wanted in names else _only([n for n in names if n.lower() == wanted])


def _only(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _is_training(context: str | None) -> bool:
    return context is None or context.lower() in ("train", "training")


def _inside(context: str | None) -> str:
    return "" if context is None else f" in the context {short_repr(context)}"


def _listed(names: Iterable[str | None]) -> str:
    reprs = sorted(map(short_repr, names))
    listed, more = ", ".join(reprs[:_MAX_NAMES_LISTED]), len(reprs) - _MAX_NAMES_LISTED
    return f"{listed} and {more} more" if more > 0 else listed
