import math
import warnings

import numpy as np
import pytest

import provtrack
from provtrack import ProvtrackError, ProvtrackWarning
from provtrack._analysis.outliers import calls
from provtrack._recorder.disk import flusher
from tests.support import column, latest, rows

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
BAD = [7, 42, 77]
NAN, INF = math.nan, math.inf


def batches(epochs=12, *, size=8, shuffle=True, seed=0):
    """(epoch, ids, losses) of 100 samples. The loss falls, and that of BAD lies 5 above it."""
    random = np.random.default_rng(seed)
    for epoch in range(epochs):
        order = random.permutation(100) if shuffle else np.arange(100)
        for at in range(0, 100, size):
            ids = order[at : at + size]
            trend = 3 / (1 + epoch + at / 100)
            yield epoch, ids, trend + random.exponential(0.1, len(ids)) + 5 * np.isin(ids, BAD)


def worst(**options):
    return sorted(column(latest().outliers(3, **options), "sample"))


def start(**options):
    return provtrack.start_run(system_interval=None, **options)


@pytest.mark.slow
def test_the_top_ten_hold_most_of_ten_flipped_digit_labels(store):
    for package in ("torch", "sklearn"):
        pytest.importorskip(package)
    from benchmarks.outliers_digits import Setup, found

    own, estimated = np.mean([found(Setup(), seed, store) for seed in range(5)], axis=0)
    assert own >= 8
    assert estimated >= 7


def test_the_score_is_the_mean_of_a_samples_own_losses_plus_their_deviation():
    with start() as run:
        run.log_samples([-(2**63), 5, 2**63 - 1], {"acc": [9, 9, 0], "Loss": [1, -2, 3]}, 0)
        run.log_samples([5, -(2**63), -(2**63)], {"Loss": [-4, 7, 4]}, 1)
    table = latest().outliers()
    assert rows(table, "sample", "score", "mean_loss", "visits") == [
        (-(2**63), pytest.approx(4 + 6**0.5), 4, 3),
        (2**63 - 1, 3, 3, 1),
        (5, -2, -3, 2),
    ]
    assert set(rows(table, "method", "name", "context")) == {("sample-loss", "Loss", None)}
    assert rows(latest().outliers(1, loss="acc"), "sample", "score") == [(-(2**63), 9)]


@pytest.mark.slow
@pytest.mark.parametrize("label", [int, "{}.png".format], ids=["ints", "strings"])
def test_many_files_and_chunks_give_the_answer_of_one(label, monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 4096)
    monkeypatch.setattr(calls, "_CHUNK_ROWS", 1)
    seen = {}
    with start(flush_interval=0) as run:
        for step, (_, numbers, losses) in enumerate(batches()):
            ids = [label(number) for number in numbers]
            run.log_samples(ids, {"error": losses}, step)
            run.log({"mean": losses.mean(), "ids": ids}, step)
            for each, loss in zip(ids, losses, strict=True):
                seen.setdefault(each, []).append(loss)
    assert len(list(run.path.glob("samples/*"))) > 5
    scores = dict(rows(latest().outliers(1000), "sample", "score"))
    assert scores == pytest.approx({each: np.mean(own) + np.std(own) for each, own in seen.items()})
    assert worst(loss="mean") == worst(loss="mean", ids="ids") == sorted(map(label, BAD))


def test_ids_of_both_kinds_come_back_as_strings(monkeypatch):
    monkeypatch.setattr(calls, "_CHUNK_ROWS", 1)
    for step, ids in enumerate([[1, 2], ["a", "b"], [2, 3]]):
        with start(run_id="r", resume="allow") as run:
            run.log_samples(ids, {"loss": [step, 5]}, step)
    scores = dict(rows(latest().outliers(), "sample", "score"))
    assert scores == {"1": 0, "2": 5, "3": 5, "a": 1, "b": 5}


def test_training_is_the_default_context_and_contexts_never_mix():
    with start() as run:
        run.log_samples([1, 2], {"loss": [9, 1], "margin": [1, 2]}, 0, context="validation")
        run.log_samples([1, 2], {"loss": [1, 2]}, 0, context="TRAINING")
        run.log_samples([1], {"loss": [50]}, 0)
    view = latest()
    assert rows(view.outliers(), "sample", "score") == [(2, 2), (1, 1)]
    assert rows(view.outliers(context="validation"), "sample", "score") == [(1, 9), (2, 1)]
    assert column(view.outliers(1, loss="margin"), "context") == ["validation"]


