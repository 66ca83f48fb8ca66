"""`Store.import_logs`, and the registry of formats."""

import base64
import json
from pathlib import Path

import pytest

import provtrack
from provtrack._api import importing
from provtrack._importers import FORMATS
from provtrack._importers.search import FileFormat
from provtrack._importers.table import Row, Table
from tests.importers.looks import points
from tests.support import column

# torch's SummaryWriter wrote this: two scalars, a text and hparams.
EVENT_FILE = base64.b64decode(
    "SAAAAAAAAAD+kkidCX7MrMvFzNpBGg1icmFpbi5FdmVudDoyUi4KLHRlbnNvcmJvYXJkLnN1bW1hcnkud3JpdGVyLmV2"
    "ZW50X2ZpbGVfd3JpdGVy1q4WABoAAAAAAAAAEpvYLQkAAABA/FTZQRABKg0KCwoEbG9zcxUAAAA/jbAuOSwAAAAAAAAA"
    "9K7MRQkAAEBA/FTZQRACKh8KHQoEbG9zc0IICAEqBAAAgD5KCwoJCgdzY2FsYXJzwdJ4dz0AAAAAAAAAYEnx7AkAAEBA"
    "/FTZQRACKjAKLgoRbm90ZS90ZXh0X3N1bW1hcnlCDwgHEgQSAggBQgVjYWbDqUoICgYKBHRleHRdrm/PbwAAAAAAAABs"
    "MYHeCQAAQED8VNlBKmQKYgocX2hwYXJhbXNfL3Nlc3Npb25fc3RhcnRfaW5mb0IGCAESAhIASjoKOAoHaHBhcmFtcxIt"
    "GisKDwoCbHISCRGamZmZmZm5PwoMCgNuZXQSBRoDbWxwIgF0KQAAAED8VNlBNa3UwQ=="
)


@pytest.fixture
def logs():
    Path("logs/tb").mkdir(parents=True)
    Path("logs/tb/events.out.tfevents.1700000000.host.1.0").write_bytes(EVENT_FILE)
    Path("logs/a.csv").write_bytes(b"step,loss,time\n1,0.5,1700000000\n")
    Path("logs/b.jsonl").write_bytes(b'{"step": 1, "loss": 2, "time": 1700000000}\n')
    return Path("logs")


def test_python_gets_each_outcome_and_warning_with_nothing_printed(logs, capfd):
    (logs / "bad.csv").write_text("step,a,a\n1,2,3\n")
    (logs / "data.csv").write_text("width,height\n1,2\n")
    store = provtrack.open_store(create=True)
    with pytest.warns(provtrack.ProvtrackWarning, match="data.csv: Passed over"):
        result = store.import_logs(logs)
    assert (result.ok, repr(result)) == (False, "<ImportResult 4 runs: 3 added, 1 failed>")
    assert ["Two columns" in run.error for run in result.failed] == [True]
    assert list(result.passed_over) == [str((logs / "data.csv").absolute())]
    again = store.import_logs("logs/a.csv", logs / "tb")
    assert (again.ok, [run.outcome for run in again.runs]) == (True, ["unchanged"] * 2)
    assert capfd.readouterr() == ("", "")


def test_python_refuses_what_is_no_path_of_a_log(logs):
    store = provtrack.open_store(create=True)
    Path("empty").mkdir()
    for paths, error, message in (
        ([], ValueError, "No path was given"),
        ([["logs"]], TypeError, "as its own argument"),
        ([3], TypeError, "Expected the path"),
        ([logs, Path("nope")], LookupError, "There is no file or directory 'nope'"),
        ([Path("empty")], LookupError, "no TensorBoard, MLflow, .* logs in empty"),
    ):
        with pytest.raises(error, match=message):
            store.import_logs(*paths)
    assert store.runs() == []


def test_logs_get_the_ids_that_the_first_release_gave_them(logs):
    result = provtrack.open_store(create=True).import_logs(logs)
    assert [run.id for run in result.runs] == [
        "csv-668f752f453f",
        "jsonl-c404af2d67e3",
        "tensorboard-9719c6ba335a",
    ]


def test_an_event_file_is_read_with_protobuf_alone(logs, imported):
    view = imported(logs / "tb")
    assert points(view) == [(1, 0.5), (2, 0.25)]
    assert (column(view.texts()), view.params) == (["café"], {"lr": 0.1, "net": "mlp"})


def test_one_row_gives_a_format_its_detection_help_and_messages(monkeypatch, cli, imported):
    def read(path, batch):
        history = json.loads(path.read_bytes())["rows"]
        Table(path, batch).read(Row(number, cells) for number, cells in enumerate(history, 1))

    row = FileFormat("mine", "Mine", ("state.json",), lambda path: True, read)
    monkeypatch.setattr(importing, "FORMATS", (*FORMATS, row))
    Path("out").mkdir()
    assert "or Mine logs" in " ".join(cli("import", "--help").out.split())
    assert "or Mine logs" in cli("import", "out").refusal
    history = [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}]
    for length in (1, 2):
        Path("out/state.json").write_text(json.dumps({"rows": history[:length]}))
        view = imported("out")
    assert (view.id.partition("-")[0], points(view)) == ("mine", [(1, 2), (2, 1)])
    assert len(provtrack.open_store().runs()) == 1
