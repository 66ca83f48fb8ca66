"""Records the arguments that argparse and click have parsed, as params."""

from collections.abc import Mapping
from typing import Any

from provtrack._autolog.patching import Capture, watch
from provtrack._autolog.script_settings import note_parsed


def follow_argparse(argparse: Any, capture: Capture) -> None:
    def after_parse(result: Any, parser: object, args: Any = None, *_: Any, **__: Any) -> None:
        note_parsed(args, left_over=result[1])
        values = getattr(result[0], "__dict__", {})
        if "hydra_help" not in values:  # Hydra's flags are not settings: its config is
            capture.log_params(_without_callables(values))

    watch(argparse.ArgumentParser, "parse_known_args", after=after_parse)


def follow_click(core: Any, capture: Capture) -> None:
    def before_invoke(command: object, ctx: Any) -> None:
        note_parsed(left_over=ctx.args)
        capture.log_params(_without_callables(ctx.params))

    watch(core.Command, "invoke", before=before_invoke)


def _without_callables(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not callable(value)}
