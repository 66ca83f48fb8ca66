"""Checks whether a PROV document is valid, and if it is not, says why."""

from collections import Counter
from collections.abc import Iterator

from provtrack._prov.constraints.cycles import Edge, cycles
from provtrack._prov.constraints.normalise import DISJOINT, NONE, Fact, NormalForm
from provtrack._prov.constraints.readers import read_statements
from provtrack._prov.constraints.statements import INFLUENCES, SHAPES, Statement, StatementSet
from provtrack._prov.constraints.violations import (
    NUMBERS,
    Fault,
    QuotedRecord,
    ValidationResult,
    Violation,
)
from provtrack._prov.loading.source import DocumentSource

_GENERATION, _START, _NO_EVENT = range(3)
_ORDERING_NAMES = {
    34: "generation-within-activity",
    43: "wasStartedBy-ordering",
    45: "specialization-generation-ordering",
    48: "wasAttributedTo-ordering",
}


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
        for fault in _faults(NormalForm(statements)):
            yield Violation(
                NUMBERS.get(fault.name),
                fault.name,
                fault.message.format(*map(document.spell, fault.values)),
                bundle and document.spell(bundle),
                [QuotedRecord(document.quote(s), s.line) for s in dict.fromkeys(fault.statements)],
            )


def _faults(form: NormalForm) -> Iterator[Fault]:
    yield from form.faults
    yield from _ordering_cycles(form)
    yield from _unspecified_derivations(form)
    yield from _reflexive_specializations(form)
    yield from _shared_ids(form)
    yield from _entities_that_are_activities(form)
    yield from _members_of_empty_collections(form)


def _ordering_cycles(form: NormalForm) -> Iterator[Fault]:
    """Check event ordering, constraints 30 to 49: no cycle of "precedes" may have a strict step.

    The only strict step is constraint 42, between generations. An end precedes only ends and
    invalidations, and an invalidation only invalidations, so neither can lie on such a cycle. A
    usage can (41), but 34 or 42 already joins the events on either side of it. That leaves
    generations and starts. An entity's generations are simultaneous (39), as are an activity's
    starts (31), so each such set is one node.
    """
    for cycle in cycles(list(_precedence_edges(form)), through=42):
        steps = sorted({edge.constraint for edge in cycle} - {42})
        also = " and ".join(f"{number} ({_ORDERING_NAMES[number]})" for number in steps)
        message = "{} must be generated strictly before {}, but these records make that a cycle"
        yield Fault(
            "derivation-generation-generation-ordering",
            f"{message}, by way of {also}." if also else f"{message}.",
            (form.value(cycle[0].tail // 3), form.value(cycle[0].head // 3)),
            [edge.origin for edge in cycle],
        )


def _precedence_edges(form: NormalForm) -> Iterator[Edge]:
    # A node is an event of a term, numbered `3 * term + event`.
    facts = form.facts
    generations = [(fact.args[0], fact.args[1], fact.origin) for fact in facts["wasGeneratedBy"]]
    # Inferences 9 and 10: the starter or ender generated the trigger.
    for fact in (*facts["wasStartedBy"], *facts["wasEndedBy"]):
        generations.append((fact.args[1], fact.args[2], fact.origin))
    # Inferences 7, 13 and 8: these have an event, though nothing else is known of it.
    generated = {*form.entities(), *(fact.args[0] for fact in facts["wasAttributedTo"])}
    generated.update(entity for entity, _, _ in generations)
    started = {fact.id for fact in facts["activity"]}
    started.update(fact.args[0] for fact in facts["wasStartedBy"])

    def generation(entity: int) -> int:
        # Specialization is transitive (19), even through an entity with no generation.
        return 3 * entity + (_GENERATION if entity in generated else _NO_EVENT)

    def start(activity: int) -> int:
        return 3 * activity + _START

    for entity, activity, origin in generations:
        if activity in started:
            yield Edge(start(activity), generation(entity), 34, origin)
    for _, _, (made, source, *_), origin in facts["wasDerivedFrom"]:
        if made in generated and source in generated:
            yield Edge(generation(source), generation(made), 42, origin)
    for _, _, (activity, trigger, *_), origin in facts["wasStartedBy"]:
        yield Edge(generation(trigger), start(activity), 43, origin)
    for specific, general, origin in form.specializations():
        yield Edge(generation(general), generation(specific), 45, origin)
    for _, _, (entity, agent), origin in facts["wasAttributedTo"]:
        if agent in generated:
            yield Edge(generation(agent), generation(entity), 48, origin)
        if agent in started:
            yield Edge(start(agent), generation(entity), 48, origin)


def _unspecified_derivations(form: NormalForm) -> Iterator[Fault]:
    for fact in form.facts["wasDerivedFrom"]:
        if fact.args[2] == NONE and fact.args[3:] != (NONE, NONE):
            message = "A derivation that names a generation or a usage must name its activity."
            name = "impossible-unspecified-derivation-generation-use"
            yield Fault(name, message, (), [fact.origin])


def _reflexive_specializations(form: NormalForm) -> Iterator[Fault]:
    edges = [Edge(one, other, 52, origin) for one, other, origin in form.specializations()]
    for cycle in cycles(edges, through=52):
        yield Fault(
            "impossible-specialization-reflexive",
            "{} is a specialization of itself.",
            (form.value(cycle[0].tail),),
            [edge.origin for edge in cycle],
        )


def _shared_ids(form: NormalForm) -> Iterator[Fault]:
    objects = form.entities()
    objects |= {fact.id: fact.origin for kind in ("activity", "agent") for fact in form.facts[kind]}
    relations: dict[int, Fact] = {}
    for kind in sorted(INFLUENCES):
        for fact in {fact.id: fact for fact in form.facts[kind]}.values():
            other = relations.setdefault(fact.id, fact) if kind in DISJOINT else fact
            if other is not fact:
                message = f"{{}} is the id of both {other.kind} and {kind}."
                values, origins = (form.value(fact.id),), [other.origin, fact.origin]
                yield Fault("impossible-property-overlap", message, values, origins)
            declared = objects.get(fact.id)
            if declared:
                message = f"{{}} is the id of both an {declared.kind} and {kind}."
                values, origins = (form.value(fact.id),), [declared, fact.origin]
                yield Fault("impossible-object-property-overlap", message, values, origins)


def _entities_that_are_activities(form: NormalForm) -> Iterator[Fault]:
    entities, activities = _typed(form, "entity"), _typed(form, "activity")
    for term, origin in entities.items():
        if term in activities:
            yield Fault(
                "entity-activity-disjoint",
                "{} is both an entity and an activity, by constraint 50 (typing).",
                (form.value(term),),
                [origin, activities[term]],
            )


def _typed(form: NormalForm, wanted: str) -> dict[int, Statement]:
    """Map each term of one type to a statement that gives it that type."""
    origins = {fact.id: fact.origin for fact in form.facts[wanted]}
    for kind, shape in SHAPES.items():
        for place in (at for at, type_ in enumerate(shape.types) if type_ == wanted):
            for fact in form.facts[kind]:
                origins.setdefault(fact.args[place], fact.origin)
    origins.pop(NONE, None)
    return origins


def _members_of_empty_collections(form: NormalForm) -> Iterator[Fault]:
    empty = form.entities(only_empty=True)
    for _, _, (collection, member), origin in form.facts["hadMember"]:
        if collection in empty:
            yield Fault(
                "membership-empty-collection",
                "{} is an empty collection, but has the member {}.",
                (form.value(collection), form.value(member)),
                [empty[collection], origin],
            )
