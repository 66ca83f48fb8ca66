import json

import numpy as np
import pytest

import provtrack
from provtrack._analysis import excerpts
from provtrack._cli import main
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.source import StoreSource
from tests.support import latest


@pytest.fixture
def show(capsys):
    def run(*options):
        assert main(["show", *options]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if options else out

    return run


def about(value):
    return pytest.approx(value, rel=0.01)


def train(clock, *, ranks=2, label=int, passes=2):
    """100 steps of 0.1 s, one of which waits 1 s more for its data."""
    for rank in range(ranks):
        with provtrack.start_run(run_id="job", rank=rank, world_size=ranks) as run:
            for step in range(100):
                with run.phase("data", step=label(step)):
                    clock.wait(1.02 if step == 50 else 0.02)
                for _ in range(passes):
                    with run.phase("forward", step=label(step)), run.phase("attention"):
                        clock.wait(0.07 / passes)
                with run.phase("optimizer", step=label(step)):
                    clock.wait(0.01)
                run.log_samples(range(8), {"a": [0.0] * 8, "b": [1.0] * 8}, step, context="train")
            with run.phase("validation"), run.phase("batches"), run.phase("forward"):
                clock.wait(3)
            run.log_samples(range(5), context="validation")
            with run.phase("checkpoint"):
                clock.wait(2)


@pytest.mark.parametrize("label", [int, lambda step: step // 20, lambda step: None])
def test_a_step_is_broken_down_however_steps_are_numbered(clock, show, label):
    train(clock, label=label)
    phases = show("--json")["phases"]
    parts = {row["name"]: row for row in phases["training"]}
    shares = {"data": 3 / 11, "forward": 7 / 11, "optimizer": 1 / 11, "attention": 7 / 11}
    assert {name: row["share"] for name, row in parts.items()} == about(shares)
    assert [parts["data"][key] for key in ("mean_s", "p50_s", "p95_s")] == about([0.03, 0.02, 0.02])
    assert (parts["forward"]["mean_s"], phases["step"]["mean_s"]) == about((0.07, 0.11))
    assert (phases["steps"], phases["steps_per_s"]) == (100, about(100 / 11))
    assert phases["samples_per_s"] == about(1600 / 11)


def test_evaluation_and_checkpoints_are_apart_from_the_step(clock, show):
    train(clock)
    phases, page = show("--json")["phases"], show()
    assert {row["name"] for row in phases["evaluation"]} == {"validation", "batches", "forward"}
    assert [(row["name"], row["mean_s"]) for row in phases["other"]] == [("checkpoint", about(2))]
    texts = ["100 steps, 9.09 steps/s, 145 samples/s", "27.3%", "    attention", "Evaluation"]
    places = [page.index(text) for text in [*texts, "Other phases"]]
    assert places == sorted(places)


@pytest.mark.parametrize("label", [int, lambda step: step // 20, lambda step: None])
def test_marks_with_unknown_names_make_a_step_too(clock, show, label):
    with provtrack.start_run() as run:
        for step in range(40):
            for name, seconds in (("rollout", 0.3), ("learn", 0.1)):
                clock.wait(seconds)
                run.mark(name, step=label(step))
    phases = show("--json")["phases"]
    assert (phases["steps"], phases["samples_per_s"]) == (40, None)
    assert [row["share"] for row in phases["training"]] == about([0.75, 0.25])


@pytest.mark.slow
def test_a_long_run_is_estimated_from_part_of_it_and_says_so(clock, show, monkeypatch):
    train(clock, ranks=4)
    monkeypatch.setattr(excerpts, "_MAX_ROWS", 1000)
    shown = show("--json")
    assert shown["samples"][0] == {"context": "train", "count": 3200, "estimated": True}
    assert [shown["phases"][key] for key in ("steps", "samples_per_s")] == about([100, 3200 / 11])
    assert "estimated from part of the run" in show()


@pytest.mark.slow
@pytest.mark.parametrize("max_rows", [10**6, 1000])
def test_python_the_command_and_the_viewer_give_one_breakdown(clock, show, monkeypatch, max_rows):
    train(clock, ranks=4)
    monkeypatch.setattr(excerpts, "_MAX_ROWS", max_rows)
    step, *rows = latest().breakdown().to_pylist()
    shown = show("--json")["phases"]
    drawn = call_endpoint(StoreSource(provtrack.open_store()), "phases", {"run": "job"})

    def figures(rows):
        keys = ("context", "parent", "share", "count", "mean_s", "p50_s", "p95_s", "p99_s")
        return {(row["section"], row["name"]): [row.get(key) for key in keys] for row in rows}

    sections = ("training", "evaluation", "other")
    listed = [row | {"section": section} for section in sections for row in shown[section]]
    assert len(figures(rows)) == 8
    assert figures(rows) == figures(listed) == figures(drawn["phases"])
    assert step["estimated"] == shown["estimated"] == drawn["estimated"] == (max_rows == 1000)
    assert (step["section"], step["p95_s"]) == ("step", shown["step"]["p95_s"])
    assert all(step[rate] == shown[rate] for rate in ("steps_per_s", "samples_per_s"))

    by_rank = [row for row in latest().breakdown(by_rank=True).to_pylist() if row["name"]]
    assert {(row["rank"], row["section"], row["name"]): row["own_s"] for row in by_rank} == {
        (rank, phase["section"], phase["name"]): own_s
        for phase in drawn["phases"]
        for rank, own_s in zip(drawn["ranks"], phase["own_s"], strict=True)
    }


def test_every_rank_is_broken_down_exactly_however_long_the_run(clock, monkeypatch):
    train(clock, ranks=4)
    monkeypatch.setattr(excerpts, "_MAX_ROWS", 1)
    rows = latest().breakdown(by_rank=True).to_pylist()
    assert not any(row["estimated"] for row in rows)
    for rank in range(4):
        own = {(row["section"], row["name"]): row for row in rows if row["rank"] == rank}
        forward = own["training", "forward"]
        assert (forward["count"], forward["calls"], forward["mean_s"]) == (100, 200, about(0.07))
        assert forward["own_s"] < 0.01 < own["training", "attention"]["own_s"] == about(7)
        assert own["step", None]["steps_per_s"] == about(100 / 11)


@pytest.mark.parametrize("by_rank", [False, True])
def test_the_breakdown_of_a_run_without_phases_is_empty_and_typed(clock, by_rank):
    train(clock, ranks=1)
    schema = latest().breakdown(by_rank=by_rank).schema
    provtrack.start_run(run_id="untimed").end()
    empty = provtrack.open_store().run("untimed").breakdown(by_rank=by_rank)
    assert (empty.num_rows, empty.schema, "rank" in schema.names) == (0, schema, by_rank)


def test_goals_flops_images_and_samples_are_shown(show):
    torch = pytest.importorskip("torch")
    with provtrack.start_run() as run:
        run.log_model(torch.nn.Linear(100, 10), example_input=torch.zeros(1, 100))
        run.define_metric("accuracy", best="max", goal=0.9)
        run.define_metric("loss", best="min", goal=0.1)
        for step, accuracy in enumerate([0.5, 0.95]):
            run.log({"accuracy": accuracy, "loss": 1.0}, step)
            run.log_image("digit", np.zeros((8, 8), np.uint8), step)
            run.log_samples([1, 2, 3], step=step, context="train")
    page = show()
    lines = [line.split()[:3] for line in page.splitlines()]
    for line in (["accuracy", "0.9", "1"], ["loss", "0.1", "not"], ["digit", "2"], ["train", "6"]):
        assert line in lines
    assert "2,000 FLOPs a forward pass" in page
    assert show("--json")["phases"] is None
