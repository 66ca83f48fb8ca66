"""Whether a reproduction came out the same."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from provtrack._autolog import console
from provtrack._autolog.steps import CONTEXT
from provtrack._reproduce.causes import likely_causes
from provtrack._reproduce.compare_options import CompareOptions
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import Original
from provtrack._reproduce.outputs import Output, compare_outputs
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.series import Divergence, first_divergence, series_of
from provtrack._reproduce.timings import without_moments
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._verify.files import Hasher

DIFFERENT = ("differs", "missing", "added")
Result = Literal["identical", "different", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    result: Result
    run: str
    status: str
    series: int  # how many were compared, each rank's counted apart
    values: int
    divergences: list[Divergence]  # earliest first
    set_aside: list[str]  # series that differ, but are timings or were to be ignored
    outputs: list[Output]
    causes: list[str]
    printed: tuple[str, str] | None  # the first printed line that differs, which decides nothing


def judge(plan: Plan, replay: Replay, hasher: Hasher, leniency: CompareOptions) -> Verdict:
    original, record = plan.original, replay.record
    sizes, divergences, set_aside = _compare_series(original, replay, leniency)
    outputs = [
        replace(each, state="ignored") if leniency.ignores(each.path) else each
        for each in compare_outputs(original, replay, hasher, leniency)
    ]
    has_failed = replay.stopped_at or record.status not in ("finished", original.record.status)
    result: Result = "identical"
    if has_failed or divergences or any(each.state in DIFFERENT for each in outputs):
        result = "different"
    elif not sizes and not any(each.state in ("identical", "times only") for each in outputs):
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
        printed=_first_other_line(original, replay),
    )


def _first_other_line(original: Original, replay: Replay) -> tuple[str, str] | None:
    """Lines are matched in any order, since ranks print as they please.

    Both streams count as one, as they were for the reproduction.
    """

    def lines(record: RunRecord) -> Counter[str]:
        texts = read_rows(record, "texts", context=console.CONTEXT)["value"]
        text = "\n".join(texts.to_pylist()).replace(replay.scratch.root, "")
        return Counter(without_moments(text.replace(record.paths.id, "<run>")).splitlines())

    then, now = lines(original.record), lines(replay.record)
    if not original.is_tracked or then == now:
        return None
    return next(iter(then - now), ""), next(iter(now - then), "")


def _compare_series(
    original: Original, replay: Replay, leniency: CompareOptions
) -> tuple[list[int], list[Divergence], list[str]]:
    old, new = dict(series_of(original.record)), dict(series_of(replay.record))
    was_stopped = original.record.status != "finished"
    was_resumed = len(original.replayed) < len(original.record.attempts)
    sizes, divergences, set_aside = [], [], []
    # Without `provtrack run`, the first run lacks whatever that captures.
    for key in old | new if original.is_tracked and not was_stopped else old:
        then, now = old.get(key), new.get(key)
        if was_stopped and then is not None and now is not None:
            now = now.slice(0, then.num_rows)
        found = first_divergence(key, then, now)
        # Captured steps are counted from the start of each process.
        is_miscounted = was_resumed and key.context == CONTEXT
        if leniency.ignores(key.label) or leniency.is_timing(key.label) or is_miscounted:
            set_aside += [key.label] if found else []
            continue
        sizes.append(0 if then is None else then.num_rows)
        divergences += [found] if found else []
    divergences.sort(key=lambda each: (each.step, each.rank))
    return sizes, divergences, sorted(set(set_aside))
