import io
import sys

import pytest

import provtrack


@pytest.fixture
def ids():
    for run_id in ("first-run", "second-run"):
        provtrack.start_run(f"the {run_id}", run_id=run_id, system_interval=None).end()
    return lambda: sorted(view.id for view in provtrack.open_store().runs())


@pytest.mark.parametrize("guess", ["sec", "the second-run", "latest"])
def test_with_no_terminal_only_whole_ids_are_removed_unasked(cli, ids, guess):
    refusal = cli("rm", "first-run", guess).refusal
    assert f"{guess!r} is not a whole id" in refusal
    assert "second-run (the second-run), give whole ids or pass --yes" in refusal
    assert ids() == ["first-run", "second-run"]
    assert (cli("rm", guess, "--yes").status, ids()) == (0, ["first-run"])
    assert (cli("rm", "first-run").status, ids()) == (0, [])


@pytest.mark.parametrize(("answer", "left"), [("y\n", 1), ("\n", 2)])
def test_a_terminal_is_asked_first(cli, ids, monkeypatch, answer, left):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert "Remove second-run (the second-run) for good?" in cli("rm", "sec").err
    assert len(ids()) == left
