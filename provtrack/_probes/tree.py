"""Lists the files under a path that the user named, as they are at the call."""

import os
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path

from provtrack._errors import BadTypeError, BadValueError, MissingFileError, short_repr

FileState = tuple[int, int, int]  # the size, the time of the last change in ns, and the inode


def file_state(status: os.stat_result) -> FileState:
    return status.st_size, status.st_mtime_ns, status.st_ino


@dataclass
class FileTree:
    root: Path
    is_directory: bool
    files: dict[str, FileState] = field(default_factory=dict)  # by path relative to the root
    skipped: list[str] = field(default_factory=list)
    is_complete: bool = True

    @property
    def size_bytes(self) -> int:
        return sum(size for size, _, _ in self.files.values())

    def seconds_until_changes_show(self) -> float:
        """A file's times are coarse: until the clock ticks on, a rewrite may leave them equal."""
        newest = max((modified for _, modified, _ in self.files.values()), default=0)
        resolution_s = 0.02 if newest % 10**9 else 1.02
        return min(max(newest / 1e9 + resolution_s - time.time(), 0.0), resolution_s)


def existing_path(given: object) -> Path:
    """Check the path and make it absolute. Links are kept, so that it keeps the given name."""
    if not isinstance(given, str | bytes | os.PathLike):
        raise BadTypeError(
            f"Expected the path of a file or directory, not {short_repr(given)}. Save it first, "
            "and pass the path."
        )
    text = os.fsdecode(given)
    path = Path(os.path.realpath(text) if ".." in Path(text).parts else os.path.abspath(text))
    try:
        mode = os.stat(text).st_mode
    except PermissionError:
        mode = None
    except (OSError, ValueError):
        raise MissingFileError(
            f"There is no file or directory {text!r} (at {path}). Write it, or check the path."
        ) from None
    if mode is None or not os.access(path, os.R_OK):
        raise BadValueError(f"{text!r} cannot be read. Check its permissions.")
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise BadValueError(f"{text!r} is a pipe, socket or device. Pass a file or a directory.")
    return path


def list_tree(root: Path, real_store: str, *, max_files: int | None = None) -> FileTree:
    """List the files, following links except round a loop or into the store."""
    status = root.stat()
    tree = FileTree(root, stat.S_ISDIR(status.st_mode))
    if not tree.is_directory:
        tree.files[""] = file_state(status)
        return tree
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(root),))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            names = os.listdir(root / prefix)
        except OSError as error:
            tree.skipped.append(f"{prefix} ({error.strerror})")
            continue
        for name in (prefix + entry for entry in names):
            try:
                status = os.stat(f"{root}/{name}")
            except OSError:
                tree.skipped.append(f"{name} (a dead link)")
                continue
            if stat.S_ISREG(status.st_mode):
                tree.files[name] = file_state(status)
            elif not stat.S_ISDIR(status.st_mode):
                tree.skipped.append(f"{name} (not a regular file)")
            elif (real := os.path.realpath(root / name)) == real_store:
                tree.skipped.append(f"{name} (the store itself)")
            elif any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):
                tree.skipped.append(f"{name} (a link loop)")
            else:
                pending.append((f"{name}/", (*ancestors, real)))
            if max_files is not None and len(tree.files) > max_files:
                tree.is_complete = False
                return tree
    return tree