def test_every_rank_counts_and_replayed_steps_do_not():
    for rank in range(2):
        with start(run_id="r", resume="allow", rank=rank, world_size=2) as run:
            run.log_samples([rank], {"loss": [1 + rank]}, 0)
            run.log_samples([9], {"loss": [100]}, 1)
    with start(run_id="r", resume="allow", rank=0, world_size=2) as run:
        run.log_samples([9], {"loss": [3]}, 1)
    assert rows(latest().outliers(), "sample", "score") == [(9, 3), (1, 2), (0, 1)]


def test_a_sample_with_a_non_finite_loss_comes_first_and_spoils_no_other():
    with start() as run:
        run.log_samples([1, 2, 3, 4], {"loss": [5, INF, NAN, 1]}, 0)
        run.log_samples([1, 2, 3, 4], {"loss": [7, 2, NAN, 1]}, 1)
    assert rows(latest().outliers(), "sample", "score", "non_finite", "mean_loss") == [
        (3, INF, 2, None),
        (2, INF, 1, 2),
        (1, 7, 0, 6),
        (4, 1, 0, 1),
    ]


@pytest.mark.parametrize("loss", ["loss", "mean"])
def test_a_run_that_diverged_is_told_of_and_ranked_by_what_came_before(loss):
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches(16)):
            losses *= NAN if step >= 150 else 1
            run.log_samples(ids, {"loss": losses}, step)
            run.log({"mean": losses.mean()}, step)
    with pytest.warns(ProvtrackWarning, match="58 of 208 batches, first at step 150 on rank 0"):
        table = latest().outliers(3, loss=loss)
    assert sorted(column(table, "sample")) == BAD
    assert min(column(table, "non_finite")) >= 4
    assert all(map(math.isfinite, column(table, "score")))


def test_a_sample_that_always_makes_its_batch_nan_is_found_from_batch_loss():
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches(20)):
            run.log_samples(ids, step=step)
            run.log({"loss": NAN if 13 in ids else losses.mean()}, step)
    with pytest.warns(ProvtrackWarning, match="20 of 260 batches"):
        first, *rest = rows(latest().outliers(4), "sample", "score")
    assert first == (13, INF)
    assert sorted(sample for sample, _ in rest) == BAD


def test_a_loss_that_was_never_finite_gives_no_scores():
    with start() as run:
        for step in range(2):
            run.log_samples([step], {"loss": [NAN]}, step)
            run.log({"mean": NAN}, step)
    for loss in ("loss", "mean"):
        with pytest.warns(ProvtrackWarning, match="2 of 2 batches"):
            assert np.isnan(column(latest().outliers(loss=loss), "score")).tolist() == [True] * 2


def in_one_call(run, epoch, step, ids, loss):
    run.log({"Loss": loss, "Indices": ids}, epoch, context="Training")


def in_two_calls(run, epoch, step, ids, loss):
    run.log_metric("Indices", ids.tolist(), epoch)
    run.log_metric("Loss", loss, epoch)


def as_floats_with_no_step(run, epoch, step, ids, loss):
    run.log_metric("Loss", loss, step + 1, context="train")
    run.log_metric("Indices", ids.astype(float))


@pytest.mark.parametrize("log", [in_one_call, in_two_calls, as_floats_with_no_step])
def test_a_samples_excess_is_estimated_from_batch_loss_beside_indices(log):
    with start() as run:
        for step, (epoch, ids, losses) in enumerate(batches(20)):
            log(run, epoch, step, ids, losses.mean())
            run.log({"Loss": 9.0 * (5 in ids), "Indices": ids}, epoch, context="validation")
    table = latest().outliers(4, loss="Loss", ids="Indices")
    assert sorted(column(table, "sample")[:3]) == BAD
    assert column(table, "score") == pytest.approx([5, 5, 5, 0], abs=1)
    assert set(rows(table, "method", "visits", "twins")) == {("batch-loss", 20, 0)}


def test_bare_ids_beside_a_scalar_loss_need_no_options():
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches()):
            run.log_samples(ids, step=step, context="train")
            run.log({"train_loss": losses.mean(), "lr": 0.1}, step, context="train")
    assert worst() == BAD


def test_ids_that_came_with_several_values_count_once_a_batch():
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches()):
            run.log_samples(ids, {"a": ids, "b": ids}, step)
            run.log({"loss": losses.mean()}, step)
    assert sorted(rows(latest().outliers(3, loss="loss"), "sample", "visits")) == [
        (sample, 12) for sample in BAD
    ]


