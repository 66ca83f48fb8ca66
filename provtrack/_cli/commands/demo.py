"""`provtrack demo`: trains the reference loop on this machine."""

import argparse
import importlib.util

from provtrack import BadValueError, ProvtrackError
from provtrack._api.demo import DEFAULT_RANKS, plan_demo
from provtrack._cli.parsing import label, whole_number
from provtrack.reference.launch import launch

_REQUIRED_PACKAGES = {"torch": "torch", "sklearn": "scikit-learn", "tqdm": "tqdm"}
_FAULTY_RANKS = ("slow_rank", "hang_rank", "nan_rank")
_MAX_RANKS = 16
_TRAINING_SAMPLES = 1152


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        metavar="N",
        type=whole_number(1, _MAX_RANKS),
        help=f"how many processes train (default: {DEFAULT_RANKS})",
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
    for option, fault in (("--hang-rank", "hang"), ("--nan-rank", "give an image of NaN")):
        meaning = f"make this rank's loader {fault} in the second epoch, for `provtrack diagnose`"
        parser.add_argument(option, metavar="R", type=whole_number(0), help=meaning)
    parser.add_argument(
        "--resume",
        metavar="RUN",
        type=label,
        help="continue this unfinished demo from its last checkpoint, with the options it had",
    )


def run(args: argparse.Namespace) -> int:
    missing = [
        package
        for module, package in _REQUIRED_PACKAGES.items()
        if not importlib.util.find_spec(module)
    ]
    if missing:
        raise ProvtrackError(
            f"The demo needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[demo]"`.'
        )
    options = {name: getattr(args, name) for name in ("epochs", "bad_labels", *_FAULTY_RANKS)}
    plan = plan_demo(args.store, args.resume, args.ranks, options)
    for name in _FAULTY_RANKS:
        if (options[name] or 0) >= plan.ranks:
            raise BadValueError(
                f"--{name.replace('_', '-')} {options[name]} is not among the ranks 0 to "
                f"{plan.ranks - 1}. Choose one of them, or raise --ranks."
            )
    if args.epochs == 1 and (args.hang_rank, args.nan_rank) != (None, None):
        raise BadValueError(
            "--epochs 1 ends before the fault, in the second epoch. Raise --epochs."
        )
    return launch(plan.argv, ranks=plan.ranks)
