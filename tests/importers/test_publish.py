import getpass
import hashlib
import json
import signal
import socket
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from provtrack._format.paths import RunPaths
from provtrack._importers import draft
from provtrack._storage.catalog.lookup import cached_summary
from tests.importers.looks import outcomes
from tests.support import column, only_run, run_script


def write_log(n_rows):
    lines = (f"{n},{n / 8},{1_700_000_000 + n}\n" for n in range(n_rows))
    Path("log.csv").write_text("step,loss,timestamp\n" + "".join(lines))
    return "log.csv"


def test_an_imported_run_is_an_ordinary_one_that_names_its_source(imported, monkeypatch, capsys):
    monkeypatch.setattr(draft, "_MAX_HELD_BYTES", 2000)
    view = imported(write_log(50))
    assert len(list(view.path.glob("metrics/*"))) > 2
    assert column(view.metrics(), "step") == list(range(50))
    summary = cached_summary(RunPaths(view.path))
    assert (summary.series[0].count, summary.duration_s) == (50, 49)
    assert (summary.started.timestamp(), view.describe()["damage"]) == (1_700_000_000, [])
    digest = hashlib.sha256(Path("log.csv").read_bytes()).hexdigest()
    assert column(view.artifacts(), "sha256") == [digest]
    assert main(["validate", str(view.path / "provenance.json")]) == 0
    assert main(["impact", "log.csv", "--json"]) == 0
    assert view.id in capsys.readouterr().out


def test_it_claims_nothing_of_this_machine(imported):
    view = imported(write_log(1))
    (file,) = view.path.glob("events/*")
    events = list(map(json.loads, file.read_text().splitlines()))
    assert [event["type"] for event in events] == ["start", "artifact", "compacted", "end"]
    assert not {socket.gethostname(), getpass.getuser()} & set(map(str, events[0].values()))
    assert (events[0]["command"], events[0]["cwd"], view.system().num_rows) == ([], None, 0)


def test_an_update_keeps_tags_and_doubles_nothing_even_in_a_mirror(imported):
    view = imported(write_log(2))
    assert main(["tag", view.id, "keep"]) == main(["sync", "mirror"]) == 0
    assert imported(write_log(3)) == view
    assert main(["sync", "mirror"]) == 0
    for each in (only_run(), only_run("mirror")):
        assert (each.tags, column(each.metrics(), "step")) == (["keep"], [0, 1, 2])
    assert main(["import", write_log(4), "--store", "mirror"]) == 0
    assert only_run("mirror").metrics(history="all").num_rows == 4


def test_a_run_that_was_resumed_is_not_replaced(imported, bring):
    view = imported(write_log(2))
    with provtrack.start_run(view.experiment, run_id=view.id, resume="allow") as run:
        run.log({"loss": 9}, step=9)
    assert "resumed" in bring(write_log(3), status=2)
    assert column(view.metrics(), "step") == [0, 1, 9]


KILLED_AT_A_RENAME = """
    import os, signal, sys
    from provtrack._cli import main

    left = int(sys.argv[1])

    def watch(event, arguments):
        global left
        if event == "os.rename" and os.path.isdir(arguments[0]) and (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    main(["import", "log.csv"])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("is_update", "rename"), [(False, 2), (True, 2), (True, 3)])
def test_a_killed_import_shows_nothing_half_made_and_the_next_completes_it(
    imported, bring, store, is_update, rename
):
    if is_update:
        assert main(["tag", imported(write_log(2)).id, "keep"]) == 0
    write_log(5)
    run_script(KILLED_AT_A_RENAME, rename, launcher=[sys.executable], code=-signal.SIGKILL)
    assert [view.metrics().num_rows for view in provtrack.open_store().runs()] in ([], [2])
    assert outcomes(bring("log.csv")) == ["updated" if is_update else "added"]
    view = only_run()
    assert (view.metrics().num_rows, view.tags) == (5, ["keep"] * is_update)
    assert list((store / "runs").iterdir()) == [view.path]


def test_a_path_with_no_logs_is_refused_and_makes_no_store(bring, store):
    Path("data").mkdir()
    Path("data/iris.csv").write_text("length,width\n1,2\n")
    assert "iris.csv" in bring("data", status=2)
    assert "There is no file" in bring("absent", status=2)
    assert not store.exists()
