from datetime import UTC, datetime

import pytest

import provtrack
from provtrack.integrations._adapter import attach, hooks_warn_on_error
from tests.support import column, only_run, run_script


def test_there_is_an_active_run_only_while_one_is_open():
    assert provtrack.active_run() is None
    with provtrack.start_run() as run:
        assert provtrack.active_run() is run
    assert provtrack.active_run() is None


def test_an_adapter_logs_to_the_active_run_and_leaves_it_open():
    with provtrack.start_run("mine") as run:
        attached = attach("theirs", params={"lr": 0.1})
        attached.close()
        run.log({"x": 1})
    view = only_run()
    assert (view.experiment, view.params, column(view.metrics())) == ("mine", {"lr": 0.1}, [1])


def test_an_adapter_with_no_active_run_starts_one_and_ends_it():
    attach("theirs").close()
    assert (only_run().experiment, only_run().status) == ("theirs", "finished")


def test_a_call_that_fails_warns_once_even_where_warnings_are_errors():
    done = run_script("""
        import warnings
        from provtrack.integrations._adapter import warns_on_error
        warnings.simplefilter("error")

        @warns_on_error
        def add_scalar():
            raise ValueError("no good")

        add_scalar()
        add_scalar()
    """)
    assert done.stderr == "provtrack: add_scalar was not recorded, and training goes on: no good\n"


def test_no_hook_of_a_callback_raises_into_the_training():
    @hooks_warn_on_error
    class Callback:
        def on_step_end(self):
            raise ValueError("no good")

    with pytest.warns(provtrack.ProvtrackWarning, match="on_step_end was not recorded.*no good"):
        Callback().on_step_end()


def test_a_value_keeps_the_time_that_it_was_given():
    then = datetime(2020, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
    with provtrack.start_run() as run:
        run.log({"x": 1.0})
        run.log({"x": 2.0, "note": "late"}, time=then)
        provtrack.log({"x": 3.0}, time=then.timestamp())
        with pytest.raises(ValueError, match="rather than milliseconds"):
            run.log({"x": 4.0}, time=then.timestamp() * 1000)
    assert column(only_run().metrics(), "time")[1:] == [then, then]
    assert column(only_run().texts(), "time") == [then]
