import enum
import gc
import math
import weakref
from fractions import Fraction

import numpy as np
import pytest

import provtrack
from tests.support import column, latest, rows


@pytest.fixture(params=["live", "finished", "written through"])
def logged(request):
    """Runs the calls, and reads them back from the journal or from Parquet."""

    def record(calls):
        interval = 0 if request.param == "written through" else 0.1
        run = provtrack.start_run(flush_interval=interval, system_interval=None)
        calls(run)
        if request.param == "finished":
            run.end()
        elif request.param == "live":
            run.flush()
        return latest()

    return record


def test_int64_and_float64_stay_exact_under_one_key(logged):
    numbers = [2**53 + 1, 0.1, -(2**63), 2**63 - 1, 5e-324, True, np.int64(2**60 + 1), 3.0] * 2
    view = logged(lambda run: [run.log({"n": number}) for number in numbers])
    exact = [2**53 + 1, None, -(2**63), 2**63 - 1, None, 1, 2**60 + 1, None] * 2
    assert column(view.metrics(), "int_value") == exact
    assert column(view.metrics()) == [float(number) for number in numbers]


def test_nan_the_infinities_and_missing_stay_distinct(logged):
    values = [math.nan, math.inf, None, -math.inf, -0.0]
    view = logged(lambda run: [run.log({"x": x}, step) for step, x in enumerate(values)])
    assert (
        str(rows(view.metrics(), "step", "value")) == "[(0, nan), (1, inf), (3, -inf), (4, -0.0)]"
    )
    summary = view.summary("x")
    assert (summary.count, summary.min, summary.max) == (4, -math.inf, math.inf)


def test_names_are_data_and_never_paths(logged, tmp_path):
    names = [
        "a",
        "a/b",
        "A",
        "../x",
        "mAP@50",
        "λ rate",
        "con",
        " ",
        "a\0b",
        'q"\n',
        "␛",
        "x" * 4096,
    ]
    view = logged(lambda run: run.log({name: index for index, name in enumerate(names)}))
    assert rows(view.metrics(), "name", "int_value") == [(n, i) for i, n in enumerate(names)]
    assert [column(view.metrics(name)) for name in names] == [[i] for i in range(len(names))]
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_late_and_repeated_steps_are_kept_in_order_of_arrival(logged):
    steps = [50, 20, 20, -1, 51]
    view = logged(lambda run: [run.log_metric("x", i, step) for i, step in enumerate(steps)])
    assert rows(view.metrics(), "step", "value") == list(zip(steps, range(5), strict=True))
    assert view.summary("x").last == 4


def test_an_implicit_step_is_a_position_and_shifts_nothing_else(logged):
    def calls(run):
        for step in (10, 5):
            run.log({"free": 1.0})
            run.log({"fixed": 1.0}, step=step)
            run.log({"free": 1.0}, context="test")
            run.log({"free": 2, "other": 2.0})

    view = logged(calls)
    assert column(view.metrics("fixed"), "step") == [10, 5]
    assert column(view.metrics("other"), "step") == [0, 1]
    assert column(view.metrics("free", context="test"), "step") == [0, 1]
    assert [s for s, c in rows(view.metrics("free"), "step", "context") if c is None] == [
        0,
        1,
        2,
        3,
    ]


def test_one_call_of_mixed_values_shares_its_seq(logged):
    values = {"loss": 0.5, "top": {"k": {5: 0.9}}, "note": "hi", "ids": [1, 2], "skip": None}
    view = logged(lambda run: run.log(values, step=3, context="train"))
    assert rows(view.metrics(), "name", "value") == [("loss", 0.5), ("top/k/5", 0.9)]
    assert rows(view.texts(), "name", "context", "step", "value") == [("note", "train", 3, "hi")]
    tables = view.metrics(), view.texts(), view.arrays()
    assert len({seq for table in tables for seq in column(table, "seq")}) == 1


