"""Watches calls to other libraries, without importing them and without changing what they do."""

import functools
import importlib.machinery
import sys
from collections.abc import Callable, Hashable, Sequence
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from provtrack._autolog.hook_failures import hook_failed, recorded_by, store_gap
from provtrack._probes.launcher.variables import RankInfo
from provtrack._recorder.process_gaps import ProcessGap

if TYPE_CHECKING:
    from provtrack._autolog.files.access import FileAccess
    from provtrack._autolog.run_capture import RunCapture
    from provtrack._autolog.trials.scopes import Trials
    from provtrack._format.events import RecordPart

# Reads a module's names without running any code of its class, which might wake a lazy module.
_names_of = vars(ModuleType)["__dict__"].__get__


class Capture(Hashable, Protocol):
    """What the follower of a library may ask of `ProcessCapture`, which documents each call."""

    sole: "RunCapture | None"

    @property
    def current(self) -> "RunCapture | None": ...
    @property
    def trials(self) -> "Trials": ...
    def log_params(self, params: dict[str, Any], *, once: bool = False) -> None: ...
    def on_access(self, access: "FileAccess") -> None: ...
    def leave_out(self, path: str) -> None: ...
    def current_as_rank(self) -> "RunCapture | None": ...
    def correct_rank(self, info: RankInfo) -> None: ...


def warn_once(what: str, error: Exception, affects: "Sequence[RecordPart] | None" = None) -> None:
    """Warn that a hook has failed, and store that as a gap of the open runs.

    By default it `affects` all that the calling module's hooks record.
    """
    affects = affects or recorded_by(sys._getframe(1).f_globals["__name__"])
    hook_failed(what, error, affects, is_lasting=False)


def report_gap(
    kind: str, message: str, affects: "Sequence[RecordPart]", path: str | None = None
) -> None:
    """Store a gap that a hook has found, with no warning. No run need be open yet."""
    store_gap(ProcessGap(kind, message, affects, path))


def after_import(name: str, hook: Callable[..., None], *arguments: object) -> None:
    """Call `hook(module, *arguments)` once the module is imported, which it may be already."""

    def call(module: ModuleType) -> None:
        try:
            hook(module, *arguments)
        except Exception as error:
            hook_failed(f"the calls to {name}", error, _recorded_by(hook), is_lasting=True)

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
            # Any object can be in `sys.modules`, and cffi's claim to be modules to `isinstance`.
            if issubclass(type(module), ModuleType):
                names = _names_of(module)
                if names and names.get(name) is old:
                    names[name] = new


def watch(
    owner: Any,
    name: str,
    *,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
    always: Callable[[], object] | None = None,
    affects: "Sequence[RecordPart] | None" = None,
) -> None:
    """Wrap `owner.name`. `before` gets a call's arguments; `after` gets its result, then those.

    An error in a hook, or in wrapping, costs one warning and a gap, and leaves other hooks be. An
    error in the call itself has its usual traceback.
    """
    affects = affects or _recorded_by(before or after or always)
    what = f"the calls to {getattr(owner, '__name__', type(owner).__name__)}.{name}"

    def watched(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            try:
                before(*args, **kwargs)
            except Exception as error:
                warn_once(what, error, affects)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            _hide_frame(error)
            raise
        finally:
            if always is not None:
                try:
                    always()
                except Exception as error:
                    warn_once(what, error, affects)
        if after is not None:
            try:
                after(result, *args, **kwargs)
            except Exception as error:
                warn_once(what, error, affects)
        return result

    try:
        function = getattr(owner, name)
        functools.update_wrapper(watched, function)
        if isinstance(function, MethodType) and isinstance(owner, ModuleType):
            watched.__module__, watched.__qualname__ = owner.__name__, name  # where pickle looks
        replace(owner, name, watched)
    except Exception as error:
        hook_failed(what, error, affects, is_lasting=True)


def _recorded_by(hook: object) -> "Sequence[RecordPart]":
    function = hook.func if isinstance(hook, functools.partial) else hook
    return recorded_by(getattr(function, "__module__", None) or "")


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
            if not hasattr(finder, "find_spec"):  # one for an older Python
                continue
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
