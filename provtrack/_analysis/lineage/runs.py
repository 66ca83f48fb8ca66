"""Links a store's saves and uses by their content, as the nodes of a walk."""

import json
import math
from collections.abc import Hashable, Iterator
from typing import Any

from provtrack._analysis.lineage.digest_index import DigestIndex
from provtrack._analysis.lineage.folding import group_by
from provtrack._analysis.lineage.gaps import GapFinder
from provtrack._analysis.lineage.leading_params import LeadingParams
from provtrack._analysis.lineage.record import ContentId, LineageRecord, Occurrence
from provtrack._analysis.lineage.record_cache import LineageRecordCache
from provtrack._analysis.lineage.walk import Link, Node
from provtrack._format.events import Code
from provtrack._format.paths import RUN_ID, StorePaths
from provtrack._storage.run import RunRecord

_MAX_PARAMS_SHOWN = 8
_MAX_LEADING_PARAMS_SHOWN = 16
_encode = json.JSONEncoder(ensure_ascii=False).encode


class ContentIndex:
    """Matches content across runs. It reads only the runs that may mention what is asked about."""

    def __init__(self, store: StorePaths) -> None:
        self.store = store
        self.candidates = DigestIndex(store)
        self.records = LineageRecordCache(store, self.candidates)
        self.run = self.records.of
        self.gaps = GapFinder(self.candidates.gaps, self.records)
        self.leading_params = LeadingParams(store, self.candidates)
        self._matches: dict[tuple[ContentId, bool], list[Occurrence]] = {}

    def producers(self, content: ContentId, use: Occurrence | None = None) -> list[Occurrence]:
        """Find saves of these bytes, else of a directory that holds them, else of their files."""
        saves = self._overlapping(content, saves=True)
        if use is not None:
            saves = [s for s in saves if s.run is not use.run or s.run.may_have_made(s, use)]
        if len(saves) > 1:
            saves = _without_reproductions(saves, use)
        known = [(save, save.content) for save in saves if save.content]
        return (
            [save for save, saved in known if saved.sha256 == content.sha256]
            or [save for save, saved in known if saved.holds(content)]
            or [save for save, saved in known if content.holds(saved)]
        )

    def consumers(self, content: ContentId, save: Occurrence | None = None) -> list[Occurrence]:
        """Find uses of these bytes, of some of them, or of a directory that holds them."""
        return [
            use
            for use in self._overlapping(content, saves=False)
            if use.content and (save is None or save in self.producers(use.content, use))
        ]

    def at_path(self, path: str) -> list[Occurrence]:
        """Find whatever was recorded at this path or URL, with any content or none."""
        runs = map(self.run, self.candidates.of_field("path", path))
        return [o for run in runs for o in (*run.saves, *run.uses) if o.path == path]

    def _overlapping(self, content: ContentId, *, saves: bool) -> list[Occurrence]:
        if (content, saves) not in self._matches:
            digests = {content.sha256, *content.files} if content.files else set()
            self._matches[content, saves] = [
                occurrence
                for run in map(self.run, self.candidates.of_digests(digests))
                for occurrence in (run.saves if saves else run.uses)
                if (other := occurrence.content)  # bound once, since a long walk comes here often
                and (other.sha256 == content.sha256 or other.holds(content) or content.holds(other))
            ]
        return self._matches[content, saves]


def _without_reproductions(saves: list[Occurrence], use: Occurrence | None) -> list[Occurrence]:
    """Drop what a reproduction made again: only it could read that, in its scratch folder."""
    made = {save.identity for save in saves if not save.run.is_reproduction}
    return [
        save
        for save in saves
        if not (save.run.is_reproduction and save.identity in made)
        or (use is not None and use.run is save.run)
    ]


