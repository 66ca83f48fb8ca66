import os
import signal
import subprocess
import sys

import pytest

import provtrack
from provtrack._cli.parsing import COMMANDS

PROVTRACK = [sys.executable, "-m", "provtrack"]


def modules_after(*commands):
    code = (
        f"import sys; from provtrack._cli import main\nfor argv in {commands!r}: "
        "assert main(argv) == 0\nprint(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_help_and_version_import_no_library():
    loaded = modules_after(["--help"], ["--version"], ["demo", "--help"])
    assert not loaded & {"pyarrow", "pydantic", "numpy", "rich", "prov", "torch", "argcomplete"}


@pytest.mark.slow
def test_reading_needs_no_torch(tmp_path):
    (tmp_path / "a").write_text("a")
    with provtrack.start_run() as run:
        run.log({"loss": 1.0})
        run.log_artifact("a")
    commands = [["runs"], ["show"], ["metrics"], ["export"], ["get", "latest", "a", "-o", "b"]]
    assert "torch" not in modules_after(*commands)


def test_help_lists_every_command(cli):
    assert set(COMMANDS) <= {row[0] for row in cli().rows if row}
    assert cli("--version").rows == [["provtrack", provtrack.__version__]]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_takes_a_store(cli, command):
    result = cli(command, "--help")
    assert result.status == 0
    assert "--store" in result.out
    assert ("--json" in result.out) == COMMANDS[command].reports


def test_the_store_may_come_before_or_after_the_command(cli):
    provtrack.start_run(store="elsewhere").end()
    before = cli("--store", "elsewhere", "runs", "--json").json
    assert len(before) == 1
    assert cli("runs", "--json", "--store", "elsewhere").json == before


@pytest.mark.parametrize(
    ("argv", "told"),
    [
        (["shwo"], "Closest: 'show'"),
        (["runs", "--limit", "many"], "'many' is not a whole number"),
        (["runs", "--colour"], "provtrack runs --help"),
        (["runs", "--store", "nowhere"], "no provtrack store"),
        (["show", "digts"], "Closest: 'digits'"),
        (["metrics", "--rank", "9" * 30], "at most"),
        (["get", "latest"], "Name the artifact"),
        (["export", "--format", "doc"], "prov-json"),
        (["demo", "--ranks", "0"], "at least 1"),
    ],
)
def test_bad_use_is_one_message_and_status_2(cli, argv, told):
    provtrack.start_run("digits").end()
    assert told in cli(*argv).refusal


def test_only_a_demo_is_resumed_as_one(cli):
    for package in ("torch", "sklearn"):
        pytest.importorskip(package)
    provtrack.start_run("digits").end()
    assert "is not a demo" in cli("demo", "--resume", "digits").refusal


def test_the_demo_says_how_to_install_what_it_lacks(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    message = cli("demo").refusal
    assert "scikit-learn" in message
    assert 'pip install ".[demo]"' in message


def test_a_warning_is_one_plain_line(cli):
    with provtrack.start_run() as run:
        run.log({"loss": 1.0})
    (events,) = run.path.glob("events/*.jsonl")
    events.write_bytes(events.read_bytes() + b"not an event\n")
    result = cli("metrics", "latest", "loss")
    assert ["0", "1"] in result.rows
    (line,) = result.err.splitlines()
    assert line.startswith(f"warning: Run {run.id}")


@pytest.mark.parametrize("command", ["runs", "show", "metrics"])
def test_text_is_never_taken_for_markup_or_escape_sequences(cli, terminal, command):
    text = "[red]x[/b]:smile:\x1b[2J\x9b\r"
    with provtrack.start_run(name=text, params={text: text}, tags=[text]) as run:
        run.log({text: 1.0}, context=text)
    for result in (cli(command), terminal(200, command)):
        assert r"[red]x[/b]:smile:\x1b[2J\x9b\r" in result.out
        assert all(line.isprintable() for line in result.out.split("\n"))


@pytest.mark.slow
def test_any_name_can_be_asked_for_and_printed_in_an_ascii_locale():
    with provtrack.start_run(name="caf\udce9") as run:
        run.log({"λ": 1.5})
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for argv in (["show"], ["metrics", b"caf\xe9", "λ".encode()]):
        done = subprocess.run([*PROVTRACK, *argv], env=env, capture_output=True, encoding="ascii")
        assert (done.returncode, done.stderr) == (0, "")
        assert r"\u03bb" in done.stdout


def test_a_name_that_is_not_utf8_can_be_pasted_back(cli):
    provtrack.start_run(name="caf\udce9").end()
    printed = cli("runs").rows[1][1]
    assert cli("show", printed, "--json").json["name"] == printed


@pytest.mark.slow
@pytest.mark.parametrize("how", ["closed pipe", "interrupt"])
def test_stopping_a_command_early_is_quiet(how):
    with provtrack.start_run() as run:
        for step in range(5000):
            run.log({"loss": 1.0}, step)
    with subprocess.Popen(
        [*PROVTRACK, "metrics", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        if how == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert process.stderr.read() == b""
    assert process.returncode == (141 if how == "closed pipe" else 130)


@pytest.mark.parametrize("command", ["sql", "sparql", "validate"])
def test_closed_standard_input_is_refused_in_a_line(cli, monkeypatch, command):
    provtrack.start_run(system_interval=None).end()
    monkeypatch.setattr(sys, "stdin", None)
    assert "Standard input is closed" in cli(command, "-").refusal
