"""The live viewer and a report filter runs as Python does."""

import contextlib
import json
import math
import random
import subprocess
from pathlib import Path

import pytest

import provtrack
from provtrack._api.query import textual_params
from provtrack._api.text import to_json
from tests.viewer.driving import PROVTRACK, serving

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.sync_api").expect

LABELS = ["digits-1", "digits-02", "Digits-10", "made in china", "cats-and-dogs", "bob's", "a_b"]
PARAMS = {
    "lr": [0.1, 0.01, 1e-5, 2, math.nan, math.inf],
    "seed": [0, 1, 2, -1],
    "size": [9, 32, "32", "auto", 0.5, True, "true"],
    "amp": [True, False],
    "optim.name": ["adam", "adamw", "SGD", "it's", "a b", "all", "or"],
    "optim.decay": ["1e-3", "0.1", "007"],
    "date": ["2024-01-31", "2024-02-01"],
    "big": [2**60, 2**60 + 1, 7],
    "layers": [[1, 2], [3]],
    "score": [0.5, "high"],
}
NAMES = [*PARAMS, *(f"params.{name}" for name in PARAMS), 'params."optim.name"', "decay", '"lr"']
NAMES += ["name", "status", "group", "tags", "ranks", "duration", "started", "experiment"]
NAMES += ["accuracy", "train/loss", 'metrics."validation/loss"', "metrics.score", "loss", "sede"]
NUMBERS = ["0", "1", "2", "-1", "9", "32", "0.01", ".5", "1e-3", str(2**60 + 1), "true", "False"]
TEXTS = ["adam", "auto", "sgd", "32", "a b", "it's", "2024-01-31", "finished", "b", "digits-2", ""]
UNQUOTED = ["none", "null", "NaN", "adma", "failed", "faild", "all", "or", "[1,2]", "lr", '"a b"']
WORDS = ["digits", "DIGITS-1", "fail", "crashed", '"in china"', "made in china", "cats-and-dogs"]
WORDS += ["bob's", "amp", "params.amp", "baseline", "digts", "true", "digits-"]


def record_runs(path):
    choose = random.Random(0)
    for number in range(24):
        params = {name: choose.choice(PARAMS[name]) for name in PARAMS if choose.random() < 0.8}
        run = provtrack.start_run(
            choose.choice(["sweep", "other"]),
            run_id=f"r{number}",
            name=choose.choice(LABELS),
            group=choose.choice([None, "a", "b"]),
            tags=choose.sample(["baseline", "b", "32"], choose.randrange(3)),
            params=params,
            store=path,
            system_interval=None,
        )
        for context, name in [("train", "loss"), ("validation", "loss"), ("test", "accuracy")]:
            if choose.random() < 0.8:
                run.log({name: choose.choice([0.25, 0.5, 1, 9, math.nan])}, context=context)
        run.log({"score": number % 3})
        run.end(choose.choice(["finished", "failed"]))
    return provtrack.open_store(path)


def random_filter(choose, depth=0):
    def string():
        return "'{}'".format(choose.choice(TEXTS).replace("'", "''"))

    def literal():
        return choose.choice([string(), choose.choice(NUMBERS)])

    def term():
        value = choose.choice([literal(), *map(choose.choice, (NUMBERS, TEXTS[:-1], UNQUOTED))])
        symbol = choose.choice(["=", "=", "==", "!=", "<", "<=", ">", ">="])
        comparison = choose.choice(["", " "]).join([choose.choice(NAMES), symbol, value])
        return comparison if choose.random() < 0.8 else choose.choice(WORDS)

    if depth < 3 and choose.random() < 0.3:
        a, b = random_filter(choose, depth + 1), random_filter(choose, depth + 1)
        return choose.choice([f"{a} and {b}", f"{a} OR {b}", f"not {a}", f"not ({a} or {b})"])
    name, maybe_not = choose.choice(NAMES), choose.choice(["", "not "])
    pattern = choose.choice(["a%", "%a_", "%", "d%-_", "SG_", "3.", "%''%"])
    low, high = choose.sample(NUMBERS, 2)
    sql = [
        f"{name} <> {literal()}",
        f"{name} is {maybe_not}null",
        f"{name} {maybe_not}in ({literal()}, {literal()})",
        f"{name} {maybe_not}between {low} and {high}",
        f"{name} {maybe_not}{choose.choice(['like', 'ilike'])} '{pattern}'",
        f"{string()} {maybe_not}in tags",
    ]
    return choose.choice(
        [term(), term(), f"{term()} {term()}", choose.choice(sql), choose.choice(sql)]
    )


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return record_runs(tmp_path_factory.mktemp("varied") / "store")


@pytest.fixture(scope="module")
def varied_report(varied):
    path = varied.path.with_name("report.html")
    subprocess.run([*PROVTRACK, "report", "--store", varied.path, "-o", path], check=True)
    return path.as_uri()


def test_a_report_gives_pythons_answer_or_refuses(varied, profile):
    choose = random.Random(1)
    filters = [random_filter(choose) for _ in range(600)]
    columns = to_json(varied.runs_table().to_pydict(), for_javascript=True)
    script = Path(provtrack.__file__).with_name("_viewer") / "static" / "filter.js"
    with contextlib.closing(profile.new_page()) as page:
        outcomes = page.evaluate(
            """async ([script, data]) => {
                const url = `data:text/javascript,${encodeURIComponent(script)}`;
                const { matchingIds } = await import(url);
                const [columns, textual, filters] = JSON.parse(data);
                return filters.map((filter) => {
                    try {
                        return matchingIds(columns, textual, filter);
                    } catch (error) {
                        if (error.name !== "Error") throw error;
                        return error.message.includes("provtrack ui") ? "refused" : "error";
                    }
                });
            }""",
            [script.read_text(), json.dumps([columns, textual_params(varied, None), filters])],
        )
    n_answers = n_refusals = 0
    for where, outcome in zip(filters, outcomes, strict=True):
        try:
            expected = [view.id for view in varied.runs(where)]
        except provtrack.BadValueError:
            expected = "error"
        assert outcome in (expected, "refused"), where
        if expected != "error":
            n_answers += outcome == expected
            n_refusals += outcome == "refused"
    assert n_answers > max(300, 5 * n_refusals)


def test_the_table_is_filtered_alike_live_and_in_a_report(varied, varied_report, viewer_of):
    def shown(viewer, where):
        viewer.page.get_by_label("Filter runs").fill(where)
        return [row[1] for row in viewer.rows(viewer.settled().locator(".runs"))]

    def in_python(where):
        return [view.name for view in varied.runs(where)]

    with serving(varied.path) as link:
        live, report = viewer_of(link), viewer_of(varied_report)
        for viewer in (live, report):
            viewer.open("runs")
            for where in ["lr < 0.05 and accuracy > 0.3", "digits size=32", "params.size = '32'"]:
                assert shown(viewer, where) == in_python(where) != []
            assert shown(viewer, "digits lr<") == in_python("digits")
            for where, message in [("loss > 1", "ambiguous"), ("status=faild", "Closest")]:
                assert shown(viewer, where) == []
                expect(viewer.page.get_by_role("alert")).to_contain_text(message)
        assert shown(live, "abs(seed) = 1") == in_python("seed in (-1, 1)")
        assert shown(report, "abs(seed) = 1") == []
        expect(report.page.get_by_role("alert")).to_contain_text("needs provtrack ui")
        live.page.close()
