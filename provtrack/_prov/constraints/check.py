"""Checks whether a PROV document is valid, and if it is not, says why."""

from collections import Counter
from collections.abc import Iterator

from provtrack._prov.constraints.impossibility import impossibility_faults
from provtrack._prov.constraints.normalise import NormalForm
from provtrack._prov.constraints.ordering import ordering_faults
from provtrack._prov.constraints.readers import read_statements
from provtrack._prov.constraints.statements import StatementSet
from provtrack._prov.constraints.violations import (
    NUMBERS,
    QuotedRecord,
    ValidationResult,
    Violation,
)
from provtrack._prov.loading.source import DocumentSource


def check_source(source: DocumentSource) -> ValidationResult:
    """Check the top level and each bundle on their own. Raises if the document is unreadable."""
    document = read_statements(source)
    records = sum(len(instance.statements) for instance in document.instances)
    return ValidationResult(
        records + len(document.incomplete), len(document.instances) - 1, list(_violations(document))
    )


def _violations(document: StatementSet) -> Iterator[Violation]:
    for problem in document.incomplete:
        yield Violation(None, "mandatory-argument", f"{problem}.", None, [])
    for bundle, count in Counter(instance.bundle for instance in document.instances).items():
        if count > 1:
            message = f"{count} bundles have the id {document.spell(bundle)}."
            yield Violation(None, "distinct-bundles", message, None, [])
    for bundle, statements in document.instances:
        form = NormalForm(statements)
        for fault in (*form.faults, *ordering_faults(form), *impossibility_faults(form)):
            yield Violation(
                NUMBERS.get(fault.name),
                fault.name,
                fault.message.format(*map(document.spell, fault.values)),
                bundle and document.spell(bundle),
                [QuotedRecord(document.quote(s), s.line) for s in dict.fromkeys(fault.statements)],
            )
