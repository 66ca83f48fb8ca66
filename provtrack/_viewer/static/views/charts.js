// @ts-nocheck
// A chart for each metric of the selected runs.

import { catalog, groupings, metricsOf } from "../catalog.js";
import { h, icon } from "../dom.js";
import { byName, count, metricName, number } from "../format.js";
import { live } from "../live.js";
import { metricChart, seriesOf, settings } from "../metric_chart.js";
import { request, isReport } from "../source.js";
import { get, set } from "../state.js";
import { empty, field, menu, pager, search, toggle } from "../widgets.js";

const MAX_RUNS = 100;
const MAX_AXES = 300;

async function shownRuns() {
  const rows = (await catalog()).selected.slice(0, MAX_RUNS);
  return Promise.all(rows.map(async (row) => ({ row, metrics: await metricsOf(row.id) })));
}

function inOrder(metrics) {
  return [...metrics]
    .map(([key, precedence]) => [JSON.parse(key), precedence])
    .sort(([a, p], [b, q]) => p - q || byName(metricName(a), metricName(b)))
    .map(([metric]) => metric);
}

export async function leadingMetrics(id, most) {
  return inOrder(await metricsOf(id)).slice(0, most);
}

async function allMetrics() {
  const all = new Map();
  for (const { metrics } of await shownRuns()) {
    for (const [key, precedence] of metrics)
      all.set(key, Math.min(precedence, all.get(key) ?? precedence));
  }
  return inOrder(all);
}

function runsWith(metric) {
  const key = JSON.stringify(metric);
  return async () =>
    (await shownRuns()).filter((run) => run.metrics.has(key)).map((run) => run.row);
}

export function chartsView() {
  const page = pager(24);
  const cards = new Map();
  const cardOf = (metric) => {
    const key = JSON.stringify(metric);
    const onclick = () => set({ wide: get("wide") === key ? null : key });
    const label = `Enlarge ${metricName(metric)}`;
    const aside = h(
      "button.quiet",
      { onclick, "aria-label": label, "data-key": label },
      icon("expand"),
    );
    if (!cards.get(key)?.isConnected)
      cards.set(key, metricChart(metric, runsWith(metric), { aside }));
    cards.get(key).classList.toggle("wide", get("wide") === key);
    return cards.get(key);
  };
  const load = async () => {
    const wanted = get("metric", "").toLowerCase().split(/\s+/);
    const all = await allMetrics();
    const matching = all.filter((metric) =>
      wanted.every((word) => metricName(metric).toLowerCase().includes(word)),
    );
    // A chart sends its request once it is laid out, and by then plotly.js has the only thread.
    // So the first one's is sent here. If it fails, the chart will show the error.
    const first = matching.length ? await runsWith(matching[0])() : [];
    for (const row of first) seriesOf(row.id, matching[0], settings()).catch(() => {});
    return {
      ...page.cut(matching),
      hasAny: all.length > 0,
      runs: (await catalog()).selected.length,
      wide: get("wide"),
    };
  };
  const grid = live(h("div"), load, ({ items, left, hasAny, runs }) => {
    if (!runs)
      return empty("No run is selected", "Tick the runs to compare, in the list or the table.");
    if (!hasAny)
      return empty(
        "No metrics",
        "These runs have logged no numbers.",
        'run.log({"loss": loss}, step=step, context="train")',
      );
    if (!items.length) return empty("No metric matches", "Clear the filter to see them all.");
    return [
      runs > MAX_RUNS &&
        h("p.hint", {}, `These are the first ${MAX_RUNS} of the ${count(runs, "selected run")}.`),
      h("div.grid", {}, items.map(cardOf)),
      page.button(left),
    ];
  });
  return [toolbar(), grid];
}

export function compactCharts(metrics) {
  return h(
    "div.grid.compact",
    {},
    metrics.map((metric) => metricChart(metric, runsWith(metric))),
  );
}

/** A report offers the groupings whose means it holds. */
async function offeredGroupings() {
  const choices = groupings(await catalog());
  if (!isReport) return choices;
  const held = (await request("about")).groupings;
  return choices.filter(([key]) => !key || Object.hasOwn(held, key));
}

function toolbar() {
  const axes = async () => [
    ["", "Step"],
    ["inherited", "Step, with inherited history"],
    ["time", "Time"],
    ...(await allMetrics())
      .slice(0, MAX_AXES)
      .map((metric) => [JSON.stringify(metric), metricName(metric)]),
  ];
  const xAxis = menu("x", "X axis", axes);
  xAxis.addEventListener("change", () => set({ zoom: null }), { capture: true });
  const oninput = (event) => set({ smooth: Number(event.target.value) || null });
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    value: settings().smoothing,
    "aria-label": "Smoothing",
    oninput,
  });
  return h(
    "div.toolbar",
    {},
    search("metric", "Filter metrics"),
    xAxis,
    menu("ranks", "Ranks", () => [
      ["", "Mean"],
      ["apart", "Each"],
    ]),
    menu("group", "Group by", offeredGroupings),
    field("Smoothing", [
      slider,
      live(
        h("output"),
        () => settings().smoothing,
        (weight) => number(weight),
      ),
    ]),
    toggle("log", "Log scale"),
    zoomControls(),
  );
}

/** What a drag does, for the keyboard. */
function zoomControls() {
  const edge = (label) =>
    h("input.edge", {
      type: "number",
      step: "any",
      placeholder: label.toLowerCase(),
      "aria-label": label,
    });
  const edges = [edge("From"), edge("To")];
  const onclick = () => set({ zoom: null });
  // It is always there, so that a zoom cannot wrap the toolbar and move the charts.
  const reset = h("button", { onclick, "aria-label": "Reset zoom" }, "Reset");
  const problem = h("span.objection", { role: "alert", hidden: true }, "From must be below To.");
  const onchange = () => {
    const span = edges.map((input) => input.valueAsNumber);
    problem.hidden = !(span[0] >= span[1]);
    if (span[0] < span[1]) set({ zoom: JSON.stringify(span) });
    else if (span.every(Number.isNaN)) set({ zoom: null });
  };
  const controls = h("span.field.zoom", { onchange }, edges, reset, problem);
  return live(
    controls,
    () => settings().span,
    (span) => {
      for (const [index, input] of edges.entries()) input.value = span ? span[index] : "";
      reset.disabled = !span;
      problem.hidden = true;
    },
  );
}
