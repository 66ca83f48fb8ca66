// @ts-nocheck
// Puts the page together, and shows the view that the URL names.

import { catalog } from "./catalog.js";
import { h } from "./dom.js";
import { follow } from "./follow.js";
import { moment } from "./format.js";
import { live, updateAll } from "./live.js";
import { loadPlotly } from "./plot.js";
import { showConnection, sideBar, topBar } from "./shell.js";
import { request, isReport } from "./source.js";
import { get, onChange, setSilently } from "./state.js";
import { artifactsView } from "./views/artifacts.js";
import { chartsView, compactCharts } from "./views/charts.js";
import { diffView } from "./views/diff.js";
import { lineageView } from "./views/lineage.js";
import { logView } from "./views/log.js";
import { mediaView } from "./views/media.js";
import { overviewView } from "./views/overview.js";
import { ranksView } from "./views/ranks.js";
import { runsView } from "./views/runs.js";
import { samplesView } from "./views/samples.js";
import { empty, status } from "./widgets.js";

const VIEWS = new Map([
  ["runs", { title: "Runs", show: runsView }],
  ["charts", { title: "Charts", show: chartsView }],
  ["lineage", { title: "Lineage", show: lineageView }],
  ["diff", { title: "Diff", show: diffView }],
  ["overview", { title: "Overview", show: overviewView, ofOneRun: true }],
  ["ranks", { title: "Ranks", show: ranksView, ofOneRun: true }],
  ["samples", { title: "Samples", show: samplesView, ofOneRun: true }],
  ["media", { title: "Media", show: mediaView, ofOneRun: true }],
  ["log", { title: "Log", show: logView, ofOneRun: true }],
  ["artifacts", { title: "Artifacts", show: artifactsView, ofOneRun: true }],
]);

let firstView = "runs";
let visits = 0;
const currentView = () => (VIEWS.has(get("view")) ? get("view") : firstView);
const isOfOneRun = () => VIEWS.get(currentView()).ofOneRun;

/** Names in the URL the runs that were shown by default, so that a new run cannot displace them. */
async function route() {
  const { rows, byId, selected } = await catalog();
  const view = currentView();
  if (!rows.length) return { isEmpty: true };
  if (view !== "runs" && get("runs") === null)
    setSilently({ runs: selected.map((row) => row.id).join(",") });
  if (isOfOneRun() && get("run") === null) setSilently({ run: (selected[0] ?? rows[0]).id });
  const run = isOfOneRun() ? get("run") : null;
  return { view, run, isKnown: run === null || byId.has(run), visits };
}

function show({ isEmpty, view, run, isKnown }) {
  if (isEmpty) {
    const call = 'with provtrack.start_run("first") as run:\n    run.log({"loss": 0.5}, step=0)';
    return empty("No runs yet", "Try `provtrack demo`, or record one of your own.", call);
  }
  if (!isKnown)
    return empty("No such run", `There is no run ${run} here. Choose one from the list.`);
  const { title, show: draw } = VIEWS.get(view);
  if (!isReport) document.title = `${title} · provtrack`;
  return h(
    "div.view.scroll",
    { class: `of-${view}`, tabindex: -1 },
    run && heading(run),
    draw(run),
  );
}

function heading(run) {
  const load = async () => {
    const row = (await catalog()).byId.get(run) ?? {};
    const { name, experiment } = row;
    const about = [row.id, experiment !== name && experiment, row.group, moment(row.started)];
    return { name, state: row.status, tags: row.tags, about };
  };
  return live(h("header.heading"), load, ({ name, state, tags, about }) => [
    h("h1", {}, name),
    status(state),
    tags?.map((tag) => h("span.tag", {}, tag)),
    h("p", {}, about.filter(Boolean).join("  ·  ")),
  ]);
}

async function start() {
  const about = isReport ? await request("about") : {};
  onChange((isNavigation) => {
    if (isNavigation) {
      visits++;
      document.querySelector(".view")?.scrollTo(0, 0);
    }
    updateAll();
  });
  if (about.only_charts_of) return document.body.append(compactCharts(about.only_charts_of));
  if (isReport && (await catalog()).rows.length === 1) firstView = "overview";
  if (["charts", "ranks"].includes(currentView())) loadPlotly(); // while the server reads
  const main = live(h("main"), route, show);
  const skip = h(
    "button.skip",
    { onclick: () => document.querySelector(".view")?.focus() },
    "Skip to the view",
  );
  const side = sideBar(() => (isOfOneRun() ? currentView() : null));
  document.body.append(h("div.app", {}, skip, topBar(VIEWS, currentView, about), main, side));
  if (!isReport) {
    history.replaceState(null, "", location.pathname + location.hash); // the token is now a cookie
    follow(showConnection);
  }
}

start();
