import json

import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, _own_store_and_directory):
    for name in ("project", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return tmp_path / "project"


@pytest.fixture
def reproduce(cli):
    """Runs it, and returns the verdict."""

    def run(*options, run="latest", result="identical"):
        done = cli("reproduce", run, "--execute", "--json", *options)
        assert done.status != 2, done.err
        verdict = json.loads(done.out)["verdict"]
        assert (verdict["result"], done.status) == (result, int(result != "identical")), verdict
        return verdict

    return run
