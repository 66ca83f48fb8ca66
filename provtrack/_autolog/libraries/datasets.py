"""Makes the raw files of a Hugging Face dataset inputs, though a warm cache opens none of them."""

import glob
import os
import time
import weakref
from typing import Any

from provtrack._autolog.dataset_hooks import cached_sources, is_hugging_face
from provtrack._autolog.files.access import Action, FileAccess, state_at
from provtrack._autolog.patching import Capture, report_gap, watch
from provtrack._probes.program.dataset_sources import SourceFile, data_files_of, sources_at

# The kind of a file that a library keeps for itself, and makes again if it is missing.
CACHE = "cache"


def follow(load: Any, capture: Capture) -> None:
    built_here: weakref.WeakSet[Any] = weakref.WeakSet()

    def after_build(result: None, builder: Any, *_: object, **__: object) -> None:
        built_here.add(builder)

    def after_load(result: object, builder: Any, *_: object, **__: object) -> None:
        files = cached_sources(builder).files
        for file in files:
            _record_file(capture, file)
        if not files:
            _record_cache(capture, builder, is_built_here=builder in built_here)

    def after_stream(result: object, builder: Any, *_: object, **__: object) -> None:
        for file in sources_at(data_files_of(builder)).files:
            if file.is_url:  # a local file is seen as it is opened
                _record_file(capture, file)

    if is_hugging_face(load):
        watch(load.DatasetBuilder, "_download_and_prepare", after=after_build)
        watch(load.DatasetBuilder, "as_dataset", after=after_load)
        watch(load.DatasetBuilder, "as_streaming_dataset", after=after_stream)


def _record_file(capture: Capture, file: SourceFile) -> None:
    if file.is_url:
        _gap(f"A data set is known only by its address, {file.path}.", file.path)
    elif file.is_newer_than_cache:
        message = (
            f"A data set came from a cache of {file.path}, which may have changed since the cache "
            'was made. To make the cache again, load it with download_mode="force_redownload".'
        )
        _gap(message, file.path)
    elif os.path.isdir(file.path):
        download = FileAccess("read", file.path, time.monotonic(), kind="dataset", name=file.name)
        capture.on_access(download)
    else:
        capture.on_access(FileAccess("read", file.path, time.monotonic(), state_at(file.path)))


def _record_cache(capture: Capture, builder: Any, *, is_built_here: bool) -> None:
    """Record the cache itself, for a dataset that names no file, as one from a generator.

    It is an output of the run that made it, so lineage leads on to what that run had read.
    """
    folder = glob.escape(os.path.abspath(builder._output_dir))
    action: Action = "write" if is_built_here else "read"
    for path in sorted(glob.glob(os.path.join(folder, "*.arrow"))):
        if not os.path.basename(path).startswith("cache-"):  # those are the results of `map`
            capture.on_access(FileAccess(action, path, time.monotonic(), kind=CACHE))
    if not is_built_here:
        _gap(
            f"The data set {builder.dataset_name!r} came from a cache that names no raw file. Its "
            "files are known only if a run in this store made that cache."
        )


def _gap(message: str, path: str | None = None) -> None:
    report_gap("described_only", message, ["inputs"], path)
