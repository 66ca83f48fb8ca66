"""Adds a run's params to its graph: those of each attempt, and those in force at each save."""

import json
from collections.abc import Sequence

from prov.constants import PROV_VALUE
from prov.identifier import QualifiedName

from provtrack._format.paths import stable_hex
from provtrack._format.text import from_json_value
from provtrack._prov.document import RunDocument, attributes, portable
from provtrack._storage.params import ParamValues, differences
from provtrack._storage.run import Attempt


def add_params(document: RunDocument, activity: QualifiedName, attempt: Attempt) -> None:
    params = attempt.params
    if params:
        collection = _add_collection(document, "params", params, attempt.number)
        document.used(activity, collection, "paramsRole")


def add_params_of_saves(
    document: RunDocument,
    attempt: int,
    last: ParamValues,
    saves: Sequence[tuple[QualifiedName, ParamValues]],
) -> None:
    """Link each save to its own params, if any save's are not those that the attempt ended with.

    The params that never changed are one collection, so that they are not repeated for each save.
    """
    distinct = {id(params): params for _, params in saves}
    varying: set[str] = set()
    for params in distinct.values():
        varying.update(*differences(params, last))
    if not varying:
        return
    constant = {name: value for name, value in last.items() if name not in varying}
    shared = []
    if constant:
        shared.append(_add_collection(document, "params of every save", constant, attempt, "all"))
    own = {}
    for number, (key, params) in enumerate(distinct.items(), 1):
        values = {name: value for name, value in params.items() if name in varying}
        own[key] = _add_collection(document, "params at the save", values, attempt, number)
    for save, params in saves:
        for collection in (*shared, own[id(params)]):
            document.prov.influence(save, collection)


def _add_collection(
    document: RunDocument, label: str, params: ParamValues, *key: object
) -> QualifiedName:
    collection = document.id("params", *key)
    document.prov.collection(collection, attributes("Parameters", label))
    for name, stored in params.items():
        entity = document.id("param", *key, stable_hex(16, name))
        value = from_json_value(stored)
        if isinstance(value, bool | int | float | str):
            terms = [*attributes("Parameter", name), (PROV_VALUE, portable(value))]
        else:
            terms = attributes("Parameter", name, json=json.dumps(stored, ensure_ascii=False))
        document.prov.entity(entity, terms)
        document.prov.membership(collection, entity)
    return collection
