import codecs
import csv
import io
import math

import pyarrow.parquet as pq
import pytest

from provtrack._format.text import unescape
from tests.exporters.runs import NAMES, awkward, export, pipeline, start, view_of

NUMBERS = [-1.5, -3, 2**63 - 1, 0.1 + 0.2, math.nan, math.inf, -math.inf]


def csv_rows(*views):
    return list(csv.DictReader(io.StringIO(export("csv", *views).decode("utf-8-sig"), newline="")))


def parquet_rows(*views):
    return pq.read_table(io.BytesIO(export("parquet", *views))).to_pylist()


both = pytest.mark.parametrize("read", [csv_rows, parquet_rows])


@both
def test_numbers_are_exact_and_nan_is_not_missing(read):
    with start("r") as run:
        for number in NUMBERS:
            run.log({"x": number})
    rows = read(view_of("r"))
    assert [repr(float(row["value"])) for row in rows] == [repr(float(n)) for n in NUMBERS]
    exact = [int(row["int_value"]) if row["int_value"] else None for row in rows]
    assert exact == [None, -3, 2**63 - 1, None, None, None, None]


@both
def test_names_survive(read):
    rows = read(awkward())
    assert [(unescape(r["name"]), unescape(r["context"])) for r in rows] == [(n, n) for n in NAMES]


@pytest.mark.slow
@both
def test_each_row_of_a_lineage_names_its_run(read):
    views = pipeline()
    assert [row["run_id"] for row in read(*views)] == ["tune"] * 2 + ["pretrain"] * 8
    assert read(views[-1]) == []


def test_no_text_cell_starts_a_formula():
    names = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "'quoted"]
    with start("r") as run:
        for name in names:
            run.log({name: -1}, step=-2, context=name)
    cells = [(r["name"], r["context"], r["step"], r["value"]) for r in csv_rows(view_of("r"))]
    assert cells == [(f"'{name}", f"'{name}", "-2", "-1.0") for name in names]


@pytest.mark.parametrize(("name", "first"), [("loss", b"run_id"), ("λ", codecs.BOM_UTF8)])
def test_only_text_beyond_ascii_gets_a_byte_order_mark(name, first):
    with start("r") as run:
        run.log({name: 1})
    assert export("csv", view_of("r")).startswith(first)
