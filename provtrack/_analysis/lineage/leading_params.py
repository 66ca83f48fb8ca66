"""Chooses the params that `why` shows first: those that the user set, and those that differ."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from provtrack._analysis.lineage.digest_index import DigestIndex
from provtrack._analysis.lineage.record import LineageRecord
from provtrack._format.paths import StorePaths
from provtrack._storage.catalog.lookup import read_listing
from provtrack._storage.params import is_path

_MAX_PEERS = 50
# `--name`, `--name=value`, and overrides such as `name=value` and `+name=value`.
_SETTING = re.compile(r"--?(?P<option>[A-Za-z][\w./-]*)(=|$)|[+~]{0,2}(?P<key>[A-Za-z][\w./-]*)=")


class _Peers(NamedTuple):
    """The params of the runs with one parent, or of one experiment."""

    varying: set[str]
    uniform: dict[str, str]  # the repr of the one value of each other param


class LeadingParams:
    """Compares a run with its sibling trials and its experiment, reading a sample of each."""

    def __init__(self, store: StorePaths, candidates: DigestIndex) -> None:
        self._store, self._candidates = store, candidates
        self._peers: dict[tuple[str, str], _Peers] = {}

    def of(self, run: LineageRecord, params: dict[str, Any]) -> list[str]:
        """List the names, the most telling first. Those that tell nothing are left out."""
        if len(params) < 2:
            return []
        set_by_user = _set_by_user(run.arguments, params)
        closely_varying = run.varying_params | self._differing("parent", run.parent, params)
        leading = set_by_user | closely_varying
        leading |= self._differing("experiment", run.experiment, params)
        # Each sort keeps the order of the one before among its equals.
        names = [name for name in params if name in leading]
        if closely_varying:
            names.sort(key=lambda name: name not in closely_varying)
        names.sort(key=lambda name: 0 if name in set_by_user else 1 + is_path(params[name]))
        return names

    def _differing(self, field: str, value: str | None, params: dict[str, Any]) -> set[str]:
        """Name the params that have another value in a run with the same parent or experiment."""
        if value is None:
            return set()
        if (field, value) not in self._peers:
            self._peers[field, value] = self._read_peers(field, value)
        varying, uniform = self._peers[field, value]
        # The run itself may not be in the sample.
        return varying | {n for n in uniform.keys() & params if uniform[n] != repr(params[n])}

    def _read_peers(self, field: str, value: str) -> _Peers:
        run_ids = self._candidates.of_field(field, value)
        values: dict[str, set[str]] = {}
        for run_id in run_ids[:: 1 + len(run_ids) // _MAX_PEERS] if len(run_ids) > 1 else []:
            try:
                peer = read_listing(self._store.run(run_id))
            except OSError:  # it only decides an order
                continue
            if getattr(peer, field) == value:
                for name, setting in peer.params().items():
                    values.setdefault(name, set()).add(repr(setting))
        uniform = {name: texts.pop() for name, texts in values.items() if len(texts) == 1}
        return _Peers(values.keys() - uniform, uniform)


def _set_by_user(words: Sequence[str], params: dict[str, Any]) -> set[str]:
    """Name the params that a command line sets: by their names or, failing that, their values."""
    names: set[str] = set()
    is_named = False  # whether the word before was an option that names a param
    for word in words:
        match = _SETTING.match(word)
        named = _named(match["option"] or match["key"], params) if match else []
        if not named and (match or not is_named):
            # A positional argument, or the value of an option that has another name than its param.
            text = word[match.end() :] if match else word
            named = _with_value(text, params)[:1]
        names.update(named)
        is_named = bool(match and named) and "=" not in word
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


def _with_value(text: str, params: dict[str, Any]) -> list[str]:
    wanted = _spelt_by(text)
    return [name for name, value in params.items() if value in wanted and type(value) is not bool]


@functools.lru_cache(4096)
def _spelt_by(text: str) -> tuple[object, ...]:
    try:
        return text, float(text)
    except ValueError:
        return (text,) if text else ()
