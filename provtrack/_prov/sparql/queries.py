"""Answers SPARQL queries from a graph in memory. Importing this loads the engine, Oxigraph."""

import contextlib
import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyoxigraph
from prov.model import ProvDocument
from pyoxigraph import Literal, NamedNode

from provtrack._errors import BadValueError, warn
from provtrack._format.paths import RunPaths, StorePaths, names_in
from provtrack._prov.build import current_document, to_prov_json
from provtrack._prov.sparql import rdf
from provtrack._prov.sparql.query_check import check_query, named_iris
from provtrack._storage.aliases import AliasLog, read_aliases
from provtrack._storage.catalog.lookup import cached_summary, is_final
from provtrack._storage.run import RunRecord

# What a graph may hold, so that a term which this store happens to lack is not taken for a typo.
TERMS = re.findall(
    r"\w+",
    """Alias Artifact Attempt Code Content Energy Environment Gap Host Input MetricSeries Model
    Parameter current note prunedAt
    Parameters Rank Run Software User affects architecture attempt best bestStep branch
    carbonIntensityGramsPerKwh cause className co2eGrams codeRole command commit complete context
    count cpu cpuCount datasetRole device diff dirty dtype environmentRole error estimatedJoules
    exitCode experiment files forwardFlops goal group identity inputRole joules json kind last
    launcher lostValues max measuredJoules memoryBytes metadata min modelRole package parameters
    paramsRole platform rank recorderRole remote rewoundTo runId secondsToGoal seed sha256 shards
    sizeBytes source sourceFile status step stored tag trainableParameters variable version
    workingDirectory worldSize""",
)

# The engine gives every kind of integer as xsd:integer.
_READERS: dict[str, Callable[[str], object]] = {
    f"{rdf.XSD}integer": int,
    f"{rdf.XSD}decimal": float,
    f"{rdf.XSD}double": float,
    f"{rdf.XSD}float": float,
    f"{rdf.XSD}boolean": {"true": True, "false": False}.__getitem__,
    f"{rdf.XSD}dateTime": datetime.fromisoformat,
}


class QueryGraph:
    """A snapshot in memory, with the prefixes that its queries may use."""

    def __init__(self, documents: Iterable[Mapping[str, Any]]) -> None:
        self.engine = pyoxigraph.Store()
        meanings: dict[str, set[str]] = {}
        for document in documents:
            self.engine.extend(rdf.quads(document))
            for prefix, iri in rdf.declared_prefixes(document).items():
                meanings.setdefault(prefix, set()).add(iri)
        # A prefix that means different things in different runs is left for the query to declare.
        agreed = {prefix: min(iris) for prefix, iris in meanings.items() if len(iris) == 1}
        self.prefixes = rdf.PREFIXES | agreed | {"prov": rdf.PROV, "xsd": rdf.XSD}

    @classmethod
    def of_store(cls, store: StorePaths) -> "QueryGraph":
        return cls(_documents(store))

    @classmethod
    def of_document(cls, document: ProvDocument) -> "QueryGraph":
        return cls([json.loads(to_prov_json(document))])

    def answer(self, query: str) -> pa.Table | bool:
        """Return a bool for ASK, and otherwise a table. CONSTRUCT and DESCRIBE give triples."""
        self.check(query, self.prefixes)
        try:
            result = self.engine.query(query, prefixes=self.prefixes)
            if isinstance(result, pyoxigraph.QueryBoolean):
                return bool(result)
            if isinstance(result, pyoxigraph.QuerySolutions):
                return _as_table([variable.value for variable in result.variables], result)
            return _as_table(["subject", "predicate", "object"], result)
        except (RuntimeError, SyntaxError) as error:
            raise BadValueError(f"The query cannot be run. {error}.") from None

    def check(self, query: str, prefixes: Mapping[str, str]) -> None:
        """Raise if the query is mistyped or refused. Warn of terms that can match nothing."""
        check_query(query, prefixes)
        for iri, written in dict(named_iris(query, prefixes)).items():
            for prefix in ("pt", "prov"):
                term = iri.removeprefix(rdf.PREFIXES[prefix])
                if term not in (iri, "") and not self._has(iri):
                    _warn_if_unknown(written, prefix, term)

    def _has(self, iri: str) -> bool:
        try:
            node = NamedNode(iri)
        except ValueError:
            return False
        find = self.engine.quads_for_pattern
        return any(find(None, node, None)) or any(find(None, None, node))


