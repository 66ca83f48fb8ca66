"""A file is shown with the params that were in force when it was saved."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import provtrack
from provtrack._api.lineage_pictures import Tracer
from tests.autolog.tracked import tracked
from tests.support import rows, write_script

DEFAULTS = {f"default{number}": number / 7 for number in range(20)}


def save(run, name):
    Path(name).write_text(name)
    run.log_artifact(name)


def params_of(name):
    return provtrack.open_store().why(name).to_dict()["nodes"][1]["params"]


def shown(name):
    """The names on the line of params, in order."""
    line = str(provtrack.open_store().why(name)).splitlines()[2]
    return [word.partition("=")[0] for word in line.split() if "=" in word]


@pytest.fixture
def two_trainings():
    with provtrack.start_run(run_id="a", params={"seed": 1, "lr": 0.125}) as run:
        save(run, "first.pt")
        run.log_params({"lr": 0.25, "momentum": 0.875})
        save(run, "second.pt")
    return provtrack.open_store()


def test_a_file_has_no_param_of_a_later_training(two_trainings):
    assert params_of("first.pt") == {"seed": 1, "lr": 0.125}
    assert params_of("second.pt") == {"seed": 1, "lr": 0.25, "momentum": 0.875}
    assert shown("first.pt") == ["lr", "seed"]
    two_trainings.why("first.pt").export("first.dot")
    assert "0.125" in Path("first.dot").read_text()
    assert "0.875" not in Path("first.dot").read_text()
    nodes = {node.name: node.params for node in Tracer(two_trainings, (9, 9)).around(["a"]).nodes}
    assert nodes["first.pt"] == {"seed": 1, "lr": 0.125}


def test_the_graph_links_each_save_to_its_own_params(two_trainings):
    found = two_trainings.sparql("""SELECT ?file ?name (STR(?value) AS ?text) {
        ?save a pt:Artifact ; rdfs:label ?file ;
            prov:wasInfluencedBy/prov:hadMember [ rdfs:label ?name ; prov:value ?value ]
        } ORDER BY ?file ?name""")
    assert rows(found, "file", "name", "text") == [
        ("first.pt", "lr", "0.125"),
        ("first.pt", "seed", "1"),
        ("second.pt", "lr", "0.25"),
        ("second.pt", "momentum", "0.875"),
        ("second.pt", "seed", "1"),
    ]
    assert provtrack.validate(two_trainings.run("a").path / "provenance.json").ok


def test_a_resumed_run_keeps_its_earlier_params_until_it_logs_others(two_trainings):
    with provtrack.start_run(run_id="a", resume="allow") as run:
        save(run, "third.pt")
        run.log_params({"lr": 0.5, "tuned": True})
    assert params_of("third.pt") == params_of("second.pt")
    assert params_of("first.pt") == {"seed": 1, "lr": 0.125}


def test_a_rank_that_logs_no_params_has_those_that_rank_0_had_at_the_time():
    def join(rank):  # a thread can have only one run
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(provtrack.start_run, run_id="a", rank=rank, world_size=2).result()

    first, second = join(0), join(1)
    first.log_param("lr", 0.125)
    save(second, "early.pt")
    first.log_params({"lr": 0.25, "momentum": 0.875})
    save(second, "late.pt")
    first.end("finished"), second.end("finished")
    assert params_of("early.pt") == {"lr": 0.125}
    assert params_of("late.pt") == {"lr": 0.25, "momentum": 0.875}


def test_the_programs_of_a_shell_script_do_not_share_their_params():
    write_script(
        """
        import argparse, sys
        parser = argparse.ArgumentParser()
        name = sys.argv[1].lstrip("-")
        parser.add_argument(sys.argv[1])
        parser.parse_args()
        open(f"{name}.pt", "w").write(name)
        """,
        "step.py",
    )
    step = f"{sys.executable} step.py"
    tracked(f"{step} --a 1; {step} --b 2", launcher=["sh"], name="job.sh")
    assert (params_of("a.pt"), params_of("b.pt")) == ({"a": "1"}, {"b": "2"})


def test_why_begins_with_what_was_set_and_then_what_differs(monkeypatch):
    own = {"width": 8, "optim.lr": 0.5, "batch": 96, "use_amp": False, "data": "a.csv", "p": 0.3}
    with provtrack.start_run("other", params=DEFAULTS | {"default9": 0}):
        pass
    with provtrack.start_run("mine", params=DEFAULTS | own | {"width": 16}):
        pass
    words = ["a.csv", "-b", "96", "--no-use-amp", "+lr=0.5", "--dropout=0.3"]
    monkeypatch.setattr(sys, "orig_argv", [sys.executable, "train.py", *words])
    with provtrack.start_run("mine", params=DEFAULTS | own) as run:
        save(run, "model.pt")
    first = ["optim.lr", "batch", "use_amp", "data", "p", "width"]
    assert shown("model.pt") == [*first, "default0", "default1"]
    assert provtrack.open_store().why("model.pt").to_dict()["nodes"][1]["leading_params"] == first
