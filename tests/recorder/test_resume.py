import datetime
import json
import time

import pytest

import provtrack
from provtrack._cli import main
from provtrack._format import events
from tests.support import column, latest, only_run, rows


def attempt(steps, value, *, ranks=1, rewind=None, explicit=True, status="failed", **arguments):
    for rank in range(ranks):
        run = provtrack.start_run(run_id="r", rank=rank, world_size=ranks, **arguments)
        if rewind is not None and rank == 0:
            run.rewind(rewind)
        for step in steps:
            run.log({"x": value, "t": str(value)}, step if explicit else None)
        run.end(status)
    return run


def provn(view):
    """The graph on one line, since newer releases of prov wrap it."""
    return " ".join(view.prov().get_provn().split()).replace("( ", "(")


def test_replayed_steps_are_hidden_alike_on_all_ranks_and_nothing_is_dropped():
    attempt(range(150), 1, ranks=2)
    attempt(range(100, 150), 2, ranks=2, rewind=100)
    last = attempt(range(100, 120), 3, ranks=2, rewind=100, status="finished")
    view = only_run()
    assert (last.attempt, view.attempts, view.status) == (3, 3, "finished")
    current = [(step, 1 if step < 100 else 3) for step in range(120)]
    for rank in (0, 1):
        assert rows(view.metrics(rank=rank), "step", "attempt") == current
        assert rows(view.texts(rank=rank), "step", "attempt") == current
    assert view.metrics(history="all").num_rows == 2 * (150 + 50 + 20)
    assert column(view.metrics(history="all", reduce="mean")) == [1] * 150 + [2] * 50 + [3] * 20
    assert (view.summary("x").count, view.summary("x").max) == (120, 3)


def test_without_a_rewind_only_repeated_steps_are_hidden_even_with_fewer_ranks():
    attempt(range(4), 1, ranks=3)
    attempt([2], 2, ranks=2)
    view = only_run()
    assert (view.attempts, view.ranks) == (2, 2)
    assert rows(view.metrics(reduce="mean"), "step", "value", "n_ranks") == [
        (0, 1, 3),
        (1, 1, 3),
        (3, 1, 3),
        (2, 2, 2),
    ]
    assert column(view.metrics(rank=2), "step") == [0, 1, 3]


def test_implicit_steps_go_on_across_attempts_and_from_a_rewind():
    attempt(range(3), 1, explicit=False)
    attempt(range(2), 2, explicit=False)
    assert rows(only_run().metrics(), "step", "value") == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    attempt(range(2), 3, explicit=False, rewind=2)
    assert rows(only_run().metrics(), "step", "value") == [(0, 1), (1, 1), (2, 3), (3, 3)]
    assert column(only_run().metrics(history="all"), "step") == [0, 1, 2, 3, 4, 2, 3]


def test_a_rewound_checkpoint_is_no_longer_the_newest(tmp_path):
    with provtrack.start_run(run_id="r") as run:
        for step in (1, 2):
            (tmp_path / "last.pt").write_text(str(step))
            run.log_artifact("last.pt", step=step)
    with provtrack.start_run(run_id="r", resume="allow") as run:
        run.rewind(2)
    view = only_run()
    assert view.artifact_path("last.pt").read_text() == "1"
    assert view.artifact_path("last.pt", step=2).read_text() == "2"
    assert column(view.artifacts(), "step") == [1]
    assert column(view.artifacts(history="all"), "step") == [1, 2]


def test_each_resume_mode_does_as_it_says():
    with pytest.raises(LookupError, match=r"must.*no run 'r'"):
        attempt([], 0, resume="must")
    attempt([], 0, ranks=2, resume="never")
    with pytest.raises(RuntimeError, match=r"'r' exists.*never"):
        attempt([], 0, resume="never")
    attempt([], 0, ranks=2, resume="auto", status="finished")
    with pytest.raises(RuntimeError, match=r'has finished.*resume="allow"'):
        attempt([], 0, resume="auto")
    attempt([], 0, resume="allow", status="finished")
    assert attempt([], 0, resume="must").attempt == only_run().attempts == 4


def test_a_changed_param_keeps_both_values_and_is_shown(capsys):
    attempt([], 0, params={"lr": 0.1, "seed": 1})
    attempt([], 0, params={"lr": 0.01})
    view = only_run()
    assert view.params == {"lr": 0.01, "seed": 1}
    assert [each["params"]["lr"] for each in view.describe()["attempts"]] == [0.1, 0.01]
    main(["show", "--json"])
    assert list(json.loads(capsys.readouterr().out)["param_changes"]) == ["lr"]
    assert "wasInformedBy(id:attempt-r-2, id:attempt-r-1" in provn(view)


def test_a_fork_names_its_parent_and_a_sweep_shares_a_group():
    provtrack.start_run(name="base", run_id="b", group="sweep").end()
    provtrack.start_run(run_id="f", parent="base", group="sweep").end()
    view = latest()
    assert (view.parent, view.group) == ("b", "sweep")
    assert "wasInformedBy(id:run-f, id:run-b" in provn(view)
    with pytest.raises(LookupError, match="'no such run'"):
        provtrack.start_run(parent="no such run")


def test_a_clock_that_steps_back_disturbs_no_order_and_no_duration(monkeypatch):
    class Earlier(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.datetime.now(tz) - datetime.timedelta(hours=1)

    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    began = datetime.datetime.now(datetime.UTC)
    try:
        run = provtrack.start_run(run_id="r")
        run.log({"x": 1})
        monkeypatch.setattr(events, "datetime", Earlier)
        monkeypatch.setattr(
            "provtrack._recorder.calls.points.time_ns", lambda: time.time_ns() - 3600 * 10**9
        )
        run.log({"x": 2})
        run.end("failed")
        attempt([None], 3)
    finally:
        monkeypatch.delenv("TZ")
        time.tzset()
    view = only_run()
    first, second, _ = column(view.metrics(), "time")
    assert rows(view.metrics(), "value", "attempt") == [(1, 1), (2, 1), (3, 2)]
    assert second < began <= first
    assert 0 < view.describe()["duration_s"] < 600
    spans = [r for r in view.prov().get_records() if hasattr(r, "get_endTime")]
    assert [span.get_startTime() <= span.get_endTime() for span in spans] == [True] * 5