def _warn_if_unknown(written: str, prefix: str, term: str) -> None:
    from rdflib.namespace import PROV

    prov_terms = [iri.removeprefix(rdf.PROV) for iri in dir(PROV)]
    known = {"pt": TERMS, "prov": [*prov_terms, "mentionOf", "asInBundle"]}
    if term in known[prefix]:
        return
    names = {f"{space}:{name}": name.lower() for space in known for name in sorted(known[space])}
    renamed = rdf.RENAMED.get(rdf.PROV + term)
    if renamed:
        closest = [renamed.replace(v, f"{k}:") for k, v in rdf.PREFIXES.items() if v in renamed]
    else:
        near = difflib.get_close_matches(term[:100].lower(), set(names.values()), n=3)
        closest = [name for match in near for name in names if names[name] == match]
    hint = (
        f"Closest: {', '.join(closest)}."
        if closest
        else "See docs/reference/prov-model.md for the terms."
    )
    warn(f"{written} is not a term of the graph, so it matches nothing. {hint}")


def _documents(store: StorePaths) -> Iterator[Any]:
    """Yield each run's PROV-JSON. A run that cannot be read is left out, with a warning."""
    aliases = read_aliases(store)
    # provenance.json is made of the run's own records, and so has no aliases.
    aliased = {move.target.run_id for log in aliases for move in log.moves if move.target}
    for run_id in store.run_ids():
        try:
            saved = None if run_id in aliased else _saved_document(store.run(run_id))
            yield saved or _built_document(store.run(run_id), aliases)
        except OSError as error:
            warn(f"Run {run_id} is left out: {error}")


def _saved_document(paths: RunPaths) -> Any:
    """Read provenance.json, if it is current and nothing was left out of it to save time."""
    summary = cached_summary(paths)
    if summary is None or not is_final(summary) or summary.series is None or summary.damage:
        return None
    if summary.gaps is None:  # a release wrote it whose graph had no gaps, and no params of saves
        return None
    if summary.energy is None and names_in(paths.root / "system"):
        return None
    with contextlib.suppress(OSError, ValueError):
        document = json.loads(paths.read_bytes(paths.provenance))
        if isinstance(document, dict) and "activity" in document:
            return document
    return None


def _built_document(paths: RunPaths, aliases: Sequence[AliasLog]) -> Any:
    record = RunRecord(paths)
    if not record.attempts:
        return {}
    document = current_document(record, aliases)
    for damage in record.damage:
        warn(f"Run {paths.id}: {damage}. What is intact was read.")
    return json.loads(to_prov_json(document))


def _as_table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> pa.Table:
    """Make a table. A column that no one type holds exactly is text, and unbound is null."""
    columns = list(zip(*rows, strict=True)) or [() for _ in names]
    return pa.table([_column(terms) for terms in columns], names=list(names))


def _column(terms: Sequence[Any]) -> pa.Array:
    # Each of these errors means that some value does not fit.
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        values = [None if term is None else _value(term) for term in terms]
        present: list[Any] = [value for value in values if value is not None]
        kinds = set(map(type, present))
        if kinds == {datetime}:
            zones = {"UTC" if time.tzinfo else None for time in present}
            if len(zones) == 1:
                return pa.array(values, pa.timestamp("us", zones.pop()))
        elif kinds in ({bool}, {int}, {float}, {int, float}):
            return pa.array(values, pa.float64() if float in kinds else None)
    return pa.array([None if term is None else _text(term) for term in terms], pa.string())


def _value(term: Any) -> object:
    return _READERS[term.datatype.value if isinstance(term, Literal) else ""](term.value)


def _text(term: Any) -> str:
    return term.value if isinstance(term, Literal | NamedNode) else str(term)
