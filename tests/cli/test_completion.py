"""Presses Tab in real shells."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

import provtrack
from provtrack._api.completion import run_references

ODD_NAME = "odd $(touch made) `touch made` *;'\"\\ a:b=c é"
SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(provtrack completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(provtrack completion zsh)"'),
    "fish": (["--no-config"], "provtrack completion fish | source"),
}


@pytest.fixture
def environment(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb", "LC_ALL": "C.UTF-8"}
    return os.environ | shell


def record(name, **options):
    provtrack.start_run(name=name, system_interval=None, **options).end()


@pytest.mark.slow
@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_commands_flags_and_runs_and_names_stay_text(name, environment):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    record(ODD_NAME, run_id="first-id")
    record("there", store="other")
    Path("model.pt").touch()
    with provtrack.start_run(name="saver") as run:
        run.log_artifact("model.pt")
    opened = provtrack.open_store()
    opened.set_alias("production", opened.run("saver").find_save("model.pt"))
    options, setup = SHELLS[name]
    shell = pexpect.spawn(name, options, env=environment, encoding="utf-8", timeout=60)

    def arguments_after(keys):
        """Type the keys, and then put a command that saves its arguments before the line."""
        shell.send(f"provtrack {keys}\x01printf '%s\\n' >typed \x05; echo do''ne\r")
        shell.expect("done\r")
        return Path("typed").read_text(encoding="utf-8").splitlines()[1:]

    try:
        shell.sendline(f"{setup}; echo rea''dy")
        shell.expect("ready\r")
        assert arguments_after("sho\t--fol\tod\t") == ["show", "--follow", ODD_NAME]
        assert arguments_after("diff latest fir\t") == ["diff", "latest", "first-id"]
        assert arguments_after("--store other rm th\t") == ["--store", "other", "rm", "there"]
        assert arguments_after("why mod\t") == ["why", "model.pt"]
        assert arguments_after("get @pr\t") == ["get", "@production"]
    finally:
        shell.close(force=True)
    assert not Path("made").exists()


@pytest.mark.slow
def test_a_name_that_a_shell_would_act_on_is_offered_by_its_id(environment):
    for number, name in enumerate(["a\x1b[2J\vb\nc", "#1", "~root", "--force"]):
        record(name, run_id=f"r{number}")
    line = "provtrack rm "
    asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    answer = {"_ARGCOMPLETE_STDOUT_FILENAME": "offered", "_ARGCOMPLETE_DFS": "\t"}
    subprocess.run(["provtrack"], env=environment | asking | answer, check=True)
    offered = dict(item.split("\t") for item in Path("offered").read_text().split("\v"))
    assert sorted(offered) == ["latest", "r0", "r1", "r2", "r3"]
    assert offered["r0"] == r"a\x1b[2J\x0bb\nc, finished"


def test_only_words_that_name_one_run_are_offered(store):
    assert run_references(None) == {}
    for run_id, name in (("a", "twin"), ("b", "twin"), ("c", "single")):
        record(name, run_id=run_id)
    assert set(run_references(None)) == {"latest", "single", "a", "b", "c"}


def test_a_store_in_s3_is_not_opened(monkeypatch):
    monkeypatch.setitem(sys.modules, "provtrack._storage.s3.paths", None)
    assert run_references("s3://bucket/runs") == {}
