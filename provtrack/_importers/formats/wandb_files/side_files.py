"""Reads the files in which W&B describes a run, beside its log."""

import json
from pathlib import Path
from typing import Any

from provtrack._errors import BadValueError
from provtrack._format.decoding import as_text
from provtrack._format.events import Environment
from provtrack._importers.draft import Draft
from provtrack._importers.formats.wandb_files import folders
from provtrack._importers.source import Yaml12Loader, read_yaml


class SideFiles:
    """The folder `files/`. A file that is missing reads as empty, and a damaged one warns too."""

    def __init__(self, draft: Draft, folder: Path | None) -> None:
        self._draft, self._folder = draft, folder

    def text(self, name: str) -> str:
        path = self._path(name)
        if path is None:
            return ""
        try:
            with open(path, "rb") as binary, as_text(binary) as file:
                return file.read()
        except BadValueError as error:
            self._draft.warn(f"{name} is left out. {error}")
            return ""

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text(name) or "{}"))
        except (ValueError, TypeError, RecursionError):
            self._draft.warn(f"{name} is left out, since it is not a whole JSON object.")
            return {}

    def config(self) -> dict[str, Any]:
        path = self._path(folders.CONFIG)
        try:
            entries = read_yaml(path, Yaml12Loader) if path else {}
            if path and "wandb_version" in entries:  # Those releases wrote it as YAML 1.1.
                entries = read_yaml(path)
        except BadValueError as error:
            self._draft.warn(f"{folders.CONFIG} is left out: {error}")
            return {}
        return {
            str(key): entry["value"]
            for key, entry in entries.items()
            if isinstance(entry, dict) and "value" in entry
        }

    def environment(self, metadata: dict[str, Any]) -> Environment | None:
        if not (metadata.get("python") and metadata.get("os")):
            return None
        pins = (line.partition("==") for line in self.text(folders.REQUIREMENTS).splitlines())
        return Environment(
            python=metadata["python"].removeprefix("CPython "),
            platform=metadata["os"],
            packages={name: version for name, _, version in pins if version},
        )

    def _path(self, name: str) -> Path | None:
        path = self._folder / name if self._folder else None
        return path if path and path.is_file() and path.stat().st_size else None


def command_of(metadata: dict[str, Any]) -> list[str]:
    """Return the command line, which a notebook or an interactive session does not have."""
    program = metadata.get("program") or "<unknown>"
    if program.startswith("<") or program.endswith(".ipynb"):
        return []
    start = program.split(" ", 1) if program.startswith("-m ") else [program]
    return [metadata.get("executable") or "python", *start, *(metadata.get("args") or ())]
