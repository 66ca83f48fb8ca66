import contextlib
import http.server
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import provtrack
from provtrack._api.monitor import outbox
from provtrack.integrations import wandb
from tests.support import wait_until, write_script

HOSTILE = "<!channel> & $(touch hacked) `touch hacked` \x1b[31m\nsecond line"


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_RETRY_S", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.contextmanager
def webhook(*first_statuses):
    """Yield a URL on loopback and the posts that it accepted. It first answers with these."""
    accepted, statuses = [], list(first_statuses)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = statuses.pop(0) if statuses else 200
            accepted.extend([body] * (status == 200))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret-path", accepted
        finally:
            server.shutdown()
            thread.join()


def diverged(run_id="job"):
    for rank in range(2):
        with provtrack.start_run(run_id=run_id, rank=rank, world_size=2) as run:
            run.log({"loss": float("nan")}, step=0)
            run.alert("Look", HOSTILE, level="error")


def received(name="got.jsonl"):
    path = Path(name)
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def test_each_finding_alert_and_ending_is_sent_once_and_stays_text(cli):
    diverged()
    with webhook() as (url, posts):
        for _ in range(2):
            result = cli("monitor", "job", "--exec", "cat >> got.jsonl", "--webhook", url)
            assert (result.status, result.out.count("\n"), "\x1b" in result.out) == (0, 3, False)
    got = received()
    assert [(each["run"], each["kind"]) for each in got] == [
        ("job", kind) for kind in ("alert", "non_finite", "ended")
    ]
    assert (got[0]["evidence"]["text"], got[0]["ranks"]) == (HOSTILE, [0, 1])
    assert not Path("hacked").exists()
    assert (len(posts), "&lt;!channel&gt; &amp; " in posts[0]["text"]) == (3, True)


def test_a_failing_webhook_is_retried_and_reported_without_its_url(cli):
    diverged()
    with webhook(500, 302) as (url, posts):
        result = cli("monitor", "job", "--webhook", url)
    assert (result.status, len(posts)) == (0, 3)
    assert "answered 500" in result.err
    assert "answered 302" in result.err
    assert "secret-path" not in result.err


def test_what_could_not_be_delivered_is_sent_by_the_next_monitor(cli):
    diverged()
    command = "test -e mended && cat >> got.jsonl"
    result = cli("monitor", "job", "--exec", command)
    assert (result.status, "was not given 3" in result.err) == (1, True)
    Path("mended").touch()
    assert (cli("monitor", "job", "--exec", command).status, len(received())) == (0, 3)


def test_under_cron_old_runs_are_passed_over_and_one_that_came_and_went_is_not(cli):
    diverged("old")
    cli("monitor", "--once", "--exec", "cat >> got.jsonl")
    diverged("new")
    for _ in range(2):
        cli("monitor", "--once", "--exec", "cat >> got.jsonl")
    assert [each["run"] for each in received()] == ["new"] * 3


def test_a_wandb_alert_has_its_level_and_waits_before_it_repeats(cli):
    run = wandb.init()
    for _ in range(3):
        wandb.alert("Low accuracy", "0.1", level=wandb.AlertLevel.WARN)
    run.finish()
    alerts = [json.loads(line) for line in cli("monitor", run.id, "--json").out.splitlines()][:-1]
    assert [(each["severity"], each["summary"]) for each in alerts] == [
        ("warning", "Low accuracy: 0.1")
    ]


@pytest.mark.parametrize(
    "words", [["--webhook", "file:///x"], ["--webhook", "x"], ["--exec", " "], ["--interval", "0"]]
)
def test_a_bad_option_is_refused_by_name(cli, words):
    diverged()
    assert words[0] in cli("monitor", "job", *words).refusal


@pytest.mark.slow
def test_a_monitor_that_follows_the_store_sees_a_job_that_is_killed(store):
    provtrack.open_store(store, create=True)
    script = write_script("""
        import time, provtrack
        provtrack.start_run().alert("Begun")
        time.sleep(600)
    """)
    command = ["monitor", "--interval", "0.1", "--exec", "cat >> got.jsonl"]
    with (
        subprocess.Popen([sys.executable, "-m", "provtrack", *command]) as monitor,
        subprocess.Popen([sys.executable, script]) as job,
    ):
        try:
            wait_until(received)
            job.kill()
            wait_until(lambda: Path("got.jsonl").read_text().count("\n") == 3)
        finally:
            job.kill()
            monitor.send_signal(signal.SIGINT)
    assert [each["kind"] for each in received()] == ["alert", "crash", "ended"]
