import json

import pytest

import provtrack
from provtrack._cli import main


@pytest.fixture
def bring(capsys):
    """Runs `provtrack import`, and returns what it says of each run, which must verify."""

    def run(*paths, status=0):
        capsys.readouterr()
        code = main(["import", "--json", *map(str, paths)])
        out, err = capsys.readouterr()
        assert code == status, err
        if status == 2:
            return err
        results = json.loads(out)
        for result in results:
            if result["outcome"] in ("added", "updated"):
                assert main(["verify", result["id"]]) == 0, capsys.readouterr()
        capsys.readouterr()
        return results

    return run


@pytest.fixture
def imported(bring):
    """Imports a source of one run, and returns that run."""

    def run(path):
        (result,) = bring(path)
        return provtrack.open_store().run(result["id"])

    return run
