"""A run's diagnosis and its goodput, in full or as far as a page about the run can afford."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from provtrack._analysis import diagnosis, goodput
from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import Diagnosis, NotChecked, RunFinding
from provtrack._analysis.excerpts import fits_in_excerpt
from provtrack._analysis.goodput import Goodput
from provtrack._analysis.goodput.rates import Given
from provtrack._api.run_view import RunView
from provtrack._api.summary import series_summaries
from provtrack._errors import BadTypeError, BadValueError, NotFoundError, short_repr
from provtrack._format.derived import Summary
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.run import RunRecord
from provtrack._storage.series.summaries import summarise_ends

__all__ = ["Diagnosis", "Goodput", "Health", "NotChecked", "RunFinding"]


class Health(NamedTuple):
    """What `show` says of a run. Of a long one, it has only the errors, and no goodput."""

    findings: list[RunFinding]
    goodput: Goodput | None
    only_errors: bool = False
    not_checked: Sequence[NotChecked] = ()

    @property
    def errors(self) -> list[str]:
        return kinds_of_errors(self.findings)


def kinds_of_errors(findings: list[RunFinding]) -> list[str]:
    return list(dict.fromkeys(each.kind for each in findings if each.severity == "error"))


def facts_of(record: RunRecord, *, is_thorough: bool, series: list[Summary] | None = None) -> Facts:
    if not record.attempts:
        raise NotFoundError(
            f"Run {record.paths.id} has no events. Check it with `provtrack verify`."
        )

    def read_series() -> list[Summary]:
        if series is not None:
            return series
        cached = cached_summary(record.paths)
        if is_thorough or (cached is not None and cached.series is not None):
            return series_summaries(record, cached)
        return summarise_ends(record)

    return Facts(record, read_series, is_thorough=is_thorough)


def diagnose(record: RunRecord, *, is_thorough: bool = True) -> Diagnosis:
    return diagnosis.diagnose(facts_of(record, is_thorough=is_thorough))


def goodput_of(record: RunRecord, **given: Any) -> Goodput:
    for name, value in given.items():
        if value is not None and (isinstance(value, bool | str) or not hasattr(value, "__float__")):
            raise BadTypeError(f"{name} must be a number, not {short_repr(value)}. Pass a float.")
        if value is not None and not 0 < value < math.inf:
            raise BadValueError(
                f"{name}={short_repr(value)} cannot be used. Pass a number above 0."
            )
    return goodput.goodput(facts_of(record, is_thorough=True), Given(**given))


def read_health(
    view: RunView, series: list[Summary] | None, *, however_long: bool = False
) -> Health:
    """`series` are the run's summaries, if the caller has them already."""
    with view._record() as record:
        if not record.attempts:
            return Health([], None)
        tables = "phases", "metrics", "system"
        is_thorough = however_long or all(fits_in_excerpt(record, table) for table in tables)
        facts = facts_of(record, is_thorough=is_thorough, series=series)
        found = diagnosis.diagnose(facts)
        time = goodput.goodput(facts, Given()) if is_thorough else None
        return Health(found.findings, time, not is_thorough, found.not_checked)
