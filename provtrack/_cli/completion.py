"""Answers a shell that asks what may follow on a command line. Only that request imports it."""

import argparse
import functools
import os

import argcomplete

from provtrack._api.formatting import printable
from provtrack._cli.parsing import COMMANDS, build_parser

# A word that starts with one of these would be read as an option, a comment or a home folder.
_UNSAFE_STARTS = ("-", "#", "~")


def answer_shell() -> None:
    """Write the completions where the shell's script expects them, and end the process."""
    # bash breaks words at `@`, but then replaces the sign along with what follows it.
    breaks = "_ARGCOMPLETE_COMP_WORDBREAKS"
    os.environ[breaks] = os.environ.get(breaks, "").replace("@", "")
    argcomplete.autocomplete(_parser(os.environ["COMP_LINE"]), always_complete_options=False)


def _parser(line: str) -> argparse.ArgumentParser:
    """Make one parser of all commands. Only those that the line names are imported."""
    top = argparse.ArgumentParser("provtrack")
    top.add_argument("--store", help="the store")
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers()
    for name, command in COMMANDS.items():
        parents = [_with_completers(build_parser(name))] if name in line.split() else []
        commands.add_parser(name, help=command.summary, parents=parents, add_help=False)
    return top


def _with_completers(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    for action in parser._actions:
        completes = vars(action).get("completes", "runs" if action.metavar == "RUN" else None)
        if completes:
            vars(action)["completer"] = functools.partial(_runs, and_files=completes != "runs")
        if action.dest == "store":  # Its default must not replace a store before the command.
            action.default = argparse.SUPPRESS
    return parser


def _runs(
    prefix: str, parsed_args: argparse.Namespace, and_files: bool, **_: object
) -> dict[str, str]:
    """Offer the runs. One whose name the shell would not keep as text is offered by its id."""
    from provtrack._api.completion import run_references

    words = {
        word: printable(description)
        for word, description in run_references(parsed_args.store).items()
        if word.isprintable() and not word.startswith(_UNSAFE_STARTS)
    }
    if and_files:
        words |= dict.fromkeys(argcomplete.FilesCompleter()(prefix), "")
    return words
