"""Runs many small training loops in one process, since importing torch takes longer than any."""

import provtrack
from tests.support import run_script

PRELUDE = """
import json, os, provtrack, torch
provtrack.autolog()
weight = torch.ones(1, requires_grad=True)

def loss_of(value):
    return 0 * weight.sum() + value

def scenario(function):
    weight.grad = None
    with provtrack.start_run(run_id=function.__name__, system_interval=None):
        reported = function()
    if reported is not None:
        with open(f"{function.__name__}.json", "w") as file:
            json.dump(reported, file)
"""


def run_scenarios(folder, source):
    """Run a script under `autolog`, where each function marked `@scenario` is a run of its name."""
    store = folder / "provruns"
    setting = f"import os; os.environ['PROVTRACK_STORE'] = {str(store)!r}"
    run_script(setting + PRELUDE + source, name=folder / "train.py", cwd=folder)
    return provtrack.open_store(store)
