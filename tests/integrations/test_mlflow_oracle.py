"""The same generated programs, with the real MLflow, the drop-in, and MLflow under `provtrack run`.

What MLflow has recorded is read by importing its store.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import provtrack
from tests.autolog.tracked import RUN
from tests.oracles import run_offline
from tests.support import rows

pytestmark = pytest.mark.slow
DRIVER = Path(__file__).with_name("programs") / "mlflow_calls.py"

keys = st.sampled_from(["lr", "val/acc", "a b", "é-1"])
texts = st.sampled_from(["", "x", "a=b", "naïve 字", "two\nlines"])
plain = st.none() | st.booleans() | st.integers(-2, 2) | st.just(0.1) | texts | st.just([1, "a"])
numbers = st.floats(-9, 9) | st.sampled_from([3, "0.5", "@float32", "@one", "@inf"])
metrics = numbers | st.sampled_from(["high", None, "@many"])
steps = st.none() | st.integers(-1, 3)
runs = st.sampled_from(["@run0", "@run1", "@run2"])
folders = st.sampled_from([None, "plots", "a/b"])


def call(name, optional=None, **required):
    return st.tuples(st.just(name), st.fixed_dictionaries(required, optional=optional or {}))


def several(values):
    return st.dictionaries(keys, values, max_size=3)


names = st.sampled_from(["run a", "run b"])
labels = {"run_name": names, "tags": several(texts), "description": st.just("Why.")}
calls = st.one_of(
    call("start_run", labels),
    call("start_run", labels, nested=st.just(True)),
    call("start_run", nested=st.booleans(), parent_run_id=runs),
    call("start_run", {"tags": several(texts)}, run_id=runs | st.just("f" * 32)),
    call("end_run", {"status": st.sampled_from(["FINISHED", "FAILED", "KILLED"])}),
    call("leave", by_error=st.booleans()),
    call("log_param", key=keys, value=plain),
    call("log_params", params=several(plain)),
    call("log_metric", {"step": steps, "run_id": runs}, key=keys, value=metrics),
    call("log_metrics", {"step": steps}, metrics=several(metrics)),
    call("log_metrics", metrics=st.just({"lr": 1.5}), synchronous=st.just(False)),
    call("set_tag", key=keys, value=plain),
    call("set_tag", key=st.just("mlflow.runName"), value=names),
    call("set_tags", tags=several(plain)),
    call("delete_tag", key=keys),
    call(
        "log_artifact",
        {"artifact_path": folders, "run_id": runs},
        local_path=st.sampled_from(["../files/one.txt", "../files/sub/", "../files/absent"]),
    ),
    call("log_artifacts", {"artifact_path": folders}, local_dir=st.just("../files")),
    call("log_text", text=texts, artifact_file=st.sampled_from(["t.txt", "./plots/t.txt"])),
    call("log_dict", dictionary=several(plain), artifact_file=st.sampled_from(["d.json", "d.yml"])),
    call("log_stream", stream=st.just("@stream"), artifact_file=st.just("s.bin")),
    call("log_image", image=st.just("@pixels"), artifact_file=st.just("i.png")),
    call(
        "log_table", data=st.just({"x": [1, 2], "y": ["01", "b"]}), artifact_file=st.just("t.json")
    ),
    call("active_run"),
    call("last_active_run"),
    call("get_run", run_id=runs),
    call("get_parent_run", run_id=runs),
)


def generate(count):
    programs = []

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(calls, min_size=20, max_size=40))
    def collect(program):
        programs.append([*program, ("get_run", {"run_id": "@run0"})])

    collect()
    return programs


def execute(folder, which, launcher=()):
    """Return the results of each program, and a store with the runs that they made."""
    folder = Path(folder).absolute()
    folder.mkdir()
    shutil.copy(DRIVER, folder)
    env = os.environ | {
        "PROVTRACK_STORE": str(folder / "store"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
    }
    command = [*launcher, sys.executable, DRIVER.name, which, "../programs.json", "results.json"]
    run_offline(*command, cwd=folder, env=env)
    if which == "real" and not launcher:
        run_offline(sys.executable, "-m", "provtrack", "import", "mlflow.db", cwd=folder, env=env)
    return json.loads((folder / "results.json").read_text()), provtrack.open_store(folder / "store")


def artifact_tree(view):
    """The files by their path among MLflow's artifacts. A later one replaces an earlier."""
    tree = {}
    for role, name, sha256 in rows(view.artifacts(), "role", "name", "sha256"):
        if role == "output":
            root = view.artifact_path(name, sha256=sha256, in_store=True)
            files = [root] if root.is_file() else filter(Path.is_file, root.rglob("*"))
            tree |= {Path(name, file.relative_to(root)): file.read_bytes() for file in files}
    return tree


def record_of(view, ids):
    points = rows(view.metrics(), "name", "context", "step", "value", "time")
    texts = rows(view.texts(), "name", "value")
    return {
        "name": view.name if view.name.startswith("run ") else None,
        "experiment": view.experiment,
        "parent": ids.index(view.parent) if view.parent in ids else None,
        "status": view.status,
        "tags": sorted(view.tags),
        "params": {name: str(value) for name, value in view.params.items()},
        "metrics": sorted(points),
        "description": [value for name, value in texts if name == "description"],
        "artifacts": artifact_tree(view),
    }


def records_of(store, ids):
    return [record_of(store.run(run_id), ids) for run_id in ids]


def first_start(view):
    return view.describe(check=False)["started"]


def agrees(name, real, ours):
    """A call that logs warns where MLflow raises. Others raise too, and `except` catches ours."""
    if "raised" not in real:
        return ours == real
    if name.startswith(("log_", "set_tag", "delete_tag")):
        return ours == {"warned": True}
    return ours == {"raised": "MlflowException"} and real["raised"].endswith("Exception")


@pytest.mark.parametrize("count", [4, pytest.param(12, marks=pytest.mark.long)])
@pytest.mark.timeout(900)
def test_the_drop_in_and_the_capture_return_raise_and_record_what_mlflow_does(count):
    pytest.importorskip("mlflow")
    programs = generate(count)
    Path("programs.json").write_text(json.dumps(programs))
    Path("files/sub").mkdir(parents=True)
    Path("files/one.txt").write_text("one")
    Path("files/sub/two.txt").write_text("two")
    real, imported = execute("real", "real")
    ours, recorded = execute("ours", "drop-in")
    watched, captured = execute("watched", "real", [*RUN, "--"])

    for number, program in enumerate(programs):
        outcomes = real[number]["outcomes"]
        assert watched[number]["outcomes"] == outcomes
        for made, theirs, mine in zip(program, outcomes, ours[number]["outcomes"], strict=True):
            assert agrees(made[0], theirs, mine), (number, made, theirs, mine)
        expected = records_of(imported, [f"mlflow-{each}" for each in real[number]["ids"]])
        assert records_of(recorded, ours[number]["ids"]) == expected, number

        trials = sorted(captured.runs(experiment=f"program {number}"), key=first_start)
        copies = records_of(captured, [view.id for view in trials])
        for copy, original in zip(copies, expected, strict=True):
            if copy["parent"] is not None:  # a trial inherits these from the run around it
                assert copy["params"].items() >= original["params"].items()
                copy["params"] = original["params"]
            assert copy == original, number
