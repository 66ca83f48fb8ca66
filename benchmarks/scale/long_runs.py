"""The cases of runs with very many points. A chart is timed as the viewer's server answers it."""

import base64
import gzip
import json
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import provtrack
from benchmarks.scale import long_stores as stores
from benchmarks.scale.trial import Case, Watch, expect
from provtrack._viewer.endpoints import as_json, call_endpoint
from provtrack._viewer.source import StoreSource

_CHARTS_ON_SCREEN = 6
_REFRESHES = 5
_MEAN_OFFSET = stores.offset((stores.RANKS - 1) / 2)


def _ask(source: StoreSource, endpoint: str, **arguments: object) -> Any:
    return json.loads(as_json(call_endpoint(source, endpoint, arguments)))


def _source(folder: Path) -> StoreSource:
    return StoreSource(provtrack.open_store(folder / "store"))


def _restore_cache(folder: Path) -> None:
    shutil.rmtree(folder / "store" / "cache", ignore_errors=True)
    shutil.copytree(folder / "as_left", folder / "store" / "cache")


def _means(steps: int) -> np.ndarray:
    return stores.common(0, steps, len(stores.METRICS)) + _MEAN_OFFSET


def _expect_close(what: str, found: object, expected: object) -> None:
    is_close = np.isclose(np.array(found, float), expected, rtol=1e-12, atol=0, equal_nan=True)
    expect(f"{what}, counted", int((~is_close).sum()), 0)


def _expect_line(chart: dict[str, Any], values: np.ndarray, span: tuple | None = None) -> None:
    """Each point must be true, and the extremes and the NaN of the range must be among them."""
    (line,) = chart["lines"]
    steps, drawn = np.array(line["x"], int), np.array(line["y"], float)
    _expect_close("points", drawn, values[steps])
    first, last = span or (0, len(values) - 1)
    shown = values[first : last + 1]
    needed = {np.nanargmin(shown), np.nanargmax(shown), *np.flatnonzero(np.isnan(shown))}
    expect("points lost", {first + at for at in needed} - set(steps), set())
    expect("count", line["count"], len(values[max(first - 1, 0) : last + 2]))


def show_job(watch: Watch, folder: Path, steps: int) -> None:
    expect("page", "layers.0/grad_norm" in watch.command(folder, "show", "job"), True)
    series = provtrack.open_store(folder / "store").run("job").describe(check=False)["series"]
    means = _means(steps)
    expect(
        "series", [(s["name"], s["count"]) for s in series], [(n, steps) for n in stores.METRICS]
    )
    found = [[each[figure] for each in series] for figure in ("min", "max", "last")]
    _expect_close("summaries", found, [means.min(axis=0), means.max(axis=0), means[-1]])


def show_job_as_left(watch: Watch, folder: Path, steps: int) -> None:
    _restore_cache(folder)
    show_job(watch, folder, steps)


def report_job(watch: Watch, folder: Path, steps: int) -> None:
    _restore_cache(folder)
    with tempfile.TemporaryDirectory() as temporary:
        watch.command(folder, "report", "job", "-o", path := Path(temporary, "job.html"))
        page = path.read_text()
    charts = _charts_in_report(page)
    for name, means in zip(stores.METRICS, _means(steps).T, strict=True):
        _expect_line(charts[name], means)


def _charts_in_report(page: str) -> dict[str, Any]:
    packed = page.partition('id="answers">')[2].partition("<")[0]
    rows = json.loads(gzip.decompress(base64.b64decode(packed)))
    by_step = (row for row in rows if row[0] == "series" and row[1].keys() == {"run", "metric"})
    return {arguments["metric"][0]: chart for _, arguments, chart in by_step}


def refresh_live_job(watch: Watch, folder: Path, steps: int) -> None:
    """A refresh is the poll, the list of metrics, and the charts that fit on a screen."""

    def refresh() -> list[dict[str, Any]]:
        _ask(source, "pulse", runs=["job"])
        _ask(source, "metrics", run="job")
        names = stores.METRICS[:_CHARTS_ON_SCREEN]
        return [_ask(source, "series", run="job", metric=[name, None]) for name in names]

    shutil.rmtree(folder / "store", ignore_errors=True)
    trials = []
    with stores.live_job(folder / "store", steps, _REFRESHES + 1) as take_step:
        take_step()
        source = _source(folder)
        refresh()
        for n_steps in range(steps + 2, steps + 2 + _REFRESHES):
            take_step()
            with watch:
                charts = refresh()
            trials.append(watch.figures)
            for chart, means in zip(charts, _means(n_steps).T, strict=False):
                _expect_line(chart, means)
    watch.figures = {key: statistics.median(each[key] for each in trials) for key in trials[0]}
    shutil.rmtree(folder / "store")


