"""All that lies upstream and downstream of a run, as a graph of runs and files."""

from typing import Any

from provtrack._viewer.source import StoreSource

Facts = dict[str, Any]
_OF_A_RUN = ("run_name", "status", "params", "commit", "dirty")
_OF_A_FILE = ("name", "sha256", "size_bytes", "path", "step", "ranks", "attempt")


def lineage(source: StoreSource, run: str) -> dict[str, Any]:
    """Ids are the same in every run's answer, so that they merge. Edges point downstream."""
    view, graph = source.run(run).view, _Graph()
    graph.add_upstream(source.store.why(view).to_dict())
    graph.add_downstream(source.store.impact(view).to_dict())
    return {"nodes": list(graph.nodes.values()), "edges": list(graph.edges.values())}


class _Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, Facts] = {}
        self.edges: dict[tuple[str, str], Facts] = {}

    def add_upstream(self, found: Facts) -> None:
        """There a run or a save leads to its inputs, and an input to the saves that made it."""
        nodes, onward = found["nodes"], _onward(found)
        for node in nodes:
            if node["type"] == "input":
                continue
            user = self._run(node)
            for child, _ in onward[node["id"]]:
                if child["type"] == "run":
                    self._link(self._run(child), user, "fork")
                elif not onward[child["id"]]:
                    self._link(self._unmade(child), user)
                else:
                    for save, is_ambiguous in onward[child["id"]]:
                        if self._run(save) != user:  # a run that reads its own save is no cycle
                            self._link(self._save(save), user, "ambiguous" * is_ambiguous)

    def add_downstream(self, found: Facts) -> None:
        """There a run or a use leads to its saves, and a save to the uses of it."""
        onward = _onward(found)
        for node in found["nodes"]:
            for child, is_ambiguous in onward[node["id"]]:
                if child["type"] == "save":
                    self._run(node)
                    self._save(child)
                elif child["type"] == "run":
                    self._link(self._run(node), self._run(child), "fork")
                elif child["run_id"] != node["run_id"]:
                    self._link(self._save(node), self._run(child), "ambiguous" * is_ambiguous)

    def _run(self, node: Facts) -> str:
        facts = {key: node.get(key) for key in _OF_A_RUN}
        return self._add(node["run_id"], {"type": "run", "name": facts.pop("run_name"), **facts})

    def _save(self, node: Facts) -> str:
        key = ":".join(str(node[key]) for key in ("run_id", "name", "step", "attempt"))
        facts = {"type": "file", "run": node["run_id"]} | {k: node[k] for k in _OF_A_FILE}
        facts["kind"] = _kind(node)
        added = self._add(f"{key}:{(node['sha256'] or '')[:12]}", facts)
        self._link(node["run_id"], added)
        return added

    def _unmade(self, node: Facts) -> str:
        """An input that no run here made."""
        identity = (node["sha256"] or "")[:16] or node["path"] or node["name"]
        facts = {key: node[key] for key in ("name", "sha256", "size_bytes", "path")}
        facts["kind"] = _kind(node)
        return self._add(f":{identity}", {"type": "file", "run": None, **facts})

    def _add(self, key: str, facts: Facts) -> str:
        self.nodes.setdefault(key, {"id": key, **facts})
        return key

    def _link(self, start: str, end: str, note: str = "") -> None:
        self.edges.setdefault((start, end), {"from": start, "to": end, "note": note})


def _kind(node: Facts) -> str:
    is_directory = node["kind"] == "file" and node["n_files"] is not None
    return "directory" if is_directory else str(node["kind"])


def _onward(found: Facts) -> list[list[tuple[Facts, bool]]]:
    onward: list[list[tuple[Facts, bool]]] = [[] for _ in found["nodes"]]
    for edge in found["edges"]:
        onward[edge["from"]].append((found["nodes"][edge["to"]], edge["ambiguous"]))
    return onward
