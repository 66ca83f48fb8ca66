"""The steps of a walk through a store's runs."""

import itertools
import json
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from provtrack._analysis.lineage.index import Index
from provtrack._analysis.lineage.record import ContentId, LineageRecord, Occurrence
from provtrack._analysis.lineage.result import Link, Node
from provtrack._format.events import Code
from provtrack._format.paths import RUN_ID
from provtrack._storage.run import RunRecord

T = TypeVar("T")
_MAX_PARAMS_SHOWN = 8
_encode = json.JSONEncoder(ensure_ascii=False).encode


class Upstream:
    """A file leads to the saves that made it, and a save to the inputs used before it."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def of_content(self, content: ContentId) -> list[Link]:
        return self._of_saves(self._index.producers(content), content)

    def _of_saves(self, producers: list[Occurrence], content: ContentId) -> list[Link]:
        saves = _grouped(producers, _same_save)
        # Files of a directory that came from different saves are no rivals for one another.
        rivals = _grouped(saves, lambda same: _share_of(same[0], content))
        links = []
        for each in rivals:
            is_ambiguous = _are_rivals([same[0] for same in each])
            links += [Link(self._save(same, content), is_ambiguous) for same in each]
        return links

    def of_run(self, run: LineageRecord, *, is_hop: bool = False) -> Node:
        def links() -> Iterator[Link]:
            yield from self._inputs(run.uses)
            parent = run.parent
            if parent and RUN_ID.fullmatch(parent) and self._index.store.run(parent).writers():
                yield Link(self.of_run(self._index.run(parent), is_hop=True))

        facts = _run_facts(run, len(run.launches))
        title = f"{'forked from' if is_hop else 'run'} {_named(run)}"
        return Node(run.id, "run", title, _run_notes(facts), facts, is_hop, next=links)

    def _save(self, same: list[Occurrence], wanted: ContentId) -> Node:
        save, run = same[0], same[0].run
        facts = _run_facts(run, save.attempt, save) | _file_facts(same)
        before = [use for use in run.uses if any(use.precedes(each) for each in same)]
        notes = _run_notes(facts)
        known = {use.identity for use in before}
        later = (use for use in run.uses if not any(each.precedes(use) for each in same))
        if unordered := {use.identity for use in later} - known:
            count = len(unordered)
            notes.append(f"not followed: {count} of other ranks' inputs, perhaps used after this")
        relation = "saved"
        if save.content and save.content.sha256 != wanted.sha256:
            relation = "saved within" if save.content.holds(wanted) else "in part saved"
        name = f"{'' if relation == 'saved within' else 'as '}{save.name}"
        title = f"{relation} {name} by {_named(run)}, {_when(facts)}"
        return Node(
            (save, relation), "save", title, notes, facts, True, next=lambda: self._inputs(before)
        )

    def _inputs(self, uses: list[Occurrence]) -> list[Link]:
        return [Link(self._input(same)) for same in _grouped(uses, lambda use: use.identity)]

    def _input(self, same: list[Occurrence]) -> Node:
        use = same[0]
        others = sorted({each.name for each in same} - {use.name})
        facts, content = _file_facts([use]), use.content
        title, makers = _file_title(facts), self._index.producers(content, use) if content else []
        if content is None:
            title += "  (described only)"
        elif not makers:
            title += "  (made by no run here)"
        return Node(
            use,
            "input",
            title,
            [f"also used as {', '.join(others[:5])}"] if others else [],
            facts,
            next=lambda: self._of_saves(makers, content) if content else [],
        )


class Downstream:
    """A file leads to the runs that used it, and a use to the saves that came after it."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def of_uses(self, uses: list[Occurrence], save: Occurrence | None = None) -> list[Link]:
        links = []
        for same in _grouped(uses, lambda use: (use.run.id, use.identity)):
            rivals: list[Occurrence] = []
            if save is not None and (content := same[0].content):
                share = _share_of(save, content)
                producers = self._index.producers(content, same[0])
                rivals = [each for each in producers if _share_of(each, content) == share]
            links.append(Link(self._use(same), _are_rivals(rivals)))
        return links

    def of_source(self, sha256: str) -> list[Link]:
        """The runs that captured a source file with this digest."""
        index = self._index
        return [
            Link(self.of_run(index.run(run_id), "source code of"))
            for run_id in index.mentions.of_digests([sha256])
            if any(sha256 in c.files.values() for c in RunRecord(index.store.run(run_id)).of(Code))
        ]

    def of_run(self, run: LineageRecord, relation: str = "run") -> Node:
        def links() -> Iterator[Link]:
            yield from self._outputs(run.saves)
            for fork in map(self._index.run, self._index.mentions.of_parent(run.id)):
                if fork.parent == run.id:
                    yield Link(self.of_run(fork, "forked into"))

        facts = _run_facts(run, len(run.launches))
        title = f"{relation} {_named(run)}"
        return Node(run.id, "run", title, [], facts, relation != "run", next=links)

    def _use(self, same: list[Occurrence]) -> Node:
        use, run = same[0], same[0].run
        facts = _run_facts(run, use.attempt) | _file_facts(same)
        after = [save for save in run.saves if any(each.precedes(save) for each in same)]
        earlier = [save for save in run.saves if all(save.precedes(each) for each in same)]
        notes = []
        if unordered := len(run.saves) - len(after) - len(earlier):
            notes.append(f"not followed: {unordered} of other ranks' saves, perhaps made before")
        title = f"used as {use.name} by {_named(run)}"
        return Node(
            tuple(same), "use", title, notes, facts, True, next=lambda: self._outputs(after)
        )

    def _outputs(self, saves: list[Occurrence]) -> list[Link]:
        return [Link(self._output(same)) for same in _grouped(saves, _same_save)]

    def _output(self, same: list[Occurrence]) -> Node:
        save = same[0]
        facts = {"run_id": save.run.id, **_file_facts(same)}

        def links() -> list[Link]:
            content = save.content
            return self.of_uses(self._index.consumers(content, save), save) if content else []

        title = f"{_file_title(facts)}, {_when(facts)}"
        return Node(save, "save", title, [], facts, alike=facts["name"], next=links)


