"""Each view in a browser, both from the server and from a report."""

import re
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer.driving import serving
from tests.viewer.stores import BAD_SAMPLE, BAD_STEP, MARKUP, NAN_STEP, SPIKE_STEP

pytestmark = pytest.mark.slow

TABS = "Runs Charts Lineage Diff Overview Ranks Samples Media Log Artifacts".split()  # noqa: SIM905


def names(viewer):
    return [row[1] for row in viewer.rows(viewer.settled().locator(".runs"))]


def test_runs_are_filtered_sorted_grouped_and_selected(viewer):
    page = viewer.open("runs", runs="")
    page.get_by_label("Filter runs").fill("sweep lr>0.05")
    assert names(viewer) == ["a1", "a0"]
    page.get_by_label("Filter runs").fill("nonsense<1")
    expect(page.get_by_role("alert")).to_contain_text("named nonsense")

    page.get_by_label("Filter runs").fill("sweep")
    page.get_by_role("button", name="validation/accuracy").click()
    assert names(viewer) == ["a0", "a1", "b0", "b1"]
    assert {"finished", "0.8", "0.1"} <= set(viewer.rows(page.locator(".runs"))[0])  # the best
    page.get_by_label("Group by").select_option("params.lr")
    assert names(viewer) == ["lr: 0.1 2 runs", "a0", "a1", "lr: 0.01 2 runs", "b0", "b1"]
    assert "0.805 ± 0.0071" in viewer.rows(page.locator(".runs"))[0]

    page.get_by_label("Select lr: 0.1").click()
    page.get_by_role("link", name="Compare 2 runs").click()
    viewer.settled().get_by_label("Group by").select_option("")
    assert [y for _, y in viewer.lines("train/loss")] == [[10, 9, 8, 7, 6], [11, 10, 9, 8, 7]]


def test_the_filter_reads_values_as_python_writes_them(served):
    page = served.open("runs", sort="params.big", filter="awkward")
    assert names(served) == ["odd1", "odd0"]
    served.open("runs", sort="-params.big")
    for term, found in [
        ("", ["odd0", "odd1"]),
        (f"big={2**60 + 1}", ["odd0"]),
        (f"big<{2**60 + 1}", ["odd1"]),
        ("aug=True", ["odd1"]),
        ("aug!=true", ["odd0"]),
        ("decay=None", ["odd0"]),
        ("decay!=None", ["odd1"]),
        ("duration>0", ["odd0", "odd1"]),
        ("params.name=net1", ["odd1"]),
    ]:
        page.get_by_label("Filter runs").fill(f"awkward {term}")
        assert names(served) == found, term
    page.get_by_label("Group by").select_option(label="params.name")
    assert names(served) == ["params.name: net1 1 run", "odd1"]

    page.set_viewport_size({"width": 760, "height": 600})
    assert page.locator(".runs .scroll").evaluate("(box) => (box.scrollLeft = 999, box.scrollLeft)")
    expect(page.locator(".runs a.run")).to_be_in_viewport(ratio=1)


def test_a_chart_has_other_axes_a_log_scale_smoothing_and_group_means(viewer):
    page = viewer.open("charts", runs="a0,a1", group="params.lr")
    low, high, mean = (trace["y"] for trace in viewer.traces("train/loss"))
    assert (low[0], mean[0], high[0]) == (10, 10.5, 11)

    page.get_by_label("Compare a1").click()
    page.get_by_label("Group by").select_option("")
    page.get_by_label("X axis").select_option(label="train/tokens")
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
    expect(viewer.card("loss").locator(".shapelayer").last).to_have_text("attempt 2")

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
    assert (worst, len(others)) == ([f"{BAD_SAMPLE}outlier", "50", "0"], 4)
    assert viewer.lines("One sample over time") == [([BAD_STEP], [50])]

    page.mouse.move(*viewer.point("train/loss", 12))
    expect(page.locator(".tooltip header")).to_have_text("step 12")
    page.mouse.click(*viewer.point("train/loss", 12))
    expect(viewer.card("Samples in step 12").locator("tbody button")).to_have_count(4)
    found = viewer.card("Samples in step 12").locator("tbody button").all_inner_texts()
    assert sorted(map(int, found)) == [8, 9, 10, 11]


