// Lines, bands and marks, as `plot` takes them.

import { smoothed } from "./curves.js";
import { number } from "./format.js";

export const ALARM = "#e5484d";
const FEW_POINTS = 3;
const MOST_CROSSES = 30; // in a stretch as wide as the chart

function faded(colour, alpha) {
  const [r, g, b] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return `rgba(${r},${g},${b},${alpha})`;
}

const finite = (values) => values.map((value) => (Number.isFinite(value) ? value : null));

/** With `smoothing`, the line as it was logged stays faintly behind. */
export function lineTraces(line, { label, colour, smoothing = 0, show = number }) {
  const stroke = ({ x, y }, color, width) => ({
    x,
    y: finite(y),
    mode: "lines",
    line: { color, width, simplify: false },
  });
  const main = smoothing ? smoothed(line, smoothing) : line;
  const text = (point) => show(point.y);
  // A point with no finite neighbour has no segment to show it.
  const isAlone = (_, at) => ![at - 1, at + 1].some((near) => Number.isFinite(main.y[near]));
  const size = main.y.map((y, at) => (main.y.length <= FEW_POINTS || isAlone(y, at) ? 7 : 0));
  const dots = size.some(Boolean) && {
    mode: "lines+markers",
    marker: { color: colour, size, opacity: 1, line: { width: 0 } },
    cliponaxis: main.y.length > FEW_POINTS,
  };
  return [
    ...bandTraces(line, colour),
    ...(smoothing ? [stroke(line, faded(colour, 0.22), 1)] : []),
    { ...stroke(main, colour, main.trend ? 1.25 : 1.75), ...dots, tip: { label, colour, text } },
  ];
}

function bandTraces({ x, low, high }, colour) {
  if (!low) return [];
  const at = [...x.keys()].filter((i) => Number.isFinite(low[i]) && Number.isFinite(high[i]));
  const edge = (values) => ({
    x: at.map((i) => x[i]),
    y: at.map((i) => values[i]),
    mode: "lines",
    line: { width: 0 },
  });
  return [edge(low), { ...edge(high), fill: "tonexty", fillcolor: faded(colour, 0.2) }];
}

/** Crosses along the top, where a line is NaN or infinite. */
export function nonFiniteTraces({ x, y }, label) {
  const at = [];
  const apart = (x.at(-1) - x[0]) / MOST_CROSSES;
  for (const i of x.keys()) {
    const isInAStretch = at.length && !Number.isFinite(y[i - 1]) && x[i] - x[at.at(-1)] < apart;
    if (!Number.isFinite(y[i]) && !isInAStretch) at.push(i);
  }
  const tip = { label, colour: ALARM, text: (point) => number(y[at[point.pointIndex]]) };
  return marks(
    at.map((i) => x[i]),
    0.97,
    { symbol: "x", size: 8, color: ALARM },
    tip,
  );
}

export function checkpointTraces(checkpoints, label, colour) {
  const text = (point) => `checkpoint, step ${number(checkpoints[point.pointIndex].step)}`;
  const marker = { symbol: "triangle-up", size: 6, color: faded(colour, 0.6) };
  return marks(
    checkpoints.map((each) => each.x),
    0.014,
    marker,
    { label, colour, text },
  );
}

function marks(x, height, marker, tip) {
  return x.length ? [{ x, y: x.map(() => height), yaxis: "y2", mode: "markers", marker, tip }] : [];
}

/** An upright dashed line. `text` is ours, never a user's. */
export function rule(x, colour, text) {
  const font = { size: 10, color: colour };
  const label = { text, font, textposition: "end", textangle: 0, xanchor: "left", yanchor: "top" };
  const line = { color: colour, width: 1, dash: "dot" };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, label };
}
