// Heat maps over steps: of a metric for each layer, and of a series of histograms.

import { count, extent, number, percent } from "../format.js";
import { abbreviator } from "../names.js";
import { bisect } from "./hover.js";
import { ALARM } from "./traces.js";

const VIRIDIS = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725"];
const SHADES = ["rgba(95,108,240,0.08)", "rgba(95,108,240,0.7)", "#f0883a"];
const LABEL_PX = 15;
const MAX_HEIGHT_PX = 540; // at least a pixel for each of 512 rows
// With no gap between cells, plotly.js sets a style that the page's policy refuses.
const HEAT_MAP = { type: "heatmap", xgap: 0.001, showscale: false };
const MARGINS_PX = 36;
const MIN_RATIO_FOR_LOG = 100;

/** @param {string[]} colours */
const scaleOf = (colours) => colours.map((colour, index) => [index / (colours.length - 1), colour]);

/**
 * A column reaches halfway to each of its neighbours.
 * @param {Grid} grid
 */
function edgesOf({ start, end }) {
  const inner = start.slice(1).map((first, index) => (end[index] + first) / 2);
  const last = start.length - 1;
  const [before, after] = inner.length
    ? [inner[0] - end[0], start[last] - inner[last - 1]]
    : [0.5, 0.5];
  return [start[0] - before, ...inner, end[last] + after];
}

/** @type {(grid: Grid, column: number) => string} */
function stepsOf({ start, end }, column) {
  const [first, last] = [start[column], end[column]].map((step) => number(step));
  return first === last ? `step ${first}` : `steps ${first} to ${last}`;
}

/**
 * The colours are on a log scale if asked, or else if the values span two decades.
 * @type {(map: Api["layer_map"], options: {log?: boolean, span: Span | null}) => Figure}
 */
export function layerFigure(map, { log, span }) {
  const { names, matching, start, end } = map;
  const cells = map.cells.map((row) => row.map((cell) => (cell === null ? null : Number(cell))));
  const values = cells.flat().filter((cell) => cell !== null);
  const [[least, high], [positive]] = [extent(values), extent(values.filter((value) => value > 0))];
  const isLog = high > 0 && (log ?? (least >= 0 && high > MIN_RATIO_FOR_LOG * positive));
  const low = isLog ? positive : least;
  const onScale = isLog
    ? (/** @type {number} */ value) => Math.log10(Math.max(value, low))
    : Number;
  const hasBad = !values.every(Number.isFinite);
  const edges = edgesOf(map);
  /** @type {(valueOf: (cell: number) => number | null, colours: string[]) => object} */
  const layer = (valueOf, colours) => ({
    ...HEAT_MAP,
    x: edges,
    z: cells.map((row) => row.map((cell) => (cell === null ? null : valueOf(cell)))),
    colorscale: scaleOf(colours),
  });
  const plotPx = Math.min(LABEL_PX * names.length, MAX_HEIGHT_PX);
  const every = Math.ceil((LABEL_PX * names.length) / MAX_HEIGHT_PX);
  const short = abbreviator(names, 40);
  return {
    traces: !start.length
      ? []
      : [
          layer((cell) => (Number.isFinite(cell) ? onScale(cell) : null), VIRIDIS),
          ...(hasBad ? [layer((cell) => (Number.isFinite(cell) ? null : 1), [ALARM, ALARM])] : []),
        ],
    x: span ? { range: [...span] } : { autorange: true },
    y: { visible: false, range: [names.length - 0.5, -0.5] },
    labels: names.flatMap((name, row) =>
      row % every ? [] : { text: short(name), title: name, at: (row + 0.5) / names.length },
    ),
    heightPx: plotPx + MARGINS_PX,
    scale: low <= high ? { low: number(low), high: number(high), colours: VIRIDIS } : undefined,
    legend: hasBad ? [{ label: "NaN or ∞", colour: ALARM }] : [],
    notes: [
      !names.length ? "no metric fits the pattern" : !start.length && "no point in this range",
      names.length < matching
        ? `${number(names.length)} of ${count(matching, "metric")}, evenly spaced; a narrower pattern shows all`
        : count(names.length, "metric"),
      isLog && "log scale",
      start.some((step, column) => step < end[column]) &&
        "a cell is the greatest value of its steps",
    ],
    hover({ x, y }) {
      const [row, column] = [Math.round(y), bisect(edges, x) - 1];
      const cell = cells[row]?.[column];
      if (cell === undefined) return null;
      const text = cell === null ? "not logged" : number(cell, 6);
      return { heading: stepsOf(map, column), rows: [{ label: names[row], colour: "", text }] };
    },
    table: () => [
      ["metric", "first_step", "last_step", "greatest_value"],
      ...cells.flatMap((row, at) =>
        row.flatMap((cell, column) =>
          cell === null ? [] : [[names[at], start[column], end[column], cell]],
        ),
      ),
    ],
  };
}

/** @type {(map: Api["histogram_map"]) => Figure} */
export function histogramFigure(map) {
  const { edges: bins, start, end } = map;
  const cells = map.cells.map((row) => row.map(Number));
  const edges = edgesOf(map);
  // By the square root, so that the tails can be seen.
  const z = cells.map((row) => row.map((share) => (share > 0 ? Math.sqrt(share) : null)));
  return {
    traces: [{ ...HEAT_MAP, x: edges, y: bins, z, zmin: 0, colorscale: scaleOf(SHADES) }],
    layout: { uirevision: "kept" },
    scale: { low: "0%", high: percent(Math.max(0, extent(cells.flat())[1])), colours: SHADES },
    notes: ["share of the values", "click for a step"],
    hover({ x, y }) {
      const [row, column] = [bisect(bins, y) - 1, bisect(edges, x) - 1];
      const share = cells[row]?.[column];
      if (share === undefined) return null;
      const label = `${number(bins[row])} to ${number(bins[row + 1])}`;
      const rows = [{ label, colour: "", text: `about ${percent(share)}` }];
      return { heading: stepsOf(map, column), rows, x: end[column] };
    },
    table: () => [
      ["first_step", "last_step", "from", "to", "share"],
      ...cells.flatMap((row, at) =>
        row.map((share, column) => [start[column], end[column], bins[at], bins[at + 1], share]),
      ),
    ],
  };
}
