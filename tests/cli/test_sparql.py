import io
import sys
from pathlib import Path

import pytest

import provtrack
from tests.support import shared

NAMES = "SELECT ?name { [] a pt:Run ; rdfs:label ?name } ORDER BY ?name"


@pytest.mark.slow
def test_answers_come_as_a_table_or_as_json(cli, monkeypatch):
    for name in ("a", "b", "c"):
        provtrack.start_run(name, system_interval=None).end()
    assert cli("sparql", NAMES).rows == [["name"], ["a"], ["b"], ["c"]]
    assert "1 more row" in cli("sparql", NAMES, "--limit", "2").out
    assert cli("sparql", "ASK { [] a pt:Run }", "--json").json is True
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NAMES.encode("utf-8-sig"))))
    assert cli("sparql", "-", "--json").json == [{"name": name} for name in "abc"]


def test_a_mistyped_query_is_refused_in_one_line(cli, store):
    store.mkdir()
    assert "line 2, column 1" in cli("sparql", "SELECT *\nWERE {}").refusal


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["primer.provn", "primary.cwlprov.json", "primary.cwlprov.provn", "primary.cwlprov.ttl"],
)
def test_other_tools_documents_are_queried_with_their_own_prefixes(cli, store, name):
    own = "?made prov:wasGeneratedBy ex:correct" if "primer" in name else "?by a wfprov:ProcessRun"
    query = f"SELECT ?used {{ ?made prov:wasGeneratedBy ?by . ?by prov:used ?used . {own} }}"
    assert cli("sparql", query, "--document", shared(f"prov-corpus/real/{name}"), "--json").json
    assert not store.exists()


def test_a_bundle_is_in_the_default_graph_and_in_its_own(cli):
    Path("doc.provn").write_text("""document
        default <http://example.org/>
        bundle b
          prefix in <http://example.org/inner/>
          used(in:fit, in:data, 2020-01-01T00:00:00)
        endBundle
        endDocument""")
    query = "SELECT * { in:fit prov:used ?x . GRAPH :b { in:fit prov:used ?x } }"
    assert cli("sparql", query, "--document", "doc.provn", "--json").json == [
        {"x": "http://example.org/inner/data"}
    ]
