import sys

import pytest

import provtrack
from provtrack._api.run_labels import run_labels


@pytest.fixture
def record(monkeypatch):
    def record(arguments="", *, launcher="python", name=None, **params):
        command = [*launcher.split(), "train.py", *arguments.split()]
        monkeypatch.setattr(sys, "orig_argv", command)
        with provtrack.start_run("train", name=name, params=params, system_interval=None) as run:
            return run.id

    return record


def labels():
    return list(run_labels(provtrack.open_store()).values())[::-1]


def test_unnamed_runs_are_labelled_by_what_is_unusual_in_them(record):
    record(lr=0.1, depth=3, out="/tmp/a")
    record(lr=0.2, depth=3, out="/tmp/b")
    record(lr=0.1, depth=4, out="/tmp/c")
    record(lr=0.3, depth=3, name="mine")
    assert labels() == ["train", "train[lr=0.2]", "train[depth=4]", "mine"]


def test_each_run_of_a_grid_has_its_own_label(record):
    for lr in (1, 2):
        for seed in (0, 1):
            record(lr=lr, seed=seed)
    assert labels() == [f"train[lr={lr},seed={seed}]" for lr in (1, 2) for seed in (0, 1)]


def test_what_was_typed_comes_before_what_followed_from_it(record):
    record("config/gpt2.py", layers=12, batch_size=64)
    record("config/char.py", layers=6, batch_size=64)
    record("config/char.py --batch-size 8", launcher="python -u", layers=5, batch_size=8)
    assert labels() == ["train[gpt2.py]", "train", "train[batch_size=8]"]


def test_arguments_tell_apart_runs_with_no_params(record):
    for arguments in ("--lr 0.1", "--lr=0.2", "+lr=-3", "--amp"):
        record(arguments)
    assert labels() == ["train[lr=0.1]", "train[lr=0.2]", "train[lr=-3]", "train[amp]"]


def test_runs_that_are_alike_are_numbered_and_a_lone_run_keeps_its_name(record):
    record(lr=1)
    assert labels() == ["train"]
    record()
    assert labels() == ["train[#1]", "train[#2]"]


def test_a_label_is_only_shown(record, cli, terminal):
    first, second = record(lr=1), record(lr=2)
    assert [row[1] for row in cli("runs").rows[1:]] == ["train[lr=2]", "train[lr=1]"]
    assert terminal(80, "runs", "--where", "lr = 1").rows[1][:2] == [first, "train[lr=1]"]
    (row,) = cli("runs", "--json", "--limit", "1").json
    assert (row["name"], row["label"]) == ("train", "train[lr=2]")
    assert [view.id for view in provtrack.open_store().runs("name = 'train'")] == [second, first]
