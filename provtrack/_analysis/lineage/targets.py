"""Finds what `why` or `impact` was asked about, and starts the walk there."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from provtrack._analysis.lineage.digest_index import MIN_DIGITS
from provtrack._analysis.lineage.record import ContentId, Occurrence, content_id_of
from provtrack._analysis.lineage.runs import ContentIndex, Downstream, Upstream
from provtrack._analysis.lineage.walk import Direction, Link, Node, Walk
from provtrack._errors import BadTypeError, NotFoundError, short_repr
from provtrack._format.events import Content, Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape
from provtrack._probes.tree import existing_path, list_tree
from provtrack._storage.aliased_files import aliased_save, is_alias
from provtrack._storage.aliases import read_alias
from provtrack._storage.catalog.lookup import AmbiguousRunError, find_run
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.objects import file_digest

_DIGEST = re.compile(rf"(?:sha256[:-])?([0-9a-f]{{{MIN_DIGITS},64}})")


class Recorded(NamedTuple):
    """A file as the record knows it. Tracing it reads nothing outside the store."""

    name: str
    sha256: str | None
    location: str | None


class Walker:
    """Walks a store as it is now. The walks share what they read of it."""

    def __init__(self, store: StorePaths) -> None:
        self._index = ContentIndex(store)

    @gc_paused()
    def walk(
        self, questions: Iterable[tuple[object, Direction]], depth: int | None = None
    ) -> list[Walk]:
        """Walk from each target in its direction."""
        walks = [Walk(_root(self._index, target, way), way, depth) for target, way in questions]
        self._index.records.save()
        return walks


@gc_paused()
def walk_store(
    store: StorePaths, questions: Iterable[tuple[object, Direction]], depth: int | None = None
) -> list[Walk]:
    return Walker(store).walk(questions, depth)


def _root(index: ContentIndex, target: object, direction: Direction) -> Node:
    """Take the target as a run object, a path, a run's reference, a digest or a past location."""
    if isinstance(target, Recorded):
        name, sha256, location = target
        if sha256 is not None:
            return _file_root(index, name, _recorded_content(index, sha256), direction, location)
        location = location or name
        return _location_root(index, name, location, index.at_path(location), direction)
    run_id = getattr(target, "id", None)
    if isinstance(run_id, str):
        return _run_root(index, run_id, direction)
    if not isinstance(target, str | os.PathLike):
        raise BadTypeError(f"Cannot trace {short_repr(target)}. Pass a path, a digest or a run.")
    text, file = os.fspath(target), None
    if is_alias(target):
        with contextlib.suppress(NotFoundError):  # a run may have such a name, as it always could
            if not read_alias(index.store, text[1:]).moves:
                return _run_root(index, text, direction)
        return _alias_root(index, text, direction)
    if os.path.exists(text):
        path = existing_path(text)
        file = _file_root(index, text, _hash(index.store, path), direction, escape(str(path)))
        # A folder that happens to have a run's name, and that no run recorded, means the run.
        if file.facts["known"] or not (isinstance(target, str) and path.is_dir()):
            return file
    # A whole digest is tried first, which saves reading every run's name.
    if len(text) == 64 and text in index.candidates.digests(text):
        return _file_root(index, "content", _recorded_content(index, text), direction, None)
    try:
        return _run_root(index, text, direction)
    except NotFoundError as error:
        if file is not None:
            return file
        if isinstance(error, AmbiguousRunError):
            raise
        no_run = error
    match = _DIGEST.fullmatch(text.lower())
    if match:
        digests = index.candidates.digests(match[1])
        if len(digests) > 1:
            raise NotFoundError(f"{text!r} starts the digests {digests[:5]}. Give more digits.")
        if digests or len(match[1]) == 64:
            digest = digests[0] if digests else match[1]
            return _file_root(index, "content", _recorded_content(index, digest), direction, None)
    # A file that has gone, or a URL: all that is known is what was recorded there.
    location = escape(text if "://" in text else os.path.abspath(text))
    recorded = index.at_path(location)
    if recorded or _has_gap_at(index, location):
        return _location_root(index, text, location, recorded, direction)
    raise NotFoundError(
        f"{short_repr(text)} is no file, nor 8 or more digits of a recorded digest. {no_run}"
    )


def _alias_root(index: ContentIndex, name: str, direction: Direction) -> Node:
    record, save = aliased_save(index.store, name)
    if save.content is None:
        raise NotFoundError(f"{name} is still being hashed. Trace its run, {record.paths.id}.")
    root = _file_root(index, name, content_id_of(index.store, save.content), direction, None)
    step = "" if save.event.step is None else f" at step {save.event.step}"
    root.notes.insert(0, f"It names {save.event.name}{step} of run {record.paths.id}.")
    return root