def test_scalars_of_numpy_and_torch_are_scalars(logged):
    torch = pytest.importorskip("torch")

    class Mode(enum.IntEnum):
        ON = 2

    scalars = [
        *(np.float32(0.5), np.float16(0.5), np.array(0.5), Fraction(1, 2)),
        *(torch.tensor(0.5, dtype=dtype) for dtype in (torch.bfloat16, torch.half, torch.float64)),
        *(np.uint8(2), np.bool_(True), torch.tensor(2), torch.tensor(True), Mode.ON),
    ]
    view = logged(lambda run: [run.log({"x": x}, np.int32(1)) for x in scalars for _ in range(2)])
    expected = [(0.5, None)] * 7 + [(2, 2), (1, 1), (2, 2), (1, 1), (2, 2)]
    assert rows(view.metrics(), "value", "int_value")[::2] == expected
    assert rows(view.metrics(), "value", "int_value")[1::2] == expected


def test_arrays_keep_their_shape_and_type(logged):
    torch = pytest.importorskip("torch")
    values = {
        "one": torch.tensor([0.5]),
        "bf16": torch.tensor([[1.5, 2], [3, 4]], dtype=torch.bfloat16).T,
        "fp8": torch.tensor([1.5]).to(torch.float8_e4m3fn),
        "sparse": torch.eye(2).to_sparse(),
        "complex": torch.tensor([1 + 2j]),
        "ints": [2**53 + 1, 2],
        "flags": np.array([True, False]),
        "tensors": [torch.tensor(1.0, requires_grad=True), torch.tensor(2.0)],
        "words": [["a", "λ"]],
        "empty": [],
        "range": range(2),
    }
    view = logged(lambda run: run.log(values))
    assert view.metrics().num_rows == 0
    assert rows(view.arrays(), "name", "value", "shape", "dtype") == [
        ("one", [0.5], [1], "float32"),
        ("bf16", [1.5, 3, 2, 4], [2, 2], "bfloat16"),
        ("fp8", [1.5], [1], "float8_e4m3fn"),
        ("sparse", [1, 0, 0, 1], [2, 2], "float32"),
        ("complex", [1, 2], [1, 2], "complex64"),
        ("ints", [2.0**53, 2], [2], "int64"),
        ("flags", [1, 0], [2], "bool"),
        ("tensors", [1, 2], [2], "float64"),
        ("words", None, [1, 2], "str"),
        ("empty", [], [0], "float64"),
        ("range", [0, 1], [2], "int64"),
    ]
    assert column(view.arrays("ints"), "int_value") == [[2**53 + 1, 2]]
    assert column(view.arrays("words"), "text_value") == [["a", "λ"]]


def test_a_value_is_kept_as_it_was_at_the_call_and_holds_no_graph(logged):
    torch = pytest.importorskip("torch")

    def calls(run):
        hidden = torch.ones(3, requires_grad=True) * 2
        loss, array, items = (hidden * hidden).sum(), np.zeros(2), [1.0]
        run.log({"loss": loss, "tensor": hidden, "array": array, "list": items})
        with torch.no_grad():
            loss += 1
            hidden += 1
        array += 1
        items[0] = 9.0
        alive = weakref.ref(loss), weakref.ref(hidden)
        del loss, hidden
        gc.collect()
        assert [reference() for reference in alive] == [None, None]

    view = logged(calls)
    assert column(view.metrics()) == [12.0]
    assert column(view.arrays()) == [[2, 2, 2], [0, 0], [1]]


def test_text_that_is_not_utf8_reads_back_by_its_own_name(logged):
    view = logged(lambda run: run.log({"caf\udce9": 1, "caf␛dce9": 2, "t": "\udcff"}))
    assert rows(view.metrics("caf\udce9"), "name", "value") == [("caf␛dce9", 1)]
    assert column(view.metrics("caf␛dce9")) == [2]
    assert column(view.texts()) == ["␛dcff"]
