// Puts the page together, and shows the view that the link names.

import { catalog } from "./catalog.js";
import { loadPlotly } from "./charts/plot.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { moment } from "./format.js";
import { live, updateAll } from "./live.js";
import { closePopover, hideTooltip, showTrouble } from "./popups.js";
import { scene } from "./scene.js";
import { showConnection, topBar } from "./shell.js";
import { sideBar } from "./side_bar.js";
import { isReport, openReport, request } from "./source.js";
import { get, onChange, setSilently, unreadable } from "./state.js";
import { artifactsView } from "./views/artifacts.js";
import { chartsView, notebookCharts } from "./views/charts.js";
import { diffView } from "./views/diff.js";
import { lineageView } from "./views/lineage.js";
import { logView } from "./views/log.js";
import { mediaView } from "./views/media.js";
import { overviewView } from "./views/overview.js";
import { ranksView } from "./views/ranks.js";
import { runsView } from "./views/runs.js";
import { samplesView } from "./views/samples.js";
import { saveView } from "./views/save.js";
import { sweepView } from "./views/sweep.js";
import { breakable, empty, forgetPages, status } from "./widgets.js";

/**
 * @typedef {object} View
 * @property {string} title
 * @property {(run: string) => Child} show
 * @property {boolean} [ofOneRun]
 * @property {boolean} [hasTable] The table of runs takes the place of the side bar.
 * @property {boolean} [hasCharts]
 * @property {string} [tab] The view whose tab it lies under, if it has none of its own.
 */

/** @type {Record<string, View>} */
const VIEWS = {
  runs: { title: "Runs", show: runsView, hasTable: true },
  sweep: { title: "Sweep", show: sweepView, hasTable: true },
  charts: { title: "Charts", show: chartsView, hasCharts: true },
  lineage: { title: "Lineage", show: lineageView },
  diff: { title: "Diff", show: diffView },
  overview: { title: "Overview", show: overviewView, ofOneRun: true, hasCharts: true },
  ranks: { title: "Ranks", show: ranksView, ofOneRun: true, hasCharts: true },
  samples: { title: "Samples", show: samplesView, ofOneRun: true },
  media: { title: "Media", show: mediaView, ofOneRun: true },
  log: { title: "Log", show: logView, ofOneRun: true },
  artifacts: { title: "Artifacts", show: artifactsView, ofOneRun: true },
  save: { title: "Save", show: saveView, ofOneRun: true, tab: "artifacts" },
};

let firstView = "runs";
const viewName = () => Object.keys(VIEWS).find((name) => name === get("view")) ?? firstView;
const tabName = () => VIEWS[viewName()].tab ?? viewName();
const pageKey = () => `${viewName()} ${VIEWS[viewName()].ofOneRun ? get("run") : ""}`;
let shownKey = "";

async function page() {
  const { rows, byId } = await catalog();
  const view = VIEWS[viewName()];
  if (!rows.length) {
    const call = 'with provtrack.start_run("first") as run:\n    run.log({"loss": 0.5}, step=0)';
    return h(
      "main",
      {},
      empty("No runs yet", "Try `provtrack demo`, or record one of your own.", call),
    );
  }
  // The run is named in the link, so that a new run cannot displace it.
  if (view.ofOneRun && get("run") === null) {
    setSilently({ run: ((await scene()).ticked[0] ?? rows[0]).id });
  }
  const run = get("run") ?? "";
  const place = () => ({
    viewOfARun: VIEWS[viewName()].ofOneRun ? tabName() : null,
    hasGroups: viewName() === "charts",
  });
  if (!isReport) document.title = `${view.title} · provtrack`;
  shownKey = pageKey();
  const content =
    view.ofOneRun && !byId.has(run)
      ? empty("No such run", `There is no run ${run} here. Choose one from the list.`)
      : h(
          "div.view.scroll",
          { class: `of-${viewName()}`, tabindex: -1, "data-key": shownKey },
          view.ofOneRun && heading(run),
          view.show(run),
        );
  return [h("main", {}, content), !view.hasTable && sideBar(place)];
}

/** @param {string} run */
function heading(run) {
  return live(h("header.heading"), async () => {
    const { byId, cell } = await catalog();
    const row = byId.get(run);
    if (!row) return null;
    const [experiment, group] = [cell(row, "experiment"), cell(row, "group")];
    const about = [
      row.id,
      experiment !== row.name && experiment,
      group,
      moment(cell(row, "started")),
    ];
    return [
      h("h1", {}, breakable(row.label)),
      status(row.status),
      cell(row, "tags").map((/** @type {string} */ tag) => h("span.tag", {}, tag)),
      h("p", {}, about.filter(Boolean).join("  ·  ")),
    ];
  });
}

function dropWhatIsUnreadable() {
  const names = unreadable();
  if (!names.length) return;
  setSilently(Object.fromEntries(names.map((name) => [name, null])));
  showTrouble(
    "The link may be cut short.",
    `These parts of it cannot be read: ${names.join(", ")}.`,
  );
}

async function start() {
  if (isReport) await openReport();
  const about = isReport ? await request("about") : null;
  onChange(() => {
    if (shownKey !== pageKey()) {
      // The view that is being left must not read the link of the next one.
      document.querySelector(".view")?.remove();
      for (const tidy of [closePopover, hideTooltip, forgetPages]) tidy();
    }
    dropWhatIsUnreadable();
    updateAll();
  });
  if (about?.notebook) {
    document.body.append(notebookCharts(about.notebook));
    return updateAll();
  }
  if (about?.layout && !location.hash) {
    setSilently(Object.fromEntries(new URLSearchParams(about.layout)));
  }
  if (isReport && !about?.layout && (await catalog()).rows.length === 1) firstView = "overview";
  const focusView = () => /** @type {HTMLElement} */ (document.querySelector(".view"))?.focus();
  const tabs = [false, true].map((ofOneRun) =>
    Object.entries(VIEWS)
      .filter(([, view]) => Boolean(view.ofOneRun) === ofOneRun && !view.tab)
      .map(([name, { title }]) => /** @type {[string, string]} */ ([name, title])),
  );
  document.body.append(
    h(
      "div.app",
      {},
      h("button.skip", { onclick: focusView }, "Skip to the view"),
      topBar(tabs, tabName, about?.made),
      live(h("div.page"), page),
    ),
  );
  dropWhatIsUnreadable();
  updateAll();
  if (VIEWS[viewName()].hasCharts) loadPlotly(); // while the server reads
  if (!isReport) {
    history.replaceState(null, "", location.pathname + location.hash); // the token is now a cookie
    follow(showConnection);
  }
}

start();
