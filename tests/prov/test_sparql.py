import json
import math
import shutil
import socket
import threading
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pytest
import rdflib
from rdflib.plugins.sparql import prepareQuery

import provtrack
from provtrack._prov.document import PT
from provtrack._prov.sparql import queries as sparql
from provtrack._prov.sparql.queries import QueryGraph
from tests.support import ROOT, column, rows, run_script

UPSTREAM = "(prov:wasDerivedFrom|prov:specializationOf/^prov:specializationOf)+"
ODD = 'a "b" <c>\\ \n 数'


def stage(name, source, target, **options):
    with provtrack.start_run(name, system_interval=None, **options) as run:
        run.use_artifact(source)
        run.log({"loss": 0.5}, step=0)
        for step in range(2):
            Path(target).write_text(f"{name} {step}")
            run.log_artifact(target, step=step)
    return run


@pytest.fixture
def pipeline():
    Path("raw").write_text("raw")
    stage("prepare", "raw", "clean", namespace="example.org")
    params = {"lr": 1e-5, "n": 2**40, "nan": math.nan, "on": True, "list": [1], ODD: ODD}
    stage("train", "clean", "model", params=params)
    return provtrack.open_store()


@pytest.fixture
def empty(store):
    store.mkdir()
    return provtrack.open_store()


