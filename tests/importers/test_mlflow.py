"""On stores that MLflow itself wrote."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from tests.importers.looks import notices, outcomes, points, snapshot
from tests.support import column, rows

SCRIPT = """
import os
import sys
sys.modules["pyspark"] = None  # MLflow would load it, and under -c it exits
import mlflow
import numpy as np

root = os.getcwd()
for kind, uri in [("files", "{}/mlruns"), ("sqlite", "sqlite:///{}/mlflow.db")]:
    os.makedirs(folder := f"{root}/{kind}")
    os.chdir(folder)
    mlflow.set_tracking_uri(uri.format(folder))
    mlflow.set_experiment("digits")
    with mlflow.start_run(run_name="parent", tags={"team": "vision"}, description="A note"):
        mlflow.log_params({"lr": 0.1, "net/kind": "two\\nlines", "api_key": "s3cr3t-v4lue"})
        for n, value in enumerate([0.1, float("nan"), float("inf"), -float("inf")]):
            mlflow.log_metric("train/loss", value, step=2**40 + n, timestamp=1700000000123 + n)
        mlflow.log_text("hello", "notes/a.txt")
        mlflow.log_input(mlflow.data.from_numpy(np.ones(2), name="ones"), context="train")
        mlflow.create_external_model(name="net")
        mlflow.start_run(run_name="child", nested=True)
        mlflow.log_metric("x", 1)
        mlflow.log_text("step,loss\\n1,2\\n", "table.csv")
        mlflow.end_run("FAILED")
    with mlflow.start_run(run_name="deleted") as deleted:
        pass
    mlflow.delete_run(deleted.info.run_id)
"""
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "MLFLOW_ALLOW_FILE_STORE": "true"}
BOTH = pytest.mark.parametrize("kind", ["files", "sqlite"])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Moved once it is written, so that every path in it is out of date."""
    pytest.importorskip("mlflow")
    folder = tmp_path_factory.mktemp("mlflow")
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=folder, env=os.environ | QUIET, capture_output=True)
    assert done.returncode == 0, done.stderr
    return folder.rename(folder.with_name(f"{folder.name}-moved"))


def run_named(name):
    return provtrack.open_store().run(name)


@pytest.mark.slow
@BOTH
def test_a_store_arrives_whole(written, kind, bring):
    assert sorted(each["name"] for each in bring(written / kind)) == ["child", "parent"]
    parent, child = run_named("parent"), run_named("child")
    assert (parent.experiment, parent.status, child.status) == ("digits", "finished", "failed")
    assert child.parent == parent.id
    assert parent.params == {"lr": "0.1", "net/kind": "two\nlines", "api_key": "[REDACTED]"}
    assert "team=vision" in parent.tags
    loss = parent.metrics("train/loss")
    assert list(map(repr, column(loss))) == ["0.1", "nan", "inf", "-inf"]
    assert column(loss, "step") == [2**40 + n for n in range(4)]
    assert column(loss, "time")[0].isoformat() == "2023-11-14T22:13:20.123000+00:00"
    assert column(parent.texts("description")) == ["A note"]
    assert (parent.artifact_path("notes") / "a.txt").read_text() == "hello"
    assert (parent.artifact_path("net") / "MLmodel").exists()
    assert ("ones", "dataset") in rows(parent.artifacts(), "name", "kind")


@BOTH
def test_a_copy_adds_nothing_and_the_source_is_untouched(written, kind, bring):
    before = snapshot(written)
    bring(written / kind)
    shutil.copytree(written / kind, "copy")
    assert outcomes(bring(written / kind, "copy")) == ["unchanged"] * 4
    assert snapshot(written) == before


def test_a_warning_about_a_run_in_a_database_names_it(written, capsys):
    shutil.copytree(written / "sqlite", "copy")
    (path,) = Path("copy").glob("*.db")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("update runs set status = 'RUNNING' where name = 'child'")
    assert main(["import", str(path)]) == 0
    assert "(run child): MLflow has no end" in capsys.readouterr().err


def test_rows_that_are_still_in_the_log_of_a_live_database_are_seen(written, bring):
    shutil.copytree(written / "sqlite", "live")
    bring("live")
    with contextlib.closing(sqlite3.connect("live/mlflow.db", isolation_level=None)) as writer:
        writer.execute("pragma journal_mode = wal")
        insert = (
            "insert into metrics (key, value, timestamp, run_uuid, step) "
            "select 'x', ?1, 4e12 + ?1, run_uuid, ?1 from runs where name = 'child'"
        )
        writer.execute(insert, [2])
        writer.execute("begin")
        writer.execute(insert, [3])
        before = snapshot(Path("live"))
        assert outcomes(bring("live")) == ["unchanged", "updated"]
        assert snapshot(Path("live")) == before
    assert points(run_named("child")) == [(0, 1), (2, 2)]


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_closed_database_gets_no_files_beside_it(written, bring, mode):
    folder = shutil.copytree(written / "sqlite", Path("odd ?#% name"))
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as writer:
        writer.execute(f"pragma journal_mode = {mode}")
    folder.chmod(0o555)
    before = snapshot(folder)
    assert outcomes(bring(folder / "mlflow.db")) == ["added"] * 2
    assert snapshot(folder) == before


def test_a_damaged_database_is_named(written, bring):
    Path("mlflow.db").write_bytes((written / "sqlite/mlflow.db").read_bytes()[:5000])
    assert "mlflow.db cannot be read" in bring("mlflow.db", status=2)


@pytest.mark.parametrize("meta", ["run_id: [", "", "run_id: ../x"])
def test_one_bad_run_does_not_stop_the_others(written, bring, meta):
    shutil.copytree(written / "files", "copy")
    (loss,) = Path("copy").rglob("metrics/train/loss")
    loss.write_bytes(loss.read_bytes()[:-3])
    (x,) = Path("copy").rglob("metrics/x")
    (x.parent.parent / "meta.yaml").write_text(meta)
    assert sorted(outcomes(bring("copy", status=1))) == ["added", "failed"]
    assert run_named("parent").metrics("train/loss").num_rows == 3
    assert "cut short at line 4" in notices(run_named("parent"))


def test_a_whole_last_line_needs_no_line_end(written, bring):
    shutil.copytree(written / "files", "copy")
    (loss,) = Path("copy").rglob("metrics/train/loss")
    loss.write_bytes(loss.read_bytes().rstrip())
    bring("copy")
    assert run_named("parent").metrics("train/loss").num_rows == 4
    assert "cut short" not in notices(run_named("parent"))


def test_points_that_log_model_repeats_are_kept_once(written, bring):
    shutil.copytree(written / "files", "copy")
    (path,) = Path("copy").glob("**/metrics/train/loss")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines + lines[:2]))
    bring("copy")
    assert list(map(repr, column(run_named("parent").metrics()))) == ["0.1", "nan", "inf", "-inf"]
