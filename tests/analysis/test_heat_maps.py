"""Families of per-layer metrics, and the grids that map them and histograms over steps."""

import math

import numpy as np
import pytest

import provtrack
from provtrack._analysis.curves.heat_maps import histogram_map, layer_map
from provtrack._analysis.curves.lines import Line
from provtrack._api.series import SeriesReader, families_of


def test_layers_are_families_and_metrics_with_a_meaning_of_their_own_are_not():
    names = ["loss", "grad_norm", "grad_norm/bias", "val/loss", "val/top1", "val/top5"]
    for n in range(8):
        names += [f"grad_norm/blocks.{n}.weight", f"layer{n}/act", f"w{n}_norm", f"val/class_{n}"]
    with provtrack.start_run(system_interval=None) as run:
        run.log(dict.fromkeys(names, 1.0), context="train")
    families, others = families_of(SeriesReader(provtrack.open_store().run("latest")).summaries())
    assert {pattern: len(members) for pattern, members in families} == {
        "train/grad_norm/*": 9,
        "train/*/act": 8,
        "train/w*_norm": 8,
        "train/val/class_*": 8,
    }
    assert {each.name for each in others} == {
        "loss",
        "grad_norm",
        "val/loss",
        "val/top1",
        "val/top5",
    }


@pytest.mark.parametrize("span", [None, (100.5, 4000)])
def test_a_cell_is_the_greatest_value_of_its_steps_unless_one_is_not_finite(span):
    random = np.random.default_rng(0)
    steps = {"dense": np.arange(5000), "sparse": np.sort(random.choice(9000, 40))}
    lines = {name: Line(x, random.normal(size=len(x))) for name, x in steps.items()}
    lines["dense"].y[[700, 1500]] = math.nan, -math.inf
    grid = layer_map(lines, lines, span)
    assert len(grid.start) <= 120
    for line, row in zip(lines.values(), grid.cells, strict=True):
        columns = [
            line.y[(a <= line.x) & (line.x <= b)] for a, b in zip(grid.start, grid.end, strict=True)
        ]
        odd = [[y for y in column if not math.isfinite(y)] for column in columns]
        expected = [
            bad[0] if bad else max(column, default=None)
            for column, bad in zip(columns, odd, strict=True)
        ]
        assert list(map(str, row)) == list(map(str, expected))
        low, high = span or (0, math.inf)
        assert sum(map(len, columns)) == ((low <= line.x) & (line.x <= high)).sum()


def test_histograms_with_bins_of_their_own_are_put_on_one_axis():
    left, right = np.array([[0, 16, 1], [16, 32, 3]]), np.array([[48, 64, 4]])
    grid = histogram_map(np.array([0, 5, 5, 9]), [left, left, right, np.array([[0, 1, 0]])])
    assert (list(grid.start), list(grid.edges)) == ([0, 5, 9], list(range(65)))
    quarters = grid.cells.reshape(4, 16, 3).sum(axis=1).T
    assert quarters.tolist() == [[0.25, 0.75, 0, 0], [0.125, 0.375, 0, 0.5], [0, 0, 0, 0]]
