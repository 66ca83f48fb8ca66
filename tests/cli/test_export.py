import errno
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from prov.model import ProvDocument

import provtrack
from provtrack._exporters import EXPORTERS
from tests.exporters.runs import pipeline, start


@pytest.fixture
def view(store):
    with provtrack.start_run(params={"lr": 0.1}) as run:
        run.log({"loss": 1.0})
    return provtrack.open_store().run(run.id)


def test_the_export_is_the_graph_of_the_run(cli, view):
    result = cli("export", "latest")
    assert ProvDocument.deserialize(content=result.out, format="json") == view.prov()
    assert cli("export", view.id, "--format", "prov-json", "-o", "out.json").status == 0
    assert json.loads(Path("out.json").read_bytes()) == result.json


def test_a_failed_export_leaves_the_old_file_and_nothing_else(cli, view, monkeypatch):
    def fill_the_disk(records, file):
        file.write(b"{")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("provtrack._exporters.prov_formats.write_json", fill_the_disk)
    Path("out").mkdir()
    Path("out/old.json").write_text("old")
    assert "No space" in cli("export", "-o", "out/old.json").refusal
    assert [(file.name, file.read_text()) for file in Path("out").iterdir()] == [
        ("old.json", "old")
    ]


@pytest.mark.slow
def test_dev_stdout_adds_to_the_file_that_the_shell_opened(view):
    Path("log").write_text("first\n")
    with open("log", "a") as log:
        command = [sys.executable, "-m", "provtrack", "export", "-o", "/dev/stdout"]
        subprocess.run(command, stdout=log, check=True)
    first, document = Path("log").read_text().split("\n", 1)
    assert first == "first"
    assert "activity" in json.loads(document)


def test_an_unusable_path_is_refused(cli, view):
    assert "create the directory" in cli("export", "-o", "missing/out.json").refusal
    assert "names a directory" in cli("export", "-o", ".").refusal


@pytest.mark.parametrize(
    ("path", "start"),
    [
        ("a.json", b'{\n "prefix"'),
        ("a.provn", b"document"),
        ("a.xml", b"<?xml"),
        ("a.TTL", b"@prefix"),
        ("a.jsonld", b'{\n "@context"'),
        ("a.dot", b"digraph"),
        ("a.svg", b"<svg"),
        ("a.zip", b"PK"),
        ("a.md", b"# Model card"),
        ("a.csv", b"run_id,"),
        ("a.parquet", b"PAR1"),
        ("a.unknown", b'{\n "prefix"'),
    ],
)
def test_the_extension_chooses_the_format(cli, view, path, start):
    assert cli("export", "-o", path).status == 0
    assert Path(path).read_bytes().startswith(start)


def test_a_named_format_wins_over_the_extension(cli, view):
    assert cli("export", "--format", "csv", "-o", "a.json").status == 0
    assert Path("a.json").read_text().startswith("run_id,")


def test_a_run_that_is_still_going_exports_in_every_format(cli):
    with start("live"):
        statuses = {name: cli("export", "--format", name, "-o", name).status for name in EXPORTERS}
    assert statuses == dict.fromkeys(EXPORTERS, 0)


@pytest.mark.slow
def test_lineage_adds_the_runs_upstream_and_no_others(cli):
    def run_ids(*arguments):
        activities = cli("export", *arguments).json["activity"].values()
        return sorted(each["pt:runId"] for each in activities if "pt:experiment" in each)

    pipeline()
    start("unrelated").end()
    assert run_ids("tune") == ["tune"]
    assert run_ids("tune", "--lineage") == ["prepare", "pretrain", "tune"]
    assert run_ids("pretrain", "--lineage") == ["prepare", "pretrain"]


@pytest.mark.parametrize("name", ["parquet", "ro-crate"])
def test_what_is_not_text_needs_a_path_and_never_reaches_a_terminal(cli, view, name):
    assert "needs -o" in cli("export", "--format", name).refusal
    reader, terminal = os.openpty()
    refusal = cli("export", "--format", name, "-o", os.ttyname(terminal)).refusal
    os.close(terminal)
    os.close(reader)
    assert "garble the terminal" in refusal


@pytest.mark.slow
def test_a_crate_and_a_table_can_be_piped(view):
    command = [sys.executable, "-m", "provtrack", "export", "-o", "-", "--format"]
    Path("a.zip").write_bytes(subprocess.check_output([*command, "ro-crate"]))
    assert zipfile.ZipFile("a.zip").read("metrics.parquet") == subprocess.check_output(
        [*command, "parquet"]
    )


def test_a_crate_fills_only_a_new_or_empty_directory(cli, view):
    Path("empty").mkdir()
    for path in ("new/", "empty"):
        assert cli("export", "--format", "ro-crate", "-o", path).status == 0
    assert sorted(os.listdir("new")) == sorted(os.listdir("empty"))
    Path("new/README.md").write_text("mine")
    for path in ("new", "new/README.md"):
        assert "in the way" in cli("export", "--format", "ro-crate", "-o", path).refusal
    assert Path("new/README.md").read_text() == "mine"


def test_a_damaged_artifact_stops_a_crate_and_leaves_nothing(cli):
    Path("model.pt").write_text("weights")
    with start("r") as run:
        run.log_artifact("model.pt")
    stored = provtrack.open_store().run("r").artifact_path("model.pt")
    stored.chmod(0o644)
    stored.write_text("damaged")
    Path("out").mkdir()
    assert "digest" in cli("export", "--format", "ro-crate", "-o", "out/crate").refusal
    assert os.listdir("out") == []


def test_python_exports_to_a_path_or_a_string(cli):
    tune = pipeline()[0]
    tune.export(Path("all.json"), lineage=True)
    assert Path("all.json").read_text() == cli("export", "tune", "--lineage").out
    tune.export("crate", format="ro-crate")
    assert provtrack.validate("crate/provenance.json").ok


@pytest.mark.parametrize(
    ("path", "format", "error", "reason"),
    [
        ("a.json", "yaml", provtrack.BadValueError, "no format 'yaml'. Use one of prov-json"),
        ("a.png", None, provtrack.BadValueError, "pictures are SVG"),
        (".", None, provtrack.BadValueError, "names a directory"),
        ("missing/a.json", None, provtrack.MissingFileError, "create the directory"),
        (None, None, provtrack.BadTypeError, "Pass a path"),
    ],
)
def test_python_is_refused_in_words_that_name_no_flag(view, path, format, error, reason):
    with pytest.raises(error, match=reason) as caught:
        view.export(path, format=format)
    assert " -o" not in str(caught.value)
