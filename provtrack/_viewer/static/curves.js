// @ts-nocheck
// Cuts and smooths lines for drawing. A line is {x, y}, with
// `low` and `high` for a band and `trend` if it was thinned.

/** A response's line with NaN and the infinities as numbers, cut to `span` and its neighbours. */
export function parsed(line, span) {
  const before = span ? line.x.findLastIndex((x) => x < span[0]) : -1;
  const start = Math.max(before, 0);
  const after = span ? line.x.findIndex((x) => x > span[1]) : -1;
  const cut = (values) => values?.slice(start, after < 0 ? undefined : after + 1).map(asNumber);
  const trend = line.trend && parsed(line.trend, span);
  return { x: cut(line.x), y: cut(line.y), low: cut(line.low), high: cut(line.high), trend };
}

function asNumber(value) {
  return value === null ? NaN : Number(value);
}

/** How many logged points each point of a response's line, or of its trend, stands for. */
export function pointsEach(line) {
  return line.count / ((line.trend ?? line).x.length || 1);
}

/**
 * An exponential moving average of a response's `line`, not dragged towards zero at its start.
 * `weight` is for a point of `whole`, the line with no zoom, so a zoom shows the same curve.
 */
export function smoothed(line, whole, weight, span) {
  const [fine, coarse] = [parsed(line, span), parsed(whole)].map((part) => part.trend ?? part);
  let sum = 0;
  let total = 0;
  const average = (value, kept) => {
    if (!Number.isFinite(value)) return value;
    sum = sum * kept + value * (1 - kept);
    total = total * kept + (1 - kept);
    return sum / total;
  };
  for (const [index, value] of coarse.y.entries()) {
    if (coarse.x[index] < fine.x[0]) average(value, weight);
  }
  const kept = weight ** (pointsEach(line) / pointsEach(whole));
  return { x: fine.x, y: fine.y.map((value) => average(value, kept)) };
}
