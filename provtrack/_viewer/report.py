"""A report: the page, with the answers to what its reader is likely to ask."""

import base64
import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from provtrack import ProvtrackError
from provtrack._api.text import warn
from provtrack._viewer.downloads import file_name, stored_copy
from provtrack._viewer.endpoints import answer, as_json
from provtrack._viewer.endpoints.samples import is_small
from provtrack._viewer.endpoints.series import Metric
from provtrack._viewer.library import library_path
from provtrack._viewer.page import standalone_page
from provtrack._viewer.source import StoreSource
from provtrack._viewer.thinning import evenly

Question = tuple[str, dict[str, Any]]
# Of JSON, before it is compressed. Views are held to the first, and refinements to the second.
MAX_BYTES, _MAX_BYTES_OF_DETAIL = 40_000_000, 8_000_000
_MAX_FILE_BYTES = 256_000
_MAX_RUNS_RELATED = 24  # a walk of the lineage reads the whole store
_MAX_RUNS_PAIRED = 10
_MAX_AXES = 12
_FRAMES = 12


class Answers:
    """What has been asked so far."""

    def __init__(self, source: StoreSource) -> None:
        self.source = source
        self._known: dict[bytes, Any] = {}
        self._rows: list[bytes] = []
        self.size_bytes = 0

    def ask(self, question: str, **arguments: Any) -> Any:
        key = as_json([question, arguments])
        if key not in self._known:
            self._known[key] = answer(self.source, question, arguments)
            self.add(question, arguments, self._known[key])
        return self._known[key]

    def add(self, question: str, arguments: dict[str, Any], found: Any) -> None:
        self._rows.append(as_json([question, arguments, found]))
        self.size_bytes += len(self._rows[-1])

    def as_page(self, title: str, *, only_charts_of: Sequence[Metric] | None = None) -> str:
        made = datetime.now(UTC).isoformat()
        self.add("about", {}, {"made": made, "only_charts_of": only_charts_of})
        return standalone_page(title, b"[%b]" % b",".join(self._rows)).html


def build_report(source: StoreSource) -> str:
    """What does not fit is left out, the least needed first."""
    library_path()  # before the slow part
    answers = Answers(source)
    columns = answers.ask("runs")["columns"]
    runs = columns["id"]
    if not _fill(answers, runs, (_facts, _charts, _other_views, _relations), MAX_BYTES):
        warn(
            f"The report is full at {MAX_BYTES // 10**6} MB of data, so some views are left out. "
            "Name fewer runs, or use `provtrack ui`."
        )
    _fill(answers, runs, (_files, _other_axes, _every_step), _MAX_BYTES_OF_DETAIL)
    title = columns["name"][0] if len(runs) == 1 else f"{len(runs):,} runs"
    return answers.as_page(f"{title} · provtrack")


def _fill(
    answers: Answers,
    runs: Sequence[str],
    tiers: Sequence[Callable[[Answers, str], Iterator[Question]]],
    max_bytes: int,
) -> bool:
    """Whether all of it fitted."""
    for tier, run in itertools.product(tiers, runs):
        if answers.size_bytes > max_bytes:
            return False
        try:
            for question, arguments in tier(answers, run):
                if answers.size_bytes > max_bytes:
                    return False
                if question == "file":
                    answers.add(question, arguments, _file(answers.source, **arguments))
                else:
                    answers.ask(question, run=run, **arguments)
        except (ProvtrackError, OSError) as error:
            warn(f"Part of run {run} is left out of the report. {error}")
    return True


def _facts(answers: Answers, run: str) -> Iterator[Question]:
    yield from (("run", {}), ("metrics", {}), ("artifacts", {}))


def metrics_of(answers: Answers, run: str) -> list[Metric]:
    return [(each["name"], each["context"]) for each in answers.ask("metrics", run=run)]


def _charts(answers: Answers, run: str) -> Iterator[Question]:
    for metric in metrics_of(answers, run):
        yield "series", {"metric": metric}


def _other_views(answers: Answers, run: str) -> Iterator[Question]:
    for question in ("phases", "stragglers", "stats", "outliers", "spikes", "media", "log"):
        yield question, {}
    for name in answers.ask("stats", run=run):
        yield "stat", {"name": name}
    for row in answers.ask("outliers", run=run)["rows"]:
        yield "visits", {"sample": str(row["sample"])}
    for step in answers.ask("spikes", run=run)["steps"]:
        yield "batch", {"step": step}
    yield from _frames(answers, run, _FRAMES)


def _relations(answers: Answers, run: str) -> Iterator[Question]:
    runs = answers.ask("runs")["columns"]["id"]
    if run in runs[:_MAX_RUNS_RELATED]:
        yield "lineage", {}
        paired = runs[: _MAX_RUNS_RELATED if run == runs[0] else _MAX_RUNS_PAIRED]
        others = paired if run in paired else runs[:1]
        yield from (("diff", {"other": other}) for other in others if other != run)


def _files(answers: Answers, run: str) -> Iterator[Question]:
    newest = {each["name"]: each for each in answers.ask("artifacts", run=run) if each["stored"]}
    for name, save in newest.items():
        if save["size_bytes"] <= _MAX_FILE_BYTES and save["n_files"] is None:
            yield "file", {"run": run, "name": name, "sha256": save["sha256"]}


def _file(source: StoreSource, run: str, name: str, sha256: str) -> dict[str, str]:
    data = cast(Path, stored_copy(source, run, name, sha256)).read_bytes()  # never a directory
    return {"name": file_name(name), "base64": base64.b64encode(data).decode()}


def _other_axes(answers: Answers, run: str) -> Iterator[Question]:
    metrics = metrics_of(answers, run)
    axes: list[dict[str, Any]] = [{}, {"x": "time"}]
    axes += [{"x": metric} for metric in metrics if len(metrics) <= _MAX_AXES]
    for axis, metric in itertools.product(axes, metrics):
        yield "series", {"metric": metric, **axis}
        if answers.ask("series", run=run, metric=metric)["ranks"] > 1:
            yield "series", {"metric": metric, **axis, "apart": True}


def _every_step(answers: Answers, run: str) -> Iterator[Question]:
    yield from _frames(answers, run, 10_000)
    metric = answers.ask("spikes", run=run)["metric"]
    if metric and answers.ask("outliers", run=run)["rows"] and is_small(answers.source.run(run)):
        for line in answers.ask("series", run=run, metric=metric)["lines"]:
            yield from (("batch", {"step": step}) for step in line["x"])


def _frames(answers: Answers, run: str, most: int) -> Iterator[Question]:
    for each in answers.ask("media", run=run):
        for index in reversed(evenly(each["count"], most)):
            yield "frame", {"kind": each["kind"], "metric": each["metric"], "index": index}
