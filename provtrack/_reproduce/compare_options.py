"""Which differences leave a verdict as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from provtrack._reproduce.timings import is_timing


@dataclass(frozen=True)
class CompareOptions:
    """The user's patterns, each of which may name series and outputs."""

    ignore: Sequence[str]
    compare: Sequence[str]

    def ignores(self, name: str) -> bool:
        return _is_named(name, self.ignore)

    def insists_on(self, name: str) -> bool:
        return _is_named(name, self.compare)

    def is_timing(self, name: str) -> bool:
        return is_timing(name) and not self.insists_on(name)


def _is_named(name: str, patterns: Sequence[str]) -> bool:
    return any(name == p or fnmatchcase(name, p) or fnmatchcase(name, f"*/{p}") for p in patterns)
