"""The console's output: whole, searched, and by rank."""

import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer import stores

pytestmark = pytest.mark.slow


def test_the_streams_are_one_log(viewer):
    page = viewer.open("log", run="media")
    expect(page.locator(".line")).to_have_text(["one", "", "three", "careful"])
    page.get_by_label("Stream").select_option("stderr")
    expect(page.locator(".line")).to_have_text(["careful"])


@pytest.mark.parametrize("as_report", [False, True])
def test_a_long_log_is_searched_whole_filtered_by_rank_and_scrolled(
    store, serve, report_of, as_report
):
    for rank in (0, 2, 10):
        with stores.start(store, "job", rank=rank, world_size=11) as run:
            lines = (f"Line {number} of rank {rank}." for number in range(4000))
            run.log({"stdout": "\n".join(lines)}, context="console")
    viewer = report_of(provtrack.open_store()) if as_report else serve(store)
    page = viewer.open("log", run="job")
    lines = page.locator(".line")
    expect(lines.last).to_have_text("Line 3999 of rank 10.")
    expect(lines.last).to_be_in_viewport()
    expect(page.get_by_label("Rank", exact=True).locator("option")).to_have_text(
        ["All", "0", "2", "10"]
    )

    page.get_by_label("Filter lines").fill("line 7 OF")
    expect(lines).to_have_text([f"Line 7 of rank {rank}." for rank in (0, 2, 10)])
    expect(lines.locator(".rank").last).to_have_attribute("data-text", "rank 10")
    page.get_by_label("Rank", exact=True).select_option("2")
    expect(page.locator(".toolbar")).to_contain_text("1 of 12,000 lines")
    page.get_by_label("Show line 4008 in its context").click()
    expect(page.locator(".line.current")).to_have_text("Line 7 of rank 2.")
    expect(page.locator(".line.current")).to_be_in_viewport()

    page.get_by_role("button", name="Start").click()
    expect(lines.first).to_have_text("Line 0 of rank 0.")
    for page_number in range(2, 8):
        lines.last.scroll_into_view_if_needed()
        expect(lines.last).to_have_text(f"Line {500 * page_number + 499} of rank 0.")
        expect(page.locator(f".line[data-key='{500 * page_number}']")).to_be_in_viewport()
    assert lines.count() == 2500
