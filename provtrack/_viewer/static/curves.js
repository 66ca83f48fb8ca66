// Arithmetic on lines: {x, y}, with `low` and `high` for a band and `trend` if it was thinned.

const MOST_IN_A_MEAN = 1200;

/** A line from an answer, with NaN and the infinities as numbers, cut to `span` and its neighbours. */
export function parsed(line, span) {
  const start = span
    ? Math.max(
        line.x.findLastIndex((x) => x < span[0]),
        0,
      )
    : 0;
  const after = span ? line.x.findIndex((x) => x > span[1]) : -1;
  const cut = (values) => values?.slice(start, after < 0 ? undefined : after + 1).map(asNumber);
  const trend = line.trend && parsed(line.trend, span);
  return { x: cut(line.x), y: cut(line.y), low: cut(line.low), high: cut(line.high), trend };
}

function asNumber(value) {
  return value === null ? NaN : Number(value);
}

/** How many logged points each point of an answer's line, or of its trend, stands for. */
export function pointsEach(line) {
  return line.count / ((line.trend ?? line).x.length || 1);
}

/**
 * An exponential moving average of an answer's `line`, not dragged towards zero at its start.
 * `weight` is for a point of `whole`, the line with no zoom, so a zoom shows the same curve.
 */
export function smoothed(line, whole, weight, span) {
  const [fine, coarse] = [parsed(line, span), parsed(whole)].map((each) => each.trend ?? each);
  let sum = 0;
  let total = 0;
  const average = (value, kept) => {
    if (!Number.isFinite(value)) return value;
    sum = sum * kept + value * (1 - kept);
    total = total * kept + (1 - kept);
    return sum / total;
  };
  coarse.y.forEach((value, at) => coarse.x[at] < fine.x[0] && average(value, weight));
  const kept = weight ** (pointsEach(line) / pointsEach(whole));
  return { x: fine.x, y: fine.y.map((value) => average(value, kept)) };
}

/** The mean of the lines, and the band that they span. Each counts from its first x to its last. */
export function meanOf(lines) {
  const members = lines.map((line) => line.trend ?? line);
  const every = [...new Set(members.flatMap((line) => line.x))].sort((a, b) => a - b);
  const stride = Math.ceil(every.length / MOST_IN_A_MEAN);
  const x = every.filter((_, at) => at % stride === 0 || at === every.length - 1);
  const columns = members.map((line) => interpolated(line, x));
  const mean = { x, y: [], low: [], high: [] };
  x.forEach((_, at) => {
    const values = columns.map((column) => column[at]).filter((value) => value !== undefined);
    mean.y.push(values.reduce((a, b) => a + b, 0) / values.length);
    mean.low.push(Math.min(...values));
    mean.high.push(Math.max(...values));
  });
  // The mean is of trends, so the spikes that thinning kept go into the band.
  for (const line of lines.filter((each) => each.trend)) {
    let at = 0;
    line.y.forEach((value, place) => {
      while (x[at + 1] <= line.x[place]) at++;
      if (!Number.isFinite(value)) return;
      mean.low[at] = Math.min(mean.low[at], value);
      mean.high[at] = Math.max(mean.high[at], value);
    });
  }
  return mean;
}

function interpolated({ x, y }, places) {
  let at = 0;
  return places.map((place) => {
    if (!(place >= x[0] && place <= x.at(-1))) return undefined;
    while (x[at + 1] <= place) at++;
    if (x[at] === place) return y[at];
    return y[at] + ((y[at + 1] - y[at]) * (place - x[at])) / (x[at + 1] - x[at]);
  });
}
