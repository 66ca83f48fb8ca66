"""The arguments and output that `provtrack why` and `provtrack impact` share."""

import argparse
import re
import sys

from provtrack._api.documents import open_document
from provtrack._api.formatting import SHORT_DIGEST_DIGITS
from provtrack._api.lineage import FORMATS, Direction, Lineage, lines_of
from provtrack._api.store import open_store
from provtrack._api.text import unescape
from provtrack._cli.parsing import completes_runs, whole_number
from provtrack._cli.screen import Screen, Styled

_STYLES = {
    "note": "dim",
    "gap": "yellow",
    "target": "bold",
    "input": "cyan",
    "entity": "cyan",
    "run": "bold",
}
_DIGEST_FACTS = ("sha256", "commit", "diff_sha256")
_SHORT_DIGEST = re.compile(rf"(?:(?<=  )|(?<=, diff ))[0-9a-f]{{{SHORT_DIGEST_DIGITS}}}(?![^ ,])")
_TO_ASCII = str.maketrans("│├└─⋮", "||`-:")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "a file or directory, a digest, an @alias, or a run"
    completes_runs(parser.add_argument("target", metavar="TARGET", help=meaning), and_files=True)
    parser.add_argument("--depth", metavar="N", type=whole_number(0), help="at most N runs away")
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="how to write it (default: by the extension of -o, or tree)",
    )
    parser.add_argument(
        "-o", "--output", metavar="PATH", default="-", help="where to write it (default: print it)"
    )
    parser.add_argument("--document", metavar="FILE", help="ask a PROV document, not the store")


def run(args: argparse.Namespace, direction: Direction) -> int:
    source = open_store(args.store) if args.document is None else open_document(args.document)
    target = unescape(args.target) if args.document is None else args.target
    trace = source.why if direction == "why" else source.impact
    lineage = trace(target, depth=args.depth)

    format = "json" if args.json else args.format
    if args.output == "-" and format in (None, "tree"):
        _print_tree(lineage, as_exported=format == "tree")
    else:
        lineage.export(args.output, format=format)
    return 0 if lineage.found else 1


def _print_tree(lineage: Lineage, *, as_exported: bool) -> None:
    """Print the tree. A pipe gets whole digests, unless it is to get what an export would hold."""
    screen = Screen()
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    whole = {} if screen.is_terminal or as_exported else _whole_digests(lineage)
    for branches, line, kind in lines_of(lineage):
        text = _SHORT_DIGEST.sub(lambda match: whole.get(match[0], match[0]), line)
        drawn = branches if is_unicode else branches.translate(_TO_ASCII)
        screen.line(Styled(drawn, "dim"), Styled(text, _STYLES.get(kind, "")))


def _whole_digests(lineage: Lineage) -> dict[str, str]:
    """Return each digest by its short form, which is what the tree has."""
    digests = (node.get(fact) for node in lineage.to_dict()["nodes"] for fact in _DIGEST_FACTS)
    return {digest[:SHORT_DIGEST_DIGITS]: digest for digest in digests if digest}
