// Charts of metrics: those of the workspace, which the reader sets up, and those of one run.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { count, extent, metricName } from "../format.js";
import { updateAll } from "../live.js";
import { abbreviator } from "../names.js";
import { gapsOf } from "../notices.js";
import { openPopover } from "../popups.js";
import { drawnOwners, ownerOf, scene } from "../scene.js";
import { holds, request } from "../source.js";
import { field, iconButton, select } from "../widgets.js";
import { chartCard } from "./card.js";
import { editor } from "./editor.js";
import { layerFigure } from "./heat_map.js";
import { lineFigure, tableOf } from "./line_figure.js";
import { loadLines } from "./lines.js";
import { MAX_METRICS_OF_A_CHART, matcher, metricsOfChart, namesOf } from "./metrics.js";
import { PLAIN, change, current, settingsOf } from "./settings.js";

const MAX_RUNS_MAPPED = 30;

/** @param {ChartSpec} spec */
function titleOf({ title, metrics = [], pattern }) {
  return (
    title ?? ([...metrics.map(metricName), ...(pattern ? [pattern] : [])].join(", ") || "New chart")
  );
}

/**
 * To whole steps, or to a thousandth of the span on another axis.
 * @type {(span: Span, x: Axis) => Span}
 */
function rounded(span, x) {
  const isStep = x === "step" || x === "inherited";
  const unit = isStep ? 1 : 10 ** (Math.floor(Math.log10(span[1] - span[0])) - 2);
  const [low, high] = [Math.floor(span[0] / unit), Math.ceil(span[1] / unit)];
  return [Number((low * unit).toPrecision(15)), Number((high * unit).toPrecision(15))];
}

/**
 * The ticked runs that have a heat map of this pattern.
 * @param {string} pattern
 */
async function runsToMap(pattern) {
  const fits = matcher(pattern);
  const rows = (await scene()).ticked
    .filter((row) => holds("layer_map", { run: row.id, pattern }))
    .slice(0, MAX_RUNS_MAPPED);
  const ofRuns = await Promise.all(rows.map((row) => namesOf(row.id)));
  return rows.filter((_, index) => {
    const { others, families } = ofRuns[index];
    return (
      families.some(({ names, context }) =>
        names.some((name) => fits(metricName([name, context]))),
      ) || others.some(([name, context]) => fits(metricName([name, context])))
    );
  });
}

/** @type {Map<string, Span>} The x that each chart of the workspace spans. */
const drawnSpans = new Map();

/** @type {(event: Event, base: ChartSpec) => void} */
export function openEditor(event, base) {
  const canMap = async (/** @type {string} */ pattern) => (await runsToMap(pattern)).length > 0;
  openPopover(event, "Chart settings", () =>
    editor(base, canMap, () => drawnSpans.get(base.id) ?? [0, 1]),
  );
}

