// @ts-nocheck
// One metric's chart over several runs, drawn as the URL's settings say.

import { catalog, groupOf, metricsOf } from "./catalog.js";
import { chart } from "./chart.js";
import { COLOURS, colour, colourOf } from "./colours.js";
import { parsed, pointsEach, smoothed } from "./curves.js";
import { count, duration, metricName, number } from "./format.js";
import { forkRules, inheritedBy, inheritedCurves, inheritedNotes } from "./inherited.js";
import { request, isReport } from "./source.js";
import { get, getJson, set } from "./state.js";
import {
  checkpointTraces,
  lineTraces,
  nonFiniteTraces,
  rule,
  spacedOut,
  variant,
} from "./traces.js";

export const DEFAULT_SETTINGS = {
  x: null,
  apart: null,
  span: null,
  smoothing: 0,
  isLog: false,
  group: null,
  inherit: false,
};

export function settings() {
  const isPair = (value) => Array.isArray(value) && value.length === 2;
  const span = getJson(
    "zoom",
    (value) => isPair(value) && value.every(Number.isFinite) && value[0] < value[1],
  );
  return {
    x: get("x") === "time" ? "time" : getJson("x", isPair),
    apart: get("ranks") === "apart" || null,
    span,
    smoothing: Math.min(Math.max(Number(get("smooth")) || 0, 0), 0.99),
    isLog: get("log") !== null,
    group: get("group"),
    inherit: get("x") === "inherited" && !get("group"),
  };
}

export async function seriesOf(run, metric, { x, span, apart }) {
  const data = await request("series", { run, metric, x, span });
  return apart && data.ranks > 1 ? request("series", { run, metric, x, span, apart }) : data;
}

/** `loadRuns` gives the rows of the runs that have the metric, and `read` the settings. */
export function metricChart(metric, loadRuns, { aside, read = settings } = {}) {
  const load = async () => {
    const options = read();
    const loadRun = async (row) => {
      const data = await seriesOf(row.id, metric, options);
      const whole =
        options.smoothing && (await seriesOf(row.id, metric, { ...options, span: null }));
      return {
        ...data,
        id: row.id,
        wholeLines: options.span ? whole.lines : undefined,
        inherited: await inheritedBy(row.id, metric, options),
        label: row.label,
        colour: colourOf(row.id) ?? colour(0),
      };
    };
    const rows = await loadRuns();
    if (!options.group) return { options, runs: await Promise.all(rows.map(loadRun)) };
    const loadGroup = async ({ name, members, colour }) => {
      const runs = await Promise.all(members.map(loadRun));
      const label = `${name} (${runs.flatMap((run) => run.lines).length})`;
      return { label, colour, runs, ...(await groupLine(runs, metric, options)) };
    };
    const groups = await Promise.all((await groupsOf(rows, options.group, metric)).map(loadGroup));
    return { options, groups, runs: groups.flatMap((group) => group.runs) };
  };
  return chart(metricName(metric), aside, load, (data) => ({
    ...figureOf(data),
    onZoom: read === settings ? zoomTo : null,
  }));
}

/** The groups of these runs. A report has one mean for each group, which is of all its runs. */
async function groupsOf(rows, key, metric) {
  const { keys, byId } = await catalog();
  const inReport = isReport ? ((await request("about")).groupings[key] ?? []) : [];
  const hasMetric = async (id) => (await metricsOf(id)).has(JSON.stringify(metric));
  const group = async ([name, selected]) => {
    const whole = inReport.find((ids) => selected.some((row) => ids.includes(row.id)));
    const members = [];
    for (const id of whole ?? []) if (await hasMetric(id)) members.push(byId.get(id));
    return { name, members: whole ? members : selected, colour: colourOf(selected[0].id) };
  };
  return Promise.all([...Map.groupBy(rows, (row) => groupOf(row, key, keys))].map(group));
}

