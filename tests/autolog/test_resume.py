"""The steps of a loop that is started again, by what it loads."""

import pytest

from tests.autolog.scenarios import run_scenarios
from tests.support import column, rows

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

# Each first attempt saves after steps 2 and 4, and ends after step 5. A loss is its attempt's mark.
RESUMES = """
import io, pickle, shutil

def read(path):
    return torch.load(path)

def attempt(run_id, mark, end, kind="SGD", load=None, with_optimiser=True, save=torch.save):
    with provtrack.start_run(run_id=run_id, resume="allow", system_interval=None) as run:
        model, first = torch.nn.Linear(1, 1), 0
        optimiser = getattr(torch.optim, kind)(model.parameters(), 0.5)
        if load:
            state = load()
            model.load_state_dict(state["model"])
            first = state["step"]
            if with_optimiser:
                optimiser.load_state_dict(state["optimiser"])
        for step in range(first, end):
            (0 * model(torch.ones(1)).sum() + mark).backward()
            optimiser.step()
            run.log({"by_tokens": mark}, step=1000 * (step + 1))
            run.log({"by_position": mark})
            if step % 2:
                state = dict(model=model.state_dict(), optimiser=optimiser.state_dict())
                save(state | {"step": step + 1, "run": run_id, "mark": mark}, f"{run_id}.pt")
                shutil.copy(f"{run_id}.pt", f"{run_id}-{step + 1}.copy")
                run.log({"by_epoch": mark}, step=step // 2)

for kind in ("SGD", "Adam"):
    attempt(kind, 1, 5, kind)
    attempt(kind, 2, 6, kind, load=lambda: read(f"{kind}.pt"))

attempt("weights", 1, 5)
attempt("weights", 2, 6, load=lambda: read("weights.pt"), with_optimiser=False)

def atomically(state, path):
    with open("partial", "wb") as file:
        torch.save(state, file)
    os.replace("partial", path)

attempt("older", 1, 5, save=atomically)
shutil.copy("older-2.copy", "older.pt")
attempt("older", 2, 3, load=lambda: read("older.pt"))

def with_pickle(state, path):
    with open(path, "wb") as file:
        pickle.dump(state, file)

def unpickle():
    with open("pickled.pt", "rb") as file:
        return pickle.load(file)

attempt("pickled", 1, 5, save=with_pickle)
attempt("pickled", 2, 6, load=unpickle)

attempt("scratch", 1, 5)
attempt("scratch", 2, 3)

def base_model():
    return read("SGD-2.copy") | {"step": 0}

for mark, end in ((1, 5), (2, 3)):
    attempt("fine_tuning", mark, end, load=base_model, with_optimiser=False)

attempt("new_run", 2, 5, load=lambda: read("SGD-4.copy"))

attempt("download", 1, 5)
with open("download.pt", "rb") as file:
    download = io.BytesIO(file.read())
attempt("download", 2, 6, load=lambda: read(download))

attempt("evaluation", 1, 5)
attempt("evaluation", 2, 0, load=lambda: read("evaluation-2.copy"))

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
for mark, steps in ((1, range(5)), (2, range(4, 6))):
    with provtrack.start_run(run_id="distributed", resume="allow", system_interval=None):
        model = torch.nn.Linear(1, 1)
        optimiser = torch.optim.Adam(model.parameters())
        state = dict(zip("mo", get_state_dict(model, optimiser)))
        if mark == 2:
            dcp.load(state, checkpoint_id="sharded")
            loaded = {"model_state_dict": state["m"], "optim_state_dict": state["o"]}
            set_state_dict(model, optimiser, **loaded)
        for step in steps:
            (0 * model(torch.ones(1)).sum() + mark).backward()
            optimiser.step()
            if step == 3:
                dcp.save(dict(zip("mo", get_state_dict(model, optimiser))), checkpoint_id="sharded")
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return run_scenarios(tmp_path_factory.mktemp("resumes"), RESUMES)


def points(view, name="loss"):
    return rows(view.metrics(name), "step", "value")


def saves(view):
    table = rows(view.artifacts(), "role", "name", "attempt", "step")
    return [
        (attempt, step) for *file, attempt, step in table if file == ["output", f"{view.id}.pt"]
    ]


@pytest.mark.parametrize("name", ["SGD", "Adam", "weights", "pickled"])
def test_a_resume_goes_on_from_its_checkpoints_step(store, name):
    view = store.run(name)
    assert points(view) == list(enumerate([1, 1, 1, 1, 2, 2]))
    assert saves(view) == [(1, 2), (1, 4), (2, 6)]
    assert not view.gaps


def test_a_distributed_checkpoint_adds_no_step_of_its_own(store):
    assert points(store.run("distributed")) == list(enumerate([1, 1, 1, 1, 2, 2]))


def test_what_came_after_the_checkpoint_is_hidden_whatever_its_steps_count(store):
    view = store.run("older")
    assert points(view) == points(view, "by_position") == [(0, 1), (1, 1), (2, 2)]
    assert points(view, "by_tokens") == [(1000, 1), (2000, 1), (3000, 2)]
    assert points(view, "by_epoch") == [(0, 1)]
    assert saves(view) == [(1, 2)]
    assert set(column(view.phases(), "step")) == {0, 1, 2}
    assert view.metrics("loss", history="all").num_rows == 6


@pytest.mark.parametrize("name", ["scratch", "fine_tuning"])
def test_a_restart_from_scratch_replaces_the_earlier_attempt(store, name):
    view = store.run(name)
    assert points(view) == [(0, 2), (1, 2), (2, 2)]
    assert saves(view) == [(2, 2)]
    assert torch.load(view.artifact_path(f"{name}.pt"))["mark"] == 2
    assert not view.gaps


def test_a_new_run_goes_on_from_the_step_that_another_run_saved(store):
    assert points(store.run("new_run")) == [(4, 2)]


def test_a_step_that_cannot_be_known_is_a_gap_and_hides_nothing(store):
    view = store.run("download")
    assert [gap.kind for gap in view.gaps] == ["unknown_step"]
    assert points(view) == list(enumerate([1, 1, 1, 1, 1, 2, 2]))
    assert saves(view) == [(1, 2), (1, 4), (2, 7)]


def test_an_attempt_that_loads_and_does_not_train_hides_nothing(store):
    view = store.run("evaluation")
    assert points(view) == [(step, 1) for step in range(5)]
    assert saves(view) == [(1, 2), (1, 4)]
