"""The endpoints under `/api/`. A new one is a function, and a row in `ENDPOINTS`."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call

from provtrack import BadValueError, NotFoundError
from provtrack._api.text import short_repr, to_json
from provtrack._viewer.endpoints import charts, forks, lineage, media, runs, samples
from provtrack._viewer.endpoints.filter import filter_runs, textual_params
from provtrack._viewer.source import StoreSource

ENDPOINTS: dict[str, Callable[..., Any]] = {
    "runs": runs.runs,
    "filter_runs": filter_runs,
    "textual_params": textual_params,
    "pulse": runs.poll,
    "run": runs.run,
    "metrics": runs.metrics,
    "artifacts": runs.artifacts,
    "stored_inputs": runs.stored_inputs,
    "diff": runs.diff,
    "series": charts.series,
    "group": charts.group,
    "fork": forks.fork,
    "inherited": forks.inherited,
    "lineage": lineage.lineage,
    "phases": charts.phases,
    "stragglers": charts.stragglers,
    "stats": charts.stats,
    "stat": charts.stat,
    "outliers": samples.outliers,
    "spikes": samples.spikes,
    "batch": samples.batch,
    "visits": samples.visits,
    "media": media.media,
    "frame": media.frame,
    "log": media.log,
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
