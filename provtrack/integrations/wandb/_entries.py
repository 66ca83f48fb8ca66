"""One file of an artifact, and the tables and images that are kept in such files."""

import json
import types
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from provtrack.integrations._calls import UnsupportedName
from provtrack.integrations.wandb._media import Html, Image, Table, media_kind, table_text

if TYPE_CHECKING:
    from provtrack.integrations.wandb._artifacts import Artifact, StrPath

_SUFFIXES = {"table": ".table.json", "image": ".image-file.json", "html": ".html"}


@dataclass
class Entry:
    """A file of an artifact, as `add_file`, `get_entry`, `files` and the manifest give it."""

    artifact: "Artifact"
    path: str
    size: int | None = None
    ref: str | None = None

    @property
    def name(self) -> str:
        return self.path

    def parent_artifact(self) -> "Artifact":
        return self.artifact

    def download(self, root: "StrPath | None" = None, *transfer: Any, **options: Any) -> str:
        """Copy the file to its place in the artifact's folder, and return its path."""
        return str(Path(self.artifact.download(root, path_prefix=self.path), self.path))

    def __getattr__(self, name: str) -> UnsupportedName:
        if name.startswith("_"):
            raise AttributeError(name)
        return UnsupportedName(f"wandb.ArtifactManifestEntry.{name}")


class Manifest(types.SimpleNamespace):
    """Has the `entries` of an artifact, by their paths."""

    def __getattr__(self, name: str) -> UnsupportedName:
        if name.startswith("_"):
            raise AttributeError(name)
        return UnsupportedName(f"wandb.Artifact.manifest.{name}")


def write_object(artifact: "Artifact", value: Any, name: str) -> str:
    """Add a table, image or HTML to the artifact, and return its path there."""

    def write_image(image: Any) -> dict[str, Any]:
        path = f"media/images/{len(artifact._contents.files)}.png"
        while path in artifact._contents.files:
            path = path.replace(".png", "_.png")
        with artifact.new_file(path, "wb") as file:
            image.image.save(file, "png")
        return {"_type": "image-file", "path": path, "caption": image._caption}

    kind = "html" if isinstance(value, Html) else media_kind(value)
    if kind not in _SUFFIXES:
        raise TypeError("it takes a Table, Image or Html. Save anything else, and use add_file.")
    if kind == "table":
        value = table_text(value, write_image)
    elif kind == "image":
        value = json.dumps(write_image(value))
    path = name.removesuffix(_SUFFIXES[kind]) + _SUFFIXES[kind]
    with artifact.new_file(path, "w", "utf-8") as file:
        file.write(value)
    return path


def read_object(artifact: "Artifact", name: str) -> Any:
    """Return what `write_object`, or wandb, added under this name. None if there is nothing."""
    files = artifact._contents.files

    def read_image(value: dict[str, Any]) -> Any:
        if value.get("_type") != "image-file":
            return value
        return Image(files[value["path"]].as_added(), caption=value.get("caption"))

    for kind, suffix in _SUFFIXES.items():
        file = files.get(name.removesuffix(suffix) + suffix)
        if file is not None:
            text = file.as_added().read_text(encoding="utf-8")
            if kind == "html":
                return Html(text, data_is_not_path=True)
            value = json.loads(text, object_hook=read_image)
            return Table(value["columns"], value["data"]) if kind == "table" else value
    return None
