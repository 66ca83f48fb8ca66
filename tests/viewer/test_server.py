"""Who may ask the server, and what it will hand over."""

import hashlib
import io
import json
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

import provtrack
from provtrack._cli import main
from provtrack._viewer.server import serve
from tests.support import write_script
from tests.viewer import stores
from tests.viewer.driving import PROVTRACK, client_of, serving

PATHS = ["/", "/plotly.js", "/token", "/api/runs", "/artifact", "/report", "/nothing"]


@pytest.fixture
def client(link):
    with client_of(link) as opened:
        yield opened


def fetch(client, run, name, content):
    sha256 = hashlib.sha256(content.encode()).hexdigest()
    return client.get("/artifact", params={"run": run, "name": name, "sha256": sha256})


def test_nothing_is_served_without_the_token(client, link):
    cookie = client.get(link).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite" in cookie
    assert client.get("/api/runs").status_code == 200
    client.cookies.clear()
    for path in PATHS:
        for query in ({}, {"token": ""}, {"token": "é"}, {"token": link.partition("=")[2][:-1]}):
            assert client.get(path, params=query).status_code == 401
    wrong = {"cookie": f"{cookie.partition('=')[0]}=wrong"}
    assert client.get("/api/runs", headers=wrong).status_code == 401


def test_the_host_must_be_this_machine_on_any_port(client, link):
    for host in ("localhost:9999", "127.0.0.1:1234", "[::1]:80", "LOCALHOST"):
        assert client.get(link, headers={"host": host}).status_code == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.test:80", "localhost:1@a.test"):
        assert client.get(link, headers={"host": host}).status_code == 403


def test_the_page_may_run_only_its_own_script(client):
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.slow
def test_each_save_is_an_attachment_with_its_own_bytes(client, full_store):
    for content in ("first", "second"):
        assert fetch(client, "media", "notes.txt", content).text == content
    page = fetch(client, "markup", stores.MARKUP, stores.MARKUP)
    assert page.text == stores.MARKUP
    assert page.headers["content-type"] == "application/octet-stream"
    assert page.headers["content-disposition"].startswith("attachment")
    assert page.headers["x-content-type-options"] == "nosniff"

    saves = provtrack.open_store(full_store).run("media").artifacts().to_pylist()
    query = {"run": "media", "name": "shards", "sha256": saves[-1]["sha256"]}
    archive = zipfile.ZipFile(io.BytesIO(client.get("/artifact", params=query).content))
    assert {name: archive.read(name) for name in archive.namelist()} == {"0.bin": b"zero"}


def test_an_input_that_another_run_saved_is_served_from_the_store(client, full_store):
    assert fetch(client, "reader", "notes.txt", "second").text == "second"
    assert fetch(client, "reader", "outside.bin", "not for the browser").status_code == 404
    inputs = client.get("/api/artifacts", params={"with": '{"run":"reader"}'}).json()[:3]
    assert [each["stored"] for each in inputs] == [True, False, False]

    query = {"run": "reader", "name": "shards", "sha256": inputs[1]["sha256"]}
    archive = zipfile.ZipFile(io.BytesIO(client.get("/artifact", params=query).content))
    assert {name: archive.read(name) for name in archive.namelist()} == {"0.bin": b"zero"}


def test_a_reference_is_not_served(client, full_store):
    assert provtrack.open_store(full_store).run("media").artifact_path("outside.bin").exists()
    refused = fetch(client, "media", "outside.bin", "not for the browser")
    assert refused.status_code == 404
    assert "provtrack get" in refused.json()["error"]
    assert fetch(client, "../..", "outside.bin", "").status_code == 404


@pytest.mark.slow
def test_a_link_out_of_the_store_is_not_followed_and_the_store_is_not_written(store, tmp_path):
    def files():
        paths = (path for path in store.rglob("*") if not path.is_relative_to(store / "cache"))
        return {path: path.lstat().st_mtime_ns for path in paths}

    with stores.start(store, "linked") as run:
        run.log({"loss": 1})
        outside = stores.save(run, tmp_path, "file.txt", "content")
        run.use_artifact(outside, name="input")
    inside = provtrack.open_store().run("linked").artifact_path("file.txt")
    inside.unlink()
    inside.symlink_to(outside)
    before = files()
    with serving(store) as link, client_of(link) as client:
        assert fetch(client, "linked", "file.txt", "content").status_code == 404
        assert fetch(client, "linked", "input", "content").status_code == 404
        for question in ("run", "lineage", "phases", "outliers", "media"):
            client.get(f"/api/{question}", params={"with": '{"run":"linked"}'}).raise_for_status()
        assert client.post("/api/runs").status_code == 405
    assert files() == before


