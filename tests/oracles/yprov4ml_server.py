"""Runs programs against the real yprov4ml, inside its own environment, each in a forked child.

A program is a list of statements, in which `p` is the library. Each line of standard input is a
job, `{"folder": ..., "program": [...]}`, and is answered by a line with the statements' outcomes.
"""

import argparse
import contextlib
import importlib
import importlib.metadata
import json
import math
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

# Sensors, and packages that take long to import and have no part in what is recorded.
MOCKED = """codecarbon GPUtil gpustat nvitop pynvml fvcore fvcore.nn xarray rocrate
    rocrate.rocrate lightning lightning.pytorch lightning.pytorch.loggers
    lightning.pytorch.loggers.logger"""


def run_program(library, program):
    """Return `["returned", repr]` or `["raised", the error]` for each statement."""

    def module(name):
        return importlib.import_module(f"{library.__name__}.{name}")

    def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    data = torch.utils.data.TensorDataset(torch.ones(6, 3), torch.ones(6))
    scope = {"p": library, "module": module, "kill": kill, "data": data}
    scope |= {"model": torch.nn.Linear(3, 2), "loader": torch.utils.data.DataLoader(data, 2)}
    scope |= {"torch": torch, "np": np, "Path": Path, "argparse": argparse, "json": json}
    scope |= {"nan": math.nan, "inf": math.inf, "time": time}
    outcomes = []
    for statement in program:
        try:
            code = compile(statement, "<program>", "eval")
        except SyntaxError:
            code = compile(statement, "<program>", "exec")
        try:
            outcomes.append(["returned", repr(eval(code, scope))])
        except Exception as error:
            outcomes.append(["raised", repr(error)])
    return outcomes


def import_real():
    sys.modules.update({name: mock.MagicMock() for name in MOCKED.split()})
    sys.modules["lightning.pytorch.loggers.logger"].Logger = object
    sys.modules["pynvml"].nvmlInit.side_effect = OSError("no GPU")
    sys.modules["fvcore.nn"].FlopCountAnalysis.return_value.total.return_value = 1
    # Version 3's writer of model cards is the only module that needs Python 3.12.
    sys.modules["yprov4ml.prov2card"] = mock.MagicMock()
    library = importlib.import_module("yprov4ml")
    sensors = vars(sys.modules["yprov4ml.utils.system_utils"])
    sensors.update({name: lambda: 0.0 for name in sensors if name.startswith("get_gpu_")})
    # Versions 2 and 3 sleep for a second at the start, and 3 reads all packages' files at the end.
    sys.modules["yprov4ml.datamodel.prov4ml_data"].time = mock.Mock()
    importlib.metadata.packages_distributions, importlib.metadata.distributions = dict, list
    return library


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The library prints.
    library = import_real()
    for line in sys.stdin:
        job = json.loads(line)
        child = os.fork()
        if child == 0:
            with contextlib.ExitStack() as stack:
                stack.callback(os._exit, 1)
                os.chdir(job["folder"])
                print(json.dumps(run_program(library, job["program"])), file=answers, flush=True)
                os._exit(0)
        if os.waitpid(child, 0)[1] != 0:
            print("null", file=answers, flush=True)


if __name__ == "__main__":
    serve()
