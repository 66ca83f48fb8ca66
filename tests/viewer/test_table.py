"""The table of runs, the sweep's pictures that filter it, and runs side by side."""

import json

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._recorder.run import writer_of
from tests.viewer import stores

pytestmark = pytest.mark.slow

ACCURACY = "metrics.validation/accuracy"


def test_runs_are_filtered_sorted_grouped_and_ticked(viewer):
    page = viewer.open("runs", runs="")
    page.get_by_label("Filter runs").fill("sweep lr=0.1")
    assert viewer.names() == ["a1", "a0"]
    page.get_by_label("Filter runs").fill("nonsense<1")
    expect(page.get_by_role("alert")).to_contain_text("nonsense")

    page.get_by_label("Filter runs").fill("sweep")
    page.get_by_role("button", name="validation/accuracy").click()
    assert viewer.names() == ["a0", "a1", "b0", "b1"]
    assert viewer.column(ACCURACY) == ["0.8", "0.81", "0.89", "0.9"]  # the best
    page.get_by_label("Group by").select_option("params.lr")
    assert viewer.names() == ["lr: 0.1", "a0", "a1", "lr: 0.01", "b0", "b1"]
    assert viewer.column(ACCURACY)[0] == "0.805 ± 0.0071"

    page.get_by_label("Select lr: 0.1").click()
    page.get_by_role("link", name="Compare 2 runs").click()
    viewer.settled().get_by_label("Group by").select_option("")
    assert [y for _, y in viewer.lines("train/loss")] == [[10, 9, 8, 7, 6], [11, 10, 9, 8, 7]]


def test_groups_by_two_keys_fold_and_are_what_the_charts_draw(served):
    page = served.open("runs", filter="sweep", group="params.lr")
    page.get_by_label("Then by").select_option("params.seed")
    page.get_by_label("Fold lr: 0.01", exact=True).click()
    page.get_by_label("Fold lr: 0.1, seed: 0").click()
    page.reload()
    assert served.names() == ["lr: 0.01", "lr: 0.1", "seed: 0", "seed: 1", "a1"]
    assert served.column(ACCURACY) == ["0.895 ± 0.0071", "0.805 ± 0.0071", "0.8", "0.81", "0.81"]
    page.get_by_role("link", name="Charts").click()
    assert [y[0] for _, y in served.lines("train/loss")] == [1, 2, 10, 11]


def test_the_filter_reads_values_as_python_writes_them(served):
    page = served.open("runs", sort="params.big", filter="awkward")
    assert served.names() == ["odd1", "odd0"]
    served.open("runs", sort="-params.big")
    for term, found in [
        ("", ["odd0", "odd1"]),
        (f"big={2**60 + 1}", ["odd0"]),
        (f"big<{2**60 + 1}", ["odd1"]),
        ("aug=True", ["odd1"]),
        ("aug!=true", ["odd0"]),
        ("decay=None", ["odd0"]),
        ("decay!=None", ["odd1"]),
        ("duration>0", ["odd0", "odd1"]),
        ("params.name=net1", ["odd1"]),
    ]:
        page.get_by_label("Filter runs").fill(f"awkward {term}")
        assert served.names() == found, term
    page.get_by_label("Group by").select_option(label="params.name")
    assert served.names() == ["params.name: net1", "odd1"]

    page.set_viewport_size({"width": 760, "height": 600})
    assert page.locator(".runs .scroll").evaluate("(box) => (box.scrollLeft = 999, box.scrollLeft)")
    expect(page.locator(".runs a.run")).to_be_in_viewport(ratio=1)


def test_best_and_last_are_told_apart_and_labels_notes_and_gaps_are_shown(store, serve):
    for lr in (1, 2):
        with provtrack.start_run("train", run_id=f"r{lr}", params={"lr": lr}) as run:
            if lr == 1:
                run.define_metric("loss", best="min")
                writer_of(run).channel.gap(
                    "hook_failed", "Unseen.", affects=["metrics"], quiet=True
                )
            for loss in (0.25, 0.75):
                run.log({"loss": loss})
    provtrack.open_store().run("r2").note("Warmup was too short.")
    viewer = serve(store)
    page = viewer.open("runs", group="experiment")
    assert viewer.column("metrics.loss") == [
        "0.5 ± 0.35best and last mixed",
        "last 0.75",
        "best 0.25",
    ]
    assert viewer.column("name")[1:] == ["train[lr=2]Warmup was too short.", "train[lr=1]1 gap"]
    page.get_by_role("link", name="Charts").click()
    expect(viewer.card("loss").get_by_label("Gaps")).to_contain_text("Unseen.")
    viewer.open("diff")
    expect(viewer.card("Gaps")).to_contain_text("train[lr=1]: Unseen.")


