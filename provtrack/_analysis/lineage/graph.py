"""The graph of runs and files that every picture of a lineage is drawn from."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from provtrack._analysis.lineage.walk import Node, Walk
from provtrack._storage.params import differences


@dataclass(frozen=True)
class RunNode:
    """A run, or an activity of a PROV document."""

    id: str
    name: str
    status: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    commit: str | None = None
    dirty: bool | None = None
    gaps: list[str] = field(default_factory=list)  # those that the walks depend on, in words
    possible_runs: list[str] = field(default_factory=list)  # that may have used its files
    type: Literal["run"] = "run"


@dataclass(frozen=True)
class FileNode:
    """A save, an input that no run made, a target, or an entity of a PROV document."""

    id: str
    name: str
    kind: str = "file"
    sha256: str | None = None
    size_bytes: int | None = None
    path: str | None = None
    gaps: list[str] = field(default_factory=list)  # the runs that may have made or used it
    run: str | None = None  # only a save has this field and those after it
    step: int | None = None
    ranks: list[int] | None = None
    attempt: int | None = None
    params: dict[str, Any] | None = None  # those in force, if the run ended with others
    type: Literal["file"] = "file"


class Edge(NamedTuple):
    """What is known of the link from a source to its result."""

    note: Literal["", "fork", "ambiguous"] = ""
    label: str = ""


class Graph:
    """The union of some walks. A run or a save has the same id in every walk."""

    def __init__(self) -> None:
        self.nodes: dict[str, RunNode | FileNode] = {}
        self.edges: dict[tuple[str, str], Edge] = {}  # by the ids of source and result
        self.targets: set[str] = set()  # where the walks began
        self._reached: dict[str, None] = {}
        self._known_by_saves: set[str] = set()  # the runs that were first reached through a save

    def add(self, walk: Walk) -> list[str]:
        """Add what a walk found, and return the ids of those nodes."""
        self._reached = {}
        root = walk.nodes[0]
        if "iri" in walk.nodes[-1].facts:
            self._add_document(walk)
        else:
            self.targets.add(self._run(root) if root.kind == "run" else self._file(root))
            if walk.direction == "why":
                self._add_upstream(walk)
            else:
                self._add_downstream(walk)
        return list(self._reached)

    def _add_upstream(self, walk: Walk) -> None:
        """In `why`, a run or save leads to its inputs, and a file to the saves that made it."""
        for node, links in zip(walk.nodes, walk.links, strict=True):
            if node.kind == "input":
                continue
            result = self._file(node) if node.kind == "target" else self._run(node)
            for number, ambiguous, _ in links:
                child = walk.nodes[number]
                if child.kind == "save":  # of the target, which stands for the saved file
                    step = child.facts["step"]
                    label = "" if step is None else f"step {step}"
                    self._link(self._run(child), result, _edge(ambiguous, label))
                elif child.kind == "run":
                    self._link(self._run(child), result, Edge("fork"))
                elif not walk.links[number]:
                    self._link(self._file(child), result, Edge())
                else:
                    for save, is_rival, _ in walk.links[number]:
                        # A run that reads its own save is not drawn as a cycle.
                        if self._run(walk.nodes[save]) != result:
                            self._link(self._save(walk.nodes[save]), result, _edge(is_rival))

    def _add_downstream(self, walk: Walk) -> None:
        """In `impact`, a run or use leads to its saves, and a file to the uses of it."""
        for node, links in zip(walk.nodes, walk.links, strict=True):
            for number, ambiguous, _ in links:
                child = walk.nodes[number]
                if node.kind == "target":
                    self._link(self._file(node), self._run(child), _edge(ambiguous))
                elif child.kind == "save":
                    self._save(child)
                elif child.kind == "run":
                    self._link(self._run(node), self._run(child), Edge("fork"))
                elif child.facts["run_id"] != node.facts["run_id"]:
                    self._link(self._save(node), self._run(child), _edge(ambiguous))

    def _add_document(self, walk: Walk) -> None:
        """Add a PROV document's elements. A root that only lists several matches is left out."""
        for node, links in zip(walk.nodes, walk.links, strict=True):
            if node.kind == "target":
                self.targets.update(self._element(walk.nodes[number]) for number, *_ in links)
                continue
            near = self._element(node)
            if node is walk.nodes[0]:
                self.targets.add(near)
            for number, ambiguous, relation in links:
                far = self._element(walk.nodes[number])
                source, result = (far, near) if walk.direction == "why" else (near, far)
                self._link(source, result, _edge(ambiguous, relation))

    def _run(self, node: Node) -> str:
        facts = node.facts
        run = self.nodes.get(facts["run_id"])
        if node.kind == "run" and facts["run_id"] in self._known_by_saves:
            self._known_by_saves.remove(facts["run_id"])
            assert isinstance(run, RunNode)
            run.params.update(facts["params"])
        if not isinstance(run, RunNode):
            params = {name: facts["params"][name] for name in facts.get("leading_params", ())}
            details = {key: facts[key] for key in ("status", "commit", "dirty")}
            run = RunNode(facts["run_id"], facts["run_name"], **details)
            run.params.update(params | facts["params"])
            if node.kind == "save":
                self._known_by_saves.add(run.id)
        elif node.kind == "save" and run.id in self._known_by_saves:
            # The run stands for several saves, so it keeps only the params that they share.
            for name in differences(run.params, facts["params"])[0]:
                del run.params[name]
        own = [line for line in node.cautions if line.startswith("gap: ")]
        run.gaps.extend(line for line in own if line not in run.gaps)
        run.possible_runs[:] = dict.fromkeys([*run.possible_runs, *node.possible_runs])
        return self._add(run)

    def _save(self, node: Node) -> str:
        facts = node.facts
        parts = [facts[key] for key in ("run_id", "name", "step", "attempt")]
        file_id = ":".join([*map(str, parts), (facts["sha256"] or "")[:12]])
        details = {key: facts[key] for key in ("step", "ranks", "attempt")}
        details |= {"run": facts["run_id"], "params": node.own_params}
        self._add(FileNode(file_id, **_file_fields(node), **details))
        self._link(facts["run_id"], file_id, Edge())
        return file_id

    def _file(self, node: Node) -> str:
        """Add the target, or an input that no run here made."""
        facts = node.facts
        identity = (facts.get("sha256") or "")[:16] or facts.get("path") or facts["name"]
        return self._add(FileNode(f":{identity}", **_file_fields(node)))

    def _element(self, node: Node) -> str:
        identifier, label = node.facts["identifier"], node.facts["label"]
        if node.kind == "activity":
            return self._add(RunNode(identifier, label or identifier))
        return self._add(FileNode(identifier, label or identifier, path=identifier))

    def _add(self, node: RunNode | FileNode) -> str:
        self.nodes.setdefault(node.id, node)
        self._reached[node.id] = None
        return node.id

    def _link(self, source: str, result: str, edge: Edge) -> None:
        self.edges.setdefault((source, result), edge)


def _edge(ambiguous: bool, label: str = "") -> Edge:
    return Edge("ambiguous" if ambiguous else "", label)


def _file_fields(node: Node) -> dict[str, Any]:
    facts = node.facts
    kind = facts.get("kind", "file")
    if kind == "file" and facts.get("n_files") is not None:
        kind = "directory"
    return {"kind": kind, "gaps": node.cautions if node.possible_runs else []} | {
        key: facts.get(key) for key in ("name", "sha256", "size_bytes", "path")
    }
