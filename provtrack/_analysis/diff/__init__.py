"""What differs between two runs: the likeliest causes first, and their effects last."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from provtrack._analysis.diff import facts, patches
from provtrack._analysis.diff.facts import Facts
from provtrack._analysis.diff.texts import ONLY_SECRETS, Texts, aligned, between_inputs
from provtrack._errors import StoreError
from provtrack._format.text import escape
from provtrack._probes.redaction.files import is_config
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.objects import members_of
from provtrack._storage.run import Attempt, RunRecord

ABSENT: Any = object()
EARLIER = "earlier attempts"
_COLUMNS = ("section", "name", "field", "change", "a", "b", "detail")
_SAME_FILES = "Every source file that both runs captured is the same.\n"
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
    in_both = {name for name, field in in_a.keys() & in_b.keys() if field == "sha256"}
    same_base = in_a.get(("commit", None)) == in_b.get(("commit", None))
    texts = Texts(a), Texts(b)
    for change in changes:
        name = change.name
        digests = change.a, change.b
        if (name, change.field, change.change) == ("entry", None, "changed"):
            digests = in_a.get((change.a, "sha256"), ABSENT), in_b.get((change.b, "sha256"), ABSENT)
        elif (name, change.field) == ("uncommitted", None):
            if "not captured" in digests:
                yield change
                continue
        elif (name, change.field) == ("commit", None) and in_both and not edited:
            yield replace(change, detail=_SAME_FILES)
            continue
        elif change.field != "sha256" or name not in edited:
            yield change
            continue
        try:
            old, new = aligned(*map(_source, texts, digests))
            is_known = all(map(_is_real, texts, digests))
        except OSError as error:
            yield replace(change, detail=_cannot_be_shown(error))
            continue
        if change.field is None and name == "entry":
            detail = patches.unified(change.a, old, change.b, new)
        elif old == new and not is_known:
            continue  # the digests are those of two redactions of what may well be one file
        elif change.field is None:
            # A file that both runs captured is compared itself, whatever was committed of it.
            without = edited if same_base else in_both
            detail = patches.between_patches(old, new, same_base=same_base, without=without)
            if not (detail or same_base):
                continue
        else:
            detail = patches.unified(name, old, name, new) or ONLY_SECRETS.format(name)
        yield replace(change, detail=detail or None)


def _source(texts: Texts, sha256: Any) -> str:
    return "" if sha256 is ABSENT else texts.source(sha256)


def _is_real(texts: Texts, sha256: Any) -> bool:
    return sha256 is ABSENT or texts.is_real_digest(sha256)


def _cannot_be_shown(error: OSError) -> str:
    return escape(f"The text cannot be shown: {error}\n")


def _data(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    items_a, items_b = facts.inputs(a), facts.inputs(b)
    in_a, in_b = facts.data(items_a), facts.data(items_b)
    # The same bytes under another name are the same data.
    only_a, only_b = _unmatched_inputs(in_a, in_b), _unmatched_inputs(in_b, in_a)
    renamed = {name: only_a[digest] for digest, name in only_b.items() if digest in only_a}
    in_b = {(renamed.get(name, name), field): value for (name, field), value in in_b.items()}
    changes, texts = list(_compare("data", in_a, in_b)), (Texts(a), Texts(b))
    counterparts = _counterparts(changes, texts)
    for change in changes:
        old, new = _members(a, items_a, change.a), _members(b, items_b, change.b)
        try:
            if old and new:
                detail = _between_directories(change.name, old, new, texts)
            else:
                before = counterparts.get((change.name, change.field), change)
                detail = _between_files(before.name, before.a, change.name, change.b, texts)
        except OSError as error:
            detail = _cannot_be_shown(error)
        yield replace(change, detail=detail or None)


def _counterparts(
    changes: list[Difference], texts: tuple[Texts, Texts]
) -> dict[tuple[str, str | None], Difference]:
    """Pair a config that only B read with the one of its type that only A read, if there is one."""
    removed = [c for c in changes if c.change == "removed" and texts[0].is_kept(c.a)]
    added = [c for c in changes if c.change == "added" and texts[1].is_kept(c.b)]
    pairs = {}
    for change in added:
        suffix = PurePath(change.name).suffix
        alike = [c for c in (*removed, *added) if PurePath(c.name).suffix == suffix]
        if is_config(change.name) and [c.change for c in alike] == ["removed", "added"]:
            pairs[change.name, change.field] = alike[0]
    return pairs


def _between_files(name_a: str, a: Any, name_b: str, b: Any, texts: tuple[Texts, Texts]) -> str:
    if a == b or not (texts[0].is_kept(a) and texts[1].is_kept(b)):
        return ""
    return between_inputs(name_a, texts[0].input(a), name_b, texts[1].input(b))


def _between_directories(
    name: str, old: dict[str, str], new: dict[str, str], texts: tuple[Texts, Texts]
) -> str:
    """Show which files differ, and then how, for those whose texts were kept."""
    listings = ["".join(f"{files[path][:12]}  {path}\n" for path in files) for files in (old, new)]
    details = [patches.unified(name, listings[0], name, listings[1])]
    for path in filter(new.__contains__, old):
        member = f"{name}/{path}"
        details.append(_between_files(member, old[path], member, new[path], texts))
    return "".join(details)


def _unmatched_inputs(inputs: Facts, others: Facts) -> dict[str | None, str]:
    """Return, by digest, the names of the inputs that `others` does not have."""
    return {
        _json(value): name
        for (name, field), value in inputs.items()
        if field == "sha256" and (name, field) not in others
    }


def _members(record: RunRecord, items: list[ArtifactEntry], sha256: Any) -> dict[str, str] | None:
    """Return each file's digest, if this is the digest of a directory whose files are known."""
    for content in (item.content for item in items):
        if content and content.sha256 == sha256 and content.n_files is not None:
            try:
                members = sorted(members_of(record.paths.store, content), key=lambda m: m.path)
            except StoreError:
                return None
            return {escape(file.path): file.sha256 for file in members}
    return None


def _models(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    for change in _over_attempts("model", facts.models, a, b, persists=True):
        if (change.field, change.change) == ("architecture", "changed"):
            detail = patches.unified(change.name, f"{change.a}\n", change.name, f"{change.b}\n")
            yield replace(change, detail=detail)
        else:
            yield change