/** A group's `line`, and for smoothing its `whole` line, with no zoom. */
async function groupLine(runs, metric, { x, span, smoothing }) {
  const lines = runs.flatMap((run) => run.lines);
  if (lines.length === 1) return { line: lines[0], whole: runs[0].wholeLines?.[0] };
  const apart = lines.length > runs.length || null;
  const parameters = { runs: runs.map((run) => run.id).sort(), metric, x, apart };
  const line = await request("group", { ...parameters, span });
  return { line, whole: smoothing && span ? await request("group", parameters) : undefined };
}

/** To whole steps, or to a thousandth of the span on another axis. */
function zoomTo(span) {
  if (!span) return set({ zoom: null });
  const unit = settings().x ? 10 ** (Math.floor(Math.log10(span[1] - span[0])) - 2) : 1;
  const edges = [Math.floor(span[0] / unit), Math.ceil(span[1] / unit)];
  set({ zoom: JSON.stringify(edges.map((edge) => Number((edge * unit).toPrecision(15)))) });
}

function curvesOf(runs, { span, smoothing }) {
  const styleOf = (run, index) =>
    runs.length === 1 && run.lines.length > 1
      ? variant(colour(index), Math.floor(index / COLOURS))
      : variant(run.colour, index);
  const labelOf = (run, line) => {
    if (run.lines.length === 1) return run.label;
    return runs.length > 1 ? `${run.label} · rank ${line.rank}` : `rank ${line.rank}`;
  };
  return runs.flatMap((run) =>
    run.lines.map((line, index) => ({
      ...styleOf(run, index),
      line: parsed(line, span),
      smooth: smoothing ? smoothed(line, run.wholeLines?.[index] ?? line, smoothing, span) : null,
      label: labelOf(run, line),
    })),
  );
}

export function figureOf({ options, runs, groups }) {
  const { span, isLog, x } = options;
  const curves = [...curvesOf(runs, options), ...runs.flatMap((r) => inheritedCurves(r, options))];
  const drawn = groups ? groupCurves(groups, options) : curves;
  const isOnePoint = ({ line }) => line.y.length === 1 && Number.isFinite(line.y[0]);
  if (!span && drawn.length > 1 && drawn.every(isOnePoint)) return barsOf(drawn);

  const marked = groups ? [] : runs;
  const extent = [
    Math.min(...curves.map((c) => c.line.x[0] ?? Infinity)),
    Math.max(...curves.map((c) => c.line.x.at(-1) ?? -Infinity)),
  ];
  const [left, right] = span ?? extent;
  const isInside = (mark) =>
    mark.x >= Math.max(left, extent[0]) && mark.x <= Math.min(right, extent[1]);
  // The save after the last step is often numbered as the next one.
  const isLast = (mark) => !x && !span && extent[0] < extent[1] && mark.x === extent[1] + 1;
  const saves = marked
    .map((run) => ({ run, all: run.checkpoints.filter((mark) => isInside(mark) || isLast(mark)) }))
    .filter(({ all }) => all.length)
    .map(({ run, all }) => ({ run, all, shown: spacedOut(all, right - left) }));
  const onScale = (line) =>
    line && isLog ? { ...line, y: line.y.map((y) => (y > 0 ? y : NaN)) } : line;
  const axisName = Array.isArray(x) ? metricName(x) : "step";
  const notes = [
    ...notesOn(runs, groups, options),
    ...inheritedNotes(runs),
    saves.some(({ all, shown }) => shown.length < all.length) && "zoom for more checkpoints",
    isLog && drawn.some(({ line }) => line.y.some((y) => y <= 0)) && "values ≤ 0 are left out",
  ];
  return {
    traces: [
      ...drawn.flatMap(({ line, smooth, ...style }) =>
        lineTraces(onScale(line), { ...style, smooth: onScale(smooth), isLabelled: !drawn[1] }),
      ),
      ...curves.flatMap((curve) => nonFiniteTraces(curve.line, curve.label)),
      ...saves.flatMap(({ run, shown }, level) => checkpointTraces(shown, run, level)),
    ],
    shapes: marked.flatMap((run) => [
      ...run.attempts
        .filter(isInside)
        .map((attempt) => rule(attempt.x, run.colour, ` attempt ${attempt.number}`)),
      ...forkRules(run, isInside),
    ]),
    x: {
      ...(span && { range: [...span] }),
      ...(extent[0] === extent[1] && { tickvals: [extent[0]], tickformat: x ? ".4~r" : "" }),
      autorange: !span,
      ticksuffix: x === "time" ? " s" : "",
    },
    y: isLog ? logAxis(drawn) : { type: "linear" },
    heading: (point) => (x === "time" ? duration(point.x) : `${axisName} ${number(point.x)}`),
    legend: drawn,
    note: notes.filter(Boolean).join(" · "),
    layout: { uirevision: JSON.stringify([x, span, isLog]) },
  };
}

