"""Goes along the viewer's main paths in Firefox, and prints what it saw as JSON.

    python -m tests.viewer.firefox STORE REPORT FOLDER

It is a program so that it can run, with its server, where the only network is loopback. Playwright
drives only its own build of Firefox, so this uses Mozilla's Marionette.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.viewer.driving import IS_SETTLED, VIEWS, serving

_NOTE_PROBLEMS = """
    window.problems = [];
    for (const type of ["error", "unhandledrejection", "securitypolicyviolation"]) {
        addEventListener(type, (e) => problems.push(`${e.message ?? e.reason ?? e.blockedURI}`));
    }"""
_LOSS = "[aria-label='train/loss']"


@contextlib.contextmanager
def firefox(folder):
    (profile := folder / "profile").mkdir()
    preferences = {"browser.download.dir": str(folder), "browser.download.folderList": 2}
    lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [shutil.which("firefox-esr") or "firefox", "--headless", "--marionette"]
    environment = os.environ | {"HOME": str(folder)}
    with subprocess.Popen(
        [*command, "--profile", profile], stdout=sys.stderr, env=environment
    ) as process:
        try:
            browser = Marionette("127.0.0.1")
            browser.start_session(timeout=120)
            browser.set_window_rect(width=1280, height=1000)
            browser.timeout.implicit = 120
            yield browser
        finally:
            process.terminate()


class Page:
    def __init__(self, browser, address, downloads):
        self.browser, self.downloads = browser, downloads
        browser.navigate(address)
        self.run(_NOTE_PROBLEMS)

    def run(self, script, *arguments):
        return self.browser.execute_script(script, arguments, sandbox=None)

    def wait(self, condition):
        return Wait(self.browser, timeout=120, interval=0.02).until(lambda _: condition())

    def settle(self):
        self.browser.execute_async_script("setTimeout(arguments[0], 50)")
        self.wait(lambda: self.run(f"return ({IS_SETTLED})()"))

    def open(self, view, **state):
        self.run("location.hash = arguments[0]", urlencode({"view": view, **state}))
        self.settle()

    def find(self, selector):
        self.settle()
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        self.settle()
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def plot(self, expression):
        self.run("arguments[0].scrollIntoView({block: 'center'})", self.find(_LOSS))
        self.find(f"{_LOSS} .trace")
        return self.run(f"return arguments[0].{expression}", self.find(f"{_LOSS} div.plot"))

    def mouse(self):
        return self.browser.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    def drag(self, element, start, end):
        """The points are measured from the element's centre."""
        mouse = self.mouse().pointer_move(*start, origin=element).pointer_down()
        mouse.pointer_move(*end, duration=100, origin=element).pointer_up().perform()

    def download(self, button, suffix):
        def saved():
            is_busy = any(self.downloads.glob("*.part"))
            paths = self.downloads.glob(f"*{suffix}")
            return not is_busy and next((path for path in paths if path.stat().st_size), None)

        button.click()
        path = self.wait(saved)
        content = path.read_bytes()
        path.unlink()
        return content


def walk(page):
    seen = {"alerts": []}
    for run in ("media", "samples", "ranks", "markup"):
        for view in VIEWS:
            page.open(view, run=run, runs=f"{run},many")
            seen["alerts"] += page.texts("[role=alert], img[src=x]")

    page.open("runs", runs="a0,a1,b0,b1")
    page.find("[aria-label='Filter runs']").send_keys("lr=0.1", Keys.ENTER)
    page.wait(lambda: len(page.texts(".runs a.run")) == 2)
    seen["filtered"] = page.texts(".runs a.run")
    page.find("nav a[href*='view=charts']").click()
    seen["lines"] = page.plot("data.filter((t) => t.meta === 'line').map((t) => t.y)")
    area = page.find(f"{_LOSS} .nsewdrag")
    page.mouse().pointer_move(0, 0, origin=area).perform()
    page.find(".tooltip header")
    seen["tooltip"] = page.texts(".tooltip header, .tooltip b")
    page.drag(area, (-100, 0), (100, 0))
    page.wait(lambda: page.plot("layout.xaxis.range[0]") > 0)
    page.browser.go_back()
    page.wait(lambda: page.plot("layout.xaxis.range[0]") <= 0)
    for name in ("CSV", "SVG", "PNG"):
        page.find(f"{_LOSS} button[aria-label^='Export']").click()
        button = page.browser.find_element(By.XPATH, f"//button[starts-with(., '{name}')]")
        seen[name] = page.download(button, f".{name.lower()}")[:200].decode("latin-1")
    page.open("charts", runs="a0,a1", group="params.lr")
    seen["mean"] = page.plot("data.find((t) => t.meta === 'line').y")

    page.open("sweep", filter="experiment=sweep", runs="a0,a1,b0,b1")
    page.drag(page.find("[aria-label='Scatter'] [aria-label='a1']"), (-30, -10), (12, 10))
    page.wait(lambda: len(page.texts(".runs a.run")) < 4)
    seen["brushed"] = page.texts(".runs a.run")

    page.open("lineage", runs="evaluate")
    page.find(".node[title='scores.json']").click()
    seen["upstream"] = page.texts(".nodes td:first-child button")
    page.open("log", run="media")
    seen["log"] = page.texts(".line")
    page.open("media", run="media", runs="media")
    seen["image"] = page.wait(lambda: page.find("main img").get_property("naturalWidth"))
    page.open("artifacts", run="evaluate")
    seen["file"] = page.download(page.find("[aria-label^='Download']"), ".json").decode()

    ink = "return getComputedStyle(document.body).color"
    light = page.run(ink)
    page.find("[aria-label='Switch between light and dark']").click()
    seen["themes"] = len({light, page.run(ink)})
    return seen | {"problems": page.run("return window.problems.concat(window.hit ?? [])")}


def main(store, report, folder):
    with firefox(Path(folder)) as browser, serving(store) as link:
        addresses = {"report": report, "link": link}
        seen = {how: walk(Page(browser, at, Path(folder))) for how, at in addresses.items()}
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
