"""The runs of `faults/viewer`, on which the viewer once gave wrong answers."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import provtrack
from tests.conftest import LAUNCHER_VARIABLES
from tests.support import shared
from tests.viewer.conftest import Pages
from tests.viewer.driving import serving

pytestmark = pytest.mark.slow

PROGRAMS = ["long_names", "long_series", "many_saves", "samples", "sweep"]


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    ours = ("PROVTRACK_", *LAUNCHER_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    for name in PROGRAMS:
        command = [sys.executable, shared(f"faults/viewer/{name}.py")]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return provtrack.open_store(folder / "provruns")


@pytest.fixture(scope="module")
def viewer(faults, profile):
    pages = Pages(profile)
    with serving(faults.path) as link:
        yield pages(link)
        pages.close()
    pages.check()


def test_a_sweeps_groups_filters_and_colours(viewer):
    state = {"filter": "sweep", "group": "params.optim.lr"}
    viewer.open("charts", **state, x=json.dumps(["epoch", "train"]))
    *_, _, high, mean = viewer.traces("train/loss")
    assert (mean["y"][0], high["y"][0]) == pytest.approx((0.739, 2.16), abs=0.005)
    viewer.open("charts", **state, x="time")
    assert max(max(trace["y"]) for trace in viewer.traces("train/loss")) == 9

    page = viewer.open("runs", **state, sort="-metrics.validation/accuracy")
    page.get_by_role("button", name="Fold all").click()
    means = [float(text.split()[0]) for text in viewer.column("metrics.validation/accuracy")]
    assert means == pytest.approx([0.9155, 0.8154, 0.7806], abs=1e-4)
    page.get_by_role("link", name="Charts").click()
    expect(viewer.card("validation/accuracy").locator(".entry")).to_contain_text(["(4)"] * 3)

    for where, n_runs in [
        ("optim.lr=0.1 and seed=1", 1),
        ("sweep status='finished'", 12),
        ('sweep and metrics."validation/accuracy" > 0.9', 5),
        ("optim.lr=0.1", 4),
    ]:
        viewer.open("runs", filter=where, runs="")
        assert len(viewer.names()) == n_runs
    page.get_by_label("Select all").click()
    page.get_by_role("link", name="Compare 4 runs").click()
    assert len(viewer.lines("train/loss")) == 4

    viewer.open("charts", filter="sweep")
    assert len({trace["line"]["color"] for trace in viewer.line_traces("train/loss")}) == 12
    expect(viewer.card("train/loss").locator(".entry")).to_have_count(12)


def test_the_tooltip_finds_a_nan_and_a_spike_among_half_a_million_points(viewer):
    viewer.open("charts", filter="name=big0 or name=big1")
    x, _ = viewer.point("train/loss", 123_457)
    top = viewer.card("train/loss").locator(".nsewdrag").bounding_box()["y"]
    heading, rows = viewer.tooltip(x + 2, top + 6)
    assert (heading, rows[0][:2]) == ("step 123,457", ["big0", "NaN"])
    for height in (49, 25, 8):
        x, y = viewer.point("train/loss", 312_345, height)
        heading, rows = viewer.tooltip(x - 2, y)
        assert (heading, rows[0][:2]) == ("step 312,345", ["big0", "50"])


def test_samples_are_of_one_context_and_the_loss_is_no_loss_scale(viewer):
    page = viewer.open("samples", run="ctx")
    page.get_by_role("button", name="2,000", exact=True).click()
    rows = viewer.rows(viewer.card("Samples in step 2,000"))
    assert (len(rows), rows[0][0].removesuffix("top 20"), rows[0][1]) == (8, "166", "6")
    box = page.get_by_label("Step", exact=True)
    assert box.evaluate("(box) => box.value === '2000' && box.scrollWidth <= box.clientWidth")
    page.get_by_label("Values").select_option(label="validation/loss")
    viewer.settled().get_by_label("Step", exact=True).fill("2000")
    page.keyboard.press("Enter")
    expect(viewer.card("Samples in step 2,000")).to_contain_text("300 samples")

    viewer.open("samples", run="vals", sample=7)
    assert viewer.lines("One sample over time")[0][1] == [4] * 10
    viewer.open("samples", run="scaler")
    expect(page.get_by_label("Loss").locator("option")).to_have_text(["train_loss"])
    expect(viewer.card("Samples in step 40")).to_be_visible()


def test_a_save_is_found_by_its_step_and_the_search_stays_with_its_run(viewer):
    page = viewer.open("artifacts", run="bigsame")
    page.get_by_label("Search Outputs").fill("13700")
    (row,) = viewer.rows(viewer.card("Outputs"))
    assert (row[0], row[2]) == ("last.pt", "13,700")
    for text, n_rows in ((row[4], 1), (row[4][3:], 0), ("step=100", 1)):
        page.get_by_label("Search Outputs").fill(text)
        assert len(viewer.rows(viewer.card("Outputs"))) == n_rows
    page.locator(".side").get_by_role("link", name="files").click()
    expect(viewer.settled().get_by_label("Search Outputs")).to_have_value("")
    for button in page.get_by_role("button", name="Download outputs/").all():
        expect(button).to_be_in_viewport(ratio=1)

    viewer.open("lineage", runs="bigsame")
    page.get_by_label("Search Runs and files").fill("13700")
    viewer.card("Runs and files").get_by_role("button", name="last.pt").click()
    viewer.card("last.pt").get_by_role("link", name="Open the save").click()
    expect(viewer.card("last.pt")).to_contain_text("Step13,700")


def test_five_hundred_layers_are_told_apart_searched_and_mapped(viewer):
    page = viewer.open("overview", run="real")
    page.locator(".later").scroll_into_view_if_needed()
    page.get_by_label("Search Metrics").fill("layer.41. key")
    viewer.card("Metrics").get_by_role("button", name="last").click()
    viewer.card("Metrics").get_by_role("button", name="last").click()
    names = [row[0].rpartition("layer.")[2] for row in viewer.rows(viewer.card("Metrics"))]
    assert names == ["41.attention.self.key.bias", "41.attention.self.key.weight"]

    viewer.open("charts", runs="real")
    (layers,) = viewer.traces("train/grad_norm/*")
    labels = viewer.card("train/grad_norm/*").locator(".labels span").all_inner_texts()
    assert (len(layers["z"]), len(set(labels))) == (499, len(labels))
    heading, ((name, value, _),) = viewer.tooltip(*viewer.point("train/grad_norm/*", 200, 0.2))
    assert (heading, value) == ("steps 100 to 300", "0.0012345")
    assert name.endswith("query.weight")
