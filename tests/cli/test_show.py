import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._analysis import excerpts
from provtrack._format.events import Trial
from provtrack._recorder import writer
from provtrack._recorder.run import writer_of
from tests.support import column, latest, wait_until


def rank_of(size, rank):
    return provtrack.start_run(run_id="job", rank=rank, world_size=size, system_interval=None)


def fail(run, error):
    with pytest.raises(type(error)), run:
        raise error


def test_json_is_a_row_of_runs_and_more(cli):
    with provtrack.start_run(params={"lr": 0.1}) as run:
        run.log({"loss": float("nan"), "note": "hello", "weights": [1.0, 2.0]}, 0)
    (row,), shown = cli("runs", "--json").json, cli("show", "--json").json
    assert {key: shown[key] for key in row} == row
    assert shown["metrics"][0]["last"] == "NaN"
    assert shown["texts"] == [{"name": "note", "context": None, "count": 1}]
    assert shown["arrays"] == [{"name": "weights", "context": None, "count": 1}]
    assert "memory_rss_bytes" in {stat["name"] for stat in shown["system"]}


def test_a_long_run_says_what_was_not_looked_for_or_listed(cli, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_ROWS_AT_END", 0)
    for first in (0, 5):
        with provtrack.start_run(run_id="job", resume="allow", system_interval=None) as run:
            for step in range(first, 10):
                run.log({"loss": float("nan") if step == 2 else 0.5}, step)
    assert "1 killed or long run need --columns" in cli("runs").err
    cli("compact")
    assert cli("runs").err == ""
    assert "There are some in" in cli("metrics", "job", "loss", "--rank", "7").err

    assert ("non_finite" in cli("show").out, cli("show", "--json").json["only_errors"]) == (
        True,
        False,
    )
    monkeypatch.setattr(excerpts, "_MAX_ROWS", 1)
    assert "only errors were looked for" in cli("show").out
    assert cli("show", "--json").json["only_errors"]


def test_the_cause_of_a_failure_comes_before_its_effects(cli):
    fail(rank_of(2, 0), RuntimeError("Connection reset by peer"))
    fail(rank_of(2, 1), ValueError("bad batch"))
    out = cli("show").out
    texts = ["Rank 1 failed", "Traceback", "ValueError: bad batch", "Also: Rank 0", "Ranks\n"]
    places = [out.index(text) for text in texts]
    assert places == sorted(places)
    assert [rank["rank"] for rank in cli("show", "--json").json["failures"]] == [1, 0]


def test_a_killed_run_shows_as_crashed_with_its_points(cli):
    code = (
        "import os, provtrack; provtrack.start_run(); provtrack.log({'loss': 0.25}); "
        "provtrack.flush(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code])
    result = cli("show")
    assert "Rank 0 crashed" in result.out
    assert ["loss", "1", "0.25", "0.25", "0.25"] in result.rows


@pytest.mark.slow
def test_a_param_that_changed_shows_each_value_with_its_attempt(cli):
    provtrack.start_run(run_id="job", params={"lr": 0.1, "depth": 3}).end("interrupted")
    provtrack.start_run(run_id="job", params={"lr": 0.01, "depth": 3}).end()
    assert "0.1 (attempt 1) -> 0.01 (attempt 2)" in cli("show").out
    assert cli("show", "--json").json["param_changes"] == {
        "lr": [{"attempt": 1, "value": 0.1}, {"attempt": 2, "value": 0.01}]
    }


@pytest.mark.slow
def test_ranks_uses_and_saves_that_are_alike_are_folded(cli):
    Path("data.csv").write_text("1,2")
    for rank in range(6):
        with rank_of(6, rank) as run:
            run.use_artifact("data.csv")
            Path("last.pt").write_text(str(rank))
            run.log_artifact("last.pt", step=rank)
            run.end("interrupted" if rank == 4 else None)
    out = cli("show").out
    (use,), (save,) = ([x for x in out.split("\n") if n in x] for n in ("data.csv", "last.pt"))
    assert use.endswith("6 ranks")
    assert "newest of 6" in save
    assert hashlib.sha256(b"5").hexdigest() in save
    assert "0-3, 5  finished" in out
    assert len(cli("show", "--json").json["artifacts"]) == 12


def test_damage_is_shown_before_the_results(cli):
    with provtrack.start_run() as run:
        run.log({"loss": 1.0})
    (events,) = run.path.glob("events/*.jsonl")
    events.write_bytes(events.read_bytes() + b"not an event\n")
    out = cli("show").out
    assert out.index("Damage") < out.index(events.name) < out.index("Metrics")


def test_system_stats_are_those_of_a_glance_and_the_users_own(cli):
    gpu = {"memory_used_bytes": 2**30, "memory_total_bytes": 2**32, "clock_mhz": 1400}
    gpu |= {"utilization_percent": 90, "throttled_percent": 0}
    readings = [provtrack.Reading(f"gpu_{n}", v, "GPU-0", "device") for n, v in gpu.items()]
    with provtrack.start_run(system_interval=3600) as run:
        run.add_probe(lambda: [*readings, provtrack.Reading("fan_rpm", 7)])
        wait_until(lambda: {"fan_rpm", "workers_count"} <= set(column(latest().system(), "name")))
    shown, every = cli("show"), cli("show", "--json").json["system"]
    assert ["process", "fan_rpm", "7.0", "7.0"] in shown.rows
    assert ["device", "gpu_memory_used", *["1.0", "GiB"] * 2, "4.0", "GiB"] in shown.rows
    assert ["device", "gpu_utilization_percent", "90.0", "90.0"] in shown.rows
    for detail in ("gpu_clock_mhz", "gpu_throttled_percent", "gpu_memory_total", "workers_count"):
        assert detail not in shown.out
        assert any(stat["name"].startswith(detail) for stat in every)


@pytest.mark.slow
def test_the_norms_of_a_watched_models_parameters_are_folded_on_every_page(cli):
    torch = pytest.importorskip("torch")
    for name in "ab":
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
        with provtrack.start_run(name) as run:
            run.watch(model, every=1)
            model(torch.ones(2)).sum().backward()
            torch.optim.SGD(model.parameters()).step()
            run.log({"grad_norm/encoder": ord(name)}, context="mine")
    for page in (cli("show", "a").out, cli("diff", "a", "b").out):
        assert "6 under train/weight_norm/" in page
        assert "0.weight" not in page
        assert "weight_norm " in page
        assert "grad_norm/encoder" in page
    assert "weight_norm/0.weight" in {m["name"] for m in cli("show", "a", "--json").json["metrics"]}


def test_a_command_lists_its_trials_and_is_the_default_after_a_sweep(cli):
    provtrack.start_run("sweep", run_id="command").end()
    provtrack.start_run(run_id="fork", parent="command").end()
    for number, tags in enumerate([[], ["pruned"]]):
        params = {"lr": 0.5**number, "epochs": 3}
        with provtrack.start_run(
            run_id=f"t{number}", parent="command", params=params, tags=tags
        ) as run:
            writer_of(run).channel.emit(Trial(source="optuna", number=number))
    page = cli("show").out
    assert page.startswith("sweep  command")
    assert "Trials  1 finished, 1 pruned" in page
    assert "fork" not in page
    assert "epochs" not in page
    trials = cli("show", "--json").json["trials"]
    assert [(t["id"], t["params"]) for t in trials] == [("t0", {"lr": 1}), ("t1", {"lr": 0.5})]
    assert "optuna trial 1 of command" in cli("show", "latest").out
    assert cli("runs").rows[1][:3] == ["t1", "default[lr=0.5]", "pruned"]
