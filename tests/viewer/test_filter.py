"""The live viewer and a report filter runs as Python does."""

import math
import random
import subprocess

import pytest

import provtrack
from tests.viewer.driving import PROVTRACK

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


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return record_runs(tmp_path_factory.mktemp("varied") / "store")


@pytest.fixture(scope="module")
def varied_report(varied):
    path = varied.path.with_name("report.html")
    subprocess.run([*PROVTRACK, "report", "--store", varied.path, "-o", path], check=True)
    return path.as_uri()


def shown(viewer, where):
    """Return the ids in the table, or None if the filter is refused."""
    viewer.page.get_by_label("Filter runs").fill(where)
    if viewer.settled().get_by_role("alert").count():
        return None
    return viewer.page.locator(".runs tbody tr").evaluate_all(
        "(all) => all.map((r) => r.dataset.key)"
    )


def test_the_server_filters_as_python_does(varied, serve):
    viewer = serve(varied.path)
    viewer.open("runs")
    for where in [
        "lr < 0.05 and accuracy > 0.3",
        "digits size=32",
        "params.size = '32'",
        "status='finished'",
        'metrics."validation/loss" > 0.9',
        "abs(seed) = 1",
    ]:
        assert shown(viewer, where) == [view.id for view in varied.runs(where)] != []
    assert shown(viewer, "digits lr<") == [view.id for view in varied.runs("digits")]
    for where, message in [("loss > 1", "ambiguous"), ("status=faild", "Closest")]:
        assert shown(viewer, where) is None
        expect(viewer.page.get_by_role("alert")).to_contain_text(message)


def test_a_report_gives_pythons_answer_to_what_it_offers_and_refuses_the_rest(
    varied, varied_report, viewer_of
):
    viewer = viewer_of(varied_report)
    page = viewer.open("runs")
    offered = page.locator("#filters option").evaluate_all("(all) => all.map((o) => o.value)")
    assert {"lr=0.1", "seed=2", "status=failed", "optim.name=adam"} <= set(offered)
    choose = random.Random(1)
    terms = [*offered, "digits", "DIGITS-1", "fail", "baseline", "cats-and-dogs"]
    for _ in range(40):
        where = choose.choice([" ", " and "]).join(choose.sample(terms, choose.choice([1, 1, 2])))
        assert shown(viewer, where) == [view.id for view in varied.runs(where)], where
    for where in ["lr < 0.05", "seed=1 or seed=2", "not digits", "made in china", "digts", "2"]:
        assert shown(viewer, where) is None, where
        expect(page.get_by_role("alert")).to_contain_text("provtrack ui takes any filter")
