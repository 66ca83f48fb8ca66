"""Runs one program against the real yprov4ml 1, 2 or 3, and against the drop-in."""

import contextlib
import functools
import json
import subprocess
from pathlib import Path

import pytest

from provtrack.integrations import prov4ml
from provtrack.integrations.prov4ml import _runs
from tests.oracles import offline, python_of

pytest.importorskip("torch")
from tests.oracles import yprov4ml_server

VERSIONS = (1, 2, 3)


@functools.cache
def _server(version):
    """It ends with this process, when its input closes."""
    command = offline(python_of(f"yprov4ml{version}"), yprov4ml_server.__file__)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_real(version, program, folder="real"):
    """Return each statement's outcome, or None if the program was killed."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    server = _server(version)
    job = {"folder": str(Path(folder).absolute()), "program": program}
    print(json.dumps(job), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def run_ours(program, folder="ours"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    members = set(vars(prov4ml.Context))
    with contextlib.chdir(folder):
        try:
            return yprov4ml_server.run_program(prov4ml, program)
        finally:
            prov4ml.end_run()
            _runs._last_start.clear()
            _runs._latest = None
            for name in vars(prov4ml.Context).keys() - members:
                delattr(prov4ml.Context, name)


def raised(program, outcomes):
    pairs = zip(program, outcomes, strict=True)
    return [(statement, text) for statement, (kind, text) in pairs if kind == "raised"]


def start(version, file_type="csv", every=100, more=""):
    """The call that starts the run `my_exp` in `prov`, and saves a series every so many points."""
    options = f"'prov', save_after_n_logs={every}{more}"
    if version == 1:
        return f"p.start_run('www.example.org', 'my_exp', {options})"
    member = {"csv": "CSV", "zarr": "ZARR", "nc": "NETCDF"}[file_type]
    chosen = f"p.MetricsType.{member}" if version == 2 else repr(file_type)
    options += f", metrics_file_type={chosen}, use_compressor=False"
    return f"p.start_run('my_exp', 'www.example.org', {options})"
