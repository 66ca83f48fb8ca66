import json
import math
import re
import time
from collections import Counter

import pytest
import rdflib
from prov.model import ProvCommunication, ProvDocument, ProvElement

import provtrack
from provtrack._exporters.prov_formats import merged_document
from tests.exporters.runs import (
    NAMES,
    VALUES,
    awkward,
    export,
    pipeline,
    records,
    start,
    view_of,
    write,
)

READERS = {
    "prov-json": {"format": "json"},
    "prov-n": {"format": "provn"},
    "prov-xml": {"format": "xml"},
    "turtle": {"format": "rdf", "rdf_format": "turtle"},
    "json-ld": {"format": "jsonld"},
}


def load(name, *views):
    return ProvDocument.deserialize(content=export(name, *views), **READERS[name])


def comparable(document):
    """Its records, in a form in which NaN equals NaN, as it does in `prov` only from 3.3."""
    return Counter(
        (
            record.get_type(),
            record.identifier,
            frozenset((k, math.nan if v != v else v) for k, v in record.attributes),
        )
        for record in document.get_records()
    )


def unescaped(text):
    return re.sub("␛([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)


@pytest.mark.parametrize("name", READERS)
def test_awkward_names_and_values_load_back_as_an_equal_document(name):
    view = awkward()
    document = load(name, view)
    assert comparable(document) == comparable(view.prov())
    values = {
        unescaped(str(record.label)): value
        for record in document.get_records(ProvElement)
        for value in record.get_attribute("prov:value")
    }
    assert [unescaped(values[each]) for each in NAMES] == NAMES
    assert [repr(values.get(f"v{i}")) for i in range(len(VALUES))] == list(map(repr, VALUES))


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_a_lineage_loads_back_as_an_equal_document(name):
    views = pipeline()
    assert load(name, *views) == merged_document(records(views))


@pytest.mark.slow
def test_a_sharded_and_resumed_run_loads_back_from_every_form():
    for attempt in (1, 2):
        for rank in (0, 1):
            options = {"rank": rank, "world_size": 2, "resume": "allow"}
            with provtrack.start_run(run_id="r", **options) as run:
                run.define_metric("loss", best="min", goal=1)
                run.log({"loss": 1 / attempt}, attempt)
                run.log_dataset(write("data.csv", "data"))
                for step in (1, 2):
                    shard = write(f"model/{rank}.pt", f"{attempt} {rank} {step}")
                    run.log_artifact(shard, name="model", step=step, shard=True)
    view = view_of("r")
    assert [name for name in READERS if load(name, view) != view.prov()] == []


def test_the_local_time_zone_changes_no_form(monkeypatch):
    start("r").end()
    expected = view_of("r").prov()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        time.tzset()
        loaded = [load(name, view_of("r")) for name in READERS]
    time.tzset()
    assert loaded == [expected] * len(READERS)


@pytest.mark.slow
def test_a_lineage_declares_each_thing_once_under_its_own_iri():
    views = pipeline()
    merged = load("prov-json", *views)
    iris = Counter(record.identifier.uri for record in merged.get_records(ProvElement))
    assert set(iris.values()) == {1}
    apart = {r.identifier.uri for view in views for r in view.prov().get_records(ProvElement)}
    assert set(iris) == apart - {"https://c.example.org/run-pretrain"}
    informed = [[end.uri for end in r.args] for r in merged.get_records(ProvCommunication)]
    assert ["https://c.example.org/run-tune", "https://b.example.org/run-pretrain"] in informed


def test_json_ld_is_rdf_with_no_remote_context():
    text = export("json-ld", awkward())
    assert all(isinstance(context, dict) for context in json.loads(text)["@context"])
    graph = rdflib.Graph().parse(data=text, format="json-ld")
    assert (None, rdflib.RDF.type, rdflib.URIRef("urn:provtrack:vocabulary:Run")) in graph
    assert (None, rdflib.RDFS.label, rdflib.Literal(NAMES[1])) in graph
