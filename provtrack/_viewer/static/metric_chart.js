// One metric's chart over several runs, drawn as the URL's settings say.

import { colour, colourOf, shortKey } from "./catalog.js";
import { chart } from "./chart.js";
import { meanOf, parsed } from "./curves.js";
import { count, duration, exact, metricName, number } from "./format.js";
import { ask } from "./source.js";
import { get, getJson, set } from "./state.js";
import { checkpointTraces, lineTraces, nonFiniteTraces, rule } from "./traces.js";

export const USUAL_SETTINGS = {
  x: null,
  apart: null,
  span: null,
  smoothing: 0,
  isLog: false,
  group: null,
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
  };
}

/** `loadRuns` gives the rows of the runs that have the metric, and `read` the settings. */
export function metricChart(metric, loadRuns, { aside, read = settings } = {}) {
  const load = async () => {
    const how = read();
    const one = async (row) => {
      const given = { run: row.id, metric, x: how.x, span: how.span };
      let found = await ask("series", given);
      if (how.apart && found.ranks > 1) found = await ask("series", { ...given, apart: true });
      const group = how.group && `${shortKey(how.group)}: ${exact(row[how.group]) ?? "none"}`;
      return { ...found, label: row.label, colour: colourOf(row.id) ?? colour(0), group };
    };
    return { how, runs: await Promise.all((await loadRuns()).map(one)) };
  };
  return chart(metricName(metric), aside, load, (found) => ({
    ...figureOf(found),
    onZoom: read === settings ? zoomTo : null,
  }));
}

function zoomTo(span) {
  set({ zoom: span && JSON.stringify(span.map((edge) => Number(edge.toPrecision(12)))) });
}

export function figureOf({ how, runs }) {
  const { span, smoothing, isLog, x } = how;
  const curves = runs.flatMap((run) =>
    run.lines.map((line, at) => ({
      line: parsed(line, span),
      group: run.group,
      label:
        run.lines.length > 1
          ? `${runs.length > 1 ? `${run.label} · ` : ""}rank ${line.rank}`
          : run.label,
      colour: run.lines.length > 1 && runs.length === 1 ? colour(at) : run.colour,
    })),
  );
  const drawn = how.group ? groupMeans(curves) : curves;
  if (
    !span &&
    drawn.length &&
    drawn.every(({ line }) => line.y.length === 1 && Number.isFinite(line.y[0]))
  ) {
    return barsOf(drawn);
  }
  const marked = how.group ? [] : runs;
  const extent = [
    Math.min(...curves.map((c) => c.line.x[0] ?? Infinity)),
    Math.max(...curves.map((c) => c.line.x.at(-1) ?? -Infinity)),
  ];
  const isInside = (mark) => mark.x >= extent[0] && mark.x <= extent[1];
  const axisName = Array.isArray(x) ? metricName(x) : "step";
  return {
    traces: [
      ...drawn.flatMap((curve) => lineTraces(curve.line, { ...curve, smoothing })),
      ...curves.flatMap((curve) => nonFiniteTraces(curve.line, curve.label)),
      ...marked.flatMap((run) =>
        checkpointTraces(run.checkpoints.filter(isInside), run.label, run.colour),
      ),
    ],
    shapes: marked.flatMap((run) =>
      run.attempts
        .filter(isInside)
        .map((each) => rule(each.x, run.colour, ` attempt ${each.number}`)),
    ),
    x: {
      ...(span && { range: [...span] }),
      autorange: !span,
      ticksuffix: x === "time" ? " s" : "",
    },
    y: { type: isLog ? "log" : "linear", minorloglabels: "complete" },
    heading: (point) => (x === "time" ? duration(point.x) : `${axisName} ${number(point.x)}`),
    legend: drawn,
    note: noteOn(runs, how),
    layout: { uirevision: JSON.stringify([x, span, isLog]) },
  };
}

/** A metric that each run logged once, such as a test score, is no curve. */
function barsOf(curves) {
  const bar = ({ line, label, colour: color }, at) => ({
    type: "bar",
    orientation: "h",
    x: line.y,
    y: [at],
    marker: { color, line: { width: 0 }, cornerradius: 3 },
    text: [number(line.y[0])],
    textposition: "outside",
    cliponaxis: false,
    tip: { label, colour: color, text: (point) => number(point.x, 6) },
  });
  const spare = Math.max(5 - curves.length, 0) / 2 + 0.5; // so that a lone bar is not a block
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

function groupMeans(curves) {
  return [...Map.groupBy(curves, (curve) => curve.group)].map(([name, own]) => ({
    line: own.length > 1 ? meanOf(own.map((curve) => curve.line)) : own[0].line,
    label: `${name} (${own.length})`,
    colour: own[0].colour,
  }));
}

function noteOn(runs, { apart, group, x }) {
  const lines = runs.flatMap((run) => run.lines);
  const points = lines.reduce((sum, line) => sum + line.count, 0);
  const ranks = Math.max(0, ...runs.map((run) => run.ranks));
  const partial = runs.find((run) => apart && run.lines.length < run.ranks);
  const notes = [
    Array.isArray(x) && !points && "no point has this x",
    group ? "mean and range" : !apart && ranks > 1 && `mean of ${count(ranks, "rank")}`,
    partial && `the ${partial.lines.length} most unusual of ${count(partial.ranks, "rank")}`,
    lines.some((line) => line.trend) && `thinned from ${number(points)}`,
    lines.some((line) => line.y.some((y) => typeof y === "string")) && "✕ NaN or ∞",
  ];
  return notes.filter(Boolean).join(" · ");
}
