"""Which paths are a program's own, and which belong to Python, the system or a cache."""

import functools
import os
import re
import sys

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGES = re.compile(r"[/\\](site|dist)-packages[/\\]")
_SYSTEM = re.compile(
    r"/(proc|sys|etc|lib\w*|s?bin|dev(?!/shm/)|run(?!/media/)|var/(run|cache)"
    r"|usr/(local/)?(lib\w*|share|s?bin|include|cuda[^/]*))/"
)
_FOREIGN_FOLDER = re.compile(
    r"/(__pycache__|\.cache|\.git|\.\w+_cache|(site|dist)-packages|[^/]*\.(egg|dist)-info"
    r"|torchinductor_[^/]*|torch_extensions|wandb/((offline-)?run-[^/]*|latest-run))/"
)
# Trackers' own logs are among them: what was sent to those is recorded as it is sent.
_FOREIGN_FILE = re.compile(r"\.(pyc|lock)$|\.tfevents\.|^debug(-internal|-cli\..*)?\.log$")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME"),
    *("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "MPLCONFIGDIR"),
    *("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"),
)
_TEMPORARY_NAME = re.compile(
    r"(^|[-._])te?mp([-._]|\d*$)|\.(part|partial|incomplete|swp)$|~$", re.IGNORECASE
)
_SNAPSHOT = re.compile(r".*/(models|datasets)--([^/]+)/snapshots/[0-9a-f]{40}(?=/)")


def is_standard_library(file: str) -> bool:
    is_there = file.startswith((_STANDARD_LIBRARY, "<frozen "))
    return is_there and not _PACKAGES.search(file)


def is_library(file: str) -> bool:
    return is_standard_library(file) or bool(_PACKAGES.search(file))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def looks_temporary(path: str) -> bool:
    return bool(_TEMPORARY_NAME.search(os.path.basename(path)))


def hub_snapshot(path: str) -> tuple[str, str, str] | None:
    """The folder, kind and name of the Hugging Face download that a cached file is part of."""
    found = _SNAPSHOT.match(path)
    return found and (found[0], found[1].removesuffix("s"), found[2].replace("--", "/"))


class PathClassifier:
    def __init__(self, store: str) -> None:
        self._project, self._home = os.getcwd(), os.path.expanduser("~")
        self._stores = {store, os.path.realpath(store)}
        self._is_foreign_folder = functools.lru_cache(10_000)(self._judge)

    def add_store(self, store: str) -> None:
        self._stores |= {store, os.path.realpath(store)}
        self._is_foreign_folder.cache_clear()

    def is_foreign(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if self._is_foreign_folder(folder) or _FOREIGN_FILE.search(name):
            return True
        return name == "pyvenv.cfg" or (folder == self._home and name.startswith("."))

    def is_too_wide(self, folder: str) -> bool:
        """Whether it holds more than data, so that it can never stand for the files in it."""
        holds = (self._project, self._home, *self._stores)
        return folder == "/tmp" or any(is_within(each, folder) for each in holds)

    def _judge(self, folder: str) -> bool:
        roots = [
            _STANDARD_LIBRARY[:-1],
            os.path.dirname(os.path.dirname(os.path.dirname(__file__))),
        ]
        roots += [os.path.abspath(v) for name in _CACHE_VARIABLES if (v := os.environ.get(name))]
        roots += [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix.count("/") > 2]
        roots += [sys.prefix] if sys.prefix != sys.base_prefix else []
        # A project may itself lie in a cache or under /usr, and its files are still its own.
        roots = [root for root in roots if not is_within(self._project, root)]
        if any(is_within(folder, root) for root in (*roots, *self._stores)):
            return True
        if self._project not in ("/", self._home) and is_within(folder, self._project):
            return bool(_FOREIGN_FOLDER.search(f"{folder[len(self._project) :]}/"))
        is_settings = folder.startswith(f"{self._home}/.")
        return is_settings or bool(
            _SYSTEM.match(f"{folder}/") or _FOREIGN_FOLDER.search(f"{folder}/")
        )