def _layer_steps(points: int) -> int:
    return points // (stores.OWNERS * stores.SERIES_EACH)


def list_series(watch: Watch, folder: Path, points: int) -> None:
    with watch:
        series = provtrack.open_store(folder / "store").run("job").describe()["series"]
    steps, each = _layer_steps(points), range(stores.SERIES_EACH)
    names = [stores.layer(owner, number) for owner in range(stores.OWNERS) for number in each]
    expect("series", [(s["name"], s["count"]) for s in series], [(name, steps) for name in names])
    values = stores.own_layers(stores.OWNERS - 1, 0, steps, steps)
    found = [[s[figure] for s in series[-len(each) :]] for figure in ("min", "max", "last")]
    _expect_close("summaries", found, [np.nanmin(values, 0), np.nanmax(values, 0), values[-1]])


def _chart_layer(watch: Watch, folder: Path, steps: int, span: tuple[int, int] | None) -> None:
    with watch:
        metric = [stores.layer(61, 234), None]
        chart = _ask(_source(folder), "series", run="job", metric=metric, span=span)
    _expect_line(chart, stores.own_layers(61, 0, steps, steps)[:, 234], span)


def chart_layer(watch: Watch, folder: Path, points: int) -> None:
    _chart_layer(watch, folder, _layer_steps(points), None)


def zoom_layer(watch: Watch, folder: Path, points: int) -> None:
    steps = _layer_steps(points)
    _chart_layer(watch, folder, steps, (steps // 5, steps * 2 // 3))


def read_layer(watch: Watch, folder: Path, points: int) -> None:
    with watch:
        rows = provtrack.open_store(folder / "store").run("job").metrics(stores.layer(61, 234))
    steps = _layer_steps(points)
    _expect_close("values", rows["value"], stores.own_layers(61, 0, steps, steps)[:, 234])


def _chart_loss(watch: Watch, folder: Path, steps: int, span: tuple[int, int] | None) -> None:
    with watch:
        chart = _ask(_source(folder), "series", run="job", metric=["loss", None], span=span)
    last = stores.RANKS - 1
    others = stores.rank_losses(0, 0, steps, steps) * last + sum(map(stores.offset, range(last)))
    _expect_line(chart, (others + stores.rank_losses(last, 0, steps, steps)) / stores.RANKS, span)
    expect("band", max(chart["lines"][0]["high"]), stores.SPIKE)


def chart_long_series(watch: Watch, folder: Path, points: int) -> None:
    _chart_loss(watch, folder, points // stores.RANKS, None)


def zoom_long_series(watch: Watch, folder: Path, points: int) -> None:
    steps = points // stores.RANKS
    _chart_loss(watch, folder, steps, (steps // 5, steps * 2 // 3))


_JOB, _BILLION = "steps of 64 x 200", 1_000_000_000
CASES = [
    Case(show_job_as_left, f"{_JOB}, first `show`", stores.ended_job, 15_000, 1.5),
    Case(show_job, f"{_JOB}, `show`", stores.ended_job, 15_000, 1.5, uses_cache=True),
    Case(report_job, f"{_JOB}, report", stores.ended_job, 15_000, 10),
    Case(refresh_live_job, f"{_JOB}, refresh", stores.nothing, 15_000, 0.2, is_repeated=False),
    Case(list_series, "points, series listed", stores.many_series, _BILLION, 2, uses_cache=True),
    Case(chart_layer, "points, one series drawn", stores.many_series, _BILLION, 1, 1e9),
    Case(zoom_layer, "points, one series zoomed", stores.many_series, _BILLION, 1, 1e9),
    Case(read_layer, "points, one series read", stores.many_series, _BILLION, 1, 1e9),
    Case(chart_long_series, "in a series, drawn", stores.one_long_series, _BILLION, 2, 1e9, True),
    Case(zoom_long_series, "in a series, zoomed", stores.one_long_series, _BILLION, 2, 1e9),
]
