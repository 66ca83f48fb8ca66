"""Making a run again, and comparing the two."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provtrack._api.progress import current_listener
from provtrack._api.run_view import RunView
from provtrack._errors import BadTypeError, RunStateError, short_repr
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._reproduce.execute import execute
from provtrack._reproduce.plan import MachineChange, ReproducePlan, make_plan
from provtrack._reproduce.rebuild import PlannedInput
from provtrack._reproduce.scratch import Scratch
from provtrack._reproduce.series import Divergence
from provtrack._reproduce.timings import CompareOptions
from provtrack._reproduce.verdict import OutputComparison, Verdict, compare_runs
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher

__all__ = [
    "Divergence",
    "MachineChange",
    "OutputComparison",
    "PlannedInput",
    "ReproducePlan",
    "ReproduceResult",
    "Verdict",
]


@dataclass(frozen=True)
class ReproduceResult:
    """What `RunView.reproduce` planned and, if it ran the command, what came of that.

    Attributes:
        plan: What is run, and what stands in the way.
        verdict: The comparison of the two runs, or None if nothing was run.
        scratch: The new run's working directory, if it was kept.
    """

    plan: ReproducePlan
    verdict: Verdict | None = None
    scratch: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the new run is identical or, if nothing was run, whether it could be run."""
        return self.verdict.result == "identical" if self.verdict else not self.plan.obstacles

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.verdict is None:
            return f"<ReproduceResult {self.plan.run}: not run, obstacles={self.plan.obstacles}>"
        return f"<ReproduceResult {self.plan.run}: {self.verdict.result}, as {self.verdict.run}>"


class Reproduction:
    """The two steps of `RunView.reproduce`, for a caller that shows `plan` before `execute`."""

    def __init__(self, view: RunView, *, extra: Sequence[str], secrets: Sequence[str]) -> None:
        extra, secrets = _strings("extra", extra), _strings("secrets", secrets)
        listener = current_listener()
        for run in listener.through([view._paths]):
            hasher = Hasher(listener.add_bytes)
            self._plan = make_plan(RunRecord(run), hasher, extra=extra, secrets=secrets)
        self.plan = self._plan.summary

    def execute(
        self, scratch: str | os.PathLike[str] | None, ignore: Sequence[str], compare: Sequence[str]
    ) -> ReproduceResult:
        options = CompareOptions(ignore, compare)
        if not isinstance(scratch, str | os.PathLike | None):
            raise BadTypeError(f"scratch must be a path, not {short_repr(scratch)}.")
        StorePaths.locate(str(self._plan.original.store))  # This refuses a store in S3.
        if self.plan.obstacles:
            raise RunStateError(f"Nothing was run. {self.plan.obstacles[0]}")
        directory = Scratch(None if scratch is None else os.fspath(scratch))
        try:
            replay = execute(self._plan, directory)
        except BaseException:
            if scratch is None:
                directory.remove()
            raise
        verdict = compare_runs(self._plan, replay, options)
        if scratch is None and verdict.result == "identical":
            directory.remove()
            return ReproduceResult(self.plan, verdict)
        return ReproduceResult(self.plan, verdict, directory.mirror(self.plan.directory))


def reproduce(
    run: RunPaths,
    *,
    execute: bool,
    scratch: str | os.PathLike[str] | None,
    extra: Sequence[str],
    secrets: Sequence[str],
    ignore: Sequence[str],
    compare: Sequence[str],
) -> ReproduceResult:
    ignore, compare = _strings("ignore", ignore), _strings("compare", compare)
    reproduction = Reproduction(RunView(run), extra=extra, secrets=secrets)
    if execute:
        return reproduction.execute(scratch, ignore, compare)
    return ReproduceResult(reproduction.plan)


def _strings(keyword: str, given: Any) -> list[str]:
    """Check a list of strings or paths. A lone one stands for a list of one."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_list else [given]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise BadTypeError(f"{keyword} must be a list of strings, not {short_repr(given)}.")
    return list(map(os.fspath, items))
