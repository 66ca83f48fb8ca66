"""`provtrack run`."""

import argparse
import os
import signal
import sys

from provtrack._autolog.signal_forwarding import exit_by_signal
from provtrack._autolog.supervisor import CommandOptions, check_command, supervise
from provtrack._recorder.switch import is_disabled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "provtrack run [options] -- COMMAND ..."
    add = parser.add_argument
    add("--experiment", help="what the run belongs to (default: the script's name)")
    add("--name", help="the run's name (default: the experiment)")
    add("--group", help="a label that several runs share")
    add("--tag", action="append", default=[], help="a free label; may be repeated")
    add("--parent", metavar="RUN", help="the run that this one is forked from")
    add("--run-id", metavar="ID", help="to resume a run, or to share one between nodes")
    add(
        "--resume",
        choices=["auto", "allow", "must", "never"],
        default="auto",
        help="as start_run's",
    )
    for flag, verb in (("--input", "reads"), ("--output", "writes")):
        text = f"a file or folder that the command {verb} unseen; may be repeated"
        add(flag, metavar="PATH", action="append", default=[], help=text)
    add("--no-copy", action="store_true", help="keep outputs as references, not in the store")
    add("words", metavar="COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    command = args.words[args.words[:1] == ["--"] :]
    if is_disabled():
        check_command(command)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(command[0], command)
    labels = ("store", "experiment", "name", "group", "parent", "run_id", "resume")
    outcome = supervise(
        CommandOptions(
            command,
            tags=args.tag,
            inputs=args.input,
            outputs=args.output,
            copy=not args.no_copy,
            **{name: getattr(args, name) for name in labels},
        )
    )
    if sys.stderr.isatty():  # anywhere else the output stays the command's alone
        print(f"provtrack: recorded as run {outcome.run_id}", file=sys.stderr, flush=True)
    if outcome.status < 0:
        exit_by_signal(-outcome.status)
    return outcome.status
