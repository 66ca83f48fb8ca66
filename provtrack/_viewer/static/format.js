// Values as people read them. NaN and the infinities arrive as text, which Number() reads.

const GROUPED = new Intl.NumberFormat("en");

/** @type {(value: Num | null | undefined, digits?: number) => string} */
export function number(value, digits = 4) {
  if (value == null) return "";
  const n = Number(value);
  if (Number.isNaN(n)) return "NaN";
  if (!Number.isFinite(n)) return n > 0 ? "∞" : "−∞";
  const size = Math.abs(n);
  if (size >= 1e15 || (size < 1e-4 && n !== 0)) {
    return Number(n.toPrecision(digits)).toExponential();
  }
  if (Number.isInteger(n) || size >= 10 ** digits) return GROUPED.format(Math.round(n) || 0);
  if (size >= 1e4) return n.toLocaleString("en", { maximumSignificantDigits: digits });
  return String(Number(n.toPrecision(digits)));
}

/**
 * A param, exactly.
 * @type {(value: any) => string}
 */
export function exact(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1e-3) return `${number(seconds * 1e6, 3)} µs`;
  if (seconds < 1) return `${number(seconds * 1e3, 3)} ms`;
  if (seconds < 60) return `${number(seconds, 3)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  if (whole < 3600) return `${minutes} min ${whole % 60} s`;
  return `${number(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

/**
 * The largest IEC unit that a size has at least one of, and the bytes in it.
 * @type {(size: number) => [string, number]}
 */
export function byteUnit(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = units.findLastIndex((_, index) => index === 0 || size >= 1024 ** index);
  return [units[power], 1024 ** power];
}

/**
 * A size, exactly as the command line writes it.
 * @param {number | null | undefined} size
 */
export function bytes(size) {
  if (size == null) return "";
  const [unit, scale] = byteUnit(size);
  const digits = unit === "B" ? 0 : 1;
  const text = (size / scale).toLocaleString("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
    roundingMode: "halfEven", // as in Python
    useGrouping: false,
  });
  return `${text} ${unit}`;
}

/** @type {Intl.DateTimeFormat | undefined} */
let dates; // slow to make, and the charts need none

/** @param {string | null | undefined} time */
export function moment(time) {
  dates ??= new Intl.DateTimeFormat("en-GB", {
    day: "numeric",
    month: "short",
    year: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
  return time ? dates.format(new Date(time)) : "";
}

/** @param {number} share */
export function percent(share) {
  return `${number(100 * share, share < 0.1 ? 2 : 3)}%`;
}

/** @type {(n: number, noun: string) => string} */
export function count(n, noun) {
  const plural = `${noun.replace(/(?<=[^aeiou])y$/, "ie")}s`;
  return `${number(n)} ${n === 1 ? noun : plural}`;
}

/** @param {Metric} metric */
export function metricName([name, context]) {
  return context == null ? name : `${context}/${name}`;
}

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Commands take the start of a random id. Other ids, such as imported ones, differ at their end.
 * @param {string} id
 */
export const shortId = (id) => (/^[0-9a-f]{12}$/.test(id) ? id.slice(0, 6) : id.slice(-6));

/**
 * The fewest digits, from `least` on, with which the numbers that differ also look different.
 * @type {(values: Num[], least?: number) => number}
 */
export function digitsToTellApart(values, least = 4) {
  const distinct = [...new Set(values.map(Number))];
  let digits = least;
  while (digits < 17 && new Set(distinct.map((n) => number(n, digits))).size < distinct.length) {
    digits++;
  }
  return digits;
}

/**
 * Gives `rank 3` or `ranks 0-2, 7`, as the command line does.
 * @param {number[]} ranks
 */
export function ranksPhrase(ranks) {
  /** @type {Span[]} */
  const ranges = [];
  for (const rank of [...new Set(ranks)].sort((a, b) => a - b)) {
    const last = ranges.at(-1);
    if (last?.[1] === rank - 1) last[1] = rank;
    else ranges.push([rank, rank]);
  }
  const listed = ranges.map(([low, high]) => (low === high ? low : `${low}-${high}`));
  return `${new Set(ranks).size === 1 ? "rank" : "ranks"} ${listed.join(", ")}`;
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * A word that a POSIX shell takes as it is.
 * @param {string} word
 */
export function shellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

/**
 * Orders any values. Either way: numbers, then text, then NaN, then what is missing.
 * @type {(a: any, b: any, sign?: number) => number}
 */
export function compare(a, b, sign = 1) {
  const [x, y] = [numeric(a), numeric(b)];
  /** @type {(value: any, asNumber: number | bigint) => number} */
  const tier = (value, asNumber) =>
    value == null ? 3 : value === "NaN" ? 2 : Number.isNaN(asNumber) ? 1 : 0;
  if (tier(a, x) !== tier(b, y) || tier(a, x) > 1) return tier(a, x) - tier(b, y);
  return sign * (tier(a, x) ? byName(exact(a), exact(b)) : x < y ? -1 : x > y ? 1 : 0);
}

/**
 * An integer that is too large for a number arrives as text, and stays exact.
 * @type {(value: any) => number | bigint}
 */
function numeric(value) {
  if (typeof value !== "string") return typeof value === "number" ? value : NaN;
  return /^[-+]?\d+$/.test(value) ? BigInt(value) : value.trim() ? Number(value) : NaN;
}

/**
 * The least and the greatest of the finite values. `Math.min` takes only so many arguments.
 * @type {(values: Iterable<number>) => Span}
 */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}