@pytest.fixture
def listener(monkeypatch):
    """A loopback URL, and the connections that were made to it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    connections = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            while True:
                try:
                    connection, address = server.accept()
                except OSError:
                    return
                connections.append(address)
                connection.close()

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/", connections
        server.shutdown(socket.SHUT_RDWR)


@pytest.mark.slow
def test_plain_patterns_work_beside_the_qualified_ones(pipeline):
    table = pipeline.sparql("""SELECT ?input ?output {
        ?rank prov:used ?use ; prov:qualifiedUsage [ prov:entity ?use ; prov:hadRole pt:inputRole ].
        ?save prov:wasGeneratedBy ?rank ; prov:qualifiedGeneration/prov:atTime ?time ;
              prov:wasRevisionOf ?old ; prov:wasDerivedFrom ?old, ?use ; rdfs:label ?output .
        ?rank dcterms:isPartOf/prov:wasAssociatedWith/a pt:User .
        ?use rdfs:label ?input } ORDER BY ?input""")
    assert rows(table, "input", "output") == [("clean", "model"), ("raw", "clean")]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dataset.default_context:DeprecationWarning")
def test_the_triples_include_all_that_provs_own_writer_gives(pipeline):
    def described(graph):
        """Each triple, with a blank node replaced by what is said of it."""

        def value(term):
            if isinstance(term, rdflib.BNode):
                return frozenset((p, value(o)) for p, o in graph.predicate_objects(term))
            if not isinstance(term, rdflib.Literal):
                return term
            plain = term.toPython()
            return plain if isinstance(plain, datetime) else repr(plain)

        return [(s, p, value(o)) for s, p, o in graph if not isinstance(s, rdflib.BNode)]

    ours = described(pipeline.graph())
    for view in pipeline.runs():
        text = view.prov().serialize(format="rdf", rdf_format="turtle")
        theirs = described(rdflib.Graph().parse(data=text, format="turtle"))
        assert len(theirs) > 50
        for s, p, o in theirs:
            found = [each[2] for each in ours if each[:2] == (s, p)]
            assert o in found or any(isinstance(each, frozenset) and o <= each for each in found)


def test_every_term_in_a_graph_is_known(pipeline):
    used = {str(term) for triple in pipeline.graph() for term in triple}
    ours = {term.removeprefix(PT.uri) for term in used if term.startswith(PT.uri)}
    assert {"Run", "runId"} <= ours <= set(sparql.TERMS)


def test_the_known_terms_are_those_of_the_published_vocabulary():
    subjects = map(str, rdflib.Graph().parse(ROOT / "schemas/vocabulary.ttl").subjects())
    published = {iri.removeprefix(PT.uri) for iri in subjects if iri.startswith(PT.uri)}
    assert published - {""} == set(sparql.TERMS)


def test_a_path_crosses_runs_through_shared_contents(pipeline):
    query = f'SELECT DISTINCT ?name {{ [rdfs:label "model"] {UPSTREAM} [rdfs:label ?name] }}'
    assert set(column(pipeline.sparql(query), "name")) == {"model", "clean", "raw"}


@pytest.mark.slow
def test_a_path_follows_a_chain_of_ten_thousand_runs():
    def link(n):
        pairs = {"_:a": (f"id:use{n}", f"id:bytes{n}"), "_:b": (f"id:save{n}", f"id:bytes{n + 1}")}
        return {
            "wasDerivedFrom": {
                "_:d": {"prov:generatedEntity": f"id:save{n}", "prov:usedEntity": f"id:use{n}"}
            },
            "specializationOf": {
                name: {"prov:specificEntity": specific, "prov:generalEntity": general}
                for name, (specific, general) in pairs.items()
            },
        }

    graph = QueryGraph(map(link, range(10_000)))
    table = graph.answer(f"SELECT (COUNT(*) AS ?n) {{ id:save9999 {UPSTREAM} ?x }}")
    assert column(table, "n") == [20_000]


def test_columns_have_the_types_of_their_values(pipeline):
    table = pipeline.sparql("""SELECT * {
        ?run a pt:Run ; prov:startedAtTime ?time ; rdfs:label "train" .
        VALUES (?int ?float ?flag ?mixed ?huge ?inexact ?unbound) {
            (1 1 true 1 1 9007199254740993 UNDEF)
            (UNDEF 2.5 false "a" 18446744073709551616 0.5 UNDEF) } }""")
    assert dict(zip(table.schema.names, table.schema.types, strict=True)) == {
        "time": pa.timestamp("us", "UTC"),
        "int": pa.int64(),
        "float": pa.float64(),
        "flag": pa.bool_(),
        **dict.fromkeys(["run", "mixed", "huge", "inexact", "unbound"], pa.string()),
    }
    assert set(column(table, "int")) == {1, None}


@pytest.mark.slow
def test_params_keep_their_values_and_text_stays_text(pipeline):
    def value(name):
        query = f"SELECT ?value {{ [] rdfs:label {json.dumps(name)} ; prov:value ?value }}"
        return column(pipeline.sparql(query))[0]

    assert [value(name) for name in ("lr", "n", "on", ODD)] == [1e-5, 2**40, True, ODD]
    assert math.isnan(value("nan"))


@pytest.mark.slow
def test_ask_gives_a_bool_and_construct_gives_triples(pipeline):
    assert pipeline.sparql("ASK { ?r a pt:Run }") is True
    assert pipeline.sparql("ASK { ?r pt:error ?e }") is False
    made = pipeline.sparql('CONSTRUCT { id:x id:y ?n } { [a pt:Run; rdfs:label ?n, "train"] }')
    assert made.to_pylist() == [
        {"subject": "urn:provtrack:id:x", "predicate": "urn:provtrack:id:y", "object": "train"}
    ]
    assert "train" in column(
        pipeline.sparql(f"DESCRIBE id:run-{pipeline.run('train').id}"), "object"
    )


def test_a_query_may_redefine_a_prefix(empty):
    table = empty.sparql("PREFIX pt: <urn:mine:> SELECT (pt:x AS ?value) {}")
    assert column(table) == ["urn:mine:x"]


@pytest.mark.slow
def test_live_and_killed_runs_are_in_the_graph():
    source = """
        import os, provtrack
        provtrack.start_run("killed").flush()
        os.kill(os.getpid(), 9)
    """
    run_script(source, code=-9)
    provtrack.start_run("live").flush()
    table = provtrack.open_store().sparql("SELECT * { [] a pt:Run; rdfs:label ?n; pt:status ?s }")
    assert sorted(rows(table, "n", "s")) == [("killed", "crashed"), ("live", "running")]


@pytest.mark.slow
def test_provenance_json_is_used_only_while_it_is_current(pipeline):
    view = pipeline.run("train")
    saved, query = view.path / "provenance.json", 'ASK { ?r pt:experiment "edited" }'
    saved.write_text(saved.read_text().replace('"train"', '"edited"'))
    assert pipeline.sparql(query) is True
    shutil.copy(pipeline.run("prepare").path / "run.json", view.path)
    assert pipeline.sparql(query) is False
    (pipeline.run("prepare").path / "provenance.json").write_text("{")
    assert pipeline.sparql('ASK { ?r pt:experiment "prepare" }') is True


REMOTE = [
    "SELECT * { SERVICE <URL> { ?s ?p ?o } }",
    "SELECT * { sErViCe SILENT <URL> { ?s ?p ?o } }",
    "PREFIX a: <URL> SELECT * { SERVICEa:b { ?s ?p ?o } }",
    "SELECT * { FILTER(1<2)SERVICE#>\n<URL> { ?s ?p ?o } }",
    "ASK { FILTER NOT EXISTS { SERVICE <URL> { ?s ?p ?o } } }",
    "SELECT (EXISTS { SERVICE <URL> { ?s ?p ?o } } AS ?x) {}",
    r"SELECT * { SERVIC\u0045 <URL> { ?s ?p ?o } }",
    "SELECT * FROM <URL> { ?s ?p ?o }",
    "SELECT * FROM NAMED <URL> { GRAPH ?g { ?s ?p ?o } }",
]
UPDATES = ["LOAD <URL>", "INSERT DATA { <URL> a <URL> }", "DELETE WHERE { ?s ?p ?o }", "CLEAR ALL"]


@pytest.mark.parametrize("query", REMOTE + UPDATES)
def test_a_query_cannot_reach_the_network_or_write(empty, listener, query):
    url, connections = listener
    for ask in (empty.sparql, empty.graph().query, empty.graph().update):
        with pytest.raises(ValueError, match=r"line \d+, column \d+|read-only"):
            ask(query.replace("URL", url))
    assert connections == []


@pytest.mark.parametrize("query", [query for query in REMOTE if "SERVICEa" not in query])
def test_rdflibs_own_engine_cannot_reach_the_network_either(empty, listener, query):
    url, connections = listener
    graph, query = empty.graph(), query.replace("URL", url)
    for ask in (
        lambda: graph.query(prepareQuery(query)),
        lambda: graph.query(query, use_store_provided=False),
        lambda: (graph + graph).query(query),
    ):
        with pytest.raises(ValueError, match="is refused"):
            list(ask())
    assert connections == []


def test_the_refused_words_are_fine_where_they_are_not_keywords(empty):
    table = empty.sparql("""PREFIX service: <urn:from:> # SERVICE <x> FROM LOAD
        SELECT ?from ?serviq ?service (service:load AS ?iri) {
            VALUES (?from ?service ?serviq) { ("SERVICE <x> {}" '''\\from''' 1) } }""")
    assert table.to_pylist() == [
        {"from": "SERVICE <x> {}", "serviq": 1, "service": "\from", "iri": "urn:from:load"}
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEC * { ?s ?p ?o }", "line 1, column 1: 'SELEC' is not a keyword. Closest: SELECT"),
        ("SELECT * {\n ?s prv:used ?o }", "line 2, column 5: there is no prefix prv:.*prov:, pt:"),
        ("SELECT * {\n?s ?p ?o\n?a ?b ?c }", r"line 3, column 1: '\?a' was not expected"),
        ("SELECT * { ?s ?p '数\n' }", "line 1, column 18: this string is never closed"),
        ("SELECT * { ?s ?p '数' ?x }", r"line 1, column 22: '\?x' was not"),
        ("SELECT * { ?s ?p ?o", "column 10: this { is never closed"),
        ("SELECT * {} LIMIT", "column 18: the query is not complete"),
        ("", "column 1: the query is not complete"),
        ("SELECT ?s (COUNT(*) AS ?n) { ?s ?p ?o }", "neither in GROUP BY"),
        ("SELECT * FROM <urn:g> {}", "column 10: FROM is refused"),
        ("SELECT (id:f(1) AS ?x) {}", "urn:provtrack:id:f"),
        pytest.param("ASK " + "{" * 10_000, "brackets are open", id="nested"),
    ],
)
def test_a_mistyped_query_gets_its_place_and_a_remedy(empty, query, message):
    with pytest.raises(provtrack.ProvtrackError, match=message):
        empty.sparql(query)


@pytest.mark.parametrize(
    ("term", "closest"),
    [
        ("pt:runID", "pt:runId"),
        ("prov:generatedBy", "prov:wasGeneratedBy"),
        ("prov:label", "rdfs:"),
    ],
)
def test_an_unknown_term_gets_the_closest_ones(empty, term, closest):
    with pytest.warns(provtrack.ProvtrackWarning, match=f"{term} is not.*Closest:.*{closest}"):
        assert empty.sparql(f"SELECT * {{ ?s {term} ?o }}").shape == (0, 2)


def test_a_term_that_this_store_happens_to_lack_gets_no_warning(empty, recwarn):
    assert empty.sparql("ASK { ?s pt:error|prov:wasQuotedFrom 'pt:nothing' }") is False
    assert list(recwarn) == []


@pytest.mark.slow
def test_the_rdflib_graph_has_the_prefixes_and_answers_queries(pipeline):
    graph = pipeline.graph()
    assert isinstance(graph, rdflib.Graph)
    assert "pt:Run" in graph.serialize(format="turtle")
    query = "SELECT ?name { ?run a ?type ; rdfs:label ?name }"
    bound = graph.query(query, initBindings={"type": rdflib.URIRef(PT["Run"].uri)})
    for result in (bound, graph.query(query.replace("?type", "pt:Run"))):
        assert sorted(str(row.name) for row in result) == ["prepare", "train"]


@pytest.mark.slow
def test_reading_a_store_does_not_load_the_engine(empty):
    source = "import provtrack, sys; provtrack.open_store().runs(); print(list(sys.modules))"
    assert "oxigraph" not in run_script(source).stdout
