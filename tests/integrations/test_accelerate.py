import sys

import pytest

pytest.importorskip("accelerate")

from accelerate import Accelerator

import provtrack
from provtrack.integrations.accelerate import ProvtrackTracker
from tests.autolog.tracked import RUN
from tests.integrations.trackers import EXAMPLES, warned
from tests.integrations.training import runs
from tests.oracles import run_offline
from tests.support import only_run, rows, write_script

# Without `--multi_gpu`, which only means torchrun here, CPU ranks need MPI.
LAUNCH = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
MAIN_STARTS = """
    from accelerate import Accelerator
    from accelerate.tracking import GeneralTracker
    from provtrack.integrations.accelerate import ProvtrackTracker

    class Other(GeneralTracker):
        name, requires_logging_directory, tracker = "other", False, None
        def log(self, values, step):
            print("other", values)

    accelerator = Accelerator(cpu=True, log_with=[Other(), ProvtrackTracker()])
    if accelerator.is_main_process:
        accelerator.init_trackers("digits", {"depth": 1})
    accelerator.wait_for_everyone()  # as the first step of training does
    accelerator.log({"score": accelerator.process_index}, 3)
    accelerator.end_training()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "prefix", [pytest.param([], id="alone"), pytest.param([*RUN, "--"], marks=pytest.mark.long)]
)
def test_the_example_is_one_run_with_each_ranks_own_values(prefix):
    done = run_offline(*prefix, *LAUNCH, EXAMPLES / "accelerate_loop.py")
    assert "ProvtrackWarning" not in done.stderr
    view = only_run()
    assert (view.status, view.ranks, view.params["lr"]) == ("finished", 2, 0.1)
    first, second = (
        dict(rows(view.metrics("train_loss", rank=rank), "step", "value")) for rank in (0, 1)
    )
    assert list(first) == list(second) == list(range(20))
    assert first != second
    assert rows(view.artifacts(), "role", "name").count(("output", "linear.pt")) == 1


@pytest.mark.slow
@pytest.mark.long
def test_ranks_are_recorded_if_only_the_main_one_starts_trackers_and_no_other_tracker_gets_them():
    done = run_offline(*LAUNCH, write_script(MAIN_STARTS))
    assert done.stdout.count("other") == 1
    view = only_run()
    assert (view.experiment, view.status, view.params) == ("digits", "finished", {"depth": 1})
    assert sorted(rows(view.metrics(), "name", "rank", "step", "value")) == [
        ("score", 0, 3, 0),
        ("score", 1, 3, 1),
    ]


def test_each_training_is_a_run_and_an_odd_value_costs_no_other():
    tracker = ProvtrackTracker(tags=["sweep"])
    for depth in (1, 2):
        accelerator = Accelerator(cpu=True, log_with=tracker)
        accelerator.init_trackers("digits", {"depth": depth})
        with warned() as messages:
            context = {"provtrack": {"context": "validation"}}
            accelerator.log({"odd": object(), "score": depth}, 5, log_kwargs=context)
        assert ["'odd'" in message for message in messages] == [True]
        accelerator.end_training()
    assert [
        (view.experiment, view.tags, view.status, view.params)
        + rows(view.metrics(), "name", "context", "step", "value")[0]
        for view in runs()
    ] == [
        ("digits", ["sweep"], "finished", {"depth": depth}, "score", "validation", 5, depth)
        for depth in (1, 2)
    ]


def test_a_run_that_the_script_started_is_used_and_left_open():
    run = provtrack.start_run("mine")
    accelerator = Accelerator(cpu=True, log_with=ProvtrackTracker("other"))
    accelerator.init_trackers("digits")
    assert accelerator.get_tracker("provtrack", unwrap=True) is run
    accelerator.end_training()
    assert run.is_open