/** Over about a decade plotly.js would label every digit, and the labels would collide. */
function logAxis(curves) {
  const values = curves.flatMap(({ line }) => line.y.filter((y) => y > 0 && y < Infinity));
  const [low, high] = [Math.min, Math.max].map((of) =>
    values.reduce((a, b) => of(a, b), values[0]),
  );
  const decades = Math.log10(high / low);
  const ticks = decades > 0.6 && decades < 3 ? { dtick: "D2", tickformat: "~g" } : {};
  return { type: "log", minorloglabels: "complete", ...ticks };
}

/** A metric that several runs each logged once, such as a test score, is no curve. */
function barsOf(curves) {
  const bar = ({ line, label, colour: color }, index) => ({
    type: "bar",
    orientation: "h",
    x: line.y,
    y: [index],
    marker: { color, line: { width: 0 }, cornerradius: 3 },
    text: [number(line.y[0])],
    textposition: "outside",
    cliponaxis: false,
    tip: { label, colour: color, text: (point) => number(point.x, 6) },
  });
  const spare = Math.max(5 - curves.length, 0) / 2 + 0.5; // so that few bars are not blocks
  return {
    traces: curves.map(bar),
    x: { showgrid: true, fixedrange: true },
    y: { visible: false, range: [curves.length - 1 + spare, -spare] },
    layout: {
      barmode: "overlay",
      bargap: 0.4,
      hovermode: "y",
      margin: { l: 20, r: 56, t: 8, b: 28 },
    },
    heading: (point) => `at ${number(curves[point.curveNumber].line.x[0])}`,
    legend: curves,
  };
}

function groupCurves(groups, { span, smoothing }) {
  return groups.map(({ label, colour, line, whole }) => ({
    label,
    colour,
    line: parsed(line, span),
    smooth: smoothing ? smoothed(line, whole ?? line, smoothing, span) : null,
  }));
}

function notesOn(runs, groups, { apart, x, smoothing }) {
  const lines = runs.flatMap((run) => run.lines);
  const points = lines.reduce((sum, line) => sum + line.count, 0);
  const ranks = Math.max(0, ...runs.map((run) => run.ranks));
  const partial = runs.find((run) => apart && run.lines.length < run.ranks);
  const unzoomed =
    groups?.map((group) => group.whole ?? group.line) ??
    runs.flatMap((run) => run.wholeLines ?? run.lines);
  const wholes = unzoomed.filter((line) => line.count);
  const reaches = wholes.map((line) => Number((pointsEach(line) / (1 - smoothing)).toPrecision(2)));
  const reach = [...new Set([Math.min(...reaches), Math.max(...reaches)])].map((n) => number(n));
  return [
    Array.isArray(x) && !points && "no point has this x",
    groups && (isReport ? "mean and range of each whole group, ticked or not" : "mean and range"),
    !groups && !apart && ranks > 1 && `mean of ${count(ranks, "rank")}`,
    partial && `the ${partial.lines.length} most unusual of ${count(partial.ranks, "rank")}`,
    lines.some((line) => line.trend) && `thinned from ${number(points)}`,
    smoothing && wholes.length && `smoothed over about ${reach.join(" to ")} points`,
    lines.some((line) => line.y.some((y) => typeof y === "string")) && "✕ NaN or ∞",
  ];
}
