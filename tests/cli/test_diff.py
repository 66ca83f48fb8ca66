import hashlib
import math
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import provtrack
from provtrack._analysis.diff.patches import between_patches
from provtrack._format.events import Device, Host
from tests.support import rows, run_script

SCRIPT = """
    import os, provtrack
    run = provtrack.start_run(os.environ["NAME"], system_interval=None)
    rate = {rate}
"""


def record(name, params=None, loss=None, inputs=(), **options):
    with provtrack.start_run(name, params=params, system_interval=None, **options) as run:
        for path in inputs:
            run.use_artifact(path)
        if loss is not None:
            run.log({"loss": loss}, step=0, context="train")
    return run


def diff(section, *columns):
    table = provtrack.open_store().diff("a", "b")
    return [row[1:] for row in rows(table, "section", *columns) if row[0] == section]


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def script(name, rate, **variables):
    run_script(SCRIPT.format(rate=rate), env=os.environ | {"NAME": name} | variables)


def test_equal_runs_say_so(cli, monkeypatch):
    record("warm-up", loss=1.0)  # so that both runs find the same modules imported
    for number, name in enumerate("ab"):
        monkeypatch.setenv("MASTER_PORT", f"2950{number}")
        monkeypatch.setenv("PBS_JOBID", str(number))
        record(name, {"x": math.nan, "y": [math.nan]}, loss=math.nan)
    assert cli("diff", "a", "b", "--json").json == []
    assert "No differences" in cli("diff", "a", "b").out


def test_params_are_compared_with_their_types(cli):
    record("a", {"text": 1, "float": 1, "bool": 1, "same": 2, "none": None})
    record("b", {"text": "1", "float": 1.0, "bool": True, "same": 2, "new": "x"})
    assert diff("params", "name", "change", "a", "b") == [
        ("text", "changed", "1", '"1"'),
        ("float", "changed", "1", "1.0"),
        ("bool", "changed", "1", "true"),
        ("none", "removed", "null", None),
        ("new", "added", None, '"x"'),
    ]
    assert ["none", "null", "(absent)"] in cli("diff", "a", "b").rows
    first = cli("diff", "a", "b", "--json").json[0]
    assert (first["a"], first["b"]) == (1, "1")


def test_causes_come_before_effects_and_fit_a_terminal(terminal, monkeypatch):
    for number, name in enumerate("ab"):
        Path("data").write_text(name)
        monkeypatch.setenv("PYTHONHASHSEED", str(number))
        record(name, {"note": f"\x1b[2J{'long ' * 30}{name}"}, loss=number, inputs=["data"])
    store = provtrack.open_store()
    sections = store.diff(store.run("a"), "b")["section"].unique().to_pylist()
    assert [each for each in sections if each != "code"] == [
        *("params", "seeds", "data", "environment", "metrics")
    ]
    shown = terminal(80, "diff", "a", "b")
    assert ["train/loss", "(last)", "0", "1"] in shown.rows
    assert max(map(len, shown.out.splitlines())) <= 80
    assert "\x1b" not in shown.out


def test_data_is_compared_by_content_and_a_directory_names_its_changed_files():
    Path("set").mkdir()
    for name in "ab":
        for path, text in ((f"{name}.txt", "equal"), ("set/kept", "kept"), ("set/edited", name)):
            Path(path).write_text(text)
        record(name, inputs=[f"{name}.txt", "set"])
    ((name, detail),) = diff("data", "name", "detail")
    changed = [line.split()[1] for line in detail.splitlines()[3:] if line[0] in "+-"]
    assert (name, changed) == ("set", ["edited", "edited"])


@pytest.mark.slow
def test_code_shows_commits_captured_files_and_uncommitted_changes(cli, store):
    git("init")
    Path("config.yaml").write_text("depth: 1\n")
    git("add", "config.yaml")
    git("commit", "-m", "first")
    Path("config.yaml").write_text("depth: 2\n")
    script("a", 0.1)
    Path("config.yaml").write_text("depth: 3\n")
    script("b", 0.2)
    details = dict(diff("code", "name", "detail"))
    assert list(details) == ["uncommitted", "train.py"]
    assert details["uncommitted"].endswith("-depth: 2\n+depth: 3\n")
    assert details["train.py"].endswith("-rate = 0.1\n+rate = 0.2\n")

    git("commit", "-am", "second")
    script("c", 0.2)
    assert [row["name"] for row in cli("diff", "b", "c", "--json").json] == [
        "commit",
        "uncommitted",
    ]
    commit, uncommitted = (row["detail"] for row in cli("diff", "b", "c", "--json").json)
    assert commit == "Every source file that both runs captured is the same.\n"
    assert uncommitted.startswith("Uncommitted in A: config.yaml. Whether the commit of B has")
    assert uncommitted.endswith("-depth: 1\n+depth: 3\n")

    git("add", "train.py")
    git("commit", "-m", "third")
    script("d", 0.3)
    git("commit", "-am", "the edit that d ran")
    script("e", 0.3)
    assert [row["name"] for row in cli("diff", "d", "e", "--json").json] == ["commit"]
    shutil.rmtree(store / "objects")
    assert "cannot be shown" in cli("diff", "a", "b").out


