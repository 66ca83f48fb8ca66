"""Notes the raw files of each Hugging Face dataset, as it is loaded and as others derive from it.

`import provtrack` installs these hooks, because a script usually loads its data before it starts a
run. They read no file and write none, and they change no fingerprint.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from provtrack._autolog.patching import after_import, watch
from provtrack._probes.program.dataset_sources import (
    SourceFile,
    Sources,
    data_files_of,
    recall,
    remember,
    sources_at,
    version_of,
)
from provtrack._recorder.switch import hooks_by_default, is_disabled


def install() -> None:
    if hooks_by_default() and not is_disabled():
        after_import("datasets.load", _follow)


def is_hugging_face(load: Any) -> bool:
    """Whether this `datasets.load` is the library's. Many projects have a `datasets` folder."""
    return hasattr(load, "DatasetBuilder") and hasattr(load, "load_dataset_builder")


def cached_sources(builder: Any, splits: list[str] | None = None) -> Sources:
    """Return the files behind a builder's cache, which must have been made."""
    written_last = os.path.join(builder._output_dir, "dataset_info.json")
    return sources_at(data_files_of(builder, splits), os.stat(written_last).st_mtime_ns)


def _follow(load: Any) -> None:
    if not is_hugging_face(load):
        return
    from datasets import fingerprint

    watch(load.DatasetBuilder, "_as_dataset", after=_after_split)
    watch(fingerprint, "update_fingerprint", after=_after_transform)
    watch(load.Dataset, "map", after=_after_map)
    _watch_static(load.Dataset, "load_from_disk", _after_load_from_disk)


def _watch_static(owner: Any, name: str, after: Callable[..., None]) -> None:
    watch(owner, name, after=after)
    setattr(owner, name, staticmethod(getattr(owner, name)))


def _after_split(dataset: Any, builder: Any, split: object = "train", *_: Any, **__: Any) -> None:
    # A split may be an instruction, such as "train[:10%]+test".
    names = re.findall(r"[\w.]+", re.sub(r"\[.*?\](\(\w+\))?", "", str(split)))
    remember(dataset._fingerprint, cached_sources(builder, names))


def _after_transform(derived: str, fingerprint: str, *_: object, **__: object) -> None:
    remember(derived, recall(fingerprint or ""))


def _after_map(mapped: Any, dataset: Any, *_: object, **__: object) -> None:
    """`map` computes no fingerprint if it is given one."""
    remember(mapped._fingerprint, recall(dataset._fingerprint))


def _after_load_from_disk(dataset: Any, dataset_path: Any, *_: object, **__: object) -> None:
    path = os.fspath(dataset_path).removeprefix("file://")
    if "://" not in path:
        path = os.path.abspath(os.path.expanduser(path))
    # A dataset keeps its fingerprint on disk, so its raw files are known if this process saved it.
    # The folder has the rows, though, and those files may change or go without making a gap.
    raw = (file for file in recall(dataset._fingerprint).files if not file.is_url)
    earlier = [file._replace(is_needed=False) for file in raw if file.path != path]
    files = (*earlier, SourceFile(path, version_of(path)))
    remember(dataset._fingerprint, Sources(files, is_complete=True))
