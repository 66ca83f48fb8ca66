"""`provtrack run` is invisible to the command and to whoever started it."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import provtrack
from provtrack._cli import main
from tests.autolog.tracked import RUN, files, printed, tracked
from tests.support import only_run, rows, run_script, wait_until, write_script

COUNTS_SIGNALS = """
    import os, signal, sys, time
    seen = []
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
        signal.signal(number, lambda number, frame: seen.append(number))
    print(os.getpid(), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(1)  # for a second copy to arrive
    print(*seen)
    sys.exit(7)
"""


def start(source):
    command = [*RUN, "--", sys.executable, write_script(source)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    return process, int(process.stdout.readline())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", "finished"),
        ("sys.exit(3)", "failed"),
        ("raise SystemExit(4)", "failed"),
        ("os._exit(5)", "failed"),
        ("os._exit(0)", "finished"),
        ("import pickle, random; pickle.dumps([random.seed, os._exit])", "finished"),
        ("{}['key']", "failed"),
        ("argparse.ArgumentParser().parse_known_args(3)", "failed"),
        ("raise KeyboardInterrupt", "interrupted"),
        ("os.kill(os.getpid(), 15); time.sleep(60)", "interrupted"),
        ("os.kill(os.getpid(), 9)", "crashed"),
        ("def broken(:", "failed"),
    ],
)
def test_output_and_exit_status_are_the_scripts_own(ending, status):
    source = f"""
import argparse, os, sys, time
print("out", sys.argv[1:], sys.path[1:], flush=True)
print("err", file=sys.stderr)
{ending}
"""
    plain = run_script(source, "--store", "--", "x y", code=None)
    done = tracked(source, "--store", "--", "x y", code=plain.returncode)
    assert (done.stdout, done.stderr) == (plain.stdout, plain.stderr)
    view = only_run()
    assert (view.status, view.experiment, view.ranks) == (status, "train", 1)
    assert (printed(view), printed(view, "stderr")) == (plain.stdout[:-1], plain.stderr[:-1])
    code = plain.returncode
    assert view.describe()["attempts"][0]["exit_code"] == (code if code >= 0 else 128 - code)


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to it alone", "to its group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_the_script_gets_each_signal_once(send, number):
    process, _ = start(COUNTS_SIGNALS)
    send(process.pid, number)
    assert (process.communicate()[0], process.returncode) == (f"{number}\n", 7)
    assert only_run().status == ("interrupted" if number == signal.SIGTERM else "failed")


@pytest.mark.slow
def test_killing_the_supervisor_kills_the_script():
    process, pid = start(COUNTS_SIGNALS)
    script = psutil.Process(pid)
    process.kill()
    process.communicate()
    wait_until(lambda: not script.is_running() or script.status() == psutil.STATUS_ZOMBIE)
    assert wait_until(lambda: only_run().status == "crashed")


@pytest.mark.slow
def test_a_terminal_stays_a_terminal_and_a_progress_bar_is_kept_once():
    script = write_script(r"""
        import os, sys
        print(sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns)
        for percent in range(101):
            print(f"\r\x1b[1m{percent}%\x1b[0m", end="", file=sys.stderr, flush=True)
    """)
    ours, theirs = pty.openpty()
    pty.tty.tcsetwinsize(theirs, (24, 97))
    subprocess.run([*RUN, sys.executable, script], stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    screen = b""
    while only_run().id.encode() not in screen:
        screen += os.read(ours, 4096)
    os.close(ours)
    assert screen.startswith(b"True True 97\r\n\r\x1b[1m0%")
    assert printed(only_run()) == "True True 97\n100%"


@pytest.mark.slow
def test_input_and_any_bytes_pass_through():
    data = bytes(range(256)) * 4000
    assert subprocess.run([*RUN, "cat"], input=data, capture_output=True).stdout == data


@pytest.mark.slow
def test_a_reader_that_leaves_ends_the_command_as_it_would_have():
    process = subprocess.Popen([*RUN, "yes"], stdout=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE


@pytest.mark.slow
def test_what_the_command_leaves_running_can_still_write():
    command = [*RUN, "sh", "-c", "(while [ ! -e go ]; do sleep 0.1; done; echo late) & echo first"]
    with open("out", "w") as out:
        subprocess.run(command, stdout=out, stderr=out, check=True)
    Path("go").touch()
    assert wait_until(lambda: Path("out").read_text() == "first\nlate\n")


@pytest.mark.slow
def test_a_script_that_is_terminated_keeps_its_log():
    source = """
        import os, time
        log = open("log.txt", "a")
        print("kept", file=log, flush=True)
        print("never flushed", file=log)
        os.kill(os.getpid(), 15)
        time.sleep(60)
    """
    tracked(source, code=-signal.SIGTERM)
    assert only_run().artifact_path("log.txt").read_text() == "kept\n"


@pytest.mark.slow
def test_endless_output_keeps_its_start_and_its_end():
    subprocess.run([*RUN, "seq", "4000000"], stdout=subprocess.DEVNULL, check=True)
    text = printed(only_run())
    assert text.startswith("1\n2\n")
    assert text.endswith("\n3999999\n4000000")
    assert "characters are left out here" in text
    assert len(text) < 17_200_000


@pytest.mark.slow
def test_an_existing_sitecustomize_still_runs():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('theirs')\nMARK = 1")
    script = write_script("import sitecustomize; print(sitecustomize.MARK); open('out', 'w')")
    command = [*RUN, "--", sys.executable, script]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True)
    assert done.stdout == b"theirs\ntheirs\n1\n"  # once in provtrack itself
    assert files() == [("output", "out")]


@pytest.mark.slow
def test_another_programs_files_are_named_by_hand():
    Path("raw.txt").write_text("b\na\n")
    options = ["--input", "raw.txt", "--output", "sorted.txt", "--output", "never.txt"]
    command = [*RUN, *options, "--", "sort", "raw.txt", "-o", "sorted.txt"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "did not write" in done.stderr
    view = only_run()
    assert (view.status, view.experiment, view.ranks) == ("finished", "sort", 1)
    assert files() == [("input", "raw.txt"), ("output", "sorted.txt")]
    assert "raw.txt" in str(provtrack.open_store().why("sorted.txt"))
    assert view.system().num_rows > 0
    assert (view.path / "provenance.json").exists()


@pytest.mark.slow
def test_the_supervisors_own_memory_is_not_taken_for_the_commands():
    tracked("""
        import provtrack, time
        view = provtrack.open_store().run("latest")
        while "command_memory_rss_bytes" not in view.system()["name"].to_pylist():
            time.sleep(0.05)
    """)
    own = map(pq.read_table, only_run().path.glob("system/*-s0-*"))
    names = {row["name"] for table in own for row in table.to_pylist() if row["scope"] == "process"}
    assert "command_memory_rss_bytes" in names
    assert names <= {"command_memory_rss_bytes", "command_cpu_percent"}


@pytest.mark.slow
def test_a_shell_script_is_one_run_with_its_python_programs():
    write_script("open('a.txt', 'w').write(open('raw.txt').read() + 'a')", "first.py")
    write_script("open('b.txt', 'w').write(open('a.txt').read() + 'b')", "second.py")
    Path("raw.txt").write_text("raw")
    python = sys.executable
    write_script("exit(1)", "fails.py")
    shell = f"{python} first.py; {python} -c 'exit(1)'; {python} fails.py; {python} second.py"
    tracked(shell, launcher=["sh"], name="all.sh")
    view = only_run()
    assert (view.status, view.attempts, view.name) == ("finished", 1, "all")
    assert "raw.txt" in str(provtrack.open_store().why("b.txt"))
    graph = view.prov().get_provn()
    assert all(f"  {name}" in graph for name in ("all.sh", "first.py", "second.py"))


@pytest.mark.slow
def test_each_program_of_a_shell_script_has_its_own_arguments_and_errors(capsys):
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("rate", type=int)
        rate = parser.parse_args().rate
        open(f"{rate}.txt", "w").write(open("a").read() + open("b").read() + str(rate))
    """
    write_script(source, "one.py")
    for name in "ab":
        Path(name).write_text("equal")
    tracked(f"for n in 1 2 x; do {sys.executable} one.py $n; done", launcher=["sh"], code=2)
    for rate in (1, 2):
        answer = str(provtrack.open_store().why(f"{rate}.txt"))
        assert f"params  rate={rate}" in answer
        assert "also used as b" in answer
    main(["show"])
    page = capsys.readouterr().out
    assert "invalid int value: 'x'" in page
    assert "exits.py" not in page


def test_a_python_that_cannot_be_reached_is_reported():
    done = tracked("print(1)", launcher=[sys.executable, "-I"])
    assert "ran untracked" in done.stderr
    assert (only_run().status, printed(only_run())) == ("finished", "1")


@pytest.mark.slow
def test_a_secret_is_in_no_file(store):
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--api-key")
        print(parser.parse_args())
    """
    secret = "s3cr3t-" + "a1b2c3d4e5"
    assert secret in tracked(source, "--api-key", secret).stdout
    assert printed(only_run()) == "Namespace(api_key='[REDACTED]')"
    assert only_run().params == {"api_key": "[REDACTED]"}
    assert not any(secret.encode() in p.read_bytes() for p in store.rglob("*") if p.is_file())


@pytest.mark.slow
def test_a_script_that_starts_a_run_joins_this_one():
    source = """
        import provtrack
        with provtrack.start_run("own", name="theirs", params={"lr": 0.1}, tags=["t"]) as run:
            run.log({"x": 1})
            open("logged.txt", "w").write("1")
            run.log_artifact("logged.txt", name="by hand")
        open("later.txt", "w").write("2")
        print(run.id)
    """
    done = tracked(source, options=["--name", "mine", "--tag", "s"])
    view = only_run()
    assert (view.id, view.experiment, view.name) == (done.stdout.strip(), "own", "mine")
    assert (view.params, view.tags, view.status) == ({"lr": 0.1}, ["s", "t"], "finished")
    assert files() == [("output", "by hand"), ("output", "later.txt")]
    assert rows(view.metrics(), "name", "value") == [("x", 1)]


@pytest.mark.slow
def test_a_script_that_joins_keeps_its_promise_to_lose_nothing():
    source = """
        import os, signal, provtrack
        run = provtrack.start_run(flush_interval=0)
        for step in range(100):
            run.log({"x": step})
        os.kill(os.getpid(), signal.SIGKILL)
    """
    tracked(source, code=-signal.SIGKILL)
    assert only_run().summary("x").count == 100


@pytest.mark.slow
def test_a_script_that_joins_gives_the_carbon_intensity():
    source = "import provtrack; provtrack.start_run(carbon_intensity_g_per_kwh=380)"
    tracked(source, env=os.environ | {"PROVTRACK_CARBON_INTENSITY_G_PER_KWH": "50"})
    assert only_run().describe()["energy"]["carbon_intensity_g_per_kwh"] == 380


@pytest.mark.slow
def test_further_trials_are_runs_of_their_own():
    tracked("""
        import provtrack
        for trial in range(3):
            provtrack.start_run(name=f"trial{trial}")
            provtrack.log({"x": trial})
            open("out", "w").write(str(trial))
            provtrack.end_run("failed" if trial == 0 else None)
    """)
    first, *others = map(provtrack.open_store().run, ["trial0", "trial1", "trial2"])
    assert [view.status for view in (first, *others)] == ["failed", "finished", "finished"]
    for trial, view in enumerate([first, *others]):
        assert rows(view.metrics(), "value") == [(trial,)]
        assert files(view) == [("output", "out")]
        assert view.artifact_path("out").read_text() == str(trial)
    assert {view.parent for view in others} == {first.id}


@pytest.mark.slow
def test_a_child_of_this_run_is_not_this_run():
    tracked("import provtrack as p; p.start_run(name='child', parent=p.active_run().id).end()")
    store = provtrack.open_store()
    assert store.run("child").parent == store.run("train").id


@pytest.mark.slow
def test_a_run_is_resumed_by_its_id():
    for code in (1, 0):
        tracked(f"exit({code})", options=["--run-id", "job"], code=code)
    assert (only_run().attempts, only_run().status) == (2, "finished")
    assert "has finished" in tracked("", options=["--run-id", "job"], code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "Write it last"),
        (["train.py"], "Try `python train.py`"),
        (["--input", "absent", "--", "true"], "no file or directory 'absent'"),
    ],
)
def test_a_command_that_cannot_start_leaves_no_run(arguments, remedy, capsys, store):
    assert main(["run", *arguments]) == 2
    assert remedy in capsys.readouterr().err
    assert not store.exists()


def test_disabled_it_only_runs_the_command(store):
    done = tracked("print(1); exit(3)", env=os.environ | {"PROVTRACK_DISABLED": "1"}, code=3)
    assert (done.stdout, store.exists()) == ("1\n", False)


@pytest.mark.parametrize("disabled", ["0", "1"])
def test_the_command_ignores_no_signal_that_it_would_not_have(disabled):
    command = ["grep", "SigIgn", "/proc/self/status"]
    environment = os.environ | {"PROVTRACK_DISABLED": disabled}
    ignored = subprocess.check_output([*RUN, "--", *command], env=environment)
    assert ignored == subprocess.check_output(command)
