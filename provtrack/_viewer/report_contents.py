"""Lists the requests that a report answers for each run, the most needed first.

The arguments must be those that the page sends, since it looks a response up by them.
"""

import base64
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from provtrack import NotFoundError, StoreError
from provtrack._api.series import Metric, evenly_spaced, matching_names
from provtrack._api.text import series_key
from provtrack._viewer.downloads import file_name, stored_copy
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.endpoints.console import console_tail
from provtrack._viewer.layout import Chart, Layout
from provtrack._viewer.page import Request, Responses

Tier = Callable[[str], Iterable[Request]]
FIRST_CHARTS = 100  # of each run; the charts of a thousand layers must leave room for its log
_MAX_METRICS_OF_A_PATTERN = 64
_MAX_LOG_CHARACTERS = 20_000_000  # for all runs together
_MAX_FILE_BYTES = 256_000
_MAX_RUNS_RELATED = 24  # A walk of the lineage reads the whole store.
_MAX_RUNS_PAIRED = 10
_MAX_FILES_TRACED = 20, 500  # of a run: among the views, and among the refinements
_MAX_AXES = 12
_MAX_MAPS = 4
_MAX_SAMPLE_SERIES = 4
_MAX_SPIKES = 20
_FRAMES = 12
_LINEAGE = ("why", "impact")


