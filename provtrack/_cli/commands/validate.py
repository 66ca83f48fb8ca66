"""`provtrack validate`."""

import argparse
import json
from pathlib import Path

from provtrack._api import formatting
from provtrack._cli import stdin
from provtrack._prov.constraints.check import Report, check_source
from provtrack._prov.constraints.violations import Violation
from provtrack._prov.loading.source import FORMATS, read_source, read_stream

_MAX_VIOLATIONS = 20
_MAX_RECORDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=f"{FORMATS}; - for standard input")


def run(args: argparse.Namespace) -> int:
    if args.file == "-":
        source = read_stream(stdin.stream(), "standard input")
    else:
        source = read_source(Path(args.file))
    report = check_source(source)
    if args.json:
        print(json.dumps(_as_json(args.file, report), indent=2))
    else:
        print("\n".join(map(formatting.printable, _lines(source.name, report))))
    return 1 if report.violations else 0


def _as_json(file: str, report: Report) -> dict[str, object]:
    violations = [
        each._asdict() | {"records": [record._asdict() for record in each.records]}
        for each in report.violations
    ]
    return {"file": file, "valid": not violations, **report._asdict(), "violations": violations}


def _lines(name: str, report: Report) -> list[str]:
    size = formatting.count(report.records, "record")
    if report.bundles:
        size += f", {formatting.count(report.bundles, 'bundle')}"
    if not report.violations:
        return [f"{name} is valid PROV ({size})."]
    lines = [
        f"{name} is not valid PROV: {formatting.count(len(report.violations), 'problem')} ({size})."
    ]
    for violation in report.violations[:_MAX_VIOLATIONS]:
        lines += ["", *_told(violation)]
    if (more := len(report.violations) - _MAX_VIOLATIONS) > 0:
        lines += ["", f"... and {more:,} more; --json lists them all."]
    return lines


def _told(violation: Violation) -> list[str]:
    number, name, message, bundle, records = violation
    title = f"Rule {name}" if number is None else f"Constraint {number} ({name})"
    lines = [title + (f", in bundle {bundle}" if bundle else ""), f"  {message}"]
    for text, line in records[:_MAX_RECORDS]:
        lines.append(f"    {text}" + (f"  (line {line})" if line else ""))
    if (more := len(records) - _MAX_RECORDS) > 0:
        lines.append(f"    ... and {more:,} more; --json lists them all.")
    return lines
