import os
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack

pytestmark = pytest.mark.slow

pytest.importorskip("torch")
pytest.importorskip("sklearn")

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*argv):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run([sys.executable, *argv], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (view,) = provtrack.open_store().runs()
    assert view.status == "finished"
    return view, done.stdout


def test_the_quickstart_learns_and_reads_itself_back():
    view, out = run(EXAMPLES / "quickstart.py")
    best = view.summary("accuracy").best
    assert best > 0.85
    assert f"{best:.1%}" in out


def test_the_distributed_example_makes_one_run_under_torchrun():
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    view, _ = run(*torchrun, EXAMPLES / "distributed.py")
    losses = view.metrics("loss", reduce="mean").to_pydict()
    assert set(losses["n_ranks"]) == {2}
    assert losses["value"][-1] < losses["value"][0] / 2
    assert view.artifact_path("model.pt").is_file()
