"""What people have added to a run since it began: notes, and aliases of its saves."""

from collections.abc import Sequence

from provtrack import Alias
from provtrack._api.details import Note
from provtrack._api.formatting import number, timestamp
from provtrack._cli.screen import Column, Screen


def print_notes(screen: Screen, notes: Sequence[Note]) -> None:
    if notes:
        screen.heading("Notes")
    for position, note in enumerate(notes, 1):
        when = timestamp(note.time, "%Y-%m-%d %H:%M")
        screen.paragraph(f"{position}. {note.user or 'Someone'}, {when}", "dim")
        screen.paragraph(note.text)


def print_aliases(screen: Screen, aliases: Sequence[Alias]) -> None:
    named = {f"@{alias.name}": alias.save for alias in aliases if alias.save}
    if named:
        screen.heading("Aliases")
        screen.table(
            [
                Column("alias", list(named)),
                Column("artifact", [save.name for save in named.values()], least=16),
                Column("step", [number(save.step) for save in named.values()], right=True),
            ]
        )
