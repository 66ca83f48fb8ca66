// Turns loaded lines into a figure: curves with their bands and marks, and what must be said of them.

import { COLOURS, colour } from "../colours.js";
import { count, duration, extent, metricName, number } from "../format.js";
import { abbreviator } from "../names.js";
import { parsed, pointsEach, smoothed } from "./curves.js";
import { lineHover } from "./hover.js";
import { INK } from "./plot.js";
import {
  checkpointTraces,
  lineTraces,
  nonFiniteTraces,
  rule,
  spacedOut,
  variant,
} from "./traces.js";

// As `variant` numbers them: paler than the run's own line, and dashed in turn in three ways.
const INHERITED_STYLES = [5, 6, 7];
const DISTINCT_DASHES = 4;
const MAX_LABELLED_RULES = 3;
const MAX_LEVELS = 3; // of checkpoints
const MARK = "#e5484d";

/**
 * @typedef {import("./lines.js").Lines} Lines
 * @typedef {import("./lines.js").Part} Part
 * @typedef {Curve & {part: Part, response: LineResponse, whole: LineResponse, rank: number | null, source: string}} PartCurve
 */

/** @param {Axis} x */
const nameOfAxis = (x) =>
  typeof x !== "string" ? metricName(x) : x === "time" ? "seconds" : "step";

/**
 * A run has its colour, and a dash for each metric or rank. Alone, it has a colour for each.
 * @type {(lines: Lines) => PartCurve[]}
 */
function curvesOf({ parts, settings: { span, smooth } }) {
  const metrics = [...new Set(parts.map((part) => metricName(part.metric)))];
  const isAlone = new Set(parts.map((part) => part.owner)).size === 1;
  const linesEach = Math.max(1, ...parts.map((part) => part.series?.[0].lines.length ?? 1));
  return parts.flatMap((part) => {
    const { owner, series, group, inherited } = part;
    const name = metricName(part.metric);
    const ofMetric = metrics.length > 1 && name;
    /** @type {(responses: LineResponse[], words: (string | false)[], stroke: Stroke, rank?: number | null) => PartCurve} */
    const curve = ([response, whole = response], words, stroke, rank = null) => {
      const label = words.filter(Boolean).join(" · ");
      const line = parsed(response, span);
      const smoothLine = smooth ? smoothed(response, whole, smooth, span) : null;
      const ids = [`${owner.id} ${name} ${label}`, owner.id];
      return {
        ...stroke,
        label,
        ids,
        line,
        smooth: smoothLine,
        part,
        response,
        whole,
        rank,
        source: owner.label,
      };
    };
    /** @param {number} index */
    const strokeOf = (index) => {
      const place = metrics.indexOf(name) * linesEach + index;
      const isByLine = isAlone && metrics.length * linesEach > 1;
      return isByLine
        ? variant(colour(place), Math.floor(place / COLOURS))
        : variant(owner.colour, place);
    };
    if (group) {
      const made = curve(group, [`${owner.label} (${group[0].lines})`, ofMetric], strokeOf(0));
      return { ...made, crosses: parsed(group[0].non_finite) };
    }
    const own = (series?.[0].lines ?? []).map(({ rank }, index, all) => {
      const ofRank = all.length > 1 && `rank ${rank}`;
      const words = [!(isAlone && (ofMetric || ofRank)) && owner.label, ofMetric, ofRank];
      return curve(
        (series ?? []).map((each) => each.lines[index]),
        words,
        strokeOf(index),
        rank,
      );
    });
    const before = (inherited?.[0].parts ?? []).map(({ fork }, index) => {
      const stroke = variant(strokeOf(0).colour, INHERITED_STYLES[index % INHERITED_STYLES.length]);
      const words = [`${fork.parent_name}, before ${owner.label}`, ofMetric];
      const responses = (inherited ?? []).map((each) => each.parts[index].line);
      return { ...curve(responses, words, stroke), source: fork.parent_name };
    });
    return [...own, ...before.filter(({ line }) => line.x.length)];
  });
}

/**
 * A row for each point of each line, as it was logged.
 * @type {(lines: Lines) => Cell[][]}
 */
