"""Every release must read these stores. They are never regenerated or edited.

`format-2` has the runs of `format-1`, with some of their writers packed.
"""

import math
import shutil
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from provtrack._storage import liveness
from tests.support import column, rows


@pytest.fixture(params=["format-1", "format-2"])
def source(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture(params=["as written", "without derived files", "compacted", "synced"])
def released(request, source, store, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_TIMEOUT_S", -math.inf)  # whatever this clock says
    if request.param == "synced":
        assert main(["sync", str(store), "--store", str(source)]) == 0
    else:
        shutil.copytree(source, store)
    if request.param == "compacted":
        assert main(["compact"]) == 0
    if request.param == "without derived files":
        for path in [*store.glob("runs/*/run.json"), *store.glob("runs/*/provenance.json")]:
            path.unlink()
    return provtrack.open_store()


def test_a_resumed_run_reads_whole(released):
    view = released.run("resumed")
    assert (view.status, view.attempts, view.ranks, view.tags) == ("finished", 2, 2, ["a", "b"])
    assert view.params == {"lr": 0.1 / 3, "optim.betas": [0.9, math.inf], "caf\udce9": None}
    assert column(view.metrics("loss", reduce="mean")) == [10.5, 9.5, 8.75, 7.75, 6.75]
    assert view.metrics("loss", history="all").num_rows == 14
    assert column(view.metrics("tokens", rank=1), "int_value") == [2**53 + n for n in range(5)]
    assert column(view.metrics("free", rank=0), "step") == [0, 1, 2, 3, 4]
    assert (view.summary("loss").best, view.summary("loss").best_step) == (6.75, 4)
    assert rows(view.texts(rank=0), "step", "value") == [(5, "λ")]
    assert rows(view.arrays(rank=0), "int_value", "text_value", "shape") == [
        ([1, 2], None, [1, 2]),
        (None, ["a"], [1]),
    ]
    assert (view.artifact_path("model") / "1").read_text() == "resumed 5 1"
    assert (view.artifact_path("model", step=3) / "0").read_text() == "resumed 4 0"
    assert set(column(view.system(), "host")) == {"node1"}
    assert view.describe()["damage"] == []


def test_a_killed_run_reads_whole(released):
    view = released.run("killed")
    assert (view.status, view.describe()["damage"]) == ("crashed", [])
    assert rows(view.metrics("loss"), "rank", "value") == [
        (rank, 10 - step + rank) for rank in (0, 1) for step in range(3)
    ]
    assert column(view.artifacts(), "name") == ["data.csv", "model", "data.csv"]
    assert {"rank 0", "rank 1", "loss", "model"} <= {
        r.label for r in view.prov().get_records() if r.is_element()
    }
