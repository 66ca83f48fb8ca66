"""The standard library's own locks and calls, even where gevent or eventlet has replaced them.

Those libraries turn threads into greenlets, which never run while a training loop computes. So
provtrack's threads are the operating system's, and what they share must work between such threads.
"""

import importlib
import sys
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from queue import SimpleQueue
    from threading import RLock
else:  # these two are left alone in the modules that define them
    from _queue import SimpleQueue
    from _thread import RLock

__all__ = ["RLock", "SimpleQueue", "new_lock", "unpatched"]


def unpatched(module: str, name: str) -> Any:
    """Return the attribute of a standard module as it was before any monkey patch."""
    get_original = getattr(sys.modules.get("gevent.monkey"), "get_original", None)
    if get_original is not None:
        return get_original(module, name)
    eventlet = sys.modules.get("eventlet.patcher")
    if getattr(eventlet, "already_patched", None):
        return getattr(eventlet.original(module), name)  # type: ignore[union-attr]
    return getattr(importlib.import_module(module), name)


def new_lock() -> threading.Lock:
    lock: threading.Lock = unpatched("_thread", "allocate_lock")()
    return lock
