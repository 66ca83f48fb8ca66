"""Runs a command as a tracked run, for Python and for `provtrack run`."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from provtrack._autolog.commands import CommandOptions, check_command
from provtrack._autolog.signal_forwarding import exit_by_signal
from provtrack._errors import BadTypeError, RunStateError, short_repr
from provtrack._recorder.calls import checks
from provtrack._recorder.switch import is_disabled

__all__ = ["CommandOptions", "CommandResult", "exit_by_signal", "run_as_command", "run_command"]

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class CommandResult:
    """How a tracked command ended.

    Attributes:
        run_id: The run that records the command. It is None under `PROVTRACK_DISABLED`.
        returncode: The command's exit status, or minus the number of the signal that killed it.
    """

    run_id: str | None
    returncode: int


def run_command(
    command: Sequence[StrPath],
    *,
    store: StrPath | None = None,
    experiment: str | None = None,
    name: str | None = None,
    group: str | None = None,
    tags: Iterable[str] = (),
    parent: str | None = None,
    run_id: str | None = None,
    resume: Literal["auto", "allow", "must", "never"] = "auto",
    inputs: Iterable[StrPath] = (),
    outputs: Iterable[StrPath] = (),
    copy: bool = True,
    keep: int | Literal["on-disk"] | None = None,
) -> CommandResult:
    """Run a command to its end and record it as a run, as `provtrack run` does.

    The command has this process's directory, environment and standard streams. If it fails or is
    killed, the result says so and nothing is raised. A signal to this process goes to the command
    first, and has its usual effect here once the run is saved: Ctrl-C raises `KeyboardInterrupt`.

    Args:
        command: The program and its arguments. No shell reads them.
        store: A directory; else `PROVTRACK_STORE`, else `./provruns`.
        experiment: What the run belongs to. It defaults to the script's name.
        name: The run's name. It defaults to the experiment.
        group: A label that several runs share, such as a sweep's.
        tags: Free labels.
        parent: The run that this one is forked from.
        run_id: An id, to resume a run or to share one between nodes.
        resume: What to do if the run exists, as in `start_run`.
        inputs: Files or folders that the command reads where provtrack cannot see it.
        outputs: Files or folders that the command writes where provtrack cannot see it.
        copy: Whether outputs are copied into the store. If not, they are kept as references.
        keep: Which of its checkpoints the store keeps the bytes of, as in `log_artifact`.

    Returns:
        The id of the run and the exit status of the command.

    Raises:
        BadValueError: The program cannot be found, or another argument cannot be used.
        MissingFileError: One of `inputs` does not exist.
        RunStateError: This is not the main thread, or `resume` refuses the run.
        ProvtrackError: The system is not POSIX.

    Example:
        >>> import sys
        >>> import provtrack
        >>> result = provtrack.run_command([sys.executable, "-c", "open('out.txt', 'w').close()"])
        >>> result.returncode
        0
        >>> provtrack.open_store().run(result.run_id).artifacts()["name"].to_pylist()
        ['out.txt']
    """
    if threading.current_thread() is not threading.main_thread():
        raise RunStateError(
            "run_command forwards signals, which only the main thread can. Call it there, or start "
            "`provtrack run` with subprocess."
        )
    checks.choice(resume, "resume", ["auto", "allow", "must", "never"])
    checks.choice(copy, "copy", [True, False])
    options = CommandOptions(
        _strings(command, "command"),
        store=store,
        experiment=checks.optional_name(experiment, "experiment"),
        name=checks.optional_name(name, "name"),
        group=checks.optional_name(group, "group"),
        tags=_strings(tags, "tags"),
        parent=parent,
        run_id=run_id,
        resume=resume,
        inputs=_strings(inputs, "inputs"),
        outputs=_strings(outputs, "outputs"),
        copy=copy,
        keep=None if keep is None else str(keep),
    )
    check_command(options.command)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()  # what was printed before the call must come before the command's output
    if is_disabled():
        return CommandResult(None, subprocess.call(options.command))
    return _supervise(options, raise_signals=True)


def run_as_command(options: CommandOptions) -> CommandResult:
    """Run a command for a process that only stands in for it, and so leaves all signals to it.

    Under `PROVTRACK_DISABLED` the command replaces this process.
    """
    check_command(options.command)
    if is_disabled():
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(options.command[0], list(options.command))
    return _supervise(options, raise_signals=False)


def _supervise(options: CommandOptions, *, raise_signals: bool) -> CommandResult:
    # It is imported late, since reading a store must not load the recorder.
    from provtrack._autolog.supervisor import supervise

    return CommandResult(*supervise(options, raise_signals=raise_signals))


def _strings(values: Iterable[StrPath], what: str) -> list[str]:
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | dict):
        values = list(values)
        if all(isinstance(value, str | os.PathLike) for value in values):
            return [os.fsdecode(value) for value in values]
    raise BadTypeError(
        f"{what} must be a list of strings, not {short_repr(values)}. Pass one string for each."
    )
