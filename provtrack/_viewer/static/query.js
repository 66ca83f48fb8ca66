// @ts-nocheck
// Filters and sorts the table of runs.

import { matchingIds } from "./filter.js";
import { byName, exact } from "./format.js";
import { request, requestAfresh, isReport } from "./source.js";

// A comparison that has no value yet is left out while it is being typed.
const UNFINISHED = /(^|\s+(?:and|or)\s+|\s)[^\s<>=!'()]+\s*(?:[<>]=?|!=|==?)\s*$/i;
const latestAnswers = new WeakMap(); // by the rows that they were asked of

/** The rows that pass the filter. The server evaluates it, unless this page is a report. */
export async function filtered(rows, text) {
  const where = text.replace(UNFINISHED, "");
  if (!where.trim() || !rows.length) return rows;
  const ids = new Set(await (isReport ? idsInReport(where) : idsFromServer(rows, where)));
  return rows.filter((row) => ids.has(row.id));
}

async function idsInReport(where) {
  return matchingIds((await request("runs")).columns, await request("textual_params"), where);
}

async function idsFromServer(rows, where) {
  let latest = latestAnswers.get(rows) ?? { table: String(Math.random()) };
  if (latest.where !== where) {
    const { table } = latest;
    latestAnswers.set(rows, { table });
    latest = { table, where, ...(await requestAfresh("filter_runs", { where, table })) };
    latestAnswers.set(rows, latest);
  }
  if (latest.error) throw new Error(latest.error);
  return latest.ids;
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
