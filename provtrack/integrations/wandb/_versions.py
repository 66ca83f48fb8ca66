"""Finds the versions of an artifact in the store. They count from v0 in each project."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations.wandb._aliases import SavedVersion, save_with_alias
from provtrack.integrations.wandb._contents import Contents

_MAX_RUNS_FOR_A_NUMBER = 50


@dataclass
class Version:
    """One save of an artifact: a row of `RunView.artifacts`, and its place among the others."""

    view: provtrack.RunView
    row: dict[str, Any]
    label: str  # such as "v3"
    is_latest: bool

    @property
    def details(self) -> dict[str, Any]:
        """What wandb's artifact had that a save has no field for, such as its tags."""
        return dict(json.loads(self.row["metadata"]).get("wandb", {}))

    @property
    def metadata(self) -> dict[str, Any]:
        return {k: v for k, v in json.loads(self.row["metadata"]).items() if k != "wandb"}

    def contents(self) -> Contents:
        row, contents = self.row, Contents()
        path = self.view.artifact_path(row["name"], step=row["step"], sha256=row["sha256"])
        place = self.details.get("place", "." if path.is_dir() else Path(row["path"]).name)
        contents.add(path, place, may_change=False)
        return contents


def find(store: provtrack.Store, reference: str, project: str) -> Version:
    """Look up `[[entity/]project/]name[:alias]`, in any project if `project` has no such name."""
    if reference.startswith("@"):
        save = store.alias(reference).save
        if save is not None:
            return version_of(SavedVersion(store, save.run_id, save.name, save.step))
    path, _, alias = reference.partition(":")
    *owners, name = path.split("/")
    versions = _versions(store, owners[-1] if owners else project, name)
    if not versions and not owners:
        versions = _versions(store, None, name)
    named = save_with_alias(store, versions[-1].view.experiment, name, alias) if versions else None
    for each in reversed(versions):
        if named is not None:
            is_meant = (each.view.id, each.row["step"]) == (named.run_id, named.step)
            is_meant = is_meant and named.sha256 in (None, each.row["sha256"])
        else:  # Release 0.1 kept aliases in the metadata.
            is_meant = alias in ("", "latest", each.label, *each.details.get("aliases", ()))
        if is_meant:
            return each
    if versions:
        labels = list(dict.fromkeys(each.label for each in versions))[-5:]
        raise provtrack.NotFoundError(
            f"{name!r} has no version or alias {alias!r}. Its newest versions are {labels}, and "
            "`provtrack alias` lists the aliases."
        )
    raise LookupError(f"no run in {store.path} has logged {reference!r}.")


def version_of(saved: SavedVersion) -> Version:
    project = saved.store.run(saved.run_id).experiment
    for each in reversed(_versions(saved.store, project, saved.name)):
        if (each.view.id, each.row["step"]) == (saved.run_id, saved.step):
            return each
    raise LookupError(f"the run {saved.run_id} has no save of {saved.name!r}.")


def next_number(store: provtrack.Store, project: str, name: str) -> int:
    """Return the number that a new version should have at least. Only the newest runs are read."""
    versions = _versions(store, project, name, _MAX_RUNS_FOR_A_NUMBER)
    return 1 + max((int(each.label[1:]) for each in versions), default=-1)


def _versions(
    store: provtrack.Store, project: str | None, name: str, max_runs: int | None = None
) -> list[Version]:
    provtrack.flush()
    saves = [
        Version(view, row, "", is_latest=False)
        for view in store.runs(experiment=project)[:max_runs]
        for row in view.artifacts().to_pylist()
        if (row["name"], row["role"]) == (name, "output")
    ]
    saves.sort(key=lambda save: save.row["time"])
    labels: dict[str, str] = {}  # by digest
    number = -1
    for save in saves:
        sha256 = save.row["sha256"]
        if sha256 not in labels:
            # A run notes its first number, so that removing an earlier run renumbers nothing.
            number = max(number + 1, save.details.get("number", 0))
            labels[sha256] = f"v{number}"
        save.label, save.is_latest = labels[sha256], sha256 == saves[-1].row["sha256"]
    return saves
