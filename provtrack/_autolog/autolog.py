"""The capture of `provtrack run`, turned on from inside a script."""

from provtrack._autolog import commands, tracking
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.console import watch_streams
from provtrack._autolog.patching import failed
from provtrack._recorder.calls import checks
from provtrack._recorder.functions import active_run
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.handle import is_reimport
from provtrack._recorder.start import own_command, start_run
from provtrack._recorder.switch import is_disabled


def autolog(*, copy: bool = True) -> None:
    """From here on, record files, arguments, seeds, each training step and what is printed.

    They go to the active run, and to each run that is started later. With none active it starts
    one, which the script's next `start_run` joins. `copy=False` keeps outputs as references.
    """
    checks.choice(copy, "copy", [True, False])
    if is_disabled() or is_reimport() or tracking.TRACKING is not None:
        return
    active, own = active_run(), ACTIVE.own.run
    run = active or start_run(commands.experiment_of(own_command()))
    terms = ChildContext(str(run.path), copy=copy)
    capture = tracking.Tracking(terms, is_invited=False)
    capture.follow(run)
    if active is None:
        capture.unjoined, ACTIVE.own.run = run, own
    capture.install()

    def on_text(stream: str, text: str) -> None:
        if (current := capture.current) is not None:
            try:
                current.consoles[stream].add(text)
            except Exception as error:
                failed(stream, error)

    watch_streams(on_text)
