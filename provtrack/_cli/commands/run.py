"""`provtrack run`: tracks a command that makes no call to provtrack."""

import argparse
import sys

from provtrack._api.command import CommandOptions, exit_by_signal, run_as_command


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
        help="what to do if the run exists, as in start_run (default: auto)",
    )
    for flag, verb in (("--input", "reads"), ("--output", "writes")):
        text = f"a file or folder that the command {verb} unseen; may be repeated"
        add(flag, metavar="PATH", action="append", default=[], help=text)
    add("--no-copy", action="store_true", help="keep outputs as references, not in the store")
    add("words", metavar="COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    options = CommandOptions(
        args.words[1:] if args.words[:1] == ["--"] else args.words,
        store=args.store,
        experiment=args.experiment,
        name=args.name,
        group=args.group,
        parent=args.parent,
        tags=args.tag,
        run_id=args.run_id,
        resume=args.resume,
        inputs=args.input,
        outputs=args.output,
        copy=not args.no_copy,
    )
    result = run_as_command(options)
    if sys.stderr.isatty():  # anywhere else the output stays the command's alone
        print(f"provtrack: recorded as run {result.run_id}", file=sys.stderr, flush=True)
    if result.returncode < 0:
        exit_by_signal(-result.returncode)
    return result.returncode
