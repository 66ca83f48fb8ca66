"""What the tests of the training frameworks' adapters share."""

import os
import subprocess
import sys

import provtrack
from tests.support import ON_LOOPBACK, ROOT, TORCHRUN, rows

ON_TWO_RANKS = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]


def run_example(name, *arguments, launcher=(sys.executable,)):
    """Returns the one run that it adds, which has finished with no warning of ours."""
    before = {view.id for view in runs()}
    command = [*launcher, ROOT / "examples" / "integrations" / name, *arguments]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert "ProvtrackWarning" not in done.stderr
    (view,) = (view for view in runs() if view.id not in before)
    assert (view.status, view.ranks) == ("finished", 2)
    return view


def runs():
    """Oldest first."""
    exists = os.path.exists(os.environ["PROVTRACK_STORE"])
    return provtrack.open_store().runs()[::-1] if exists else []


def artifacts(view, role, kind):
    table = rows(view.artifacts(), "role", "kind", "name", "step")
    return [(name, step) for *its, name, step in table if its == [role, kind]]


def ancestry(target):
    """The runs and the names of the files that `target` came from."""
    lineage = provtrack.open_store().why(target)
    return set(lineage.runs), {node.get("name") for node in lineage.to_dict()["nodes"]}
