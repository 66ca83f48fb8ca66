"""`provtrack import`."""

import argparse
import contextlib
import dataclasses
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from provtrack import BadValueError, NotFoundError
from provtrack._api import formatting
from provtrack._api.text import warn
from provtrack._cli import as_json
from provtrack._cli.progress import Progress
from provtrack._format.paths import StorePaths
from provtrack._importers.detect import FORMATS, Finder
from provtrack._importers.publish import Importer, Result
from provtrack._probes.tree import existing_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="TensorBoard, MLflow, prov4ml, CSV or JSON Lines logs, or a folder to search for them",
    )


def run(args: argparse.Namespace) -> int:
    store, results = StorePaths.locate(args.store), []
    store.check_format()
    with contextlib.ExitStack() as stack:
        finder = Finder(store, stack)
        sources = [source for path in map(_existing, args.paths) for source in finder.find(path)]
        hints = _folded(finder.unsupported)
        if names := formatting.abbreviated_list(map(str, finder.passed_over)):
            hints += [f"Passed over, having no step column: {names}. Name one to import it."]
        if not sources:
            raise NotFoundError(
                f"Found no TensorBoard, MLflow, prov4ml, CSV or JSON Lines logs in "
                f"{formatting.abbreviated_list(args.paths)}. {' '.join(hints) or 'Check the path.'}"
            )
        progress = Progress("Importing")
        importer = Importer(store, FORMATS, progress.add_bytes)
        for source in progress.through(sources):
            results += importer.take(source)

    warnings = _folded((_place(each), message) for each in results for message in each.warnings)
    for message in hints + warnings:
        warn(message)
    failed = [result for result in results if result.error]
    if len(results) == len(failed) == 1:
        raise BadValueError(f"Cannot import {failed[0].source}. {failed[0].error}")
    for result in failed:
        print(
            f"error: {formatting.printable(f'Cannot import {result.source}. {result.error}')}",
            file=sys.stderr,
        )
    if args.json:
        as_json.print_list(map(dataclasses.asdict, results))
    else:
        _report(results)
    return int(bool(failed))


def _existing(given: str) -> Path:
    try:
        return existing_path(given)
    except FileNotFoundError:
        missing = f"There is no file or directory {given!r} (at {os.path.abspath(given)})."
        raise NotFoundError(f"{missing} Check the path.") from None


def _place(result: Result) -> str:
    """With the run's name, unless the path tells it."""
    path = Path(result.source)
    return str(path) if result.name in (*path.parts, path.stem) else f"{path} (run {result.name})"


def _folded(messages: Iterable[tuple[object, str]]) -> list[str]:
    """Each message once, with its places. The rarest come last, where they are seen."""
    places = defaultdict(list)
    for place, message in messages:
        places[message].append(str(place))
    by_count = sorted(places, key=lambda message: -len(places[message]))
    return [f"{formatting.abbreviated_list(places[message])}: {message}" for message in by_count]


def _report(results: list[Result]) -> None:
    for result in results:
        if result.outcome in ("added", "updated"):
            points = formatting.count(result.points or 0, "point")
            print(
                formatting.printable(f"{result.outcome:<7}  {result.id}  {result.name}  ({points})")
            )
    counts = Counter(result.outcome for result in results)
    told = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items()))
    print(f"{formatting.count(len(results), 'run')}: {told}.")
