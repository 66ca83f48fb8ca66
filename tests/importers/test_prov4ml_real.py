"""Imports what the real yprov4ml wrote. integrations/test_prov4ml_programs.py generates more."""

import json
import shutil
import time
from pathlib import Path

import pytest

import provtrack
from tests.importers.looks import notices, outcomes, points
from tests.integrations.real_prov4ml import VERSIONS, raised, run_real, start
from tests.integrations.training import ancestry
from tests.support import column, rows

pytestmark = pytest.mark.slow
TRAINING = {1: "p.Context.TRAINING", 2: "p.Context.TRAINING", 3: "'Training'"}


def write(version, *statements, **options):
    program = [start(version, **options), f"C = {TRAINING[version]}", *statements]
    assert raised(program, run_real(version, program, ".") or [["killed", ""]] * len(program)) == []


def files(view):
    return [
        row for row in rows(view.artifacts(), "name", "role", "stored", "kind") if row[3] != "log"
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_has_its_own_times_and_its_params_can_be_filtered(version, imported):
    before = time.time()
    write(version, "p.log_param('lr', 0.02)", "time.sleep(0.2)", "p.end_run()")
    took = time.time() - before
    view = imported("prov")
    assert 0.2 <= view.describe()["duration_s"] <= took
    assert (view.params, notices(view)) == ({"lr": 0.02}, "")
    assert [each.id for each in provtrack.open_store().runs(where="lr>0.01")] == [view.id]


@pytest.mark.parametrize("version", [2, 3])
def test_lineage_leads_from_a_runs_input_to_the_run_that_made_it(version, bring):
    made = "Path('data.txt').write_text('x')", "p.log_artifact('data.txt', 'data.txt', C)"
    write(version, *made, "p.end_run()")
    used = "p.log_artifact('data.txt', 'data.txt', C, is_input=True)"
    write(version, used, "p.save_model_version('net', model, C)", "p.end_run()")
    shutil.move("prov", "moved")
    first, second = (each["id"] for each in bring("moved"))
    assert first in ancestry(second)[0]
    store = provtrack.open_store()
    assert ("data.txt", "output", True, "file") in files(store.run(first))
    assert ("data.txt", "input", True, "file") in files(store.run(second))


@pytest.mark.parametrize("version", [2, 3])
def test_a_file_whose_copy_was_overwritten_or_never_made_has_no_content(version, imported):
    log = "p.log_artifact('f.txt', 'f.txt', C, is_input={})"
    write(
        version,
        *("Path('f.txt').write_text('old')", log.format(True)),
        *("Path('f.txt').write_text('new')", log.format(False)),
        "p.log_artifact('elsewhere', 'f.txt', C, log_copy_in_prov_directory=False)",
        "p.end_run()",
    )
    view = imported("prov")
    assert files(view)[:3] == [
        ("f.txt", "input", False, "file"),
        ("f.txt", "output", True, "file"),
        ("elsewhere", "output", False, "file"),
    ]
    assert view.artifact_path("f.txt").read_text() == "new"


def test_a_document_cannot_make_the_import_read_a_file_outside_its_folder(imported):
    write(3, "Path('f.txt').touch()", "p.log_artifact('f', 'f.txt')", "p.end_run()")
    (document,) = Path("prov").glob("*/*.json")
    text = document.read_text().replace("artifacts_GR0/f.txt", "artifacts_GR0/../../../f.txt")
    document.write_text(text)
    assert files(imported("prov"))[0] == ("f.txt", "output", False, "file")


@pytest.mark.parametrize("version", [2, 3])
def test_a_killed_runs_files_are_kept_but_not_called_its_outputs(version, imported):
    log = "p.log_model('base', model, C, is_input=True)", "p.log_metric('x', 1, C)"
    write(version, *log, "kill()", every=1)
    view = imported("prov")
    assert ("imported/base.pt", "input", True) in rows(view.artifacts(), "name", "role", "stored")
    assert (files(view), "tells inputs from outputs" in notices(view)) == ([], True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_that_was_killed_after_a_snapshot_did_not_end(version, imported):
    snapshot = "p.log_param('a', 1)", "p.log_provenance_documents()", "time.sleep(0.02)"
    write(version, *snapshot, "p.log_metric('x', 1, C)", "kill()", every=1)
    view = imported("prov")
    assert (view.status, view.params, points(view)) == ("interrupted", {"a": 1}, [(0, 1)])


def test_a_rank_that_was_killed_leaves_the_run_interrupted(imported):
    for rank, end in enumerate(["p.end_run()", "kill()"]):
        more = f", rank={rank}, collect_all_processes=True, use_run_id='first'"
        write(3, f"p.log_metric('x', {rank})", end, every=1, more=more)
    view = imported("prov")
    assert rows(view.metrics(), "rank", "name", "context") == [(0, "x", None), (1, "x", None)]
    assert (view.status, "Rank 1" in notices(view)) == ("interrupted", True)


@pytest.mark.parametrize("version", [2, 3])
def test_with_zarr_a_key_may_have_a_slash(version, imported):
    write(version, "p.log_metric('a/b/loss', 1, C)", "p.end_run()", file_type="zarr")
    assert points(imported("prov"), "a/b/loss", context="train") == [(0, 1)]


def test_a_damaged_series_costs_no_other(imported):
    write(3, "[p.log_metric(key, 1, C) for key in 'ab']", "p.end_run()", file_type="nc")
    (path,) = Path("prov").rglob("a_*.nc")
    path.write_bytes(path.read_bytes()[:100])
    view = imported("prov")
    assert (column(view.metrics(), "name"), path.name in notices(view)) == (["b"], True)


def test_an_odd_item_of_a_param_costs_no_other_and_repeats_of_version_2_are_all_kept(imported):
    odd = "p.log_param('c', {'lr': 0.5, 'on': torch.device('cpu'), 'size': [np.int64(2)]})"
    write(2, odd, "[p.log_param('n', n) for n in (1, 2)]", "p.end_run()")
    view = imported("prov")
    assert view.params == {"c.lr": 0.5, "c.on": "device(type='cpu')", "c.size": [2], "n": [1, 2]}
    assert "'n' has several values" in notices(view)


def test_version_3s_times_are_in_the_zone_that_it_names(imported):
    write(3, "p.end_run()")
    (path,) = Path("prov").glob("*/*.json")
    document = json.loads(path.read_text())
    document["activity"]["my_exp_GR0_0"] |= {
        "yprov:time_zone": "CEST+0200",
        "prov:startedAtTime": "2026-05-06T17:30:00",
        "prov:endedAtTime": "2026-05-06T18:30:00",
    }
    path.write_text(json.dumps(document))
    assert "2026-05-06T15:30" in json.dumps(imported("prov").describe())


def test_a_killed_run_that_is_continued_is_updated(bring):
    options = {"every": 1, "more": ", use_run_id=0"}
    write(3, "p.log_metric('top_1', 1, 'fine_tuning')", "kill()", **options)
    (first,) = bring("prov")
    assert "Only its file names" in " ".join(first["warnings"])
    write(3, "p.log_metric('top_1', 2, 'fine_tuning', 1)", "p.end_run()", **options)
    assert outcomes(bring("prov")) == ["updated"]
    view = provtrack.open_store().run(first["id"])
    assert points(view, "top_1", context="fine_tuning") == [(0, 1), (1, 2)]
