"""The result of `why` and `impact`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from provtrack._analysis.lineage.tree import Line, tree_lines
from provtrack._analysis.lineage.walk import Direction, Walk
from provtrack._api.output import output_path, writing
from provtrack._format.derived import GapSummary
from provtrack._format.paths import StorePaths
from provtrack._format.strict_json import dumps

if TYPE_CHECKING:
    from provtrack._api.run_view import RunView

__all__ = ["FORMATS", "Direction", "Lineage", "Target", "lines_of", "trace"]

Target: TypeAlias = "str | os.PathLike[str] | RunView"
FORMATS = ("tree", "json", "svg", "dot")
_FORMAT_BY_EXTENSION = {".json": "json", ".svg": "svg", ".dot": "dot", ".gv": "dot"}


class Lineage:
    """What `why` or `impact` found. Print it for a tree.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("model.pt").write_text("weights")
        >>> with provtrack.start_run(run_id="train") as run:
        ...     _ = run.log_artifact("model.pt")
        >>> lineage = provtrack.open_store().why("model.pt")
        >>> lineage.runs
        ['train']
        >>> lineage.export("model.svg")
    """

    def __init__(self, walk: Walk) -> None:
        self._walk = walk

    @property
    def runs(self) -> list[str]:
        """The ids of the runs that were reached, the nearest first."""
        ids = (node.facts["run_id"] for node in self._walk.nodes if "run_id" in node.facts)
        return list(dict.fromkeys(ids))

    @property
    def found(self) -> bool:
        """Whether anything in the record refers to the target."""
        return bool(self._walk.nodes[0].facts.get("known", True))

    @property
    def gaps(self) -> dict[str, list[GapSummary]]:
        """The gaps that this answer depends on, by the id of their run."""
        by_run: dict[str, dict[int, GapSummary]] = {}
        for node in self._walk.nodes:
            for run_id, gap in node.gaps:
                by_run.setdefault(run_id, {})[id(gap)] = gap
        return {run_id: list(gaps.values()) for run_id, gaps in by_run.items()}

    @property
    def possible_runs(self) -> list[str]:
        """The ids of the runs that may have made or used a file here, but have a gap in its place.

        `gaps` has the reasons of the first few. Each run's own `gaps` has them all.
        """
        ids = (run_id for node in self._walk.nodes for run_id in node.possible_runs)
        return list(dict.fromkeys(ids))

    def to_dict(self) -> dict[str, Any]:
        """Give all that was found, with nothing folded.

        Returns:
            `direction`, `found`, `runs`, `possible_runs`, and flat lists of `gaps`, `nodes` and
            `edges`. Node 0 is the target, and edges point away from it.
        """
        walk = self._walk
        nodes = [
            {"id": number, "type": node.kind, "title": node.title}
            | {"notes": [*node.notes, *node.cautions], **node.facts}
            for number, node in enumerate(walk.nodes)
        ]
        for number in walk.truncated:
            nodes[number]["truncated"] = True
        edges = [
            {"from": number, "to": to, "ambiguous": ambiguous}
            for number, links in enumerate(walk.links)
            for to, ambiguous, _ in links
        ]
        summary = {"direction": walk.direction, "found": self.found, "runs": self.runs}
        gaps = [{"run_id": run, **dict(gap)} for run, gaps in self.gaps.items() for gap in gaps]
        return {
            **summary,
            "possible_runs": self.possible_runs,
            "gaps": gaps,
            "nodes": nodes,
            "edges": edges,
        }

    def export(self, path: str | os.PathLike[str], *, format: str | None = None) -> None:
        """Write the lineage as text, as JSON, or as a picture in which like things share a box.

        Args:
            path: The file, which is replaced atomically.
            format: `tree`, `json`, `svg` or `dot`. By default the extension decides, and an
                unknown one gives `tree`.

        Raises:
            BadValueError: The format is unknown, or the path names a directory.
            MissingFileError: The file's directory does not exist.
        """
        path = output_path(path, format, FORMATS)
        format = format or _FORMAT_BY_EXTENSION.get(Path(path).suffix.lower(), "tree")
        if format == "tree":
            text = f"{self}\n"
        elif format == "json":
            text = f"{dumps(self.to_dict(), indent=2)}\n"
        else:
            from provtrack._api.lineage_pictures import draw

            text = draw(self._walk, format)
        with writing(path) as file:
            file.write(text.encode())

    def __str__(self) -> str:
        return "\n".join(branches + text for branches, text, _ in tree_lines(self._walk))

    __repr__ = __str__


def trace(store: StorePaths, target: Target, direction: Direction, depth: int | None) -> Lineage:
    """Do the work of `Store.why` or `Store.impact`."""
    from provtrack._analysis.lineage.targets import walk_store  # not every reader needs it

    return Lineage(*walk_store(store, [(target, direction)], depth))


def lines_of(lineage: Lineage) -> Iterator[Line]:
    """Yield the lines of `str(lineage)` in their parts, for a front end that colours them."""
    return tree_lines(lineage._walk)