def test_each_rank_is_paired_with_itself_and_has_its_own_trend():
    for rank in range(2):
        with start(run_id="r", resume="allow", rank=rank, world_size=2) as run:
            for epoch, ids, losses in batches(size=8 + rank, seed=rank):
                run.log({"Indices": ids + 100 * rank}, epoch)
                run.log({"Loss": losses.mean() + 50 * rank}, epoch)
    found = column(latest().outliers(6, ids="Indices"), "sample")
    assert sorted(found) == [*BAD, *(100 + sample for sample in BAD)]


@pytest.mark.parametrize("has_steps", [True, False])
def test_a_kill_between_the_two_calls_puts_nothing_out_of_line(has_steps):
    everything = list(batches())
    for part in (everything[:17], everything[13:]):
        with start(run_id="r", resume="allow") as run:
            for epoch, ids, losses in part:
                run.log({"Indices": ids}, epoch if has_steps else None)
                run.log({"Loss": losses.mean()}, epoch if has_steps else None)
            run.log({"Indices": [1000]}, epoch if has_steps else None)
    found = column(latest().outliers(1000, ids="Indices"), "sample")
    assert sorted(found[:3]) == BAD
    assert sorted(found) == list(range(100))


def test_one_loss_covers_all_the_micro_batches_of_its_step():
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches()):
            for half in np.array_split(ids, 2):
                run.log_samples(half, step=step)
            run.log({"loss": losses.mean()}, step)
    assert sorted(rows(latest().outliers(3), "sample", "visits")) == [(each, 12) for each in BAD]


def test_one_spike_does_not_put_its_batch_on_top():
    with start() as run:
        for step, (_, ids, losses) in enumerate(batches()):
            run.log({"loss": 1e300 if step == 60 else losses.mean(), "ids": ids}, step)
    assert worst(ids="ids") == BAD


@pytest.mark.parametrize("options", [{"epochs": 1}, {"shuffle": False}], ids=str)
def test_it_says_when_batches_cannot_tell_samples_apart(options):
    with start() as run:
        for epoch, ids, losses in batches(size=10, **options):
            run.log({"loss": losses.mean(), "ids": ids}, epoch)
    with pytest.warns(ProvtrackWarning, match="cannot tell 10 of these 10 samples"):
        assert column(latest().outliers(ids="ids"), "twins") == [9] * 10


def test_doubtful_pairs_and_ranks_with_no_loss_are_told_of():
    for rank in range(2):
        with start(run_id="r", resume="allow", rank=rank, world_size=2) as run:
            for step, (epoch, ids, losses) in enumerate(batches()):
                run.log_samples(ids, step=epoch)
                run.log({"loss": losses.mean() if rank == 0 and step != 30 else None}, epoch)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        assert worst() == BAD
    uneven, silent = (str(each.message) for each in told)
    assert "Rank 0 logged 13 lists of ids but 12 points of 'loss' at step 2" in uneven
    assert "rank 1, logged ids but no 'loss'" in silent


def log_a_little_of_everything(run):
    run.log_samples([1], {"a": [1], "b": [2]}, 0, context="dev")
    run.log_samples([1], step=0, context="test")
    run.log({"late": 1.0}, 5, context="test")
    run.log({"loss": 1.0, "weights": [0.5], "none": []}, 0)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, "contexts 'dev', 'test'. Choose one with --context"),
        ({"context": "train"}, "contexts with ids are 'dev', 'test'"),
        ({"context": "dev"}, "values 'a', 'b' in the context 'dev'. Choose one with --loss"),
        ({"context": "dev", "loss": "c"}, "no 'c' beside them.*values 'a', 'b'"),
        ({"context": "test"}, "no loss beside them.*metrics 'late'.*log_samples"),
        ({"loss": "late"}, "same step="),
        ({"ids": "Indices"}, "no array 'Indices'.*'none', 'weights'"),
        ({"ids": "weights"}, "not whole"),
        ({"ids": "none"}, "they are empty"),
        ({"top": 0}, "1 or more"),
        ({"top": "3"}, "must be an integer"),
        ({"loss": 3}, "must be a string"),
    ],
    ids=str,
)
def test_a_question_that_does_not_fit_is_told_what_the_run_has(options, told):
    with start() as run:
        log_a_little_of_everything(run)
    with pytest.raises(ProvtrackError, match=told):
        latest().outliers(**options)


def test_a_run_with_no_samples_is_told_which_call_to_add():
    with start() as run:
        run.log({"loss": 1.0})
        run.flush()
        with pytest.raises(ProvtrackError, match=r"Add run\.log_samples\(ids, .* to the loop\.$"):
            latest().outliers()
        run.log({"Indices": [1, 2]})
    with pytest.raises(ProvtrackError, match=r"'Indices' holds each batch's ids, pass it as --ids"):
        latest().outliers()
