"""Artifacts: files under a name, found again in the store by that name and an alias."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import provtrack
from provtrack.integrations._adapter import (
    decorate_methods,
    store_path,
    warn_on_error,
    warn_unsupported,
)
from provtrack.integrations._calls import UnsupportedName, tolerant
from provtrack.integrations.wandb._aliases import SavedVersion, save_with_alias
from provtrack.integrations.wandb._media import table_text

StrPath = str | os.PathLike[str]


@decorate_methods(tolerant("wandb.Artifact"), "add")
class Artifact:
    """Files under one name. They are read when the artifact is logged, not when they are added.

    Args:
        name, type: The name and the kind under which it is recorded.
        description, metadata: Kept in its metadata.
        *upload, **upload_options: Ignored.
    """

    def __init__(
        self,
        name: str,
        type: str,
        description: str | None = None,
        metadata: dict[str, Any] | None = None,
        *upload: Any,
        **upload_options: Any,
    ) -> None:
        self.name, self.type, self.description = name, type, description
        self.metadata = dict(metadata or {})
        self.aliases: list[str] = []
        self.version: str | None = None
        self._entries: dict[str, Path] = {}  # by their place in the artifact, whose root is "."
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._saved: SavedVersion | None = None

    def add_file(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> None:
        """Add a file.

        Args:
            local_path, name: The file, and its path in the artifact, by default its own name.
            *upload, **upload_options: Ignored.
        """
        self._entries[name or Path(local_path).name] = Path(local_path).absolute()

    def add_dir(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> None:
        """Add a folder.

        Args:
            local_path, name: The folder, and its path in the artifact, by default the root.
            *upload, **upload_options: Ignored.
        """
        folder, place = Path(local_path).absolute(), name or "."
        if place in self._entries:
            self._entries |= {f"{place}/{child.name}": child for child in folder.iterdir()}
        else:
            self._entries[place] = folder

    def add_reference(
        self,
        uri: str,
        name: str | None = None,
        checksum: bool = True,
        max_objects: int | None = None,
    ) -> None:
        """Add what a `file://` URL names. Of any other, keep only the URL, with a warning.

        Args:
            uri, name: The URL, and its path in the artifact.
            checksum, max_objects: Ignored.
        """
        if not uri.startswith("file://"):
            warn_unsupported("The content behind wandb.Artifact.add_reference", "Only its URL is.")
            self.metadata.setdefault("references", []).append(uri)
            return
        self._add_path(Path(uri.removeprefix("file://")), name)

    def add(self, obj: Any, name: str, overwrite: bool = False) -> None:
        """Add a `Table` as a JSON file. Anything else gives a warning.

        Args:
            obj, name: The table, which becomes `<name>.table.json`.
            overwrite: Ignored.
        """
        if not hasattr(obj, "add_data"):
            raise TypeError("Only a Table can be added. Save anything else, and use add_file.")
        with self.new_file(f"{name}.table.json", "w", "utf-8") as file:
            file.write(table_text(obj))

    @contextlib.contextmanager
    def new_file(
        self, name: str, mode: str = "x", encoding: str | None = None, policy: str = "mutable"
    ) -> Iterator[IO[Any]]:
        """Open a temporary file, which is added when the `with` block ends.

        Args:
            name: Its path in the artifact.
            mode, encoding: As for `open`.
            policy: Ignored.
        """
        self._scratch = self._scratch or tempfile.TemporaryDirectory()
        path = Path(tempfile.mkdtemp(dir=self._scratch.name), Path(name).name)
        with path.open(mode, encoding=encoding) as file:
            yield file
        self._entries[name] = path

    def download(self, root: StrPath | None = None, *transfer: Any, **transfer_options: Any) -> str:
        """Copy the files to a folder, and return its path.

        Args:
            root: The folder. The default is `artifacts/<name>`.
            *transfer, **transfer_options: Ignored.

        Raises:
            FileNotFoundError: The artifact is not in the store, and the folder has no files.
        """
        folder = Path(root or Path("artifacts", self.name))
        if not self._entries and not (folder.is_dir() and any(folder.iterdir())):
            raise FileNotFoundError(
                f"The artifact {self.name!r} is not in provtrack's store. Download it with the "
                f"real wandb to {folder}, or pass its local path to use_artifact."
            )
        _copy_entries(self._entries, folder, shutil.copyfile)
        if not self._entries and provtrack.active_run():  # the user has put the files there
            provtrack.use_artifact(folder, name=self.name, kind=self.type or "file")
        return str(folder)

    def file(self, root: StrPath | None = None) -> str:
        """Download an artifact of one file, and return that file's path.

        Args:
            root: As for `download`.
        """
        (only,) = (path for path in Path(self.download(root)).rglob("*") if path.is_file())
        return str(only)

    def save(self, project: str | None = None, settings: Any = None) -> None:
        """Log the artifact to the current run. If it is in the store already, set its `aliases`.

        Args:
            project, settings: Ignored.
        """
        from provtrack.integrations import wandb

        if self._saved is None:
            wandb.log_artifact(self)
        else:
            with warn_on_error(f"The aliases of {self.name!r}"):
                self._saved.set_aliases(self.aliases)

    def wait(self, timeout: float | None = None) -> Self:
        """Return the artifact, since there is no upload to wait for.

        Args:
            timeout: Ignored.
        """
        return self

    def _add_path(self, path: Path, name: str | None = None) -> None:
        if path.is_dir():
            self.add_dir(path, name)
        else:
            self.add_file(path, name)

    def __getattr__(self, name: str) -> UnsupportedName:
        if name.startswith("_"):
            raise AttributeError(name)
        return UnsupportedName(f"wandb.Artifact.{name}")


def as_artifact(source: Any, name: str | None, type: str | None) -> Artifact:
    """Convert a path, or wandb's own Artifact, whose manifest says where its files are."""
    if isinstance(source, Artifact):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        artifact = Artifact(name or path.name, type or "file")
        artifact._add_path(path)
        return artifact
    artifact = Artifact(source.name, source.type, source.description, source.metadata)
    for place, entry in source.manifest.entries.items():
        if entry.local_path:
            artifact.add_file(entry.local_path, place)
        else:
            artifact.add_reference(entry.ref or f"wandb-artifact://{source.name}/{place}", place)
    return artifact


