"""Opens the files and directories that results are written to."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from provtrack._errors import BadTypeError, BadValueError, MissingFileError, short_repr
from provtrack._format.atomic import publishing, temporary_in

_STDOUT = ("-", "/dev/stdout")
_DESCRIPTORS = ("/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_stream(path: str) -> bool:
    """Return whether the path is a pipe, device or descriptor, which a rename would not reach."""
    if path in _STDOUT or path.startswith(_DESCRIPTORS):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """Open `path`, or standard output for `-`. A file appears whole, or stays as it was."""
    if path in _STDOUT:
        yield sys.stdout.buffer
        return
    if is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return

    target = Path(os.path.realpath(path))
    if target.is_dir() or path.endswith(("/", os.sep)):
        raise BadValueError(f"{path!r} names a directory. Give a file name.")
    with publishing(target) as temporary:
        with _creating(path, target):
            temporary.touch()
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode) & 0o777 | stat.S_IWUSR)
        with open(temporary, "wb") as file:
            yield file


@contextlib.contextmanager
def filling(path: str) -> Iterator[Path]:
    """Yield a directory whose files then move to `path`, which must be new or empty."""
    target = Path(os.path.realpath(path))
    exists = target.exists()
    if exists and (not target.is_dir() or any(target.iterdir())):
        raise BadValueError(f"{path} is in the way. Give a new or empty directory, or a .zip.")
    # An existing directory is kept: it may be a mount point, or a shell's current directory.
    building = temporary_in(target if exists else target.parent)
    with _creating(path, target):
        building.mkdir()
    try:
        yield building
        if exists:
            for child in list(building.iterdir()):
                child.rename(target / child.name)
        else:
            building.rename(target)
    finally:
        shutil.rmtree(building, ignore_errors=True)


@contextlib.contextmanager
def _creating(path: str, target: Path) -> Iterator[None]:
    """Report errors under `path`, since a temporary name would mean nothing to the user."""
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot write {path}: create the directory {target.parent} first.")
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def output_path(path: object, format: object, formats: Collection[str]) -> str:
    """Check the arguments of an `export` method, and return the path as text."""
    if not isinstance(path, str | os.PathLike):
        raise BadTypeError(f"Cannot write to {short_repr(path)}. Pass a path.")
    if format not in (None, *formats):
        raise BadValueError(
            f"There is no format {short_repr(format)}. Use one of {', '.join(formats)}."
        )
    text = os.fsdecode(path)
    if Path(text).suffix.lower() in (".png", ".jpg", ".jpeg", ".pdf"):
        raise BadValueError(f"Cannot draw {text!r}: pictures are SVG. End the name in .svg.")
    return text
