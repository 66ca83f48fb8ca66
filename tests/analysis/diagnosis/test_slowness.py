import json
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

import provtrack
from tests.analysis.diagnosis.replay import EPOCH_S, found, replay, start
from tests.support import latest, rows, shared


def saved_s(view):
    return view.diagnose()[0].evidence["saved_s"]


def test_an_even_job_has_no_finding_and_no_slowdown():
    view = replay()
    assert found(view) == []
    assert view.goodput().imbalance_slowdown == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("where", ["data", "forward", ""])
def test_a_slow_rank_is_named_alone_with_what_it_costs_even_outside_any_phase(where):
    view = replay(lambda rank, step, phase: 0.4 * (rank == 2 and phase == where))
    assert found(view) == [("warning", "slow_rank", [2])]
    assert saved_s(view) == pytest.approx(60 * 0.4, rel=0.05)
    assert 1.25 < view.goodput().imbalance_slowdown < 1.45


def test_a_straggler_that_cost_too_little_to_judge_is_not_ruled_out():
    for rank in range(2):
        with start(rank, 2) as run:
            for step in range(100):
                began, data_s = EPOCH_S + step / 100, 0.001 + 0.002 * rank
                run.log_phase("data", start=began, duration_s=data_s, step=step)
                run.log_phase("backward", start=began + data_s, duration_s=0.01 - data_s, step=step)
    view = latest()
    assert (view.stragglers()["rank"].to_pylist(), found(view)) == ([1], [])
    (reason,) = [each.reason for each in view.diagnose().not_checked if "slow_rank" in each.kinds]
    assert "names rank 1, but a fix would have saved under 250ms" in reason


def test_a_loader_that_is_slow_on_every_rank_is_no_slow_rank():
    view = replay(lambda rank, step, phase: 0.5 * (phase == "data"))
    assert found(view) == [("warning", "input_bound", [0, 1, 2, 3])]
    assert saved_s(view) == pytest.approx(60 * 0.52, rel=0.05)


def test_batches_of_unequal_length_blame_no_rank():
    extra_s = np.random.default_rng(1).exponential(0.2, (60, 4))
    view = replay(lambda rank, step, phase: extra_s[step, rank] * (phase == "forward"))
    assert found(view) == [("warning", "uneven_batches", [])]
    true_s = (extra_s.max(axis=1) - extra_s.mean(axis=1)).sum()
    assert saved_s(view) == pytest.approx(true_s, rel=0.2)


def test_collections_at_different_steps_add_up():
    view = replay(lambda rank, step, phase: 0.5 * (phase == "gc" and step % 8 == rank + 1))
    assert found(view) == [("warning", "garbage_collection", [0, 1, 2, 3])]
    assert saved_s(view) == pytest.approx(0.5 * 31, rel=0.05)


def test_the_rank_that_saves_is_no_slow_rank_and_the_last_save_is_no_stall():
    view = replay(
        lambda rank, step, phase: 4 * (phase == "checkpoint" and step % 10 == 9 > rank * 9)
    )
    assert found(view) == [("warning", "checkpoint_stall", [0])]
    assert saved_s(view) == pytest.approx(5 * 4)


