import json
from pathlib import Path

import jsonschema
import pytest
import rdflib
from prov.model import ProvActivity, ProvDocument, ProvRelation
from rdflib.namespace import PROV

import provtrack
from tests.support import shared

ODD = 'a "b" <c> λ [d]'


def write(name, text):
    Path(name).write_text(text)
    return name


def train(run_id, steps=100, namespace=None):
    torch = pytest.importorskip("torch")
    for rank in (1, 0):
        with provtrack.start_run(
            ODD,
            run_id=run_id,
            rank=rank,
            world_size=2,
            namespace=namespace,
            params={ODD: ODD, "lr": 0.1, "none": None, "sizes": [1], "big": 2**70},
        ) as run:
            run.log_dataset(write("data.csv", "data"))
            run.log_model(torch.nn.Linear(1, 1))
            for step in range(steps):
                run.log({"loss": 1 / (step + 1), ODD: float("inf")}, step, context="train")
            if rank == 0:
                run.log_artifact(write("best.pt", "first"), step=1)
                run.use_artifact(write("late.csv", "late"))
                run.log_artifact(write("best.pt", "second"), step=2)
                run.use_artifact("best.pt", name="reloaded")
                run.log({"accuracy": 1}, context="test")
    return provtrack.open_store().run(run_id)


def edges(document, kind):
    """The relations of one kind, as pairs of labels."""

    def label(identifier):
        (record,) = document.get_record(identifier)
        step = "".join(f"@{step}" for step in record.get_attribute("pt:step"))
        return f"{record.label}{step}"

    found = (r for r in document.get_records(ProvRelation) if type(r).__name__ == f"Prov{kind}")
    return {(label(relation.args[0]), label(relation.args[1])) for relation in found}


@pytest.mark.slow
def test_provenance_json_loads_as_the_views_graph_and_passes_the_schema():
    view = train("r")
    path = view.path / "provenance.json"
    assert ProvDocument.deserialize(path) == view.prov()
    schema = json.loads(shared("prov-corpus/schemas/prov-json.schema.json").read_bytes())
    jsonschema.validate(json.loads(path.read_bytes()), schema)


@pytest.mark.parametrize(
    ("namespace", "prefix"),
    [
        (None, "urn:provtrack:id:"),
        ("www.example.org", "https://www.example.org/"),
        ("lab:8080", "https://lab:8080/"),
        ("http://example.org/my lab#", "http://example.org/my%20lab#"),
    ],
)
def test_the_graph_converts_to_rdf_with_sound_iris(namespace, prefix):
    turtle = train("r", namespace=namespace).prov().serialize(format="rdf", rdf_format="turtle")
    graph = rdflib.Graph().parse(data=turtle, format="turtle")
    run = rdflib.URIRef(f"{prefix}run-r")
    assert (run, rdflib.RDF.type, PROV.Activity) in graph
    assert str(graph.value(run, rdflib.RDFS.label)) == ODD


@pytest.mark.slow
def test_the_graph_does_not_grow_with_the_steps():
    short, long = (
        ProvDocument.deserialize(train(f"r{steps}", steps).path / "provenance.json")
        for steps in (100, 100_000)
    )
    assert len(short.get_records()) == len(long.get_records())
    (loss,) = (record for record in long.get_records() if record.label == "loss")
    figures = [loss.get_attribute(f"pt:{term}") for term in ("count", "last", "min", "max")]
    assert figures == [{100_000}, {1e-5}, {1e-5}, {1.0}]
    assert loss.get_attribute("prov:location") == {"metrics/"}


def test_a_save_derives_only_from_what_was_used_before_it():
    document = train("r").prov()
    derived = edges(document, "Derivation")
    assert {pair for pair in derived if pair[0].startswith("best")} == {
        ("best.pt@1", "data.csv"),
        ("best.pt@2", "data.csv"),
        ("best.pt@2", "late.csv"),
        ("best.pt@2", "best.pt@1"),
    }
    assert ("accuracy", "reloaded") in derived
    assert ("loss", "reloaded") not in derived
    assert ("best.pt@2", "rank 0") in edges(document, "Generation")
    assert {("rank 1", "data.csv"), ("attempt 1", "params")} <= edges(document, "Usage")
    content = dict(edges(document, "Specialization"))
    assert content["reloaded"] == content["best.pt@2"] != content["best.pt@1"]
    assert not set(content.values()) & {end for pair in derived for end in pair}


def test_ranks_are_part_of_an_attempt_which_is_part_of_the_run():
    document = train("r").prov()
    part_of = {
        activity.label: document.get_record(whole)[0].label
        for activity in document.get_records(ProvActivity)
        for whole in activity.get_attribute("dcterms:isPartOf")
    }
    assert part_of == {"rank 0": "attempt 1", "rank 1": "attempt 1", "attempt 1": ODD}
    assert ("attempt 1", f"provtrack {provtrack.__version__}") in edges(document, "Association")
