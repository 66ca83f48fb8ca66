// @ts-nocheck
// Lines, bands and marks, as `plot` takes them.

import { number } from "./format.js";

export const ALARM = "#e5484d";
const DASHES = [undefined, [7, 3], [2, 2], [8, 2, 2, 2]];
const SHADES = [
  [0, 0],
  [255, 0.35],
  [0, 0.3],
  [255, 0.6],
];
const FEW_POINTS = 3;
const MAX_MARKS = 40; // in a stretch as wide as the chart
const LEVELS = 6;

const channels = (colour) => [1, 3, 5].map((index) => parseInt(colour.slice(index, index + 2), 16));

function faded(colour, alpha) {
  return `rgba(${channels(colour).join(",")},${alpha})`;
}

/** The `index`-th way to draw a line that is still known by this colour. There are 16. */
export function variant(colour, index) {
  const [toward, share] = SHADES[Math.floor(index / DASHES.length) % SHADES.length];
  const mixed = channels(colour).map((channel) => Math.round(channel + (toward - channel) * share));
  const hex = mixed.map((channel) => channel.toString(16).padStart(2, "0")).join("");
  return { colour: `#${hex}`, dash: DASHES[index % DASHES.length] };
}

const finite = (values) => values.map((value) => (Number.isFinite(value) ? value : null));

/** With a `smooth` line, the line as it was logged stays faintly behind. */
export function lineTraces(line, { label, colour, dash, smooth, isLabelled, show = number }) {
  const stroke = ({ x, y }, color, width) => ({
    x,
    y: finite(y),
    mode: "lines",
    line: { color, width, simplify: false, dash: dash?.map((px) => `${px}px`).join(",") },
  });
  const main = smooth ?? line;
  const text = (point) => show(point.y);
  // A point with no finite neighbour has no segment to show it.
  const isAlone = (_, index) =>
    ![index - 1, index + 1].some((near) => Number.isFinite(main.y[near]));
  const size = main.y.map((y, index) => (main.y.length <= FEW_POINTS || isAlone(y, index) ? 7 : 0));
  const dots = size.some(Boolean) && {
    mode: "lines+markers",
    marker: { color: colour, size, opacity: 1, line: { width: 0 } },
    cliponaxis: main.y.length > FEW_POINTS,
  };
  const figure = main.y.length === 1 &&
    isLabelled && { mode: "markers+text", text: [show(main.y[0])], textposition: "top center" };
  return [
    ...bandTraces(line, colour),
    ...(smooth ? [stroke(line, faded(colour, 0.22), 1)] : []),
    {
      ...stroke(main, colour, main.trend ? 1.25 : 1.75),
      ...dots,
      ...figure,
      tip: { label, colour, dash, text },
    },
  ];
}

function bandTraces({ x, low, high }, colour) {
  if (!low) return [];
  const index = [...x.keys()].filter((i) => Number.isFinite(low[i]) && Number.isFinite(high[i]));
  const edge = (values) => ({
    x: index.map((i) => x[i]),
    y: index.map((i) => values[i]),
    mode: "lines",
    line: { width: 0 },
  });
  return [edge(low), { ...edge(high), fill: "tonexty", fillcolor: faded(colour, 0.2) }];
}

/** Crosses along the top, where a line is NaN or infinite. */
export function nonFiniteTraces({ x, y }, label) {
  const index = [];
  const apart = (x.at(-1) - x[0]) / MAX_MARKS;
  for (const i of x.keys()) {
    const isInAStretch =
      index.length && !Number.isFinite(y[i - 1]) && x[i] - x[index.at(-1)] < apart;
    if (!Number.isFinite(y[i]) && !isInAStretch) index.push(i);
  }
  const tip = { label, colour: ALARM, text: (point) => number(y[index[point.pointIndex]]) };
  return marks(
    index.map((i) => x[i]),
    0.97,
    { symbol: "x", size: 8, color: ALARM },
    tip,
  );
}

/** The marks that have room on an axis of this width, the last among them. */
export function spacedOut(marks, width) {
  const kept = [];
  for (const mark of marks.toSorted((a, b) => b.x - a.x)) {
    if (!kept.length || kept.at(-1).x - mark.x >= width / MAX_MARKS) kept.push(mark);
  }
  return kept.reverse();
}

/** Each run's marks are at a `level` of their own, since runs tend to save at the same steps. */
export function checkpointTraces(checkpoints, { label, colour }, level) {
  const text = (point) => `checkpoint, step ${number(checkpoints[point.pointIndex].step)}`;
  const marker = { symbol: "triangle-up", size: 6, color: faded(colour, 0.6) };
  return marks(
    checkpoints.map((checkpoint) => checkpoint.x),
    0.014 + 0.032 * (level % LEVELS),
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
