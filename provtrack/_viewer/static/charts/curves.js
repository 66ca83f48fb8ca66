// Cuts and smooths lines for drawing.

/**
 * A response's line with NaN and the infinities as numbers, cut to `span` and its neighbours.
 * @type {(line: Omit<LineResponse, "count">, span?: Span | null) => Line}
 */
export function parsed(line, span) {
  const before = span ? line.x.findLastIndex((x) => Number(x) < span[0]) : -1;
  const after = span ? line.x.findIndex((x) => Number(x) > span[1]) : -1;
  /** @param {(Num | null)[]} values */
  const cut = (values) =>
    values
      .slice(Math.max(before, 0), after < 0 ? undefined : after + 1)
      .map((value) => (value === null ? NaN : Number(value)));
  const [low, high, members, start, end] = [
    line.low,
    line.high,
    line.n_lines,
    line.start,
    line.end,
  ].map((values) => (values ? cut(values) : undefined));
  const trend = line.trend ? parsed(line.trend, span) : undefined;
  return { x: cut(line.x), y: cut(line.y), low, high, members, start, end, trend };
}

/**
 * How many logged points each point of a response's line, or of its trend, stands for.
 * @param {LineResponse} line
 */
export function pointsEach(line) {
  return line.count / ((line.trend ?? line).x.length || 1);
}

/**
 * An exponential moving average of a response's `line`, not dragged towards zero at its start.
 * `weight` is for a point of `whole`, the line with no zoom, so a zoom shows the same curve.
 * @type {(line: LineResponse, whole: LineResponse, weight: number, span: Span | null) => Line}
 */
export function smoothed(line, whole, weight, span) {
  const [fine, coarse] = [parsed(line, span), parsed(whole)].map((part) => part.trend ?? part);
  let sum = 0;
  let total = 0;
  /** @type {(value: number, kept: number) => number} */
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
