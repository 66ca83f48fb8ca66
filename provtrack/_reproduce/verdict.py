"""Decides whether a reproduction came out the same."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from provtrack._autolog import console
from provtrack._autolog.steps import CONTEXT
from provtrack._reproduce.causes import likely_causes
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import OriginalRun
from provtrack._reproduce.outputs import OutputComparison, compare_outputs
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.series import Divergence, first_divergence, series_of
from provtrack._reproduce.timings import CompareOptions, mask_times
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows


@dataclass(frozen=True)
class Verdict:
    """How a reproduction compares with the original run.

    Attributes:
        result: `inconclusive` means that the run has nothing to compare.
        run: The new run's id.
        status: The new run's status.
        series: How many series were compared. Those of each rank count separately.
        values: How many values those series have in the original run.
        divergences: Where each series first differs, the earliest first.
        set_aside: The series that differ, but are timings or were to be ignored.
        outputs: How each output file compares.
        causes: The likely causes of a difference, the likeliest first.
        printed: The first printed line that differs, then and now. It decides nothing.
    """

    result: Literal["identical", "different", "inconclusive"]
    run: str
    status: str
    series: int
    values: int
    divergences: list[Divergence]
    set_aside: list[str]
    outputs: list[OutputComparison]
    causes: list[str]
    printed: tuple[str, str] | None


def compare_runs(plan: Plan, replay: Replay, options: CompareOptions) -> Verdict:
    original, record = plan.original, replay.record
    sizes, divergences, set_aside = _compare_series(original, replay, options)
    outputs = [
        replace(output, state="ignored") if options.ignores(output.path) else output
        for output in compare_outputs(original, replay, options)
    ]
    has_failed = replay.stopped_at or record.status not in ("finished", original.record.status)
    result: Literal["identical", "different", "inconclusive"] = "identical"
    if has_failed or divergences or any(output.differs for output in outputs):
        result = "different"
    elif not sizes and not any(output.state in ("identical", "times only") for output in outputs):
        result = "inconclusive"
    causes = likely_causes(plan, replay) if result == "different" else []
    return Verdict(
        result=result,
        run=record.paths.id,
        status=record.status,
        series=len(sizes),
        values=sum(sizes),
        divergences=divergences,
        set_aside=set_aside,
        outputs=outputs,
        causes=causes,
        printed=_first_changed_line(original, replay),
    )


def _first_changed_line(original: OriginalRun, replay: Replay) -> tuple[str, str] | None:
    """Return, for each run, the first line that it printed and the other did not.

    Order is ignored, since ranks print at any time. Both streams count as one, as in the replay.
    """

    def lines(record: RunRecord) -> Counter[str]:
        texts = read_rows(record, "texts", context=console.CONTEXT)["value"]
        text = "\n".join(texts.to_pylist()).replace(replay.scratch.root, "")
        return Counter(mask_times(text.replace(record.paths.id, "<run>")).splitlines())

    then, now = lines(original.record), lines(replay.record)
    if not original.is_tracked or then == now:
        return None
    return next(iter(then - now), ""), next(iter(now - then), "")


def _compare_series(
    original: OriginalRun, replay: Replay, options: CompareOptions
) -> tuple[list[int], list[Divergence], list[str]]:
    """Return the length of each compared series, the divergences, and the names set aside."""
    old, new = dict(series_of(original.record)), dict(series_of(replay.record))
    sizes, divergences, set_aside = [], [], []
    # Without `provtrack run`, or after a stop, the original may lack series of the replay.
    keys = old | new if original.is_tracked and not original.was_stopped else old
    for key in keys:
        then, now = old.get(key), new.get(key)
        if original.was_stopped and then is not None and now is not None:
            now = now.slice(0, then.num_rows)
        divergence = first_divergence(key, then, now)
        # Captured steps are counted from the start of each process.
        is_miscounted = original.was_resumed and key.context == CONTEXT
        if options.ignores(key.label) or options.is_timing(key.label) or is_miscounted:
            if divergence is not None:
                set_aside.append(key.label)
            continue
        sizes.append(0 if then is None else then.num_rows)
        if divergence is not None:
            divergences.append(divergence)
    divergences.sort(key=lambda divergence: (divergence.step, divergence.rank))
    return sizes, divergences, sorted(set(set_aside))
