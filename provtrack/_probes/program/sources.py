"""Finds the files that make up the running program."""

import functools
import itertools
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

MAX_FILE_BYTES = 2**20
MAX_FILES = 2000

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def entry_script() -> Path | None:
    """Return the real path of the program's main file, or None in a REPL, `-c` or a notebook."""
    main = sys.modules.get("__main__")
    # While a spawned child imports its parent's script, that is not yet `__main__`.
    respawned = sys.modules.get("__mp_main__")
    if _attribute(respawned, "__name__") == "__mp_main__":
        main = respawned
    if _attribute(main, "__package__") == "_pyrepl":
        return None
    file = (
        _attribute(main, "__file__")
        # Python deletes `__file__` when the script returns, before threads and exit hooks end.
        or _attribute(_attribute(main, "__loader__"), "path")
        or _parents_package_main()
    )
    if isinstance(file, str) and os.path.isfile(file):
        return Path(os.path.realpath(file))
    return None


def project_modules(
    root: Path, entry: Path | None, on_left_out: Callable[[Path], None] = lambda path: None
) -> list[Path]:
    """List the entry script, then the project's own imported `.py` files under `root`.

    Those that are too large, too many or gone are passed to `on_left_out` instead.
    This runs no code of any module, and is safe while another thread imports.
    """
    real_root = Path(os.path.realpath(root))
    foreign = [Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[2]]

    @functools.cache
    def project_folder(directory: str) -> Path | None:
        real = Path(os.path.realpath(directory))
        if not real.is_relative_to(real_root) or _INSTALL_DIRECTORIES.intersection(real.parts):
            return None
        if any(map(real.is_relative_to, foreign)) or _in_environment(real, real_root):
            return None
        return root / real.relative_to(real_root)

    files = set()
    for module in sys.modules.copy().values():
        file = _attribute(module, "__file__")
        if isinstance(file, str) and file.endswith(".py") and os.path.isabs(file):
            directory, name = os.path.split(file)
            folder = project_folder(directory)
            if folder is not None:
                files.add(folder / name)
    ordered = [entry, *sorted(files - {entry})] if entry else sorted(files)
    listed: list[Path] = []
    for path in ordered:
        if len(listed) < MAX_FILES and is_small_file(path):
            listed.append(path)
        else:
            on_left_out(path)
    return listed


def _attribute(owner: object, name: str) -> object:
    """Read an instance's own attribute, going round the hooks that would load a lazy module."""
    try:
        return object.__getattribute__(owner, "__dict__").get(name)
    except AttributeError:
        return None


def _parents_package_main() -> str | None:
    """A spawned child of `python -m package` never imports `__main__.py`, but inherits argv."""
    is_child = "--multiprocessing-fork" in sys.orig_argv
    program = sys.argv[0] if sys.argv else ""
    return program if is_child and os.path.basename(program) == "__main__.py" else None


def _in_environment(directory: Path, root: Path) -> bool:
    below_root = itertools.takewhile(lambda path: path != root, (directory, *directory.parents))
    return any(
        os.path.exists(parent / marker) for parent in below_root for marker in _ENVIRONMENT_MARKERS
    )


def is_small_file(path: Path) -> bool:
    try:
        status = path.stat()
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