export function tableOf(lines) {
  const { x: axis, span } = lines.settings;
  const head = [
    "run",
    "metric",
    "rank",
    nameOfAxis(axis),
    "value",
    "low",
    "high",
    "runs",
    "thinned_from",
  ];
  const rows = curvesOf(lines).flatMap(({ source, part, rank, line, response }) => {
    const isThinned = line.trend || line.start?.some((start, index) => start !== line.end?.[index]);
    return line.x.flatMap((x, index) => {
      const band = [line.low?.[index], line.high?.[index], line.members?.[index]];
      const row = [source, metricName(part.metric), rank, x, line.y[index], ...band];
      return !span || (span[0] <= x && x <= span[1])
        ? [[...row, isThinned ? response.count : null]]
        : [];
    });
  });
  return [head, ...rows];
}

/** @type {(lines: Lines) => Figure} */
export function lineFigure(lines) {
  const { parts, settings } = lines;
  const { span, log: isLog, x, mark } = settings;
  const curves = curvesOf(lines);
  const common = { table: () => tableOf(lines), cautions: cautionsOn(lines) };
  const isOnePoint = (/** @type {Curve} */ { line }) =>
    line.y.length === 1 && Number.isFinite(line.y[0]);
  if (!span && curves.length > 1 && curves.every(isOnePoint))
    return { ...barsOf(curves), ...common };

  const ends = extent(curves.flatMap(({ line }) => [line.x[0], line.x[line.x.length - 1]]));
  const shown = span ?? ends;
  /** @param {{x: number}} place */
  const isInside = (place) =>
    place.x >= Math.max(shown[0], ends[0]) && place.x <= Math.min(shown[1], ends[1]);
  // The save after the last step is often numbered as the next one.
  const isLast = (/** @type {{x: number}} */ place) =>
    x === "step" && !span && ends[0] < ends[1] && place.x === ends[1] + 1;
  const marked = [...Map.groupBy(parts, (part) => part.owner).values()].map(([part]) => part);
  const saves = marked
    .map(({ owner, series }) => ({
      owner,
      all: (series?.[0].checkpoints ?? []).filter((each) => isInside(each) || isLast(each)),
    }))
    .filter(({ all }) => all.length)
    .map(({ owner, all }) => ({ owner, all, kept: spacedOut(all, shown[1] - shown[0]) }));
  const rules = marked
    .flatMap(({ owner, series, inherited }) => [
      ...(series?.[0].attempts ?? []).map((each) => ({
        x: each.x,
        owner,
        text: `attempt ${each.number}`,
      })),
      ...(inherited?.[0].parts ?? []).map((each, index) => ({
        x: each.x,
        owner,
        text: index ? "fork" : `fork at ${number(each.fork.step)}`, // Only the latest has room for its step.
      })),
    ])
    .filter(isInside);
  /** @param {number} value */
  const describe = (value) =>
    x === "time" ? duration(value) : `${nameOfAxis(x)} ${number(value, 6)}`;
  const marks = [
    ...saves.flatMap(({ owner, kept }) =>
      kept.map((each) => ({
        ...owner,
        ids: [owner.id],
        x: each.x,
        text: "checkpoint",
        detail: `step ${number(each.step)}`,
      })),
    ),
    ...rules.map((each) => ({ ...each.owner, ids: [each.owner.id], x: each.x, text: each.text })),
  ];
  const y = yAxis(curves, settings);
  const isEmpty = !curves.some(({ line }) => line.x.some((each) => isInside({ x: each })));
  return {
    ...common,
    traces: [
      ...curves.flatMap((curve) => lineTraces(curve, { isLog, isLabelled: curves.length === 1 })),
      ...curves.flatMap((curve) => nonFiniteTraces(curve, curves.length > 1 ? curve.colour : MARK)),
      ...saves.flatMap(({ owner, kept }, level) =>
        checkpointTraces(
          kept.map((each) => each.x),
          owner,
          saves.length > MAX_LEVELS ? 0 : level,
        ),
      ),
    ],
    shapes: [
      ...rules.map((each) =>
        rule(each.x, each.owner.colour, rules.length > MAX_LABELLED_RULES ? "" : each.text, shown),
      ),
      ...(mark !== null && nameOfAxis(x) === "step"
        ? [rule(mark, MARK, `step ${number(mark)}`, shown)]
        : []),
    ],
    x: {
      ...(span && { range: [...span] }),
      ...(ends[0] === ends[1] &&
        !span && { tickvals: [ends[0]], tickformat: x === "step" ? "" : ".4~r" }),
      autorange: !span,
      ticksuffix: x === "time" ? " s" : "",
    },
    y,
    hover: lineHover(curves, describe, marks),
    legend: legendOf(curves),
    notes: [
      nameOfAxis(x) !== "step" &&
        (x === "time" ? "by time" : `by the ${nameOfAxis(x)} last logged`),
      isEmpty &&
        parts.some((part) => !part.isLeftOut) &&
        (span ? "no point in this range" : "no point has this x"),
      ...notesOn(curves, lines),
      saves.some(({ all, kept }) => kept.length < all.length) && "zoom for more checkpoints",
      settings.trim && !y.autorange && "outliers are cut off",
      isLog &&
        curves.some(({ line }) => line.y.some((each) => each <= 0)) &&
        "values ≤ 0 are left out",
    ],
  };
}

