"""W&B's aliases as those of the store.

In W&B each artifact of each project has its own `best`. The first to ask gets the plain `@best`,
and any other gets `@<project>/<artifact>/best`.
"""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import provtrack

_COMPUTED = re.compile(r"|latest|v[0-9]+")


@dataclass
class SavedVersion:
    """A version of an artifact that is in the store."""

    store: provtrack.Store
    run_id: str
    name: str
    step: int | None
    sha256: str | None = None
    _known: set[str] = field(default_factory=set)  # the aliases that the script has seen it have

    def read_aliases(self) -> list[str]:
        prefix = f"{self.store.run(self.run_id).experiment}/{self.name}/"
        names = [a.name.removeprefix(prefix) for a in self.store.aliases() if self._is(a.save)]
        self._known = set(names)
        return names

    def set_aliases(self, aliases: Iterable[str]) -> None:
        """Move the new ones here, and remove those that the script has taken off this version."""
        wanted = {alias for alias in aliases if not _COMPUTED.fullmatch(alias)}
        if wanted == self._known:
            return
        view = self.store.run(self.run_id)
        for alias in sorted(wanted ^ self._known):
            name, named = _look_up(self.store, view.experiment, self.name, alias)
            if alias in wanted:
                save = view.find_save(self.name, step=self.step, sha256=self.sha256)
                self.store.set_alias(name, save)
            elif self._is(named):
                self.store.remove_alias(name)
        self._known = wanted

    def _is(self, save: provtrack.Save | None) -> bool:
        own = self.run_id, self.name, self.step
        return save is not None and (save.run_id, save.name, save.step) == own


def save_with_alias(
    store: provtrack.Store, project: str, artifact: str, alias: str
) -> provtrack.Save | None:
    return None if _COMPUTED.fullmatch(alias) else _look_up(store, project, artifact, alias)[1]


def _look_up(
    store: provtrack.Store, project: str, artifact: str, alias: str
) -> tuple[str, provtrack.Save | None]:
    """Return the store's name for this artifact's alias, and what it names now."""
    qualified = f"{project}/{artifact}/{alias}"
    with contextlib.suppress(provtrack.NotFoundError):
        return qualified, store.alias(qualified).save
    try:
        save = store.alias(alias).save
    except provtrack.NotFoundError:
        return alias, None
    if save is None:
        return alias, None
    with contextlib.suppress(provtrack.NotFoundError):  # its run is in another store
        if (store.run(save.run_id).experiment, save.name) == (project, artifact):
            return alias, save
    return qualified, None
