"""Each view in a browser, both from the server and from a report."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer import stores
from tests.viewer.driving import VIEWS, serving
from tests.viewer.stores import BAD_SAMPLE, BAD_STEP, MARKUP, NAN_STEP, SPIKE_STEP

pytestmark = pytest.mark.slow


def test_a_chart_has_other_axes_a_log_scale_smoothing_and_group_means(viewer):
    page = viewer.open("charts", runs="a0,a1", group="params.lr")
    low, high, mean = (trace["y"] for trace in viewer.traces("train/loss"))
    assert (low[0], mean[0], high[0]) == (10, 10.5, 11)

    page.get_by_label("Compare a1").click()
    page.get_by_label("Group by").select_option("")
    viewer.settled().get_by_label("X axis").select_option(label="train/tokens")
    assert viewer.lines("train/loss")[0][0] == [0, 1000, 2000, 3000, 4000]
    assert viewer.lines("validation/accuracy")[0][0] == [1000, 3000]
    page.get_by_label("X axis").select_option("time")
    ((seconds, _),) = viewer.lines("train/loss")
    assert 0 < seconds[0] < seconds[-1] < 240

    page.get_by_label("Smoothing").fill("0.5")
    assert viewer.lines("train/loss")[0][1][:2] == [10, pytest.approx((5 + 9) / 1.5)]
    page.get_by_role("button", name="Log scale").click()
    plot = viewer.card("train/loss").locator("div.plot")
    assert plot.evaluate("(plot) => plot.layout.yaxis.type") == "log"


def test_ranks_are_a_mean_with_a_band_or_each_apart(viewer):
    page = viewer.open("charts", runs="ranks")
    assert [t["y"] for t in viewer.traces("loss")] == [[0, 1, 2], [1, 2, 3], [0.5, 1.5, 2.5]]
    page.get_by_label("Ranks", exact=True).select_option("apart")
    assert [y for _, y in viewer.lines("loss")] == [[0, 1, 2], [1, 2, 3]]
    viewer.open("charts", runs="many", ranks="apart")
    assert sorted(y[0] for _, y in viewer.lines("loss")) == [*range(8), *range(10, 18)]
    expect(viewer.card("loss")).to_contain_text("the 16 most unusual of 18 ranks")


def test_a_chart_marks_attempts_checkpoints_spikes_and_nan(viewer):
    viewer.open("charts", runs="resumed")
    assert viewer.lines("loss")[0][1] == [1] * 4 + [2] * 6
    assert viewer.marks("loss", "triangle-up") == [3, 7]
    expect(viewer.card("loss").locator(".shapelayer").last).to_contain_text("attempt 2")

    viewer.open("charts", runs="long")
    ((x, y),) = viewer.lines("loss")
    assert len(x) < 1300
    assert (x[0], x[-1], y[x.index(SPIKE_STEP)]) == (0, 19_999, 99)
    assert viewer.marks("loss", "x") == [NAN_STEP]


def test_the_ranks_view_has_phases_and_system_stats(viewer):
    page = viewer.open("ranks", run="ranks")
    data, rest = viewer.traces("Time by rank and phase")
    assert data["y"] == rest["y"] == [0, 1]
    assert min(data["x"]) >= 0.003
    assert [(row[0], row[2]) for row in viewer.rows(viewer.card("Phases"))] == [
        ("data", "6"),
        ("step", "6"),
    ]
    assert [set(y) for _, y in viewer.lines("GPU power")] == [{100}, {101}]

    viewer.open("ranks", run="many")
    assert viewer.traces("Time by rank and phase")[0]["x"] == list(range(18))
    low, high, _ = viewer.traces("GPU power")
    assert (min(low["y"]), max(high["y"])) == (100, 117)
    assert page.get_by_role("alert").count() == 0


def test_a_spike_leads_to_its_samples(viewer):
    page = viewer.open("samples", run="samples")
    assert viewer.rows(viewer.card("Outliers"))[0][:2] == [str(BAD_SAMPLE), "50"]
    worst, *others = viewer.rows(viewer.card(f"Samples in step {BAD_STEP}"))
    assert (worst, len(others)) == ([f"{BAD_SAMPLE}top 20", "50", "0"], 4)
    assert viewer.lines("One sample over time") == [([BAD_STEP], [50])]

    page.mouse.move(*viewer.point("train/loss", 12))
    expect(page.locator(".tooltip header")).to_have_text("step 12")
    page.mouse.click(*viewer.point("train/loss", 12))
    expect(viewer.card("Samples in step 12").locator("tbody tr")).to_have_count(4)
    found = [
        row[0].removesuffix("top 20") for row in viewer.rows(viewer.card("Samples in step 12"))
    ]
    assert sorted(map(int, found)) == [8, 9, 10, 11]


def test_markup_stays_text_in_every_view(viewer):
    page = viewer.open("runs", runs="markup,many", run="markup", group="group")
    for tab in VIEWS:
        page.get_by_role("navigation").get_by_role("link", name=tab).click()
        assert MARKUP[:9] in viewer.settled().locator(".view").text_content(), tab
        assert page.locator("img, a[href*=':9/']").count() == 0, tab

    viewer.open("charts", runs="markup")
    page.mouse.move(*viewer.point(f"{MARKUP}/loss", 1))
    expect(page.locator(".tooltip .name")).to_contain_text("{x}")
    svg = ElementTree.fromstring(viewer.exported(f"{MARKUP}/loss", "SVG"))
    assert "onerror" in "".join(svg.itertext())
    assert not [each for each in svg.iter() if each.tag.endswith(("script", "img", "}a"))]
    assert "onerror" not in str(viewer.traces(f"{MARKUP}/loss"))
    assert page.evaluate("window.hit") is None


def test_an_empty_view_names_the_call_that_fills_it(served):
    for view, run, call in [
        ("charts", "evaluate", "run.log("),
        ("lineage", "a0", "run.log_artifact("),
        ("ranks", "a0", "run.phase("),
        ("samples", "a0", "run.log_samples("),
        ("media", "a0", "run.log_image("),
        ("log", "a0", "provtrack run"),
        ("artifacts", "a0", "run.log_artifact("),
    ]:
        page = served.open(view, run=run, runs=run)
        expect(page.locator(".empty pre").first).to_contain_text(call)


def test_a_mangled_link_still_shows_something(served):
    spec = '{"id": "[\\"loss\\",\\"train\\"]", "metrics": [["loss", "train"]], "span": [3], "x": 1}'
    mangled = {"charts": f"[null, 7, {spec}]", "ranges": '{"a": 1}', "group": "x", "colours": "[]"}
    page = served.open("charts", runs="a0,gone", zoom="[3,", x='{"a":1}', smooth="much", **mangled)
    assert served.lines("train/loss") == [([0, 1, 2, 3, 4], [10, 9, 8, 7, 6])]
    expect(page.get_by_role("alert")).to_contain_text("cannot be read: zoom.")
    served.open("overview", run="gone")
    expect(page.locator(".empty")).to_contain_text("There is no run gone")
    served.open("constructor")
    assert "a0" in served.names()


def test_the_keyboard_selects_a_run_and_zooms(served):
    page = served.open("runs", runs="")
    page.get_by_label("Filter runs").focus()
    page.keyboard.type("seed=1 lr=0.1")
    while page.evaluate("document.activeElement.ariaLabel") != "Select a1":
        served.settled().keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(served.settled().get_by_label("Select a1")).to_be_focused()
    page.get_by_role("link", name="Charts").press("Enter")
    served.card("train/loss").get_by_role("button", name="Settings of").press("Enter")
    served.settled().get_by_label("X from").focus()
    page.keyboard.type("2")
    page.keyboard.press("Tab")
    served.settled().keyboard.press("Control+A")
    page.keyboard.type("3\n")
    assert served.lines("train/loss") == [([1, 2, 3, 4], [10, 9, 8, 7])]


def test_the_theme_follows_the_system_until_it_is_chosen(served):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    served.page.emulate_media(color_scheme="dark")
    page = served.open("runs")
    assert brightness() < 50
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    page.locator(".app").wait_for()
    assert brightness() > 200


def test_runs_of_one_name_have_the_same_short_ids_in_the_list_and_the_legend(viewer_of, tmp_path):
    short = {"tensorboard-00a1b2c3": "a1b2c3", "tensorboard-00d4e5f6": "d4e5f6"}
    short["0123456789ab"] = "012345"
    for run_id in short:
        with provtrack.start_run(name="twin", run_id=run_id, store=tmp_path / "twins") as run:
            run.log({"loss": 1.0})
    with serving(tmp_path / "twins") as link:
        viewer = viewer_of(link)
        listed = viewer.open("charts").locator(".list a.run").all_text_contents()
        assert sorted(listed) == sorted(f"twin {text}" for text in short.values())
        for text in short.values():
            expect(viewer.card("loss")).to_contain_text(f"twin {text}")
        viewer.page.close()


def test_too_few_steps_to_compare_never_looks_like_no_slow_rank(store, serve):
    for run_id, steps, slow_s in (("short", 6, 0.4), ("even", 200, 0.01)):
        for rank in range(2):
            with stores.start(store, run_id, rank=rank, world_size=2) as run:
                for step in range(steps):
                    took_s = slow_s if rank else 0.01
                    run.log_phase("forward", start=1e9 + step, duration_s=took_s, step=step)
    viewer = serve(store)
    page = viewer.open("ranks", run="short")
    expect(page.locator(".looking .verdict.unknown")).to_contain_text("nothing to compare")
    assert page.locator(".verdict.clear").count() == 0
    viewer.open("ranks", run="even")
    expect(page.locator(".verdict.clear")).to_have_text(
        "2 ranks were compared in the steps that ended, and none is slow."
    )


def test_the_timeline_has_each_ranks_phases_at_the_step_that_is_asked_for(store, serve):
    for rank in range(2):
        with stores.start(store, "job", rank=rank, world_size=2) as run:
            for step in range(30):
                data_s = 0.75 if (rank, step) == (1, 20) else 0.25
                run.log_phase("data", start=1e9 + step, duration_s=data_s, step=step)
                run.log_phase(
                    "forward", start=1e9 + step + data_s, duration_s=1 - data_s, step=step
                )
    viewer = serve(store)
    page = viewer.open("ranks", run="job", step=20)
    card = viewer.card("Timeline of the ranks")
    card.scroll_into_view_if_needed()
    expect(card.locator(".steps .track span")).to_have_text([f"step {n}" for n in range(19, 23)])
    widths = card.locator(".lane[data-key='1'] i").evaluate_all(
        "(all) => all.map((i) => i.style.width)"
    )
    assert widths[:4] == ["6.25%", "18.75%", "18.75%", "6.25%"]
    card.locator(".lane[data-key='1'] i").nth(2).hover()
    expect(page.locator(".tooltip div")).to_have_text("data750 ms")
