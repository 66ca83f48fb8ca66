import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import provtrack
from provtrack._cli import main
from provtrack._probes.sensors import rapl
from provtrack._recorder.sampling import sampler
from provtrack._viewer import report, report_contents
from tests.probes.sensors.sysfs import write_tree, zone
from tests.support import latest, run_script, wait_until
from tests.viewer import stores
from tests.viewer.driving import PROVTRACK, embedded_in


def responses_in(path):
    return json.loads(embedded_in(path, "answers"))


@pytest.mark.slow
def test_the_demo_offers_a_small_report_that_shows_its_planted_faults(viewer_of):
    pytest.importorskip("torch")
    demo = [*PROVTRACK, "demo", "--bad-labels", "10", "--slow-rank", "1"]
    out = subprocess.run(demo, capture_output=True, text=True, check=True).stdout
    subprocess.run(out.splitlines()[-1], shell=True, check=True)
    assert Path("report.html").stat().st_size < 6_000_000

    viewer = viewer_of(Path("report.html").absolute().as_uri())
    viewer.open("ranks")
    expect(viewer.card("Stragglers")).to_contain_text(re.compile(r"Rank 1 on \S+ is slow in data"))
    assert viewer.traces("Time by rank and phase")[0]["marker"]["pattern"]["shape"] == ["", "/"]
    expect(viewer.card("Timeline of the ranks")).to_contain_text("rank 1")
    viewer.open("overview")
    expect(viewer.card("Where the time went").first).to_contain_text("waiting for data")
    viewer.open("samples")
    flipped = set(re.search("flipped label: (.*)", out)[1].split(", "))
    assert len(flipped & {row[0] for row in viewer.rows(viewer.card("Outliers"))[:10]}) >= 7


@pytest.mark.slow
def test_a_diff_shows_the_lines_of_code_that_changed(viewer_of):
    for depth in (2, 3):
        run_script(f"import provtrack\ndepth = {depth}\nprovtrack.start_run(run_id='d{depth}')\n")
    assert main(["report"]) == 0
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    viewer.open("diff")
    expect(viewer.card("Code").locator(".removed").first).to_have_text("-depth = 2")
    expect(viewer.card("Code").locator(".added").first).to_have_text("+depth = 3")


@pytest.mark.slow
def test_energy_and_carbon_are_shown(store, tmp_path, viewer_of, monkeypatch):
    monkeypatch.setattr(sampler, "open_gpus", lambda rank: None)
    monkeypatch.setattr(rapl, "POWERCAP", tmp_path / "powercap")
    write_tree(rapl.POWERCAP, zone("intel-rapl:0", "package-0", 100))
    with stores.start(store, "watts", system_interval=0.1, carbon_intensity_g_per_kwh=400):
        wait_until(lambda: latest().system("cpu_energy_joules").num_rows)
        write_tree(rapl.POWERCAP, zone("intel-rapl:0", "package-0", 100 + 7200))
        wait_until(lambda: latest().describe()["energy"]["joules"])
    assert main(["report"]) == 0
    page = viewer_of(Path("report.html").absolute().as_uri()).open("ranks")
    expect(page.locator(".tile strong")).to_have_text(["2 Wh", "0.8 g"])


def test_a_report_holds_only_the_runs_that_were_named(full_store, capsys):
    assert main(["report", "--store", str(full_store), "a0", "b1", "a0", "-o", "two.html"]) == 0
    assert capsys.readouterr() == ("two.html\n", "")
    found = responses_in("two.html")
    named = [
        given.get("runs") or [given["run"]] for _, given, _ in found if {"run", "runs"} & {*given}
    ]
    assert set().union(*named) == {"a0", "b1"}
    assert "onerror" not in json.dumps(found)


