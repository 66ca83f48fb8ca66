"""The names of prov4ml's series, and the conversion of its contexts to provtrack's."""

import re
from typing import NamedTuple, Self

# The drop-in for prov4ml has the same contexts, so that old runs and new ones compare.
_CONTEXTS = {
    "TRAINING": "train",
    "VALIDATION": "validation",
    "EVALUATION": "test",
    "TESTING": "test",
    "DATASETS": "datasets",
    "MODELS": "models",
}
# What is logged with no context gets the run's name as one: `<experiment>_GR<rank>_<run id>`.
_RUN_NAME = re.compile(r".+_GR[0-9]+_.+")
_ENUM_CONTEXT = r"Contexts?\.[A-Z0-9_]*[A-Z0-9]"


class Label(NamedTuple):
    """The three names by which prov4ml knows a series."""

    key: str
    context: str | None
    source: str | None

    @classmethod
    def of(cls, key: object, context: object = None, source: object = None) -> Self:
        rest = (None if name in (None, "None", "") else str(name) for name in (context, source))
        return cls(str(key), *rest)

    @classmethod
    def of_entity(cls, name: str) -> Self:
        """Parse `<key>_<context>`, as version 1 names a series in its document."""
        match = re.fullmatch(rf"(.+)_({_ENUM_CONTEXT})(?:_(.+))?", name)
        return cls.of(*match.groups()) if match else cls.of(name)

    @classmethod
    def of_stem(cls, stem: str, experiment: str) -> tuple[Self, bool]:
        """Parse `<key>_<context>[_<source>]`, and say whether it can be read in only one way.

        Any of the three may have underscores. Failing a known context, only the key is taken to.
        """
        for context in (
            _ENUM_CONTEXT,
            rf"{re.escape(experiment)}_GR[0-9]+_[^_]+",
            r"[^_]+_GR[0-9]+_[^_]+",
        ):
            match = re.fullmatch(rf"(.+)_({context})(?:_(.+))?", stem)
            if match:
                return cls.of(*match.groups()), True
        match = re.fullmatch(rf"(.+)_({'|'.join(_CONTEXTS)})_(.+)", stem, re.IGNORECASE)
        if match:
            return cls.of(*match.groups()), True
        return cls.of(*stem.rsplit("_", 2)), stem.count("_") <= 2


def as_context(given: str | None) -> str | None:
    if given is None or _RUN_NAME.fullmatch(given):
        return None
    name = re.sub(r"^Contexts?\.", "", given)
    return _CONTEXTS.get(name.upper(), name)
