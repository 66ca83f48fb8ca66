"""Unified diffs: of two texts, and of two sets of uncommitted changes."""

import difflib
import re
from collections.abc import Collection, Iterator

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? ")
_UNSEEN = "\0"  # It starts the placeholder for a line that neither patch shows.
_OWN_CHANGES = (
    "Uncommitted in {side}: {name}. Whether the commit of {other} has this change is not on "
    "record.\n"
)


def unified(name_a: str, a: str, name_b: str, b: str) -> str:
    return "".join(_unified(name_a, _lines(a), name_b, _lines(b)))


def between_patches(a: str, b: str, *, same_base: bool, without: Collection[str]) -> str:
    """Show how two outputs of `git diff` differ, leaving out the files named in `without`.

    Patches to one commit give the diff from A's working tree to B's. Of patches to two commits,
    that diff is not known, so each is shown as it is.
    """
    files_a, files_b, result = _by_file(a), _by_file(b), []
    for name in sorted({*files_a, *files_b}.difference(without)):
        patch_a, patch_b = files_a.get(name, []), files_b.get(name, [])
        if patch_a == patch_b:
            continue
        if same_base:
            edits = [*_edits(patch_a), *_edits(patch_b)]
            base = {number: text for number, mark, text in edits if mark != "+"}
            lines = _unified(name, _applied(base, patch_a), name, _applied(base, patch_b))
            shown = [line for line in lines if not line.startswith(_UNSEEN, 1)]
            result += shown or [f"{name} differs in its mode or in binary content\n"]
            continue
        for side, other, patch in (("A", "B", patch_a), ("B", "A", patch_b)):
            if patch:
                result.append(_OWN_CHANGES.format(side=side, other=other, name=name))
                result += patch
    return "".join(result)


def _lines(text: str) -> list[str]:
    # `splitlines` would also break at form feeds, and hide a change of line ends.
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _unified(name_a: str, a: list[str], name_b: str, b: list[str]) -> Iterator[str]:
    for line in difflib.unified_diff(a, b, f"a/{name_a}", f"b/{name_b}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _by_file(patch: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    current: list[str] = []
    for line in _lines(patch):
        if line.startswith("diff --git "):
            # The line names the file twice, and a name may hold spaces.
            both = line.removeprefix("diff --git ").rstrip("\n")
            current = files.setdefault(both[: len(both) // 2].strip('"').removeprefix("a/"), [])
        elif not line.startswith("index "):
            current.append(line)
    return files


def _edits(patch: list[str]) -> Iterator[tuple[int, str, str]]:
    """For each line of the hunks, yield the base line that it is or precedes, its mark and text."""
    number = None
    for line in patch:
        hunk = _HUNK.match(line)
        if hunk:
            number = int(hunk[1])
            if hunk[2] == "0":  # A hunk that only adds gives the line before it.
                number += 1
        elif number is not None and line[0] in " +-":
            yield number, line[0], line[1:]
            if line[0] != "+":
                number += 1


def _applied(base: dict[int, str], patch: list[str]) -> list[str]:
    """Return the patched file, with a placeholder for each line that neither patch shows."""
    added: dict[int, list[str]] = {}
    removed = set()
    for number, mark, text in _edits(patch):
        if mark == "+":
            added.setdefault(number, []).append(text)
        elif mark == "-":
            removed.add(number)
    lines, last = [], max(base, default=0)
    for number in range(1, last + 2):
        lines += added.get(number, [])
        if number <= last and number not in removed:
            lines.append(base.get(number, f"{_UNSEEN}{number}\n"))
    return lines
