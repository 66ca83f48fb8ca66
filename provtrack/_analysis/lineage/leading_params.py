"""Chooses the params that `why` shows first: those that the user set, and those that differ."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from provtrack._analysis.lineage.digest_index import DigestIndex
from provtrack._analysis.lineage.record import LineageRecord
from provtrack._format.paths import StorePaths
from provtrack._storage.catalog.lookup import read_listing
from provtrack._storage.params import is_path

_MAX_PEERS = 50
# `--name`, `--name=value`, and overrides such as `name=value` and `+name=value`.
_SETTING = re.compile(r"--?(?P<option>[A-Za-z][\w./-]*)(=|$)|[+~]{0,2}(?P<key>[A-Za-z][\w./-]*)=")


class LeadingParams:
    """Compares a run with its sibling trials and its experiment, reading a sample of each."""

    def __init__(self, store: StorePaths, candidates: DigestIndex) -> None:
        self._store, self._candidates = store, candidates
        self._values: dict[tuple[str, str], dict[str, set[str]]] = {}

    def of(self, run: LineageRecord, attempt: int, params: dict[str, Any]) -> list[str]:
        """List the names, the most telling first. Those that tell nothing are left out."""
        if len(params) < 2:
            return []
        command = run.launches[attempt - 1].command
        set_by_user = _set_by_user([*command[1:], *run.overrides], params)
        closely_varying = run.varying_params | self._differing(run, "parent", run.parent, params)
        varying = self._differing(run, "experiment", run.experiment, params)

        def rank(name: str) -> tuple[bool, ...]:
            is_set, varies = name in set_by_user, name in closely_varying
            # A folder of its own for each run is a result of the settings, and not one of them.
            return not is_set, not is_set and is_path(params[name]), not varies

        leading = set_by_user | closely_varying | varying
        return sorted((name for name in params if name in leading), key=rank)

    def _differing(
        self, run: LineageRecord, field: str, value: str | None, params: dict[str, Any]
    ) -> set[str]:
        """Name the params that have another value in a run with the same parent or experiment."""
        if value is None:
            return set()
        if (field, value) not in self._values:
            run_ids = self._candidates.of_field(field, value)
            self._values[field, value] = self._read_values(run_ids, field, value)
        seen, own = self._values[field, value], run.params(len(run.launches))
        return {name for name in params if seen.get(name, set()) - {repr(own.get(name))}}

    def _read_values(self, run_ids: list[str], field: str, value: str) -> dict[str, set[str]]:
        values: dict[str, set[str]] = {}
        for run_id in run_ids[:: 1 + len(run_ids) // _MAX_PEERS] if len(run_ids) > 1 else []:
            try:
                peer = read_listing(self._store.run(run_id))
            except OSError:  # it only decides an order
                continue
            if getattr(peer, field) == value:
                for name, setting in peer.params().items():
                    values.setdefault(name, set()).add(repr(setting))
        return values


def _set_by_user(words: Sequence[str], params: dict[str, Any]) -> set[str]:
    """Name the params that a command line sets: by their names or, failing that, their values."""
    names: set[str] = set()
    is_named = False  # whether the word before was an option that names a param
    for word in words:
        match = _SETTING.match(word)
        if match:
            named = _named(match["option"] or match["key"], params)
            names.update(named)
            is_named = bool(named) and "=" not in word
        else:
            if not is_named:  # a positional argument, or the value of a short option
                same = [name for name, value in params.items() if _is_spelt(value, word)]
                names.update(same[:1])
            is_named = False
    return names


def _named(setting: str, names: Iterable[str]) -> list[str]:
    """Find the param of this name or else, as for `lr` and `optim.lr`, those that end with it."""
    wanted = {_normalised(setting), _normalised(re.sub("^no[-_]", "", setting))}
    endings = tuple(f".{name}" for name in wanted)
    exact = [name for name in names if _normalised(name) in wanted]
    return exact or [name for name in names if _normalised(name).endswith(endings)]


@functools.lru_cache(4096)
def _normalised(name: str) -> str:
    return name.lower().replace("-", "_").replace("/", ".")


def _is_spelt(value: object, word: str) -> bool:
    if isinstance(value, str):
        return value == word
    try:
        return type(value) in (int, float) and float(word) == value
    except ValueError:
        return False
