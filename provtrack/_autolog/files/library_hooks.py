"""Sees the calls of libraries that open their files in native code.

The kernel's events cover any library, but only in the watched folders, and only afterwards. These
hooks work anywhere and on any system, know the thread, and come before a file is changed.
"""

import glob
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from provtrack._autolog.patching import after_import, replace, warn_once, watch

# An "update" opens a file that the program may then read, change, or both.
Intent = Literal["read", "write", "update"]
OnCall = Callable[[Intent, str], None]

_MAX_PATH = 4096
_MAX_MATCHES = 1000  # of one list or pattern; the kernel's events tell of the rest
_POLARS_FORMATS = ("csv", "ipc", "ndjson", "parquet")


class _Call(NamedTuple):
    module: str
    function: str
    position: int  # of the path
    keyword: str
    intent: Intent
    is_optional: bool = True  # whether some releases or builds of the library lack it


_CALLS = [
    _Call("torch.serialization", "save", 1, "f", "write", False),
    _Call("torch.jit._serialization", "save", 1, "f", "write", False),
    _Call("torch.jit._serialization", "load", 0, "f", "read", False),
    _Call("torch.jit._script", "ScriptModule.save", 1, "f", "write", False),
    _Call("torch.jit._script", "RecursiveScriptModule.save", 1, "f", "write", False),
    _Call("safetensors", "serialize_file", 1, "filename", "write", False),
    _Call("pandas.io.parquet", "to_parquet", 1, "path", "write", False),
    _Call("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", "write", False),
    _Call("pyarrow.parquet.core", "ParquetFile.__init__", 1, "source", "read", False),
    _Call("pyarrow.parquet.core", "read_table", 0, "source", "read", False),
    _Call("pyarrow.csv", "read_csv", 0, "input_file", "read"),
    _Call("pyarrow.csv", "open_csv", 0, "input_file", "read"),
    _Call("pyarrow.csv", "write_csv", 1, "output_file", "write"),
    _Call("pyarrow.json", "read_json", 0, "input_file", "read"),
    _Call("pyarrow.feather", "read_table", 0, "source", "read"),
    _Call("pyarrow.feather", "read_feather", 0, "source", "read"),
    _Call("pyarrow.feather", "write_feather", 1, "dest", "write"),
    _Call("pyarrow.ipc", "open_file", 0, "source", "read"),
    _Call("pyarrow.ipc", "new_file", 0, "sink", "write"),
    _Call("pyarrow.dataset", "dataset", 0, "source", "read"),
    _Call("cv2", "imread", 0, "filename", "read"),
    _Call("cv2", "imwrite", 0, "filename", "write"),
    *(_Call("polars", f"scan_{name}", 0, "source", "read") for name in _POLARS_FORMATS),
    *(_Call("polars", f"LazyFrame.sink_{name}", 1, "path", "write") for name in _POLARS_FORMATS),
    *(_Call("polars", f"read_{name}", 0, "source", "read") for name in (*_POLARS_FORMATS, "json")),
    *(
        _Call("polars", f"DataFrame.write_{name}", 1, "file", "write")
        for name in (*_POLARS_FORMATS, "json")
    ),
]
_H5PY_MODES: dict[object, Intent] = {"w": "write", "w-": "write", "x": "write"}
_H5PY_MODES |= {"a": "update", "r+": "update"}


class LibraryHooks:
    def __init__(self, on_call: OnCall) -> None:
        self.being_written: list[str] = []  # by native code, at this moment
        self._on_call = on_call

    def install(self) -> None:
        for call in _CALLS:
            after_import(call.module, self._watch_call, call)
        after_import("safetensors", self._watch_safe_open)
        after_import("h5py._hl.files", self._watch_h5py)
        after_import("lmdb", self._watch_lmdb)

    def on_sqlite_connect(self, database: object) -> None:
        """Take the audit event of `sqlite3.connect`, whose argument may be a `file:` URI."""
        if isinstance(database, str) and database.startswith("file:"):
            from urllib.parse import parse_qs, unquote, urlsplit

            uri = urlsplit(database)
            mode = parse_qs(uri.query).get("mode", [""])[0]
            if mode != "memory":
                self._note("read" if mode == "ro" else "update", unquote(uri.path))
        else:
            self._note("update", database)

    def _note(self, intent: Intent, given: object) -> None:
        path = absolute(given)
        if path is not None and given not in ("", ":memory:"):
            self._on_call(intent, path)

    def _watch_call(self, module: Any, call: _Call) -> None:
        def before_read(*args: Any, **kwargs: Any) -> None:
            given = _argument(args, kwargs, call.position, call.keyword)
            for source in itertools.islice(_sources(given), _MAX_MATCHES):
                self._note("read", source)

        def before_write(*args: Any, **kwargs: Any) -> None:
            given = _argument(args, kwargs, call.position, call.keyword)
            self.being_written.append(absolute(given) or "")
            self._note("write", given)

        def after_write() -> None:
            del self.being_written[-1:]

        class_name, _, name = call.function.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if call.is_optional and not hasattr(owner, name):
            return
        if call.intent == "read":
            watch(owner, name, before=before_read)
        else:
            watch(owner, name, before=before_write, always=after_write)

    def _watch_h5py(self, module: Any) -> None:
        def before(*args: Any, **kwargs: Any) -> None:
            intent = _H5PY_MODES.get(_argument(args, kwargs, 2, "mode"), "read")
            self._note(intent, _argument(args, kwargs, 1, "name"))

        watch(module.File, "__init__", before=before)

    def _watch_lmdb(self, module: Any) -> None:
        def before(*args: Any, **kwargs: Any) -> None:
            path = absolute(_argument(args, kwargs, 0, "path"))
            if path is not None:
                has_folder = _argument(args, kwargs, 2, "subdir") is not False
                intent: Intent = "read" if _argument(args, kwargs, 3, "readonly") else "update"
                self._note(intent, os.path.join(path, "data.mdb") if has_folder else path)

        if hasattr(module, "open"):
            watch(module, "open", before=before)

    def _watch_safe_open(self, module: Any) -> None:
        """Replace `safe_open`, since a native class can be neither patched nor subclassed."""
        native, on_call = module.safe_open, self._on_call

        class Watched(type):
            def __call__(cls, filename: object, *args: Any, **kwargs: Any) -> Any:
                path = absolute(filename)
                if path is not None:
                    try:
                        on_call("read", path)
                    except Exception as error:
                        warn_once("safe_open", error)
                return native(filename, *args, **kwargs)

            def __instancecheck__(cls, value: object) -> bool:
                return isinstance(value, native)

        replace(module, "safe_open", Watched("safe_open", (), {"__doc__": native.__doc__}))


def absolute(given: object) -> str | None:
    """Return the path that an argument gives, or None if it is a descriptor, a file or data."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.fspath(given)
    if len(path) > _MAX_PATH:
        return None
    text = os.fsdecode(path)
    try:
        return None if "\0" in text else os.path.abspath(text)
    except OSError:  # the working directory is gone
        return None


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, keyword: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(keyword)


def _sources(given: object) -> Iterator[object]:
    """Yield the paths of a source, which may be a list of them or a pattern."""
    for source in given if isinstance(given, list | tuple) else [given]:
        path = absolute(source)
        if path is not None and "*" in path and not os.path.exists(path):
            yield from filter(os.path.isfile, glob.iglob(path, recursive=True))
        else:
            yield source
