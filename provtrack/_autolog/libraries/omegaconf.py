"""Records an OmegaConf config as params, without calling the script's own resolvers.

Such a resolver may draw a random number or count, so a call of ours would change what the script
gets. Its value is recorded when the script asks for it, and until then the param is its text.
"""

import functools
import sys
import threading
from typing import Any

from provtrack._autolog.patching import Capture, watch
from provtrack._recorder.calls.params import resolved_config

_PURE_RESOLVERS = ("hydra", "now", "python_version")  # and OmegaConf's own, which start with "oc."


class _State(threading.local):
    is_ours = False  # whether it is provtrack that is resolving


_state = _State()
_unresolved: dict[str, str] = {}  # the text of each such param of the latest config, by its name


def log_config(capture: Capture, config: Any, *, without: str) -> None:
    """Log a config, except for one of its keys."""
    _watch_resolution(capture)
    _state.is_ours = True
    try:
        params = resolved_config(config, [key for key in config if key != without])
    finally:
        _state.is_ours = False
    _unresolved.clear()
    _note_unresolved(params, "")
    capture.log_params(params)


def _note_unresolved(value: object, name: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _note_unresolved(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, str) and "${" in value:
        _unresolved[name] = value


@functools.cache
def _watch_resolution(capture: Capture) -> None:
    container = sys.modules["omegaconf.base"].Container
    evaluate = container._evaluate_custom_resolver

    @functools.wraps(evaluate)
    def evaluate_if_pure(
        self: object, key: object, node: object, inter_type: str, *args: Any, **kwargs: Any
    ) -> Any:
        if _state.is_ours and not (inter_type.startswith("oc.") or inter_type in _PURE_RESOLVERS):
            raise LookupError(inter_type)
        return evaluate(self, key, node, inter_type, *args, **kwargs)

    def after_resolving(
        result: Any, self: object, parent: object, key: object, value: Any, *_: object, **__: object
    ) -> None:
        if not _unresolved or _state.is_ours or result is None or result is value:
            return
        name = value._get_full_key(None)
        if _unresolved.get(name) == value._value():
            del _unresolved[name]
            resolved = result._value()
            if not isinstance(resolved, dict | list):  # else it holds nodes, which may call more
                capture.log_params({name: resolved})

    container._evaluate_custom_resolver = evaluate_if_pure
    watch(container, "_maybe_resolve_interpolation", after=after_resolving)
