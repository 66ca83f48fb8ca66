// The workspace: the charts that the reader has added, and one for each metric of the ticked runs.

import { axisMenus, smoothingSlider } from "../charts/editor.js";
import { openEditor, runChart, workspaceChart } from "../charts/metric_chart.js";
import { drawnMetrics, matcher } from "../charts/metrics.js";
import {
  axisText,
  change,
  isAdded,
  newSpec,
  savedSpecs,
  specOfMetric,
  workspace,
} from "../charts/settings.js";
import { colour } from "../colours.js";
import { h, icon } from "../dom.js";
import { count, metricName, number } from "../format.js";
import { live } from "../live.js";
import { MOST_DRAWN, drawnOwners, mostDrawn, scene } from "../scene.js";
import { holds } from "../source.js";
import { get, push, set } from "../state.js";
import { chip, empty, menu, paged, search, toggle } from "../widgets.js";

const PAGE = 24;
const MAX_HEAT_MAPS = 8;

export function chartsView() {
  return [live(h("div.toolbar"), toolbar), live(h("div.stack"), charts)];
}

/** @param {NonNullable<Api["about"]["notebook"]>} notebook */
export function notebookCharts({ run, label, metrics }) {
  const owner = { id: run, label, colour: colour(0), runs: [run], isGroup: false };
  return h(
    "div.grid.compact",
    {},
    metrics.map((metric) => runChart(run, metric, { owner })),
  );
}

/** The metrics and the families that every word of the search fits. */
async function found() {
  const { others, layers, patterns } = await drawnMetrics();
  const words = (get("metric") ?? "").split(/\s+/).filter(Boolean).map(matcher);
  /** @param {string} name */
  const fits = (name) => words.every((word) => word(name));
  /** @param {Metric[]} metrics */
  const fitting = (metrics) =>
    words.length ? metrics.filter((each) => fits(metricName(each))) : metrics;
  return { others: fitting(others), layers: fitting(layers), patterns: patterns.filter(fits) };
}

async function toolbar() {
  const shared = workspace();
  const { others, layers } = await found().catch(() => ({ others: [], layers: [] }));
  const metrics = [...others.slice(0, PAGE), ...layers.slice(0, PAGE)];
  /** @param {{x?: Axis, apart?: boolean}} changes */
  const onChange = ({ x, apart }) =>
    set(
      x
        ? { x: x === "step" ? null : axisText(x), zoom: null, charts: withoutZooms() }
        : { ranks: apart ? "apart" : null },
    );
  /** @param {Event} event */
  const add = (event) => {
    const spec = newSpec();
    change(spec, { pattern: get("metric")?.trim() || undefined });
    document.querySelector(".view")?.scrollTo(0, 0);
    openEditor(event, spec);
  };
  return [
    search("metric", "Filter metrics"),
    await axisMenus(metrics, shared, onChange),
    smoothingSlider(shared.smooth, (smooth) => set({ smooth: smooth || null })),
    toggle("log", "Log scale"),
    h("button.push", { onclick: add }, icon("plus"), "Add chart"),
  ];
}

/** A range means nothing on another axis, so the charts that follow the workspace's lose theirs. */
function withoutZooms() {
  const specs = savedSpecs().map((spec) =>
    spec.x || spec.heat ? spec : { ...spec, span: undefined },
  );
  return specs.length ? JSON.stringify(specs) : null;
}

async function charts() {
  const [{ by, error, passing }, { owners, all }] = await Promise.all([scene(), drawnOwners()]);
  if (error) return empty("The filter cannot be used", "The list of runs says why.");
  if (!passing.length)
    return empty("No run passes the filter", "Change it, above the list of runs.");
  if (!all) return empty("No run is ticked", "Tick the runs to compare, in the list or the table.");
  const added = savedSpecs().filter(isAdded);
  if (!(await drawnMetrics()).all.length && !added.length) {
    const call = 'run.log({"loss": loss}, step=step, context="train")';
    return empty("No metrics", "These runs have logged no numbers.", call);
  }
  const { others, layers, patterns } = await found();
  const { ticked } = await scene();
  const maps = patterns
    .filter((pattern) => ticked.some((row) => holds("layer_map", { run: row.id, pattern })))
    .map((pattern) => ({ id: `heat ${pattern}`, pattern, heat: true }));
  const hasSections = [added, others, maps, layers].filter((some) => some.length).length > 1;
  /**
   * @template T
   * @param {string} title
   * @param {T[]} items
   * @param {(item: T) => ChartSpec} specOf
   */
  const section = (title, items, specOf, pageSize = PAGE) => {
    const [shown, more] = paged(title, items, pageSize);
    const heading =
      hasSections &&
      h("div.section", {}, h("h2", {}, title, h("small", {}, ` ${number(items.length)}`)));
    const grid = h(
      "div.grid",
      {},
      shown.map((item) => workspaceChart(specOf(item))),
    );
    return items.length > 0 && h("div.stack", { "data-key": title }, heading, grid, more);
  };
  const { span } = workspace();
  const noun = by.length ? "group" : "run";
  const limits = MOST_DRAWN.map((n) => /** @type {[string, string]} */ ([String(n), String(n)]));
  const remarks = [
    span &&
      chip(`Range of all charts: ${number(span[0], 9)} to ${number(span[1], 9)}`, () =>
        push({ zoom: null }),
      ),
    (all > owners.length || get("most")) && [
      h("span.dim", {}, `The first ${owners.length} of ${count(all, `ticked ${noun}`)} are drawn.`),
      menu("most", "At most", limits, String(mostDrawn())),
    ],
  ];
  return [
    remarks.some(Boolean) && h("div.toolbar.inline", {}, remarks),
    section("Your charts", added, (spec) => ({ id: spec.id })),
    section("Metrics", others, specOfMetric),
    // A map reads hundreds of series, so where there is nothing else, some lines come first.
    !others.length && section("Each layer", layers, specOfMetric, maps.length ? 6 : PAGE),
    section("Layers over steps", maps, (spec) => spec, MAX_HEAT_MAPS),
    others.length > 0 && section("Each layer", layers, specOfMetric),
    !others.length &&
      !layers.length &&
      !maps.length &&
      empty("No metric matches", "Clear the filter to see them all."),
  ];
}
