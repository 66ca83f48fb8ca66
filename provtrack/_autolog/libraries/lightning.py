"""Records what a Lightning module logs, unless a logger that provtrack follows gets it."""

from collections.abc import Mapping
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter
from provtrack._autolog.patching import Capture, watch

_FOLLOWED_LOGGERS = {"ProvtrackLogger", "TensorBoardLogger", "WandbLogger"}
_CONTEXTS = {"train": "train", "validate": "validation", "test": "test", "predict": "predict"}


def follow(module: Any, capture: Capture) -> None:
    def before_log(connector: Any, metrics: Mapping[str, Any], step: int | None = None) -> None:
        trainer = connector.trainer
        classes = {kind.__name__ for logger in trainer.loggers for kind in type(logger).__mro__}
        current = capture.current_as_rank()
        if not metrics or current is None or classes & _FOLLOWED_LOGGERS:
            return
        values = dict(metrics)
        if step is None:  # this is the step that Lightning gives its loggers
            step = int(values.pop("step", trainer.fit_loop.epoch_loop._batches_that_stepped))
        context = _CONTEXTS.get(trainer.state.stage)
        log_each = load_adapter("_adapter").log_each
        call_quietly(capture, log_each, current.run, values, step, context=context)

    watch(module._LoggerConnector, "log_metrics", before=before_log)
