"""What a chart keeps the same as it is zoomed, grouped, and given other runs."""

import json
from importlib.resources import files

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._api import formatting
from tests.viewer import stores
from tests.viewer.driving import serving
from tests.viewer.stores import SPIKE_STEP

pytestmark = pytest.mark.slow


def strokes(viewer, title):
    return [(t["line"]["color"], t["line"].get("dash")) for t in viewer.line_traces(title)]


def in_the_list(viewer, run):
    box = viewer.settled().get_by_label(f"Compare {run}", exact=True)
    return box.evaluate("(box) => box.style.getPropertyValue('--colour')")


def test_a_zoom_shows_the_same_smoothed_curve(viewer):
    def peak(**zoom):
        viewer.open("charts", runs="long", smooth=0.9, **zoom)
        expect(viewer.card("loss")).to_contain_text("smoothed over about 330 points")
        return max(filter(None, viewer.lines("loss")[0][1])) - 2

    whole = peak()
    for reach in (20, 3000):  # every point, and thinned anew
        zoom = json.dumps([SPIKE_STEP - reach, SPIKE_STEP + reach])
        assert peak(zoom=zoom) == pytest.approx(whole, rel=0.1)

    viewer.open("charts", runs="a0", smooth=0.5)
    ((_, unzoomed),) = viewer.lines("train/loss")
    viewer.open("charts", runs="a0", smooth=0.5, zoom="[3,4]")
    assert viewer.lines("train/loss") == [([2, 3, 4], unzoomed[2:])]


def test_the_last_save_is_marked_and_a_log_axis_of_one_decade_has_room(viewer_of, store, tmp_path):
    with stores.start(store, "short") as run:
        for step in range(10):
            run.log({"loss": 1.2 / (step + 1)}, step=step)
        stores.save(run, tmp_path, "last.pt", "weights", kind="checkpoint", step=10)
    with serving(store) as link:
        viewer = viewer_of(link)
        viewer.open("charts", runs="short", log=1)
        assert viewer.marks("loss", "triangle-up") == [10]
        expect(viewer.card("loss").locator(".ytick")).to_have_text(["0.2", "0.5", "1"])
        viewer.page.close()


def test_a_checkpoint_is_in_the_tooltip_only_near_the_pointer(served):
    page = served.open("charts", runs="resumed")
    for step, has_checkpoint in ((3, True), (5, False)):
        x, y = served.point("loss", step)
        page.mouse.move(x, y)
        expect(page.locator(".tooltip header")).to_have_text(f"step {step}")
        assert ("checkpoint" in page.locator(".tooltip").inner_text()) == has_checkpoint
        assert page.locator(".cursor").bounding_box()["x"] == pytest.approx(x, abs=1.5)


def test_a_size_reads_the_same_as_on_the_command_line(profile):
    sizes = [0, 2.5, 999, 1023, 1024, 1280, 1792, 2**20 - 1, 1_500_000, 5 * 2**30, 2**40, 2**52]
    source = (files("provtrack._viewer") / "static" / "format.js").read_text("utf-8")
    script = """async ([source, sizes]) => {
        const module = await import(`data:text/javascript,${encodeURIComponent(source)}`);
        return sizes.map(module.bytes);
    }"""
    with profile.new_page() as page:
        assert page.evaluate(script, [source, sizes]) == list(map(formatting.size, sizes))


def test_a_run_keeps_its_colour_and_lines_match_the_list(served):
    page = served.open("charts", runs="a0,a1,b0")
    before = {run: in_the_list(served, run) for run in ("b0", "a1", "a0")}
    assert [colour for colour, _ in strokes(served, "train/loss")] == [*before.values()]
    for run in ("a0", "b1", "a0"):
        served.settled().get_by_label(f"Compare {run}").click()
    page.reload()
    assert {run: in_the_list(served, run) for run in before} == before

    page.get_by_label("Colour of a0").fill("#123456")
    page.reload()
    assert strokes(served, "train/loss")[-1] == ("#123456", None)

    page.get_by_label("Group by").select_option("params.lr")
    (b, _), (a, _) = strokes(served, "train/loss")
    assert a != b
    assert [in_the_list(served, run) for run in ("a0", "a1", "b0", "b1")] == [a, a, b, b]

    for runs, lines in (("many", 16), ("many,ranks", 18)):
        served.open("charts", runs=runs, ranks="apart")
        assert len(set(strokes(served, "loss"))) == lines
    served.open("charts", runs="many", ranks="apart")
    ranks = [
        int(text.split()[1]) for text in served.card("loss").locator(".entry").all_inner_texts()
    ]
    assert ranks == sorted(ranks)


def test_every_run_has_its_own_colour_and_the_same_in_a_report_of_a_few(
    served, full_store, report_of
):
    boxes = served.open("charts").locator(".side li input:checked")
    colours = boxes.evaluate_all("(all) => all.map((b) => b.style.getPropertyValue('--colour'))")
    assert len(set(colours)) == len(colours) > 12
    report = report_of(provtrack.open_store(full_store).runs(experiment="sweep"))
    report.open("charts")
    assert in_the_list(report, "a1") == in_the_list(served, "a1")


def test_a_zoom_moves_no_chart_and_what_is_not_drawn_is_said(served):
    served.open("charts", runs="reader,resumed", log=1)
    assert served.lines("loss")[0][1][:3] == [None, None, 1]
    expect(served.card("loss")).to_contain_text("zoom for more checkpoints · values ≤ 0 are left")
    first, second = (trace for trace in served.traces("loss") if "yaxis" in trace)
    assert (first["x"], second["x"]) == ([*range(0, 100, 3)], [3, 7])
    assert first["y"][0] != second["y"][0]

    top = served.card("loss").bounding_box()["y"]
    served.drag("loss", 20.5, 50.5)
    assert served.card("loss").bounding_box()["y"] == top
    assert json.loads(served.state()["charts"])[0]["span"] == [20, 51]
    assert served.marks("loss", "triangle-up") == [*range(20, 52)]

    served.settings("loss").get_by_label("X from").fill("60")
    served.page.keyboard.press("Enter")
    expect(served.page.get_by_role("alert")).to_have_text("From must be below To.")

    served.open("charts", runs="odd0,odd1")
    assert [(bar["type"], bar["x"]) for bar in served.traces("score")] == [
        ("bar", [2]),
        ("bar", [1]),
    ]


def test_a_group_is_drawn_on_any_axis_and_smoothed(viewer):
    by_tokens = json.dumps(["tokens", "train"])
    state = {"group": "params.lr", "x": by_tokens, "smooth": 0.5, "zoom": "[2500,4000]"}
    viewer.open("charts", runs="a0,a1", **state)
    ((x, y),) = viewer.lines("train/loss")
    assert x == [2000, 3000, 4000]
    assert y[0] == pytest.approx((10.5 / 4 + 9.5 / 2 + 8.5) / 1.75)