def test_media_go_by_step_and_the_console_is_a_log(viewer):
    page = viewer.open("media", run="media")
    assert page.locator(".card h2").all_inner_texts() == ["picture", "weights", "completion"]
    for last, step in ((True, 2), (False, 0)):
        for name in () if last else ("picture", "weights", "completion"):
            page.get_by_label(f"Step of {name}").fill("0")
        expect(viewer.card("picture").locator("img")).to_have_js_property("naturalWidth", 5 + step)
        assert viewer.traces("weights")[0]["y"] == [step + 1] * 64
        expect(viewer.card("completion").locator("pre")).to_have_text(f"text of step {step}")

    page.get_by_role("link", name="Log").click()
    expect(page.locator(".terminal div")).to_have_text(["one", "", "three", "careful"])
    page.get_by_label("Stream").select_option("stderr")
    expect(page.locator(".terminal div")).to_have_text(["careful"])


def test_a_failure_has_its_traceback_and_artifacts_download(viewer):
    page = viewer.open("overview", run="media")
    expect(viewer.card("Failure").locator("h2")).to_have_text("RuntimeError: out of memory")
    expect(viewer.card("Failure").locator("pre")).to_contain_text("raise RuntimeError")

    page.get_by_role("link", name="Artifacts").click()
    with page.expect_download() as saved:
        page.get_by_label("Download notes.txt").first.click()
    assert saved.value.suggested_filename == "notes.txt"
    assert Path(saved.value.path()).read_text() == "second"
    reference = page.locator("tr", has_text="outside.bin")
    expect(reference).to_contain_text("not copied")
    assert reference.get_by_role("link").count() == 0
    expect(page.locator("tr", has_text="shards").locator(".tag")).to_have_text("directory")

    viewer.open("artifacts", run="reader")
    with page.expect_download() as saved:
        viewer.card("Inputs").get_by_label("Download notes.txt").click()
    assert Path(saved.value.path()).read_text() == "second"
    reference = viewer.card("Inputs").locator("tr", has_text="outside.bin")
    expect(reference).to_contain_text("inputs are not copied")


def test_a_directory_that_another_run_stored_is_downloaded_as_an_input(served):
    page = served.open("artifacts", run="reader")
    with page.expect_download() as saved:
        served.card("Inputs").get_by_label("Download shards").click()
    assert zipfile.ZipFile(saved.value.path()).read("0.bin") == b"zero"


def test_a_diff_shows_what_differs(viewer):
    page = viewer.open("diff", runs="b0,a0")
    assert viewer.rows(viewer.card("Params")) == [["lr", "0.1", "0.01"]]
    page.get_by_role("button", name="Swap").click()
    assert viewer.rows(viewer.card("Params")) == [["lr", "0.01", "0.1"]]


def test_markup_stays_text_in_every_view(viewer):
    page = viewer.open("runs", runs="markup,b1", run="markup", group="group")
    for tab in TABS:
        page.get_by_role("navigation").get_by_role("link", name=tab).click()
        assert MARKUP in viewer.settled().locator(".view").text_content(), tab
        assert page.locator("img, a[href*=':9/']").count() == 0, tab

    viewer.open("charts", runs="markup")
    page.mouse.move(*viewer.point(f"{MARKUP}/loss", 1))
    expect(page.locator(".tooltip .name")).to_have_text(MARKUP)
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
    page = served.open("charts", runs="a0,gone", zoom="[3,", x='{"a":1}', smooth="much")
    assert served.lines("train/loss") == [([0, 1, 2, 3, 4], [10, 9, 8, 7, 6])]
    served.open("overview", run="gone")
    expect(page.locator(".empty")).to_contain_text("There is no run gone")
    served.open("constructor")
    assert "a0" in names(served)


def test_the_keyboard_selects_a_run_and_zooms(served):
    page = served.open("runs", runs="")
    page.get_by_label("Filter runs").focus()
    page.keyboard.type("seed=1 lr=0.1")
    while page.evaluate("document.activeElement.ariaLabel") != "Select a1":
        served.settled().keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(served.settled().get_by_label("Select a1")).to_be_focused()
    page.get_by_role("link", name="Charts").press("Enter")
    served.settled().get_by_label("From").focus()
    page.keyboard.type("2")
    page.keyboard.press("Tab")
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
        listed = viewer.open("charts").locator(".list code").all_text_contents()
        assert sorted(listed) == sorted(short.values())
        for text in short.values():
            expect(viewer.card("loss")).to_contain_text(f"twin {text}")
        viewer.page.close()
