"""Records the config of each PEFT adapter as it is put on a model."""

from typing import Any

from provtrack._autolog.patching import Capture, watch
from provtrack._probes.program.peft import adapter_settings


def follow(peft: Any, capture: Capture) -> None:
    def log_adapters(result: object, model: Any, *_: object, **__: object) -> None:
        capture.log_params({"peft": adapter_settings(model.peft_config)})

    if not hasattr(peft, "PeftModel"):  # it is a project's own module of that name
        return
    # Adapters that change layers go through the first, and those that add a prompt the second.
    watch(peft.tuners.tuners_utils.BaseTuner, "inject_adapter", after=log_adapters)
    watch(peft.PeftModel, "add_adapter", after=log_adapters)
