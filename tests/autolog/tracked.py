"""Running scripts under `provtrack run`."""

import sys

from tests.support import only_run, rows, run_script

RUN = [sys.executable, "-m", "provtrack", "run"]


def tracked(source, *arguments, options=(), launcher=(sys.executable,), **rest):
    return run_script(source, *arguments, launcher=[*RUN, *options, "--", *launcher], **rest)


def files(view=None):
    return rows((view or only_run()).artifacts(), "role", "name")


def printed(view, name="stdout"):
    return "\n".join(view.texts(name, context="console")["value"].to_pylist())
