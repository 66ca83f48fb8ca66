import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from tests.support import column, latest


@pytest.fixture
def view():
    with provtrack.start_run("digits", run_id="first") as run:
        run.log({"loss": 0.5})
        Path("model.pt").write_text("weights")
        run.log_artifact("model.pt")
    return latest()


def test_a_new_name_is_the_name_everywhere_and_the_digest_stays(cli, view):
    digest = view.verify().digest
    assert cli("rename", "first", "warm start").status == 0
    store = provtrack.open_store()
    assert view.name == store.run("warm start").name == "warm start"
    assert view.experiment == "digits"
    assert [run.id for run in store.runs("name = 'warm start'")] == ["first"]
    assert "warm start" in str(store.why("model.pt"))
    assert store.sparql('ASK { [a pt:Run; rdfs:label "warm start"] }')
    assert cli("show", "first", "--json").json["former_names"] == ["digits"]
    assert view.verify(expect=digest).ok


def test_notes_are_shown_found_and_removed(cli, view):
    digest = view.verify().digest
    cli("note", "first", "Warmup was too short.\nTry 500 steps \udce9.")
    cli("note", "first", "second", "thought")
    store = provtrack.open_store()
    assert [note.text for note in view.notes] == [
        "Warmup was too short.\nTry 500 steps \udce9.",
        "second thought",
    ]
    assert "Try 500 steps" in cli("show", "first").out
    assert [run.id for run in store.runs("warmup")] == ["first"]
    assert store.sparql('ASK { [] pt:note "second thought" }')
    assert [note["text"] for note in cli("note", "first", "--remove", "1", "--json").json] == [
        "second thought"
    ]
    assert "no run has 'warmup'" in cli("runs", "--where", "warmup").refusal
    assert view.verify(expect=digest).ok


def test_edits_in_two_stores_merge_without_loss(view, store):
    shutil.copytree(store, "other")
    other = provtrack.open_store("other")
    view.note("here")
    view.rename("a")
    other.run("first").note("there")
    other.run("first").rename("b")
    other.sync(store)
    provtrack.open_store().sync("other")
    for merged in (view, other.run("first")):
        assert [note.text for note in merged.notes] == ["here", "there"]
        assert (merged.name, merged.describe()["former_names"]) == ("b", ["digits", "a"])


def test_a_live_run_can_be_renamed_and_noted():
    with provtrack.start_run() as run:
        run.log({"loss": 1.0})
        for words in (["rename", run.id, "live"], ["note", run.id, "looks fine"]):
            subprocess.run([sys.executable, "-m", "provtrack", *words], check=True)
        run.log({"loss": 2.0})
    assert (latest().name, latest().notes[0].text) == ("live", "looks fine")
    assert column(latest().metrics("loss")) == [1.0, 2.0]
    assert latest().verify().findings == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["rename", "first", " "], "blank"),
        (["rename", "first", "latest"], "taken for the newest run"),
        (["rename", "frist", "x"], "Closest: 'first'"),
        (["note", "first", ""], "1 to 100,000 characters"),
        (["note", "first", "text", "--remove", "3"], "has no note 3"),
    ],
)
def test_a_refused_edit_changes_nothing(cli, view, words, said):
    files = sorted(view.path.rglob("*"))
    assert said in cli(*words).refusal
    assert sorted(view.path.rglob("*")) == files