/** @param {ChartSpec} base The chart, unless the link has changed it. */
export function workspaceChart(base) {
  /** @param {ChartSpec} spec */
  const mapped = async ({ pattern = "", run }) => {
    const rows = await runsToMap(pattern);
    return { rows, row: rows.find((row) => row.id === run) ?? rows[0] };
  };
  const head = async () => {
    const spec = current(base);
    const title = titleOf(spec);
    const { rows = [], row = null } = spec.heat ? await mapped(spec) : {};
    const short = abbreviator(
      rows.map((each) => each.label),
      32,
    );
    const runs =
      row &&
      select(
        `Run of ${title}`,
        rows.map((each) => [each.id, short(each.label)]),
        row.id,
        (run) => change(base, { run }),
      );
    const isWide = spec.wide ?? spec.heat;
    const hasOwn = [spec.x, spec.apart, spec.smooth, spec.log, spec.y, spec.trim].some(
      (each) => each !== undefined,
    );
    const aside = [
      runs && field("Run", runs),
      spec.span &&
        h("button.small", { onclick: () => change(base, { span: undefined }) }, "Reset zoom"),
      iconButton("settings", `Settings of ${title}`, (event) => openEditor(event, base), {
        class: hasOwn ? "own" : "",
      }),
      iconButton("expand", `Enlarge ${title}`, async ({ currentTarget }) => {
        change(base, { wide: !isWide === Boolean(spec.heat) ? undefined : !isWide });
        await updateAll();
        currentTarget.closest(".card").scrollIntoView({ block: "nearest" });
      }),
    ];
    return { title, aside, isWide };
  };
  const load = async () => {
    const spec = current(base);
    const settings = settingsOf(spec);
    if (spec.heat) {
      const { row } = await mapped(spec);
      if (!row) throw new Error("None of the ticked runs has a heat map of this pattern.");
      const asked = { run: row.id, pattern: spec.pattern ?? "", span: settings.span };
      const [map, [gaps]] = await Promise.all([
        request("layer_map", asked),
        gapsOf([row.id], "metrics"),
      ]);
      return { settings, map, log: spec.log, cautions: gaps.map((gap) => gap.message) };
    }
    const [all, { owners }] = await Promise.all([metricsOfChart(spec), drawnOwners()]);
    const metrics = all.slice(0, MAX_METRICS_OF_A_CHART);
    return {
      settings,
      metrics,
      owners,
      all: all.length,
      lines: await loadLines(metrics, owners, settings),
    };
  };
  return chartCard(base.id, head, load, (data) => {
    const { settings } = data;
    /** @param {Span | null} span */
    const onZoom = (span) => change(base, { span: span ? rounded(span, settings.x) : undefined });
    if (data.map) {
      drawnSpans.set(base.id, extent([...data.map.start, ...data.map.end]));
      return {
        ...layerFigure(data.map, { log: data.log, span: settings.span }),
        cautions: data.cautions,
        onZoom,
      };
    }
    const { metrics, owners, all, lines } = data;
    const figure = lineFigure(lines);
    drawnSpans.set(base.id, extent(figure.traces.flatMap((trace) => [trace.x[0], trace.x.at(-1)])));
    const notes = [
      !all &&
        (current(base).pattern ? "no metric fits the pattern" : "choose metrics in its settings"),
      all > 0 && !lines.parts.length && "none of these runs has it",
      all > metrics.length &&
        `the first ${metrics.length} of ${count(all, "metric")}; a heat map shows all`,
      ...(figure.notes ?? []),
    ];
    return {
      ...figure,
      notes,
      onZoom,
      table: async () => tableOf(await loadLines(metrics, owners, settings, true)),
    };
  });
}

/**
 * @typedef {object} RunChartOptions
 * @property {Owner} [owner] By default, the run as the table has it.
 * @property {() => Partial<Settings> | Promise<Partial<Settings>>} [settingsOf]
 * @property {() => Partial<import("./card.js").Head> | Promise<Partial<import("./card.js").Head>>} [headOf]
 * @property {(x: number) => void} [onPick]
 * @property {string} [note]
 */

/**
 * One metric of one run. Its zoom is not kept in the link.
 * @type {(run: string, metric: Metric, options?: RunChartOptions) => HTMLElement}
 */
export function runChart(run, metric, { owner, settingsOf: own, headOf, onPick, note } = {}) {
  /** @type {Span | null} */
  let span = null;
  /** @param {Span | null} next */
  const onZoom = (next) => {
    span = next && rounded(next, "step");
    updateAll();
  };
  const head = async () => {
    const given = await headOf?.();
    const reset = span && h("button.small", { onclick: () => onZoom(null) }, "Reset zoom");
    return { title: metricName(metric), ...given, aside: [given?.aside, reset] };
  };
  const load = async () => {
    const row = owner ? undefined : (await catalog()).byId.get(run);
    const owners = owner ? [owner] : row ? [ownerOf(row)] : [];
    return {
      owners,
      lines: await loadLines([metric], owners, { ...PLAIN, ...(await own?.()), span }),
    };
  };
  return chartCard(JSON.stringify(metric), head, load, ({ owners, lines }) => {
    const figure = lineFigure(lines);
    const table = async () => tableOf(await loadLines([metric], owners, lines.settings, true));
    const legend = figure.legend?.length === 1 ? [] : figure.legend;
    return { ...figure, legend, notes: [...(figure.notes ?? []), note], onZoom, onPick, table };
  });
}
