import json
import os

import pytest

import provtrack
from tests.support import column, latest, run_script


@pytest.fixture
def runs():
    for run_id, name in [("abc1", "digits"), ("abc2", "digits"), ("xyz", "other")]:
        provtrack.start_run(f"{name} set", name=name, run_id=run_id, tags=["t"], group="g").end()
    return provtrack.open_store()


@pytest.mark.slow
def test_runs_are_listed_newest_first(runs):
    assert [view.id for view in runs.runs()] == ["xyz", "abc2", "abc1"]
    assert [view.id for view in runs.runs(experiment="digits set")] == ["abc2", "abc1"]
    view = runs.runs()[0]
    assert (view.name, view.experiment, view.group, view.tags) == ("other", "other set", "g", ["t"])


def test_a_reference_is_an_id_a_prefix_a_name_or_latest(runs):
    assert {runs.run(ref).id for ref in ("xyz", "x", "other", "latest")} == {"xyz"}


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("abc", "fits 2 runs.*abc2.*abc1"),
        ("digits", "fits 2 runs"),
        ("digts", r"No run matches 'digts'.*Closest: 'digits' \(2 runs\).*provtrack runs"),
        ("../runs/xyz", "No run matches"),
        ("", "No run matches"),
    ],
)
def test_an_unclear_reference_lists_the_candidates(runs, ref, message):
    with pytest.raises(LookupError, match=message):
        runs.run(ref)


def test_opening_a_missing_store_makes_nothing(store):
    with pytest.raises(OSError, match=f"no provtrack store at {store}"):
        provtrack.open_store()
    assert not store.exists()


def test_a_newer_format_is_refused_by_name(runs, store):
    (store / "store.json").write_text('{"format": 3}')
    for call in (provtrack.open_store, provtrack.start_run):
        with pytest.raises(OSError, match=r"format 3.*up to format 2.*Upgrade"):
            call()


def test_a_view_follows_a_live_run():
    with provtrack.start_run() as run:
        view = latest()
        for count in (1, 2):
            run.log({"x": count})
            run.flush()
            assert (view.status, view.summary("x").count) == ("running", count)
        assert view.prov().get_records()
    assert (view.status, column(view.metrics())) == ("finished", [1, 2])


@pytest.mark.parametrize("change", ["deleted", "cut", "stale"])
def test_derived_files_are_rebuilt_in_memory(change):
    with provtrack.start_run(run_id="r", params={"a": 1}) as run:
        run.log({"x": 1.0})
    path = run.path / "run.json"
    first = path.read_bytes()
    with provtrack.start_run(run_id="r", resume="allow") as run:
        run.log({"x": 2.0})
    expected = latest().describe()
    of_the_files = dict.fromkeys(["fingerprint", "checksums", "crc"])
    assert expected | of_the_files == json.loads(path.read_bytes()) | of_the_files
    path.unlink()
    if change != "deleted":
        path.write_bytes(first if change == "stale" else first[:50])
    before = sorted(os.listdir(run.path))
    assert latest().describe() == expected
    assert sorted(os.listdir(run.path)) == before


@pytest.mark.slow
def test_importing_loads_nothing_heavy_and_neither_side_needs_torch_or_pandas():
    run_script(
        """
        import sys
        sys.modules["torch"] = None
        import provtrack
        assert not {"pyarrow", "numpy", "rdflib", "pydantic"} & set(sys.modules)
        with provtrack.start_run() as run:
            assert not {"pyarrow", "numpy", "rdflib"} & set(sys.modules)
            run.log({"x": 1.0, "text": "a", "list": [1]})
        assert not {"pandas", "rdflib"} & set(sys.modules)
        assert provtrack.open_store().run("latest").summary("x").last == 1
        """
    )


def test_a_description_without_the_check_is_the_same_for_an_intact_run():
    with provtrack.start_run() as run:
        run.log({"x": 1.0})
    assert latest().describe(check=False) == latest().describe()
