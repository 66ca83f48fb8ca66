"""What `provtrack why` and `provtrack impact` share."""

import argparse
import sys
from pathlib import Path

from provtrack._analysis.lineage.result import Lineage, Node
from provtrack._analysis.lineage.targets import Direction
from provtrack._api.formatting import param
from provtrack._api.output import refuse_raster, writing
from provtrack._api.store import open_store
from provtrack._api.text import unescape
from provtrack._cli import as_json
from provtrack._cli.parsing import whole_number
from provtrack._cli.screen import Screen, Styled
from provtrack._exporters.pictures.drawing import Arrow, Box, draw_svg

_STYLES = {"note": "dim", "target": "bold", "input": "cyan", "entity": "cyan", "run": "bold"}
_MAX_PARAMS_DRAWN = 4
_IN_ASCII = str.maketrans("│├└─⋮", "||`-:")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="a file or directory, a digest, or a run")
    parser.add_argument("--depth", metavar="N", type=whole_number(0), help="at most N runs away")
    parser.add_argument(
        "--format",
        choices=["tree", "json", "svg"],
        help="(default: by the extension of -o, or tree)",
    )
    parser.add_argument("-o", "--output", metavar="PATH", default="-", help="(default: print it)")
    parser.add_argument("--document", metavar="FILE", help="ask a PROV document, not the store")


def run(args: argparse.Namespace, direction: Direction) -> int:
    refuse_raster(args.output)
    if args.document is None:
        lineage = getattr(open_store(args.store), direction)(
            unescape(args.target), depth=args.depth
        )
    else:
        from provtrack._analysis.lineage.documents import DocumentWalk
        from provtrack._prov.loading.documents import load_document

        walk = DocumentWalk(load_document(Path(args.document)), direction)
        lineage = walk.lineage(args.target, args.depth)

    form = "json" if args.json else args.format or Path(args.output).suffix[1:].lower()
    if form in ("json", "svg") or args.output != "-":
        forms = {"json": lambda each: as_json.text_of(each.to_dict()), "svg": _drawing}
        with writing(args.output) as file:
            file.write(f"{forms.get(form, str)(lineage)}\n".encode())
    else:
        screen, is_unicode = Screen(), (sys.stdout.encoding or "").lower().startswith("utf")
        for branch, text, kind in lineage._lines():
            lines = branch if is_unicode else branch.translate(_IN_ASCII)
            screen.line(Styled(lines, "dim"), Styled(text, _STYLES.get(kind, "")))
    return 0 if lineage.found else 1


def _drawing(lineage: Lineage) -> str:
    """Arrows point from a result to its source, as they do in PROV."""
    is_why = lineage._direction == "why"
    nodes, links = lineage._nodes, lineage._links

    def is_run(node: Node) -> bool:
        return node.kind in ("run", "use") or (node.kind == "save" and is_why)

    def file_id(number: int) -> str:
        node = nodes[number]
        return str(number if is_run(node) else node.facts.get("sha256") or number)

    # A file is drawn once; so is a run, unless its saves differ in what came before them.
    ids = [
        str((node.facts["run_id"], sorted(file_id(to) for to, _ in links[n])))
        if is_run(node)
        else file_id(n)
        for n, node in enumerate(nodes)
    ]
    boxes: dict[str, Box] = {}
    arrows: dict[Arrow, None] = {}
    for number, node in enumerate(nodes):
        boxes.setdefault(
            ids[number], _run_box(ids[number], node) if is_run(node) else _box(ids[number], node)
        )
        for to, ambiguous in links[number]:
            step = nodes[to].facts.get("step") if nodes[to].kind == "save" else None
            words = [f"step {step}"] * (step is not None) + ["ambiguous"] * ambiguous
            ends = (ids[number], ids[to]) if is_why else (ids[to], ids[number])
            arrows[Arrow(*ends, ", ".join(words), dashed=ambiguous)] = None
    return draw_svg(list(boxes.values()), list(arrows))


def _run_box(box_id: str, node: Node) -> Box:
    facts = node.facts
    params = [f"{name} = {param(value)}" for name, value in facts["params"].items()]
    if len(params) > _MAX_PARAMS_DRAWN + 1:
        params[_MAX_PARAMS_DRAWN:] = [f"and {len(params) - _MAX_PARAMS_DRAWN} more"]
    commit = (
        [f"commit {facts['commit'][:8]}{', changed' * facts['dirty']}"] if facts["commit"] else []
    )
    return Box(box_id, facts["run_name"], [facts["run_id"], *commit, *params], "activity")


def _box(box_id: str, node: Node) -> Box:
    title, *lines = node.title.split("  ")
    lines = [line.partition(", ")[0] for line in lines]
    return Box(box_id, title, lines, "activity" if node.kind == "activity" else "entity")
