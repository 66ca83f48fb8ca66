"""Where things are in a store, and what their names say."""

import contextlib
import functools
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple, Self, cast

from provtrack._errors import BadTypeError, StoreError, short_repr, warn
from provtrack._format import packs
from provtrack._format.atomic import write_atomically
from provtrack._format.default_store import default_store, store_above
from provtrack._format.sharing import MARKER_NAME, make_folder, make_store_folder, share
from provtrack._format.tables import TABLES

FORMAT = 1  # of every record, and of a store that has no packs
PACKED_FORMAT = 2
RECORD_FOLDERS = ("events", *TABLES)  # of a run: those whose files may lie in its packs
MARKER = b'{"format": %d}\n' % FORMAT
_GITIGNORE = b"# provtrack keeps its store out of git. Delete this file to commit the store.\n*\n"
RUN_ID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9_-])?")

Role = Literal["r", "w", "s", "e"]
_WRITER = re.compile(r"g([0-9]{1,9})-([0-9a-f]{10})-([rwse])([0-9]{1,9})-([0-9a-f]{8})")
_KEYS_IN_URL = re.compile(r"(?s)(?<=://).*@|(?<=:/)(?!/).*@|\?.*")


def random_hex(digits: int) -> str:
    """Draw digits from the OS, so that equal seeds give different ids and no generator moves."""
    return os.urandom(digits // 2).hex()


def stable_hex(digits: int, *parts: object) -> str:
    """Hash the parts to digits that are the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:digits]


def names_in(directory: Path) -> list[str]:
    """List a directory as `loose_names` does. A run's records are listed even if they are packed.

    So read those with `RunPaths.read_bytes`, or with the functions of `packs`.
    """
    names = loose_names(directory)
    if directory.name not in RECORD_FOLDERS:
        return names
    packed = packs.contents(directory.parent).get(directory.name)
    return list(dict.fromkeys([*packed, *names])) if packed else names


def loose_names(directory: Path) -> list[str]:
    """List a directory without its temporary files. One that does not exist is empty."""
    try:
        return [name for name in os.listdir(directory) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_absolute(path: str) -> bool:
    """Tell whether a recorded path is absolute, on whichever system it was recorded."""
    return path.startswith("/") or PureWindowsPath(path).is_absolute()


class WriterId(NamedTuple):
    """Identifies one process in one attempt, and starts the name of each file that it writes.

    A listing alone thus shows a run's attempts and ranks: a joining rank opens no peer's file,
    and points keep their place even if their writer's events are lost.
    """

    generation: int
    launch: str
    role: Role  # a rank, its worker, a supervisor (`provtrack run`), or an editor (`tag`)
    rank: int
    nonce: str

    @classmethod
    def new(cls, generation: int, launch: str, role: Role, rank: int) -> Self:
        return cls(generation, launch, role, rank, random_hex(8))

    @classmethod
    def of(cls, file_name: str) -> "WriterId | None":
        return _writer_named(file_name.partition(".")[0])

    def __str__(self) -> str:
        return f"g{self.generation}-{self.launch}-{self.role}{self.rank}-{self.nonce}"


@functools.lru_cache(1 << 15)  # each of a writer's files repeats its name
def _writer_named(name: str) -> WriterId | None:
    match = _WRITER.fullmatch(name)
    if match is None:
        return None
    return WriterId(int(match[1]), match[2], cast(Role, match[3]), int(match[4]), match[5])


class SegmentId(NamedTuple):
    """One journal segment, and the Parquet files that it becomes."""

    writer: WriterId
    number: int

    @classmethod
    def of(cls, file_name: str) -> Self | None:
        writer = WriterId.of(file_name)
        number = file_name.removesuffix(".parquet").partition(".")[2]
        if writer is None or not (number.isascii() and number.isdigit()):
            return None
        return cls(writer, int(number))

    def __str__(self) -> str:
        return f"{self.writer}.{self.number}"


class _Child:
    """A property that gives the path of this name under the object's `root`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, paths: "RunPaths | StorePaths", owner: type) -> Path:
        return paths.root / self._name


@dataclass(frozen=True)
class RunPaths:
    """The files of one run. A store in S3 has a subclass, in `_storage/s3/paths.py`."""

    root: Path

    summary = _Child("run.json")
    provenance = _Child("provenance.json")
    events = _Child("events")
    journal = _Child("journal")
    heartbeats = _Child("heartbeats")
    claims = _Child("claims")
    spool = _Child("spool")
    packs = _Child(packs.PACKS)

    @property
    def id(self) -> str:
        return self.root.name

    @property
    def store(self) -> "StorePaths":
        return StorePaths(self.root.parent.parent)

    def event_file(self, writer: WriterId, number: int = 0) -> Path:
        name = f"{writer}.{number}.jsonl" if number else f"{writer}.jsonl"
        return self.root.joinpath("events", name)

    def fault_file(self, writer: WriterId) -> Path:
        return self.events / f"{writer}.fault"

    def exit_file(self, writer: WriterId) -> Path:
        return self.events / f"{writer}.exit"

    def heartbeat(self, writer: WriterId) -> Path:
        return self.heartbeats / str(writer)

    def segment(self, segment: SegmentId) -> Path:
        return self.root.joinpath("journal", str(segment))

    def table_file(self, table: str, segment: SegmentId) -> Path:
        return self.root.joinpath(table, f"{segment}.parquet")

    def refresh(self, *, force: bool = False) -> None:
        """Bring the run's folder up to date, before looking into it. Only S3 needs this.

        It downloads events, heartbeats and run.json. Other files get their names and sizes alone.
        A listing that was made a moment ago is used again, unless `force` is set.
        """

    def fetch(self, path: Path) -> Path:
        """Return the path of one of the run's files, once its content is on this machine."""
        return path

    def read_bytes(self, path: Path, start: int = 0) -> bytes:
        """Fetch one of the run's files, even one that is still growing, and read from `start`."""
        return packs.read_bytes(path, start)

    def fetch_footer(self, path: Path) -> Path:
        """Return a file that has a table's Parquet footer: the table, or a copy of its end."""
        return path

    def has_lease(self, writer: WriterId) -> bool:
        """Tell whether the store itself says that the writer is running, as a bucket may."""
        return False

    def writers(self) -> set[WriterId]:
        self.refresh()
        return set(filter(None, map(WriterId.of, names_in(self.events))))


@dataclass(frozen=True)
class StorePaths:
    """The folders of one store. A store in S3 has a subclass, in `_storage/s3/paths.py`."""

    root: Path

    marker = _Child(MARKER_NAME)
    runs = _Child("runs")
    objects = _Child("objects")
    aliases = _Child("aliases")
    trash = _Child("trash")
    jobs = _Child("jobs")
    cache = _Child("cache")

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None) -> Self:
        """Find the given store, else `PROVTRACK_STORE`, else `./provruns`. It must be on disk."""
        path = _path_or_default(path)
        shown = short_repr(_KEYS_IN_URL.sub("", path))
        if s3_url(path):
            raise StoreError(
                f"The store {shown} is in S3, where only `provtrack sync` writes. Use a directory "
                "as the store, and sync that to the bucket."
            )
        if "://" in path or "\0" in path:
            raise StoreError(
                f"The store {shown} is not a local path. Pass a directory, or an s3:// URL to read "
                "or to sync to."
            )
        return cls(Path(os.path.abspath(os.path.expanduser(path))))

    def afresh(self) -> "StorePaths":
        """Return the same paths without any cached listing of a bucket."""
        return self

    def refresh(self) -> None:
        """Bring `runs/` up to date, as `RunPaths.refresh` does for one run. Only S3 needs this."""

    def refresh_objects(self, sha256: str | None = None) -> None:
        """Bring the name and size of one object, or of all, up to date. Only S3 needs this."""

    def refresh_aliases(self) -> None:
        """Bring the names of the files in `aliases/` up to date. Only S3 needs this."""

    def fetch(self, path: Path) -> Path:
        """Return the path of a listed file, once its content is on this machine."""
        return path

    def fetch_object(self, sha256: str) -> None:
        """Bring an object's content to this machine, if the store has it."""
        self.refresh_objects(sha256)
        self.fetch(self.object(sha256))

    def __str__(self) -> str:
        return str(self.root)

    def run(self, run_id: str) -> RunPaths:
        return RunPaths(self.root.joinpath("runs", run_id))

    def run_ids(self) -> list[str]:
        self.refresh()
        return sorted(filter(RUN_ID.fullmatch, names_in(self.runs)))

    def object(self, sha256: str) -> Path:
        return self.objects / sha256[:2] / sha256

    def trashed_object(self, sha256: str) -> Path:
        return self.trash / sha256

    def places_of(self, sha256: str) -> tuple[Path, ...]:
        """List where to look for an object, in order: `gc` may move it to the trash and back."""
        return self.object(sha256), self.trashed_object(sha256), self.object(sha256)

    def create(self) -> None:
        """Make the store if it is not there; refuse it if it is of a newer format."""
        self.check_format()
        if not self.root.exists():
            self._warn_of_store_above()
        make_store_folder(self.root)
        if not self.marker.exists():
            ignores_itself = self._may_ignore_in_git()
            write_atomically(self.marker, MARKER)
            share(self.marker)
            if any(self.runs.glob(f"*/{packs.PACKS}/*.zip")):  # store.json had been deleted
                self.mark_as_packed()
            if ignores_itself:
                write_atomically(self.root / ".gitignore", _GITIGNORE)
        make_folder(self.runs)

    def mark_as_packed(self) -> None:
        """Have a release that knows no packs refuse the store, where it would miss records."""
        self.check_format()
        marker = b'{"format": %d}\n' % PACKED_FORMAT
        if not self.marker.exists() or self.marker.read_bytes() != marker:
            write_atomically(self.marker, marker)
            share(self.marker)

    def _warn_of_store_above(self) -> None:
        above = store_above()
        if above is not None and str(self.root) == os.path.abspath(default_store()):
            warn(
                f"A new store is made at {self.root}, so commands in this folder no longer use "
                f"{above}. To record to that one and read it, set PROVTRACK_STORE to it."
            )

    def _may_ignore_in_git(self) -> bool:
        """Return False if the folder holds the user's own files, or is the one they work in."""
        try:
            return not os.listdir(self.root) and not self.root.samefile(os.curdir)
        except OSError:
            return False

    def check_format(self) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            check_marker(self.marker.read_bytes(), self.root, is_on_disk=True)