def test_patches_to_different_parts_of_a_file_give_the_diff_between_the_trees():
    header = "diff --git a/my file b/my file\n--- a/my file\n+++ b/my file\n"
    a = header + "@@ -1,2 +1,2 @@\n-one\n+ONE\n two\n"
    b = header + "@@ -50,1 +50,2 @@\n fifty\n+more\n"
    lines = between_patches(a, b, same_base=True, without=[]).splitlines()
    assert [line for line in lines if line[0] != "@"] == [
        *("--- a/my file", "+++ b/my file", "-ONE", "+one", " two", " fifty", "+more")
    ]


def test_packages_models_and_hardware_are_compared(monkeypatch, cli):
    torch = pytest.importorskip("torch")
    for width, name in enumerate("ab", 1):
        Path(f"{name}/extra-{width}.0.dist-info").mkdir(parents=True)
        monkeypatch.syspath_prepend(name)
        host = Host(name=name, devices=[Device(uuid=name, name="T4")] * width)
        monkeypatch.setattr("provtrack._probes.program.hardware.Host", lambda host=host, **_: host)
        with provtrack.start_run(name) as run:
            run.log_model(torch.nn.Linear(1, width))
    assert diff("packages", "name", "a", "b") == [("extra", '"1.0"', '"2.0"')]
    assert diff("hardware", "name", "a", "b") == [("GPUs", '"1 x T4"', '"2 x T4"')]
    assert ("parameters", "2", "4") in diff("model", "field", "a", "b")
    assert "+Linear(in_features=1, out_features=2" in cli("diff", "a", "b").out


def test_a_resumed_run_shows_what_its_earlier_attempts_had():
    first = record("a", {"lr": 1})
    record("a", {"lr": 2}, run_id=first.id, resume="allow")
    record("b", {"lr": 2})
    assert diff("params", "name", "field", "a", "b") == [("lr", "earlier attempts", "[1]", None)]
    assert diff("outcome", "name", "a", "b") == [("attempts", "2", "1")]


def test_a_killed_run_is_compared_with_a_live_one():
    source = """
        import os, provtrack
        run = provtrack.start_run("a")
        run.log({"loss": 1.0})
        run.flush()
        os.kill(os.getpid(), 9)
    """
    run_script(source, code=-9)
    live = provtrack.start_run("b")
    live.log({"loss": 2.0})
    live.flush()
    assert diff("outcome", "a", "b") == [('"crashed"', '"running"')]
    assert ("last", "1.0", "2.0") in diff("metrics", "field", "a", "b")


def test_what_a_run_never_captured_is_not_listed_as_removed():
    record("a")
    for path in (record("b").path / "events").glob("*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if '"environment"' not in line))
    assert diff("packages", "name", "a", "b") == [("captured", "true", "false")]


def test_an_unknown_run_is_refused(cli):
    record("a")
    assert "No run matches 'nothing'" in cli("diff", "a", "nothing").refusal


def test_a_terminal_gets_digests_as_short_as_still_differ_and_a_pipe_gets_them_whole(cli, terminal):
    digests = {}
    for name in "ab":
        Path("data").write_text(name)
        digests[name] = hashlib.sha256(name.encode()).hexdigest()
        record(name, {"revision": name * 40, "close": "c" * 39 + name}, inputs=["data"])
    shown = terminal(120, "diff", "a", "b").rows
    assert ["revision", "a" * 12, "b" * 12] in shown
    assert ["data", digests["a"][:12], digests["b"][:12]] in shown
    assert ["close", *(f'"{"c" * 39}{name}"' for name in "ab")] in shown
    assert ["data", *digests.values()] in cli("diff", "a", "b").rows


def test_a_seed_that_is_set_after_the_start_is_the_runs_own():
    torch = pytest.importorskip("torch")
    torch.manual_seed(7)
    for number, seed in enumerate((0, 2**64 - 1)):  # An unseeded torch often has one past 2**63.
        with provtrack.start_run(run_id=f"r{number}", system_interval=None):
            torch.manual_seed(seed)
    store = provtrack.open_store()
    rows = [row for row in store.diff("r0", "r1").to_pylist() if row["name"] == "torch"]
    assert {(row["field"], row["a"], row["b"]) for row in rows} == {
        (None, "0", str(2**64 - 1)),
        ("before start_run", "7", "0"),
    }
