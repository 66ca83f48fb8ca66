// Finds the logged point that the pointer means, and what the other lines have there.

import { compare, number } from "../format.js";
import { CROSS_HEIGHT } from "./traces.js";

const REACH_PX = 10; // to either side, within which the nearest point in the plane is taken
const PICKING_PX = 24;
const MIN_SPIKE_PX = 12;
const DIGITS = 6;

/** @typedef {{curve: Curve, line: Line, index: number, distance: number}} Point */

/**
 * The index of the first x that is not below `wanted`.
 * @type {(xs: number[], wanted: number) => number}
 */
export function bisect(xs, wanted) {
  let [low, high] = [0, xs.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (xs[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The indices of the points whose x is the nearest to this one. Several may share it.
 * @type {(xs: number[], x: number) => number[]}
 */
function nearestInX(xs, x) {
  const after = bisect(xs, x);
  const nearest = after > 0 && !(xs[after] - x < x - xs[after - 1]) ? xs[after - 1] : xs[after];
  const indices = [];
  for (let index = bisect(xs, nearest); index < xs.length && xs[index] === nearest; index++) {
    indices.push(index);
  }
  return indices;
}

/**
 * How far the pointer is from a point. Anywhere on a thin spike's flank is as good as its tip.
 * @type {(line: Line, index: number, pointer: Pointer) => number}
 */
function distanceTo({ x, y }, index, { left, top, height, leftOf, topOf }) {
  const across = Math.abs(leftOf(x[index]) - left);
  if (!Number.isFinite(y[index])) return Math.hypot(across, (1 - CROSS_HEIGHT) * height - top);
  const tip = topOf(y[index]);
  const feet = [y[index - 1], y[index + 1]].map(topOf).filter(Number.isFinite);
  /** @param {number} foot */
  const isBetween = (foot) =>
    (top - tip) * (foot - top) >= 0 && Math.abs(foot - top) > MIN_SPIKE_PX;
  if (feet.length === 2 && feet.every(isBetween) && across <= REACH_PX) return across + 2;
  return Number.isFinite(tip) ? Math.hypot(across, tip - top) : across + height;
}

/** @type {(points: Point[]) => Point | undefined} */
const closest = (points) => points.reduce((a, b) => (b.distance < a.distance ? b : a), points[0]);

/** @type {(curve: Curve, pointer: Pointer, indicesOf: (line: Line) => number[]) => Point[]} */
function pointsOf(curve, pointer, indicesOf) {
  return [curve.line, curve.crosses].flatMap((line) => {
    if (!line) return [];
    // The eye follows the smoothed line, though the value that is given is the logged one.
    const seen =
      line === curve.line && curve.smooth?.x.length === line.x.length ? curve.smooth : line;
    return indicesOf(line).map((index) => {
      const distance = Math.min(...[line, seen].map((each) => distanceTo(each, index, pointer)));
      return { curve, line, index, distance };
    });
  });
}

/**
 * Makes the `hover` of a figure of lines. Its rows are sorted by value, the greatest first.
 * @param {Curve[]} curves
 * @param {(x: number) => string} describe An x, with the name of its axis.
 * @param {(TipRow & {x: number})[]} marks Those of the nearest line's run are listed near their x.
 * @returns {Figure["hover"]}
 */
export function lineHover(curves, describe, marks = []) {
  return (pointer) => {
    /** @param {number} x */
    const away = (x) => Math.abs(pointer.leftOf(x) - pointer.left);
    /** @param {Line} line */
    const inReach = ({ x }) => {
      const indices = nearestInX(x, pointer.x);
      if (!indices.length) return indices;
      for (let at = indices[0] - 1; at >= 0 && away(x[at]) <= REACH_PX; at--) indices.push(at);
      const next = bisect(x, pointer.x);
      for (let at = next; at < x.length && away(x[at]) <= REACH_PX; at++) indices.push(at);
      return indices;
    };
    const picked = closest(curves.flatMap((curve) => pointsOf(curve, pointer, inReach)));
    if (!picked) return null;
    const x = picked.line.x[picked.index];

    const rows = curves.flatMap((curve) => {
      const { x: xs } = curve.line;
      // A line that has ended, or has not begun, has no value there.
      const isThere =
        Math.abs(
          pointer.leftOf(Math.min(Math.max(x, xs[0]), xs[xs.length - 1])) - pointer.leftOf(x),
        ) <= REACH_PX;
      const there = pointsOf(curve, pointer, (line) =>
        line === curve.line ? nearestInX(xs, x) : [],
      );
      const point = curve === picked.curve ? picked : isThere ? closest(there) : undefined;
      return point ? { ...rowOf(point, x), isPicked: point === picked } : [];
    });
    rows.sort(
      (a, b) =>
        Number(Number.isNaN(b.value)) - Number(Number.isNaN(a.value)) ||
        compare(a.value, b.value, -1),
    );
    const { start, end, y } = picked.line;
    const isBucket = start && end && start[picked.index] < end[picked.index];
    return {
      heading: isBucket
        ? `${describe(start[picked.index])} to ${describe(end[picked.index])}`
        : describe(x),
      rows: [
        ...rows,
        ...marks.filter(
          (mark) => away(mark.x) < REACH_PX / 2 && picked.curve.ids?.includes(mark.ids?.[0] ?? ""),
        ),
      ],
      x,
      y: y[picked.index],
      picked: picked.distance <= PICKING_PX ? picked.curve.ids : undefined,
    };
  };
}

/** @type {(point: Point, x: number) => TipRow & {value: number}} */
function rowOf({ curve, line, index }, x) {
  const { label, colour, dash, smooth, show = (value) => number(value, DIGITS) } = curve;
  const [value, low, high] = [line.y[index], line.low?.[index], line.high?.[index]];
  const members = line.members?.[index];
  const details = [
    line.x[index] !== x && `at ${number(line.x[index], DIGITS)}`,
    line === curve.crosses && "in one of its runs",
    members !== undefined && `mean of ${members}`,
    // The band of a thinned line spans the points that were left out too.
    low !== undefined &&
      high !== undefined &&
      low < high &&
      `${show(low)} to ${show(high)}${line.trend ? " near here" : ""}`,
    smooth &&
      line === curve.line &&
      Number.isFinite(value) &&
      `smoothed ${number(smooth.y[nearestInX(smooth.x, line.x[index])[0]])}`,
  ];

  return {
    label,
    colour,
    dash,
    value,
    text: show(value),
    detail: details.filter(Boolean).join(" · "),
  };
}
