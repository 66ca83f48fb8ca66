"""The history that a fork inherits, in the server's charts and in a report's."""

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.source import StoreSource
from tests.analysis.test_forks import train
from tests.viewer.driving import serving


@pytest.fixture
def runs():
    train("base", range(10), saves={3: "early.pt", 4: "base.pt"}, name="<b>base</b>")
    train("longer", range(5, 12), loads=["base.pt"], saves={8: "longer.pt"}, name="longer")
    return [
        train("tuned", range(3), loads=["longer.pt"], value=100, name="tuned"),
        train("unsure", range(3), loads=["early.pt", "longer.pt"], name="unsure"),
    ]


@pytest.fixture(params=["report", "server"])
def address(request, runs, store, tmp_path):
    if request.param == "report":
        provtrack.write_report("report.html", runs)
        yield (tmp_path / "report.html").as_uri()
    else:
        with serving(store) as link:
            yield link


def test_the_endpoints_give_each_ancestors_line_on_the_forks_steps(runs):
    source = StoreSource(provtrack.open_store())
    asked = {"run": "tuned", "metric": ["loss", None]}
    parts = call_endpoint(source, "inherited", asked)["parts"]
    assert [(part["fork"]["parent"], part["x"], part["line"]["x"]) for part in parts] == [
        ("longer", 0, [-3, -2, -1, 0]),
        ("base", -4, [-8, -7, -6, -5, -4]),
    ]
    assert call_endpoint(source, "fork", {"run": "base"}) is None

    source.store.remove("base")
    call_endpoint(source, "runs", {})
    assert len(call_endpoint(source, "inherited", asked)["parts"]) == 1


@pytest.mark.slow
def test_a_chart_shows_each_ancestor_apart_and_marks_the_forks(viewer_of, address):
    viewer = viewer_of(address)
    page = viewer.open("overview", run="tuned")
    expect(viewer.card("About").locator(".fork")).to_contain_text(
        ["Forked from longer at step 8 (longer.pt)", "Forked from <b>base</b> (base) at step 4"]
    )
    page.get_by_role("link", name="Show the inherited history").click()
    own = ([0, 1, 2], [100, 101, 102])
    assert viewer.lines("loss") == [
        own,
        ([-3, -2, -1, 0], [5, 6, 7, 8]),
        ([-8, -7, -6, -5, -4], [0, 1, 2, 3, 4]),
    ]
    dashes = [trace["line"].get("dash") for trace in viewer.line_traces("loss")]
    assert len(set(dashes)) == 3
    card = viewer.card("loss")
    shapes = card.locator("div.plot").evaluate("(plot) => plot.layout.shapes")
    assert [(s["x0"], s["label"]["text"]) for s in shapes] == [
        (0, " fork at 8 "),
        (-4, " fork "),
    ]
    expect(card).to_contain_text("<b>base</b>, before tuned")

    page.get_by_label("X axis").select_option(label="Step")
    assert viewer.lines("loss") == [own]
    viewer.open("charts", runs="unsure", x="inherited")
    expect(viewer.card("loss")).to_contain_text("It is not certain which checkpoint")
    assert len(viewer.lines("loss")) == 1
