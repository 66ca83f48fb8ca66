import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import provtrack
from tests.support import column, latest, run_script

LOOP = {}
LOOP["self"] = LOOP

MISUSE = [
    (lambda r: r.log({"x": 2.0}, step=1.5), TypeError, r"1\.5.*int\(step\)"),
    (lambda r: r.log({"x": 2.0}, step=True), TypeError, r"True.*int\(step\)"),
    (lambda r: r.log_metric("x", 2.0, "7"), TypeError, r"'7'.*int\(step\)"),
    (lambda r: r.log({"x": 2.0}, step=2**63), ValueError, "9223372036854775808 is out of range"),
    (lambda r: r.log({"x": 2.0, "y": object()}), TypeError, "'y'.*object.*log_artifact"),
    (lambda r: r.log({"y": b"raw"}), TypeError, "b'raw'.*Convert"),
    (lambda r: r.log({"y": [1, None]}), TypeError, r"\[1, None\]"),
    (lambda r: r.log({"y": [1, "a"]}), TypeError, r"\[1, 'a'\]"),
    (lambda r: r.log({"y": [[1], [1, 2]]}), ValueError, "different lengths.*Pad"),
    (lambda r: r.log({"x": 2**63}), ValueError, "9223372036854775808.*float or str"),
    (lambda r: r.log({"y": [2**63, -1]}), ValueError, "does not fit int64"),
    (lambda r: r.log({"y": np.array([2**63], np.uint64)}), ValueError, "does not fit int64"),
    (lambda r: r.log(0.5), TypeError, r"0\.5.*log_metric"),
    (lambda r: r.log({3: 1.0}), TypeError, r"not 3.*str\(\)"),
    (lambda r: r.log_metric(["x"], 1.0), TypeError, r"\['x'\]"),
    (lambda r: r.log({"x": 2.0}, context=["a"]), TypeError, r"context.*\['a'\]"),
    (lambda r: r.log({"": 1.0}), ValueError, "1 to 4,096 characters"),
    (lambda r: r.log({"y" * 4097: 1.0}), ValueError, "has 4,097"),
    (lambda r: r.log(LOOP), ValueError, "over 32 deep"),
    (lambda r: r.log({"y": range(10**12)}), ValueError, "4,000,000.*log_artifact"),
    (lambda r: r.log({"y": "t" * 8_000_001}), ValueError, "8,000,001 characters"),
    (lambda r: r.log_params([1]), TypeError, r"\[1\].*Pass a dict"),
    (lambda r: r.log_params(LOOP), ValueError, "contains itself"),
    (lambda r: r.log_params({"a.b": 1, "a": {"b": 2}}), ValueError, "'a.b'.*Rename"),
    (lambda r: r.log_artifact("no.pt"), FileNotFoundError, "'no.pt'.*check the path"),
    (lambda r: r.use_artifact("no.pt"), FileNotFoundError, "'no.pt'"),
    (lambda r: r.log_artifact(""), FileNotFoundError, "''"),
    (lambda r: r.log_dataset("no/data"), FileNotFoundError, "'no/data'"),
    (lambda r: r.log_artifact({"w": 1}), TypeError, "Save it first"),
    (lambda r: r.log_artifact(os.devnull), ValueError, "device"),
    (lambda r: r.log_artifact(__file__, step=0.5), TypeError, r"0\.5"),
    (lambda r: r.log_artifact(__file__, copy="yes"), ValueError, "'yes'"),
    (lambda r: r.log_model("resnet"), TypeError, "'resnet'"),
    (lambda r: r.define_metric("x", best="high"), ValueError, r"'high'.*\['min', 'max'\]"),
    (lambda r: r.end("done"), ValueError, "'done'.*finished"),
]


def misuse_of_tensors():
    torch = pytest.importorskip("torch")
    return [
        (lambda r: r.log({"x": 2.0}, step=torch.tensor(1.0)), TypeError, r"tensor\(1\.\)"),
        (lambda r: r.log({"y": torch.ones(()).item}), TypeError, "item.*Call it"),
        (lambda r: r.log({"y": torch.empty(1, device="meta")}), TypeError, "meta"),
        (lambda r: r.log({"y": torch.zeros(1).expand(10**12)}), ValueError, "4,000,000"),
    ]


