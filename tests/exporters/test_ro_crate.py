import hashlib
import io
import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from prov.model import ProvDocument

from provtrack._exporters import EXPORTERS
from provtrack._exporters.prov_formats import merged_document
from provtrack._format.text import unescape
from tests.exporters.runs import (
    NAMES,
    NOT_UTF8,
    awkward,
    export,
    pipeline,
    records,
    start,
    view_of,
    write,
)
from tests.support import ROOT

VALIDATOR = Path(os.environ.get("CRATE_TOOLS", ROOT / ".venv-crate")) / "bin/python"


def crate(name, *views):
    EXPORTERS["ro-crate"].write_directory(records(views), Path(name))
    graph = json.loads(Path(name, "ro-crate-metadata.json").read_bytes())["@graph"]
    return {entity["@id"]: entity for entity in graph}


def failed():
    with pytest.raises(ZeroDivisionError), start("failed") as run:  # noqa: PT012
        run.log_dataset("s3://bucket/data")
        run.log_artifact(write("big.pt", "elsewhere"), copy=False)
        raise ZeroDivisionError("oops")
    return view_of("failed")


@pytest.mark.slow
def test_a_crate_holds_the_artifacts_and_links_runs_through_them():
    views = pipeline()
    entities = crate("out", *views)
    hashed = [e for e in entities.values() if e["@type"] == "File" and "sha256" in e]
    assert len(hashed) == 10
    for file in hashed:
        assert hashlib.sha256(Path("out", file["@id"]).read_bytes()).hexdigest() == file["sha256"]
    assert entities["#run-tune"]["object"][0] in entities["#run-pretrain"]["result"]
    data = entities["#run-prepare"]["result"][0]["@id"]
    assert Path("out", data, "test.csv").read_text() == "test"
    assert ProvDocument.deserialize("out/provenance.json") == merged_document(records(views))
    assert Path("out/metrics.parquet").read_bytes() == export("parquet", *views)


def test_names_survive_as_data_and_never_choose_a_path():
    view = awkward()
    files = {unescape(e["name"]): e["@id"] for e in crate("out", view).values() if "sha256" in e}
    archive = zipfile.ZipFile(io.BytesIO(export("ro-crate", view)))
    for name in NAMES:
        assert Path(files[name]).parts[0] == "artifacts"
        assert len(Path(files[name]).parts) == 3
        assert Path("out", files[name]).read_text() == ascii(name)
        assert archive.read(files[name]).decode() == ascii(name)
    assert os.listdir(Path("out", files["folder"])) == [NOT_UTF8]
    assert archive.read(files["folder"] + "caf␛dce9") == b"member"


def test_a_failure_is_told_and_a_reference_is_only_described():
    entities = crate("out", failed())
    action = entities["#run-failed"]
    assert action["actionStatus"] == "http://schema.org/FailedActionStatus"
    assert action["error"] == "ZeroDivisionError: oops"
    assert "not included" in entities[action["result"][0]["@id"]]["description"]
    assert not Path("out/artifacts").exists()


@pytest.mark.slow
@pytest.mark.skipif(not VALIDATOR.exists(), reason="needs roc-validator: run `make test-slow`")
def test_roc_validator_passes_each_kind_of_crate_offline_and_fails_a_broken_one():
    crate("lineage", *pipeline())
    crate("failed", failed())
    Path("odd.zip").write_bytes(export("ro-crate", awkward()))
    crate("broken", view_of("tune"))
    metadata = Path("broken/ro-crate-metadata.json")
    metadata.write_text(metadata.read_text().replace('"instrument"', '"about"'))

    check = [VALIDATOR, Path(__file__).with_name("check_crate.py"), "REQUIRED"]
    subprocess.run([*check, "lineage", "failed", "odd.zip", "broken"], check=True)
    findings = json.loads(Path("findings.json").read_bytes())
    broken = findings.pop("broken")
    assert not broken["passed"]
    assert "instrument" in broken["issues"][0]
    for found in findings.values():
        assert found.pop("executed") > 0
        assert found == {"passed": True, "issues": [], "skipped": [], "connections": []}
