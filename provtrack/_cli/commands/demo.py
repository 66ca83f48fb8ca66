"""`provtrack demo`."""

import argparse
import importlib.util
from typing import Any

from provtrack import BadValueError, ProvtrackError, RunStateError
from provtrack._cli.parsing import label, whole_number
from provtrack._format.paths import StorePaths
from provtrack.reference.launch import launch

_NEEDS = {"torch": "torch", "sklearn": "scikit-learn", "tqdm": "tqdm"}
_DEFAULT_RANKS = 2
_MAX_RANKS = 16
_TRAINING_SAMPLES = 1152
_KEPT_ON_RESUME = ("epochs", "bad_labels", "slow_rank")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        metavar="N",
        type=whole_number(1, _MAX_RANKS),
        help=f"how many processes train (default: {_DEFAULT_RANKS})",
    )
    parser.add_argument(
        "--epochs", metavar="N", type=whole_number(1), help="passes over the data (default: 20)"
    )
    parser.add_argument(
        "--bad-labels",
        metavar="N",
        type=whole_number(0, _TRAINING_SAMPLES),
        help="flip this many training labels, for `provtrack outliers` to find",
    )
    parser.add_argument(
        "--slow-rank",
        metavar="R",
        type=whole_number(0),
        help="slow this rank's data loading by a fifth of a step, for `provtrack stragglers`",
    )
    parser.add_argument(
        "--resume",
        metavar="RUN",
        type=label,
        help="continue this unfinished demo from its last checkpoint, with the options it had",
    )


def run(args: argparse.Namespace) -> int:
    if missing := [name for module, name in _NEEDS.items() if not importlib.util.find_spec(module)]:
        raise ProvtrackError(
            f"The demo needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[demo]"`.'
        )
    StorePaths.locate(args.store)  # refused once here, and not by every rank
    ranks, options = args.ranks, {name: getattr(args, name) for name in ("store", *_KEPT_ON_RESUME)}
    if args.resume is not None:
        options["resume"], old_ranks, old = _unfinished(args.store, args.resume)
        ranks = ranks or old_ranks
        options |= {name: old.get(name) for name in _KEPT_ON_RESUME if options[name] is None}
    ranks = ranks or _DEFAULT_RANKS
    if args.slow_rank is not None and args.slow_rank >= ranks:
        raise BadValueError(
            f"--slow-rank {args.slow_rank} is not among the ranks 0 to {ranks - 1}. "
            "Choose one of them, or raise --ranks."
        )
    given = {name: value for name, value in options.items() if value is not None}
    return launch([f"--{k.replace('_', '-')}={value}" for k, value in given.items()], ranks=ranks)


def _unfinished(store: str | None, ref: str) -> tuple[str, int, dict[str, Any]]:
    """The run's id, ranks and params."""
    from provtrack._api.store import open_store  # slow to import, and a new demo needs none of it
    from provtrack._storage.catalog.lookup import read_summary

    run = read_summary(open_store(store).run(ref)._paths)
    if run.experiment != "digits" or "demo" not in run.tags:
        raise RunStateError(f"Run {run.id} is not a demo. Resume it with the program that made it.")
    if run.status in ("finished", "running"):
        raise RunStateError(f"Run {run.id} is {run.status}. Leave out --resume to start another.")
    return run.id, run.attempts[-1].world_size or _DEFAULT_RANKS, run.params