def test_python_writes_the_report_that_the_command_does(full_store, tmp_path):
    def without_its_time(path):
        return [row for row in responses_in(path) if row[0] != "about"]

    opened = provtrack.open_store(full_store)
    assert main(["report", "--store", str(full_store), "a0", "b1", "-o", "command.html"]) == 0
    report.write_report(tmp_path / "python.html", map(opened.run, ["a0", "b1"]))
    assert without_its_time(tmp_path / "python.html") == without_its_time("command.html")
    report.write_report("one.html", opened.run("a0"))
    assert responses_in("one.html")[0][2]["columns"]["id"] == ["a0"]


def test_a_report_is_of_some_runs_of_one_store(full_store, store):
    stores.start(store, "elsewhere").end()
    views = [latest(), provtrack.open_store(full_store).run("a0")]
    for runs, said in (([], "no runs"), (views, "cannot mix"), ("a0", "Pass a Store")):
        with pytest.raises(provtrack.ProvtrackError, match=said):
            report.write_report("report.html", runs)
    assert not Path("report.html").exists()


@pytest.mark.slow
def test_a_report_offers_only_the_groupings_that_it_holds(full_store, viewer_of, monkeypatch):
    monkeypatch.setattr(report, "_MAX_BYTES_OF_GROUPS", 0)
    report.write_report("report.html", provtrack.open_store(full_store).runs(experiment="sweep"))
    page = viewer_of(Path("report.html").absolute().as_uri()).open("charts")
    assert page.get_by_label("Group by").count() == 0


