"""Artifacts: files under a name, found again in the store by that name and an alias."""

import contextlib
import filecmp
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import provtrack
from provtrack.integrations._adapter import (
    decorate_methods,
    warn_on_error,
    warn_unsupported,
)
from provtrack.integrations._calls import UnsupportedName, tolerant
from provtrack.integrations.wandb._aliases import SavedVersion
from provtrack.integrations.wandb._contents import Contents
from provtrack.integrations.wandb._convert import plain
from provtrack.integrations.wandb._entries import Entry, Manifest, read_object, write_object
from provtrack.integrations.wandb._versions import Version, version_of

StrPath = str | os.PathLike[str]


@decorate_methods(tolerant("wandb.Artifact"), "add", "remove")
class Artifact:
    """Files under one name. They are logged as they were when they were added.

    For that, up to 1 GiB of each file or folder is copied until the artifact is logged. A larger
    file that changes in between is left out, with a warning.

    Args:
        name, type: The name and the kind under which it is recorded.
        description, metadata: Kept in its metadata.
        *upload, **upload_options: With `incremental=True`, it also has the files of the latest
            version. The others are ignored.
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
        self.metadata = plain(dict(metadata or {}))
        self.incremental = bool(upload_options.get("incremental", upload and upload[0]))
        self.aliases: list[str] = []
        self.tags: list[str] = []
        self.version: str | None = None  # these three are known after `wait`
        self.digest: str | None = None
        self.project: str | None = None
        self._files: Contents | None = Contents()  # None while only the store has them
        self._saved: SavedVersion | None = None
        self._as_saved: object = None
        self._why_missing = ""

    @property
    def _contents(self) -> Contents:
        if self._files is None:
            assert self._saved is not None
            self._files = version_of(self._saved).contents()
        return self._files

    @property
    def manifest(self) -> Manifest:
        """Has `entries`: each file, by its path in the artifact."""
        return Manifest(entries={entry.path: entry for entry in self.files()})

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return sum(entry.size or 0 for entry in self.files())

    @property
    def file_count(self) -> int:
        """The number of its files."""
        return len(self._contents.files)

    @property
    def state(self) -> str:
        """`"PENDING"` until it is in the store, and then `"COMMITTED"`."""
        return "PENDING" if self.is_draft() else "COMMITTED"

    @property
    def qualified_name(self) -> str:
        """`<project>/<name>:<version>`, which `use_artifact` takes. It is also the `id`."""
        self.wait()
        return f"{self.project}/{self.name}" if self.project else self.name

    id = qualified_name

    def is_draft(self) -> bool:
        """Return whether it has yet to be logged."""
        return self._saved is None

    def add_file(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> Entry:
        """Add a file, and return its entry.

        Args:
            local_path, name: The file, and its path in the artifact, by default its own name.
            *upload, **upload_options: With `policy="immutable"`, no copy is kept until the
                artifact is logged. The others are ignored.
        """
        place = name or Path(local_path).name
        self._add_path(local_path, place, upload_options.get("policy") != "immutable")
        return Entry(self, Path(place).as_posix(), os.path.getsize(local_path))

    def add_dir(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> None:
        """Add a folder.

        Args:
            local_path, name: The folder, and its path in the artifact, by default the root.
            *upload, **upload_options: As for `add_file`.
        """
        self._add_path(local_path, name or ".", upload_options.get("policy") != "immutable")

    def add_reference(
        self,
        uri: str,
        name: str | None = None,
        checksum: bool = True,
        max_objects: int | None = None,
    ) -> list[Entry]:
        """Add what a `file://` URL names, and return the entries. Of any other, keep only the URL.

        Args:
            uri, name: The URL, and its path in the artifact.
            checksum, max_objects: Ignored.
        """
        if not uri.startswith("file://"):
            warn_unsupported("The content behind wandb.Artifact.add_reference", "Only its URL is.")
            self.metadata.setdefault("references", []).append(uri)
            return [Entry(self, name or uri.rpartition("/")[2], ref=uri)]
        before = set(self._contents.files)
        self._add_path(uri.removeprefix("file://"), name)
        return [entry for entry in self.files() if entry.path not in before]

    def add(self, obj: Any, name: str, overwrite: bool = False) -> Entry:
        """Add a `Table`, `Image` or `Html`, and return its entry. `artifact[name] = obj` does too.

        Args:
            obj, name: The object, and the name under which `get` gives it back.
            overwrite: Ignored.
        """
        return self.get_entry(write_object(self, obj, os.fspath(name)))

    def get(self, name: str) -> Any:
        """Return an object that was added, or None if there is none. `artifact[name]` does too.

        Args:
            name: The name that `add` was given.
        """
        return read_object(self, name)

    __getitem__ = get

    def __setitem__(self, name: str, obj: Any) -> None:
        self.add(obj, name)

    def remove(self, item: StrPath | Entry) -> None:
        """Take a file or folder out again.

        Args:
            item: Its path in the artifact, or its entry.
        """
        self._contents.remove(item.path if isinstance(item, Entry) else Path(item).as_posix())

    def files(self, names: list[str] | None = None, *paging: Any, **options: Any) -> list[Entry]:
        """Return an entry for each file, with its `name`, `size` and `download()`.

        Args:
            names: Keep only these paths.
            *paging, **options: Ignored.
        """
        return [self.get_entry(name) for name in self._contents.files if not names or name in names]

    def get_entry(self, name: StrPath) -> Entry:
        """Return the entry of one file.

        Args:
            name: Its path in the artifact.

        Raises:
            KeyError: The artifact has no such file.
        """
        place = Path(name).as_posix()
        return Entry(self, place, self._contents.files[place].stamp[1])

    get_path = get_entry

    def new_draft(self) -> "Artifact":
        """Return an artifact with the same files, which can be changed and logged."""
        draft = Artifact(name_without_alias(self), self.type, self.description, self.metadata)
        draft._contents.files |= self._contents.files
        return draft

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
        path = self._contents.new_folder() / Path(name).name
        with path.open(mode, encoding=encoding) as file:
            yield file
        with warn_on_error("wandb.Artifact.new_file"):
            self._add_path(path, name)

    def download(self, root: StrPath | None = None, *transfer: Any, **transfer_options: Any) -> str:
        """Copy the files to a folder, and return its path.

        Args:
            root: The folder. The default is `artifacts/<name>`.
            *transfer, **transfer_options: `path_prefix=` keeps the files whose paths start so. The
                others are ignored.

        Raises:
            FileNotFoundError: The artifact is not in the store, and the folder has no files.
        """
        folder = Path(root or Path("artifacts", self.name))
        is_unknown = self._saved is None and not self._contents.files
        if is_unknown and not (folder.is_dir() and any(folder.iterdir())):
            raise FileNotFoundError(
                self._why_missing
                or f"The artifact {self.name!r} is not in provtrack's store. Download it with the "
                f"real wandb to {folder}, or pass its local path to use_artifact."
            )
        folder.mkdir(parents=True, exist_ok=True)
        self._contents.copy_to(folder, os.fspath(transfer_options.get("path_prefix") or ""))
        if is_unknown and provtrack.active_run():  # the user has put the files there
            provtrack.use_artifact(folder, name=self.name, kind=self.type or "file")
        return str(folder)

    def file(self, root: StrPath | None = None) -> str:
        """Download an artifact of one file, and return that file's path.

        Args:
            root: As for `download`.
        """
        folder = Path(self.download(root))
        paths = [folder / name for name in self._contents.files] or _files_in(folder)
        if len(paths) > 1:
            raise ValueError(f"{self.name!r} has more than one file. Use download or get_entry.")
        return str(paths[0])

    def checkout(self, root: StrPath | None = None) -> str:
        """Download the artifact, delete the folder's other files, and return its path.

        Args:
            root: The folder. The default is `artifacts/<name>`, without the version.
        """
        folder = Path(self.download(root or Path("artifacts", name_without_alias(self))))
        for path in _files_in(folder) if self._saved else ():
            if path.relative_to(folder).as_posix() not in self._contents.files:
                path.unlink()
        return str(folder)

    def verify(self, root: StrPath | None = None) -> None:
        """Check that a folder has the artifact's files and no others.

        Args:
            root: As for `download`.

        Raises:
            ValueError: A file differs, is missing or is not the artifact's.
        """
        folder = Path(root or Path("artifacts", self.name))
        wanted = {folder / name: file.as_added() for name, file in self._contents.files.items()}
        for path in sorted({*wanted, *_files_in(folder)}):
            if not (path in wanted and path.is_file() and filecmp.cmp(path, wanted[path], False)):
                raise ValueError(f"{path} is not as in {self.name!r}. Call checkout() to mend it.")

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
            if self._as_saved != plain([self.description, self.metadata, self.tags]):
                warn_unsupported("A change to a logged artifact", "Log its new_draft() instead.")

    def wait(self, timeout: float | None = None) -> Self:
        """Return the artifact, now with its `version`, which ends its name, and its `digest`.

        Args:
            timeout: Ignored.
        """
        if self._saved is not None and self.version is None:
            with warn_on_error(f"The version of {self.name!r}"):
                self._set_version(version_of(self._saved))
        return self

    def _set_version(self, version: Version) -> None:
        assert self._saved is not None
        self.name, self.version = f"{self._saved.name}:{version.label}", version.label
        self.digest, self.project = version.row["sha256"], version.view.experiment
        if version.is_latest and "latest" not in self.aliases:
            self.aliases.append("latest")

    def _set_saved(self, saved: SavedVersion) -> None:
        self._saved, self._as_saved = saved, plain([self.description, self.metadata, self.tags])

    def _add_path(self, path: StrPath, place: str | None = None, may_change: bool = False) -> None:
        place = place or ("." if os.path.isdir(path) else Path(path).name)
        self._contents.add(Path(path), Path(place).as_posix(), may_change=may_change)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(state["name"], state["type"])  # type: ignore[misc]
        for place, path in state.pop("_entries", {}).items():  # as saved checkpoints have them
            with contextlib.suppress(OSError):
                self._add_path(path, place)
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("ttl", "distributed_id") and value is not None:
            warn_unsupported(f"wandb.Artifact.{name}")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> UnsupportedName:
        if name.startswith("_"):
            raise AttributeError(name)
        return UnsupportedName(f"wandb.Artifact.{name}")


def name_without_alias(artifact: Artifact) -> str:
    return artifact.name.partition(":")[0]


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
