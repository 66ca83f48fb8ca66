"""The table of commands, and the arguments that they share.

A command is a row of `COMMANDS` and a module of that name in `commands/`, with
`add_arguments(parser)` and `run(args) -> int`. Only the chosen one is imported.
"""

import argparse
import difflib
import importlib
import keyword
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from provtrack import BadValueError, __version__


class Command(NamedTuple):
    summary: str
    reports: bool = False  # It prints a result, and so takes --json.


COMMANDS = {
    "demo": Command("Train a small model on several ranks, and record it"),
    "run": Command("Track a command that has never heard of provtrack"),
    "import": Command("Bring in another tracker's logs", reports=True),
    "runs": Command("List the runs, newest first", reports=True),
    "show": Command("Describe one run", reports=True),
    "diagnose": Command("Say why a run hangs, died, diverged or crawls", reports=True),
    "monitor": Command("Follow runs, and pass on their findings, alerts and endings", reports=True),
    "metrics": Command("Print the values that a run logged", reports=True),
    "ui": Command("Look at the store in a browser, live"),
    "report": Command("Write runs as one HTML file"),
    "outliers": Command("Rank a run's samples by their loss, worst first", reports=True),
    "stragglers": Command("Name the ranks that hold the others up", reports=True),
    "sql": Command("Query the store with SQL", reports=True),
    "sparql": Command("Query the provenance graph with SPARQL", reports=True),
    "why": Command("Trace a file back to the runs and data that made it", reports=True),
    "impact": Command("Find the runs and files that came of a file", reports=True),
    "diff": Command("Show what differs between two runs", reports=True),
    "verify": Command("Check runs against their digests", reports=True),
    "reproduce": Command("Make a run again, and say whether it is the same", reports=True),
    "get": Command("Copy an artifact out of a run"),
    "export": Command("Write a run in another format"),
    "validate": Command("Check a PROV document against W3C PROV-CONSTRAINTS", reports=True),
    "tag": Command("Add, remove or list a run's tags", reports=True),
    "rename": Command("Give a run another name"),
    "note": Command("Add, remove or list the notes on a run", reports=True),
    "alias": Command("Give a save a name, such as @production, or list those", reports=True),
    "compact": Command("Finish the files of killed or large runs, and pack them", reports=True),
    "sync": Command("Copy or merge runs into another store", reports=True),
    "rm": Command("Remove runs"),
    "du": Command("Say where the store's space has gone", reports=True),
    "prune": Command("Release the bytes of old saves, and keep their lineage", reports=True),
    "gc": Command("Free the space of artifacts that no run refers to", reports=True),
    "completion": Command("Print the script that completes commands and runs in a shell"),
}
_RECORDING = ("demo", "run", "import")  # These make a store here, and look for none above.


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # No abbreviations: a script that used one would break when an option is added.
        super().__init__(prog, description=description, allow_abbrev=False)
        meaning = "the store (default: $PROVTRACK_STORE, else ./provruns, else the project's)"
        if prog.removeprefix("provtrack ") in _RECORDING:
            meaning = "the store (default: $PROVTRACK_STORE, else ./provruns)"
        self.add_argument("--store", metavar="DIR", help=meaning)

    def error(self, message: str) -> NoReturn:
        raise BadValueError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[Callable[[argparse.Namespace], int], argparse.Namespace]:
    """Return the chosen command and its arguments."""
    top = _top_parser()
    args = top.parse_args(argv or ["--help"])
    name, *rest = vars(args).pop("command")
    if name not in COMMANDS:
        closest = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f". Closest: {closest[0]!r}" if closest else ""
        top.error(f"There is no command {name!r}{hint}")

    parser = build_parser(name)
    # Intermixed parsing lets a list of names follow an option, but it mishandles `--`.
    read = parser.parse_args if "--" in rest or name == "run" else parser.parse_intermixed_args
    return _command_module(name).run, read(rest, args)


def build_parser(name: str) -> argparse.ArgumentParser:
    """Return the parser of one command, with all of its arguments."""
    parser = _Parser(f"provtrack {name}", f"{COMMANDS[name].summary}.")
    if COMMANDS[name].reports:
        parser.add_argument("--json", action="store_true", help="print JSON, with nothing left out")
    _command_module(name).add_arguments(parser)
    return parser


def _command_module(name: str) -> ModuleType:
    file_name = f"{name}_" if keyword.iskeyword(name) else name
    return importlib.import_module(f"provtrack._cli.commands.{file_name}")


def _top_parser() -> _Parser:
    parser = _Parser("provtrack", "Look into the runs that provtrack has recorded.")
    parser.usage = "provtrack [--store DIR] COMMAND ..."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = "".join(f"  {name:<11}  {command.summary}\n" for name, command in COMMANDS.items())
    parser.epilog = f"commands:\n{listed}\n`provtrack COMMAND --help` gives a command's options."
    parser.add_argument("--version", action="version", version=f"provtrack {__version__}")
    parser.add_argument("command", nargs=argparse.PARSER, help=argparse.SUPPRESS)
    return parser


def add_run(parser: argparse.ArgumentParser, *, optional: bool = True) -> None:
    meaning = "an id, the start of one, a name, or 'latest'"
    options: dict[str, Any] = {"help": meaning}
    if optional:
        options = {"help": f"{meaning} (the default)", "nargs": "?", "default": "latest"}
    parser.add_argument("run", metavar="RUN", type=label, **options)


def completes_runs(argument: argparse.Action, *, and_files: bool = False) -> None:
    """Have the shell offer runs for an argument. One whose metavar is RUN gets them anyway."""
    vars(argument)["completes"] = "runs and files" if and_files else "runs"


def label(argument: str) -> str:
    """Return a name as it was logged, given one as it is typed or as a command printed it."""
    from provtrack._api.text import unescape  # It loads pydantic, which `--help` must not.

    if sys.getfilesystemencoding() == "ascii":
        argument = os.fsencode(argument).decode(errors="surrogateescape")
    return unescape(argument)


def whole_number(least: int, most: int = 2**63 - 1) -> Callable[[str], int]:
    """Make an argument type. The default bound is the largest number that a table can hold."""

    def read(argument: str) -> int:
        try:
            number = int(argument)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number") from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise argparse.ArgumentTypeError(f"must be {bound}, not {number}")
        return number

    return read
