"""The real server and a real browser, for the tests, the benchmark and the README's picture."""

import base64
import contextlib
import gzip
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx

PROVTRACK = [sys.executable, "-m", "provtrack"]
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
VIEWS = "runs sweep charts lineage diff overview ranks samples media log artifacts".split()  # noqa: SIM905
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
IS_SETTLED = """() =>
    document.querySelector(".app, .compact") !== null && !document.querySelector("[aria-busy]")"""


@contextlib.contextmanager
def serving(store):
    """Yields the link that `provtrack ui` prints."""
    command = [*PROVTRACK, "ui", "--store", str(store), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.strip() for line in server.stdout if "token=" in line)
        finally:
            server.send_signal(signal.SIGTERM)


@contextlib.contextmanager
def client_of(link):
    with httpx.Client(base_url=link.partition("?")[0], trust_env=False, timeout=60) as client:
        client.get(link).raise_for_status()
        yield client


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


def embedded_in(report, element_id):
    packed = re.search(f'id="{element_id}">([^<]*)<', Path(report).read_text("utf-8"))[1]
    return gzip.decompress(base64.b64decode(packed))


def settle(page):
    """Wait until nothing on the page is loading or being drawn."""
    page.evaluate("() => new Promise((done) => setTimeout(done))")  # after any hashchange
    page.wait_for_function(IS_SETTLED, polling=10)  # a locator would look only twice a second