def log(
    run: provtrack.Run,
    artifact: Artifact,
    step: int,
    aliases: Iterable[str] | None,
    tags: Iterable[str] | None,
) -> None:
    artifact.aliases = [aliases] if isinstance(aliases, str) else list(aliases or ())
    with _as_one_path(artifact) as (path, place, is_temporary):
        details = {
            "tags": list(tags or ()),
            "place": place,
            "description": artifact.description,
        }
        run.log_artifact(
            path,
            name=name_without_alias(artifact),
            kind=artifact.type,
            step=step,
            copy=True if is_temporary else None,
            metadata=artifact.metadata | {"wandb": {k: v for k, v in details.items() if v}},
        )
    store = provtrack.open_store(store_path(run))
    artifact._saved = SavedVersion(store, run.id, name_without_alias(artifact), step)
    artifact._saved.set_aliases(artifact.aliases)


def use(run: provtrack.Run, artifact: Artifact) -> None:
    with _as_one_path(artifact) as (path, _, _):
        run.use_artifact(path, name=name_without_alias(artifact), kind=artifact.type)


def name_without_alias(artifact: Artifact) -> str:
    return artifact.name.partition(":")[0]


def find(run: provtrack.Run, reference: str, project: str) -> Artifact:
    """Look up `[[entity/]project/]name[:alias]`. A name's versions count from v0 in a project."""
    path, _, alias = reference.partition(":")
    *owners, name = path.split("/")
    store = provtrack.open_store(store_path(run))
    projects: list[str | None] = [owners[-1]] if owners else [project, None]
    for experiment in projects:
        saves = [
            (view, row)
            for view in store.runs(experiment=experiment)
            for row in view.artifacts().to_pylist()
            if (row["name"], row["role"]) == (name, "output")
        ]
        if saves:
            break
    saves.sort(key=lambda save: save[1]["time"])
    versions = list(dict.fromkeys(row["sha256"] for _, row in saves))
    named = save_with_alias(store, saves[-1][0].experiment, name, alias) if saves else None
    for view, row in reversed(saves):
        metadata = json.loads(row["metadata"])
        details = metadata.pop("wandb", {})
        version = f"v{versions.index(row['sha256'])}"
        if named is not None:
            is_meant = (view.id, row["step"]) == (named.run_id, named.step)
            is_meant = is_meant and named.sha256 in (None, row["sha256"])
        else:  # Release 0.1 kept aliases in the metadata.
            is_meant = alias in ("", "latest", version, *details.get("aliases", ()))
        if is_meant:
            content = view.artifact_path(name, step=row["step"], sha256=row["sha256"])
            description = details.get("description")
            artifact = Artifact(f"{name}:{version}", row["kind"], description, metadata)
            saved = SavedVersion(store, view.id, name, row["step"], row["sha256"])
            artifact._saved, artifact.version = saved, version
            artifact.aliases = [*details.get("aliases", ()), *saved.read_aliases()]
            default_place = "." if content.is_dir() else Path(row["path"]).name
            artifact._entries[details.get("place", default_place)] = content
            return artifact
    raise LookupError(f"no run in {store.path} has logged {reference!r}.")


@contextlib.contextmanager
def _as_one_path(artifact: Artifact) -> Iterator[tuple[Path, str, bool]]:
    """Yield a path with all of the artifact's files, its place, and whether it is temporary.

    A lone file or folder stands for itself, so that its own digest is the artifact's.
    """
    if len(artifact._entries) == 1:
        ((place, path),) = artifact._entries.items()
        yield path, place, artifact._scratch is not None
    else:
        with tempfile.TemporaryDirectory() as folder:
            _copy_entries(artifact._entries, Path(folder), _link_or_copy)
            yield Path(folder), ".", True


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.symlink(source, target)
    except (OSError, AttributeError):  # on Windows, a link needs a privilege
        shutil.copyfile(source, target)


def _copy_entries(
    entries: dict[str, Path], root: Path, copy_file: Callable[[Path, Path], object]
) -> None:
    for place, source in entries.items():
        if Path(place).anchor or ".." in Path(place).parts:
            raise ValueError(f"{place!r} lies outside the artifact. Use a relative name.")
        files = [source]
        if source.is_dir():
            files = [Path(folder, name) for folder, _, names in os.walk(source) for name in names]
        for file in files:
            target = root / place / file.relative_to(source)
            if target.resolve() != file.resolve():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                copy_file(file, target)
