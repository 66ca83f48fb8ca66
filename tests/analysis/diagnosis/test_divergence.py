import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from provtrack._analysis.diagnosis import facts
from provtrack._api import run_errors
from provtrack._format.paths import StorePaths
from tests.analysis.diagnosis.replay import found, log_curves, start
from tests.support import latest, wait_until

NAN, INF = float("nan"), float("inf")


def falling(seed=0, steps=200, noise=0.1):
    trend = 0.1 + 2 * np.exp(-np.arange(steps) / 40)
    return (trend * np.random.default_rng(seed).lognormal(0, noise, steps)).tolist()


def with_values(values, at, *new):
    return [*values[:at], *new, *values[at + len(new) :]]


def test_one_bad_norm_among_many_layers_is_found_without_reading_them_all(monkeypatch):
    norms = {f"layers.{number}/grad_norm": [1.0] * 8 for number in range(200)}
    view = log_curves([1.0] * 8, **norms | {"layers.199/grad_norm": [1, 1, *[NAN] * 6]})
    reads, read_rows = [], facts.read_rows
    monkeypatch.setattr(facts, "read_rows", lambda *a, **k: reads.append(a) or read_rows(*a, **k))
    found = [(each.step, each.evidence["metric"]) for each in view.diagnose()]
    assert (found, len(reads) < 50) == ([(2, "layers.199/grad_norm")], True)
    assert any("has 1 and 200" in each.reason for each in view.diagnose().not_checked)


def test_a_nan_is_traced_to_its_first_step_rank_samples_and_the_save_before_it(cli):
    for rank in range(3):
        with start(rank, 3) as run:
            for step in range(12):
                loss = NAN if step >= (7 if rank == 1 else 8) else 1.0
                run.log({"loss": loss}, step, context="train")
                ids = [100 * rank + step, 1000]
                run.log_samples(ids, {"loss": [1.0, loss]}, step, context="train")
                if rank == 0 and step % 3 == 1:
                    Path("last.pt").write_text(str(step))
                    run.log_artifact("last.pt", kind="checkpoint", step=step)
    result = cli("diagnose", "--json")
    (finding,) = json.loads(result.out)["findings"]
    assert list(finding) == ["kind", "severity", "ranks", "step", "summary", "evidence", "remedy"]
    assert (result.status, finding["kind"], finding["ranks"]) == (1, "non_finite", [1])
    assert (finding["step"], finding["evidence"]["samples"]) == (7, [1000, 107])
    assert "`provtrack get job last.pt --step 4`" in finding["remedy"]
    assert "error non_finite" in cli("show").out
    assert cli("runs").rows[-1][2:4] == ["finished", "non_finite"]
    assert cli("runs", "--json").json[0]["errors"] == ["non_finite"]


def test_steps_that_a_scaler_skips_are_no_divergence(cli):
    norms = with_values(with_values([1.0] * 200, 0, *[INF] * 12), 198, NAN, INF)
    assert found(log_curves(falling(), grad_norm=norms, loss_scale=[INF] * 200)) == []
    assert cli("diagnose").status == 0


def test_gradients_that_fail_first_give_the_step():
    view = log_curves([1, 1, 1, NAN, NAN], grad_norm=[1, 1, INF, NAN, NAN])
    assert [(each.step, each.evidence["metric"]) for each in view.diagnose()] == [(2, "grad_norm")]


def test_gradients_that_stay_bad_are_found_where_the_loss_is_filtered():
    view = log_curves([1, 1, *[0] * 6], grad_norm=[1, 1, *[NAN] * 6])
    assert found(view) == [("error", "non_finite", [0])]


def test_a_nan_that_training_recovers_from_is_a_warning():
    assert found(log_curves(falling(), with_values(falling(1), 50, INF))) == [
        ("warning", "non_finite", [1])
    ]


def test_a_nan_that_a_later_attempt_went_back_on_is_no_longer_a_finding():
    for first, losses, status in ((0, [1, 1, NAN], "interrupted"), (1, [1, 1, 1], "finished")):
        run = start()
        for step, loss in enumerate(losses, first):
            run.log({"loss": loss}, step)
        run.end(status)
    assert found(latest()) == []


def test_a_spike_is_put_on_the_rank_that_had_it_first():
    view = log_curves(with_values(falling(), 121, 2, 1), with_values(falling(1), 120, 5, 2, 1))
    assert (found(view), view.diagnose()[0].step) == ([("warning", "spike", [1])], 120)


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.3])
def test_noise_is_no_spike(noise):
    assert found(log_curves(*(falling(seed, noise=noise) for seed in range(3)))) == []


def test_a_loss_that_blows_up_without_a_nan_is_an_error(cli):
    view = log_curves([*falling()[:50], *(10.0**power for power in range(1, 9))])
    assert (found(view), view.diagnose()[0].step) == ([("error", "spike", [0])], 50)
    assert cli("runs", "--json").json[0]["errors"] == ["spike"]


