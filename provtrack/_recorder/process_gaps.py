"""Gaps that concern a whole process, such as a hook that failed, and so each of its runs.

Every Python process of a tracked command imports this module, so it must stay light.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from provtrack._format.events import RecordPart
    from provtrack._recorder.disk.channel import Channel


class ProcessGap(NamedTuple):
    kind: str
    message: str
    affects: Sequence[RecordPart]
    path: str | None = None

    def store_in(self, channel: Channel) -> None:
        channel.gap(self.kind, self.message, affects=self.affects, path=self.path, quiet=True)


class ProcessGaps:
    """Stores a gap in the runs that are open, and keeps it for later ones if it concerns them."""

    def __init__(self) -> None:
        self.lasting: dict[str, ProcessGap] = {}  # by message
        # The list is replaced and never changed, since other threads read it without a lock.
        self._channels: list[Channel] = []

    @property
    def has_open_run(self) -> bool:
        return bool(self._channels)

    def add(self, gap: ProcessGap, *, is_lasting: bool) -> None:
        channels = self._channels
        if is_lasting or not channels:
            self.lasting[gap.message] = gap
        for channel in channels:
            gap.store_in(channel)

    def open_run(self, channel: Channel) -> None:
        self._channels = [*self._channels, channel]
        for gap in self.lasting.copy().values():
            gap.store_in(channel)

    def close_run(self, channel: Channel) -> None:
        self._channels = [other for other in self._channels if other is not channel]

    def forget_runs(self) -> None:
        self._channels = []


PROCESS_GAPS = ProcessGaps()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS_GAPS.forget_runs)
