"""`provtrack prune`: releases the bytes of old saves, after asking."""

import argparse
import dataclasses
import sys

from provtrack import BadValueError, PruneResult
from provtrack._api.formatting import abbreviated_list, count, size
from provtrack._api.progress import reporting_to
from provtrack._api.prune import SaveFate, carry_out, shared_name
from provtrack._api.store import open_to_change
from provtrack._cli import as_json, choosing_saves, confirm
from provtrack._cli.parsing import label, whole_number
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen

_RULE = ("keep_last", "keep_best", "older_than", "only", "metric", "direction")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", type=label, nargs="*", help="the runs to prune (default: all)")
    for word in ("last", "best"):
        meaning = f"keep the {word} N saves of each series, such as ckpt-100.pt, ckpt-200.pt"
        add(f"--keep-{word}", metavar="N", type=whole_number(0), help=meaning)
    add("--older-than", metavar="AGE", help="keep every save that is newer, such as 12h or 30d")
    add(
        "--only",
        metavar="PATTERN",
        type=label,
        help="prune just these names, even if no checkpoints",
    )
    choosing_saves.add_metric_arguments(parser)
    add("--dry-run", action="store_true", help="only say what would be done")
    add("-y", "--yes", action="store_true", help="do not ask; needed with no terminal")


def run(args: argparse.Namespace) -> int:
    store = open_to_change(args.store)
    with reporting_to(Progress("Reading")):
        plan = store.prune(*args.runs, dry_run=True, **{name: vars(args)[name] for name in _RULE})
    what = f"{count(len(plan.released), 'save')} ({size(plan.freed_bytes)})"
    must_ask = bool(plan.released) and not (args.dry_run or args.yes)
    if must_ask and (args.json or not confirm.can_ask()):
        raise BadValueError(
            f"This would release {what}, and there is nobody to ask. See them with --dry-run, "
            "and then pass --yes."
        )
    if must_ask:
        _print_plan(Screen(), plan)
        sys.stdout.flush()
        if not confirm.is_confirmed(f"Release {what}?"):
            print("Nothing was released.")
            return 0
    if not args.dry_run:
        carry_out(store, plan)
    if args.json:
        fields = [field.name for field in dataclasses.fields(plan) if field.repr]
        as_json.print_object({name: getattr(plan, name) for name in fields})
        return 0
    if not must_ask:
        _print_plan(Screen(), plan)
    if not plan.released:
        print("There is nothing to release.")
    elif args.dry_run:
        print(f"Would release {what}.")
    else:
        print(f"Released {what}. `provtrack gc --now` frees the space.")
    return 0


def _print_plan(screen: Screen, plan: PruneResult) -> None:
    groups: dict[tuple[str, str], list[SaveFate]] = {}
    for save in (*plan.released, *plan.kept):
        groups.setdefault((save.run_id, save.series), []).append(save)
    rows = [saves for saves in groups.values() if not saves[0].kept_as]
    released = [[save for save in saves if not save.kept_as] for saves in rows]
    if rows:
        columns = [
            Column("run", [saves[0].run_id for saves in rows]),
            Column("artifact", [shared_name(s.name for s in saves) for saves in rows], least=16),
            Column("release", [f"{len(saves):,}" for saves in released], right=True),
            Column("size", [size(sum(s.size_bytes for s in saves)) for saves in released], True),
            Column("keep", list(map(_kept, rows)), least=20),
        ]
        screen.table(columns, indent=0)
    for reason in plan.skipped.values():
        screen.line(f"Left as it is: {reason}")


def _kept(saves: list[SaveFate]) -> str:
    labels: dict[str, list[str]] = {}
    for save in reversed(saves):
        if save.kept_as:
            which = save.name if save.step is None else str(save.step)
            labels.setdefault(save.kept_as, []).append(which)
    return "; ".join(f"{why}: {abbreviated_list(each)}" for why, each in labels.items()) or "none"
