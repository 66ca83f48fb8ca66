"""Checks typing and impossibility, constraints 50 to 56."""

from collections.abc import Iterator

from provtrack._prov.constraints.cycles import Edge, cycles
from provtrack._prov.constraints.normalise import DISJOINT, NONE, Fact, NormalForm
from provtrack._prov.constraints.statements import INFLUENCES, SHAPES, Statement
from provtrack._prov.constraints.violations import Fault


def impossibility_faults(form: NormalForm) -> Iterator[Fault]:
    yield from _unspecified_derivations(form)
    yield from _reflexive_specializations(form)
    yield from _shared_ids(form)
    yield from _entities_that_are_activities(form)
    yield from _members_of_empty_collections(form)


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
