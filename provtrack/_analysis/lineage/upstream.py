"""Lists all that `why` needs in order to answer for some runs, and where its answer ends."""

from collections.abc import Sequence
from typing import NamedTuple

from provtrack._analysis.lineage.targets import walk_store
from provtrack._format.paths import RUN_ID, RunPaths, StorePaths
from provtrack._format.text import unescape


class UpstreamRuns(NamedTuple):
    runs: tuple[str, ...] = ()  # the nearest first, without those that were asked about
    untraced_inputs: tuple[str, ...] = ()
    missing_parents: tuple[str, ...] = ()


def upstream_of(store: StorePaths, runs: Sequence[RunPaths]) -> UpstreamRuns:
    reached: dict[str, None] = {}  # These three are ordered sets.
    inputs: dict[str, None] = {}
    parents: dict[str, None] = {}
    for walk in walk_store(store, [(run, "why") for run in runs]):
        for node, links in zip(walk.nodes, walk.links, strict=True):
            facts = node.facts
            if "run_id" in facts:
                reached[facts["run_id"]] = None
            if facts.get("parent"):
                parents[facts["parent"]] = None
            if node.kind == "input" and not links and (facts["sha256"] or facts["path"]):
                inputs[unescape(facts["name"])] = None
    asked = {run.id for run in runs}
    return UpstreamRuns(
        runs=tuple(run_id for run_id in reached if run_id not in asked),
        untraced_inputs=tuple(inputs),
        missing_parents=tuple(
            parent
            for parent in parents
            if not (RUN_ID.fullmatch(parent) and store.run(parent).writers())
        ),
    )
