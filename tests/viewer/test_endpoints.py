"""What the server's answers keep up with, and tell apart."""

import os

import pytest

import provtrack
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.source import StoreSource
from tests.viewer import stores


@pytest.fixture
def ask(store):
    store.mkdir()
    source = StoreSource(provtrack.open_store(store))
    return lambda question, **given: call_endpoint(source, question, given)


def test_a_new_page_sees_what_a_run_logged_while_none_was_open(store, ask):
    with stores.start(store, "a", flush_interval=0) as run:
        run.log({"stdout": "first"}, context="console")
        assert len(ask("log", run="a")["lines"]) == 1
        run.log({"stdout": "last"}, context="console")
    assert ask("runs")["columns"]["status"] == ["finished"]
    assert [text for _, _, text in ask("log", run="a")["lines"]] == ["first", "last"]


def test_a_run_that_was_listed_before_its_first_event_is_listed_again(store, ask):
    with stores.start(store, "a") as run:
        (events,) = (run.path / "events").iterdir()
    written = events.read_bytes()
    os.truncate(events, 0)
    stamp = ask("runs")["stamp"]
    assert ask("pulse", runs=[])["store"] == stamp
    events.write_bytes(written)
    assert ask("pulse", runs=[])["store"] != stamp


def test_a_directory_that_no_run_saved_is_one_that_cannot_be_fetched(store, tmp_path, ask):
    (folder := tmp_path / "images").mkdir()
    (folder / "0.png").write_text("zero")
    with stores.start(store, "a") as run:
        run.use_artifact(folder)
    (row,) = ask("artifacts", run="a")
    assert (row["kind"], row["stored"]) == ("directory", False)
    assert ask("stored_inputs", run="a") == []
    assert [node.get("kind") for node in ask("lineage", run="a")["nodes"]] == [None, "directory"]


def test_a_sample_whose_id_only_looks_like_a_number_is_itself(store, ask):
    ids = ["7", "007", "-0", "0", "9" * 30]
    with stores.start(store, "a") as run:
        run.log_samples(ids, {"loss": [0, 1, 2, 3, 4]}, step=0)
    assert [ask("visits", run="a", sample=each)["y"] for each in ids] == [[0], [1], [2], [3], [4]]


def test_the_overview_and_show_blame_the_same_rank_first(store, ask, cli):
    errors = [RuntimeError("Connection reset by peer")] * 2 + [ValueError("bad batch")]
    for rank, error in enumerate(errors):
        with pytest.raises(type(error)), stores.start(store, "a", rank=rank, world_size=3):
            raise error
    groups = [failure["ranks"] for failure in ask("run", run="a")["attempts"][0]["failures"]]
    assert groups == [[2], [0, 1]]
    assert [rank["rank"] for rank in cli("show", "--json").json["failures"]] == [2, 0, 1]
