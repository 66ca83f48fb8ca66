// Lines, bands and marks, as plotly.js takes them. `ids` on a trace are ours, for picking it out.

import { number } from "../format.js";

export const ALARM = "#e5484d";
export const CROSS_HEIGHT = 0.97; // of the plot
const DASHES = [undefined, [7, 3], [2, 2], [8, 2, 2, 2]];
const SHADES = [
  [0, 0],
  [255, 0.35],
  [0, 0.3],
  [255, 0.6],
];
const FEW_POINTS = 3;
const MAX_MARKS = 40; // in a stretch as wide as the chart

/** @typedef {Record<string, any>} PlotTrace */

/** @param {string} colour */
const channels = (colour) => [1, 3, 5].map((index) => parseInt(colour.slice(index, index + 2), 16));

/** @type {(colour: string, alpha: number) => string} */
function faded(colour, alpha) {
  return `rgba(${channels(colour).join(",")},${alpha})`;
}

/**
 * The `index`-th way to draw a line that is still known by this colour. There are 16.
 * @type {(colour: string, index: number) => Stroke}
 */
export function variant(colour, index) {
  const [toward, share] = SHADES[Math.floor(index / DASHES.length) % SHADES.length];
  const mixed = channels(colour).map((channel) => Math.round(channel + (toward - channel) * share));
  const hex = mixed.map((channel) => channel.toString(16).padStart(2, "0")).join("");
  return { colour: `#${hex}`, dash: DASHES[index % DASHES.length] };
}

/**
 * With a `smooth` line, the line as it was logged stays faintly behind.
 * @type {(curve: Curve, options?: {isLog?: boolean, isLabelled?: boolean}) => PlotTrace[]}
 */
export function lineTraces({ line, smooth, colour, dash, ids, show = number }, options = {}) {
  /** @param {number} y */
  const isDrawn = (y) => Number.isFinite(y) && (y > 0 || !options.isLog);
  /** @type {(points: Line, color: string, width: number) => PlotTrace} */
  const stroke = ({ x, y }, color, width) => ({
    x,
    y: y.map((value) => (isDrawn(value) ? value : null)),
    mode: "lines",
    line: { color, width, simplify: false, dash: dash?.map((px) => `${px}px`).join(",") },
  });
  const main = smooth ?? line;
  // A point with no finite neighbour has no segment to show it.
  const size = main.y.map((_, index) =>
    main.y.length <= FEW_POINTS || !(isDrawn(main.y[index - 1]) || isDrawn(main.y[index + 1]))
      ? 7
      : 0,
  );
  const dots = size.some((px, index) => px && isDrawn(main.y[index])) && {
    mode: "lines+markers",
    marker: { color: colour, size, opacity: 1, line: { width: 0 } },
    cliponaxis: main.y.length > FEW_POINTS,
  };
  const figure = main.y.length === 1 &&
    options.isLabelled && {
      mode: "markers+text",
      text: [show(main.y[0])],
      textposition: "top center",
    };
  return [
    ...bandTraces(line, colour, isDrawn),
    ...(smooth ? [stroke(line, faded(colour, 0.22), 1)] : []),
    { ...stroke(main, colour, main.trend ? 1.25 : 1.75), ...dots, ...figure, meta: "line" },
  ].map((trace) => ({ ...trace, ids }));
}

/** @type {(line: Line, colour: string, isDrawn: (y: number) => boolean) => PlotTrace[]} */
function bandTraces({ x, low, high }, colour, isDrawn) {
  if (!low || !high) return [];
  const index = [...x.keys()].filter((i) => isDrawn(low[i]) && isDrawn(high[i]));
  /** @param {number[]} values */
  const edge = (values) => ({
    x: index.map((i) => x[i]),
    y: index.map((i) => values[i]),
    mode: "lines",
    line: { width: 0.5, color: faded(colour, 0.35), simplify: false }, // A thin spike has no area.
  });
  return [edge(low), { ...edge(high), fill: "tonexty", fillcolor: faded(colour, 0.2) }];
}

/**
 * Crosses along the top, where a line is NaN or infinite.
 * @type {(curve: Curve, color?: string) => PlotTrace[]}
 */
export function nonFiniteTraces({ line, crosses, ids }, color = ALARM) {
  const { x, y } = crosses ?? line;
  /** @type {number[]} */
  const places = [];
  const apart = (line.x[line.x.length - 1] - line.x[0]) / MAX_MARKS;
  for (const i of x.keys()) {
    const isInAStretch =
      i > 0 && !Number.isFinite(y[i - 1]) && x[i] - places[places.length - 1] < apart;
    if (!Number.isFinite(y[i]) && !isInAStretch) places.push(x[i]);
  }
  return marks(places, CROSS_HEIGHT, { symbol: "x", size: 8, color }, ids);
}

/**
 * The marks that have room on an axis of this width, the last among them.
 * @template {{x: number}} Mark
 * @param {Mark[]} all
 * @param {number} width
 */
export function spacedOut(all, width) {
  /** @type {Mark[]} */
  const kept = [];
  for (const mark of all.toSorted((a, b) => b.x - a.x)) {
    if (!kept.length || kept[kept.length - 1].x - mark.x >= width / MAX_MARKS) kept.push(mark);
  }
  return kept.reverse();
}

/**
 * Each run's marks are at a `level` of their own, since runs tend to save at the same steps.
 * @type {(places: number[], owner: Owner, level: number) => PlotTrace[]}
 */
export function checkpointTraces(places, { id, colour }, level) {
  const marker = { symbol: "triangle-up", size: 6, color: faded(colour, 0.6) };
  return marks(places, 0.014 + 0.032 * level, marker, [id]);
}

/** @type {(x: number[], height: number, marker: object, ids?: string[]) => PlotTrace[]} */
function marks(x, height, marker, ids) {
  return x.length ? [{ x, y: x.map(() => height), yaxis: "y2", mode: "markers", marker, ids }] : [];
}

/**
 * An upright dashed line. `text` is ours, never a user's. Near the right edge, it goes on the left.
 * @type {(x: number, colour: string, text: string, span: Span) => PlotTrace}
 */
export function rule(x, colour, text, [left, right]) {
  const xanchor = x - left > 0.75 * (right - left) ? "right" : "left";
  const font = { size: 10, color: colour };
  const label = {
    text: ` ${text} `,
    font,
    textposition: "end",
    textangle: 0,
    xanchor,
    yanchor: "top",
  };
  const line = { color: colour, width: 1, dash: "dot" };
  // It ends below the crosses, which its text would cover.
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 0.93, line, label };
}