class Contents:
    """`views` and `refinements` are tiers, each of which yields the requests for one run."""

    def __init__(self, responses: Responses, layout: Layout, runs: list[str]) -> None:
        self._responses, self._get, self._source = responses, responses.get, responses.source
        self._layout, self._runs = layout, runs
        self.views: list[Tier] = [
            *(self._facts, self._of_layout, self._first_charts, self._evidence, self._ranks),
            *(self._samples, self._media, self._relations, self._log, self._maps, self._charts),
        ]
        self.refinements: list[Tier] = [
            *(self._files, self._other_axes, self._all_saves, self._every_step)
        ]

    def _facts(self, run: str) -> Iterator[Request]:
        yield "run", {"series": False}
        for endpoint in ("metric_names", "findings", "artifacts", "aliases", "fork"):
            yield endpoint, {}

    def _of_layout(self, run: str) -> Iterator[Request]:
        layout = self._layout
        for chart in layout.charts:
            if chart.heat:
                yield "layer_map", {"pattern": chart.pattern or "", "span": chart.span}
            else:
                yield from self._lines(run, metrics_of_chart(self._responses, run, chart), chart)
        found = Chart(pattern=layout.values.get("metric"))
        yield from self._lines(run, metrics_of_chart(self._responses, run, found), layout.defaults)
        if layout.values.get("a") in self._runs and layout.values["a"] != run:
            yield "diff", {"run": layout.values["a"], "other": run}
        if run == layout.values.get("run"):
            yield from self._of_open_run(run)

    def _of_open_run(self, run: str) -> Iterator[Request]:
        values, step = self._layout.values, self._layout.parsed("step", int)
        rows = self._get("artifacts", run=run)
        yield from self._saves(run, [row for row in rows if row["sha256"] == values.get("sha256")])
        if step is not None and values.get("view") == "ranks":
            yield "timeline", {"step": step}
        if step is not None and values.get("view") == "media":
            for media in self._get("media", run=run):
                key = {"kind": media["kind"], "metric": media["metric"]}
                steps = self._get("frames", run=run, **key)["steps"]
                shown = max((each for each in steps if each <= step), default=None)
                yield from (
                    ("frame", key | {"index": n}) for n, s in enumerate(steps) if s == shown
                )
        for each in self._get("sample_series", run=run) if values.get("view") == "samples" else []:
            if step is not None:
                yield "batch", {"series": each["series"], "step": step}
            if "sample" in values:
                yield "visits", {"series": each["series"], "sample": values["sample"]}

    def _lines(self, run: str, metrics: Iterable[Metric], chart: Chart) -> Iterator[Request]:
        """Smoothing a zoomed line takes the whole one too."""
        for metric, span in itertools.product(metrics, dict.fromkeys([None, chart.span])):
            arguments = {"metric": metric, "x": axis_of(chart), "span": span}
            yield "series", arguments
            if chart.apart and self._get("series", run=run, **arguments)["ranks"] > 1:
                yield "series", arguments | {"apart": True}
            if arguments["x"] is None and self._get("fork", run=run):
                yield "inherited", {"metric": metric, "span": span}

    def _first_charts(self, run: str) -> Iterator[Request]:
        metrics = self._responses.metrics_of(run)[:FIRST_CHARTS]
        yield from self._lines(run, metrics, self._layout.defaults)
        yield from self._lines(run, metrics, Chart())
        yield "summaries", {}

    def _charts(self, run: str) -> Iterator[Request]:
        return self._lines(run, self._responses.metrics_of(run), self._layout.defaults)

    def _evidence(self, run: str) -> Iterator[Request]:
        metrics = {series_key(each[1], each[0]): each for each in self._responses.metrics_of(run)}
        for finding in self._get("findings", run=run)["findings"]:
            evidence = finding["evidence"]
            if evidence.get("metric") in metrics:
                yield from self._lines(run, [metrics[evidence["metric"]]], Chart(apart=True))
                for each in self._get("sample_series", run=run)[:1]:
                    yield "batch", {"series": each["series"], "step": finding["step"]}
            if finding["kind"] == "hang" or "saved_s" in evidence:
                pauses = finding["kind"] == "checkpoint_stall" or None
                place = {"attempt": evidence.get("attempt"), "step": finding["step"]}
                yield "timeline", place | {"ranks": finding["ranks"][:8], "pauses": pauses}

    def _ranks(self, run: str) -> Iterator[Request]:
        yield from ((endpoint, {}) for endpoint in ("phases", "slow_ranks", "timeline", "stats"))
        yield from (("stat", {"name": name}) for name in self._get("stats", run=run))

    def _samples(self, run: str) -> Iterator[Request]:
        for each in self._get("sample_series", run=run)[:_MAX_SAMPLE_SERIES]:
            series = {"series": each["series"]}
            for row in self._get("outliers", run=run, **series)["rows"]:
                yield "visits", series | {"sample": str(row["sample"])}
            for metric in each["losses"][:_MAX_SAMPLE_SERIES]:
                yield "series", {"metric": metric}
                for step in self._get("spikes", run=run, metric=metric)["steps"][:_MAX_SPIKES]:
                    yield "batch", series | {"step": step}

    def _media(self, run: str, max_frames: int = _FRAMES) -> Iterator[Request]:
        for media in self._get("media", run=run):
            key = {"kind": media["kind"], "metric": media["metric"]}
            steps = self._get("frames", run=run, **key)["steps"]
            distinct = sorted(set(steps))
            wanted = {distinct[index] for index in evenly_spaced(len(distinct), max_frames)}
            for index in reversed(range(len(steps))):
                if steps[index] in wanted:
                    yield "frame", key | {"index": index}
            if media["kind"] == "histogram":
                yield "histogram_map", {"metric": media["metric"]}

    def _log(self, run: str) -> Iterator[Request]:
        tail = console_tail(self._source, run, _MAX_LOG_CHARACTERS // len(self._runs))
        self._responses.add("console", {"run": run}, tail)
        yield from ()

    def _maps(self, run: str) -> Iterator[Request]:
        for family in self._get("metric_names", run=run)["families"][:_MAX_MAPS]:
            yield "layer_map", {"pattern": family["pattern"]}

    def _relations(self, run: str) -> Iterator[Request]:
        runs = self._runs
        if run not in runs[:_MAX_RUNS_RELATED]:
            return
        yield "lineage", {}
        if run == runs[0] and len(runs) > 1:
            arguments = {"run": run, "others": runs[1:_MAX_RUNS_RELATED]}
            merged = call_endpoint(self._source, "lineage", arguments)
            self._responses.add("merged_lineage", {}, merged)
        paired = runs[: _MAX_RUNS_RELATED if run == runs[0] else _MAX_RUNS_PAIRED]
        others = paired if run in paired else runs[:1]
        yield from (("diff", {"other": other}) for other in others if other != run)
        yield from self._traces(run, _MAX_FILES_TRACED[0])

    def _all_saves(self, run: str) -> Iterator[Request]:
        if run in self._runs[:_MAX_RUNS_RELATED]:
            yield from self._traces(run, _MAX_FILES_TRACED[1])

    def _traces(self, run: str, max_files: int) -> Iterator[Request]:
        """The files that runs have used come first, and then the newest."""
        graph = self._get("lineage", run=run)
        used = {edge["from"] for edge in graph["edges"]}
        nodes = list(reversed(graph["nodes"]))
        nodes.sort(key=lambda node: node["id"] not in used)
        runs = [node["id"] for node in nodes if node["type"] == "run"]
        for other, direction in itertools.product(
            dict.fromkeys([run, *runs[:max_files]]), _LINEAGE
        ):
            yield "trace", {"run": other, "direction": direction}
        for node in [node for node in nodes if node["type"] == "file"][:max_files]:
            yield from _trace_of(node)
        yield from self._saves(run, self._get("artifacts", run=run)[-max_files:])

    def _saves(self, run: str, rows: list[dict[str, Any]]) -> Iterator[Request]:
        for row in reversed(rows):
            yield from _trace_of(row)
            if row["n_files"] is not None and row["sha256"] is not None:
                yield "directory", {"name": row["name"], "sha256": row["sha256"]}

    def _files(self, run: str) -> Iterator[Request]:
        newest = {row["name"]: row for row in self._get("artifacts", run=run) if row["stored"]}
        for name, save in newest.items():
            is_small = save["size_bytes"] <= _MAX_FILE_BYTES and save["n_files"] is None
            if is_small and not self._holds_a_secret(run, name, save["sha256"]):
                yield "artifacts", {}  # It is there already, but makes the report check its size.
                key = {"run": run, "name": name, "sha256": save["sha256"]}
                self._responses.add("file", key, self._file(**key))

    def _holds_a_secret(self, run: str, name: str, sha256: str) -> bool:
        view = self._source.run(run).view
        try:
            path = view.artifact_path(name, sha256=sha256, in_store=True, redacted=True)
        except NotFoundError:
            return True
        except StoreError:
            return False  # the request for the file reports the damage
        return path.name != sha256

    def _file(self, run: str, name: str, sha256: str) -> dict[str, str]:
        path = cast(Path, stored_copy(self._source, run, name, sha256))  # never a directory
        return {"name": file_name(name), "base64": base64.b64encode(path.read_bytes()).decode()}

    def _other_axes(self, run: str) -> Iterator[Request]:
        metrics = self._responses.metrics_of(run)
        for axis in axes_of(metrics):
            yield from self._lines(run, metrics[:FIRST_CHARTS], Chart(x=axis, apart=True))

    def _every_step(self, run: str) -> Iterator[Request]:
        yield from self._media(run, 10_000)
        if not self._source.run(run).is_small:
            return
        for each in self._get("sample_series", run=run)[:1]:
            for metric in each["losses"][:1]:
                for line in self._get("series", run=run, metric=metric)["lines"]:
                    yield from (("batch", {"series": each["series"], "step": x}) for x in line["x"])


def axes_of(metrics: list[Metric]) -> list[Any]:
    return ["step", "time", *(metrics if len(metrics) <= _MAX_AXES else [])]


def axis_of(chart: Chart) -> Any:
    """Return the axis as the page asks for it."""
    return None if chart.x in ("step", "inherited") else chart.x


def metrics_of_chart(responses: Responses, run: str, chart: Chart) -> list[Metric]:
    metrics = responses.metrics_of(run)
    named = [metric for metric in chart.metrics if metric in metrics]
    if not chart.pattern:
        return named
    by_key = {series_key(context, name): (name, context) for name, context in metrics}
    keys = matching_names(chart.pattern, by_key)
    return named + [by_key[key] for key in keys[:_MAX_METRICS_OF_A_PATTERN]]


def _trace_of(file: dict[str, Any]) -> Iterator[Request]:
    if file["sha256"] or file["path"]:
        target = {"run": None, "sha256": file["sha256"], "path": file["path"]}
        yield from (("trace", target | {"direction": direction}) for direction in _LINEAGE)
