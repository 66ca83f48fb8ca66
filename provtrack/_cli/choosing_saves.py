"""The options by which `get` and `alias` pick one of a run's saves."""

import argparse
from typing import Literal

from provtrack import BadValueError, RunView, Save
from provtrack._api.formatting import number
from provtrack._cli.parsing import label, whole_number


def add_arguments(parser: argparse.ArgumentParser, step_help: str) -> None:
    parser.add_argument("--step", metavar="N", type=_step, help=step_help)
    parser.add_argument("--sha256", metavar="DIGEST", help="the save whose digest starts so")
    parser.add_argument("--best", action="store_true", help="the save with the best metric")
    add_metric_arguments(parser)


def add_metric_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "the metric that says what is best (default: the one from define_metric)"
    parser.add_argument("--metric", metavar="NAME", type=label, help=meaning)
    meaning = "which way it is better (default: as given to define_metric)"
    parser.add_argument("--direction", choices=["min", "max"], help=meaning)


def has_options(args: argparse.Namespace) -> bool:
    return args.step is not None or any((args.sha256, args.best, args.metric, args.direction))


def chosen_save(view: RunView, name: str | None, args: argparse.Namespace) -> Save:
    if args.best and (args.step is not None or args.sha256):
        raise BadValueError("--best chooses the save by itself. Leave out --step and --sha256.")
    if args.best:
        return view.best_save(name, metric=args.metric, direction=args.direction)
    if args.metric or args.direction:
        raise BadValueError("--metric and --direction say what is best. Add --best.")
    if name is None:
        saved = {row["name"] for row in view.artifacts().to_pylist() if row["role"] == "output"}
        if len(saved) != 1:
            raise BadValueError(
                f"Name the artifact, as `provtrack show {view.id}` lists it, or pass --best."
            )
        name = label(saved.pop())
    return view.find_save(name, step=args.step, sha256=args.sha256)


def why_chosen(save: Save) -> str:
    """Say by which value a save was found to be the best."""
    score = save.score
    if score is None:
        return ""
    matched = f", which is taken from its step {score.step}" if score.inferred else ""
    return f"The best is {save}, with {score.metric} {number(score.value)}{matched}."


def _step(argument: str) -> int | Literal["last"]:
    return "last" if argument == "last" else whole_number(-(2**63))(argument)
