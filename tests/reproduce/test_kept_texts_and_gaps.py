"""`reproduce` has the texts that were kept, and says what the record lacks."""

import json
import os

import pytest

from tests.autolog.tracked import tracked
from tests.reproduce.test_reproduce import snapshot, write
from tests.support import latest

pytestmark = pytest.mark.slow
KEY = "k3y-0f-the-lab-91x"


def origins(plan):
    return {item.name: item.origin for item in plan.inputs}


def test_an_edited_or_deleted_config_comes_from_the_store_with_its_secret_if_that_is_known(
    project, reproduce, monkeypatch, cli
):
    write("exp.json", json.dumps({"lr": 0.5, "api_key": KEY}, indent=1))
    write("plain.txt", "3")
    tracked("""
        import json
        config = json.load(open("exp.json"))
        value = config["lr"] * len(config["api_key"]) * int(open("plain.txt").read())
        open("result.txt", "w").write(str(value))
    """)
    first = latest()
    write("exp.json", json.dumps({"lr": 0.9, "api_key": KEY}, indent=1))
    os.remove("plain.txt")
    before = snapshot(project)
    assert origins(first.reproduce().plan) == {"exp.json": "store", "plain.txt": "store"}
    reproduce(run=first.id)
    assert snapshot(project) == before

    os.remove("exp.json")
    assert origins(first.reproduce().plan)["exp.json"] == "redacted"
    assert "text of exp.json is redacted" in cli("reproduce", first.id).out
    causes = reproduce(run=first.id, result="different")["causes"]
    assert "exp.json had [REDACTED] in place of its secrets." in causes

    monkeypatch.setenv("LAB", KEY)
    assert origins(first.reproduce(secrets=["LAB"]).plan)["exp.json"] == "store"


def test_each_gap_is_named_where_it_bears_on_the_answer(cli, monkeypatch):
    tracked("""
        import os, provtrack
        from provtrack._autolog.patching import report_gap

        run = provtrack.start_run()
        run.log_dataset("https://example.org/rows.csv")
        run.log({"rows": int(os.environ.get("ROWS", 1))})
        report_gap("limit_reached", "Some saves were missed.", ["outputs"])
        report_gap("limit_reached", "Some lines were missed.", ["console"])
    """)
    first = latest()
    monkeypatch.setenv("ROWS", "2")
    plan, verdict = cli("reproduce", first.id, "--execute").out.split("Verdict: different")
    assert "rows.csv' is known only by its address" in plan
    assert "Some saves" not in plan
    assert verdict.count("Some saves were missed.") == 1
    assert "The record has a gap: The data set 'rows.csv'" in verdict
    assert "Some lines" not in plan + verdict
    (gap,) = cli("reproduce", first.id, "--json").json["plan"]["gaps"]
    assert (gap["kind"], gap["affects"]) == ("described_only", ["inputs"])