@pytest.mark.parametrize(("rise", "step"), [([5.5, 90], 1), ([5.5, 4.7, 6, 9, 24], 4)])
def test_a_loss_that_climbs_from_the_start_and_comes_part_way_back_is_a_warning(rise, step):
    view = log_curves([*rise, *np.linspace(200, 8, 60)])
    assert (found(view), view.diagnose()[0].step) == ([("warning", "spike", [0])], step)


def train(torch, run, spoil=lambda model, step: None, steps=30, seed=0, watch=False):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    if watch:
        run.watch(model, every=1)
    for step in range(steps):
        spoil(model, step)
        loss = model(torch.ones(4)).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        run.log({"loss": loss}, step)


@pytest.mark.slow
@pytest.mark.parametrize("in_gradient", [False, True])
def test_with_watch_the_first_layer_is_named(in_gradient):
    torch = pytest.importorskip("torch")

    def spoil(model, step):
        if step == 5 and in_gradient:
            model[1].register_full_backward_pre_hook(lambda _, grads: (grads[0] * NAN,))
        elif step == 5:
            model[1].weight.data[0, 0] = NAN

    with start() as run:
        train(torch, run, spoil, watch=True)
    (finding,) = latest().diagnose()
    assert (finding.step, finding.evidence["layer"][:2]) == (5, "1.")


def nudge(model, step):
    model[2].weight.data[3, 3] += 0.01 * (step == 13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "options", "expected"),
    [
        (3, lambda rank: {}, []),
        (3, lambda rank: {"spoil": nudge} if rank == 1 else {}, [("error", "replica_drift", [1])]),
        (2, lambda rank: {"spoil": nudge} if rank else {}, [("error", "replica_drift", [0, 1])]),
        (2, lambda rank: {"seed": rank}, []),
    ],
)
def test_replicas_that_part_are_found_and_ranks_that_never_were_equal_are_not(
    ranks, options, expected, cli
):
    torch = pytest.importorskip("torch")
    for rank in range(ranks):
        with start(rank, ranks) as run:
            train(torch, run, **options(rank))
    assert found(latest()) == expected
    assert cli("runs", "--json").json[0]["errors"] == [kind for _, kind, _ in expected]
    for finding in latest().diagnose():
        assert finding.evidence["last_equal_step"] < 13 <= finding.step


@pytest.mark.slow
def test_a_later_nan_does_not_hide_a_drift():
    torch = pytest.importorskip("torch")
    for rank in range(3):

        def spoil(model, step, rank=rank):
            nudge(model, step * (rank == 2))
            for weight in model.parameters() if step == 20 else ():
                weight.data.fill_(NAN)

        with start(rank, 3) as run:
            train(torch, run, spoil)
    assert found(latest()) == [("error", "replica_drift", [2]), ("error", "non_finite", [0, 1, 2])]


def test_a_list_of_runs_flags_a_live_one_that_has_diverged(cli):
    with start() as run:
        run.log({"loss": 1.0})
        run.flush()
        assert cli("runs", "--json").json[0]["errors"] == []
        run.log({"loss": NAN})
        run.flush()
        assert cli("runs", "--json").json[0]["errors"] == ["non_finite"]


@pytest.mark.slow
def test_the_errors_of_many_runs_are_kept_until_a_run_changes(cli, store, monkeypatch):
    for number in range(40):
        run = start(run_id=f"run{number}")
        run.log({"loss": NAN}, 0)
        run.end("interrupted")

    def are_all_kept():
        """A run that has only just ended is not kept, and a few more are not worth a rewrite."""
        shutil.rmtree(store / "cache", ignore_errors=True)
        cli("runs")
        return len(run_errors._INDEX.load(StorePaths(store))) == 40

    wait_until(are_all_kept)
    with monkeypatch.context() as patch:
        patch.delattr("provtrack._api.diagnosis.diagnosis")
        assert [row["errors"] for row in cli("runs", "--json").json] == [["non_finite"]] * 40
    with start(run_id="run0") as run:
        run.log({"loss": 1.0}, 0)
    assert [row["errors"] for row in cli("runs", "--json").json][:2] == [[], ["non_finite"]]


@pytest.mark.slow
def test_ranks_that_only_share_a_seed_get_a_warning_even_after_a_warm_up_from_zero():
    torch = pytest.importorskip("torch")
    for rank in range(2):
        with start(rank, 2):
            torch.manual_seed(0)
            model = torch.nn.Linear(4, 1)
            optimiser = torch.optim.SGD(model.parameters(), lr=0)
            for step in range(9):
                optimiser.param_groups[0]["lr"] = step / 100
                model(torch.ones(4) * rank).backward()
                optimiser.step()
    assert found(latest()) == [("warning", "replica_drift", [0, 1])]


@pytest.mark.parametrize(("losses", "is_checked"), [([1, 0.9, 50, 0.8], False), (falling(), True)])
def test_a_loss_with_too_few_points_is_not_checked_for_spikes(losses, is_checked):
    not_checked = log_curves(losses).diagnose().not_checked
    assert all("spike" not in each.kinds for each in not_checked) == is_checked