/**
 * Many runs of several metrics are listed apart: each run's colour, and then each metric's dash.
 * @type {(curves: PartCurve[]) => LegendEntry[]}
 */
function legendOf(curves) {
  const owners = [...new Set(curves.map(({ part }) => part.owner))];
  const metrics = [...new Set(curves.map(({ part }) => metricName(part.metric)))];
  const isOneLineEach = new Set(curves.map(({ part }) => part)).size === curves.length;
  if (!isOneLineEach || curves.length <= owners.length + metrics.length) return curves;
  if (metrics.length > DISTINCT_DASHES) return curves;
  const dashes = new Map(curves.map(({ part, dash }) => [metricName(part.metric), dash]));
  return [
    ...owners.map(({ id, label, colour: own }) => ({ label, colour: own, ids: [id] })),
    ...metrics.map((label) => ({ label, colour: INK, dash: dashes.get(label) ?? [20, 0] })),
  ];
}

/**
 * The extent of the values that lie near the middle eight tenths of them.
 * @param {number[]} values
 */
function extentWithoutOutliers(values) {
  const sorted = Float64Array.from(values.filter(Number.isFinite)).sort();
  const [low, high] = [0.1, 0.9].map((share) => sorted[Math.floor(share * (sorted.length - 1))]);
  const reach = 2 * (high - low);
  return extent(values.filter((y) => low - reach <= y && y <= high + reach));
}

/** @type {(curves: Curve[], settings: Settings) => Record<string, unknown>} */
function yAxis(curves, { log: isLog, trim, y: [from, to] }) {
  const values = curves.flatMap(({ line }) => [line.y, line.low ?? [], line.high ?? []]).flat();
  const drawn = isLog ? values.filter((y) => y > 0) : values;
  const whole = extent(drawn);
  const [least, greatest] = trim ? extentWithoutOutliers(drawn) : whole;
  const isTrimmed = least > whole[0] || greatest < whole[1];

  const [low, high] = [from !== null && (from > 0 || !isLog) ? from : least, to ?? greatest];
  const isFixed = (from !== null || to !== null || isTrimmed) && low < high;
  const range = isFixed ? { range: isLog ? [low, high].map(Math.log10) : [low, high] } : {};
  if (!isLog) return { type: "linear", autorange: !isFixed, ...range };
  // Over about a decade plotly.js would label every digit, and the labels would collide.
  const decades = Math.log10(high / low);
  const ticks = decades > 0.6 && decades < 3 ? { dtick: "D2", tickformat: "~g" } : {};
  return { type: "log", minorloglabels: "complete", autorange: !isFixed, ...range, ...ticks };
}

/**
 * A metric that several runs each logged once, such as a test score, is no curve.
 * @type {(curves: Curve[]) => Omit<Figure, "table">}
 */
