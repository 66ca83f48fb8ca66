"""The folders of the Trainer, DVCLive, Sacred and Ultralytics. The real tools write most here."""

import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack._api import importing
from provtrack._importers import FORMATS
from tests.importers.looks import notices, outcomes, points, snapshot
from tests.importers.real_loggers import PARAMS
from tests.importers.test_tables import put
from tests.oracles import python_of, run_offline
from tests.support import column, rows

FLAT_PARAMS = {"lr": 1e-05, "net.sizes": [8, 4], "net.act": "relu", "note": "café"}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.fixture
def written(bring):
    """Has a real tool write its logs, imports them twice, and returns the runs by name."""

    def run(tool):
        python = sys.executable if tool == "trainer" else python_of("loggers")
        run_offline(python, Path(__file__).with_name("real_loggers.py"), tool)
        before = snapshot(Path(tool))
        results = bring(tool)
        assert outcomes(results) == ["added"] * len(results)
        shutil.copytree(tool, "copy")
        assert outcomes(bring(tool, "copy")) == ["unchanged"] * 2 * len(results)
        assert snapshot(Path(tool)) == before
        store = provtrack.open_store()
        assert len({result["name"] for result in results}) == len(results)
        return {result["name"]: store.run(result["id"]) for result in results}

    return run


def logged(run):
    lines = Path(f".logged/{run}.jsonl").read_text().splitlines()
    return sorted(map(tuple, map(json.loads, lines)))


def values(view, *without):
    exact = rows(view.metrics(), "name", "step", "value", "int_value")
    found = [(name, step, value if whole is None else whole) for name, step, value, whole in exact]
    found += rows(view.texts(), "name", "step", "value")
    return sorted(point for point in found if point[0] not in without)


def outputs(view):
    return sorted(n for n, role in rows(view.artifacts(), "name", "role") if role == "output")


def state(losses, **more):
    history = [{"loss": loss, "step": step} for step, loss in enumerate(losses, 1)]
    return json.dumps({"global_step": len(losses), "log_history": history, "max_steps": 3} | more)


@pytest.mark.slow
def test_dvclives_folders_hold_what_was_logged(written):
    runs = written("dvclive")
    assert list(runs) == ["ended", "killed"]
    for ending, view in runs.items():
        assert values(view, "test/score") == [
            point for point in logged(f"dvclive-{ending}") if point[0] != "test/score"
        ]
        assert view.params == FLAT_PARAMS
    assert column(runs["ended"].metrics("test/score")) == [0.75]


