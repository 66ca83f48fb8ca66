"""Presents the query graph as an `rdflib.Graph` whose queries stay off the network."""

from collections.abc import Mapping
from typing import Any, NoReturn

import rdflib
from oxrdflib import OxigraphStore
from rdflib.graph import DATASET_DEFAULT_GRAPH_ID
from rdflib.plugins.sparql import prepareQuery
from rdflib.query import Result

from provtrack._errors import BadValueError
from provtrack._prov.sparql.queries import QueryGraph
from provtrack._prov.sparql.query_check import refusal

_REMOTE_KEYWORDS = {"ServiceGraphPattern": "SERVICE", "DatasetClause": "FROM"}


class OfflineGraph(rdflib.Graph):
    """Refuses SERVICE, FROM and updates, whichever of the two engines would run them."""

    source: QueryGraph | None = None  # rdflib makes graphs of this class without one, as for `+`

    def query(self, query_object: Any, *args: Any, **kwargs: Any) -> Result:
        given = kwargs.get("initNs") or {}
        prefixes = {name: str(iri) for name, iri in [*self.namespaces(), *given.items()]}
        if isinstance(query_object, str):
            if self.source and not args and kwargs.keys() <= {"initNs"}:
                self.source.check(query_object, prefixes)
                return super().query(query_object, initNs=prefixes)
            # Anything more needs rdflib's own engine, so its own parser must read it.
            query_object = prepareQuery(query_object, prefixes, kwargs.get("base"))
        _refuse_remote(query_object.algebra)
        return super().query(query_object, *args, **kwargs)

    def update(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BadValueError(f"{refusal('An update')}.")


def as_rdflib(source: QueryGraph) -> rdflib.Graph:
    store = OxigraphStore(store=source.engine)
    graph = OfflineGraph(store, DATASET_DEFAULT_GRAPH_ID, bind_namespaces="none")
    graph.source = source
    for prefix, iri in source.prefixes.items():
        graph.bind(prefix, iri)
    return graph


def _refuse_remote(algebra: Any) -> None:
    pending = [algebra]
    while pending:
        part = pending.pop()
        if isinstance(part, Mapping):
            keyword = _REMOTE_KEYWORDS.get(getattr(part, "name", ""))
            if keyword:
                raise BadValueError(f"{refusal(keyword)}.")
            # rdflib keeps the pattern of an EXISTS in an attribute as well as in an item.
            pending += [*part.values(), vars(part).get("graph") if hasattr(part, "name") else None]
        elif isinstance(part, list | tuple):
            pending += part