function barsOf(curves) {
  const short = abbreviator(
    curves.map((curve) => curve.label),
    24,
  );
  const spare = Math.max(5 - curves.length, 0) / 2 + 0.5; // so that few bars are not blocks
  const rows = curves.length - 1 + 2 * spare;
  const [low, high] = extent([0, ...curves.map(({ line }) => line.y[0])]);
  const room = 0.25 * (high - low || 1); // for the figure at the end of a bar
  return {
    traces: curves.map(({ line, colour: color, ids }, index) => ({
      type: "bar",
      orientation: "h",
      x: line.y,
      y: [index],
      marker: { color, line: { width: 0 }, cornerradius: 3 },
      text: [number(line.y[0])],
      textposition: "outside",
      constraintext: "none",
      cliponaxis: false,
      ids,
    })),
    labels: curves.map(({ label }, index) => ({
      text: short(label),
      title: label,
      at: (index + spare) / rows,
    })),
    heightPx: 36 + 16 * curves.length,
    x: {
      showgrid: true,
      fixedrange: true,
      range: [low < 0 ? low - room : 0, high > 0 ? high + room : 0],
    },
    y: { visible: false, range: [curves.length - 1 + spare, -spare] },
    layout: { barmode: "overlay", bargap: 0.35 },
    hover({ y }) {
      const curve = curves[Math.round(y)];
      if (!curve) return null;
      const { x, y: values, low: least, high: greatest } = curve.line;
      const detail = least && greatest && `${number(least[0], 6)} to ${number(greatest[0], 6)}`;
      const row = { ...curve, text: number(values[0], 6), detail };
      return { heading: `at ${number(x[0])}`, rows: [row], picked: curve.ids };
    },
    notes: [curves.some(({ line }) => line.low) && "means"],
  };
}

/** @type {(curves: PartCurve[], lines: Lines) => Figure["notes"] & {}} */
function notesOn(curves, { parts, settings: { smooth } }) {
  const series = parts.flatMap((part) => part.series?.[0] ?? []);
  const [fewest, ranks] = extent(
    series.filter(({ lines }) => lines[0]?.rank === null).map((each) => each.ranks),
  );
  const partial = series.find(({ lines, ranks: all }) => lines.length > 1 && lines.length < all);
  const thinned = curves.filter(({ line }) => line.trend);
  const reaches = curves
    .filter(({ whole }) => whole.count)
    .map(({ whole }) => Number((pointsEach(whole) / (1 - smooth)).toPrecision(2)));
  const reach = [...new Set(extent(reaches))].map((n) => number(n)).join(" to ");
  const hasCrosses = curves.some(
    ({ line, crosses }) => !(crosses ?? line).y.every(Number.isFinite),
  );
  const isGrouped = parts.some((part) => part.group);
  return [
    isGrouped &&
      (parts.some((part) => part.isOfWholeGroup)
        ? "mean and range of each whole group, ticked or not"
        : "mean and range"),
    ranks > 1 && `mean of ${fewest < ranks ? "up to " : ""}${count(ranks, "rank")}`,
    partial && `the ${partial.lines.length} most unusual of ${count(partial.ranks, "rank")}`,
    thinned.length > 0 &&
      `thinned from ${count(
        thinned.reduce((sum, { response }) => sum + response.count, 0),
        "point",
      )}`,
    smooth > 0 && reaches.length > 0 && `smoothed over about ${reach} points`,
    hasCrosses && `✕ NaN or ∞${isGrouped ? ", left out of the mean" : ""}`,
    parts.some((part) => part.inherited?.[0].parts.some((each) => each.shift)) &&
      "where steps begin again, inherited ones are moved back",
  ];
}

/** @type {(lines: Lines) => string[]} */
function cautionsOn({ parts, gaps }) {
  const leftOut = [
    ...new Set(parts.filter((part) => part.isLeftOut).map((part) => part.owner.label)),
  ];
  const cautions = [
    leftOut.length > 0 && `The report had no room for this line of ${leftOut.join(", ")}.`,
    ...gaps.map(([label, message]) => `${label}: ${message}`),
    ...parts.flatMap(({ owner, series }) =>
      (series?.[0].damage ?? []).map(
        (damage) => `${owner.label}: ${damage}. What is intact is drawn.`,
      ),
    ),
    ...parts.map((part) => part.inherited?.[0].problem),
  ];
  return [...new Set(cautions.flatMap((text) => text || []))];
}
