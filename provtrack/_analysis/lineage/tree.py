"""Writes a walk as a tree of text."""

from collections.abc import Iterator

from provtrack._analysis.lineage.folding import Traits, group_alike
from provtrack._analysis.lineage.walk import Walk

# Deeper than this the tree is not indented further, or a long chain would print as a triangle.
_MAX_INDENTS = 12
_MAX_ALIKE = 3

# A node's number, or the text of a note that stands for several; and whether it is ambiguous.
_Child = tuple[int | str, bool]
# The branches, the text after them, and its kind: a node's, "note" or "gap".
Line = tuple[str, str, str]


def tree_lines(walk: Walk) -> Iterator[Line]:
    """Yield the lines, depth first. A node that is reached again is not expanded again."""
    shown: set[int] = set()
    stack: list[tuple[int | str, bool, str, str]] = [(0, False, "", "")]
    while stack:
        number, ambiguous, branches, indent = stack.pop()
        if isinstance(number, str):
            yield branches, number, "note"
            continue
        node = walk.nodes[number]
        title = f"{node.title}  [ambiguous]" if ambiguous else node.title
        if number in shown and (walk.links[number] or node.notes or node.cautions):
            yield branches, f"{title}  (see above)", node.kind
            continue
        yield branches, title, node.kind
        shown.add(number)
        children = _children(walk, number)
        margin = indent + ("│  " if children else "   ")
        for note in node.notes:
            yield margin, note, "note"
        for caution in node.cautions:
            yield margin, caution, "gap"
        if len(indent) > 3 * _MAX_INDENTS:
            indent = "⋮  " + indent[6:]
        elbow, below = "└─ ", "   "
        for child, ambiguous in reversed(children):
            stack.append((child, ambiguous, indent + elbow, indent + below))
            elbow, below = "├─ ", "│  "


def _children(walk: Walk, number: int) -> list[_Child]:
    """List a node's children. Of many saves of one name that led nowhere, two are shown."""

    def traits(link: tuple[int, bool]) -> Traits:
        child, _ = link
        node = walk.nodes[child]
        is_leaf = not walk.links[child] and child not in walk.truncated and not node.cautions
        if is_leaf and node.kind == "save" and walk.direction == "impact":
            return Traits(node.facts["name"])
        return Traits(own_group=link)

    links = [(child, ambiguous) for child, ambiguous, _ in walk.links[number]]
    children: list[_Child] = []
    for group in group_alike(links, traits) if len(links) > 1 else [links]:
        if len(group) > _MAX_ALIKE:
            children += [group[0], (f"and {len(group) - 2:,} more like these", False), group[-1]]
        else:
            children += group
    if number in walk.truncated:
        children.append(("more, past the depth that was asked for", False))
    return children