@pytest.mark.parametrize(
    "mesh", [lambda r: {"dp": r % 2, "pp": r // 2}, lambda r: {"pp": 2, "dp": 2}]
)
def test_ranks_are_compared_within_their_stage_by_coordinates_or_by_shape(mesh):
    def extra(rank, step, phase):
        return 0.4 * (rank > 1 and phase == "forward")

    view = replay(extra, mesh=mesh, meet="barrier")
    assert (view.stragglers().num_rows, found(view)) == (
        0,
        [("warning", "stage_imbalance", [2, 3])],
    )
    assert saved_s(view) == pytest.approx(60 * 0.2, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trace", "kinds", "ranks", "slowdown"),
    [
        ("AR", ["slow_rank"], [0], 1.97),
        ("ST", ["stage_imbalance"], [6, 7], 1.18),
        ("SE", ["uneven_batches", "stage_imbalance"], [], 1.54),
    ],
)
def test_three_real_jobs_get_their_authors_causes_and_slowdowns(trace, kinds, ranks, slowdown):
    operations = pq.read_table(shared(f"traces/trace-{trace}.parquet")).to_pylist()
    lengths_s, by_rank = {}, {}
    for row in operations:
        end_s = row["start_ts"] + row["duration"]
        lengths_s[row["step"]] = max(lengths_s.get(row["step"], 0), end_s)
        by_rank.setdefault(row["rank"], []).append(row)
    steps = {step: number for number, step in enumerate(sorted(lengths_s))}
    starts_s = EPOCH_S + np.cumsum([0, *(lengths_s[step] for step in steps)])
    for rank, (_, own) in enumerate(sorted(by_rank.items())):
        with start(
            rank, len(by_rank), mesh={"dp": own[0]["dp_rank"], "pp": own[0]["stage"]}
        ) as run:
            for row in own:
                step = steps[row["step"]]
                at_s = starts_s[step] + row["start_ts"]
                run.log_phase(row["optype"], start=at_s, duration_s=row["duration"], step=step)
    view = latest()
    findings = view.diagnose().findings
    assert ([each.kind for each in findings], findings[0].ranks) == (kinds, ranks)
    assert set(view.stragglers()["rank"].to_pylist()) == ({0} if trace == "AR" else set())
    assert view.goodput().imbalance_slowdown == pytest.approx(slowdown, rel=0.1)


def test_a_phase_that_was_timed_elsewhere_keeps_its_own_time():
    at = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    with provtrack.start_run():
        provtrack.log_phase("upload", start=at, duration_s=1.5, step=3, context="train")
        with pytest.raises(ValueError, match="duration_s=-1"):
            provtrack.log_phase("upload", start=at, duration_s=-1)
        with pytest.raises(ValueError, match=r"start=.*milliseconds"):
            provtrack.log_phase("upload", start=1.7e12, duration_s=1)
    columns = "name", "time", "duration_s", "step", "context"
    assert rows(latest().phases(), *columns) == [("upload", at, 1.5, 3, "train")]


@pytest.mark.parametrize("mesh", [[0, 1], {"dp": "one"}, {"dp": -1}])
def test_a_bad_mesh_is_refused_by_name(mesh):
    with pytest.raises(provtrack.ProvtrackError, match="mesh"):
        provtrack.start_run(mesh=mesh)


def test_the_timeline_has_every_ranks_phases_and_those_that_overlap_on_another_track(cli):
    for rank in range(2):
        with start(rank, 2) as run:
            for name, at_s, seconds in (("step", 0, 4), ('"send"', 3, 2), ("forward", 1, 2)):
                run.log_phase(name, start=EPOCH_S + at_s, duration_s=seconds, step=7)
    events = json.loads(cli("export", "--format", "perfetto").out)["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks = {}
    for event in (event for event in events if event["ph"] == "X"):
        phase = event["name"], event["ts"] / 1e6 - EPOCH_S, event["dur"] / 1e6
        tracks.setdefault((names[event["pid"]], event["tid"]), []).append(phase)
    assert [name for name, _ in tracks] == ["rank 0", "rank 0", "rank 1", "rank 1"]
    assert list(tracks.values()) == [[("step", 0, 4), ("forward", 1, 2)], [('"send"', 3, 2)]] * 2


def test_a_run_without_phases_has_no_timeline_and_says_what_was_not_checked(cli):
    for rank in range(2):
        start(rank, 2).end()
    result = cli("export", "--format", "perfetto")
    assert (result.json["traceEvents"], "no timed phases" in result.err) == ([], True)
    unchecked = {kind: each for each in latest().diagnose().not_checked for kind in each.kinds}
    assert "`phase`" in unchecked["slow_rank"].remedy
    assert "`log(" in unchecked["non_finite"].remedy
    assert {"input_bound", "memory_growth", "replica_drift"} < unchecked.keys()


def test_batches_are_not_called_uneven_if_one_rank_is_always_the_busiest():
    extra_s = np.random.default_rng(1).exponential(0.4, 60) + 0.05
    view = replay(lambda rank, step, phase: extra_s[step] * (rank == 1 and phase == ""))
    assert "uneven_batches" not in {kind for _, kind, _ in found(view)}
