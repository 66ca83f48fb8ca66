import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import provtrack
from tests.probes.sensors.stub_nvml import build_stub
from tests.support import column, latest, rows, run_script, write_script


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def events(view, kind):
    lines = [
        line for path in view.path.glob("events/*.jsonl") for line in path.read_bytes().splitlines()
    ]
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def stored(store, sha256):
    return (store / "objects" / sha256[:2] / sha256).read_bytes()


@pytest.mark.slow
def test_code_command_and_environment_are_captured(store):
    git("init", "-q")
    write_script("WIDTH = 1\n", "model.py")
    git("add", ".")
    git("commit", "-qm", "first")
    write_script("WIDTH = 2\n", "model.py")
    write_script("LATE = 1\n", "late.py")
    write_script("UNUSED = 1\n", "unused.py")
    run_script(
        """
        import provtrack, model
        with provtrack.start_run():
            import time; time.sleep(0.5)
            import late
        """,
        "--lr=3",
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "UNLISTED": "private"},
    )
    view = latest()
    (attempt,) = view.describe()["attempts"]
    assert attempt["command"] == [sys.executable, str(Path("train.py").absolute()), "--lr=3"]
    assert (attempt["git"]["commit"], attempt["git"]["dirty"]) == (git("rev-parse", "HEAD"), True)
    assert b"-WIDTH = 1\n+WIDTH = 2" in stored(store, attempt["git"]["diff"])
    files = {
        path: digest for code in events(view, "code") for path, digest in code["files"].items()
    }
    assert set(files) == {"train.py", "model.py", "late.py"}
    assert stored(store, files["model.py"]) == b"WIDTH = 2\n"
    (environment,) = events(view, "environment")
    assert environment["packages"]["numpy"] == np.__version__
    assert "CUDA_VISIBLE_DEVICES" in environment["variables"]
    assert "UNLISTED" not in environment["variables"]


@pytest.mark.slow
def test_a_planted_secret_appears_in_no_file(store):
    git("init", "-q")
    git("remote", "add", "origin", "https://me:PLANTEDremote1@example.org/r.git")
    write_script("pass\n", "settings.py")
    git("add", ".")
    git("commit", "-qm", "first")
    write_script('API_KEY = "PLANTEDdiff123"\napi_keys = ["PLANTEDa", "PLANTEDb"]\n', "settings.py")
    run_script(
        """
        import os, sys, provtrack, settings
        token = os.environ["HF_TOKEN"]
        with provtrack.start_run(token, params={"db": {"password": "PLANTED" + "param"}}) as run:
            run.log_params({"note": f"uses {token}", "arguments": sys.argv, "max_tokens": 5})
            run.log({"text": f"Bearer {token}", "list": [token]})
            run.log_artifact(os.environ["FILE"], metadata={"secret": "PLANTED" + "metadata"})
            raise ValueError(f"bad key {sys.argv[2]}")
        """,
        "--api-key",
        "PLANTEDargument",
        env=os.environ | {"HF_TOKEN": "PLANTEDvariable", "FILE": str(write_script("", "a.txt"))},
        code=1,
    )
    for path in filter(Path.is_file, store.rglob("*")):
        text = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else ""
        assert b"PLANTED" not in path.read_bytes().replace(b'"PLANTED" + ', b"") + text.encode(), (
            path
        )
    assert latest().params["max_tokens"] == 5
    assert latest().params["db.password"] == "[REDACTED]"


@pytest.mark.slow
def test_bytes_that_are_not_utf8_round_trip_in_an_ascii_locale(store):
    git("init", "-q")
    Path("notes.txt").write_bytes(b"old\n")
    git("add", ".")
    git("commit", "-qm", "first")
    Path("notes.txt").write_bytes(b"caf\xe9\n")
    Path("caf\udce9.pt").write_bytes(b"weights")
    run_script(
        """
        import sys, provtrack
        with provtrack.start_run("\\u03bb", params={"out": sys.argv[1]}) as run:
            run.log_artifact(sys.argv[1], copy=False)
            run.log({"\\u03bb " + sys.argv[1]: 1})
        """,
        "caf\udce9.pt",
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    view = latest()
    assert (view.experiment, view.params) == ("λ", {"out": "caf\udce9.pt"})
    assert os.fsencode(view.artifact_path("caf\udce9.pt").name) == b"caf\xe9.pt"
    assert column(view.metrics("λ caf\udce9.pt")) == [1]
    assert b"+caf\xe9" in stored(store, view.describe()["attempts"][0]["git"]["diff"])
    assert "caf␛dce9.pt" in str(json.loads((view.path / "provenance.json").read_bytes()))


def test_no_random_generator_is_touched():
    torch = pytest.importorskip("torch")

    def states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()

    model, data = torch.nn.Linear(1, 1), torch.utils.data.TensorDataset(torch.zeros(4))
    before = states()
    with provtrack.start_run() as run:
        run.log({"x": torch.ones(2)})
        run.log_model(model)
        run.log_dataset(torch.utils.data.DataLoader(data, shuffle=True))
        run.log_artifact(__file__)
    assert states() == before


@pytest.mark.slow
def test_a_short_run_has_system_stats_with_its_gpu(tmp_path):
    (tmp_path / "stub").mkdir()
    environment = os.environ | build_stub(tmp_path / "stub") | {"CUDA_VISIBLE_DEVICES": "1"}
    run_script("import provtrack; provtrack.start_run().end()", env=environment)
    view = latest()
    first, last = column(view.system("memory_rss_bytes"))
    assert min(first, last) > 1e6
    (device,) = events(view, "host")[0]["devices"]
    assert set(rows(view.system("gpu_power_watts"), "device", "rank")) == {(device["uuid"], 0)}
    assert set(column(view.system("memory_total_bytes"), "scope")) == {"host"}


def test_sampling_can_be_turned_off():
    provtrack.start_run(system_interval=None).end()
    assert latest().system().num_rows == 0
