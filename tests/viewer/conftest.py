import contextlib
import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

import provtrack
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
        context = browser.new_context(viewport={"width": 1280, "height": 1000})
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
        card.locator("div.plot :is(.trace, .hm)").first.wait_for(state="attached")
        return self.card(title).locator("div.plot").evaluate("(plot) => plot.data")

    def line_traces(self, title):
        """Without the edges of bands, and marks."""
        return [t for t in self.traces(title) if t.get("meta") == "line"]

    def lines(self, title):
        return [(trace["x"], trace["y"]) for trace in self.line_traces(title)]

    def marks(self, title, symbol):
        marked = [trace for trace in self.traces(title) if "yaxis" in trace]
        return [x for trace in marked if trace["marker"]["symbol"] == symbol for x in trace["x"]]

    def layout(self, title):
        self.traces(title)
        return self.card(title).locator("div.plot").evaluate("(plot) => plot.layout")

    def point(self, title, x, y=None):
        """Where these values are on the screen. With no y, it is halfway up the chart."""
        axes = self.layout(title)
        box = self.card(title).locator(".nsewdrag").bounding_box()
        (left, right), (low, high) = axes["xaxis"]["range"], axes["yaxis"]["range"]
        down = 0.5 if y is None else (high - y) / (high - low)
        return box["x"] + box["width"] * (x - left) / (right - left), box["y"] + box[
            "height"
        ] * down

    def tooltip(self, x, y):
        """The heading and the rows of the tooltip at this place on the screen."""
        self.page.mouse.move(x, y)
        tooltip = self.page.locator(".tooltip")
        expect(tooltip).to_be_visible()
        rows = tooltip.locator("div").evaluate_all(
            "(rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent))"
        )
        return tooltip.locator("header").inner_text(), rows

    def drag_between(self, start, end):
        mouse = self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=4)
        mouse.up()

    def drag(self, title, start, end):
        before = self.page.url
        self.drag_between(self.point(title, start), self.point(title, end))
        self.page.wait_for_url(lambda url: url != before)

    def state(self):
        return dict(parse_qsl(urlsplit(self.settled().url).fragment, keep_blank_values=True))

    def settings(self, title):
        self.card(title).get_by_role("button", name="Settings of").click()
        return self.settled().get_by_role("dialog")

    def exported(self, title, format):
        self.traces(title)
        self.card(title).get_by_role("button", name="Export").click()
        with self.page.expect_download() as saved:
            self.page.get_by_role("dialog").get_by_role("button", name=format).click()
        return Path(saved.value.path()).read_bytes()

    def names(self):
        """The runs and the groups of the table."""
        return self.settled().locator(".runs td.label > :is(a.run, span)").all_text_contents()

    def column(self, title):
        """A column of the table of runs."""
        heads = self.settled().locator(".runs th")
        at = heads.evaluate_all("(all) => all.map((th) => th.dataset.key)").index(title)
        return [row[at] for row in self.rows(self.page.locator(".runs"))]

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
        own = (address.partition("?")[0], "data:", "blob:")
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


@pytest.fixture
def serve(viewer_of):
    """Serves a store to a page, which is closed before its server is."""
    with contextlib.ExitStack() as stack:

        def serve(store):
            viewer = viewer_of(stack.enter_context(serving(store)))
            stack.callback(viewer.page.close)
            return viewer

        yield serve


@pytest.fixture
def report_of(viewer_of, tmp_path):
    def report_of(runs, **options):
        path = tmp_path / f"report-{len(viewer_of.pages)}.html"
        provtrack.write_report(path, runs, **options)
        return viewer_of(path.as_uri())

    return report_of
