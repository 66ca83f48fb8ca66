"""Gaps are shown where an answer depends on them, and nowhere else."""

import json
import math
import shutil
from pathlib import Path

import pytest

import provtrack
from provtrack._api.lineage_pictures import Tracer
from provtrack._recorder.run import writer_of
from provtrack._storage import liveness
from provtrack._storage.catalog import indexes
from tests.support import ROOT, column, rows, run_script

pytestmark = pytest.mark.filterwarnings("ignore::provtrack.ProvtrackWarning")


def job(run_id, *, reads=(), saves=(), gaps=(), **arguments):
    """A gap is its message, what it affects, and perhaps the file that it is about."""
    with provtrack.start_run(run_id=run_id, system_interval=None, **arguments) as run:
        for message, part, *path in gaps:
            where = str(Path(*path).absolute()) if path else None
            writer_of(run).channel.gap("hook_failed", message, affects=[part], path=where)
        for name in reads:
            run.use_artifact(name)
        for name in saves:
            run.log_artifact(write(name))


def write(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(name)
    return name


def messages(lineage):
    return {run: [gap.message for gap in gaps] for run, gaps in lineage.gaps.items()}


@pytest.fixture
def chain():
    write("raw.txt")
    parts = ("inputs", "outputs", "params", "metrics")
    job("prepare", reads=["raw.txt"], saves=["clean.txt"], gaps=[(f"<{p}>", p) for p in parts])
    job("train", reads=["clean.txt"], saves=["model.pt"])
    job("apart", reads=[write("other.txt")], saves=["apart.pt"])
    return provtrack.open_store()


def test_why_names_the_gaps_in_the_inputs_and_params_on_its_path(chain, cli):
    assert messages(chain.why("model.pt")) == {"prepare": ["<inputs>", "<params>"]}
    tree = cli("why", "model.pt").out
    assert "gap: <inputs>" in tree
    assert "<outputs>" not in tree
    assert "<metrics>" not in tree
    as_json = cli("why", "model.pt", "--json").json["gaps"]
    assert [(gap["run_id"], gap["affects"]) for gap in as_json] == [
        ("prepare", ["inputs"]),
        ("prepare", ["params"]),
    ]
    assert "gap" not in cli("why", "apart.pt").out


def test_an_exported_document_keeps_the_gaps_of_a_lineage(chain):
    chain.run("train").export("train.json", lineage=True)
    tree = str(provtrack.open_document("train.json").why("model.pt"))
    assert ("gap: <inputs>" in tree, "<outputs>" in tree) == (True, False)


def test_impact_names_the_gaps_in_the_outputs_on_its_path(chain):
    lineage = chain.impact("raw.txt")
    assert (messages(lineage), lineage.possible_runs) == ({"prepare": ["<outputs>"]}, [])


def test_a_file_that_no_run_made_may_come_from_one_with_incomplete_outputs(chain, cli):
    result = cli("why", write("mystery.pt"))
    assert result.status == 1
    assert "is known to have saved" in result.out
    assert "1 run may have made it" in result.out
    assert chain.why("mystery.pt").possible_runs == ["prepare"]


def test_show_verify_sql_and_the_graph_list_the_same_gaps(chain, cli):
    view, expected = chain.run("prepare"), ["<inputs>", "<outputs>", "<params>", "<metrics>"]
    as_dicts = [dict(gap) for gap in view.gaps]
    assert [gap["message"] for gap in as_dicts] == expected
    assert view.describe()["gaps"] == as_dicts == cli("show", "prepare", "--json").json["gaps"]
    assert json.loads((view.path / "run.json").read_text())["gaps"] == as_dicts
    assert cli("verify", "prepare", "--json").json["runs"][0]["gaps"] == as_dicts
    for command in ("show", "verify"):
        result = cli(command, "prepare")
        assert result.status == 0
        assert "params: <params>" in result.out
        assert "Gaps" not in cli(command, "train").out
    assert "1 run had gaps" in cli("verify").out
    assert column(chain.sql("SELECT message FROM gaps WHERE run_id = 'prepare'"), "message") == (
        expected
    )
    found = chain.sparql("""SELECT ?id ?message {
        ?gap a pt:Gap ; pt:cause "hook_failed" ; pt:affects "params" ; rdfs:label ?message ;
             prov:wasGeneratedBy/dcterms:isPartOf/pt:runId ?id }""")
    assert rows(found, "id", "message") == [("prepare", "<params>")]
    assert provtrack.validate(view.path / "provenance.json").ok


def test_impact_names_the_runs_with_a_gap_at_above_or_inside_the_target():
    write("data/a.h5"), write("data/b.h5"), write("data2/a.h5")
    job("file", gaps=[("touched", "inputs", "data/a.h5")])
    job("folder", gaps=[("touched", "inputs", "data")])
    job("elsewhere", gaps=[("touched", "inputs", "data2/a.h5"), ("made", "outputs", "data/a.h5")])
    store = provtrack.open_store()
    assert store.impact("data/a.h5").possible_runs == ["file", "folder"]
    assert store.impact("data/b.h5").possible_runs == ["folder"]
    assert store.impact("data").possible_runs == ["folder", "file"]
    assert store.why("data/a.h5").possible_runs == ["elsewhere"]
    Path("data/a.h5").unlink()
    assert store.impact("data/a.h5").possible_runs == ["file", "folder"]


def test_a_picture_gives_no_run_the_gaps_of_another():
    job("clean", reads=[write("data.txt")], saves=[write("model.pt")])
    job("unsure", gaps=[("unseen", "inputs")])
    nodes = Tracer(provtrack.open_store(), (9, 9)).around(["clean"]).nodes
    (run,) = [node for node in nodes if node.type == "run"]
    assert (run.gaps, run.possible_runs) == ([], ["unsure"])


def test_many_possible_runs_take_few_lines_and_the_index_follows_new_gaps(store, monkeypatch):
    monkeypatch.setattr(indexes, "_MIN_RUNS_WORTH_SAVING", 2)
    job("sure", reads=[write("data.txt")], gaps=[("unseen", "inputs")])
    job("clean")
    for number in range(8):
        job(f"run{number}", gaps=[("unseen", "inputs")])
    for _ in range(2):
        lineage = provtrack.open_store().impact("data.txt")
        assert (lineage.runs, len(lineage.possible_runs)) == (["sure"], 8)
        assert str(lineage).count("unseen") == 3
        assert "and 5 more" in str(lineage)
    assert (store / "cache/mentions").exists()
    job("clean", gaps=[("unseen", "inputs")], resume="allow")
    assert "clean" in provtrack.open_store().impact("data.txt").possible_runs


def test_a_gap_after_a_save_is_not_a_gap_of_that_save():
    with provtrack.start_run(run_id="a") as run:
        run.log_artifact(write("early.pt"))
        run.log_dataset("s3://bucket/test")
        run.log_artifact(write("late.pt"))
    job("a", gaps=[("second attempt", "inputs")], resume="allow")
    store = provtrack.open_store()
    assert store.why("early.pt").gaps == {}
    assert [gap.kind for gap in store.why("late.pt").gaps["a"]] == ["described_only"]
    assert [gap.attempt for gap in store.why("a").gaps["a"]] == [1, 2]


def test_past_the_limit_one_gap_stands_for_any_further_file(cli):
    job("a", gaps=[(f"touched {n}", "inputs", f"{n}.h5") for n in range(300)])
    store = provtrack.open_store()
    *listed, rest = store.run("a").gaps
    assert (len(listed), rest.path, rest.affects) == (100, None, ["inputs"])
    assert "further ones are not listed" in rest.message
    assert store.impact(write("299.h5")).possible_runs == ["a"]
    assert cli("show").out.count("touched") == 5


def test_a_task_that_loses_files_is_a_gap_and_another_is_only_a_notice():
    with provtrack.start_run() as run:
        writer_of(run).channel.failed(KeyError("heartbeat"))
        writer_of(run).channel.failed_on_files(OSError("files"))
    described = provtrack.open_store().run(run.id).describe()
    assert [(gap["kind"], gap["affects"]) for gap in described["gaps"]] == [
        ("task_failed", ["inputs", "outputs"])
    ]
    assert len(described["notices"]) == 1


def test_a_killed_run_may_lack_files_but_those_on_record_are_whole():
    write("data.txt")
    run_script(
        """
        import os, provtrack
        run = provtrack.start_run(run_id="killed")
        run.log_artifact("data.txt")
        os.kill(os.getpid(), 9)
        """,
        code=-9,
    )
    store = provtrack.open_store()
    assert [(gap.kind, gap.inferred) for gap in store.run("killed").gaps] == [("killed", True)]
    assert store.why("data.txt").gaps == {}
    assert store.why(write("last.pt")).possible_runs == ["killed"]


def test_the_warnings_of_the_first_release_are_read_as_gaps():
    with provtrack.start_run() as run:
        for message in (
            "Over 2,000 single files were read or written, and further ones, such as /a, are not",
            "python ran untracked, so only its output and exit code are recorded.",
            "FLOPs of 'model' not counted",
        ):
            writer_of(run).channel.notice(message, message)
    gaps = provtrack.open_store().run(run.id).gaps
    assert [gap.kind for gap in gaps] == ["limit_reached", "process_not_followed"]


def test_a_released_store_has_its_gaps_although_its_derived_files_do_not(store, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", -math.inf)
    shutil.copytree(ROOT / "tests/stores/format-1", store)
    opened = provtrack.open_store()
    assert "killed" in [gap.kind for gap in opened.run("killed").gaps]
    n_gaps = 0
    for view in opened.runs():
        assert view.describe(check=False)["gaps"] == [dict(gap) for gap in view.gaps]
        n_gaps += len(view.gaps)
    assert opened.sparql("SELECT ?gap { ?gap a pt:Gap }").num_rows == n_gaps
    assert opened.verify(store_only=True).ok
