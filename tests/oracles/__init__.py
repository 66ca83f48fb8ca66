"""Runs the real tools that judge the drop-ins and importers. Each `*.txt` is an environment."""

import functools
import os
import subprocess

import pytest

from tests.support import ROOT

QUIET = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_OFFLINE": "1",
    "YOLO_OFFLINE": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_UNSHARE = ["unshare", "--map-root-user", "--net"]
LOOPBACK_ONLY = [
    *_UNSHARE,
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"',
    "sh",
]


def python_of(name):
    """The interpreter of an oracle's own environment. The test skips if that was not built."""
    ready = ROOT / ".venv-oracles" / name / ".ready"
    if not ready.exists():
        pytest.skip(f"needs `make {ready.relative_to(ROOT)}`")
    return str(ready.with_name("bin") / "python")


@functools.cache
def _can_isolate():
    return subprocess.run(["env", *LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0


def offline(*command):
    """Wrap a command, so that it has no network but loopback, and no telemetry."""
    if not _can_isolate():
        pytest.skip("needs `unshare --net` and `ip`, to keep a third-party tool off the network")
    settings = [f"{name}={value}" for name, value in QUIET.items()]
    return [*LOOPBACK_ONLY, "env", *settings, *map(os.fspath, command)]


def run_offline(*command, **options):
    """Run a command that must succeed, and return it with its output as text."""
    done = subprocess.run(offline(*command), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done
