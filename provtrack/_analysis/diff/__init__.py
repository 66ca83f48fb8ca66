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
    section: str
    name: str
    field: str | None
    a: Any
    b: Any
    detail: str | None = None

    @property
    def change(self) -> str:
        return "added" if self.a is ABSENT else "removed" if self.b is ABSENT else "changed"


def differences(a: RunRecord, b: RunRecord) -> list[Difference]:
    return [
        *_over_attempts("params", facts.params, a, b, carried=True),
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


def as_table(found: list[Difference]) -> pa.Table:
    """`a` and `b` are JSON, so that they keep their types; null where a run has no such thing."""
    rows = [
        {name: getattr(each, name) for name in _COLUMNS} | {"a": _json(each.a), "b": _json(each.b)}
        for each in found
    ]
    return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in _COLUMNS))


def _json(value: Any) -> str | None:
    """Equal only for values of equal types, and equal for two NaNs."""
    return None if value is ABSENT else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _compare(section: str, a: Facts, b: Facts) -> Iterator[Difference]:
    order = {name: n for n, name in enumerate(dict.fromkeys(name for name, _ in a | b))}
    for key in sorted(a | b, key=lambda key: order[key[0]]):
        in_a, in_b = a.get(key, ABSENT), b.get(key, ABSENT)
        if _json(in_a) != _json(in_b):
            yield Difference(section, *key, in_a, in_b)


def _over_attempts(
    section: str, read: _Reader, a: RunRecord, b: RunRecord, *, carried: bool = False
) -> Iterator[Difference]:
    in_a, in_b = _history(a, read, carried), _history(b, read, carried)
    if in_a is not None and in_b is not None:
        yield from _compare(section, in_a, in_b)
    elif in_a is not None or in_b is not None:
        # A run that was killed early may have captured nothing, which is not to have had nothing.
        yield Difference(section, "captured", None, in_a is not None, in_b is not None)


def _history(record: RunRecord, read: _Reader, carried: bool) -> Facts | None:
    """The latest attempt's facts, and the values that they had before, where those were others.

    With `carried`, a fact holds until a later attempt replaces it.
    """
    attempts = [found for attempt in record.attempts if (found := read(attempt)) is not None]
    if not attempts:
        return None
    merged = {key: value for found in attempts for key, value in found.items()}
    result = dict(merged if carried else attempts[-1])
    for name, field in merged:
        values = {_json(v): v for v in (each.get((name, field), ABSENT) for each in attempts)}
        now = _json(result.get((name, field), ABSENT))
        if earlier := [value for text, value in values.items() if text not in (None, now)]:
            result[name, f"{field}, {EARLIER}" if field else EARLIER] = earlier
    return result


def _code(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    found = list(_over_attempts("code", facts.code, a, b))
    in_a, in_b = (_history(record, facts.code, False) or {} for record in (a, b))
    shown = {each.name for each in found if each.field == "sha256" and each.change == "changed"}
    for each in found:
        detail = None
        try:
            if each.field == "sha256" and each.name in shown:
                detail = patches.unified(each.name, _text(a, each.a), each.name, _text(b, each.b))
            elif (each.name, each.field, each.change) == ("entry", None, "changed"):
                old = _text(a, in_a.get((each.a, "sha256"), ABSENT))
                new = _text(b, in_b.get((each.b, "sha256"), ABSENT))
                detail = patches.unified(each.a, old, each.b, new)
            elif (each.name, each.field) == ("uncommitted", None):
                same_base = in_a.get(("commit", None)) == in_b.get(("commit", None))
                if "not captured" not in (each.a, each.b):
                    detail = patches.between_patches(
                        _text(a, each.a), _text(b, each.b), same_base=same_base, without=shown
                    )
        except OSError as error:
            detail = escape(f"The text cannot be shown: {error}\n")
        yield replace(each, detail=detail or None)


def _text(record: RunRecord, sha256: Any) -> str:
    if sha256 is ABSENT:
        return ""
    return find_object(record.paths.store, sha256).read_bytes().decode(errors="backslashreplace")


def _data(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    items_a, items_b = facts.inputs(a), facts.inputs(b)
    in_a, in_b = facts.data(items_a), facts.data(items_b)
    # The same bytes under another name are the same data.
    only_a, only_b = (
        {_json(v): key[0] for key, v in own.items() if key[1] == "sha256" and key not in other}
        for own, other in ((in_a, in_b), (in_b, in_a))
    )
    renamed = {name: only_a[digest] for digest, name in only_b.items() if digest in only_a}
    in_b = {(renamed.get(name, name), field): value for (name, field), value in in_b.items()}
    for each in _compare("data", in_a, in_b):
        old, new = _manifest(a, items_a, each.a), _manifest(b, items_b, each.b)
        detail = patches.unified(each.name, old, each.name, new) if old and new else None
        yield replace(each, detail=detail)


def _manifest(record: RunRecord, items: list[ArtifactEntry], sha256: Any) -> str | None:
    """A line for each file, if this is the digest of a directory whose files are known."""
    for content in (item.content for item in items):
        if content and content.sha256 == sha256 and content.n_files is not None:
            try:
                members = sorted(members_of(record.paths.store, content), key=lambda m: m.path)
            except StoreError:
                return None
            return "".join(f"{each.sha256[:12]}  {escape(each.path)}\n" for each in members)
    return None


def _models(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    for each in _over_attempts("model", facts.models, a, b, carried=True):
        if (each.field, each.change) == ("architecture", "changed"):
            detail = patches.unified(each.name, f"{each.a}\n", each.name, f"{each.b}\n")
            yield replace(each, detail=detail)
        else:
            yield each
