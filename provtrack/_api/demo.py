"""Works out the ranks and options of a demo, whether it is new or resumed."""

from collections.abc import Mapping
from dataclasses import dataclass

import provtrack
from provtrack._errors import RunStateError
from provtrack._format.paths import StorePaths

DEFAULT_RANKS = 2


@dataclass(frozen=True)
class DemoPlan:
    """How many ranks to start, and the command line that each gets."""

    ranks: int
    argv: list[str]


def plan_demo(
    store: str | None, resume: str | None, ranks: int | None, options: Mapping[str, int | None]
) -> DemoPlan:
    """Plan a demo. When one is resumed, each value that is None is the one that it had."""
    StorePaths.locate(store)  # a bad store is refused once here, and not by every rank
    values: dict[str, object] = {"store": store, **options}
    if resume is not None:
        view = provtrack.open_store(store, search_parents=False).run(resume)
        _check_resumable(view)
        ranks = ranks or view.describe(check=False)["attempts"][-1]["world_size"]
        values["resume"] = view.id
        values |= {name: view.params.get(name) for name in options if options[name] is None}
    argv = [
        f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None
    ]
    return DemoPlan(ranks or DEFAULT_RANKS, argv)


def _check_resumable(view: "provtrack.RunView") -> None:
    if view.experiment != "digits" or "demo" not in view.tags:
        raise RunStateError(
            f"Run {view.id} is not a demo. Resume it with the program that made it."
        )
    status = view.status
    if status in ("finished", "running"):
        raise RunStateError(f"Run {view.id} is {status}. Leave out --resume to start another.")
