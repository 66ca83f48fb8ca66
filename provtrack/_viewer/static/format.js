// @ts-nocheck
// Values as people read them. NaN and the infinities arrive as text, which Number() reads.

export function number(value, digits = 4) {
  if (value == null) return "";
  const n = Number(value);
  if (Number.isNaN(n)) return "NaN";
  if (!Number.isFinite(n)) return n > 0 ? "∞" : "−∞";
  const size = Math.abs(n);
  if (size >= 1e15 || (size < 1e-4 && n !== 0)) {
    return Number(n.toPrecision(digits)).toExponential();
  }
  if (Number.isInteger(n) || size >= 10 ** digits) return Math.round(n).toLocaleString("en");
  return String(Number(n.toPrecision(digits)));
}

/** A param, exactly. */
export function exact(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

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

/** The largest IEC unit that a size has at least one of, and the bytes in it. */
export function byteUnit(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = units.findLastIndex((_, index) => index === 0 || size >= 1024 ** index);
  return [units[power], 1024 ** power];
}

/** A size, exactly as the command line writes it. */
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

let dates; // slow to make, and the charts need none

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

export function percent(share) {
  return `${number(100 * share, share < 0.1 ? 2 : 3)}%`;
}

export function count(n, noun) {
  const plural = `${noun.replace(/(?<=[^aeiou])y$/, "ie")}s`;
  return `${number(n)} ${n === 1 ? noun : plural}`;
}

export function metricName([name, context]) {
  return context == null ? name : `${context}/${name}`;
}

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Commands take the start of a random id. Other ids, such as imported ones, differ at their end. */
export const shortId = (id) => (/^[0-9a-f]{12}$/.test(id) ? id.slice(0, 6) : id.slice(-6));