class Upstream:
    """Leads from a file to the saves that made it, and from a save to the inputs before it."""

    def __init__(self, index: ContentIndex) -> None:
        self._index = index

    def of_content(self, content: ContentId) -> list[Link]:
        return self._of_saves(self._index.producers(content), content)

    def _of_saves(self, producers: list[Occurrence], content: ContentId) -> list[Link]:
        saves = group_by(producers, _same_save)
        links = []
        # Files of a directory that came from different saves are no rivals for one another.
        for rivals in group_by(saves, lambda group: _shared_files(group[0], content)):
            is_ambiguous = _are_rivals([group[0] for group in rivals])
            links += [Link(self._save(group, content), is_ambiguous) for group in rivals]
        return links

    def of_run(self, run: LineageRecord, relation: str = "run") -> Node:
        def links() -> Iterator[Link]:
            yield from self._inputs(run.uses)
            parent = run.parent
            if parent and RUN_ID.fullmatch(parent) and self._index.store.run(parent).writers():
                words = "a trial of" if run.is_trial else "forked from"
                yield Link(self.of_run(self._index.run(parent), words))

        facts = self._run_facts(run, len(run.launches))
        title = f"{relation} {_run_title(run)}"
        node = Node(run.id, "run", title, _run_notes(run, facts), facts, relation != "run", links)
        self._index.gaps.add_upstream(node, run, None, run.uses)
        return node

    def _run_facts(
        self, run: LineageRecord, attempt: int, save: Occurrence | None = None
    ) -> dict[str, Any]:
        facts = _run_facts(run, attempt, save)
        facts["leading_params"] = self._index.leading_params.of(run, facts["params"])
        return facts

    def _save(self, group: list[Occurrence], wanted: ContentId) -> Node:
        save, run = group[0], group[0].run
        facts = self._run_facts(run, save.attempt, save) | _file_facts(group)
        before = [use for use in run.uses if any(use.precedes(member) for member in group)]
        notes = _run_notes(run, facts) + _inference_notes(group)
        known = {use.identity for use in before}
        later = (use for use in run.uses if not any(member.precedes(use) for member in group))
        count = len({use.identity for use in later} - known)
        if count:
            notes.append(f"not followed: {count} of other ranks' inputs, perhaps used after this")
        relation = "saved"
        if save.content and save.content.sha256 != wanted.sha256:
            relation = "saved within" if save.content.holds(wanted) else "in part saved"
        name = f"{'' if relation == 'saved within' else 'as '}{save.name}"
        title = f"{relation} {name} by {_run_title(run)}, {_save_details(facts)}"
        node = Node(
            (save, relation), "save", title, notes, facts, True, lambda: self._inputs(before)
        )
        node.own_params = _own_params(save)
        self._index.gaps.add_upstream(node, run, save, before)
        return node

    def _inputs(self, uses: list[Occurrence]) -> list[Link]:
        return [Link(self._input(group)) for group in group_by(uses, lambda use: use.identity)]

    def _input(self, group: list[Occurrence]) -> Node:
        use = group[0]
        others = sorted({member.name for member in group} - {use.name})
        facts, content = _file_facts([use]), use.content
        title = _file_title(facts)
        makers = self._index.producers(content, use) if content else []
        if content is None:
            title += "  (read from its source files)" if use.has_sources else "  (described only)"
        elif not makers:
            title += "  (made by no run here)"
        notes = [f"also used as {', '.join(others[:5])}"] if others else []
        notes += _inference_notes(group)

        def links() -> list[Link]:
            return self._of_saves(makers, content) if content else []

        node = Node(use, "input", title, notes, facts, expand=links)
        if not makers:
            self._index.gaps.add_possible_runs(node, "outputs", [use.path], known=[use.run.id])
        return node


class Downstream:
    """Leads from a file to the runs that used it, and from a use to the saves after it."""

    def __init__(self, index: ContentIndex) -> None:
        self._index = index

    def of_uses(self, uses: list[Occurrence], save: Occurrence | None = None) -> list[Link]:
        links = []
        for group in group_by(uses, lambda use: (use.run.id, use.identity)):
            rivals: list[Occurrence] = []
            content = group[0].content
            if save is not None and content:
                share = _shared_files(save, content)
                producers = self._index.producers(content, group[0])
                rivals = [other for other in producers if _shared_files(other, content) == share]
            links.append(Link(self._use(group), _are_rivals(rivals)))
        return links

    def of_source(self, sha256: str) -> list[Link]:
        """Link to the runs that captured a source file with this digest."""
        index = self._index
        return [
            Link(self.of_run(index.run(run_id), "source code of"))
            for run_id in index.candidates.of_digests([sha256])
            if any(sha256 in c.files.values() for c in RunRecord(index.store.run(run_id)).of(Code))
        ]

    def of_run(self, run: LineageRecord, relation: str = "run") -> Node:
        def links() -> Iterator[Link]:
            yield from self._outputs(run.saves)
            for fork in map(self._index.run, self._index.candidates.of_field("parent", run.id)):
                if fork.parent == run.id:
                    yield Link(self.of_run(fork, "trial" if fork.is_trial else "forked into"))

        facts = _run_facts(run, len(run.launches))
        title = f"{relation} {_run_title(run)}"
        node = Node(run.id, "run", title, [], facts, relation != "run", expand=links)
        self._index.gaps.add_downstream(node, run, 1)
        return node

    def _use(self, group: list[Occurrence]) -> Node:
        use, run = group[0], group[0].run
        facts = _run_facts(run, use.attempt) | _file_facts(group)
        after = [save for save in run.saves if any(member.precedes(save) for member in group)]
        earlier = [save for save in run.saves if all(save.precedes(member) for member in group)]
        notes = _inference_notes(group)
        unordered = len(run.saves) - len(after) - len(earlier)
        if unordered:
            notes.append(f"not followed: {unordered} of other ranks' saves, perhaps made before")
        title = f"used as {use.name} by {_run_title(run)}"
        node = Node(tuple(group), "use", title, notes, facts, True, lambda: self._outputs(after))
        self._index.gaps.add_downstream(node, run, use.attempt)
        return node

    def _outputs(self, saves: list[Occurrence]) -> list[Link]:
        return [Link(self._output(group)) for group in group_by(saves, _same_save)]

    def _output(self, group: list[Occurrence]) -> Node:
        save = group[0]
        facts = {"run_id": save.run.id, **_file_facts(group)}

        def links() -> list[Link]:
            content = save.content
            return self.of_uses(self._index.consumers(content, save), save) if content else []

        title = f"{_file_title(facts)}, {_save_details(facts)}"
        node = Node(save, "save", title, [], facts, expand=links, own_params=_own_params(save))
        self._index.gaps.add_possible_runs(node, "inputs", [save.path], known=[save.run.id])
        return node