def s3_url(path: str | os.PathLike[str] | None) -> str | None:
    """Return the URL of the given or default store if that is in S3, and otherwise None."""
    path = _path_or_default(path)
    match = re.match(r"(?i)s3://?", path)  # `Path("s3://bucket")` drops one of the slashes
    return None if match is None else f"s3://{path[match.end() :]}"


def _path_or_default(path: str | os.PathLike[str] | None) -> str:
    if path is None:
        return default_store()
    if not isinstance(path, str | os.PathLike):
        raise BadTypeError(f"The store must be a path, not {short_repr(path)}. Pass a directory.")
    return os.fspath(path)


def check_marker(data: bytes, store: object, *, is_on_disk: bool = False) -> None:
    """Raise `StoreError` if this content of store.json is damaged, or names a newer format."""
    try:
        version = json.loads(data)["format"]
        is_newer = version > PACKED_FORMAT
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StoreError(
            f"{store}/store.json is damaged. Restore it, or delete it: each record carries its "
            "format version too."
        ) from None
    if is_newer:
        raise newer_format(store, version, PACKED_FORMAT)
    if version > FORMAT and not is_on_disk:
        raise StoreError(
            f"{store} has packed runs, which are read only from a disk. Copy it to one, or upload "
            "it to a new prefix with `provtrack sync`, which unpacks them."
        )


def newer_format(place: object, version: object, newest: int = FORMAT) -> StoreError:
    return StoreError(
        f"{place} is in store format {version}, and this provtrack reads up to format {newest}. "
        "Upgrade provtrack."
    )
