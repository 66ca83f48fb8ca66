"""Reads statements: from PROV-JSON and PROV-XML directly, and the others through a library."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from prov.constants import PROV_N_MAP
from prov.model import ProvBundle, parse_xsd_datetime

from provtrack._errors import short_repr
from provtrack._prov.constraints.statements import (
    EMPTY_COLLECTION,
    OBJECTS,
    PROV,
    SHAPES,
    Statement,
    StatementSet,
    Value,
    spread,
)
from provtrack._prov.loading.documents import (
    PROV_XML,
    is_json_ld,
    json_tree,
    parse_document,
    reading,
    xml_tree,
)
from provtrack._prov.loading.source import DocumentSource

_XSI_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"
_XML_SUBTYPES = {
    **dict.fromkeys(("person", "organization", "softwareAgent"), "agent"),
    **dict.fromkeys(("plan", "bundle", "collection", "emptyCollection"), "entity"),
    **dict.fromkeys(("wasRevisionOf", "wasQuotedFrom", "hadPrimarySource"), "wasDerivedFrom"),
}
Prefixes = Mapping[str | None, str]


def read_statements(source: DocumentSource) -> StatementSet:
    document = StatementSet()
    with reading(source):
        tree = json_tree(source) if source.format == "PROV-JSON" else None
        if source.format == "Turtle":
            from provtrack._prov.constraints.rdf_reader import read_triples

            read_triples(source, document)
        elif source.format == "PROV-XML":
            _read_xml(xml_tree(source), document, None)
        elif tree is not None and not is_json_ld(tree):
            _read_json(tree, document, None, {"prov": PROV})
        else:
            loaded, notes = parse_document(source)
            document.incomplete += [note for note in notes if "requires a value for" in note]
            for bundle in (loaded, *loaded.bundles):
                _read_bundle(bundle, document)
    return document


def _iri(name: object, prefixes: Prefixes, document: StatementSet) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{short_repr(name)} is not a name")
    prefix, colon, local = name.partition(":")
    namespace = prefixes.get(prefix if colon else None)
    if namespace is not None:
        iri = namespace + (local if colon else name)
        document.spellings.setdefault(iri, name)
        return iri
    if colon and (prefix in ("_", "urn") or local.startswith("//")):
        return name
    raise ValueError(f"the namespace of {short_repr(name)} is not declared")


def _value(text: object, type_: str, prefixes: Prefixes, document: StatementSet) -> Value:
    if type_ != "time":
        return _iri(text, prefixes, document)
    time = parse_xsd_datetime(text.strip()) if isinstance(text, str) else None
    if time is None:
        raise ValueError(f"{short_repr(text)} is not a time such as 2024-01-31T12:00:00Z")
    return time


def _is_empty_collection(name: object, prefixes: Prefixes) -> bool:
    prefix, colon, local = str(name).strip().partition(":")
    iri = prefixes.get(prefix if colon else None, "") + (local or prefix)
    return EMPTY_COLLECTION in (iri, name)


def _json_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be an object, not {short_repr(value)}")
    return value


def _json_values(value: Any) -> list[Any]:
    """List an attribute's values, taking the text out of any that is typed."""
    if not isinstance(value, list):
        value = [] if value is None else [value]
    return [item.get("$") if isinstance(item, dict) else item for item in value]


def _read_json(tree: object, document: StatementSet, bundle: str | None, outer: Prefixes) -> None:
    sections, prefixes = _json_object(tree, "a bundle"), dict(outer)
    for prefix, iri in _json_object(sections.get("prefix", {}), "'prefix'").items():
        if not isinstance(iri, str):
            raise ValueError(
                f"the prefix {short_repr(prefix)} must be an IRI, not {short_repr(iri)}"
            )
        prefixes[None if prefix == "default" else prefix] = iri
    statements = document.add_instance(None if bundle is None else _iri(bundle, prefixes, document))
    for kind, section in sections.items():
        if kind == "bundle" and bundle is None:
            for name, content in _json_object(section, "'bundle'").items():
                _read_json(content, document, name, prefixes)
        elif kind in SHAPES:
            for name, records in _json_object(section, repr(kind)).items():
                try:
                    for record in records if isinstance(records, list) else [records]:
                        statements += _json_record(kind, name, record, prefixes, document)
                except ValueError as error:
                    raise ValueError(f"{kind} {short_repr(name)}: {error}") from None
        elif kind != "prefix":
            raise ValueError(f"{short_repr(kind)} is not a kind of record that can stand here")


