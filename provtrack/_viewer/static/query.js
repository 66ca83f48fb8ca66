// Filters and sorts the table of runs.

import { shortKey } from "./catalog.js";
import { byName, exact } from "./format.js";

const TESTS = {
  "<=": (order) => order <= 0,
  ">=": (order) => order >= 0,
  "!=": (order) => order !== 0,
  "<": (order) => order < 0,
  ">": (order) => order > 0,
  "=": (order) => order === 0,
};
const TERM = /([^\s"<>=!]+|"[^"]*")\s*(<=|>=|!=|<|>|==?)\s*("[^"]*"|\S*)|"[^"]*"|\S+/g;
const unquoted = (text) => text.replace(/^"(.*)"$/, "$1");

/** Runs that pass every term: `KEY<VALUE` and the like, or a word of a name, tag, status or id. */
export function filtered(rows, keys, text) {
  const tests = [...text.matchAll(TERM)].map(([term, name, operator, value]) => {
    if (!operator) return (row) => wordsOf(row).includes(unquoted(term).toLowerCase());
    const key = keyFor(unquoted(name), keys);
    const test = TESTS[operator.replace("==", "=")];
    if (/^(none|null)$/i.test(value) && operator.match(/^!?=/)) {
      return (row) => test(key in row ? compare(row[key], value) : 0);
    }
    return (row) => !value || (key in row && test(compare(row[key], unquoted(value))));
  });
  return rows.filter((row) => tests.every((test) => test(row)));
}

function wordsOf({ name, id, experiment, group, status, tags }) {
  return [name, id, experiment, group, status, ...tags].join("\n").toLowerCase();
}

function keyFor(name, keys) {
  const ending = keys.filter((key) => key.endsWith(`/${name}`) || key.endsWith(`.${name}`));
  const found = [name, `params.${name}`, `metrics.${name}`].find((key) => keys.includes(key));
  const titled = keys.find((key) => shortKey(key) === name);
  if (found || titled || ending.length === 1) return found ?? titled ?? ending[0];
  const hint = ending.length
    ? `Use one of ${ending.slice(0, 5).map(shortKey).join(", ")}.`
    : "Columns lists them.";
  throw new Error(`No one field, param or metric is named \`${name}\`. ${hint}`);
}

/** NaN where the two have no order, which fails every test but `!=`. */
function compare(value, text) {
  if (Array.isArray(value) && value.includes(text)) return 0;
  if (exact(value) === text) return 0;
  if (/^(true|false)$/i.test(text) && exact(value).toLowerCase() === text.toLowerCase()) return 0;
  return Number.isNaN(Number(text)) && typeof value === "string"
    ? byName(value, text)
    : byValue(numeric(value), numeric(text));
}

/** An integer that is too large for a number arrives as text, and stays exact. */
function numeric(value) {
  if (typeof value !== "string") return typeof value === "number" ? value : NaN;
  return /^[-+]?\d+$/.test(value) ? BigInt(value) : value.trim() ? Number(value) : NaN;
}

function byValue(a, b) {
  return a < b ? -1 : a > b ? 1 : a >= b ? 0 : NaN;
}

/** By `KEY` or `-KEY`. Either way: numbers, then text, then NaN, then what is missing. */
export function sorted(rows, order) {
  if (!order) return rows;
  const [key, sign] = order.startsWith("-") ? [order.slice(1), -1] : [order, 1];
  const tier = (value) =>
    value == null ? 3 : value === "NaN" ? 2 : Number.isNaN(numeric(value)) ? 1 : 0;
  return rows.toSorted(({ [key]: a }, { [key]: b }) => {
    if (tier(a) !== tier(b) || tier(a) > 1) return tier(a) - tier(b);
    return sign * (tier(a) ? byName(exact(a), exact(b)) : byValue(numeric(a), numeric(b)));
  });
}
