"""A run's name, tags and notes, which a script may change while it runs, and its settings."""

from typing import TYPE_CHECKING, Any

import provtrack
from provtrack.integrations._adapter import store_path
from provtrack.integrations._calls import UnsupportedName

if TYPE_CHECKING:
    from provtrack.integrations.wandb._run import Run

LABELS = ("name", "notes", "tags")
_SETTINGS = {
    **{f"run_{name}": name for name in (*LABELS, "id", "group", "job_type", "url")},
    **{name: name for name in ("entity", "project", "resumed", "sweep_id", "sync_dir")},
    "files_dir": "dir",
}


def change_label(run: provtrack.Run, label: str, old: Any, new: Any) -> None:
    """Rename the run, or replace those of its tags or notes that the script gave it before."""
    if not run.id or run.rank or new == old:  # the ranks share their labels
        return
    run.flush()
    view = provtrack.open_store(store_path(run)).run(run.id)
    if label == "name":
        view.rename(str(new or run.id))
    elif label == "tags":
        view.tag(*new, remove=[tag for tag in old if tag not in new])
    else:
        texts = [note.text for note in view.notes]
        if old in texts:
            view.note(remove=texts.index(old) + 1)
        if new and new not in texts:
            view.note(str(new))


def as_tags(tags: Any) -> tuple[str, ...]:
    if isinstance(tags, str):
        tags = tags.split(",")
    return tuple(str(tag) for tag in tags or () if tag)


class RunSettings:
    """`run.settings`: the run's labels and folders, under wandb's names for them."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self.mode = "disabled" if run.disabled else "offline"
        self.wandb_dir, self.root_dir = str(run._folder), str(run._folder.parent)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _SETTINGS:
            return getattr(self._run, _SETTINGS[name])
        return UnsupportedName(f"wandb.run.settings.{name}")
