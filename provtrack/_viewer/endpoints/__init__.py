"""The endpoints under `/api/`. A new one is a function, and a row in `ENDPOINTS`."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call

from provtrack import BadValueError, NotFoundError
from provtrack._api.text import short_repr, to_json
from provtrack._viewer.endpoints import (
    artifacts,
    charts,
    console,
    diagnosis,
    forks,
    lineage,
    media,
    runs,
    samples,
    table,
)
from provtrack._viewer.source import StoreSource

ENDPOINTS: dict[str, Callable[..., Any]] = {
    "runs": table.runs,
    "figures": table.figures,
    "filter_runs": table.filter_runs,
    "groups": table.groups,
    "errors": table.errors,
    "pulse": table.poll,
    "run": runs.run,
    "gaps": runs.gaps,
    "summaries": runs.summaries,
    "diff": runs.diff,
    "artifacts": artifacts.artifacts,
    "stored_inputs": artifacts.stored_inputs,
    "aliases": artifacts.aliases,
    "directory": artifacts.directory,
    "check_download": artifacts.check_download,
    "metrics": charts.metrics,
    "metric_names": charts.metric_names,
    "series": charts.series,
    "group": charts.group,
    "layer_map": charts.layer_map,
    "stats": charts.stats,
    "stat": charts.stat,
    "fork": forks.fork,
    "inherited": forks.inherited,
    "lineage": lineage.lineage,
    "trace": lineage.trace,
    "findings": diagnosis.findings,
    "phases": diagnosis.phases,
    "stragglers": diagnosis.stragglers,
    "slow_ranks": diagnosis.slow_ranks,
    "timeline": diagnosis.timeline,
    "sample_series": samples.sample_series,
    "outliers": samples.outliers,
    "spikes": samples.spikes,
    "batch": samples.batch,
    "visits": samples.visits,
    "media": media.media,
    "frames": media.frames,
    "frame": media.frame,
    "histogram_map": media.histogram_map,
    "console": console.console,
    "log": console.log,
}
_validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
_VALIDATED = {name: _validated(function) for name, function in ENDPOINTS.items()}


def call_endpoint(source: StoreSource, endpoint: str, arguments: dict[str, Any]) -> Any:
    """Check the arguments, call the endpoint, and return its response as strict JSON values."""
    if endpoint not in ENDPOINTS:
        raise NotFoundError(
            f"There is no question {short_repr(endpoint)}. Use one of {[*ENDPOINTS]}."
        )
    try:
        return to_json(_VALIDATED[endpoint](source, **arguments), for_javascript=True)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadValueError(f"Cannot answer {endpoint!r}: {where}: {problem['msg']}.") from None


def as_json(value: Any) -> bytes:
    """Encode values that are strict JSON already."""
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
