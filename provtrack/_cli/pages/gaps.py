"""A run's gaps, under what they affect."""

from collections.abc import Sequence

from provtrack._api.details import GapSummary, fold_gaps
from provtrack._cli.screen import Screen, Styled

_MAX_OF_A_KIND = 5


def print_gaps(screen: Screen, title: str, gaps: Sequence[GapSummary]) -> None:
    groups: dict[tuple[str, ...], list[GapSummary]] = {}
    for gap in gaps:
        groups.setdefault(tuple(gap.affects), []).append(gap)
    if groups:
        screen.heading(Styled(title, "bold yellow"))
    for affects, group in groups.items():
        for line in fold_gaps(group, _MAX_OF_A_KIND):
            screen.paragraph(f"{', '.join(affects)}: {line}")