def _grouped(items: list[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    if len(items) == 1:
        return [items]
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _same_save(save: Occurrence) -> Hashable:
    """Ranks that each logged the same bytes at one step made one save."""
    return save.run.id, save.attempt, save.name, save.step, save.identity


def _are_rivals(saves: list[Occurrence]) -> bool:
    """One step's bytes under two names, such as `last.ckpt` and the epoch's, have one origin."""
    origins = {(s.run.id, s.attempt, s.name if s.step is None else s.step) for s in saves}
    return len(origins) > 1


def _share_of(save: Occurrence, content: ContentId) -> frozenset[str]:
    return content.files & save.content.files if save.content else frozenset()


def _run_facts(run: LineageRecord, attempt: int, save: Occurrence | None = None) -> dict[str, Any]:
    launch = run.launches[attempt - 1] if attempt else None
    return {
        "run_id": run.id,
        "run_name": run.name,
        "status": run.status,
        "parent": run.parent,
        "params": run.params(attempt, save),
        "command": launch.command if launch else [],
        "commit": launch and launch.commit,
        "dirty": launch and launch.is_dirty,
        "diff_sha256": launch and launch.diff_sha256,
    }


def _file_facts(same: list[Occurrence]) -> dict[str, Any]:
    first, ranks = same[0], sorted({rank for each in same for rank in each.ranks})
    return {
        "name": first.name,
        "kind": first.kind,
        "sha256": first.sha256,
        "size_bytes": first.size_bytes,
        "n_files": first.n_files,
        "path": first.path,
        "step": first.step,
        "rank": ranks[0],
        "ranks": ranks,
        "attempt": first.attempt,
        "rewound": first.is_rewound,
    }


def _named(run: LineageRecord) -> str:
    return f"{run.name} ({run.id}{'' if run.status == 'finished' else f', {run.status}'})"


def _file_title(facts: dict[str, Any]) -> str:
    kind = "" if facts["kind"] == "file" else f"{facts['kind']} "
    identity = facts["sha256"][:12] if facts["sha256"] else facts["path"] or ""
    return f"{kind}{facts['name']}  {identity}".rstrip()


def _when(facts: dict[str, Any]) -> str:
    ranks = facts["ranks"]
    parts = [
        "" if facts["step"] is None else f"step {facts['step']}",
        f"rank {ranks[0]}" if len(ranks) == 1 else f"{len(ranks)} ranks",
        f"attempt {facts['attempt']}" if facts["attempt"] > 1 else "",
        "later rewound" if facts["rewound"] else "",
    ]
    return ", ".join(filter(None, parts))


def _run_notes(facts: dict[str, Any]) -> list[str]:
    notes = []
    if params := facts["params"]:
        shown = itertools.islice(params.items(), _MAX_PARAMS_SHOWN)
        pairs = [f"{name}={_as_json(value)[:40]}" for name, value in shown]
        more = f" and {len(params) - len(pairs)} more" * (len(params) > len(pairs))
        notes.append(f"params  {' '.join(pairs)}{more}")
    if facts["commit"]:
        diff = f", diff {facts['diff_sha256'][:12]}" if facts["diff_sha256"] else ""
        changes = f" with uncommitted changes{diff}" if facts["dirty"] else ""
        notes.append(f"commit  {facts['commit'][:12]}{changes}")
    if facts["parent"]:
        notes.append(f"parent  {facts['parent']}")
    return notes


def _as_json(value: object) -> str:
    """The encoder takes ten times as long as `repr` to say the same of a number."""
    is_plain = type(value) is int or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain else _encode(value)
