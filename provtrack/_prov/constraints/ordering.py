"""Checks event ordering, constraints 30 to 49: no cycle of "precedes" may have a strict step.

The only strict step is constraint 42, between generations. An end precedes only ends and
invalidations, and an invalidation only invalidations, so neither can lie on such a cycle. A usage
can (41), but 34 or 42 already joins the events on either side of it. That leaves generations and
starts. An entity's generations are simultaneous (39), as are an activity's starts (31), so each
such set is one node.
"""

from collections.abc import Iterator

from provtrack._prov.constraints.cycles import Edge, cycles
from provtrack._prov.constraints.normalise import NormalForm
from provtrack._prov.constraints.violations import Fault

_GENERATION, _START, _NO_EVENT = range(3)
_STEPS = {
    34: "generation-within-activity",
    43: "wasStartedBy-ordering",
    45: "specialization-generation-ordering",
    48: "wasAttributedTo-ordering",
}


def ordering_faults(form: NormalForm) -> Iterator[Fault]:
    for cycle in cycles(list(_edges(form)), through=42):
        steps = sorted({edge.constraint for edge in cycle} - {42})
        also = " and ".join(f"{number} ({_STEPS[number]})" for number in steps)
        message = "{} must be generated strictly before {}, but these records make that a cycle"
        yield Fault(
            "derivation-generation-generation-ordering",
            f"{message}, by way of {also}." if also else f"{message}.",
            (form.value(cycle[0].tail // 3), form.value(cycle[0].head // 3)),
            [edge.origin for edge in cycle],
        )


def _edges(form: NormalForm) -> Iterator[Edge]:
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
