"""A run's findings with their evidence, and what people have written of it."""

import math
import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.source import StoreSource
from tests.analysis.diagnosis.replay import replay
from tests.support import ON_LOOPBACK, TORCHRUN, wait_until, write_script
from tests.viewer import stores
from tests.viewer.driving import PROVTRACK

HANGING = """
    import time, torch, torch.distributed as dist

    def read_next_shard():
        time.sleep(200)

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(20):
        if (dist.get_rank(), step) == (1, 10):
            read_next_shard()
        model(torch.ones(2)).sum().backward()
        optimiser.step()
        print(f"step {step} of rank {dist.get_rank()}")
"""


@pytest.mark.slow
def test_a_hang_opens_its_stacks_and_the_log_has_each_ranks_lines(store, serve, report_of):
    pytest.importorskip("torch")
    launcher = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]
    command = [*PROVTRACK, "run", "--run-id", "job", "--", *launcher, write_script(HANGING)]
    store.mkdir()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        try:
            live = serve(store)
            wait_until(provtrack.open_store().runs)
            live.open("overview", run="job")
            expect(live.page.get_by_role("article", name="Hang")).to_be_visible()  # with no reload
            expect(live.card("Stacks").locator(".group")).to_have_count(2)
            mailed = report_of(provtrack.open_store())
        finally:
            os.kill(job.pid, signal.SIGTERM)
    for viewer in (live, mailed):
        page = viewer.open("overview", run="job")
        expect(page.locator(".view > :nth-child(2) > :first-child h2").first).to_have_text("Hang")
        stuck, waiting = viewer.card("Stacks").locator(".group").all()
        expect(stuck.locator("summary").first).to_contain_text("Rank 1, stuck")
        expect(stuck.locator("pre").first).to_contain_text("in read_next_shard")
        expect(waiting.locator("summary").first).to_contain_text("Rank 0, waiting for peers")
        expect(viewer.card("Timeline of the ranks").locator(".blamed")).to_have_text("rank 1")

        expect(page.locator(".side .dot")).to_have_attribute("title", re.compile("hang"))
        page.get_by_role("link", name="Open the ranks").click()
        page.get_by_role("link", name="See which rank is stuck").click()
        page.get_by_role("link", name="Open the log").click()
        page.get_by_label("Rank", exact=True).select_option("1")
        page.get_by_label("Stream").select_option("stdout")
        expect(page.locator(".line")).to_have_text([f"step {n} of rank 1" for n in range(10)])


@pytest.mark.slow
def test_a_spike_opens_its_step_on_the_chart_and_its_samples(viewer):
    page = viewer.open("overview", run="samples")
    finding = page.get_by_role("article", name="Spike")
    finding.get_by_role("button", name="Evidence").click()
    plot = finding.locator("div.plot:has(.trace)")
    assert plot.evaluate("(plot) => plot.layout.shapes.map((s) => s.x0)") == [stores.BAD_STEP]
    finding.get_by_role("link", name="Chart this run alone").click()
    assert [shape["x0"] for shape in viewer.layout("train/loss")["shapes"]] == [stores.BAD_STEP]
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="Charts").click()
    assert not viewer.layout("train/loss").get("shapes")
    viewer.open("overview", run="samples", finding=0)
    finding.get_by_role("link", name="Open the step's samples").click()
    expect(viewer.card(f"Samples in step {stores.BAD_STEP}")).to_contain_text(
        str(stores.BAD_SAMPLE)
    )


@pytest.mark.slow
def test_a_slow_rank_opens_the_timeline_and_where_the_time_went(serve, report_of):
    replay(lambda rank, step, phase: 0.4 * (rank == 2 and phase == "data"))
    opened = provtrack.open_store()
    for viewer in (serve(opened.path), report_of(opened)):
        viewer.open("overview", finding=0)
        expect(viewer.card("Timeline of the ranks").locator(".blamed")).to_have_text("rank 2")
        expect(viewer.card("Where the time went").first).to_contain_text("waiting for data")


@pytest.mark.slow
def test_what_was_not_checked_is_apart_from_what_was_not_found(viewer):
    viewer.open("overview", run="a0")
    expect(viewer.card("Findings").locator(".clear")).to_contain_text("in what could be checked")
    expect(viewer.card("Findings").locator(".unknown")).to_contain_text(
        "Could not tell. Not checked"
    )


def test_a_long_run_says_that_only_errors_were_looked_for_until_it_is_asked(store, monkeypatch):
    with stores.start(store, "long") as run:
        for step in range(100):
            run.log({"loss": math.nan if step == 50 else 1.0}, step=step)
    monkeypatch.setattr("provtrack._api.diagnosis.fits_in_excerpt", lambda *_: False)
    source = StoreSource(provtrack.open_store())
    quick = call_endpoint(source, "findings", {"run": "long"})
    whole = call_endpoint(source, "findings", {"run": "long", "however_long": True})
    assert (quick["only_errors"], quick["findings"], whole["only_errors"]) == (True, [], False)
    assert [(each["kind"], each["step"]) for each in whole["findings"]] == [("non_finite", 50)]


@pytest.mark.slow
def test_the_ranks_that_raised_are_named_and_a_traceback_opens_at_its_end(store, serve):
    def deep(depth):
        """Python folds the frames of a recursion only if they are at the same line."""
        if not depth:
            raise ValueError("bad batch")
        if depth % 2:
            deep(depth - 1)
        deep(depth - 1)

    for rank in (0, 1, 2, 5):
        with (
            pytest.raises(ValueError, match="bad"),
            stores.start(store, "job", rank=rank, world_size=6),
        ):
            deep(60)
    viewer = serve(store)
    viewer.open("overview", run="job")
    expect(viewer.card("Failure")).to_contain_text("Ranks 0-2, 5 raised it.")
    frames = viewer.card("Failure").locator(".frames-of")
    box, text = frames.bounding_box(), frames.locator("pre").bounding_box()
    assert text["height"] > 3 * box["height"]
    assert text["y"] + text["height"] == pytest.approx(box["y"] + box["height"], abs=2)


@pytest.mark.slow
def test_names_notes_and_aliases_are_shown_and_followed(store, tmp_path, serve):
    with stores.start(store, "train", name="first name") as run:
        stores.save(run, tmp_path, "best.pt", "weights", kind="checkpoint", step=7)
    viewer = serve(store)
    page = viewer.open("overview", run="train")
    opened = provtrack.open_store()
    opened.run("train").rename("second name")
    opened.run("train").note(stores.MARKUP)
    expect(page.locator("h1")).to_have_text("second name")
    expect(viewer.card("About")).to_contain_text(stores.MARKUP)
    opened.set_alias("production", opened.run("train").find_save("best.pt"))
    expect(viewer.card("About")).to_contain_text(
        "@production best.pt, at step 7Former namesfirst name"
    )
    viewer.card("About").get_by_role("link", name="best.pt").click()
    expect(viewer.card("best.pt")).to_contain_text("Aliases@production")
