"""Records the settings and the logs of a Hugging Face Trainer that has no `ProvtrackCallback`."""

from collections.abc import Callable
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter
from provtrack._autolog.patching import Capture, watch


def follow(callbacks: Any, capture: Capture) -> None:
    def record(handler: Any, call: Callable[[Any, Any], None]) -> None:
        adapter, current = load_adapter("transformers"), capture.current_as_rank()
        has_own = any(isinstance(each, adapter.ProvtrackCallback) for each in handler.callbacks)
        if current is not None and not has_own:
            call_quietly(capture, call, adapter, current.run)

    def after_begin(control: Any, handler: Any, args: Any, *_: object, **__: object) -> None:
        record(handler, lambda adapter, run: adapter.log_settings(run, args, handler.model))

    def before_log(
        handler: Any, args: Any, state: Any, control: Any, logs: Any = None, **keywords: Any
    ) -> None:
        values = keywords.get("metrics") if logs is None else logs
        record(handler, lambda adapter, run: adapter.log_values(run, values, state.global_step))

    # A tracker's callback may begin a trial here, and the settings are that trial's.
    watch(callbacks.CallbackHandler, "on_train_begin", after=after_begin)
    watch(callbacks.CallbackHandler, "on_log", before=before_log)
    watch(callbacks.CallbackHandler, "on_predict", before=before_log)
