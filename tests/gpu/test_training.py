"""Each way to train gives the same weights under `provtrack run`, and its losses are on record.

The CPU runs the same scripts, with a stand-in for CUDA graphs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.autolog.tracked import RUN
from tests.support import ROOT, column, only_run, rows

PACKAGES = {"lightning": ["lightning"], "trainer": ["transformers", "accelerate"]}
GRAPHS = ["graph", "graph_of_a_pass"]
OTHERS = ["amp", "tensor_rate", "compiled", "fsdp", *PACKAGES]
CASES = [
    *(pytest.param(name, "cpu", marks=pytest.mark.slow) for name in GRAPHS),
    *(pytest.param(name, "cpu", marks=pytest.mark.long) for name in OTHERS),
    *(
        pytest.param(name, "cuda", marks=pytest.mark.gpu)
        for name in (*GRAPHS, *OTHERS, "reduce_overhead", "streams")
    ),
]


@pytest.mark.parametrize(("name", "device"), CASES)
def test_training_is_unchanged_and_its_losses_are_recorded(name, device):
    torch = pytest.importorskip("torch", minversion="2.6" if name == "fsdp" else None)
    for package in PACKAGES.get(name, []):
        pytest.importorskip(package)
    if name in GRAPHS and device == "cpu" and torch.backends.cuda.is_built():
        pytest.skip("The stand-in for graphs needs a CPU build of torch.")
    command = [sys.executable, Path(__file__).with_name("scenarios.py"), name, device]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    jobs = [
        subprocess.Popen([*prefix, *command], stdout=subprocess.PIPE, env=env)
        for prefix in ([], [*RUN, "--"])
    ]
    outputs = [job.communicate(timeout=200)[0].splitlines() for job in jobs]
    bare, tracked = ([line for line in lines if b'{"weights"' in line] for lines in outputs)
    assert [job.returncode for job in jobs] == [0, 0]
    assert tracked == bare

    view, losses = only_run(), json.loads(bare[0])["losses"]
    recorded = view.metrics("loss", context="autolog")
    assert column(recorded, "step") == list(range(len(losses)))
    assert column(recorded) == pytest.approx(losses, rel=1e-6)
    assert "discarded_loss" not in column(view.metrics(), "name")
    assert [gap for gap in view.gaps if gap.kind != "described_only"] == []
    assert (view.describe()["notices"], view.describe()["lost_values"]) == ([], 0)
    if name == "tensor_rate":
        rates = [0.01 / 2**step for step in range(len(losses))]
        assert column(view.metrics("lr")) == pytest.approx(rates)
    if device == "cuda":
        phases = rows(view.phases(), "name", "device_duration_s")
        timed = [seconds for phase, seconds in phases if phase in ("backward", "graph")]
        assert len(timed) >= len(losses)
        assert None not in timed