@pytest.mark.parametrize("cases", [MISUSE.copy, misuse_of_tensors], ids=["plain", "tensors"])
def test_misuse_names_the_value_and_the_remedy_and_costs_nothing(cases):
    misuse = cases()
    with provtrack.start_run() as run:
        run.log({"x": 1.0}, step=0)
        run.log({"x": 1})
        for call, kind, message in misuse:
            with pytest.raises(kind, match=message) as caught:
                call(run)
            assert isinstance(caught.value, provtrack.ProvtrackError)
        run.log({"x": 3.0}, step=2)
    view = latest()
    assert (view.status, column(view.metrics())) == ("finished", [1, 1, 3])
    assert view.artifacts().num_rows == view.arrays().num_rows == 0


@pytest.mark.slow
def test_the_number_of_series_has_a_limit():
    with provtrack.start_run() as run:
        with pytest.raises(ValueError, match="limit of 250,000 series"):
            run.log({f"sample {n}": 1.0 for n in range(250_001)})
        run.log({"x": 1.0})
    assert column(latest().metrics(), "name") == ["x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run_id": "../up"}, "'../up'.*name="),
        ({"run_id": "latest"}, "'latest'"),
        ({"resume": True}, "True.*'allow'"),
        ({"hooks": "off"}, "hooks='off'.*True, False"),
        ({"activate": None}, "activate=None.*True, False"),
        ({"flush_interval": -1}, "-1.*0 or more"),
        ({"system_interval": "5"}, "'5'"),
        ({"rank": 2, "world_size": 2}, "rank=2.*from 0"),
        ({"world_size": 2}, "rank="),
        ({"tags": {"a": 1}}, "Use params"),
        ({"params": 3}, "not 3"),
        ({"experiment": None}, "None"),
        ({"store": "s3://bucket"}, "s3://bucket.*directory"),
    ],
)
def test_a_bad_start_writes_nothing(arguments, message, tmp_path):
    with pytest.raises(provtrack.ProvtrackError, match=message):
        provtrack.start_run(**arguments)
    assert list(tmp_path.iterdir()) == []


def test_logging_with_no_run_names_start_run():
    done = run_script("import provtrack; provtrack.end_run(); provtrack.log({'x': 1})", code=1)
    assert "No run is active. Call provtrack.start_run()" in done.stderr


def test_logging_after_the_end_says_how_to_reopen():
    run = provtrack.start_run()
    run.log({"x": 1.0})
    provtrack.end_run()
    provtrack.end_run()
    for call in (lambda: run.log({"x": 2.0}), lambda: provtrack.log_param("a", 1)):
        with pytest.raises(RuntimeError, match=f'{run.id} has ended.*resume="allow"'):
            call()
    assert column(latest().metrics()) == [1]


def test_a_store_that_is_a_file_is_refused_at_the_start(store):
    store.write_text("mine")
    with pytest.raises(OSError, match=f"{store}.*PROVTRACK_STORE"):
        provtrack.start_run()
    assert store.read_text() == "mine"


@pytest.mark.slow
def test_a_read_only_directory_is_refused_and_nothing_goes_elsewhere(tmp_path):
    isolate = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    for name in ("cwd", "temp", "home"):
        (tmp_path / name).mkdir()
    mount = 'mount -t tmpfs -o ro none cwd && cd cwd && exec "$@"'
    environment = {"TMPDIR": str(tmp_path / "temp"), "HOME": str(tmp_path / "home")}
    done = run_script(
        "import provtrack; print('imported'); provtrack.start_run()",
        launcher=[*isolate, "sh", "-c", mount, "sh", sys.executable],
        env={"PATH": os.environ["PATH"], **environment},
        code=1,
    )
    assert done.stdout == "imported\n"
    assert "cwd/provruns: Read-only file system. Pass store=, or set PROVTRACK_STORE" in done.stderr
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["train.py"]
