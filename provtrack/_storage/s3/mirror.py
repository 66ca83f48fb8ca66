"""A private directory with the shape of a store in S3, which the ordinary readers can read.

Events, heartbeats and run.json are copied when a run is listed. Every other file is a placeholder
of the right name and size, with no blocks and no permissions, until it is fetched, and again
once the size limit has taken its content away.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from provtrack._errors import StoreError
from provtrack._format.atomic import temporary_in
from provtrack._format.paths import RUN_ID, stable_hex
from provtrack._format.tables import TABLES
from provtrack._storage.s3.bucket import (
    Bucket,
    BucketError,
    KeyVersion,
    MissingKeyError,
    in_parallel,
)
from provtrack._storage.s3.placeholders import (
    COPIED,
    PENDING,
    is_placeholder,
    locked,
    protect,
    save,
    status_of,
    version_of,
)
from provtrack._storage.s3.size_limit import SizeLimit, pin, unpin

# Keys are somebody else's data, so only those of a store ever become paths.
_FOLDERS = "|".join([PENDING, "events", "heartbeats", "journal", *TABLES])
_KEY = re.compile(
    rf"runs/{RUN_ID.pattern}/(run\.json|provenance\.json|({_FOLDERS})/[a-z0-9][a-z0-9.-]{{0,99}})"
    r"|objects/[0-9a-f]{2}/[0-9a-f]{64}"
    r"|aliases/[0-9a-f]{16}/[a-z0-9-]{1,99}\.jsonl"
)
_MAX_LISTINGS = 10
# A smaller table is fetched whole when its footer is wanted, since that is one request too.
_MIN_BYTES_FOR_FOOTER = 256 << 10


class Mirror:
    """The local copy of one store in S3. Any number of threads and processes may share it.

    A reader's mirror leaves out pending writers. An uploader's is another directory, and has them.
    """

    def __init__(self, bucket: Bucket, *, for_upload: bool = False) -> None:
        self.bucket, self._for_upload = bucket, for_upload
        address = bucket.address
        name = re.sub(r"[^A-Za-z0-9.-]+", "-", address.base)[:80]
        digest = stable_hex(12, address.endpoint, address.base, for_upload)
        self.root = _private_cache() / f"{name}-{digest}"
        (self.root / "runs").mkdir(parents=True, exist_ok=True)
        self._limit = SizeLimit(self.root.parent)

    def key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def update(self, folder: str) -> int:
        """Make a folder match the bucket, and return its number of files.

        Nothing changes until everything has been downloaded.
        """
        with self._locked(), self._scratch() as scratch:
            # A key may go between the listing and its turn, as a heartbeat does at a run's end.
            for _ in range(_MAX_LISTINGS):
                with contextlib.suppress(MissingKeyError):
                    return self._update(folder, Path(scratch))
        raise self._inconsistent()

    def fetch(self, path: Path, keep_s: float = 0.0) -> None:
        """Replace a placeholder with its content. If the key has gone, so has the path.

        The content stays until this thread's next fetch, and for at least `keep_s` seconds.
        """
        for _ in range(_MAX_LISTINGS):
            if pin(path, keep_s):
                return
            status = status_of(path)
            if status is None:
                return
            if is_placeholder(status):
                self._download(path, version_of(status), keep_s)

    def fetch_footer(self, path: Path) -> Path | None:
        """Return a copy of the end of a large Parquet file that is not fetched, or else None."""
        status = status_of(path)
        if status is None or not is_placeholder(status) or status.st_size < _MIN_BYTES_FOR_FOOTER:
            return None
        key, stamp = self.key(path), version_of(status)
        copy = self.root / "cache" / "footers" / stable_hex(32, key, *stamp)
        if pin(copy):
            return copy
        try:
            footer = self.bucket.read_parquet_footer(key)
        except MissingKeyError:
            return None
        if footer is None:
            return None
        unpin()
        self._limit.make_room(len(footer))
        with self._scratch() as scratch:
            file = Path(scratch, "file")
            save(file, [footer], stamp)
            with self._limit.changing():
                if not copy.exists():
                    _move(file, copy)
                return copy if pin(copy) else None

    def _download(self, path: Path, stamp: KeyVersion, keep_s: float) -> None:
        key = self.key(path)
        unpin()
        self._limit.make_room(stamp.size_bytes)
        with self._scratch() as scratch:
            file = Path(scratch, "file")
            try:
                save(file, self.bucket.read(key), stamp)
            except MissingKeyError:
                # A journal has become tables, which the reader will now look for by name.
                self.update(_parent(key))
                if os.path.exists(path):
                    raise self._inconsistent() from None
                return
            if key.startswith("objects/"):
                protect(file)
            with self._limit.changing():
                # Another reader's copy is left in place, since that reader has pinned it.
                status = status_of(path)
                if status is not None and is_placeholder(status):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(file, path)
                pin(path, keep_s)

    def note(self, path: Path, stamp: KeyVersion, data: bytes | None) -> None:
        """Record what has just been uploaded, so that it is not fetched back."""
        self._limit.make_room(len(data or b""))
        with self._scratch() as scratch:
            file = Path(scratch, "file")
            save(file, None if data is None else [data], stamp)
            _move(file, path)

    def _update(self, folder: str, scratch: Path) -> int:
        listed = {k: stamp for k, stamp in self.bucket.list(folder).items() if _KEY.fullmatch(k)}
        local = dict(self._files_in(folder))
        downloaded: dict[str, Path] = {}

        def download(key: str) -> None:
            kind, stamp = _kind(key), listed[key]
            data = self.bucket.read_bytes(key) if kind in COPIED else None
            if data is not None and kind == "events":
                data = data[: stamp.size_bytes]  # later events may speak of unlisted points
            downloaded[key] = temporary_in(scratch)
            save(downloaded[key], None if data is None else [data], stamp)

        if not self._for_upload:
            listed = self._without_pending(listed)
        changed = [key for key in listed if local.get(key) != listed[key]]
        self._limit.make_room(
            sum(listed[key].size_bytes for key in changed if _kind(key) in COPIED)
        )
        in_parallel(download, changed)
        for key in sorted(downloaded, key=_arrival_order):
            _move(downloaded[key], self.root / key)
        gone = local.keys() - listed.keys()
        for key in gone:
            (self.root / key).unlink(missing_ok=True)
        for parent in set(map(_parent, gone)).difference(map(_parent, listed)):
            shutil.rmtree(self.root / parent, ignore_errors=True)
        return len(listed)

    def _without_pending(self, listed: dict[str, KeyVersion]) -> dict[str, KeyVersion]:
        pending_lists = {key for key in listed if _kind(key) == PENDING}
        pending: set[tuple[str, str]] = set()
        for key in pending_lists:
            writers = self.bucket.read_bytes(key).decode(errors="replace").split()
            pending.update((_parent(key), writer) for writer in writers)

        def is_pending(key: str) -> bool:
            writer = key.rpartition("/")[2].partition(".")[0]
            return key in pending_lists or (_parent(key), writer) in pending

        return {key: stamp for key, stamp in listed.items() if not is_pending(key)}

    def _inconsistent(self) -> BucketError:
        return BucketError(f"{self.bucket.address} lists keys that it lacks. Try again later.")

    def _files_in(self, folder: str) -> Iterator[tuple[str, KeyVersion]]:
        start = len(str(self.root)) + 1
        for top, _, names in os.walk(self.root / folder):
            for path in (f"{top}/{name}" for name in names if not name.startswith(".")):
                status = status_of(path)
                if status is not None:
                    yield path[start:].replace(os.sep, "/"), version_of(status)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Lock the mirror, so that an older listing is never laid over a newer one."""
        (self.root / "runs").mkdir(parents=True, exist_ok=True)  # the user may clear the cache
        with locked(self.root / ".lock"):
            yield

    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix=".", dir=self.root, ignore_cleanup_errors=True)


def _private_cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    base = Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache"))
    folder = base / "provtrack" / "s3"
    remedy = "Set XDG_CACHE_HOME to a directory of your own."
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        is_own = not hasattr(os, "geteuid") or status.st_uid == os.geteuid()
        if is_own and status.st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise StoreError(f"Cannot keep a cache in {folder}: {error.strerror}. {remedy}") from None
    if not is_own:
        raise StoreError(f"The cache {folder} belongs to another user. {remedy}")
    return folder


def _kind(key: str) -> str:
    """Name the folder of a run that the key is in, or else its derived file."""
    return key.split("/")[2]


def _parent(key: str) -> str:
    """Name the key's run, or its folder of objects."""
    return "/".join(key.split("/")[:2])


def _arrival_order(key: str) -> int:
    """Points come before the events that tell of them, as they do when they are written."""
    kind = _kind(key)
    return COPIED.index(kind) if kind in COPIED else -1


def _move(file: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    os.replace(file, to)
