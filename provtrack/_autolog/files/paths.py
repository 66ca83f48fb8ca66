"""Decides which paths are a program's own, and which belong to Python, the system or a cache."""

import functools
import os
import re
import sys

PROVTRACK_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGES = re.compile(r"[/\\](site|dist)-packages[/\\]")
_SYSTEM = re.compile(
    r"/(proc|sys|etc|lib\w*|s?bin|dev(?!/shm/)|run(?!/media/)|var/(run|cache)"
    r"|usr/(local/)?(lib\w*|share|s?bin|include|cuda[^/]*))/"
)
_FOREIGN_FOLDER = re.compile(
    r"/(__pycache__|\.cache|\.git|\.\w+_cache|(site|dist)-packages|[^/]*\.(egg|dist)-info"
    r"|node_modules|models--[^/]*/blobs"
    r"|torchinductor_[^/]*|torch_extensions|wandb/((offline-)?run-[^/]*|latest-run)"
    # These two are the cache of `datasets`, which `cache_dir=` can put anywhere.
    r"|hf_datasets-[^/]*|[^/]+/\d+\.\d+\.\d+/[0-9a-f]{16,64}(\.incomplete)?)/"
)
# Other trackers' logs are left out too, since what they hold is recorded as it is sent to them.
_FOREIGN_FILE = re.compile(
    r"\.(pyc|lock)$|\.tfevents\.|^debug(-internal|-cli\..*)?\.log$|^slurm-[\d_]+\.(out|err)$"
    r"|-(journal|shm)$|^lock\.mdb$|\.mdb-lock$|^\.coverage|^\.nfs[0-9a-f]+$"  # locks and journals
)
_CODE = re.compile(r"\.(py|so(\.\d+)*)$|^\.git(ignore|attributes|modules)?$")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME"),
    *("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "MPLCONFIGDIR"),
    *("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"),
)
_TEMPORARY_NAME = re.compile(
    r"(^|[-._])te?mp([-._]|\d*$)|\.(part|partial|incomplete|swp)$|~$", re.IGNORECASE
)
_CHECKPOINT_FOLDER = re.compile(r"checkpoint-\d+")
_SNAPSHOT = re.compile(r".*/(models|datasets)--([^/]+)/snapshots/[0-9a-f]{40}(?=/)")


def is_standard_library(file: str) -> bool:
    is_there = file.startswith((_STANDARD_LIBRARY, "<frozen "))
    return is_there and not _PACKAGES.search(file)


def is_library(file: str) -> bool:
    return is_standard_library(file) or bool(_PACKAGES.search(file))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_code(path: str) -> bool:
    """Whether reading the file is a part of loading code, or of capturing it."""
    return bool(_CODE.search(os.path.basename(path)))


def looks_temporary(path: str) -> bool:
    return bool(_TEMPORARY_NAME.search(os.path.basename(path)))


def is_checkpoint(folder: str) -> bool:
    """Whether this is a folder in which Hugging Face's Trainer saves one step."""
    return bool(_CHECKPOINT_FOLDER.fullmatch(os.path.basename(folder)))


def is_own_part_of_a_folder(relative: str) -> bool:
    """Whether a file belongs to the output that is its folder, and is no log or earlier save."""
    *folders, name = relative.split("/")
    return not (".tfevents." in name or any(map(is_checkpoint, folders[:1])))


def hub_snapshot(path: str) -> tuple[str, str, str] | None:
    """Return the folder, kind and name of the Hugging Face download that holds a cached file."""
    match = _SNAPSHOT.match(path)
    if match is None:
        return None
    return match[0], match[1].removesuffix("s"), match[2].replace("--", "/")


class PathClassifier:
    def __init__(self, store: str) -> None:
        self._project, self._home = os.getcwd(), os.path.expanduser("~")
        self._stores = {store, os.path.realpath(store)}
        self._is_foreign_folder = functools.lru_cache(10_000)(self._classify_folder)

    def add_store(self, store: str) -> None:
        self._stores |= {store, os.path.realpath(store)}
        self._is_foreign_folder.cache_clear()

    def is_ignored(self, path: str) -> bool:
        """Whether the file belongs to Python, the system, a cache or a store."""
        folder, name = os.path.split(path)
        if self._is_foreign_folder(folder) or _FOREIGN_FILE.search(name):
            return True
        return name == "pyvenv.cfg" or (folder == self._home and name.startswith("."))

    def is_ignored_folder(self, folder: str) -> bool:
        return self._is_foreign_folder(folder)

    def is_too_wide(self, folder: str) -> bool:
        """Whether the folder holds more than data, so that it can never stand for its files."""
        kept_apart = (self._project, self._home, *self._stores)
        return folder == "/tmp" or any(is_within(path, folder) for path in kept_apart)

    def _classify_folder(self, folder: str) -> bool:
        caches = filter(None, map(os.environ.get, _CACHE_VARIABLES))
        roots = [_STANDARD_LIBRARY[:-1], PROVTRACK_FOLDER, *map(os.path.abspath, caches)]
        roots += [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix.count("/") > 2]
        if sys.prefix != sys.base_prefix:  # a virtual environment
            roots.append(sys.prefix)
        # A project may itself lie in a cache or under /usr, and its files are still its own.
        roots = [root for root in roots if not is_within(self._project, root)]
        if any(is_within(folder, root) for root in (*roots, *self._stores)):
            return True
        if self._project not in ("/", self._home) and is_within(folder, self._project):
            return bool(_FOREIGN_FOLDER.search(f"{folder[len(self._project) :]}/"))
        if folder.startswith(f"{self._home}/."):
            return True
        return bool(_SYSTEM.match(f"{folder}/") or _FOREIGN_FOLDER.search(f"{folder}/"))