def test_a_column_is_found_among_more_metrics_than_the_table_loads(store, serve):
    with stores.start(store, "wide") as run:
        run.log({f"layer{n}/norm": n for n in range(2500)})
    viewer = serve(store)
    page = viewer.open("runs")
    page.get_by_role("button", name="Columns").click()
    page.get_by_label("Find a column").fill("2499")
    page.get_by_label("metrics.layer2499/norm").check()
    page.reload()
    assert viewer.column("metrics.layer2499/norm") == ["2,499"]


def test_a_drag_along_an_axis_or_in_the_scatter_filters_the_table_and_the_charts(viewer):
    def along(name, start, end):
        """0 is the top of the axis, and 1 is its foot."""
        box = (
            viewer.settled()
            .get_by_role("group", name=name, exact=True)
            .locator("path")
            .bounding_box()
        )
        viewer.drag_between(*((box["x"], box["y"] + box["height"] * at) for at in (start, end)))

    page = viewer.open("sweep", filter="sweep", scatter_x="params.seed")
    along("validation/accuracy", -0.03, 0.5)
    assert viewer.names() == ["b1", "b0"]
    assert json.loads(viewer.state()["ranges"]) == {
        ACCURACY: {"min": pytest.approx(0.85, abs=0.002)}
    }
    along("seed", 0.8, 1.03)
    assert viewer.names() == ["b0"]
    assert viewer.card("Parallel coordinates").locator("a.inside").count() == 1
    page.get_by_role("link", name="Chart 1 run").click()
    assert [y[0] for _, y in viewer.lines("train/loss")] == [1]
    page.go_back()
    page.go_back()
    assert viewer.names() == ["b1", "b0"]
    page.get_by_role("button", name="Remove validation/accuracy").click()
    assert len(viewer.names()) == 4

    dot = viewer.card("Scatter").get_by_label("a1").bounding_box()
    viewer.drag_between((dot["x"] - 30, dot["y"] - 6), (dot["x"] + 20, dot["y"] + 14))
    assert viewer.names() == ["a1"]
    viewer.card("Scatter").get_by_label("a1").click()
    expect(page.locator("h1")).to_have_text("a1")


def test_text_params_and_runs_that_lack_a_value_have_places_on_an_axis(store, serve):
    for name, params in {
        "a": {"optim": "adam", "lr": 1},
        "b": {"optim": "sgd"},
        "c": {"lr": 2},
    }.items():
        with stores.start(store, name, params=params) as run:
            run.log({"loss": float("nan") if name == "c" else len(params)})
    viewer = serve(store)
    viewer.open("sweep")
    for name, tick, found in (
        ("optim", "sgd", ["b"]),
        ("lr", "none", ["b"]),
        ("loss", "NaN", ["c"]),
    ):
        axis = viewer.settled().get_by_role("group", name=name, exact=True)
        x, box = (
            axis.locator("path").bounding_box()["x"],
            axis.locator(".tick", has_text=tick).bounding_box(),
        )
        viewer.drag_between((x, box["y"] + 6), (x, box["y"] + 26))
        assert viewer.names() == found
        viewer.page.go_back()


def test_two_runs_are_compared_and_swapped(viewer):
    page = viewer.open("diff", runs="b0,a0")
    assert viewer.rows(viewer.card("Params")) == [["lr", "0.1", "0.01"]]
    page.get_by_role("button", name="Swap").click()
    assert viewer.rows(viewer.card("Params")) == [["lr", "0.01", "0.1"]]


def test_several_runs_show_only_what_differs_and_the_digits_that_do(store, serve):
    for name, seed, tokens in (
        ("a", 0, 1_000_000.25),
        ("b", 0, 1_000_000.5),
        ("c", 1, 1_000_000.25),
    ):
        params = {"lr": 0.1, "seed": seed} | ({"extra": True} if name == "b" else {})
        with stores.start(store, name, params=params) as run:
            run.log({"tokens": tokens})
    viewer = serve(store)
    viewer.open("diff")
    assert viewer.card("Params").locator("th").all_text_contents() == [
        "what",
        "a (baseline)",
        "c",
        "b",
    ]
    assert viewer.rows(viewer.card("Params")) == [
        ["seed", "0", "1", "0"],
        ["extra", "absent", "absent", "true"],
    ]
    _, a, c, b = viewer.rows(viewer.card("Metrics"))[0]
    assert a == c != b
