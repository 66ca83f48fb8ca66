"""What a search of a folder takes for a log, and what it says of the rest."""

import json
import random
from pathlib import Path

import pytest

import provtrack
from provtrack._importers.draft import Draft
from provtrack._importers.formats import tensorboard
from provtrack._importers.source import read_yaml
from tests.importers.looks import notices, outcomes, points
from tests.importers.test_api import EVENT_FILE
from tests.importers.test_layouts import POINTER
from tests.importers.test_tables import put
from tests.support import rows

ROWS = [{"step": 1, "loss": 2}, {"step": 2, "loss": 0.5}]
LOGS = {
    "csv": "step,loss\n1,2\n2,0.5",
    "utf-16": "step\tloss\n1\t2\n2\t0.5\n".encode("utf-16"),
    "lines": "\n".join(map(json.dumps, ROWS)),
    "list": json.dumps(ROWS, indent=2),
    "history": json.dumps({"best": 1, "log_history": ROWS}),
}
_shuffled = random.Random(0).sample(range(3000, 9000), 40)
DATA = {
    "walks.csv": "day,steps,calories\n" + "".join(f"{n},{s},9\n" for n, s in enumerate(_shuffled)),
    "payments.csv": "step,amount,payer\n" + "".join(f"1,{n},C{n}x\n" for n in range(40)),
    "recipes.jsonl": '{"steps": ["chop", "fry"], "minutes": 5}\n' * 9,
    "proofs.json": json.dumps([{"step": n, "text": "so"} for n in range(9)]),
}


@pytest.mark.parametrize("name", ["log.txt", "log", "log.json", "log.csv", "log.jsonl"])
@pytest.mark.parametrize("form", LOGS)
def test_a_log_is_found_by_its_content_and_needs_no_last_newline(imported, form, name):
    put(LOGS[form], f"logs/{name}")
    view = imported("logs")
    assert (points(view), view.status) == ([(1, 2), (2, 0.5)], "finished")
    assert "line" not in notices(view).lower()


def test_a_json_list_that_is_cut_short_gives_its_whole_rows(imported):
    view = imported(put(LOGS["list"][:-8], "log.json"))
    assert (points(view), view.status) == ([(1, 2)], "interrupted")


def test_data_sets_and_pointers_are_passed_over_and_listed():
    others = {
        "README.md": "| step | loss |\n|---|---|\n| 1 | 2 |\n",
        "model.pt": b"PK\3\4\0\0step,loss\n1,2\n",
        "notes.txt": "First step, then another.\n",
    }
    listed = DATA | {"iris.csv": "a,b\n1,2\n", "big.csv": POINTER, "old.csv.gz": b"\x1f\x8b"}
    listed["slurm-1.out"] = "step 1: the loss is 2\n"
    for name, content in (others | listed | {"log.csv": LOGS["csv"]}).items():
        put(content, f"logs/{name}")
    put("", "logs/venv/pyvenv.cfg")
    put("step,loss\n1,7\n", "logs/venv/lib/sample.csv")
    with pytest.warns(provtrack.ProvtrackWarning) as said:
        result = provtrack.open_store(create=True).import_logs("logs")
    assert [run.name for run in result.runs] == ["logs"]
    reasons = {Path(path).name: reason for path, reason in result.passed_over.items()}
    assert set(reasons) == {*listed, "venv"}
    assert "Git LFS pointer" in reasons["big.csv"]
    assert all(any(name in str(each.message) for each in said) for name in reasons)


def test_a_data_set_that_is_named_is_imported(bring):
    assert outcomes(bring(put(DATA["walks.csv"]))) == ["added"]


def test_an_import_of_nothing_is_an_error_that_names_what_was_there(bring):
    put(EVENT_FILE[:88], "logs/board/events.out.tfevents.1.host")
    put("hello", "logs/notes.txt")
    said = bring("logs", status=2)
    assert "board: Passed over, as it holds no values" in said
    assert "notes.txt" in said
    assert provtrack.open_store().runs() == []


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("a,b\n1,\n2,3\n", [0, 1, 1]),
        ("epoch,a,b\n0.5,1,\n1.0,2,3\n", [0, 1, 1]),
        ("time/iterations,time/total_timesteps,a,b\n1,100,1,\n2,200,2,3\n", [100, 200, 200]),
    ],
)
def test_values_of_one_row_share_a_step(imported, text, steps):
    found = rows(imported(put(text)).metrics("a", "b"), "value", "step")
    assert sorted(found) == list(zip([1, 2, 3], steps, strict=True))


@pytest.mark.parametrize("heading", ["a", "total_timesteps"])
def test_a_table_that_the_first_release_imported_without_steps_is_updated(
    bring, monkeypatch, heading
):
    add = Draft.add
    with monkeypatch.context() as patch:
        patch.setattr(Draft, "add", lambda d, name, v, _, *more: add(d, name, v, None, *more))
        bring(put(f"{heading},b\n1,\n2,3\n"))
    assert outcomes(bring(put(f"{heading},b\n1,\n2,3\n4,5\n"))) == ["updated"]


@pytest.mark.slow
def test_lightnings_nested_hparams_come_once_and_update_a_run_that_has_them_twice(
    imported, monkeypatch
):
    def as_the_first_release_did(folder, draft):
        draft.params |= read_yaml(folder / "hparams.yaml")

    logger = pytest.importorskip("lightning.pytorch.loggers").TensorBoardLogger("logs")
    logger.log_hyperparams({"opt": {"lr": 0.5, "betas": {"a": 1}}, "x/y": 2})
    logger.finalize("success")
    with monkeypatch.context() as patch:
        patch.setattr(tensorboard, "read_hparams", as_the_first_release_did)
        view = imported("logs")
    assert {"opt/lr", "opt.lr"} < set(view.params)
    logger.log_metrics({"loss": 1}, step=1)
    logger.finalize("success")
    again = imported("logs")
    assert (again.id, points(again, "loss")) == (view.id, [(1, 1)])
    assert again.params == {"opt.lr": 0.5, "opt.betas.a": 1, "x/y": 2}


def test_rows_in_a_closed_list_and_a_wandb_folder_with_nothing_in_it_are_no_damage():
    put('{"rows": [\n{"step": 0, "loss": 2},\n{"step": 1, "loss": 1}\n]}', "logs/boost.json")
    put("torch\n", "logs/wandb/run-20250115_063427-u6thw6we/files/requirements.txt")
    store = provtrack.open_store(create=True)
    with pytest.warns(provtrack.ProvtrackWarning):
        result = store.import_logs("logs")
    assert result.ok
    assert [Path(path).name for path in result.passed_over] == ["run-20250115_063427-u6thw6we"]
    assert [view.status for view in store.runs()] == ["finished"]
