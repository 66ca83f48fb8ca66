"""Turns on the capture of `provtrack run` from inside a script."""

from provtrack._autolog import commands
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.process_capture import ProcessCapture
from provtrack._errors import warn
from provtrack._recorder.calls import checks
from provtrack._recorder.functions import active_run
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.handle import is_reimport
from provtrack._recorder.start import own_command, start_run
from provtrack._recorder.switch import hooks_by_default, is_disabled


def autolog(*, copy: bool = True) -> None:
    """From here on, record files, arguments, seeds, each training step and what is printed.

    They go to the active run, and to each run that is started later. If no run is active, this
    starts one, which the script's next `start_run` joins. Call it before the arguments are parsed.
    A second call does nothing, nor does a call under `provtrack run`.

    It patches other libraries. With `PROVTRACK_HOOKS=0` it only starts the run, and warns.

    Args:
        copy: Whether outputs are copied into the store. If not, they are kept as references.

    Raises:
        ProvtrackError: The system is not POSIX.

    Example:
        >>> import random
        >>> import provtrack
        >>> provtrack.autolog()
        >>> random.seed(7)
        >>> provtrack.end_run()
        >>> provtrack.open_store().run("latest").params
        {'seed.python': 7}
    """
    checks.choice(copy, "copy", [True, False])
    if is_disabled() or is_reimport() or ProcessCapture.instance is not None:
        return
    commands.require_posix("autolog()")
    active, thread_run = active_run(), ACTIVE.thread_run
    run = active or start_run(commands.experiment_of(own_command()))
    capture = ProcessCapture(ChildContext(str(run.path), copy=copy), is_inherited=False)
    if active is None:  # the run is not the thread's, so that the script can still call start_run
        capture.joinable, ACTIVE.thread_run = run, thread_run
    if not hooks_by_default():
        warn("PROVTRACK_HOOKS=0, so autolog() captures nothing. Unset it, or end the run yourself.")
        return
    capture.add_run(run)
    capture.install()
    capture.watch_console(only_trials=False)
