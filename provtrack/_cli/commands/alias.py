"""`provtrack alias`: lists, shows, sets and removes the store's names for saves."""

import argparse
from typing import Any

from provtrack import Alias, BadValueError, Save, open_store
from provtrack._api.aliases import AliasMove
from provtrack._api.formatting import number, timestamp
from provtrack._api.store import open_to_change
from provtrack._cli import as_json, choosing_saves
from provtrack._cli.parsing import completes_runs, label
from provtrack._cli.screen import Column, Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "the alias, with or without @ (default: list them all)"
    completes_runs(add("alias", metavar="NAME", type=label, nargs="?", help=meaning))
    meaning = "the run that saved it, or another @alias (default: show the history of NAME)"
    add("run", metavar="RUN", type=label, nargs="?", help=meaning)
    add("name", metavar="ARTIFACT", type=label, nargs="?", help="as `provtrack show` lists it")
    choosing_saves.add_arguments(parser, "which save, or `last`; needed if there are several")
    add("--remove", action="store_true", help="remove the alias; its history stays")


def run(args: argparse.Namespace) -> int:
    has_options = choosing_saves.has_options(args)
    if args.remove and (args.alias is None or args.run is not None or has_options):
        raise BadValueError("To remove an alias, give only its name: provtrack alias NAME --remove")
    if has_options and args.run is None:
        raise BadValueError("Name the run too: provtrack alias NAME RUN ARTIFACT --step N")
    if args.alias is None:
        aliases = open_store(args.store).aliases()
        if args.json:
            as_json.print_list(map(_alias_as_json, aliases))
        else:
            _print_list(Screen(), aliases)
        return 0

    chosen = ""
    if args.remove:
        alias = open_to_change(args.store).remove_alias(args.alias)
    elif args.run is None:
        alias = open_store(args.store).alias(args.alias)
    else:
        store = open_to_change(args.store)
        save: Save | str = args.run
        if args.name is not None or has_options or not args.run.startswith("@"):
            save = choosing_saves.chosen_save(store.run(args.run), args.name, args)
            chosen = choosing_saves.why_chosen(save)
        alias = store.set_alias(args.alias, save)
    if args.json:
        as_json.print_object(_alias_as_json(alias))
    else:
        _print_alias(Screen(), alias, chosen, with_history=args.run is None and not args.remove)
    return 0


def _print_list(screen: Screen, aliases: list[Alias]) -> None:
    if not aliases:
        screen.line("There are no aliases. Set one with `provtrack alias NAME RUN ARTIFACT`.")
        return
    names = Column("alias", [f"@{alias.name}" for alias in aliases])
    contested = Column("", ["contested" if alias.rivals else "" for alias in aliases])
    screen.table([names, *_columns(screen, [a.history[-1] for a in aliases]), contested], indent=0)


def _print_alias(screen: Screen, alias: Alias, chosen: str, *, with_history: bool) -> None:
    if chosen:
        screen.line(chosen)
    screen.line(
        f"@{alias.name} names {alias.save}." if alias.save else f"@{alias.name} is removed."
    )
    previous = alias.history[-1].previous
    if with_history:
        screen.line()
        moves = alias.history[::-1]
        sources = Column("from", [str(move.previous or "") for move in moves], least=12)
        screen.table([*_columns(screen, moves), sources], indent=0)
    elif previous is not None:
        screen.line(f"Before, it named {previous}.")
    for rival in alias.rivals:
        screen.paragraph(
            f"At the same time, {rival.user or 'someone'} moved it to {rival.save or 'nothing'}. "
            "Only the clocks say which came last. Set it again to settle that.",
            "yellow",
        )


def _columns(screen: Screen, moves: list[AliasMove]) -> list[Column]:
    saves = [move.save for move in moves]
    return [
        Column("run", [save.run_id if save else "" for save in saves]),
        Column("artifact", [save.name if save else "(removed)" for save in saves], least=16),
        Column("step", [number(save.step) if save else "" for save in saves], right=True),
        Column("sha256", [screen.digests(save.sha256 or "") if save else "" for save in saves]),
        Column("moved", [timestamp(move.time, "%Y-%m-%d %H:%M") for move in moves]),
        Column("by", [f"{move.user or '?'}@{move.host}" for move in moves], least=10),
    ]


def _alias_as_json(alias: Alias) -> dict[str, Any]:
    def move_as_json(move: AliasMove) -> dict[str, Any]:
        saves = {"save": as_json.save(move.save), "previous": as_json.save(move.previous)}
        return vars(move) | saves

    return {
        "name": alias.name,
        "save": as_json.save(alias.save),
        "history": list(map(move_as_json, alias.history)),
        "rivals": list(map(move_as_json, alias.rivals)),
    }
