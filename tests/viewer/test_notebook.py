import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer.stores import MARKUP

CELLS = [
    "import provtrack\n"
    "run = provtrack.start_run('notebook', params={'lr': 0.25})\n"
    "for step in range(3): run.log({'loss': 3 - step}, step=step)\n"
    "run",
    "run.end(); provtrack.open_store().runs('params.lr > 0')[0]",
]


def shown_by_a_kernel():
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip="kernel")
    manager.start_kernel()
    messages = []
    try:
        (client := manager.blocking_client()).start_channels()
        client.wait_for_ready(120)
        for cell in CELLS:
            client.execute_interactive(cell, output_hook=messages.append, timeout=120)
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
    assert [each["content"] for each in messages if each["msg_type"] in ("error", "stream")] == []
    return [each["content"]["data"]["text/html"] for each in messages if "data" in each["content"]]


def as_page(viewer_of, html):
    (path := Path("notebook.html").absolute()).write_text(f"<meta charset=utf-8>{html}", "utf-8")
    page = viewer_of(path.as_uri()).page
    page.goto(path.as_uri())
    return page


@pytest.mark.slow
def test_a_kernel_shows_an_open_run_and_a_view_with_charts(viewer_of):
    pytest.importorskip("ipykernel")
    with ThreadPoolExecutor() as pool:  # this thread's event loop is playwright's
        shown = pool.submit(shown_by_a_kernel).result()
    for html, status in zip(shown, ("running", "finished"), strict=True):
        page = as_page(viewer_of, html)
        expect(page.locator("p")).to_contain_text(status)
        expect(page.locator("td")).to_have_text(["lr", "0.25", "loss", "1", ""])
        plot = page.frame_locator("iframe").locator("div.plot:has(.trace)")
        assert plot.evaluate("(plot) => plot.data[0].y") == [3, 2, 1]


@pytest.mark.slow
def test_without_the_extra_it_is_a_summary_in_which_markup_is_text(
    full_store, viewer_of, monkeypatch
):
    monkeypatch.setitem(sys.modules, "plotly", None)
    page = as_page(viewer_of, provtrack.open_store(full_store).run("markup")._repr_html_())
    expect(page.locator("strong")).to_have_text(MARKUP)
    expect(page.locator("p").last).to_contain_text('pip install ".[ui]"')
    assert page.locator("iframe, img, a, script").count() == 0


def test_a_disabled_run_has_nothing_to_show(monkeypatch):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    assert provtrack.start_run()._repr_html_() is None
