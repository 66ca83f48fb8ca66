"""The steps of a walk through a store's runs."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from provtrack._format.events import Code, Params
from provtrack._format.paths import RUN_ID
from provtrack._format.text import from_json_value
from provtrack._graph.lineage.index import Bytes, Index, IndexedRun, Occurrence
from provtrack._graph.lineage.result import Link, Node

_MOST_PARAMS_SHOWN = 8


class Upstream:
    """A file leads to the saves that made it, and a save to the inputs used before it."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def of_content(self, content: Bytes, use: Occurrence | None = None) -> list[Link]:
        saves = _grouped(self._index.producers(content, use), _same_save)
        # Files of a directory that came from different saves are no rivals for one another.
        rivals = _grouped(saves, lambda same: _share_of(same[0], content))
        return [Link(self._save(same, content), len(each) > 1) for each in rivals for same in each]

    def of_run(self, run: IndexedRun, *, is_hop: bool = False) -> Node:
        def links() -> Iterator[Link]:
            yield from self._inputs(run.uses)
            parent = run.record.first("parent")
            if parent and RUN_ID.fullmatch(parent) and self._index.store.run(parent).writers():
                yield Link(self.of_run(self._index.run(parent), is_hop=True))

        facts = _run_facts(run, len(run.record.attempts))
        title = f"{'forked from' if is_hop else 'run'} {_named(run)}"
        return Node(run.id, "run", title, _run_notes(facts), facts, is_hop, next=links)

    def _save(self, same: list[Occurrence], wanted: Bytes) -> Node:
        save, run = same[0], same[0].run
        facts = _run_facts(run, save.item.attempt) | _file_facts(same)
        part = save.item.parts[0]  # its own process may have had other params at the time
        for event in run.record.writers[part.writer].of(Params):
            if event.seq < part.event.seq:
                facts["params"] |= {k: from_json_value(v) for k, v in event.values.items()}
        before = [use for use in run.uses if any(use.precedes(each) for each in same)]
        notes = _run_notes(facts)
        known = {use.identity for use in before}
        later = (use for use in run.uses if not any(each.precedes(use) for each in same))
        if unordered := {use.identity for use in later} - known:
            notes.append(f"not followed: {len(unordered)} of other ranks' inputs, in unknown order")
        relation = "saved"
        if save.content and save.content.sha256 != wanted.sha256:
            relation = "saved within" if save.content.holds(wanted) else "in part saved"
        name = f"{'' if relation == 'saved within' else 'as '}{save.item.event.name}"
        title = f"{relation} {name} by {_named(run)}, {_when(facts)}"
        return Node(
            (save, relation), "save", title, notes, facts, True, next=lambda: self._inputs(before)
        )

    def _inputs(self, uses: list[Occurrence]) -> list[Link]:
        return [Link(self._input(same)) for same in _grouped(uses, lambda use: use.identity)]

    def _input(self, same: list[Occurrence]) -> Node:
        use = same[0]
        others = sorted({each.item.event.name for each in same} - {use.item.event.name})
        facts, content = _file_facts([use]), use.content
        title = _file_title(facts)
        if content is None:
            title += "  (described only)"
        elif not self._index.producers(content, use):
            title += "  (made by no run here)"
        return Node(
            use,
            "input",
            title,
            [f"also used as {', '.join(others[:5])}"] if others else [],
            facts,
            next=lambda: self.of_content(content, use) if content else [],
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
            links.append(Link(self._use(same), len(_grouped(rivals, _same_save)) > 1))
        return links

    def of_source(self, sha256: str) -> list[Link]:
        """The runs that captured a source file with this digest."""
        runs = map(self._index.run, self._index.mentions.of_digests([sha256]))
        return [
            Link(self.of_run(run, "source code of"))
            for run in runs
            if any(sha256 in code.files.values() for code in run.record.of(Code))
        ]

    def of_run(self, run: IndexedRun, relation: str = "run") -> Node:
        def links() -> Iterator[Link]:
            yield from self._outputs(run.saves)
            for fork in map(self._index.run, self._index.mentions.of_parent(run.id)):
                if fork.record.first("parent") == run.id:
                    yield Link(self.of_run(fork, "forked into"))

        facts = _run_facts(run, len(run.record.attempts))
        title = f"{relation} {_named(run)}"
        return Node(run.id, "run", title, [], facts, relation != "run", next=links)

    def _use(self, same: list[Occurrence]) -> Node:
        use, run = same[0], same[0].run
        facts = _run_facts(run, use.item.attempt) | _file_facts(same)
        after = [save for save in run.saves if any(each.precedes(save) for each in same)]
        earlier = [save for save in run.saves if all(save.precedes(each) for each in same)]
        notes = []
        if unordered := len(run.saves) - len(after) - len(earlier):
            notes.append(f"not followed: {unordered} of other ranks' saves, in unknown order")
        title = f"used as {use.item.event.name} by {_named(run)}"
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


def _grouped(items: Iterable[Any], key: Any) -> list[list[Any]]:
    groups: dict[Hashable, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _same_save(save: Occurrence) -> Hashable:
    """Ranks that each logged the same bytes at one step made one save."""
    event = save.item.event
    return save.run.id, save.item.attempt, event.name, event.step, save.identity


def _share_of(save: Occurrence, content: Bytes) -> frozenset[str]:
    return content.files & save.content.files if save.content else frozenset()


def _run_facts(run: IndexedRun, attempt: int) -> dict[str, Any]:
    attempts = run.record.attempts[:attempt]
    git = next((code.git for each in attempts[-1:] for code in each.of(Code) if code.git), None)
    start = attempts[-1].start if attempts else None
    return {
        "run_id": run.id,
        "run_name": run.name,
        "status": run.record.status,
        "parent": run.record.first("parent"),
        "params": {k: from_json_value(v) for each in attempts for k, v in each.params.items()},
        "command": start.command if start else [],
        "commit": git and git.commit,
        "dirty": git and git.dirty,
        "diff_sha256": git and git.diff,
    }


def _file_facts(same: list[Occurrence]) -> dict[str, Any]:
    item, event = same[0].item, same[0].item.event
    ranks = sorted({part.writer.rank for each in same for part in each.item.parts})
    return {
        "name": event.name,
        "kind": event.kind,
        "sha256": item.content and item.content.sha256,
        "size_bytes": item.content and item.content.size_bytes,
        "path": item.path,
        "step": event.step,
        "rank": ranks[0],
        "ranks": ranks,
        "attempt": item.attempt,
        "rewound": not item.current,
    }


def _named(run: IndexedRun) -> str:
    status = run.record.status
    return f"{run.name} ({run.id}{'' if status == 'finished' else f', {status}'})"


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
        pairs = [
            f"{name}={json.dumps(value, ensure_ascii=False)[:40]}" for name, value in params.items()
        ]
        more = f" and {len(pairs) - _MOST_PARAMS_SHOWN} more" * (len(pairs) > _MOST_PARAMS_SHOWN)
        notes.append(f"params  {' '.join(pairs[:_MOST_PARAMS_SHOWN])}{more}")
    if facts["commit"]:
        diff = f", diff {facts['diff_sha256'][:12]}" if facts["diff_sha256"] else ""
        changes = f" with uncommitted changes{diff}" if facts["dirty"] else ""
        notes.append(f"commit  {facts['commit'][:12]}{changes}")
    if facts["parent"]:
        notes.append(f"parent  {facts['parent']}")
    return notes
