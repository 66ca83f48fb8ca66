"""Chooses the gaps that an answer of `why` or `impact` depends on, and words them briefly."""

from collections.abc import Iterable, Sequence
from typing import Literal

from provtrack._analysis.lineage.gap_places import ANY_FILE, GapPlaces, hides_files, overlap
from provtrack._analysis.lineage.record import LineageRecord, Occurrence
from provtrack._analysis.lineage.record_cache import LineageRecordCache
from provtrack._analysis.lineage.walk import Node
from provtrack._format.derived import GapSummary
from provtrack._storage.gaps import fold_gaps

Files = Literal["inputs", "outputs"]
_MAX_RUNS_NAMED = 3
_MAX_OF_A_KIND = 2
_ABOUT_ONE_USE = ("described_only", "no_digest")


class GapFinder:
    """Adds gaps to the nodes of a walk."""

    def __init__(self, places: GapPlaces, records: LineageRecordCache) -> None:
        self._places, self._run = places, records.of

    def add_upstream(
        self, node: Node, run: LineageRecord, save: Occurrence | None, before: Sequence[Occurrence]
    ) -> None:
        """Add the gaps in what a save, or else the whole run, came from."""
        gaps = _affecting(run.gaps, "inputs", "params")
        if save is not None:
            if save.step is not None:
                gaps += [g for g in _affecting(run.gaps, "outputs") if g.kind == "unknown_step"]
            gaps = [gap for gap in gaps if _is_before(gap, save, before)]
        _add(node, run, gaps)
        # What the supervisor missed of a trial, it stores in the command's run.
        if run.is_trial and run.parent and run.parent in self._places.run_ids:
            command = self._run(run.parent)
            inherited = {gap.message for gap in run.gaps}
            gaps = [
                gap
                for gap in _affecting(command.gaps, "inputs")
                if gap.kind not in ("killed", *_ABOUT_ONE_USE) and gap.message not in inherited
            ]
            _add(node, command, gaps, f"in its command, {command.id}: ")

    def add_downstream(self, node: Node, run: LineageRecord, first_attempt: int) -> None:
        """Add the gaps in what the run saved, from this attempt on."""
        gaps = _affecting(run.gaps, "outputs")
        _add(node, run, [gap for gap in gaps if gap.attempt >= first_attempt])

    def add_possible_runs(
        self,
        node: Node,
        part: Files,
        paths: Iterable[str | None],
        *,
        known: Iterable[str] = (),
        any_file: bool = False,
    ) -> None:
        """Name the runs that may have used or made a file, apart from those `known` to have.

        These are the runs with a gap at one of its `paths`. With `any_file`, they are also those
        that may have missed any file at all.
        """
        places = [path for path in paths if path]
        run_ids = self._places.runs(part, [*places, ANY_FILE] if any_file else places)
        certain = set(known)
        node.possible_runs = [run_id for run_id in dict.fromkeys(run_ids) if run_id not in certain]
        count = len(node.possible_runs)
        if not count:
            return
        runs = "1 run" if count == 1 else f"{count:,} runs"
        verb, whose = "used" if part == "inputs" else "made", "its" if count == 1 else "their"
        what = "what it saved" if node.kind == "run" else "it"
        node.cautions.append(f"{runs} may have {verb} {what}, as {whose} {part} are incomplete:")
        for run in map(self._run, node.possible_runs[:_MAX_RUNS_NAMED]):
            gaps = list(filter(hides_files, _affecting(run.gaps, part)))
            here = [gap for gap in gaps if gap.path and any(overlap(gap.path, p) for p in places)]
            for gap in (here or sorted(gaps, key=lambda gap: gap.path is not None))[:1]:
                node.gaps.append((run.id, gap))
                node.cautions.append(f"  {run.name} ({run.id}): {gap.message}")
        if count > _MAX_RUNS_NAMED:
            node.cautions.append(f"  and {count - _MAX_RUNS_NAMED:,} more, which --json lists")


def _affecting(gaps: list[GapSummary], *parts: str) -> list[GapSummary]:
    return [gap for gap in gaps if any(part in gap.affects for part in parts)]


def _is_before(gap: GapSummary, save: Occurrence, before: Sequence[Occurrence]) -> bool:
    """Tell whether the gap may hide something that the save came from."""
    if gap.kind == "unknown_order":  # it is as much about the attempt before
        return gap.attempt <= save.attempt + 1
    # What a kill loses came after the last save that is on record.
    if gap.attempt > save.attempt or gap.kind == "killed":
        return False
    if gap.kind not in _ABOUT_ONE_USE:
        return True
    about = [
        use
        for use in save.run.uses
        if use.sha256 is None and use.path == gap.path and (gap.path or use.name in gap.message)
    ]
    return not about or any(use in before for use in about)


def _add(node: Node, run: LineageRecord, gaps: list[GapSummary], prefix: str = "") -> None:
    node.gaps += [(run.id, gap) for gap in gaps]
    node.cautions += [f"gap: {prefix}{line}" for line in fold_gaps(gaps, _MAX_OF_A_KIND)]