@pytest.mark.parametrize(
    ("question", "given", "status", "said"),
    [
        ("nothing", "{}", 404, "no question 'nothing'"),
        ("run", "[", 400, "Give a JSON object"),
        ("run", "{}", 400, "run: Missing"),
        ("run", '{"run":"gone"}', 404, "No run matches 'gone'"),
        ("series", '{"run":"a0","metric":["loss",null],"span":[NaN,1]}', 400, "span"),
        ("frame", '{"run":"a0","kind":"text","metric":["x",null],"index":0}', 404, "no text 0"),
    ],
)
def test_a_bad_question_is_refused_in_words(client, question, given, status, said):
    refused = client.get(f"/api/{question}", params={"with": given})
    assert (refused.status_code, said in refused.json()["error"]) == (status, True), refused.text


@pytest.mark.slow
def test_it_listens_only_on_the_loopback_and_stops_quietly(full_store):
    command = [*PROVTRACK, "ui", "--store", full_store, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        with client_of(next(line.strip() for line in server.stdout if "token=" in line)):
            sockets = [each for each in psutil.net_connections() if each.pid == server.pid]
        server.send_signal(signal.SIGINT)
        assert server.stderr.read() == ""
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.slow
def test_python_serves_beside_a_running_event_loop_and_goes_on_after_an_interrupt(full_store):
    script = write_script("""
        import asyncio, logging, sys
        import provtrack
        from provtrack._viewer.server import serve

        async def cell():
            try:
                serve(provtrack.open_store(sys.argv[1]), port=0)
            except KeyboardInterrupt:
                logging.warning("stopped")

        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        asyncio.new_event_loop().run_until_complete(cell())
    """)
    with subprocess.Popen(
        [sys.executable, script, full_store], stdout=subprocess.PIPE, text=True
    ) as server:
        with client_of(next(line.strip() for line in server.stdout if "token=" in line)) as client:
            assert "a0" in client.get("/api/runs").json()["columns"]["id"]
        server.send_signal(signal.SIGINT)
        assert server.stdout.read().endswith("stopped\n")
    assert server.returncode == 0


def test_serve_names_a_bad_argument(full_store):
    with pytest.raises(TypeError, match="Call open_store"):
        serve(full_store)
    with pytest.raises(ValueError, match="port=70000"):
        serve(provtrack.open_store(full_store), port=70_000)


def test_a_busy_port_is_one_message(full_store, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["ui", "--store", str(full_store), "--port", port]) == 2
    assert f"port {port}: it is in use" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["ui", "report"])
def test_a_missing_extra_is_named(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert main([command]) == 2
    assert 'needs plotly. In a checkout of provtrack, run `pip install ".[ui]"`' in (
        capsys.readouterr().err
    )


def test_a_trace_reads_no_file_that_the_request_names(client, full_store):
    outside = full_store.with_name("raw.csv")
    copy = full_store.with_name("copy-of-raw.csv")
    copy.write_bytes(outside.read_bytes())
    for path, runs in ((outside, ["train", "evaluate"]), (copy, [])):
        given = json.dumps({"direction": "impact", "path": str(path)})
        nodes = client.get("/api/trace", params={"with": given}).json()["nodes"]
        assert [node["id"] for node in nodes if node["type"] == "run"] == runs


@pytest.mark.slow
def test_a_terminated_server_runs_its_exit_handlers(full_store):
    script = write_script("""
        import sys, tempfile
        from provtrack._cli import main

        kept = tempfile.TemporaryDirectory(dir=".", prefix="as-for-a-rollup")
        sys.exit(main(["ui", "--store", sys.argv[1], "--port", "0"]))
    """)
    with subprocess.Popen([sys.executable, script, full_store], stdout=subprocess.PIPE) as server:
        next(line for line in server.stdout if b"token=" in line)
        assert list(Path().glob("as-for-a-rollup*"))
        server.terminate()
    assert (server.returncode, list(Path().glob("as-for-a-rollup*"))) == (128 + signal.SIGTERM, [])
