"""What is on screen of a random store, against a plain computation from the public API."""

import json
import math
import random
import re
import statistics
from collections import defaultdict

import numpy as np
import pytest

import provtrack
from tests.viewer import stores

pytestmark = pytest.mark.slow

CONTEXTS = [None, "train", "validation"]
EPOCH = ["epoch", None]


def record(store, choose):
    """Runs differ in ranks, attempts and length. Steps repeat, and some values are not finite."""
    for number in range(6):
        params = {"lr": choose.choice([0.1, 0.01]), "optim": choose.choice(["adam", "sgd"])}
        ranks, has_best = choose.choice([1, 1, 2, 3]), choose.random() < 0.5
        first = 0
        for _ in range(choose.choice([1, 1, 2])):
            steps = sorted(choose.choices(range(first, first + 30), k=choose.randint(8, 25)))
            options = {"world_size": ranks, "params": params, "resume": "allow"}
            for rank in range(ranks):
                with stores.start(store, f"r{number}", rank=rank, **options) as run:
                    if has_best:
                        run.define_metric("loss", best="min", context="validation")
                    for step in steps:
                        run.log({"epoch": step // 8}, step=step)
                        for context in CONTEXTS:
                            is_odd = choose.random() < 0.03
                            odd = choose.choice([math.nan, math.inf])
                            run.log(
                                {"loss": odd if is_odd else choose.gauss(2, 1)},
                                step,
                                context=context,
                            )
            first = choose.choice(steps)
    return provtrack.open_store(store)


def points(view, context, axis, how="mean"):
    rows = view.metrics("loss", reduce=how).to_pylist()
    pairs = [(row["step"], row["value"]) for row in rows if row["context"] == context]
    return [(step if axis == "step" else step // 8, value) for step, value in pairs]


def comparable(pairs):
    """A line has a hole where a value is not finite."""
    return sorted((x, round(y, 9)) for x, y in pairs if y is not None and math.isfinite(y))


def group_mean(lines):
    """Each run counts with the mean of its finite points at an x, and is interpolated between."""
    means = []
    for line in lines:
        at = defaultdict(list)
        for x, y in line:
            at[x].append(y)
        finite = {x: list(filter(math.isfinite, at[x])) or [math.nan] for x in sorted(at)}
        means.append({x: statistics.fmean(values) for x, values in finite.items()})
    result = []
    for x in sorted(set().union(*means)):
        inside = [each for each in means if min(each) <= x <= max(each)]
        values = [
            each[x] if x in each else np.interp(x, [*each], [*each.values()]) for each in inside
        ]
        counted = list(filter(math.isfinite, values))
        result.append((x, statistics.fmean(counted) if counted else None))
    return result


@pytest.mark.parametrize(
    ("seed", "as_report"),
    [
        *[(0, False), (1, True), (2, False)],
        *(pytest.param(seed, seed % 2 == 0, marks=pytest.mark.long) for seed in range(3, 30)),
    ],
)
def test_charts_tooltips_and_the_table_agree_with_python(store, serve, report_of, seed, as_report):
    choose = random.Random(seed)
    opened = record(store, choose)
    viewer = report_of(opened) if as_report else serve(store)
    views = opened.runs()

    for context, axis in zip(CONTEXTS, choose.sample(["step", "step", EPOCH], 3), strict=True):
        title = f"{context}/loss" if context else "loss"
        state = {} if axis == "step" else {"x": json.dumps(axis)}
        expected = [points(view, context, axis) for view in views]
        viewer.open("charts", **state)
        drawn = [comparable(zip(x, y, strict=True)) for x, y in viewer.lines(title)]
        assert drawn == list(map(comparable, expected))
        odd = {x for line in expected for x, y in line if not math.isfinite(y)}
        assert set(viewer.marks(title, "x")) == odd

        # The tooltip names a logged point, and its rows are in the order of their values.
        view, line = choose.choice(list(zip(views, expected, strict=True)))
        x, y = choose.choice(comparable(line))
        heading, rows = viewer.tooltip(*viewer.point(title, x, y))
        assert heading == f"{'step' if axis == 'step' else 'epoch'} {x}"
        values = {
            name: float(text.replace("∞", "inf")) for name, text, _ in rows if "attempt" not in text
        }
        assert values[view.name] == pytest.approx(y, rel=1e-5)
        numbers = [value for value in values.values() if not math.isnan(value)]
        assert numbers == sorted(numbers, reverse=True)

        viewer.open("charts", group="params.lr", **state)
        groups = [opened.runs(f"lr = {lr}") for lr in sorted({v.params["lr"] for v in views})]
        means = [group_mean([points(v, context, axis) for v in group]) for group in groups]
        drawn = [comparable(zip(x, y, strict=True)) for x, y in viewer.lines(title)]
        assert drawn == list(map(comparable, means))

    several = [view for view in views if view.ranks > 1]
    for view in several[:1]:
        viewer.open("charts", runs=view.id, ranks="apart")
        rows = view.metrics("loss", context="train").to_pylist()
        ranks = [
            [(r["step"], r["value"]) for r in rows if r["rank"] == n] for n in range(view.ranks)
        ]
        drawn = [comparable(zip(x, y, strict=True)) for x, y in viewer.lines("train/loss")]
        assert drawn == list(map(comparable, ranks))

    key = "metrics.validation/loss"
    viewer.open("runs", sort=f"-{key}")
    table = opened.runs_table("name", key, sort=f"-{key}").to_pydict()
    assert viewer.names() == table["name"]
    shown = [float(text.split()[-1].replace("∞", "inf")) for text in viewer.column(key)]
    assert shown == pytest.approx(table[key], rel=1e-3, nan_ok=True)

    viewer.open("runs", sort=f"-{key}", group="params.optim")
    table = opened.runs_table(key, group_by="optim", sort=f"-{key}").to_pydict()
    viewer.page.get_by_role("button", name="Fold all").click()
    assert viewer.names() == [f"optim: {name}" for name in table["params.optim"]]
    column = viewer.column(key)
    shown = [float(re.match(r"NaN|∞|[-\d.e]+", text)[0].replace("∞", "inf")) for text in column]
    assert shown == pytest.approx(table[f"{key}.mean"], rel=1e-3, nan_ok=True)
