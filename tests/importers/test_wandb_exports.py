"""The CSV files of W&B's site. Only its server writes them, so these follow real ones' layout."""

import csv
import io
from pathlib import Path

import pytest

import provtrack
from tests.importers.looks import notices, outcomes, points
from tests.support import rows


def export(*lines, name="wandb_export.csv", **dialect):
    """Write as W&B does: every cell in quotes, and no line end after the last."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n", **dialect).writerows(lines)
    Path(name).write_text(text.getvalue().removesuffix("\n"))
    return name


def columns(*names):
    return [name + ending for name in names for ending in ("", "__MIN", "__MAX")]


def line(x, *values):
    return [x, *(value for value in values for _ in range(3))]


def runs():
    return {view.name: view for view in provtrack.open_store().runs()}


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_chart_gives_a_run_for_each_run(bring, delimiter):
    header = ["Step", *columns("fox - loss", "fox - time", "a - b - loss", "fox - loss")]
    lines = header, line(0, 4, 1e9, "", 7), line(5, "NaN", "", 0.1, 8)
    assert outcomes(bring(export(*lines, name="chart.csv", delimiter=delimiter))) == ["added"] * 3
    found = {name: rows(view.metrics(), "name", "step", "value") for name, view in runs().items()}
    assert str(sorted(found.pop("fox"))) == str(
        [("loss", 0, 4.0), ("loss", 5, float("nan")), ("time", 0, 1e9)]
    )
    assert found == {"a - b": [("loss", 5, 0.1)], "fox (2)": [("loss", 0, 7), ("loss", 5, 8)]}
    assert outcomes(bring(".")) == ["unchanged"] * 3


def test_a_longer_chart_brings_its_runs_up_to_date(bring):
    lines = ["Step", *columns("fox - loss")], line(0, 4), line(1, 3), line(2, 2)
    bring(export(*lines[:3]))
    assert outcomes(bring(export(*lines))) == ["updated"]
    assert points(runs()["fox"]) == [(0, 4), (1, 3), (2, 2)]


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        ([columns("r - _step", "r - a - b"), line(0.5, 7, 1), line(1.5, 9, 2)], [7, 9]),
        ([columns("r - a"), line(10, 1), line(20, 2)], [10, 20]),
        ([columns("r - a"), line(0.5, 1), line(0.75, 2)], [0, 1]),
    ],
)
def test_another_x_axis_is_a_metric_at_the_steps_of_its_row(imported, lines, steps):
    view = imported(export(["epoch", *lines[0]], *lines[1:]))
    metric = lines[0][-3].removeprefix("r - ")
    assert view.name == "r"
    assert set(view.metrics()["name"].to_pylist()) == {"epoch", metric}
    assert points(view, metric) == list(zip(steps, (1, 2), strict=True))
    assert points(view, "epoch") == list(zip(steps, (lines[1][0], lines[2][0]), strict=True))


def test_a_chart_that_was_edited_in_a_spreadsheet_keeps_its_steps(imported):
    view = imported(export(["note", *columns("r - loss"), "Step"], ["ok", "5e-1", 0.5, 0.5, 3]))
    assert rows(view.metrics(), "name", "step", "value") == [("loss", 3, 0.5)]
    assert "'note' is of no run" in notices(view)


def test_the_bounds_of_a_group_are_kept(imported):
    view = imported(export(["Step", *columns("algo: EA - loss")], [2.5, 2, 1, 3]))
    assert dict(rows(view.metrics(), "name", "value")) == {
        "loss": 2,
        "loss__MIN": 1,
        "loss__MAX": 3,
    }
    assert "W&B averaged 'loss'" in notices(view)
    assert "rounded down" in notices(view)


TABLE = [
    [
        "Name",
        "State",
        "Notes",
        "Tags",
        "Created",
        "Runtime",
        "Group",
        "epoch",
        "opt",
        "acc",
        "epoch",
    ],
    [
        "007",
        "finished",
        "Two\nlines",
        "a, b",
        "2024-01-02T03:04:05.000Z",
        45,
        "g",
        9,
        "sgd",
        0.5,
        8,
    ],
    ["007", "crashed", "-", "", "2024-01-03T03:04:05.000Z", 1, "", 9, "adam", "", ""],
    ["owl", "failed", "-", "", "2024-01-04T03:04:05.000Z", "", "", 3, "", 0.25, 2],
]


def test_a_table_of_runs_gives_a_run_for_each_row(bring):
    results = bring(export(*TABLE, ["Total", *[""] * 8, 0.75, 10], name="runs.csv"))
    first, second, third = (provtrack.open_store().run(result["id"]) for result in results)
    assert (first.name, first.tags, first.group) == ("007", ["a", "b"], "g")
    assert first.params == {"wandb.notes": "Two\nlines", "epoch": 9, "opt": "sgd"}
    assert set(rows(first.metrics(), "context", "name", "value")) == {
        ("summary", "acc", 0.5),
        ("summary", "epoch", 8),
    }
    assert first.metrics()["time"][0].as_py().isoformat() == "2024-01-02T03:04:50+00:00"
    assert [view.status for view in (first, second, third)] == ["finished", "interrupted", "failed"]
    assert "from 'acc' on are taken as the summary" in notices(first)
    again = bring(export(TABLE[0], ["new", *TABLE[3][1:]], *TABLE[1:], name="later.csv"))
    assert [result["id"] for result in again[1:]] == [result["id"] for result in results]


def test_columns_that_were_moved_are_both_params_and_summary(imported):
    view = imported(export(["Name", "opt", "acc"], ["fox", "sgd", 0.5]))
    assert view.params == {"opt": "sgd", "acc": 0.5}
    assert view.summary("acc").last == 0.5


def test_other_tables_with_names_are_not_taken_for_runs(bring):
    export(["Name", "State", "age"], ["Ann", "Ohio", 30], name="people.csv")
    assert "Found no" in bring(".", status=2)


@pytest.mark.parametrize(
    "lines", [[TABLE[0]], [["Name"], ["fox"]], [["Step", *columns("fox - loss")], line(0, "")]]
)
def test_an_export_of_nothing_fails(bring, lines):
    assert "Cannot import" in bring(export(*lines), status=2)
