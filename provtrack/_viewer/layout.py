"""Reads the layout that a link of the viewer holds, as far as a report must know it.

`static/state.js` lists the names in a link. As on the page, a value of the wrong type is ignored.
"""

import json
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, TypeAdapter, ValidationError

from provtrack import BadTypeError, BadValueError
from provtrack._api.run_catalog import Range, RunCatalog
from provtrack._api.series import Metric, Span

_Axis = Literal["step", "inherited", "time"] | Metric
_JSON_NAMES = ("ranges", "colours", "columns", "axes", "zoom", "charts")


class Chart(BaseModel):
    """What a chart needs from the server. A field that is None follows the workspace."""

    metrics: list[Metric] = []
    pattern: str | None = None
    heat: bool = False
    x: _Axis | None = None
    apart: bool | None = None
    span: Span | None = None


class Layout:
    """Only the part after `#` is kept, so the token never reaches a report."""

    def __init__(self, link: str) -> None:
        if not isinstance(link, str):
            raise BadTypeError(
                f"layout must be a link, not a {type(link).__name__}. Pass a string."
            )
        if "#" not in link:
            raise BadValueError(
                "The layout has no `#`, so it holds no view. Press Copy link in `provtrack ui`, "
                "and pass the whole link, in quotes."
            )
        self.values = dict(parse_qsl(link.partition("#")[2].strip(), keep_blank_values=True))
        for name in _JSON_NAMES:
            if name in self.values and self.parsed(name, Any) is None:
                raise BadValueError(
                    f"The layout's `{name}` cannot be read, so the link may be cut short. Press "
                    "Copy link in `provtrack ui`, and pass the whole link, in quotes."
                )
        self.fragment = urlencode(self.values, safe=",")
        self.where = self.values.get("filter", "")
        self.grouping = list(dict.fromkeys(filter(None, map(self.values.get, ("group", "group2")))))
        self.ranges = self.parsed("ranges", dict[str, Range])

    def parsed(self, name: str, kind: Any) -> Any:
        try:
            return TypeAdapter(kind).validate_json(self.values.get(name, ""))
        except ValidationError:
            return None

    def raw(self, name: str) -> Any:
        """Return a value as the page has it, if `parsed` has accepted it."""
        return json.loads(self.values[name])

    @property
    def columns(self) -> list[str]:
        """List the columns of the table of runs that the link names."""
        lists = [self.parsed(name, list[str]) or [] for name in ("columns", "axes")]
        single = [
            self.values.get(name, "").lstrip("-") for name in ("sort", "scatter_x", "scatter_y")
        ]
        return [*lists[0], *lists[1], *single, *(self.ranges or {})]

    @property
    def defaults(self) -> Chart:
        x: Any = self.values.get("x")
        return Chart(
            x=x if x in ("inherited", "time") else self.parsed("x", Metric) or "step",
            apart=self.values.get("ranks") == "apart",
            span=self.parsed("zoom", Span),
        )

    @property
    def charts(self) -> list[Chart]:
        """List the charts that have settings of their own, with the workspace's filled in."""
        charts, defaults = [], self.defaults
        for fields in self.parsed("charts", list[Any]) or []:
            try:
                chart = Chart.model_validate(fields)
            except ValidationError:
                continue
            x = chart.x or defaults.x
            span = chart.span or (defaults.span if x == defaults.x else None)
            apart = defaults.apart if chart.apart is None else chart.apart
            charts.append(chart.model_copy(update={"x": x, "span": span, "apart": apart}))
        return charts

    def ticked(self, ids: list[str]) -> list[str]:
        if "runs" in self.values:
            named = set(self.values["runs"].split(","))
            return [run for run in ids if run in named]
        hidden = set(self.values.get("hide", "").split(","))
        return [run for run in ids if run not in hidden]

    def runs_in(self, catalog: RunCatalog) -> list[str]:
        """List the ticked runs that pass the filter, and any that the view names."""
        named = {self.values.get(name) for name in ("run", "a", "b")}
        wanted = named.union(self.ticked(catalog.matching_ids(self.where)))
        return [run for run in catalog.columns["id"] if run in wanted]
