"""Runs the examples of a page of the manual, in order, in the current directory.

A `python` block is a script, which is run, unless its first line is a comment with a file's name:
then it is saved under that name. A `pycon` block is a doctest. In a `console` block, each command
is run by a shell and must print what follows it. Blocks of any other language are not run.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import run_script, write_script

BLOCK = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.py)\n")
# Ids, digests, dates, durations, sizes and absolute paths differ from one run to the next.
VARIES = re.compile(r"\b[0-9a-f]{8,}\b|\d+-\d+-\d+ [\d:]+|[\d.]+(m?s| [KMG]?i?B)\b|(?<!\S)/\S+")


def run_command(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TZ": "UTC"}
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, timeout=200, env=environment
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def steady(output):
    return " ".join(VARIES.sub("*", output).split())


def check_doctest(source, name, names):
    test = doctest.DocTestParser().get_doctest(source, names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(test, out=report.append, clear_globs=False).failed == 0, "".join(report)
    names.update(test.globs)


def check_page(page):
    names = {}
    for language, source in BLOCK.findall(page.read_text(encoding="utf-8")):
        file_name = FILE_NAME.match(source)
        if language == "pycon":
            check_doctest(source, page.name, names)
        elif language == "console":
            for command, shown in COMMAND.findall(source):
                printed = run_command(command)
                is_same = doctest.OutputChecker().check_output(
                    steady(shown), steady(printed), doctest.ELLIPSIS
                )
                assert is_same, f"$ {command}\n{printed}"
        elif file_name:
            write_script(source, file_name[1])
        else:
            assert run_script(source, name="example.py").stderr == ""
