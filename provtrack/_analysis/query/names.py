"""Resolves what a user typed to a field, a param or a metric, for filters and columns alike."""

import re
from collections.abc import Sequence
from typing import cast

from provtrack._analysis.query.run_row import FIELDS, Family, Key, RunRow, all_names, list_choices
from provtrack._analysis.query.tokens import tokenize, unquote

FAMILIES: tuple[Family, ...] = ("params", "metrics")
_MAX_CANDIDATES = 10


def prefixed_key(text: str) -> Key | None:
    """Read `params.NAME` or `metrics.NAME`, whether or not any run has it."""
    match = re.fullmatch(r"(?is)(params|metrics)\.(.+)", text)
    return Key(cast(Family, match[1].lower()), unquote(match[2])) if match else None


def sql_key(text: str) -> Key | None:
    """Read a full name as SQL does: a field in any case, or a param or metric with its prefix."""
    tokens = tokenize(text)
    if [(token.kind, token.text) for token in tokens] != [("name", text)]:
        return None
    first, *rest = tokens[0].parts
    if rest and first.lower() in FAMILIES:
        return Key(cast(Family, first.lower()), ".".join(rest))
    return Key("field", first.lower()) if not rest and first.lower() in FIELDS else None


class Names:
    """The names that the runs of a store have."""

    def __init__(self, rows: Sequence[RunRow]) -> None:
        self.rows = rows
        self._has: dict[Key, bool] = {}
        self._all: dict[Family, list[str]] = {"field": list(FIELDS)}

    def has(self, key: Key) -> bool:
        """Tell whether any run has it. With no runs, nothing can be called a typo."""
        if key not in self._has:
            self._has[key] = not self.rows or any(row.has(key) for row in self.rows)
        return self._has[key]

    def of(self, family: Family) -> list[str]:
        if family not in self._all:
            self._all[family] = all_names(self.rows, family)
        return self._all[family]

    def candidates(self, text: str, *, prefer_param: bool = False) -> list[Key]:
        """Return what `text` may mean: one key, several if it is ambiguous, or none.

        A field or a full name comes first, then a param or metric of just that name, and last
        those whose names end in it after a `/` or a `.`.
        """
        name = unquote(text)
        prefixed = prefixed_key(name)
        for key in (prefixed, sql_key(text) if prefixed else None):
            if key and self.has(key):
                return [key]
        if name in FIELDS:
            return [Key("field", name)]
        if prefer_param and self.has(Key("params", name)):
            return [Key("params", name)]
        # Looking for a metric may mean reading points, which is spared where it is pointless.
        families = FAMILIES if self.rows and not prefixed else FAMILIES[:1]
        exact = [Key(family, name) for family in families if self.has(Key(family, name))]
        if exact:
            return exact
        field = "duration_s" if name == "duration" else name.lower()
        if field in FIELDS:
            return [Key("field", field)]
        endings = f"/{name}", f".{name}"
        return [
            Key(family, whole)
            for family in families
            for whole in self.of(family)
            if whole.endswith(endings)
        ]

    def explain(self, text: str, candidates: Sequence[Key]) -> tuple[str, str]:
        """Say what is wrong with a name that is ambiguous or unknown, and what to write instead."""
        if candidates:
            listed = ", ".join(map(as_sql, candidates[:_MAX_CANDIDATES]))
            more = " and others" if len(candidates) > _MAX_CANDIDATES else ""
            return f"`{text}` is ambiguous", f"Use one of {listed}{more}."
        key = sql_key(text) or prefixed_key(text)
        if key is None:
            return f"no field, param or metric is named `{text}`", self.choices(text)
        hint = list_choices(key.family, self.of(key.family), key.name)
        return f"no run has the {key.family.removesuffix('s')} {key.name!r}", hint

    def choices(self, text: str) -> str:
        """List the names that exist, those most like `text` first."""
        key = prefixed_key(text)
        typed = key.name if key else unquote(text)
        lists = [list_choices(family, self.of(family), typed) for family in FAMILIES]
        return " ".join([*lists, list_choices("fields", self.of("field"), typed)])


def as_sql(key: Key) -> str:
    """Spell a key in full, with quotes if it needs them."""
    if sql_key(str(key)) == key:
        return str(key)
    escaped = key.name.replace('"', '""')
    return f'{key.family}."{escaped}"'
