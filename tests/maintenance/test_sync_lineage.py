"""`sync --lineage` gives another store what `why` needs."""

from pathlib import Path

import pytest

import provtrack


def step(run_id, inputs, output, **options):
    with provtrack.start_run(run_id=run_id, name=f"the-{run_id}", **options) as run:
        for path in inputs:
            run.use_artifact(path)
        Path(output).write_text(f"made by {run_id}")
        run.log_artifact(output)


@pytest.fixture
def source():
    Path("raw.csv").write_text("3,1,2")
    step("prepare", ["raw.csv"], "clean.csv")
    step("train", ["clean.csv"], "model.pt")
    step("sibling", ["clean.csv"], "other.pt")
    step("tune", ["model.pt"], "tuned.pt")
    step("later", ["tuned.pt"], "report.txt")
    return provtrack.open_store()


def test_why_gives_the_same_answer_in_the_other_store_and_no_other_run_goes(source):
    result = source.sync("shared", "tune", lineage=True)
    assert (result.runs, result.upstream) == (3, ("train", "prepare"))
    assert (result.untraced_inputs, result.missing_parents) == (("raw.csv",), ())
    shared = provtrack.open_store("shared")
    assert {view.id for view in shared.runs()} == {"prepare", "train", "tune"}
    assert str(shared.why("tuned.pt")) == str(source.why("tuned.pt"))
    assert (
        shared.run("train").artifact_path("model.pt", in_store=True).read_text() == "made by train"
    )
    assert source.sync("shared", "tune", "train", lineage=True).upstream == ("prepare",)
    assert source.sync("alone", "tune").runs == 1
    assert source.sync("whole", lineage=True).runs == 5


def test_the_command_names_what_came_along_and_what_is_not_here(source, cli):
    step("fork", ["tuned.pt"], "fork.pt", parent="sibling")
    source.remove("sibling", "prepare")
    assert cli("sync", "shared", "fork", "--lineage").out.splitlines()[1:] == [
        "With 2 runs upstream: the-tune (tune), the-train (train).",
        "Made by no run in this store, so `why` ends there: clean.csv.",
        "Parents that are not in this store: sibling.",
    ]
    again = cli("sync", "shared", "fork", "--lineage", "--json").json
    assert (again["files"], again["upstream"]) == (0, ["tune", "train"])
    assert (again["untraced_inputs"], again["missing_parents"]) == (["clean.csv"], ["sibling"])
