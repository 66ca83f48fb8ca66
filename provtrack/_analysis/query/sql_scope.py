"""Which runs and names a query can use, so that the others need not be read."""

from collections.abc import Iterator
from typing import NamedTuple

from provtrack._analysis.query import database
from provtrack._analysis.query.database import Node

_PLAIN_JOINS = ("REGULAR", "CROSS", "NATURAL")
_READ_NO_VIEW = ("range", "generate_series", "unnest")


class Scope(NamedTuple):
    """None means all. It may allow more than the query needs, but never less."""

    run_ids: frozenset[str] | None = None
    names: frozenset[str] | None = None


def scopes(tree: Node | None) -> dict[str, Scope]:
    """By view, from conditions such as `name = 'loss'` that hold wherever the view is used."""
    nodes = list(database.walk(tree)) if tree else []
    if any(map(_may_hide_a_view, nodes)):
        return {}
    narrowed: dict[int, Scope] = {}
    for node in nodes:
        if node.get("type") == "SELECT_NODE" and not node.get("sample"):
            conditions = list(_conjuncts(node.get("where_clause") or {}))
            for table in _filtered_tables(node["from_table"]):
                alias = (table["alias"] or table["table_name"]).lower()
                narrowed[id(table)] = Scope(
                    _allowed(conditions, alias, "run_id"), _allowed(conditions, alias, "name")
                )
    result: dict[str, Scope] = {}
    for node in nodes:
        if node.get("type") == "BASE_TABLE":
            view, scope = node["table_name"].lower(), narrowed.get(id(node), Scope())
            pairs = zip(scope, result.get(view, scope), strict=True)
            result[view] = Scope(*(None if a is None or b is None else a | b for a, b in pairs))
    return result


def _may_hide_a_view(node: Node) -> bool:
    if node.get("type") == "TABLE_FUNCTION":
        return node["function"].get("function_name") not in _READ_NO_VIEW
    return node.get("type") == "SHOW_REF"


def _filtered_tables(source: Node) -> Iterator[Node]:
    """Those for which dropping rows early is the same as dropping them in the WHERE clause."""
    if source.get("sample") or source.get("column_name_alias"):
        return
    if source["type"] == "BASE_TABLE":
        yield source
    elif source.get("join_type") == "INNER" and source["ref_type"] in _PLAIN_JOINS:
        yield from _filtered_tables(source["left"])
        yield from _filtered_tables(source["right"])


def _conjuncts(condition: Node) -> Iterator[Node]:
    if condition.get("type") == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from _conjuncts(child)
    else:
        yield condition


def _allowed(conditions: list[Node], alias: str, column: str) -> frozenset[str] | None:
    for condition in conditions:
        if condition.get("type") == "COMPARE_EQUAL":
            subject, values = condition["left"], [condition["right"]]
        elif condition.get("type") == "COMPARE_IN":
            subject, *values = condition["children"]
        else:
            continue
        path = [part.lower() for part in subject.get("column_names", [])]
        if path in ([column], [alias, column]) and {*map(database.literal_kind, values)} == {
            "STRING"
        }:
            return frozenset(value["literal"]["text"] for value in values)
    return None
