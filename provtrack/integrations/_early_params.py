"""Decides which trial the hyperparameters are for that a shared logger gets between two fits."""

import contextlib
from collections.abc import Mapping
from typing import Any

import provtrack
from provtrack.integrations._callers import caller_frames


class ParamsBetweenFits:
    """What came before the first fit shows what a script logs to prepare one."""

    def __init__(self) -> None:
        self._lines: set[tuple[str, int]] = set()  # those that logged before the first fit
        self._values: dict[str, Any] = {}  # what came before the latest fit
        self._changed: dict[str, Any] = {}  # those of them that have been logged again since
        self._changed_in: provtrack.Run | None = None

    def note_before_first_fit(self, params: object) -> None:
        self._lines.add(_calling_line())
        self._values |= _as_dict(params)

    def prepares_a_fit(self) -> bool:
        """Return whether the script has come round again to a line that prepared the first fit."""
        return _calling_line() in self._lines

    def note_after_fit(self, params: object, run: provtrack.Run) -> None:
        """Note params that went to the last fit's run, but that may prove to be the next one's."""
        values = _as_dict(params)
        if not values.keys().isdisjoint(self._values):
            self._changed |= values
            self._changed_in = run

    def begin_trial(self) -> dict[str, Any]:
        """Give the last trial its own values back, and return those that were for the new one."""
        changed, run, self._changed, self._changed_in = self._changed, self._changed_in, {}, None
        if run is not None:
            with contextlib.suppress(provtrack.RunStateError):
                run.log_params({name: self._values[name] for name in changed.keys() & self._values})
        self._values |= changed
        return changed


def _calling_line() -> tuple[str, int]:
    for frame in caller_frames():
        if not str(frame.f_globals.get("__name__")).startswith("provtrack."):
            return frame.f_code.co_filename, frame.f_lineno
    return "", 0


def _as_dict(params: object) -> dict[str, Any]:
    values = params if isinstance(params, Mapping) else getattr(params, "__dict__", {})
    with contextlib.suppress(Exception):  # a config may fail to resolve
        return dict(values)
    return {}
