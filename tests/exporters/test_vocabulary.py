import ast
import re

import pytest
import rdflib
from rdflib import OWL, PROV, RDF, RDFS

from tests.exporters.runs import awkward, export, pipeline
from tests.support import ROOT

XSD = rdflib.Namespace("http://www.w3.org/2001/XMLSchema#")
PT = rdflib.Namespace("urn:provtrack:vocabulary:")
BUILDERS = ("attributes", "document.agent")


@pytest.fixture(scope="module")
def vocabulary():
    return rdflib.Graph().parse(ROOT / "schemas/vocabulary.ttl")


def terms(nodes):
    return {node.removeprefix(PT) for node in nodes if node.startswith(PT)} - {""}


def terms_in_the_source():
    """Read from the builder's code, so that a term which few runs have is not missed."""
    for path in (ROOT / "provtrack/_prov").glob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "RunDocument" not in source:
            continue
        yield from re.findall(r'"([a-z]\w*Role)"', source)
        yield from re.findall(r'PT\["(\w+)"\]', source)
        for call in ast.walk(ast.parse(source)):
            if isinstance(call, ast.Call) and ast.unparse(call.func) in BUILDERS:
                yield from re.findall(r"'(\w+)'", ast.unparse(call.args[0]))
                yield from (keyword.arg for keyword in call.keywords if keyword.arg)


def test_the_vocabulary_has_exactly_the_terms_that_the_builder_uses(vocabulary):
    assert terms(vocabulary.subjects()) == set(terms_in_the_source())


def test_every_term_is_explained_and_every_class_is_a_prov_class(vocabulary):
    for term in terms(vocabulary.subjects()):
        assert vocabulary.value(PT[term], RDFS.label), term
        assert vocabulary.value(PT[term], RDFS.comment), term
    for kind in vocabulary.subjects(RDF.type, OWL.Class):
        assert any(each in PROV for each in vocabulary.objects(kind, RDFS.subClassOf)), kind


@pytest.mark.slow
def test_real_graphs_keep_to_the_domains_and_ranges(vocabulary):
    graph = rdflib.Graph().parse(data=export("turtle", awkward(), *pipeline()))
    assert terms({*graph.predicates(), *graph.objects()}) <= terms(vocabulary.subjects())
    narrower = {None: XSD.string, XSD.int: XSD.integer, XSD.long: XSD.integer}
    for subject, term, value in graph:
        if term.startswith(PT):
            assert narrower.get(value.datatype, value.datatype) == vocabulary.value(
                term, RDFS.range
            )
            assert (subject, RDF.type, vocabulary.value(term, RDFS.domain)) in graph, term


def test_the_picture_shows_every_class(vocabulary):
    picture = (ROOT / "docs/reference/prov-model.svg").read_text(encoding="utf-8")
    classes = terms(vocabulary.subjects(RDF.type, OWL.Class))
    assert set(re.findall(r"pt:(\w+)", picture)) == classes, "edit docs/prov_model.py; make picture"
