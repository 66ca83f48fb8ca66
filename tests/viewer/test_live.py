"""What only the server does: zooming for detail, sharing a link, and following the store."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support import wait_until, write_script
from tests.viewer import stores
from tests.viewer.driving import serving

pytestmark = pytest.mark.slow

TRAINING = """
    import sys
    import provtrack

    run = provtrack.start_run("live", run_id="live", flush_interval=0)
    step = 0
    while line := sys.stdin.readline():
        for step in range(step, int(line)):
            run.log({"loss": step}, step=step)
        step += 1
        print(flush=True)
"""
# Watched from within the page, since the text soon changes back.
TEXT_AFTER_A_CLICK = """(button) => new Promise((done) => {
    const watcher = new MutationObserver(() => done(button.textContent));
    watcher.observe(button, { subtree: true, childList: true });
    button.click();
})"""


def test_a_zoom_fetches_every_point_and_its_link_needs_no_cookie(viewer_of, link):
    first = viewer_of(link)
    page = first.open("charts", runs="long")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    assert "token" not in page.url
    assert page.evaluate("document.cookie") == ""
    first.drag("loss", 12_000, 13_000)
    ((x, _),) = first.lines("loss")
    assert x == list(range(x[0], x[-1] + 1))
    assert x[0] < stores.SPIKE_STEP < x[-1] < 14_000

    assert page.get_by_role("button", name="Copy link").evaluate(TEXT_AFTER_A_CLICK) == "Copied"
    copied = page.evaluate("navigator.clipboard.readText()")
    page.close()
    page.context.clear_cookies()
    second = viewer_of(link)
    second.page.goto(copied)
    assert second.lines("loss")[0][0] == x
    second.page.get_by_role("button", name="Reset zoom").click()
    assert second.lines("loss")[0][0][-1] == stores.LONG_STEPS - 1


def test_an_empty_store_is_followed_through_a_runs_life_and_death(viewer_of, store):
    store.mkdir()
    command = [sys.executable, write_script(TRAINING)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def train_until(step):
        print(step, file=training.stdin, flush=True)
        training.stdout.readline()

    def wait_for_last_step(step):
        wait_until(lambda: viewer.lines("loss")[-1][0][-1] == step)

    with serving(store) as link:
        viewer = viewer_of(link)
        page = viewer.open("charts")
        expect(page.locator(".empty")).to_contain_text("provtrack.start_run")
        with subprocess.Popen(command, **pipes) as training:
            train_until(10)
            wait_for_last_step(9)

            settings = viewer.settings("loss")
            settings.get_by_label("X to").fill("50")
            settings.get_by_label("X from").fill("5")
            page.keyboard.press("Enter")
            with stores.start(store, "newer") as run:
                run.log({"loss": 0}, step=7)
            train_until(30)
            wait_for_last_step(29)
            wait_until(lambda: viewer.lines("loss")[0] == ([7], [0]))  # the new run
            plot = viewer.card("loss").locator("div.plot")
            assert plot.evaluate("(plot) => plot.layout.xaxis.range") == [5, 50]
            expect(page.get_by_label("X from")).to_be_focused()

            viewer.open("overview", run="live")
            expect(page.locator(".heading .status")).to_have_text("running")
            training.kill()
        expect(page.locator(".heading .status")).to_have_text("crashed")
        expect(viewer.card("Failure")).to_contain_text("stopped without a word")
        assert viewer.lines("loss")[0][0][-1] == 29
        assert viewer_of.problems == []
    expect(page.get_by_role("status").first).to_have_text("Disconnected")
    page.close()
    viewer_of.problems.clear()  # the browser logs each request that found no server


def test_thousands_of_metrics_are_paged_and_found(viewer_of, store):
    with stores.start(store, "wide") as run:
        for step in range(2):
            run.log({f"layer{n}/norm": n + step for n in range(3000)}, step=step)
    with serving(store) as link:
        viewer = viewer_of(link)
        page = viewer.open("charts")
        assert page.locator(".chart").count() == 7
        expect(viewer.card("*/norm")).to_be_attached()
        page.get_by_label("Filter metrics").fill("2999")
        assert viewer.lines("layer2999/norm") == [([0, 1], [2999, 3000])]
        page.close()


BUSY = """
    import itertools, sys, threading, time
    import provtrack

    run = provtrack.start_run("live", run_id="live", flush_interval=0, system_interval=None)
    has_ended = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), has_ended.set()), daemon=True).start()
    run.log({"stdout": "\\n".join(f"early {n}" for n in range(3000))}, context="console")
    for step in itertools.takewhile(lambda _: not has_ended.wait(0.05), itertools.count()):
        run.log({"loss": step}, step=step)
        run.log({"stdout": f"step {step}"}, context="console")
        if step < 60 or step % 10 == 0:
            open("last.pt", "w").write(str(step))
            run.log_artifact("last.pt", step=step)
        if step == 60:
            print(flush=True)
    run.end()
"""


def test_an_update_takes_no_click_no_scroll_position_and_no_selection(store, serve):
    def after_an_update(locator):
        before = locator.text_content()
        expect(locator).not_to_have_text(before)

    for number in range(40):
        with stores.start(store, f"old{number}") as run:
            run.log({"loss": 0})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, write_script(BUSY)], **pipes) as training:
        training.stdout.readline()
        viewer = serve(store)
        page = viewer.open("runs")

        # A new run would push every row down between the press and its release.
        page.get_by_label("Select old38", exact=True).hover()
        page.mouse.down()
        with page.expect_response(
            lambda answer: "/api/runs" in answer.url and "newer" in answer.text()
        ):
            stores.start(store, "newer").end()
        page.wait_for_timeout(300)
        page.mouse.up()
        expect(page.get_by_label("Select newer")).to_be_checked()
        assert viewer.state()["hide"] == "old38"

        live_loss = page.locator(".runs tr[data-key=live] td").last
        page.locator(".runs tr[data-key=old39] a.run").select_text()
        table = page.locator(".runs .scroll")
        table.evaluate("(box) => (box.scrollTop = 500)")
        after_an_update(live_loss)
        assert table.evaluate("(box) => box.scrollTop") == 500
        assert page.evaluate("String(getSelection())") == "old39"

        viewer.open("lineage", runs="live")
        panel = page.locator(".panel")
        panel.evaluate("(box) => (box.scrollTop = 400)")
        after_an_update(viewer.card("Runs and files").locator("h3"))
        assert panel.evaluate("(box) => box.scrollTop") == 400

        viewer.open("log", run="live")
        after_an_update(page.locator(".line").last)
        expect(page.locator(".line").last).to_be_in_viewport()
        line = page.locator(".line", has_text="early 2900")
        line.scroll_into_view_if_needed()
        line.locator("span").select_text()
        top = line.bounding_box()["y"]
        for _ in range(2):
            after_an_update(page.locator(".toolbar .push"))
        assert (line.bounding_box()["y"], page.evaluate("String(getSelection())")) == (
            top,
            "early 2900",
        )
