"""Finds the versions of an artifact in the store. They count from v0 in each project."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations.wandb._aliases import SavedVersion, save_with_alias
from provtrack.integrations.wandb._contents import Contents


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
    raise LookupError(f"no run in {store.path} has logged {reference!r}.")


def version_of(saved: SavedVersion) -> Version:
    project = saved.store.run(saved.run_id).experiment
    for each in reversed(_versions(saved.store, project, saved.name)):
        if (each.view.id, each.row["step"]) == (saved.run_id, saved.step):
            return each
    raise LookupError(f"the run {saved.run_id} has no save of {saved.name!r}.")


def _versions(store: provtrack.Store, project: str | None, name: str) -> list[Version]:
    provtrack.flush()
    saves = [
        (view, row)
        for view in store.runs(experiment=project)
        for row in view.artifacts().to_pylist()
        if (row["name"], row["role"]) == (name, "output")
    ]
    saves.sort(key=lambda save: save[1]["time"])
    digests = list(dict.fromkeys(row["sha256"] for _, row in saves))
    return [
        Version(
            view, row, f"v{digests.index(row['sha256'])}", row["sha256"] == saves[-1][1]["sha256"]
        )
        for view, row in saves
    ]
