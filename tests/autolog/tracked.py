"""Running scripts under `provtrack run`."""

import os
import sys
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, only_run, rows, run_script

RUN = [sys.executable, "-m", "provtrack", "run"]


def tracked(source, *arguments, options=(), launcher=(sys.executable,), **rest):
    return run_script(source, *arguments, launcher=[*RUN, *options, "--", *launcher], **rest)


def without(*trackers):
    """A launcher for a Python that has this one's packages, but for those whose names start so."""
    venv.create("bare", symlinks=True)
    packages = next(Path("bare/lib").glob("*/site-packages"))
    for each in Path(pytest.__file__).parents[1].iterdir():
        if not each.name.startswith(trackers) and "provtrack" not in each.name:
            (packages / each.name).symlink_to(each)
    (packages / "checkout.pth").write_text(str(ROOT))
    return [os.path.abspath("bare/bin/python")]


def files(view=None):
    return rows((view or only_run()).artifacts(), "role", "name")


def printed(view, name="stdout"):
    return "\n".join(view.texts(name, context="console")["value"].to_pylist())
