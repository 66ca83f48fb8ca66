"""`provtrack get`: copies an artifact out of a run, or the save that an alias names."""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

from provtrack import BadValueError
from provtrack._api.aliases import save_named
from provtrack._api.formatting import printable
from provtrack._api.output import is_stream, writing
from provtrack._api.store import open_store
from provtrack._cli import choosing_saves
from provtrack._cli.parsing import add_run, label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    meaning = "as `provtrack show` lists it; not needed for an @alias or with --best"
    parser.add_argument("name", metavar="NAME", type=label, nargs="?", help=meaning)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="where to put it, or - for standard output (default: its base name, here)",
    )
    choosing_saves.add_arguments(parser, "which save (default: the newest)")
    parser.add_argument(
        "--redacted", action="store_true", help="if it held a secret, get the copy without that"
    )
    parser.add_argument("--force", action="store_true", help="overwrite files that are there")


def run(args: argparse.Namespace) -> int:
    name, source = _find(args)
    target = args.output or _base_name(name)
    if source.is_dir():
        _copy_directory(source, target, force=args.force)
    else:
        if args.output and (os.path.isdir(target) or target.endswith(os.sep)):
            os.makedirs(target, exist_ok=True)
            target = os.path.join(target, _base_name(name))
        if os.path.lexists(target) and not (args.force or is_stream(target)):
            raise _exists_error(target)
        _copy_file(source, target)
    if not is_stream(target):
        print(printable(target))
    return 0


def _find(args: argparse.Namespace) -> tuple[str, Path]:
    """Return the name of the artifact that is meant, and its files."""
    store = open_store(args.store)
    if args.run.startswith("@") and args.name is None and not choosing_saves.has_options(args):
        save = save_named(store, args.run)
    elif args.name is None or any((args.best, args.sha256, args.metric, args.direction)):
        save = choosing_saves.chosen_save(store.run(args.run), args.name, args)
    else:
        step = None if args.step == "last" else args.step
        view = store.run(args.run)
        return args.name, view.artifact_path(args.name, step=step, redacted=args.redacted)
    if save.score is not None:
        print(printable(choosing_saves.why_chosen(save)), file=sys.stderr)
    return save.name, save.path(redacted=args.redacted)


def _base_name(name: str) -> str:
    """Drop the directories from a name, which is data and may come from someone else's store."""
    base = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    if base in ("", ".", "..", "-") or not base.isprintable():
        raise BadValueError(f"{name!r} will not do as a file name. Give one with -o.")
    return os.fsdecode(base.encode())


def _copy_file(source: Path, target: str) -> None:
    with open(source, "rb") as original, writing(target) as copy:
        shutil.copyfileobj(original, copy)


def _copy_directory(source: Path, target: str, *, force: bool) -> None:
    """Copy without deleting. With `force`, files of the same names are replaced."""
    if is_stream(target) or os.path.isfile(target):
        raise BadValueError(f"The artifact is a directory and {target} is not. Give another -o.")
    if os.path.isdir(target) and os.listdir(target) and not force:
        raise _exists_error(target)
    # The files are listed first, since the target may lie inside the source.
    files = [Path(top, name) for top, _, names in os.walk(source) for name in names]
    os.makedirs(target, exist_ok=True)
    for file in files:
        copy = Path(target).absolute() / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        _copy_file(file, str(copy))


def _exists_error(target: str) -> BadValueError:
    return BadValueError(f"{target} exists. Give another path with -o, or overwrite with --force.")
