"""The files of an artifact, as they were when they were added."""

import contextlib
import filecmp
import os
import posixpath
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from provtrack.integrations._adapter import warn_on_error

_MAX_COPIED_BYTES = 2**30  # for each file or folder that is added


@dataclass
class _File:
    path: Path
    stamp: tuple[int, int]  # its mtime and size when it was added
    copy: Path | None = None

    def as_added(self) -> Path:
        """Return the file itself or, if that has changed or gone, the copy of it."""
        if self.copy is None:
            if _stamp(self.path) != self.stamp:
                raise ValueError("it has changed since it was added. Log the artifact first.")
            return self.path
        is_same = self.path.is_file() and filecmp.cmp(self.path, self.copy, shallow=False)
        return self.path if is_same else self.copy


class Contents:
    """Files by their place in an artifact, whose root is `.`."""

    def __init__(self) -> None:
        self.files: dict[str, _File] = {}
        self._first: tuple[str, Path] | None = None  # the place and path that were added first
        self._scratch: str | None = None

    def add(self, path: Path, place: str, *, may_change: bool) -> None:
        """Add a file or folder. If it `may_change` before it is logged, keep a copy."""
        place, path = posixpath.normpath(place), path.absolute()
        if Path(place).anchor or ".." in Path(place).parts:
            raise ValueError(f"{place!r} lies outside the artifact. Use a relative name.")
        added = {name: _File(file, _stamp(file)) for name, file in _files_in(path, place).items()}
        if may_change and sum(file.stamp[1] for file in added.values()) <= _MAX_COPIED_BYTES:
            folder = self.new_folder()
            for number, file in enumerate(added.values()):
                with contextlib.suppress(OSError):  # with no room for a copy, its stamp must do
                    file.copy = shutil.copyfile(file.path, folder / str(number))
        self.files |= added
        self._first = self._first or (place, path)

    def remove(self, place: str) -> None:
        place = posixpath.normpath(place)
        names = [name for name in self.files if f"{name}/".startswith(f"{place}/")]
        if not names:
            raise FileNotFoundError(f"the artifact has no {place!r}.")
        for name in names:
            del self.files[name]

    def new_folder(self) -> Path:
        """Return an empty folder, which lasts as long as this object."""
        if self._scratch is None:
            self._scratch = tempfile.mkdtemp(prefix="provtrack-")
            weakref.finalize(self, _remove_scratch, self._scratch, os.getpid())
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def copy_to(self, root: Path, prefix: str = "") -> None:
        paths = {name: f.as_added() for name, f in self.files.items() if name.startswith(prefix)}
        _place_files(paths, root, shutil.copyfile)

    @contextlib.contextmanager
    def as_one_path(self) -> Iterator[tuple[Path, str, bool]]:
        """Yield a path with all of the files, its place, and whether it is temporary.

        A lone file or folder stands for itself, so that its own digest is the artifact's.
        """
        paths = {}
        for name, file in self.files.items():
            with warn_on_error(f"The file {name!r} of an artifact"):
                paths[name] = file.as_added()
        place, path = self._first or (".", None)
        if path is not None and path.exists() and _files_in(path, place) == paths:
            yield path, place, self._scratch is not None and path.is_relative_to(self._scratch)
            return
        with tempfile.TemporaryDirectory() as folder:
            _place_files(paths, Path(folder), _link_or_copy)
            if list(paths) == [place]:
                yield Path(folder, place), place, True
            else:
                yield Path(folder), ".", True


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _files_in(path: Path, place: str, above: tuple[Path, ...] = ()) -> dict[str, Path]:
    """List a file, or a folder's files, by their places. Links are followed, but not in circles."""
    if not path.is_dir():
        return {place: path}
    files: dict[str, Path] = {}
    if path.resolve() not in above:
        for child in sorted(path.iterdir()):
            if child.is_file() or child.is_dir():
                name = posixpath.normpath(f"{place}/{child.name}")
                files |= _files_in(child, name, (*above, path.resolve()))
    return files


def _place_files(paths: dict[str, Path], root: Path, copy: Callable[[Path, Path], object]) -> None:
    for name, source in paths.items():
        target = root / name
        if target.resolve() != source.resolve():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            copy(source, target)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.symlink(source, target)
    except (OSError, AttributeError):  # on Windows, a link needs a privilege
        shutil.copyfile(source, target)


def _remove_scratch(folder: str, pid: int) -> None:
    if os.getpid() == pid:  # a forked child inherits the finalizer
        shutil.rmtree(folder, ignore_errors=True)
