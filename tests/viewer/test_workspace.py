"""Charts with settings of their own, and what can be taken away from them."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.viewer import stores
from tests.viewer.stores import LONG_STEPS

pytestmark = pytest.mark.slow


def test_each_chart_has_its_own_axis_scale_range_and_smoothing_and_the_link_has_them(viewer):
    page = viewer.open("charts", runs="a0")
    other = viewer.lines("validation/accuracy")
    settings = viewer.settings("train/loss")
    settings.get_by_label("X axis").select_option(label="train/tokens")
    settings.get_by_label("Smoothing").fill("0.5")
    settings.get_by_label("Log scale").check()
    settings.get_by_label("Y to").fill("100")
    page.keyboard.press("Enter")
    for _ in range(2):
        ((x, y),) = viewer.lines("train/loss")
        assert (x, y[1]) == ([0, 1000, 2000, 3000, 4000], pytest.approx((5 + 9) / 1.5))
        axis = viewer.layout("train/loss")["yaxis"]
        assert (axis["type"], axis["range"][1]) == ("log", 2)
        assert viewer.lines("validation/accuracy") == other
        assert viewer.layout("validation/accuracy")["yaxis"]["type"] == "linear"
        page.reload()
    viewer.settings("train/loss").get_by_role("button", name="Reset").click()
    assert viewer.lines("train/loss") == [([0, 1, 2, 3, 4], [10, 9, 8, 7, 6])]


def test_a_zoom_is_of_one_chart_and_back_undoes_it(viewer):
    page = viewer.open("charts", runs="a0,long")
    other = viewer.lines("train/loss")
    viewer.drag("loss", 12_000, 13_000)
    assert 11_000 < viewer.layout("loss")["xaxis"]["range"][0] < 13_000
    assert viewer.lines("train/loss") == other
    page.go_back()
    assert viewer.lines("loss")[0][0][0] == 0
    page.go_forward()
    viewer.settings("loss").get_by_role("button", name="Use its X range for all").click()
    expect(viewer.card("train/loss")).to_contain_text("no point in this range")


def test_a_chart_holds_metrics_chosen_by_name_and_by_pattern(viewer):
    page = viewer.open("charts", runs="a0,b0")
    page.get_by_role("button", name="Add chart").click()
    settings = viewer.settled().get_by_role("dialog")
    settings.get_by_label("Title").fill("Both")
    settings.get_by_label("Add a metric").fill("validation/accuracy")
    settings.get_by_label("Pattern").fill("TRAIN/l*")
    expect(settings).to_contain_text("1 metric fits")
    expect(viewer.card("Both").locator(".entry")).to_have_text(
        [
            f"{run} · {name}"
            for run in ("b0", "a0")
            for name in ("validation/accuracy", "train/loss")
        ]
    )
    strokes = [(t["line"]["color"], t["line"].get("dash")) for t in viewer.line_traces("Both")]
    assert (len(set(strokes)), strokes[0][0]) == (4, strokes[1][0])
    settings.get_by_role("button", name="Remove", exact=True).click()
    expect(viewer.card("Both")).to_have_count(0)


def test_hovering_picks_a_run_out_and_the_tooltip_is_sorted(viewer):
    def faded():
        lines = viewer.card("train/loss").locator(".scatterlayer .trace")
        return lines.evaluate_all("(all) => all.map((g) => getComputedStyle(g).opacity < 0.5)")

    page = viewer.open("charts", filter="sweep")
    heading, rows = viewer.tooltip(*viewer.point("train/loss", 2.1, 8))
    assert heading == "step 2"
    assert [row[:2] for row in rows] == [["a1", "9"], ["a0", "8"], ["b1", "0"], ["b0", "-1"]]
    assert faded() == [True, True, True, False]
    expect(page.locator(".side li[data-picked=true]")).to_have_text("a0")
    page.locator(".side").get_by_role("link", name="b0").hover()
    assert faded() == [True, False, True, True]
    page.mouse.move(0, 0)
    assert faded() == [False] * 4


def test_a_chart_is_exported_with_its_numbers_title_and_legend(viewer):
    viewer.open("charts", runs="a0,ranks")
    rows = list(csv.DictReader(io.StringIO(viewer.exported("loss", "CSV").decode("utf-8-sig"))))
    assert [[row[key] for key in ("run", "step", "value", "low", "high")] for row in rows] == [
        ["ranks", str(step), str(step + 0.5), str(step), str(step + 1)] for step in range(3)
    ]
    svg = ElementTree.fromstring(viewer.exported("train/loss", "SVG"))
    assert {"train/loss", "a0"} <= set(svg.itertext())
    colour = viewer.line_traces("train/loss")[0]["line"]["color"]
    picture = Image.open(io.BytesIO(viewer.exported("train/loss", "PNG"))).convert("RGB")
    plot = picture.crop((0, 0, picture.width, picture.height * 2 // 3))
    assert tuple(bytes.fromhex(colour[1:])) in {rgb for _, rgb in plot.getcolors(1 << 20)}


def test_a_csv_has_every_point_or_says_that_it_is_thinned(viewer):
    viewer.open("charts", runs="long")
    rows = list(csv.DictReader(io.StringIO(viewer.exported("loss", "CSV").decode("utf-8-sig"))))
    is_report = viewer.address.startswith("file:")
    assert (len(rows) < LONG_STEPS, rows[0]["thinned_from"]) == (is_report, "20000" * is_report)


def test_a_name_in_a_csv_is_no_formula(store, serve):
    with stores.start(store, "a", name='=HYPERLINK("x"),1') as run:
        run.log({"@sum": -1.5})
    viewer = serve(store)
    viewer.open("charts")
    _, row = csv.reader(io.StringIO(viewer.exported("@sum", "CSV").decode("utf-8-sig")))
    assert row[:5] == ['\'=HYPERLINK("x"),1', "'@sum", "0", "0", "-1.5"]


def test_more_runs_than_are_drawn_are_counted_and_a_group_has_them_all(store, serve):
    for number in range(25):
        with stores.start(store, f"r{number}", params={"lr": 1}) as run:
            for step in range(2):
                run.log({"loss": number}, step=step)
    viewer = serve(store)
    page = viewer.open("charts", sort="metrics.loss")
    assert [y[0] for _, y in viewer.lines("loss")] == list(range(20))
    expect(page.locator("main")).to_contain_text("The first 20 of 25 ticked runs are drawn.")
    page.get_by_label("At most").select_option("50")
    assert len(viewer.lines("loss")) == 25
    viewer.open("charts", group="params.lr")
    assert viewer.lines("loss") == [([0, 1], [12, 12])]


@pytest.mark.parametrize(
    "pattern", ["loss", "*/LOSS", "t*s", "a*a*y", "*", "[l]", "?oss", "*s*s*s"]
)
def test_a_pattern_means_the_same_metrics_to_lines_as_to_a_heat_map(served, pattern):
    charts = [{"id": "1", "title": "Lines"}, {"id": "2", "title": "Map", "heat": True}]
    served.open("charts", runs="a0", charts=json.dumps([c | {"pattern": pattern} for c in charts]))
    mapped = served.page.request.get(
        f"{served.address}api/layer_map",
        params={"with": json.dumps({"run": "a0", "pattern": pattern})},
    )
    expect(served.settings("Lines")).to_contain_text(f"{mapped.json()['matching']} metric")
    assert served.card("Map").locator(".labels span").all_inner_texts() == mapped.json()["names"]


def test_a_setting_that_agrees_with_the_bar_follows_it_again(served):
    page = served.open("charts", runs="a0")
    box = served.settings("train/loss").get_by_label("Log scale")
    box.check()
    expect(served.card("train/loss").locator("button.own")).to_have_count(1)
    box.uncheck()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Log scale").click()
    assert served.layout("train/loss")["yaxis"]["type"] == "log"


def test_a_diverged_run_has_its_own_crosses_and_can_be_kept_from_flattening_the_rest(store, serve):
    for number in range(6):
        with stores.start(store, f"r{number}") as run:
            for step in range(20):
                loss = {17: 1e32, 18: float("nan")}.get(step, 1) if number == 5 else step / 10
                run.log({"loss": loss, "other": step}, step=step)
    viewer = serve(store)
    viewer.open("charts")
    (crosses,) = [trace for trace in viewer.traces("loss") if "yaxis" in trace]
    assert crosses["marker"]["color"] == viewer.line_traces("loss")[0]["line"]["color"]
    settings = viewer.settings("loss")
    settings.get_by_label("Ignore outliers").check()
    assert viewer.layout("loss")["yaxis"]["range"] == [0, 1.9]
    expect(viewer.card("loss")).to_contain_text("outliers are cut off")
    settings.get_by_label("Add a metric").fill("other")
    expect(viewer.card("loss, other").locator(".entry")).to_have_text(
        ["r5", "r4", "r3", "r2", "r1", "r0", "loss", "other"]
    )