@pytest.mark.slow
def test_sacreds_folders_hold_what_was_logged(written, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    runs = written("sacred")
    statuses = {name: view.status for name, view in runs.items()}
    assert statuses == {"ended": "finished", "failed": "failed", "killed": "interrupted"}
    for ending, view in runs.items():
        assert values(view, "result") == [p for p in logged(f"sacred-{ending}") if p[0] != "result"]
        assert view.params == FLAT_PARAMS | {"seed": 1, "shape": [2, 3]}
        assert (view.experiment, outputs(view), notices(view)) == ("toy", ["weights.txt"], "")
        written_at = Path(f".logged/sacred-{ending}.jsonl").stat().st_mtime
        assert abs(column(view.metrics(), "time")[0].timestamp() - written_at) < 600
    assert column(runs["ended"].metrics("result")) == [0.25]
    failure = runs["failed"].describe()["attempts"][0]["ranks"][0]["failure"]
    assert failure["type"] == "ArithmeticError"
    assert "raise ArithmeticError" in failure["traceback"]


@pytest.mark.slow
@pytest.mark.long
def test_stable_baselines_tables_have_the_steps_that_were_logged(written):
    runs = written("baselines")
    assert list(runs) == ["ended", "killed"]
    for ending, view in runs.items():
        assert values(view, "time/total_timesteps") == logged(f"baselines-{ending}")


@pytest.mark.slow
@pytest.mark.long
def test_ultralytics_folders_hold_what_was_logged(written):
    runs = written("ultralytics")
    assert list(runs) == ["ended", "killed"]
    for ending, view in runs.items():
        assert values(view, "time") == logged(f"ultralytics-{ending}")
        assert (view.params["imgsz"], view.params["lr0"], view.params["amp"]) == (64, 0.01, False)
        assert outputs(view) == ["weights/best.pt", "weights/last.pt"]


@pytest.mark.slow
def test_the_trainers_folders_hold_what_was_logged(written, imported, store, monkeypatch):
    pytest.importorskip("tensorboard")
    runs = written("trainer")
    ended, killed = runs.pop("ended"), runs.pop("killed")
    assert (runs, ended.status, killed.status) == ({}, "finished", "interrupted")
    assert (values(ended), notices(ended)) == (logged("trainer-ended"), "")
    # Step 5 came after the last checkpoint, so only the event file has it.
    assert values(killed) == [
        (name, step, float(np.float32(value)) if step == 5 else value)
        for name, step, value in logged("trainer-killed")
    ]
    assert not any(b"hf_xxx" in file.read_bytes() for file in store.glob("runs/*/events/*"))

    # The Trainer's own JSON of its arguments judges what is read from their pickle.
    shutil.rmtree("trainer/ended/runs")
    monkeypatch.setenv("PROVTRACK_STORE", "other")
    from_pickle = imported("trainer/ended").params
    for path in Path("copy/ended").glob("*/training_args.bin"):
        path.unlink()
    monkeypatch.setenv("PROVTRACK_STORE", "third")
    from_json = imported("copy/ended").params
    shared = from_pickle.keys() & from_json.keys() - {"hub_token"}
    assert {"learning_rate", "lr_scheduler_type", "report_to", "seed"} < shared
    assert {n: from_pickle[n] for n in shared} == {n: from_json[n] for n in shared}


def test_checkpoints_are_one_run_as_they_come_and_go(bring):
    put(state([3]), "out/checkpoint-1/trainer_state.json")
    put(state([3, 2]), "out/checkpoint-2/trainer_state.json")
    assert outcomes(bring("out/checkpoint-1", "out/checkpoint-2/trainer_state.json")) == [
        "added",
        "updated",
    ]
    shutil.rmtree("out/checkpoint-1")
    put(state([3, 2, 1]), "out/checkpoint-3/trainer_state.json")
    put(state([3, 2, 1, 0])[:60], "out/checkpoint-4/trainer_state.json")
    assert outcomes(bring("out")) == ["updated"]
    (view,) = provtrack.open_store().runs()
    assert (view.name, view.status, points(view)) == ("out", "finished", [(1, 3), (2, 2), (3, 1)])
    assert "checkpoint-4/trainer_state.json is not valid JSON" in notices(view)


def test_an_output_folder_that_was_used_twice_holds_two_runs(bring):
    put(state([3, 2, 1]), "out/checkpoint-3/trainer_state.json")
    put(state([9]), "out/checkpoint-1/trainer_state.json")
    assert [(r["name"], r["points"]) for r in bring("out")] == [("out", 3), ("out/checkpoint-1", 1)]
    assert outcomes(bring("out")) == ["unchanged"] * 2


class Arguments:
    pass


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_pickles_and_yaml_tags_are_never_executed(imported):
    arguments = Arguments()
    vars(arguments).update(PARAMS, trap=Trap(), _private=1)
    put(state([1]), "out/trainer_state.json")
    with zipfile.ZipFile("out/training_args.bin", "w") as archive:
        archive.writestr("training_args/data.pkl", pickle.dumps(arguments, 2))
    assert imported("out").params == FLAT_PARAMS | {"max_steps": 3}
    put("step\tloss\n0\t1\n", "live/plots/metrics/loss.tsv")
    put("a: !!python/object/apply:os.mkdir [executed]\nb: no\n", "live/params.yaml")
    assert imported("live").params == {"a": ["executed"], "b": "no"}
    assert not Path("executed").exists()


def test_a_dvclive_folder_is_followed_as_it_grows_and_is_new_when_it_is_written_again(bring):
    def write(*losses):
        lines = "".join(f"{step}\t{loss}\n" for step, loss in enumerate(losses))
        for name in ("a", "b"):
            put(f"step\t{name}\n{lines}", f"live/plots/metrics/{name}.tsv")
        return outcomes(bring("live/plots/metrics/b.tsv"))

    assert write(3, 2) + write(3, 2, 1) + write(3, 9, 9) == ["added", "updated", "added"]


def test_dvclives_summary_is_enough_where_git_ignores_its_plots(imported):
    put('{"test": {"accuracy": 0.5}, "step": 7}', "dvclive/metrics.json")
    assert values(imported("dvclive")) == [("test/accuracy", 7, 0.5)]


def test_sacreds_info_and_tags_are_read_and_a_damaged_file_costs_only_itself(imported):
    put('{"experiment": {"name": "e"}, "artifacts": ["../secret"]}', "1/run.json")
    put('{"shape": {"py/tuple": [1, 2]}}', "1/config.json")
    put('{"won": [{"py/object": "numpy.float64", "value": 0.5}], "won_T": [40]}', "1/info.json")
    put('{"loss": {"steps": [0,', "1/metrics.json")
    put("secret", "secret")
    view = imported("1")
    assert (values(view), view.params, outputs(view)) == ([("won", 40, 0.5)], {"shape": [1, 2]}, [])
    assert "metrics.json is not valid JSON" in notices(view)


def test_a_time_that_sacred_did_not_write_costs_no_value(imported):
    put('{"loss": {"steps": [4], "timestamps": ["01/02/2024"], "values": [2]}}', "1/metrics.json")
    view = imported("1")
    assert (points(view), "not in ISO 8601 (1)" in notices(view)) == ([(4, 2)], True)


def test_a_pointer_in_a_runs_folder_is_named(imported, bring):
    put("step\tloss\n0\t1\n", "live/plots/metrics/loss.tsv")
    put(POINTER, "live/params.yaml")
    assert "params.yaml: It is a Git LFS pointer" in notices(imported("live"))
    put(POINTER, "board/events.out.tfevents.1.host")
    put(POINTER, "out/trainer_state.json")
    assert "Git LFS pointer" in bring("board", status=2)
    assert "Git LFS pointer" in bring("out", status=2)


def test_a_folder_whose_files_were_imported_one_by_one_is_not_doubled(bring, monkeypatch):
    put("epoch,train/box_loss\n1,1.5\n", "train/results.csv")
    put("batch: 4\n", "train/args.yaml")
    with monkeypatch.context() as patch:
        patch.setattr(importing, "FORMATS", [row for row in FORMATS if row.name == "csv"])
        (first,) = bring("train")
    (again,) = bring("train")
    assert (again["outcome"], again["id"]) == ("unchanged", first["id"])
    assert f"`provtrack rm {first['id']}`" in again["warnings"][0]
    put("epoch,train/box_loss\n1,1.5\n2,1\n", "train/results.csv")
    (grown,) = bring("train")
    assert grown["outcome"] == "added"
    assert f"`provtrack rm {first['id']}`" in " ".join(grown["warnings"])