def _same_save(save: Occurrence) -> Hashable:
    # Ranks that each logged the same bytes at one step made one save.
    return save.run.id, save.attempt, save.name, save.step, save.identity


def _are_rivals(saves: list[Occurrence]) -> bool:
    # One step's bytes under two names, such as `last.ckpt` and the epoch's, have one origin.
    origins = {(s.run.id, s.attempt, s.name if s.step is None else s.step) for s in saves}
    return len(origins) > 1


def _shared_files(save: Occurrence, content: ContentId) -> frozenset[str]:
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


def _inference_notes(uses: list[Occurrence]) -> list[str]:
    if not all(use.inferred for use in uses):
        return []
    return [f"inferred: {uses[0].inferred}"]


def _own_params(save: Occurrence) -> dict[str, Any] | None:
    """Return a save's params, unless they are those that its run ended with."""
    run = save.run
    if save.settings is None and not (save.attempt < len(run.launches) and run.varying_params):
        return None
    return run.params(save.attempt, save)


def _file_facts(group: list[Occurrence]) -> dict[str, Any]:
    first, ranks = group[0], sorted({rank for member in group for rank in member.ranks})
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
        "inferred": first.inferred,
    }


def _run_title(run: LineageRecord) -> str:
    return f"{run.name} ({run.id}{'' if run.status == 'finished' else f', {run.status}'})"


def _file_title(facts: dict[str, Any]) -> str:
    kind = "" if facts["kind"] == "file" else f"{facts['kind']} "
    identity = facts["sha256"][:12] if facts["sha256"] else facts["path"] or ""
    return f"{kind}{facts['name']}  {identity}".rstrip()


def _save_details(facts: dict[str, Any]) -> str:
    ranks = facts["ranks"]
    parts = [
        "" if facts["step"] is None else f"step {facts['step']}",
        f"rank {ranks[0]}" if len(ranks) == 1 else f"{len(ranks)} ranks",
        f"attempt {facts['attempt']}" if facts["attempt"] > 1 else "",
        "later rewound" if facts["rewound"] else "",
    ]
    return ", ".join(filter(None, parts))


def _run_notes(run: LineageRecord, facts: dict[str, Any]) -> list[str]:
    notes = []
    if params := facts["params"]:
        leading = facts["leading_params"][:_MAX_LEADING_PARAMS_SHOWN]
        rest = sorted(
            params, key=lambda name: (params[name] is None, name.startswith("optimizer."))
        )
        shown = list(dict.fromkeys([*leading, *rest]))[: max(len(leading), _MAX_PARAMS_SHOWN)]
        pairs = [f"{name}={_shortened(_as_json(params[name]))}" for name in shown]
        more = f" and {len(params) - len(pairs)} more" if len(params) > len(pairs) else ""
        notes.append(f"params  {' '.join(pairs)}{more}")
    if facts["commit"]:
        diff = f", diff {facts['diff_sha256'][:12]}" if facts["diff_sha256"] else ""
        changes = f" with uncommitted changes{diff}" if facts["dirty"] else ""
        notes.append(f"commit  {facts['commit'][:12]}{changes}")
    if facts["parent"]:
        notes.append(f"{'trial of' if run.is_trial else 'parent '} {facts['parent']}")
    return notes


def _shortened(text: str) -> str:
    """Keep both ends of a long value, since paths differ at the end."""
    return text if len(text) <= 40 else f"{text[:14]}…{text[-25:]}"


def _as_json(value: object) -> str:
    # For a number, the encoder takes ten times as long as `repr` to give the same text.
    is_plain = type(value) is int or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain else _encode(value)
