"""Images, histograms and texts by step."""

import numpy as np
import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer import stores

pytestmark = pytest.mark.slow


def test_each_kind_goes_by_step(viewer):
    page = viewer.open("media", run="media")
    titles = ["picture", "weights over steps", "weights", "completion"]
    assert page.locator(".card h2").all_inner_texts() == titles
    for step in (2, 0):
        expect(viewer.card("picture").locator("img")).to_have_js_property("naturalWidth", 5 + step)
        assert viewer.traces("weights")[0]["y"] == [step + 1] * 64
        expect(viewer.card("completion").locator("pre")).to_have_text(f"text of step {step}")
        page.get_by_label("Step", exact=True).fill("0")
        page.keyboard.press("Enter")
    page.mouse.click(*viewer.point("weights over steps", 1, 50))
    expect(page.get_by_label("Step of weights", exact=True)).to_have_value("1")
    assert viewer.traces("weights")[0]["y"] == [2] * 64


@pytest.mark.parametrize("as_report", [False, True])
def test_runs_are_compared_at_a_step_that_each_may_lack(store, serve, report_of, as_report):
    for run_id, steps in (("often", range(0, 1000, 100)), ("late", [450, 900])):
        with stores.start(store, run_id) as run:
            for step in steps:
                run.log({"completion": f"{run_id} at {step}"}, step=step)
                run.log_histogram("weights", np.arange(64), step=step)
    viewer = report_of(provtrack.open_store()) if as_report else serve(store)
    page = viewer.open("media", run="often")
    card, slider = viewer.card("completion"), page.get_by_label("Slider of completion")
    expect(slider).to_have_attribute("max", "900")
    slider.fill("520")
    expect(card.locator("pre")).to_have_text("often at 500")
    page.get_by_role("button", name="Compare the ticked runs").click()
    expect(card.locator("pre")).to_have_text(["often at 500", "late at 450"])
    expect(card.locator("figcaption").last).to_have_text("latestep 450, the last before 500")
    assert len(viewer.traces("weights")) == 2
    for _ in range(2):
        slider.press("ArrowLeft")
        viewer.settled()
    expect(card.locator("figure").last).to_contain_text("None at or before step 400.")

    page.locator(".side").get_by_role("link", name="late").click()
    expect(viewer.card("completion").locator("pre")).to_have_text("late at 900")


def test_each_rank_of_each_run_is_labelled_and_an_empty_histogram_is_explained(store, serve):
    for name in ("a", "b"):
        for rank in (0, 1):
            with stores.start(store, name, rank=rank, world_size=2) as run:
                run.log_image("picture", np.ones((4, 4)), step=0)
                run.log_histogram("logits", [float("nan") if name == "a" else 1.0], step=0)
    viewer = serve(store)
    viewer.open("media", run="a", compare=1)
    expect(viewer.card("picture").locator("figcaption")).to_have_text(
        [f"{name}step 0 · rank {rank}" for name in "ab" for rank in (0, 1)]
    )
    viewer.card("logits").scroll_into_view_if_needed()
    expect(viewer.card("logits")).to_contain_text("no finite value: a · step 0 · rank 0")
