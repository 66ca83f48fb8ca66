"""Making a run again, and comparing the two."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provtrack._api.progress import current_listener
from provtrack._api.run_view import RunView
from provtrack._errors import BadTypeError, RunStateError, short_repr
from provtrack._format.events import Environment
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._reproduce.execute import execute
from provtrack._reproduce.machine import MachineChange
from provtrack._reproduce.outputs import OutputComparison
from provtrack._reproduce.plan import Plan, make_plan
from provtrack._reproduce.scratch import Scratch
from provtrack._reproduce.series import Divergence
from provtrack._reproduce.timings import CompareOptions
from provtrack._reproduce.verdict import Verdict, compare_runs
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
class PlannedInput:
    """An input of the run, and where a reproduction gets it.

    Attributes:
        name: The artifact's name.
        path: The absolute path or the URL that it had.
        sha256: Its digest, if one is on record.
        origin: `disk`, `store` or `commit`; `unchecked` if it is taken as it is now; or else
            `changed`, `missing` or `not a file`.
        label: A short form of its path, for display.
    """

    name: str
    path: str | None
    sha256: str | None
    origin: str
    label: str


@dataclass(frozen=True)
class ReproducePlan:
    """What a reproduction would run, and what stands in its way.

    Attributes:
        run: The id of the original run.
        commands: The command of each attempt that is run again. Secrets stay redacted.
        directory: The original working directory, which the scratch directory mirrors.
        git: The run's `root`, `commit`, `branch`, `remote`, `dirty` and `diff`, or None.
        repository: The clone on this machine that has the commit, or None.
        source_files: The source files that are rebuilt from the record.
        edited_since: Those of them that differ on the disk now.
        variables: The environment variables that are set as they were.
        packages: The version of each package that the run had.
        inputs: The inputs, and where each comes from.
        machine: How this machine and its packages differ from the run's.
        obstacles: The reasons why nothing can be run.
        caveats: The reasons why the result may differ.
        uncommitted: The files that had uncommitted changes.
        diff_path: The file in the store that holds those changes, or None.
    """

    run: str
    commands: list[list[str]]
    directory: str
    git: dict[str, Any] | None
    repository: str | None
    source_files: list[str]
    edited_since: list[str]
    variables: dict[str, str]
    packages: dict[str, str]
    inputs: list[PlannedInput]
    machine: list[MachineChange]
    obstacles: list[str]
    caveats: list[str]
    uncommitted: list[str]
    diff_path: str | None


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
        self.plan = _describe(self._plan)

    def execute(
        self, scratch: str | os.PathLike[str] | None, ignore: Sequence[str], compare: Sequence[str]
    ) -> ReproduceResult:
        options = CompareOptions(_strings("ignore", ignore), _strings("compare", compare))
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


def _describe(plan: Plan) -> ReproducePlan:
    original, environments = plan.original, plan.original.first.of(Environment)
    inputs = []
    for item in plan.inputs.inputs:
        place = item.path or item.name
        label = original.display_path(place) if item.sources else place
        inputs.append(PlannedInput(item.name, item.path, item.sha256, item.origin, label))
    uncommitted = plan.code.uncommitted_files()
    return ReproducePlan(
        run=original.record.paths.id,
        commands=plan.commands,
        directory=original.cwd,
        git=dict(original.git) if original.git else None,
        repository=original.repository.top if original.repository else None,
        source_files=list(map(original.display_path, plan.code.files)),
        edited_since=plan.code.edited_since,
        variables=plan.launches[0].variables,
        packages=environments[0].packages if environments else {},
        inputs=inputs,
        machine=plan.machine,
        obstacles=plan.problems.obstacles,
        caveats=plan.problems.caveats,
        uncommitted=uncommitted,
        diff_path=str(plan.code.diff) if uncommitted else None,
    )
