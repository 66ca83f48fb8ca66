"""Knows which files each Hugging Face dataset of this process was made from.

A `datasets.Dataset` names only its cache, and the cache does not name the raw files. So
`_autolog/dataset_hooks.py` notes them here as they are loaded. They are kept by the dataset's
fingerprint, since anything that was put on the dataset itself would change its cache keys.

`import provtrack` imports this module, so it must stay light.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_FINGERPRINT_LENGTH = 16
_MAX_FINGERPRINTS = 200_000
_HUB_FILE = re.compile(r"hf://datasets/(?P<name>[^@]+)@(?P<commit>[0-9a-f]{40})(?=/)")


class SourceFile(NamedTuple):
    """A raw file, a folder that `save_to_disk` wrote, a download from the Hub, or a URL."""

    path: str
    version: tuple[int, int] | None  # as `version_of` gave it at the load; None for a URL
    name: str | None = None
    is_newer_than_cache: bool = False
    is_needed: bool = True  # False if another of the dataset's files holds the same rows

    @property
    def is_url(self) -> bool:
        return "://" in self.path


class Sources(NamedTuple):
    """The files behind a dataset. Unless `is_complete`, some of its rows came from elsewhere."""

    files: tuple[SourceFile, ...] = ()
    is_complete: bool = False


_by_fingerprint: dict[str, Sources] = {}


def merged(parts: Iterable[Sources]) -> Sources:
    parts = list(parts)
    files = dict.fromkeys(file for part in parts for file in part.files)
    return Sources(tuple(files), bool(parts) and all(part.is_complete for part in parts))


def remember(fingerprint: str, sources: Sources) -> None:
    if sources.files and len(_by_fingerprint) < _MAX_FINGERPRINTS:
        _by_fingerprint[fingerprint] = sources


def recall(fingerprint: str) -> Sources:
    """Look up a fingerprint, or several that `concatenate_datasets` has joined into one string."""
    if fingerprint in _by_fingerprint:
        return _by_fingerprint[fingerprint]
    starts = range(0, len(fingerprint), _FINGERPRINT_LENGTH)
    parts = (fingerprint[start : start + _FINGERPRINT_LENGTH] for start in starts)
    return merged(_by_fingerprint.get(part, Sources()) for part in parts)


def version_of(path: str) -> tuple[int, int] | None:
    """Return a size and a time that change with the data at this path, or None if it has gone."""
    # `map` adds cache files to a saved dataset's folder, but only a new save rewrites its state.
    state_file = os.path.join(path, "state.json")
    try:
        status = os.stat(state_file if os.path.isfile(state_file) else path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def data_files_of(builder: Any, splits: Iterable[str] | None = None) -> list[str]:
    """List the files that a `DatasetBuilder` reads for these splits, or else for all."""
    by_split = {str(name): files for name, files in (builder.config.data_files or {}).items()}
    chosen = [name for name in splits or () if name in by_split] or by_split
    return [str(file) for name in chosen for file in by_split[name]]


def sources_at(paths: Iterable[str], cached_at_ns: int | None = None) -> Sources:
    """Describe these data files as they are now. Their cache, if any, was made at that time."""
    files = tuple(dict.fromkeys(_source_file(path, cached_at_ns) for path in paths))
    return Sources(files, is_complete=bool(files))


def _source_file(path: str, cached_at_ns: int | None) -> SourceFile:
    path = path.rpartition("::")[2].removeprefix("file://")  # as in zip://a.csv::/data/all.zip
    on_hub = _HUB_FILE.match(path)
    if on_hub is not None:
        return _hub_download(on_hub, is_cached=cached_at_ns is not None)
    if "://" in path:
        return SourceFile(path, None)
    path = os.path.abspath(path)
    # A cache is keyed by its files' modification times at best, and `cp -p` keeps those. Only
    # the time of the last change of status shows every edit.
    try:
        is_newer = cached_at_ns is not None and os.stat(path).st_ctime_ns > cached_at_ns
    except OSError:
        is_newer = True
    return SourceFile(path, version_of(path), is_newer_than_cache=is_newer)


def _hub_download(file: re.Match[str], *, is_cached: bool) -> SourceFile:
    """Return the download that holds a file of the Hub, or else the URL of its revision."""
    cache = sys.modules["huggingface_hub.constants"].HF_HUB_CACHE
    repository = "datasets--" + file["name"].replace("/", "--")
    snapshot = os.path.join(cache, repository, "snapshots", file["commit"])
    if is_cached and os.path.isfile(snapshot + file.string[file.end() :]):
        return SourceFile(snapshot, version_of(snapshot), file["name"])
    return SourceFile(file[0], None, file["name"])


def sources_of(dataset: Any) -> Sources:
    """Return the files behind a `Dataset` or an `IterableDataset`, without reading a row."""
    if hasattr(dataset, "_ex_iterable"):
        return _stream_sources(dataset._ex_iterable)
    return recall(dataset._fingerprint)


def _stream_sources(examples: Any) -> Sources:
    """A stream is a tree of iterables. Each leaf has a function that reads, and its keywords."""
    fields = vars(examples)
    inner = [fields["ex_iterable"]] if "ex_iterable" in fields else fields.get("ex_iterables")
    if inner:
        return merged(map(_stream_sources, inner))
    values = list(_flattened(fields.get("kwargs")))
    read = fields.get("generate_tables_fn") or fields.get("generate_examples_fn")
    builder = getattr(read, "__self__", None)
    if not hasattr(builder, "config"):  # it came from `to_iterable_dataset`
        return merged(sources_of(value) for value in values if hasattr(value, "_fingerprint"))
    # The keywords name the files of the stream's own split.
    named = {value.rpartition("::")[2] for value in values if isinstance(value, str)}
    files = data_files_of(builder)
    return sources_at([file for file in files if file in named] or files)


def _flattened(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        value = list(value.values())
    elif type(value).__name__ in ("FilesIterable", "ArchiveIterable"):
        value = getattr(value, "args", ())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(item)
    else:
        yield value
