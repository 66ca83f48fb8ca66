"""Watches calls to other libraries, without importing them and without changing what they do."""

import functools
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from provtrack._errors import warn
from provtrack._probes.launcher.variables import RankInfo

if TYPE_CHECKING:
    from provtrack._autolog.run_capture import RunCapture

_warned: set[str] = set()


class Capture(Protocol):
    """What the follower of a library may ask of `ProcessCapture`, which documents each call."""

    def log_params(self, params: dict[str, Any]) -> None: ...
    def current_as_rank(self) -> "RunCapture | None": ...
    def correct_rank(self, info: RankInfo) -> None: ...


def warn_once(what: str, error: Exception) -> None:
    if what not in _warned:
        _warned.add(what)
        warn(f"provtrack could not record {what}, and the program goes on: {error!r}")


def after_import(name: str, hook: Callable[..., None], *arguments: object) -> None:
    """Call `hook(module, *arguments)` once the module is imported, which it may be already."""

    def call(module: ModuleType) -> None:
        try:
            hook(module, *arguments)
        except Exception as error:
            warn_once(f"the calls to {module.__name__}", error)

    if sys.modules.get(name) is not None:
        call(sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.hooks.setdefault(name, []).append(call)


def replace(owner: Any, name: str, new: Any) -> None:
    """Set an attribute, and the copies that `from owner import name` has made of it."""
    old = getattr(owner, name)
    setattr(owner, name, new)
    if isinstance(owner, ModuleType):
        for module in sys.modules.copy().values():
            if isinstance(module, ModuleType):
                names = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                if names.get(name) is old:
                    names[name] = new


def watch(
    owner: Any,
    name: str,
    *,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
    always: Callable[[], object] | None = None,
) -> None:
    """Wrap `owner.name`. `before` gets a call's arguments; `after` gets its result, then those.

    An error in either costs one warning. An error in the call itself has its usual traceback.
    """
    function = getattr(owner, name)

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            try:
                before(*args, **kwargs)
            except Exception as error:
                warn_once(name, error)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            _hide_frame(error)
            raise
        finally:
            if always is not None:
                always()
        if after is not None:
            try:
                after(result, *args, **kwargs)
            except Exception as error:
                warn_once(name, error)
        return result

    if isinstance(function, MethodType) and isinstance(owner, ModuleType):
        watched.__module__, watched.__qualname__ = owner.__name__, name  # where pickle looks
    replace(owner, name, watched)


def _hide_frame(error: BaseException) -> None:
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


class _Finder:
    """Wraps the loader of each module that has hooks."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            _hide_frame(error)
            raise
        for hook in _FINDER.hooks.pop(name, []):
            hook(sys.modules.get(name, module))


_FINDER = _Finder()
