// Places the values of a param or a metric along an axis, and turns a stretch of it into a range.

import { compare, exact, extent, number } from "../format.js";
import { abbreviator } from "../names.js";

const MAX_TICKS = 8;
const MAX_NAMED = 14;
const MIN_RATIO_FOR_LOG = 50;
const NO_VALUE = -0.1; // below the axis

/**
 * A place is a share of the axis, from 0 at its low end to 1.
 * @typedef {object} Scale
 * @property {(value: any) => number} placeOf
 * @property {{place: number, text: string, title?: string}[]} ticks
 * @property {(low: number, high: number) => ValueRange} rangeOf
 * @property {(range: ValueRange) => Span} placesOf
 * @property {boolean} isLog
 */

/** @param {any} value */
const isNotFinite = (value) => /^(NaN|-?Infinity)$/.test(value);

/** @type {(values: any[], maxLength: number) => Scale} */
export function scaleOf(values, maxLength) {
  const numbers = values.filter((value) => typeof value === "number");
  const others = values.filter((value) => typeof value !== "number");
  const isNumeric =
    numbers.length > 0 && others.every((value) => value === null || isNotFinite(value));
  if (!isNumeric) return categories(values, maxLength);
  const scale = numeric(numbers);
  const missing = [...new Set(others.map((value) => (value === null ? "none" : number(value))))];
  if (missing.length) scale.ticks.push({ place: NO_VALUE, text: missing.join(", ") });
  return scale;
}

/** @type {(numbers: number[]) => Scale} */
function numeric(numbers) {
  const [least, greatest] = extent(numbers);
  const isLog = least > 0 && greatest >= MIN_RATIO_FOR_LOG * least;
  const [low, high] = isLog ? [least, greatest].map(Math.log10) : [least, greatest];
  /** @param {any} value */
  const placeOf = (value) => {
    if (typeof value !== "number") return NO_VALUE;
    return low === high ? 0.5 : ((isLog ? Math.log10(value) : value) - low) / (high - low);
  };
  /** @type {(place: number, parts: number) => number} The value there, to a part of the axis. */
  const valueAt = (place, parts) => {
    const value = low + place * (high - low);
    if (isLog) return Number((10 ** value).toPrecision(parts > 100 ? 3 : 1));
    const unit = 10 ** Math.floor(Math.log10((high - low) / parts));
    return Number((Math.round(value / unit) * unit).toPrecision(15));
  };
  const distinct = [...new Set(numbers)].sort((a, b) => a - b);
  const candidates =
    distinct.length <= MAX_TICKS
      ? distinct
      : [least, ...[0.25, 0.5, 0.75].map((place) => valueAt(place, 8)), greatest];
  /** @type {number[]} */
  const ticks = [];
  for (const value of candidates) {
    const hasRoom =
      placeOf(value) - placeOf(ticks.at(-1)) > 0.07 && placeOf(greatest) - placeOf(value) > 0.07;
    if (value === least || value === greatest || hasRoom) ticks.push(value);
  }
  /** @type {(value: number | undefined, open: number) => number} */
  const edge = (value, open) =>
    value === undefined || (isLog && value <= 0) ? open : placeOf(value);
  return {
    isLog,
    placeOf,
    ticks: ticks.map((value) => ({
      place: placeOf(value),
      text: number(value),
      title: String(value),
    })),
    rangeOf(from, to) {
      if (low === high)
        return from <= 0.5 && to >= 0.5 ? { min: least, max: least } : { values: [] };
      if (to < 0) return { values: [null, "NaN", "Infinity", "-Infinity"] };
      // A range that reaches an end is open there, so that it takes in a new best run.
      return {
        min: from <= 0 ? undefined : valueAt(from, 300),
        max: to >= 1 ? undefined : valueAt(to, 300),
      };
    },
    placesOf: ({ min, max, values }) =>
      values ? [NO_VALUE, NO_VALUE] : [edge(min, 0), edge(max, 1)],
  };
}

/** @type {(values: any[], maxLength: number) => Scale} */
function categories(values, maxLength) {
  const byJson = new Map(values.map((value) => [JSON.stringify(value), value]));
  const sorted = [...byJson.values()].sort((a, b) => compare(a, b));
  const places = new Map(
    sorted.map((value, index) => [JSON.stringify(value), (index + 0.5) / sorted.length]),
  );
  /** @param {any} value */
  const placeOf = (value) => places.get(JSON.stringify(value)) ?? NaN;
  const texts = sorted.map((value) => (value === null ? "none" : exact(value).slice(0, 500)));
  const short = abbreviator(texts, maxLength);
  const every = Math.ceil(sorted.length / MAX_NAMED);
  return {
    isLog: false,
    placeOf,
    ticks: sorted.flatMap((value, index) =>
      index % every
        ? []
        : { place: placeOf(value), text: short(texts[index]), title: texts[index] },
    ),
    rangeOf: (from, to) => ({
      values: sorted.filter((value) => from <= placeOf(value) && placeOf(value) <= to),
    }),
    placesOf: (range) => extent((range.values ?? []).map(placeOf)),
  };
}
