import hashlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._api.formatting import short_digests

DIGEST = hashlib.sha256(b"1,2").hexdigest()


@pytest.fixture
def commit():
    def git(*words):
        user = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *user, *words], text=True).strip()

    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message=first")
    Path("data.csv").write_text("1,2")
    with provtrack.start_run(run_id="r", system_interval=None) as run:
        run.log_dataset("data.csv")
    return provtrack.open_store().run("r").describe()["attempts"][0]["git"]["commit"]


@pytest.mark.slow
def test_digests_are_short_on_a_terminal_and_whole_in_a_pipe(cli, terminal, commit):
    for argv, digests in (
        (["show", "r"], [DIGEST, commit]),
        (["why", "r"], [DIGEST, commit]),
        (["impact", DIGEST[:12]], [DIGEST]),
        (["reproduce", "r"], [DIGEST, commit]),
        (["sql", "select sha256 from artifacts"], [DIGEST]),
    ):
        short, whole = (re.findall(r"\w+", out.out) for out in (terminal(200, *argv), cli(*argv)))
        for digest in digests:
            assert (digest[:12] in short, digest in short) == (True, False), argv
            assert (digest[:12] in whole, digest in whole) == (False, True), argv


def test_a_short_digest_is_taken_where_a_whole_one_is(cli, terminal):
    Path("data.csv").write_text("1,2")
    with provtrack.start_run(run_id="r", system_interval=None) as run:
        run.log_artifact("data.csv")
    view = provtrack.open_store().run("r")
    digest = view.verify().digest
    for argv in (["verify"], ["verify", "r"]):
        assert digest[:12] in terminal(200, *argv).out.split()
        assert digest in cli(*argv).out.split()
    assert "starts with the digits" in cli("verify", "r", "--expect", digest[:12]).out
    assert cli("verify", "r", "--expect", "0" * 12).status == 1
    assert "first 12 or more" in cli("verify", "r", "--expect", digest[:11]).refusal
    assert view.artifact_path("data.csv", sha256=DIGEST[:12]).read_text() == "1,2"
    with pytest.raises(provtrack.NotFoundError, match="8 or more"):
        view.artifact_path("data.csv", sha256=DIGEST[:7])


def test_a_digest_in_a_path_stays_whole():
    for path in (f"objects/ab/{DIGEST}", f"{DIGEST}.pt", f"model-{DIGEST}", f"{DIGEST}/weights"):
        assert short_digests(f"{path} is {DIGEST}.") == f"{path} is {DIGEST[:12]}."


@pytest.mark.parametrize("argv", [["verify"], ["sync", "copy"], ["compact"]])
def test_only_a_terminal_gets_a_progress_line(cli, monkeypatch, argv):
    provtrack.start_run(system_interval=None).end()
    assert cli(*argv).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    drawn = cli(*argv).err
    assert "run 1 of 1" in drawn
    assert drawn.endswith("\r\x1b[K")
