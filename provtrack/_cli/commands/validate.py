"""`provtrack validate`."""

import argparse
import dataclasses
from collections.abc import Iterator

from provtrack._api.documents import ValidationResult, Violation, validate
from provtrack._api.formatting import count, printable
from provtrack._cli import as_json, stdin

_MAX_VIOLATIONS = 20
_MAX_RECORDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="PROV-JSON, PROV-JSONLD, PROV-XML, PROV-N, Turtle or TriG; - for standard input",
    )


def run(args: argparse.Namespace) -> int:
    is_stdin = args.file == "-"
    result = validate(stdin.stream() if is_stdin else args.file)
    if args.json:
        as_json.print_object({"file": args.file, "valid": result.ok, **dataclasses.asdict(result)})
    else:
        for line in _report_lines("standard input" if is_stdin else args.file, result):
            print(printable(line))
    return 0 if result.ok else 1


def _report_lines(name: str, result: ValidationResult) -> Iterator[str]:
    size = count(result.records, "record")
    if result.bundles:
        size += f", {count(result.bundles, 'bundle')}"
    if result.ok:
        yield f"{name} is valid PROV ({size})."
        return
    yield f"{name} is not valid PROV: {count(len(result.violations), 'problem')} ({size})."
    for violation in result.violations[:_MAX_VIOLATIONS]:
        yield ""
        yield from _violation_lines(violation)
    if len(result.violations) > _MAX_VIOLATIONS:
        yield ""
        yield f"... and {len(result.violations) - _MAX_VIOLATIONS:,} more; --json lists them all."


def _violation_lines(violation: Violation) -> Iterator[str]:
    number, name, records = violation.constraint, violation.name, violation.records
    title = f"Rule {name}" if number is None else f"Constraint {number} ({name})"
    yield f"{title}, in bundle {violation.bundle}" if violation.bundle else title
    yield f"  {violation.message}"
    for record in records[:_MAX_RECORDS]:
        yield f"    {record.text}  (line {record.line})" if record.line else f"    {record.text}"
    if len(records) > _MAX_RECORDS:
        yield f"    ... and {len(records) - _MAX_RECORDS:,} more; --json lists them all."
