"""Adds groups to a report: their figures for the table, and their means for the charts.

A report cannot hold a mean for every choice of runs. It has those of its layout, and else those of
whole groups.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from provtrack import ProvtrackError
from provtrack._api.series import Metric
from provtrack._viewer.endpoints import as_json, call_endpoint
from provtrack._viewer.layout import Chart, Layout
from provtrack._viewer.page import Responses
from provtrack._viewer.report_contents import FIRST_CHARTS, axes_of, axis_of, metrics_of_chart

_FIELDS = ("experiment", "group", "name", "status")
_NUMERIC_FIELDS = ("duration_s", "ranks", "attempts")
_MAX_COLUMNS = 50
_MAX_KEYS_PAIRED = 4
_MAX_RUNS_LISTED = 100  # of which the page lists the metrics
Grouping = list[str]


def add_groups_of_layout(responses: Responses, layout: Layout) -> None:
    if not layout.grouping:
        return
    ranges = layout.raw("ranges") if layout.ranges else None
    filtered = {"where": layout.where.strip() or None, "ranges": ranges}
    with contextlib.suppress(ProvtrackError):  # The link names no column, so the page ignores it.
        groups = _add_figures(responses, layout, layout.grouping, {})
        if any(filtered.values()):
            groups = _add_figures(responses, layout, layout.grouping, filtered)
        members = list(map(layout.ticked, groups))
        runs = list(itertools.chain.from_iterable(members))
        for chart in layout.charts:
            metrics = _union(metrics_of_chart(responses, run, chart) for run in runs)
            _add_means(responses, members, [] if chart.heat else metrics, chart)
        _add_means(responses, members, _first_metrics(responses), layout.defaults)


def add_groups(responses: Responses, layout: Layout, max_bytes: int) -> list[Grouping]:
    """Return the groupings whose means by step fit. Other axes follow while there is room."""
    metrics = _first_metrics(responses) if responses.size_bytes < max_bytes else []
    offered = [layout.grouping] if layout.grouping else []
    held = []
    for by in _groupings(responses):
        if responses.size_bytes >= max_bytes:
            break
        members = _members(responses, by)
        if not _add_means(responses, members, metrics, Chart(), max_bytes):
            break
        held.append(members)
        if by not in offered:
            _add_figures(responses, layout, by, {})
            offered.append(by)
    for axis, members in itertools.product(axes_of(metrics)[1:], held):
        if not _add_means(responses, members, metrics, Chart(x=axis), max_bytes):
            break
    return offered


def _groupings(responses: Responses) -> Iterator[Grouping]:
    """Yield the keys that make several groups, and put some runs together; and then pairs."""
    columns = responses.get("runs", metrics=False)["columns"]
    keys = [
        key
        for key, values in columns.items()
        if (key in _FIELDS or key.startswith("params."))
        and 1 < len(set(map(as_json, values))) < len(values)
    ]
    yield from ([key] for key in keys)
    yield from map(list, itertools.permutations(keys[:_MAX_KEYS_PAIRED], 2))


def _members(responses: Responses, by: Grouping) -> list[list[str]]:
    return [group["runs"] for group in call_endpoint(responses.source, "groups", {"by": by})]


def _add_figures(
    responses: Responses, layout: Layout, by: Grouping, filtered: dict[str, Any]
) -> list[list[str]]:
    """Add the groups of each level of the table, and return the runs of the innermost."""
    figures = responses.source.catalog.figures(layout.columns)
    named = [key for key in layout.columns if key in figures.columns]
    first = itertools.islice(figures.columns, _MAX_COLUMNS)
    columns = _union([named, figures.leading, first, _NUMERIC_FIELDS])
    for level in (by[:1], by)[: len(by)]:
        key = {"by": level} | {name: value for name, value in filtered.items() if value}
        groups = call_endpoint(responses.source, "groups", key | {"columns": columns})
        responses.add("groups", key, groups)
    return [group["runs"] for group in groups]


def _add_means(
    responses: Responses,
    members: list[list[str]],
    metrics: list[Metric],
    chart: Chart,
    max_bytes: float = float("inf"),
) -> bool:
    spans = dict.fromkeys([None, chart.span])
    for metric, runs, span in itertools.product(metrics, filter(None, members), spans):
        if responses.size_bytes > max_bytes:
            return False
        responses.get("group", runs=sorted(runs), metric=metric, x=axis_of(chart), span=span)
    return True


def _first_metrics(responses: Responses) -> list[Metric]:
    runs = responses.get("runs", metrics=False)["columns"]["id"][:_MAX_RUNS_LISTED]
    return _union(responses.metrics_of(run)[:FIRST_CHARTS] for run in runs)[:FIRST_CHARTS]


def _union(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(dict.fromkeys(itertools.chain.from_iterable(lists)))
