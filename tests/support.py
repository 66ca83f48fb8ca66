"""Running real scripts, and reading what they left."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import provtrack

ROOT = Path(__file__).parent.parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
ON_LOOPBACK = ["--nnodes=1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is not beside this checkout")
    return path


def write_script(source, name="train.py"):
    path = Path(name).absolute()
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def run_script(source, *arguments, launcher=(sys.executable,), code=0, name="train.py", **options):
    """Run it to its end. `code=None` accepts any exit code."""
    command = [*launcher, write_script(source, name), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=180, **options
    )
    assert code is None or done.returncode == code, done.stderr
    return done


def latest(store=None):
    return provtrack.open_store(store).run("latest")


def only_run(store=None):
    (view,) = provtrack.open_store(store).runs()
    return view


def column(table, name="value"):
    return table[name].to_pylist()


def rows(table, *names):
    return list(zip(*(column(table, name) for name in names), strict=True))


def wait_until(condition, timeout_s=60):
    """The timeout only turns a hang into a failure; nothing is asserted about speed."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def members_of(cls):
    """A class's members, with those that it inherits from a private class of the API."""
    bases = [b for b in cls.__mro__ if b is cls or b.__module__.startswith("provtrack._api")]
    return {name: member for base in reversed(bases) for name, member in vars(base).items()}
