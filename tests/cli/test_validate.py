import io
import json
import sys
from pathlib import Path

import pytest

import provtrack

CYCLE = """\
<prov:document xmlns:prov="http://www.w3.org/ns/prov#" xmlns:ex="urn:ex:">
<prov:bundleContent prov:id="ex:b">
  <prov:entity prov:id="ex:x"/>
  <prov:wasDerivedFrom>
    <prov:generatedEntity prov:ref="ex:x"/><prov:usedEntity prov:ref="ex:x"/>
  </prov:wasDerivedFrom>
</prov:bundleContent>
</prov:document>
"""


def test_a_runs_own_file_is_valid(cli):
    with provtrack.start_run(system_interval=None) as run:
        run.log({"loss": 1.0})
    path = run.path / "provenance.json"
    result = cli("validate", path)
    assert (result.status, result.err) == (0, "")
    assert "is valid PROV" in result.out
    assert cli("validate", path, "--json").json["valid"] is True


def test_an_invalid_document_exits_1_naming_the_constraint_and_the_records(cli):
    Path("cycle.xml").write_text(CYCLE)
    result = cli("validate", "cycle.xml")
    assert result.status == 1
    assert "Constraint 42 (derivation-generation-generation-ordering), in bundle ex:b" in result.out
    assert "wasDerivedFrom(ex:x, ex:x)  (line 4)" in result.out


def test_standard_input_is_checked_and_reported_as_json(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CYCLE.encode())))
    result = cli("validate", "-", "--json")
    report = json.loads(result.out)
    assert (result.status, report["valid"], report["records"], report["bundles"]) == (
        1,
        False,
        2,
        1,
    )
    (violation,) = report["violations"]
    assert (violation["constraint"], violation["bundle"]) == (42, "ex:b")
    assert violation["records"] == [{"text": "wasDerivedFrom(ex:x, ex:x)", "line": 4}]


def test_many_problems_are_cut_short_except_in_json(cli):
    names = {f"urn:{n}": {} for n in range(25)}
    Path("many.json").write_text(json.dumps({"entity": names, "activity": names}))
    assert "and 5 more" in cli("validate", "many.json").out
    assert len(json.loads(cli("validate", "many.json", "--json").out)["violations"]) == 25


def test_unreadable_input_exits_2_with_one_line(cli):
    Path("cut.json").write_text('{"entity": ')
    assert "cut.json as PROV-JSON: line 1" in cli("validate", "cut.json").refusal
    assert "no file absent.json" in cli("validate", "absent.json").refusal
    assert "directory" in cli("validate", ".").refusal


def test_python_validates_a_binary_stream_and_refuses_a_text_one():
    result = provtrack.validate(io.BytesIO(CYCLE.encode()))
    (violation,) = result.violations
    assert (result.ok, violation.constraint, violation.records[0].line) == (False, 42, 4)
    with pytest.raises(provtrack.BadTypeError, match="binary stream"):
        provtrack.validate(io.StringIO(CYCLE))
