import contextlib
import os
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.conftest import LAUNCHER_VARIABLES
from tests.viewer import stores
from tests.viewer.driving import CHROMIUM, PROVTRACK, chromium, serving, settle

TIMEOUT_MS = 120_000  # it only turns a hang into a failure
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def full_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in [name for name in os.environ if name.startswith(LAUNCHER_VARIABLES)]:
            patch.delenv(name)
        stores.everything(folder / "store", folder)
    return folder / "store"


@pytest.fixture(scope="session")
def link(full_store):
    with serving(full_store) as printed:
        yield printed


@pytest.fixture(scope="session")
def report(full_store):
    path = full_store.with_name("report.html")
    subprocess.run([*PROVTRACK, "report", "--store", full_store, "-o", path], check=True)
    return path.as_uri()


# Not for the session: while playwright runs, so does an event loop that other tests would meet.
@pytest.fixture(scope="module")
def profile():
    """Pages share it, since a new one costs Chromium five times as much as a page does."""
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1440, "height": 1000})
        context.set_default_timeout(TIMEOUT_MS)
        yield context


class Viewer:
    """A page, with ways to ask what it has drawn."""

    def __init__(self, page, address):
        self.page, self.address = page, address

    def open(self, view, **state):
        self.page.goto(f"{self.address}#{urlencode({'view': view, **state})}")
        self.address = self.page.url.partition("#")[0].partition("?")[0]  # the token would reload
        return self.settled()

    def settled(self):
        settle(self.page)
        return self.page

    def card(self, title):
        return self.settled().get_by_role("region", name=title, exact=True)

    def traces(self, title):
        """What plotly holds for the chart, once it has put it on the screen."""
        card = self.card(title)
        card.evaluate("(card) => card.scrollIntoViewIfNeeded()")
        card.locator("div.plot .trace").first.wait_for(state="attached")
        return self.card(title).locator("div.plot").evaluate("(plot) => plot.data")

    def line_traces(self, title):
        """Without the edges of bands, and marks."""
        return [t for t in self.traces(title) if t["hoverinfo"] == "none" and "yaxis" not in t]

    def lines(self, title):
        return [(trace["x"], trace["y"]) for trace in self.line_traces(title)]

    def marks(self, title, symbol):
        marked = [trace for trace in self.traces(title) if "yaxis" in trace]
        return [x for trace in marked if trace["marker"]["symbol"] == symbol for x in trace["x"]]

    def point(self, title, x):
        """Where that x is on the screen, halfway up the chart."""
        self.traces(title)
        return (
            self.card(title)
            .locator("div.plot")
            .evaluate(
                """(plot, x) => {
                    const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
                    const [low, high] = plot.layout.xaxis.range;
                    return [box.x + (box.width * (x - low)) / (high - low), box.y + box.height / 2];
                }""",
                x,
            )
        )

    def drag(self, title, start, end):
        mouse = self.page.mouse
        mouse.move(*self.point(title, start))
        mouse.down()
        mouse.move(*self.point(title, end), steps=4)
        mouse.up()
        self.page.wait_for_url("**zoom=*")

    def rows(self, within):
        return within.locator("tbody tr").evaluate_all(
            "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        )


class Pages:
    """Opens pages, and notes each error that one logs and each request to another origin."""

    def __init__(self, profile):
        self.profile, self.problems, self.pages = profile, [], []

    def __call__(self, address):
        page, problems = self.profile.new_page(), self.problems
        self.pages.append(page)
        own = (address.partition("?")[0], "data:")
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        return Viewer(page, address)

    def check(self):
        seen, self.problems[:] = list(self.problems), []
        assert seen == []

    def close(self):
        for page in self.pages:
            page.close()


@pytest.fixture
def viewer_of(profile):
    """Each test also promises that no page logs an error, or asks another origin for anything."""
    with contextlib.closing(Pages(profile)) as pages:
        yield pages
        pages.check()


@pytest.fixture(scope="module", params=["link", "report"])
def kept_page(request, profile):
    """One for all of a module's tests, since a new page has to load plotly.js."""
    with contextlib.closing(Pages(profile)) as pages:
        yield pages, pages(request.getfixturevalue(request.param))


@pytest.fixture
def viewer(kept_page):
    """The server and the report, which must show the same."""
    pages, viewer = kept_page
    yield viewer
    viewer.page.mouse.move(0, 0)
    pages.check()


@pytest.fixture
def served(viewer_of, link):
    return viewer_of(link)
