"""Normalises one instance: expands its placeholders, and applies the keys by unification."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from provtrack._prov.constraints.statements import INFLUENCES, OBJECTS, SHAPES, Statement, Value
from provtrack._prov.constraints.violations import Fault

# A term is a number. This one is `-` where it means "there is none", and not "it is unknown".
NONE = 0

# Relations of these kinds never share an id (constraint 53).
DISJOINT = INFLUENCES - {"wasDerivedFrom", "wasInfluencedBy"}
# An event is fixed by its first argument and the one at this place (constraints 24 to 27).
_UNIQUE = {
    "wasGeneratedBy": ("unique-generation", 1),
    "wasInvalidatedBy": ("unique-invalidation", 1),
    "wasStartedBy": ("unique-wasStartedBy", 2),
    "wasEndedBy": ("unique-wasEndedBy", 2),
}


class Fact(NamedTuple):
    kind: str
    id: int
    args: tuple[int, ...]
    origin: Statement


class NormalForm:
    """Holds the facts by kind, with equal things as one term, and the faults met on the way.

    Only inferences 11 and 15 can make two terms equal. The others add facts about fresh
    variables or about no keyed relation, so the checks that need them apply them.
    """

    def __init__(self, statements: list[Statement]) -> None:
        self.faults: list[Fault] = []
        self.facts: dict[str, list[Fact]] = {kind: [] for kind in SHAPES}
        self._parent = [NONE]
        self._named: dict[Value, int] = {}
        self._constants: dict[int, Value] = {NONE: None}
        self._witness: dict[int, Statement] = {}  # where a variable got its value
        self._watchers: defaultdict[int, list[Fact]] = defaultdict(list)  # keyed on the term
        self._keys: dict[tuple[object, ...], Fact] = {}
        self._clashed: set[frozenset[int]] = set()
        self._pending: deque[Fact] = deque()

        for statement in statements:
            self._expand(statement)
        while self._pending:
            self._apply_keys(self._pending.popleft())
        self._unify_times()
        self._substitute()

    def value(self, term: int) -> Value:
        return self._constants.get(term, "an unnamed thing")

    def _term(self, value: Value) -> int:
        """Return the term for a value. Each None is a new variable, as is each blank node."""
        term = self._named.get(value)
        if term is None:
            term = len(self._parent)
            self._parent.append(term)
            if value is not None:
                self._named[value] = term
                if not (isinstance(value, str) and value.startswith("_:")):
                    self._constants[term] = value
        return term

    def _expand(self, statement: Statement) -> None:
        """Apply definitions 1 to 4, and inference 11."""
        kind, values = statement.kind, statement.args
        shape = SHAPES[kind]
        missing = [shape.roles[at] for at in range(shape.mandatory) if values[at] is None]
        if kind in OBJECTS and statement.id is None:
            missing = ["id"]
        if missing:
            message = f"{kind} must have its {' and '.join(missing)}."
            self.faults.append(Fault("mandatory-argument", message, (), [statement]))
            return
        args = [self._term(value) for value in values]
        if kind in ("wasAssociatedWith", "wasDerivedFrom") and values[2] is None:
            args[2:] = [NONE if value is None else self._term(value) for value in values[2:]]
        self._add(Fact(kind, self._term(statement.id), tuple(args), statement))
        if kind == "wasDerivedFrom" and args[2] != NONE:
            made, source, activity, generation, usage = args
            self._add(Fact("used", usage, (activity, source, self._term(None)), statement))
            arguments = (made, activity, self._term(None))
            self._add(Fact("wasGeneratedBy", generation, arguments, statement))

    def _add(self, fact: Fact) -> None:
        self.facts[fact.kind].append(fact)
        if fact.kind in _UNIQUE:
            keys = [fact.id, fact.args[0], fact.args[_UNIQUE[fact.kind][1]]]
        elif fact.kind == "mentionOf":
            keys = [fact.args[0]]
        elif fact.origin.id is not None or fact.kind != fact.origin.kind:
            keys = [fact.id]
        else:
            return  # nothing else can come to have its id
        self._pending.append(fact)
        for term in keys:
            self._watchers[term].append(fact)

    def _apply_keys(self, fact: Fact) -> None:
        kind, find, first = fact.kind, self._find, self._keys.setdefault
        if kind == "mentionOf":
            self._merge("unique-mention", first((kind, find(fact.args[0])), fact), fact)
            return
        if kind in _UNIQUE:
            name, place = _UNIQUE[kind]
            other = first((kind, find(fact.args[0]), find(fact.args[place])), fact)
            if other is not fact and self._unify(name, "id", other.id, fact.id, other, fact):
                self._merge(name, other, fact)
        if kind in OBJECTS:
            self._merge("key-object", first((kind, find(fact.id)), fact), fact)
        elif kind in INFLUENCES:
            self._merge("key-properties", first((kind, find(fact.id)), fact), fact)
            # Inference 15: each is also an influence, with its id and first two arguments.
            other = first(("influence", find(fact.id)), fact)
            if other.kind != kind and not {other.kind, kind} <= DISJOINT:
                self._merge("key-properties", other, fact, "wasInfluencedBy")

    def _merge(self, name: str, one: Fact, other: Fact, kind: str | None = None) -> None:
        if one is not other:
            roles = SHAPES[kind or one.kind].roles
            for role, a, b in zip(roles, one.args, other.args, strict=False):
                self._unify(name, role, a, b, one, other)

    def _unify_times(self) -> None:
        activities = {self._find(fact.id): fact for fact in reversed(self.facts["activity"])}
        for place, kind in enumerate(("wasStartedBy", "wasEndedBy")):
            role = SHAPES["activity"].roles[place]
            for event in self.facts[kind]:
                activity = activities.get(self._find(event.args[0]))
                if activity:
                    time = activity.args[place]
                    self._unify(f"unique-{role}", role, time, event.args[3], activity, event)

    def _find(self, term: int) -> int:
        parent = self._parent
        while parent[term] != term:
            parent[term] = parent[parent[term]]
            term = parent[term]
        return term

    def _unify(self, name: str, role: str, left: int, right: int, one: Fact, other: Fact) -> bool:
        """Make a term of `one` and a term of `other` equal, or record the fault that stops it."""
        a, b = self._find(left), self._find(right)
        if a == b:
            return True
        if a in self._constants and b in self._constants:
            pair = frozenset((id(one.origin), id(other.origin)))
            if pair not in self._clashed:
                self._clashed.add(pair)
                witnesses = [self._witness[t] for t in (left, right) if t in self._witness]
                message = f"These must agree on their {role}, but it is both {{}} and {{}}."
                values = (self._constants[a], self._constants[b])
                statements = [one.origin, other.origin, *witnesses]
                self.faults.append(Fault(name, message, values, statements))
            return False
        if a in self._constants:
            self._witness[right] = self._witness.get(left, one.origin)
        elif b in self._constants:
            self._witness[left] = self._witness.get(right, other.origin)
        # A constant stays a root, so its watchers never move; other lists move to a longer one.
        watchers = self._watchers
        if b in self._constants or (
            a not in self._constants and len(watchers.get(b, ())) > len(watchers.get(a, ()))
        ):
            a, b = b, a
        self._parent[b] = a
        moved = watchers.pop(b, None)
        if moved:
            watchers[a] += moved
            self._pending += moved
        return True

    def _substitute(self) -> None:
        roots = [self._find(term) for term in range(len(self._parent))]
        if any(root != term for term, root in enumerate(roots)):
            for facts in self.facts.values():
                facts[:] = [
                    Fact(kind, roots[identifier], tuple([roots[term] for term in args]), origin)
                    for kind, identifier, args, origin in facts
                ]

    def specializations(self) -> Iterator[tuple[int, int, Statement]]:
        """Yield the specific term, the general one and their statement. Mentions count too."""
        for fact in (*self.facts["specializationOf"], *self.facts["mentionOf"]):
            yield fact.args[0], fact.args[1], fact.origin

    def entities(self, *, only_empty: bool = False) -> dict[int, Statement]:
        """Return the declared entities, and their specializations (inference 21)."""
        entities = {
            fact.id: fact.origin
            for fact in self.facts["entity"]
            if fact.origin.is_empty_collection or not only_empty
        }
        below = defaultdict(list)
        for specific, general, _ in self.specializations():
            below[general].append(specific)
        queue = list(entities)
        for general in queue:
            for specific in below.get(general, ()):
                if specific not in entities:
                    entities[specific] = entities[general]
                    queue.append(specific)
        return entities
