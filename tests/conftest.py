import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest

import provtrack
from provtrack._cli import main
from provtrack._probes.redaction import known, redactor
from provtrack.integrations import _adapter

# A shell starts background jobs with SIGINT ignored, and the tests' scripts would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

LAUNCHER_VARIABLES = ("PROVTRACK_", "SLURM_", "OMPI_", "PMI", "TORCHELASTIC_", "MASTER_")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(autouse=True)
def _own_store_and_directory(tmp_path, store, monkeypatch):
    for name in list(os.environ):
        if name.startswith(LAUNCHER_VARIABLES) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PROVTRACK_STORE", str(store))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    yield
    provtrack.end_run()


@pytest.fixture(autouse=True)
def _adapters_warn_afresh():
    """They warn once a process, and so one test would use up another's warning."""
    _adapter._warned.clear()


@pytest.fixture(autouse=True)
def _secrets_are_forgotten():
    """A process remembers them, and so one test's secret would be cut from another's text."""
    redactor._PROCESS_MEMORY.known, redactor._PROCESS_MEMORY.variables = known.KnownSecrets(), {}


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=refuse)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [line.split() for line in self.out.splitlines()]

    @property
    def refusal(self):
        """The message, once it is known to be one line with exit status 2."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture
def cli(capsys):
    def run(*argv):
        capsys.readouterr()
        status = main([os.fspath(argument) for argument in argv])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def terminal(cli, monkeypatch):
    """Runs a command as if on a colourless terminal that is so many columns wide."""

    def run(columns, *argv):
        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", str(columns))
            patch.setattr("rich.console.Console.is_terminal", False)
            patch.setattr(sys.stdout, "isatty", lambda: True)
            return cli(*argv)

    return run
