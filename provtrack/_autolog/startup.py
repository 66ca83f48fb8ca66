"""Installs the capture in a Python that a tracked command has started."""

import functools
import sys
from types import FrameType

from provtrack._autolog import child_context, commands
from provtrack._autolog.patching import warn_once
from provtrack._autolog.process_capture import ProcessCapture
from provtrack._recorder.switch import hooks_by_default, is_disabled


def at_boot() -> None:
    """Install the capture. `sitecustomize` calls this before Python has begun the program."""
    context = child_context.received()
    if context is None or is_disabled() or not hooks_by_default():
        return
    if commands.is_only_a_launcher(sys.orig_argv[1:]):
        return
    try:
        capture = ProcessCapture(context, is_inherited=True)
        # `python -c` in a shell script is a helper, as multiprocessing's processes are.
        is_script = sys.argv[:1] != ["-c"]
        is_launched = context.is_from_supervisor or context.new_rank_info() is not None
        if context.is_command or (is_script and is_launched):
            # Imported while the script's folder is not yet on the path, and so hides no module.
            from provtrack._autolog.trials import scopes  # noqa: F401

            sys.setprofile(functools.partial(_become_rank_at_first_line, capture))
        capture.install()
    except Exception as error:
        warn_once("this process", error)


def _become_rank_at_first_line(
    capture: ProcessCapture, frame: FrameType, event: str, argument: object
) -> None:
    """Wait for the program's outermost frame, from which a rank learns how it ended."""
    if event == "call" and frame.f_back is None:
        is_main = frame.f_globals.get("__name__") == "__main__"
        if is_main or frame.f_code.co_name == "_run_module_as_main":
            sys.setprofile(None)
            try:
                capture.become_rank()
            except Exception as error:
                warn_once("this process", error)
