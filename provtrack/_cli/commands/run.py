"""`provtrack run`: tracks a command that makes no call to provtrack."""

import argparse
import sys
from typing import Any

from provtrack._api.command import CommandOptions, exit_by_signal, run_as_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "provtrack run [options] -- COMMAND ..."
    add = parser.add_argument
    add("--experiment", help="what the run belongs to (default: the script's name)")
    add("--name", help="the run's name (default: the experiment)")
    add("--group", help="a label that several runs share")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--tag", dest="tags", metavar="TAG", help="a free label; may be repeated", **repeatable)
    add("--parent", metavar="RUN", help="the run that this one is forked from")
    add("--run-id", metavar="ID", help="to resume a run, or to share one between nodes")
    add(
        "--resume",
        choices=["auto", "allow", "must", "never"],
        default="auto",
        help="what to do if the run exists, as in start_run (default: auto)",
    )
    for noun, verb in (("input", "reads"), ("output", "writes")):
        text = f"a file or folder that the command {verb} unseen; may be repeated"
        add(f"--{noun}", dest=f"{noun}s", metavar="PATH", help=text, **repeatable)
    text = "keep outputs as references, not in the store"
    add("--no-copy", dest="copy", action="store_false", help=text)
    text = "store only the last N checkpoints, or with `on-disk` those that the command keeps"
    add("--keep", metavar="N", help=text)
    add("words", metavar="COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    args.command = args.words[1:] if args.words[:1] == ["--"] else args.words
    options = CommandOptions(*(getattr(args, field) for field in CommandOptions._fields))
    result = run_as_command(options)
    if sys.stderr.isatty():  # anywhere else the output stays the command's alone
        print(f"provtrack: recorded as run {result.run_id}", file=sys.stderr, flush=True)
    if result.returncode < 0:
        exit_by_signal(-result.returncode)
    return result.returncode
