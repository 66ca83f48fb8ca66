"""The responses that a page with no server carries with it."""

from datetime import UTC, datetime
from typing import Any

from provtrack._api.series import Metric
from provtrack._viewer.endpoints import answer, as_json
from provtrack._viewer.page import standalone_page
from provtrack._viewer.source import StoreSource

Request = tuple[str, dict[str, Any]]  # an endpoint and its arguments


class Responses:
    """Collects responses, each under its request, and then makes the page."""

    def __init__(self, source: StoreSource) -> None:
        self.source = source
        self._known: dict[bytes, Any] = {}
        self._rows: list[bytes] = []
        self.requests: list[Request] = []
        self.size_bytes = 0

    def get(self, endpoint: str, **arguments: Any) -> Any:
        """Return an endpoint's response. The first time, it is computed and added to the page."""
        key = as_json([endpoint, arguments])
        if key not in self._known:
            self._known[key] = answer(self.source, endpoint, arguments)
            self.add(endpoint, arguments, self._known[key])
        return self._known[key]

    def add(self, endpoint: str, arguments: dict[str, Any], response: Any) -> None:
        self.requests.append((endpoint, arguments))
        self._rows.append(as_json([endpoint, arguments, response]))
        self.size_bytes += len(self._rows[-1])

    def metrics_of(self, run: str) -> list[Metric]:
        return [(row["name"], row["context"]) for row in self.get("metrics", run=run)]

    def as_page(self, title: str, **about: Any) -> str:
        self.add("about", {}, {"made": datetime.now(UTC).isoformat(), **about})
        return standalone_page(title, b"[%b]" % b",".join(self._rows)).html