@pytest.mark.slow
def test_a_group_in_a_report_has_all_its_runs_and_says_so(store, report_of):
    for number in range(6):
        with stores.start(store, f"r{number}", params={"lr": number // 3}) as run:
            run.log({"loss": number})
    viewer = report_of(provtrack.open_store(store))
    viewer.open("charts", runs="r0,r1", group="params.lr")
    assert viewer.lines("loss")[0][1] == [1]
    expect(viewer.card("loss")).to_contain_text("lr: 0 (3)mean and range of each whole")


@pytest.mark.slow
def test_a_full_report_says_what_it_left_out(full_store, viewer_of, monkeypatch, capsys):
    monkeypatch.setattr(report, "MAX_BYTES", 20_000)
    assert main(["report", "--store", str(full_store), "long"]) == 0
    assert "some views are left out" in capsys.readouterr().err
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    page = viewer.open("charts")
    assert max(filter(None, viewer.lines("loss")[0][1])) == 99
    viewer.open("lineage")
    expect(page.get_by_role("alert")).to_contain_text("no room")


@pytest.mark.slow
def test_the_charts_of_many_layers_leave_room_for_the_loss_and_the_lineage(viewer_of, monkeypatch):
    monkeypatch.setattr(report, "MAX_BYTES", 100_000)
    monkeypatch.setattr(report_contents, "FIRST_CHARTS", 3)
    with provtrack.start_run(system_interval=None) as run:
        for step in range(200):
            run.log({f"a{layer}_norm": step / 7 for layer in range(40)} | {"loss": step}, step)
    with pytest.warns(provtrack.ProvtrackWarning, match="To see them all, use"):
        report.write_report("report.html", provtrack.open_store())
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    expect(viewer.open("lineage").locator("main h2")).to_have_text("No files")
    viewer.open("charts")
    viewer.card("loss").scroll_into_view_if_needed()
    assert max(viewer.lines("loss")[0][1]) == 199


def test_an_unknown_run_leaves_the_old_report(full_store, capsys):
    Path("report.html").write_text("old")
    assert main(["report", "--store", str(full_store), "gone"]) == 2
    assert "No run matches 'gone'" in capsys.readouterr().err
    assert Path("report.html").read_text() == "old"


@pytest.mark.slow
def test_odd_values_and_an_empty_store_make_reports(store, viewer_of):
    store.mkdir()
    assert main(["report", "-o", "empty.html"]) == 0
    page = viewer_of(Path("empty.html").absolute().as_uri()).open("runs")
    expect(page.locator(".empty h2")).to_have_text("No runs yet")

    params = {"nan": float("nan"), "huge": 10**30, "list": [1, {"a": None}], "bytes": "\udcff"}
    with stores.start(store, "odd", name="caf\udce9", params=params) as run:
        run.log({"never": float("nan"), "constructor": 1.5, "loss": float("inf")})
        run.log({"/": 1e308, "loss": -1e308}, step=-(2**62), context="`")
        run.log_histogram("nothing", [float("nan")])
        run.log_samples(["x"], step=0)
    assert main(["report"]) == 0
    viewer = viewer_of(Path("report.html").absolute().as_uri())
    views = "runs", "sweep", "samples", "media", "ranks", "lineage", "diff", "overview", "charts"
    for view in views:
        assert viewer.open(view).get_by_role("alert").all_inner_texts() == [], view
    (lone,) = viewer.traces("constructor")
    assert (lone["mode"], lone["text"]) == ("markers+text", ["1.5"])
    assert viewer.marks("never", "x") == [0]


LAYOUT = {
    "view": "charts",
    "filter": "sweep and (lr > 0.05 or seed = 1)",
    "hide": "a0",
    "group": "params.lr",
    "smooth": 0.3,
    "charts": json.dumps(
        [{"id": "1", "title": "Mine", "pattern": "*/t*s", "x": ["loss", "train"], "span": [8, 10]}]
    ),
}


@pytest.mark.slow
def test_a_layout_goes_into_a_report_without_the_token_or_other_runs(served, link, viewer_of):
    def drawn(viewer):
        return [viewer.lines(title) for title in ("Mine", "train/loss", "validation/accuracy")]

    page = served.open(**LAYOUT)
    with page.expect_download() as saved:
        page.get_by_role("button", name="Report").click()
    saved.value.save_as("mailed.html")
    assert responses_in("mailed.html")[0][2]["columns"]["id"] == ["b1", "a1"]
    mailed = viewer_of(Path("mailed.html").absolute().as_uri())
    mailed.page.goto(mailed.address)
    assert mailed.state() == served.state()
    assert drawn(mailed) == drawn(served)


def test_the_command_takes_a_link_as_its_layout(full_store, cli):
    link = f"http://127.0.0.1:7768/?token=not-for-a-report#{urlencode(LAYOUT)}"
    cli("report", "--store", full_store, "--layout", link)
    found = responses_in("report.html")
    assert found[0][2]["columns"]["id"] == ["b1", "a1"]
    assert "not-for-a-report" not in json.dumps(found) + Path("report.html").read_text()
    cli(
        "report",
        "--store",
        full_store,
        "--layout",
        "#view=charts&charts=[1,{}]&zoom=7&group=no",
        "a0",
    )
    assert responses_in("report.html")[0][2]["columns"]["id"] == ["a0"]


@pytest.mark.parametrize(
    ("layout", "said"),
    [
        ("http://127.0.0.1/?token=x", "Copy link"),
        ("#runs=", "Tick a run"),
        ("#view=charts&charts=%5B%7B%22id", "cut short"),
        ("#filter=nope<1", "nope"),
    ],
)
def test_a_layout_that_cannot_be_used_is_refused(full_store, capsys, layout, said):
    assert main(["report", "--store", str(full_store), "--layout", layout]) == 2
    assert said in capsys.readouterr().err
    assert not Path("report.html").exists()


@pytest.mark.slow
def test_every_choice_that_a_report_offers_is_in_it(viewer_of, report):
    viewer = viewer_of(report)
    for view, state in [
        ("charts", {"runs": "a0,b0,ranks"}),
        ("charts", {"runs": "a0,a1,b0", "group": "params.lr"}),
        ("runs", {"group": "params.seed"}),
        ("diff", {}),
        ("samples", {"run": "samples"}),
    ]:
        page = viewer.open(view, **state)
        for label in page.locator("select").evaluate_all("(all) => all.map((s) => s.ariaLabel)"):
            viewer.open(view, **state)
            menu = page.get_by_label(label, exact=True)
            for value in menu.locator("option").evaluate_all("(all) => all.map((o) => o.value)")[
                :8
            ]:
                menu.select_option(value)
                assert "no room" not in viewer.settled().locator("main").inner_text(), (
                    label,
                    value,
                )