def _run_root(index: ContentIndex, ref: str, direction: Direction) -> Node:
    run = index.run(find_run(index.store, ref).id)
    if direction == "why":
        return Upstream(index).of_run(run)
    root = Downstream(index).of_run(run)
    if run.saves:
        index.gaps.add_possible_runs(root, "inputs", [], known=[run.id], any_file=True)
    return root


def _file_root(
    index: ContentIndex, name: str, content: ContentId, direction: Direction, path: str | None
) -> Node:
    upstream, downstream = Upstream(index).of_content(content), Downstream(index)
    here: list[Occurrence] = []
    users: list[Link] = []
    if direction == "impact" or not upstream:  # `why` needs its users only to explain a dead end
        here = index.at_path(path) if path else []
        users = downstream.of_uses([*index.consumers(content), *_described_uses(here)])
        users += downstream.of_source(content.sha256) if content.files else []
    is_known = bool(upstream or users) or (path is not None and _has_gap_at(index, path))
    facts = {"name": escape(name), "sha256": content.sha256, "known": is_known}
    links = upstream if direction == "why" else users
    root = Node(None, "target", f"{escape(name)}  {content.sha256[:12]}", [], facts)
    root.expand = lambda: links
    if content.files:
        # It may be a copy of the file that a gap names.
        same = (n.facts for n, *_ in (*upstream, *users) if n.facts.get("sha256") == content.sha256)
        _add_possible_runs(index, root, links, [path, *(f["path"] for f in same)], direction)

    if not content.files:
        root.notes.append("It is empty, and empty files link nothing.")
    elif not upstream and not users:
        verbs = "is known to have saved" if root.possible_runs else "saved"
        root.notes.append(f"No run in {index.store} {verbs} or used these bytes.")
        for other in [item for item in here if item.content][-1:]:
            root.notes.append(
                f"Run {other.run.id} recorded other bytes at this path: it has changed since."
            )
    elif direction == "why" and not upstream:
        verbs = "is known to have made" if root.possible_runs else "made"
        root.notes.append(f"No run here {verbs} it. Runs have used it: see `provtrack impact`.")
    elif direction == "impact" and not users:
        verbs = "is known to have" if root.possible_runs else "has"
        root.notes.append(f"No run here {verbs} used it.")
    return root


def _location_root(
    index: ContentIndex, name: str, location: str, recorded: list[Occurrence], direction: Direction
) -> Node:
    contents = dict.fromkeys(item.content for item in recorded if item.content)
    if direction == "why":
        links: list[Link] = [link for c in contents for link in Upstream(index).of_content(c)]
    else:
        uses = [use for content in contents for use in index.consumers(content)]
        links = Downstream(index).of_uses([*uses, *_described_uses(recorded)])
    notes = ["Matched by where it was recorded, since there are no bytes here to match."]
    root = Node(None, "target", escape(name), notes, {"name": escape(name)}, expand=lambda: links)
    _add_possible_runs(index, root, links, [location], direction)
    return root


def _add_possible_runs(
    index: ContentIndex, root: Node, links: list[Link], paths: list[str | None], way: Direction
) -> None:
    """Name the runs that may have used the target, or made it if no run is known to have."""
    if way == "impact":
        known = [link.node.facts["run_id"] for link in links]
        index.gaps.add_possible_runs(
            root, "inputs", dict.fromkeys(paths), known=known, any_file=True
        )
    elif not links:
        index.gaps.add_possible_runs(root, "outputs", dict.fromkeys(paths), any_file=True)


def _has_gap_at(index: ContentIndex, path: str) -> bool:
    runs = map(index.run, index.candidates.of_field("path", path))
    return any(gap.path == path for run in runs for gap in run.gaps)


def _described_uses(recorded: list[Occurrence]) -> list[Occurrence]:
    """Keep the inputs that have no digest: URLs, and datasets too large to hash in time."""
    return [item for item in recorded if item.content is None and item in item.run.uses]


def _hash(store: StorePaths, path: Path) -> ContentId:
    tree = list_tree(path, os.path.realpath(store.root))
    members = [Member(path=name, sha256=file_digest(path / name)) for name in tree.files]
    if tree.is_directory:
        return content_id_of(store, directory_content(members))
    return content_id_of(store, Content(sha256=members[0].sha256, size_bytes=tree.size_bytes))


def _recorded_content(index: ContentIndex, digest: str) -> ContentId:
    """Find the content that has this digest, with its files if it is a directory."""
    for run in map(index.run, index.candidates.of_digests([digest])):
        for item in (*run.saves, *run.uses):
            if item.identity == digest and item.content:
                return item.content
    return content_id_of(index.store, Content(sha256=digest, size_bytes=0))
