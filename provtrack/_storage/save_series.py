"""Tells from their names which saves replace one another."""

import re
from collections.abc import Iterable

from provtrack._format.events import Artifact

_NUMBER = re.compile(
    r"(?P<word>[A-Za-z]*)(?P<joint>[-_=. ]?)"
    r"(?P<number>[0-9]+-of-[0-9]+|(?:(?<==)-)?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)"
)
# After these a number counts progress, even with nothing between the two.
_PROGRESS = re.compile(
    r"[a-z]?|(epoch|ep|step|iter(ation)?|it|update|batch|ckpt|checkpoint|snapshot|model|weight"
    r"|loss|acc)s?"
)
# After these it says which one of several things is meant.
_IDENTITY = re.compile(
    r"k?fold|cv|seed|rank|shard|part|split|trial|run|version|task|client|worker|layer|stage|expert"
    r"|member|agent|lr|resnet|vgg|gpt|llama"
)


def series_name(event: Artifact) -> str:
    """Return what saves that replace one another share: their path or name, with `#` for counts.

    The path is used where the name is only its end, since `best/model.pt` does not replace
    `step-9/model.pt`. In doubt a number stays, which parts two saves and so keeps both.
    """
    path = event.path or ""
    is_named_by_path = path.replace("\\", "/").endswith("/" + event.name.replace("\\", "/"))
    label = path if is_named_by_path and not event.shard else event.name
    return _NUMBER.sub(_without_count, label)


def _without_count(match: re.Match[str]) -> str:
    word = match["word"].lower()
    if _IDENTITY.fullmatch(word) or "-of-" in match["number"]:
        return match[0]
    is_count = match["joint"] or _PROGRESS.fullmatch(word)
    return f"{match['word']}{match['joint']}#" if is_count else match[0]


def shared_name(names: Iterable[str]) -> str:
    """Return one name for the saves of a series, for people to read."""
    *others, last = dict.fromkeys(names)
    return _NUMBER.sub(r"\g<word>\g<joint>#", last) if others else last
