"""Artifacts: files under a name, found again in the store by that name and an alias."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import provtrack
from provtrack.integrations._adapter import unsupported
from provtrack.integrations._calls import Absent, store_of, tolerant
from provtrack.integrations.wandb._media import table_text

_tolerant = tolerant("wandb.Artifact")
StrPath = str | os.PathLike[str]


class Artifact:
    """Its files are read when it is logged, not when they are added."""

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
        self._entries: dict[str, Path] = {}  # by place in the artifact; "." is its root
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    @_tolerant
    def add_file(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> None:
        self._entries[name or Path(local_path).name] = Path(local_path).absolute()

    @_tolerant
    def add_dir(
        self, local_path: StrPath, name: str | None = None, *upload: Any, **upload_options: Any
    ) -> None:
        folder, place = Path(local_path).absolute(), name or "."
        if place in self._entries:
            self._entries |= {f"{place}/{each.name}": each for each in folder.iterdir()}
        else:
            self._entries[place] = folder

    @_tolerant
    def add_reference(
        self,
        uri: str,
        name: str | None = None,
        checksum: bool = True,
        max_objects: int | None = None,
    ) -> None:
        if not uri.startswith("file://"):
            unsupported("The content behind wandb.Artifact.add_reference", "Only its URL is.")
            self.metadata.setdefault("references", []).append(uri)
            return
        path = Path(uri.removeprefix("file://"))
        (self.add_dir if path.is_dir() else self.add_file)(path, name)

    @_tolerant
    def add(self, obj: Any, name: str, overwrite: bool = False) -> None:
        if not hasattr(obj, "add_data"):
            raise TypeError("Only a Table can be added. Save anything else, and use add_file.")
        with self.new_file(f"{name}.table.json", "w", "utf-8") as file:
            file.write(table_text(obj))

    @contextlib.contextmanager
    def new_file(
        self, name: str, mode: str = "x", encoding: str | None = None, policy: str = "mutable"
    ) -> Iterator[IO[Any]]:
        self._scratch = self._scratch or tempfile.TemporaryDirectory()
        path = Path(tempfile.mkdtemp(dir=self._scratch.name), Path(name).name)
        with path.open(mode, encoding=encoding) as file:
            yield file
        self._entries[name] = path

    def download(self, root: StrPath | None = None, *transfer: Any, **transfer_options: Any) -> str:
        """Copy its files to `root`. With none to give it raises, since the script needs them."""
        folder = Path(root or Path("artifacts", self.name))
        if not self._entries and not (folder.is_dir() and any(folder.iterdir())):
            raise FileNotFoundError(
                f"The artifact {self.name!r} is not in provtrack's store. Download it with the "
                f"real wandb to {folder}, or pass its local path to use_artifact."
            )
        _lay_out(self._entries, folder, shutil.copyfile)
        if not self._entries and (run := provtrack.active_run()):
            run.use_artifact(folder, name=self.name, kind=self.type or "file")
        return str(folder)

    def file(self, root: StrPath | None = None) -> str:
        """The path of its only file."""
        (only,) = (each for each in Path(self.download(root)).rglob("*") if each.is_file())
        return str(only)

    def save(self, project: str | None = None, settings: Any = None) -> None:
        from provtrack.integrations import wandb

        wandb.log_artifact(self)

    def wait(self, timeout: float | None = None) -> Self:
        return self

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"wandb.Artifact.{name}")


def as_artifact(given: Any, name: str | None, type: str | None) -> Artifact:
    """From a path, or from wandb's own Artifact, whose manifest says where its files are."""
    if isinstance(given, Artifact):
        return given
    if isinstance(given, str | os.PathLike):
        path = Path(given).absolute()
        artifact = Artifact(name or path.name, type or "file")
        (artifact.add_dir if path.is_dir() else artifact.add_file)(path)
        return artifact
    artifact = Artifact(given.name, given.type, given.description, given.metadata)
    for place, entry in given.manifest.entries.items():
        if entry.local_path:
            artifact.add_file(entry.local_path, place)
        else:
            artifact.add_reference(entry.ref or f"wandb-artifact://{given.name}/{place}", place)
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
        about = {
            "aliases": artifact.aliases,
            "tags": list(tags or ()),
            "place": place,
            "description": artifact.description,
        }
        run.log_artifact(
            path,
            name=plain_name(artifact),
            kind=artifact.type,
            step=step,
            copy=is_temporary or None,
            metadata=artifact.metadata | {"wandb": {k: v for k, v in about.items() if v}},
        )


def use(run: provtrack.Run, artifact: Artifact) -> None:
    with _as_one_path(artifact) as (path, _, _):
        run.use_artifact(path, name=plain_name(artifact), kind=artifact.type)


def plain_name(artifact: Artifact) -> str:
    return artifact.name.partition(":")[0]


def find(run: provtrack.Run, reference: str, project: str) -> Artifact:
    """`[[entity/]project/]name[:alias]`. The versions of a name count from v0 over a project."""
    path, _, alias = reference.partition(":")
    *owners, name = path.split("/")
    store = store_of(run)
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
    for view, row in reversed(saves):
        metadata = json.loads(row["metadata"])
        about, version = metadata.pop("wandb", {}), f"v{versions.index(row['sha256'])}"
        if alias in ("", "latest", version, *about.get("aliases", ())):
            found = view.artifact_path(name, step=row["step"], sha256=row["sha256"])
            artifact = Artifact(
                f"{name}:{version}", row["kind"], about.get("description"), metadata
            )
            artifact.aliases, artifact.version = about.get("aliases", []), version
            own_name = "." if found.is_dir() else Path(row["path"]).name
            artifact._entries[about.get("place", own_name)] = found
            return artifact
    raise LookupError(f"no run in {store.path} has logged {reference!r}.")


@contextlib.contextmanager
def _as_one_path(artifact: Artifact) -> Iterator[tuple[Path, str, bool]]:
    """A lone file or folder stands for itself, so that its own digest is the artifact's."""
    if len(artifact._entries) == 1:
        ((place, path),) = artifact._entries.items()
        yield path, place, artifact._scratch is not None
    else:
        with tempfile.TemporaryDirectory() as folder:
            _lay_out(artifact._entries, Path(folder), os.symlink)
            yield Path(folder), ".", True


def _lay_out(entries: dict[str, Path], root: Path, put: Any) -> None:
    for place, source in entries.items():
        if os.path.isabs(place) or ".." in Path(place).parts:
            raise ValueError(f"{place!r} lies outside the artifact. Use a relative name.")
        files = (
            [Path(folder, name) for folder, _, names in os.walk(source) for name in names]
            if source.is_dir()
            else [source]
        )
        for file in files:
            target = root / place / file.relative_to(source)
            if target.resolve() != file.resolve():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                put(file, target)