def _json_record(
    kind: str, name: str, record: object, prefixes: Prefixes, document: StatementSet
) -> list[Statement]:
    shape, given = SHAPES[kind], {}
    for key, value in _json_object(record, "a record").items():
        prefix, colon, local = key.partition(":")
        if prefixes.get(prefix if colon else None) == PROV:
            given[local or key] = _json_values(value)
    values = [
        [_value(item, type_, prefixes, document) for item in given.get(role, ())]
        for role, type_ in zip(shape.roles, shape.types, strict=True)
    ]
    # PROV-JSON needs a key for each record, so a relation with no id is given a blank one.
    anonymous = name.startswith("_:") and kind not in OBJECTS
    identifier = None if anonymous else _iri(name, prefixes, document)
    is_empty = kind == "entity" and any(
        _is_empty_collection(item, prefixes) for item in given.get("type", ())
    )
    return [Statement(kind, identifier, args, is_empty) for args in spread(values)]


def _read_xml(container: Any, document: StatementSet, bundle: str | None) -> None:
    statements = document.add_instance(bundle)
    for element in container:
        tag, name = element.tag.removeprefix(PROV_XML), element.get(f"{PROV_XML}id")
        try:
            identifier = None if name is None else _iri(name.strip(), element.nsmap, document)
            if tag == "bundleContent" and (bundle is not None or identifier is None):
                raise ValueError("a bundle needs a prov:id, and cannot be inside another")
            if tag not in ("bundleContent", "other"):
                statements += _xml_record(element, tag, identifier, document)
        except ValueError as error:
            raise ValueError(f"line {element.sourceline}: {error}") from None
        if tag == "bundleContent":
            _read_xml(element, document, identifier)


def _xml_record(
    element: Any, tag: str, identifier: str | None, document: StatementSet
) -> list[Statement]:
    kind = _XML_SUBTYPES.get(tag, tag)
    if kind not in SHAPES:
        raise ValueError(f"{short_repr(tag)} is not a kind of PROV record")
    shape = SHAPES[kind]
    values: list[list[Value]] = [[] for _ in shape.roles]
    is_empty = tag == "emptyCollection" or _is_empty_collection(
        element.get(_XSI_TYPE), element.nsmap
    )
    for child in element:
        role = child.tag.removeprefix(PROV_XML)
        if role in shape.roles:
            place = shape.roles.index(role)
            holder = child[0] if len(child) else child
            text = holder.get(f"{PROV_XML}ref") or holder.get(f"{PROV_XML}id") or child.text or ""
            values[place].append(_value(text.strip(), shape.types[place], holder.nsmap, document))
        elif role == "type":
            is_empty = is_empty or _is_empty_collection(child.text, child.nsmap)
    is_empty = is_empty and kind == "entity"
    return [
        Statement(kind, identifier, args, is_empty, element.sourceline) for args in spread(values)
    ]


def _read_bundle(bundle: ProvBundle, document: StatementSet) -> None:
    def iri(name: Any) -> str | None:
        if name is None:
            return None
        document.spellings.setdefault(name.uri, str(name))
        return str(name.uri)

    statements = document.add_instance(iri(bundle.identifier))
    for record in bundle.get_records():
        kind = PROV_N_MAP[record.get_type()]
        args = tuple(item if isinstance(item, datetime) else iri(item) for item in record.args)
        is_empty = kind == "entity" and any(
            _is_empty_collection(getattr(item, "uri", item), {"prov": PROV})
            for item in record.get_asserted_types()
        )
        statements.append(Statement(kind, iri(record.identifier), args, is_empty))
