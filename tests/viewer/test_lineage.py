import itertools
from pathlib import Path

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._cli import main
from provtrack._recorder.run import writer_of
from provtrack._viewer import report_contents
from tests.viewer import stores

pytestmark = pytest.mark.slow


def titles(viewer):
    return sorted(viewer.settled().locator(".node strong").all_inner_texts())


def places(viewer):
    boxes = viewer.settled().locator(".node")
    return boxes.evaluate_all("(boxes) => boxes.map((box) => [box.offsetLeft, box.offsetTop])")


def test_lineage_folds_checkpoints_and_is_walked(viewer):
    page = viewer.open("lineage", runs="train")
    boxes = page.locator(".node strong")
    assert titles(viewer) == sorted(
        ["raw.csv", "train", "step-*.pt", "step-150.pt", "evaluate", "scores.json"]
    )
    page.get_by_role("button", name="step-*.pt 299 checkpoints").click()
    page.get_by_role("button", name="step-7.pt").click()
    expect(viewer.card("step-7.pt")).to_contain_text("Step7")

    page.locator(".node", has_text="evaluate").click()
    viewer.card("Upstream").get_by_role("button", name="step-150.pt").click()
    viewer.card("step-150.pt").get_by_role("button", name="Only upstream").click()
    expect(boxes).to_have_text(["raw.csv", "train", "step-150.pt"])
    page.get_by_role("button", name="Only downstream").click()
    expect(boxes).to_have_text(["step-150.pt", "evaluate", "scores.json"])
    assert [top for _, top in places(viewer)] == [24, 108, 192]


def test_one_file_of_a_stack_can_be_walked_from(viewer):
    page = viewer.open("lineage", runs="train")
    page.get_by_role("button", name="step-*.pt 299 checkpoints").click()
    page.get_by_label("Search In this stack").fill("297")
    page.get_by_role("button", name="step-297.pt").click()
    viewer.card("step-297.pt").get_by_role("button", name="Only upstream").click()
    expect(page.locator(".node strong")).to_have_text(["raw.csv", "train", "step-297.pt"])
    expect(page.locator(".arrows path")).to_have_count(2)


def test_lineage_calls_a_directory_one(viewer):
    page = viewer.open("lineage", runs="reader")
    expect(page.locator(".node", has_text="shards").locator("small")).to_have_text(
        "directory · 4 B"
    )
    expect(page.locator(".node", has_text="outside.bin")).to_contain_text("file")


def test_the_selected_runs_are_merged_and_no_other_is_drawn(viewer):
    viewer.open("lineage", runs="evaluate,resumed,a0")
    runs = viewer.settled().locator(".node.run strong").all_inner_texts()
    assert sorted(runs) == ["a0", "evaluate", "resumed", "train"]
    assert "step-*.pt" not in titles(viewer)  # only `train` itself leads to those
    for (x0, y0), (x1, y1) in itertools.combinations(places(viewer), 2):
        assert abs(x0 - x1) >= 190 or abs(y0 - y1) >= 52


def test_many_runs_that_read_one_runs_checkpoints_are_a_stack(store, tmp_path, viewer_of):
    with stores.start(store, "train") as run:
        saves = [stores.save(run, tmp_path, f"{n}.pt", str(n), kind="model") for n in range(8)]
    for number, path in enumerate(saves):
        with stores.start(store, f"eval-{number}") as run:
            run.use_artifact(path)
            stores.save(run, tmp_path, "score.txt", f"score {number}")
    with stores.start(store, "fork", parent="train"):
        pass
    assert main(["report", "train"]) == 0
    page = viewer_of(Path("report.html").absolute().as_uri()).open("lineage")
    assert sorted(page.locator(".node").all_inner_texts()) == [
        "*.pt\n8 models",
        "eval-*\n8 runs",
        "fork\nrun · finished",
        "score.txt\n8 files",
        "train\nrun · finished",
    ]
    expect(page.locator(".arrows .dashed")).to_have_text("fork")


def test_a_report_says_that_it_lacks_an_older_runs_lineage(store, tmp_path, viewer_of, monkeypatch):
    monkeypatch.setattr(report_contents, "_MAX_RUNS_RELATED", 2)
    for name in "abc":
        with stores.start(store, name) as run:
            stores.save(run, tmp_path, f"{name}.pt", name)
    assert main(["report"]) == 0
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    viewer.open("lineage", runs="b,c")
    assert titles(viewer) == ["b", "b.pt", "c", "c.pt"]
    viewer.open("lineage", runs="a,c")
    expect(viewer.card("Lineage")).to_contain_text("It leaves out 1 ticked run")
    page = viewer.open("lineage", runs="a")
    expect(page.get_by_role("alert")).to_contain_text("no room")


def test_gaps_and_the_params_of_a_save_are_shown(store, tmp_path, viewer_of):
    with stores.start(store, "train", params={"lr": 0.125}) as run:
        writer_of(run).channel.gap("hook_failed", "<b>unseen</b>", affects=["inputs"], quiet=True)
        stores.save(run, tmp_path, "first.pt", "1")
        run.log_param("lr", 0.25)
    assert main(["report", "train"]) == 0
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    viewer.open("overview", run="train")
    expect(viewer.card("Gaps")).to_contain_text("inputs: <b>unseen</b>")
    page = viewer.open("lineage")
    expect(viewer.card("Lineage")).to_contain_text("See the gaps of: train")
    page.locator(".node.run").click()
    expect(viewer.card("Gaps")).to_have_text("gap: <b>unseen</b>")
    page.locator(".node", has_text="first.pt").click()
    expect(viewer.card("first.pt")).to_contain_text("lr0.125")


@pytest.mark.parametrize("as_report", [False, True])
def test_a_walk_finds_what_impact_does_whichever_runs_are_ticked(
    store, tmp_path, serve, report_of, as_report
):
    with stores.start(store, "pretrain") as run:
        weights = stores.save(run, tmp_path, "pretrain.pt", "weights")
    for name in ("slow", "fast"):
        with stores.start(store, name) as run:
            stores.save(run, tmp_path, f"{name}-config.json", f"saved before {name} read it")
            run.use_artifact(weights)
            tuned = stores.save(run, tmp_path, f"{name}.pt", name)
    with stores.start(store, "evaluate") as run:
        run.use_artifact(tuned)
    opened = provtrack.open_store()
    viewer = report_of(opened) if as_report else serve(store)
    page = viewer.open("lineage", runs="evaluate")
    assert "slow" not in titles(viewer)
    page.locator(".node", has_text="pretrain.pt").click()
    listed = viewer.rows(viewer.card("Downstream"))
    assert {name for name, kind, _ in listed if kind == "run"} == set(opened.impact(weights).runs)
    page.get_by_role("button", name="Only downstream").click()
    assert titles(viewer) == ["evaluate", "fast", "fast.pt", "pretrain.pt", "slow", "slow.pt"]
    page.go_back()
    assert "slow" not in titles(viewer)
