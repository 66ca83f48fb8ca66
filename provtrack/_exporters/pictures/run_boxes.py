"""Draws the PROV graphs of runs, folded into few enough boxes to read.

Params, series and the saves of one name each share a box, and a content is a line in the boxes of
its files. With several runs, each is one activity, and its agents and environment are left out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from prov.constants import PROV_LABEL, PROV_N_MAP, PROV_VALUE
from prov.model import ProvActivity, ProvAgent, ProvDocument, ProvRecord

from provtrack._analysis.lineage.folding import Traits, group_alike
from provtrack._exporters.pictures.dot import draw_dot
from provtrack._exporters.pictures.svg import Arrow, Box, draw_svg, first_lines
from provtrack._format.text import series_key
from provtrack._prov.build import current_document
from provtrack._prov.document import DCTERMS, PT
from provtrack._storage.run import RunRecord

_MAX_LINES = 6
# More boxes than this of one type in one run are folded by kind.
_MAX_BOXES = {"Artifact": 5, "Input": 5, "Attempt": 4, "Rank": 2, "Host": 2, "Model": 3}
_LEFT_OUT_IF_BRIEF = {"User", "Software", "Host", "Environment", "Energy", "Model"}
_TITLES = {"Parameters": "params", "MetricSeries": "metrics"}
_FACTS = {
    "runId": "{}",
    "status": "{}",
    "kind": "{}",
    "step": "step {}",
    "files": "files: {:,}",
    "commit": "commit {:.12}",
    "className": "{}",
    "parameters": "{:,} parameters",
    "joules": "{:,.0f} J",
    "source": "{}",
}


def write_svg(records: Sequence[RunRecord], file: BinaryIO) -> None:
    file.write(draw_svg(*run_boxes(records)).encode())


def write_dot(records: Sequence[RunRecord], file: BinaryIO) -> None:
    file.write(draw_dot(*run_boxes(records)).encode())


def run_boxes(records: Sequence[RunRecord]) -> tuple[list[Box], list[Arrow]]:
    runs = [_RunGraph(current_document(record)) for record in records]
    links = list(_same_content(runs))
    linked = {name for _, *ends in links for name in ends}
    boxes: dict[str, Box] = {}
    arrows: list[Arrow] = []
    box_of: dict[Any, str] = {}
    for run in runs:
        groups = run.groups(linked, brief=len(runs) > 1)
        in_this_run = {member.identifier: key for key, group in groups.items() for member in group}
        box_of |= in_this_run
        for key, group in groups.items():
            # A parent is only a stub in its child's document.
            if key not in boxes or key == run.id:
                boxes[key] = run.box(key, group)
        arrows += run.arrows(in_this_run, brief=len(runs) > 1)
    arrows += [Arrow(box_of[use], box_of[save], label, dashed=True) for label, use, save in links]
    return list(boxes.values()), list(dict.fromkeys(arrows))


class _RunGraph:
    def __init__(self, document: ProvDocument) -> None:
        records = list(document.get_records())
        self.elements: dict[Any, ProvRecord] = {r.identifier: r for r in records if r.is_element()}
        self.id = next(_term(r, "runId") for r in records if _type(r) == "Run")
        self.content: dict[Any, ProvRecord] = {}
        self.members: dict[Any, list[ProvRecord]] = defaultdict(list)
        self.relations = []
        for record in records:
            for whole in record.get_attribute(DCTERMS["isPartOf"]):
                self.relations.append(("isPartOf", record.identifier, whole))
            if record.is_relation():
                name, (source, target) = PROV_N_MAP[record.get_type()], record.args[:2]
                if name == "specializationOf":
                    self.content[source] = self.elements[target]
                elif name == "hadMember":
                    self.members[source].append(self.elements[target])
                else:
                    name = "wasRevisionOf" if record.get_asserted_types() else name
                    self.relations.append((name, source, target))

    def of(self, kind: str) -> list[ProvRecord]:
        return [record for record in self.elements.values() if _type(record) == kind]

    def groups(self, linked: set[Any], *, brief: bool) -> dict[str, list[ProvRecord]]:
        """Return the records in each box. A file that links two runs is not folded away."""

        def traits(record: ProvRecord) -> Traits:
            content = self.content[record.identifier] if record.identifier in linked else None
            return Traits(_label(record), _term(record, "kind"), content and content.identifier)

        left_out = {"Content", "Parameter", *(_LEFT_OUT_IF_BRIEF if brief else ())}
        groups: dict[str, list[ProvRecord]] = defaultdict(list)
        for kind in dict.fromkeys(map(_type, self.elements.values())):
            if kind == "Run" or (brief and kind in ("Attempt", "Rank")):
                for record in self.of(kind):
                    groups[_term(record, "runId") or self.id].append(record)
            elif kind not in left_out:
                # The params of single saves are left out. `why` draws those.
                shown = [r for r in self.of(kind) if kind != "Parameters" or _label(r) == "params"]
                for group in group_alike(shown, traits, _MAX_BOXES.get(kind, 0)):
                    groups[f"{self.id} {len(groups)}"] = group
        return groups

    def arrows(self, box_of: dict[Any, str], *, brief: bool) -> Iterator[Arrow]:
        for name, source, target in self.relations:
            if source not in box_of or target not in box_of or box_of[source] == box_of[target]:
                continue
            is_save = _type(self.elements[source]) == "Artifact"
            if name != "wasDerivedFrom" or (is_save and not brief):
                yield Arrow(box_of[source], box_of[target], name, dashed=name == "isPartOf")

    def box(self, key: str, group: list[ProvRecord]) -> Box:
        kind, names = _type(group[0]), list(dict.fromkeys(map(_label, group)))
        last = group[0] if kind == "Run" else group[-1]
        title, lines = _TITLES.get(kind, _label(last) or "parent run"), self._lines(last, group)
        if kind not in ("Run", *_TITLES) and len(names) > 1:
            given = _term(last, "kind")
            noun = kind.lower() if given in (None, "file") else f"{given} {kind.lower()}"
            title, lines = f"{len(names)} {noun}s", names
        lines = first_lines(lines, _MAX_LINES)
        if isinstance(last, ProvActivity):
            return Box(key, title, lines, "activity")
        return Box(key, title, lines, "agent" if isinstance(last, ProvAgent) else "entity")

    def _lines(self, last: ProvRecord, group: list[ProvRecord]) -> list[str]:
        kind = _type(last)
        if kind == "Parameters":
            params = [param for record in group for param in self.members[record.identifier]]
            values = {_label(p): _term(p, "json") or _one(p, PROV_VALUE) for p in params}
            return [f"{name} = {value}" for name, value in values.items()]
        if kind == "MetricSeries":
            return list(map(_series, group))
        lines = []
        for term, pattern in _FACTS.items():
            value = _term(last, term)
            if value not in (None, "file", _label(last)):
                lines.append(pattern.format(value))
        content = self.content.get(last.identifier)
        if content is not None:
            lines.append(f"sha256 {_term(content, 'sha256')[:12]}")
        if kind == "Artifact" and len(group) > 1:
            lines.append(f"the last of {len(group)} saves")
        if _term(last, "dirty"):
            lines.append("uncommitted changes")
        return lines


def _same_content(runs: list[_RunGraph]) -> Iterator[tuple[str, Any, Any]]:
    """Link each input to the saves of its bytes in other runs. Empty files link nothing."""
    saved, saved_inside = defaultdict(list), defaultdict(list)
    for run in runs:
        for save in (record.identifier for record in run.of("Artifact")):
            for content in _not_empty([run.content.get(save)]):
                saved[content].append((run, save))
            for content in _not_empty(run.members[save]):
                saved_inside[content].append((run, save))
    for run in runs:
        for use in (record.identifier for record in run.of("Input")):
            whole, parts = _not_empty([run.content.get(use)]), _not_empty(run.members[use])
            for label, contents, saves in (
                ("same bytes", whole, saved),
                ("a file of", whole, saved_inside),
                ("holds", parts, saved),
            ):
                for maker, save in (pair for content in contents for pair in saves[content]):
                    if maker is not run:
                        yield label, use, save


def _not_empty(contents: Sequence[ProvRecord | None]) -> list[Any]:
    return [c.identifier for c in contents if c is not None and _term(c, "sizeBytes") != 0]


def _series(record: ProvRecord) -> str:
    name = series_key(_term(record, "context"), _label(record))
    which = "last" if _term(record, "best") is None else "best"
    return f"{name}: {which} {_term(record, which):.4g}"


def _one(record: ProvRecord, name: Any) -> Any:
    return next(iter(record.get_attribute(name)), None)


def _term(record: ProvRecord, name: str) -> Any:
    return _one(record, PT[name])


def _label(record: ProvRecord) -> str:
    return str(_one(record, PROV_LABEL) or "")


def _type(record: ProvRecord) -> str:
    return next((str(t.localpart) for t in record.get_asserted_types() if t.namespace == PT), "")
