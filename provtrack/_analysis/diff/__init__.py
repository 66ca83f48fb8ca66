"""What differs between two runs: the likeliest causes first, and their effects last."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from provtrack._analysis.diff import facts, patches
from provtrack._analysis.diff.facts import Facts
from provtrack._errors import StoreError
from provtrack._format.text import escape
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.objects import find_object, members_of
from provtrack._storage.run import Attempt, RunRecord

ABSENT: Any = object()
EARLIER = "earlier attempts"
_COLUMNS = ("section", "name", "field", "change", "a", "b", "detail")
_Reader = Callable[[Attempt], Facts | None]


@dataclass(frozen=True)
class Difference:
    """One thing that differs. `a` or `b` is ABSENT where that run has no such thing."""

    section: str
    name: str
    field: str | None
    a: Any
    b: Any
    detail: str | None = None

    @property
    def change(self) -> str:
        if self.a is ABSENT:
            return "added"
        return "removed" if self.b is ABSENT else "changed"


def differences(a: RunRecord, b: RunRecord) -> list[Difference]:
    return [
        *_over_attempts("params", facts.params, a, b, persists=True),
        *_over_attempts("seeds", facts.seeds, a, b),
        *_over_attempts("command", facts.command, a, b),
        *_code(a, b),
        *_data(a, b),
        *_models(a, b),
        *_over_attempts("packages", facts.packages, a, b),
        *_over_attempts("environment", facts.variables, a, b),
        *_over_attempts("hardware", facts.launch, a, b),
        *_over_attempts("hardware", facts.hardware, a, b),
        *_compare("outcome", facts.outcome(a), facts.outcome(b)),
        *_compare("metrics", facts.metrics(a), facts.metrics(b)),
    ]


def as_table(changes: list[Difference]) -> pa.Table:
    """Make a table in which `a` and `b` are JSON, so that they keep their types."""
    rows = [
        vars(change) | {"change": change.change, "a": _json(change.a), "b": _json(change.b)}
        for change in changes
    ]
    return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in _COLUMNS))


def _json(value: Any) -> str | None:
    """Return text that is equal only for values of one type, and equal for two NaNs."""
    return None if value is ABSENT else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _compare(section: str, a: Facts, b: Facts) -> Iterator[Difference]:
    order = {name: n for n, name in enumerate(dict.fromkeys(name for name, _ in a | b))}
    for key in sorted(a | b, key=lambda key: order[key[0]]):
        in_a, in_b = a.get(key, ABSENT), b.get(key, ABSENT)
        if _json(in_a) != _json(in_b):
            yield Difference(section, *key, in_a, in_b)


def _over_attempts(
    section: str, read: _Reader, a: RunRecord, b: RunRecord, *, persists: bool = False
) -> Iterator[Difference]:
    in_a, in_b = _history(a, read, persists), _history(b, read, persists)
    if in_a is not None and in_b is not None:
        yield from _compare(section, in_a, in_b)
    elif in_a is not None or in_b is not None:
        # A run that was killed early may have captured nothing, though it had something.
        yield Difference(section, "captured", None, in_a is not None, in_b is not None)


def _history(record: RunRecord, read: _Reader, persists: bool) -> Facts | None:
    """Return the latest attempt's facts, and the other values that they had before.

    With `persists`, a fact holds until a later attempt replaces it.
    """
    attempts = [attempt for attempt in map(read, record.attempts) if attempt is not None]
    if not attempts:
        return None
    merged = {key: value for attempt in attempts for key, value in attempt.items()}
    result = dict(merged if persists else attempts[-1])
    for key in merged:
        values = {_json(attempt[key]): attempt[key] for attempt in attempts if key in attempt}
        values.pop(_json(result.get(key, ABSENT)), None)
        if values:
            name, field = key
            result[name, f"{field}, {EARLIER}" if field else EARLIER] = list(values.values())
    return result


def _code(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    changes = list(_over_attempts("code", facts.code, a, b))
    in_a, in_b = (_history(record, facts.code, persists=False) or {} for record in (a, b))
    edited = {c.name for c in changes if c.field == "sha256" and c.change == "changed"}
    for change in changes:
        name, detail = change.name, None
        try:
            if change.field == "sha256" and name in edited:
                detail = patches.unified(name, _text(a, change.a), name, _text(b, change.b))
            elif (name, change.field, change.change) == ("entry", None, "changed"):
                old = _text(a, in_a.get((change.a, "sha256"), ABSENT))
                new = _text(b, in_b.get((change.b, "sha256"), ABSENT))
                detail = patches.unified(change.a, old, change.b, new)
            elif (name, change.field) == ("uncommitted", None):
                same_base = in_a.get(("commit", None)) == in_b.get(("commit", None))
                if "not captured" not in (change.a, change.b):
                    old, new = _text(a, change.a), _text(b, change.b)
                    detail = patches.between_patches(old, new, same_base=same_base, without=edited)
        except OSError as error:
            detail = escape(f"The text cannot be shown: {error}\n")
        yield replace(change, detail=detail or None)


def _text(record: RunRecord, sha256: Any) -> str:
    if sha256 is ABSENT:
        return ""
    return find_object(record.paths.store, sha256).read_bytes().decode(errors="backslashreplace")


def _data(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    items_a, items_b = facts.inputs(a), facts.inputs(b)
    in_a, in_b = facts.data(items_a), facts.data(items_b)
    # The same bytes under another name are the same data.
    only_a, only_b = _unmatched_inputs(in_a, in_b), _unmatched_inputs(in_b, in_a)
    renamed = {name: only_a[digest] for digest, name in only_b.items() if digest in only_a}
    in_b = {(renamed.get(name, name), field): value for (name, field), value in in_b.items()}
    for change in _compare("data", in_a, in_b):
        old, new = _manifest(a, items_a, change.a), _manifest(b, items_b, change.b)
        detail = patches.unified(change.name, old, change.name, new) if old and new else None
        yield replace(change, detail=detail)


def _unmatched_inputs(inputs: Facts, others: Facts) -> dict[str | None, str]:
    """Return, by digest, the names of the inputs that `others` does not have."""
    return {
        _json(value): name
        for (name, field), value in inputs.items()
        if field == "sha256" and (name, field) not in others
    }


def _manifest(record: RunRecord, items: list[ArtifactEntry], sha256: Any) -> str | None:
    """Return a line for each file, if this is the digest of a directory whose files are known."""
    for content in (item.content for item in items):
        if content and content.sha256 == sha256 and content.n_files is not None:
            try:
                members = sorted(members_of(record.paths.store, content), key=lambda m: m.path)
            except StoreError:
                return None
            return "".join(f"{file.sha256[:12]}  {escape(file.path)}\n" for file in members)
    return None


def _models(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    for change in _over_attempts("model", facts.models, a, b, persists=True):
        if (change.field, change.change) == ("architecture", "changed"):
            detail = patches.unified(change.name, f"{change.a}\n", change.name, f"{change.b}\n")
            yield replace(change, detail=detail)
        else:
            yield change
