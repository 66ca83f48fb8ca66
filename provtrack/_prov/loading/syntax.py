"""Parses JSON and XML that anyone may have written. Nothing outside the text is read."""

import json
import re
from collections import Counter
from typing import Any

from lxml import etree
from prov.constants import PROV_N_MAP

from provtrack._errors import BadValueError
from provtrack._prov.loading.source import DocumentSource, not_prov

PROV_XML = "{http://www.w3.org/ns/prov#}"
MAX_DEPTH = 100

_JSON_KEYS = {"prefix", *PROV_N_MAP.values()}
_DOCTYPE = re.compile(r"(?:\s+|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL | re.IGNORECASE)


def too_deep(source: DocumentSource) -> BadValueError:
    return source.unreadable(f"it is nested more than {MAX_DEPTH} levels deep")


def is_json_ld(tree: object) -> bool:
    return isinstance(tree, dict) and ("@context" in tree or "@graph" in tree)


def json_tree(source: DocumentSource) -> dict[str, Any]:
    """Return a PROV-JSON or PROV-JSONLD document's top object."""
    try:
        tree = json.loads(source.text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise source.unreadable(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise too_deep(source) from None
    except ValueError as error:
        raise source.unreadable(error) from None
    level = [tree] if isinstance(tree, dict | list) else []
    for _ in range(MAX_DEPTH):
        values = (node.values() if isinstance(node, dict) else node for node in level)
        level = [value for children in values for value in children if type(value) in (dict, list)]
    if level:
        raise too_deep(source)
    if not isinstance(tree, dict):
        raise not_prov(source.name, "it is JSON, but not an object")
    if not is_json_ld(tree) and not _JSON_KEYS & tree.keys():
        raise not_prov(source.name, "it is JSON with no key such as 'prefix' or 'entity'")
    return tree


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, but refuse a repeated key: keeping the last would drop a record in silence."""
    result = dict(pairs)
    if len(result) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {key!r} is in one object twice; use a list of values")
    return result


def xml_tree(source: DocumentSource) -> Any:
    """Return a PROV-XML document's root, with no comments, and each bundle a `bundleContent`."""
    if _DOCTYPE.match(source.text):
        raise BadValueError(
            f"{source.name} has a DOCTYPE, which PROV-XML does not use. DTDs and entities are "
            "never read: remove it, and write out any entity that it declares."
        )
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    # The text is decoded already. Blank lines stand in for the declaration, to keep positions.
    text = re.sub(r"\A\s*<\?xml\s[^>]*>", lambda match: "\n" * match[0].count("\n"), source.text)
    try:
        root = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        if "depth" in error.msg:
            raise too_deep(source) from None
        raise source.unreadable(error.msg) from None
    if root.xpath(f"boolean({'/*' * (MAX_DEPTH + 1)})"):
        raise too_deep(source)
    if root.tag != f"{PROV_XML}document":
        raise not_prov(source.name, f"its root element is {root.tag!r}, not prov:document")
    for bundle in root.iterchildren(f"{PROV_XML}bundle"):
        # In the schema this is an entity of type Bundle. Older writers put the records in it.
        if any(len(child) or f"{PROV_XML}id" in child.attrib for child in bundle):
            bundle.tag = f"{PROV_XML}bundleContent"
    return root
