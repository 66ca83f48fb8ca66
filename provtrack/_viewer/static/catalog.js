// @ts-nocheck
// The runs, which of them are selected, and how they can be grouped.

import { assignColours } from "./colours.js";
import { exact, shortId } from "./format.js";
import { request } from "./source.js";
import { get, set } from "./state.js";

const SELECTED_AT_FIRST = 6;
const tables = new WeakMap();
const metricTables = new WeakMap();
const TITLES = { duration_s: "duration" };

/** The table of runs: its `rows`, newest first, and those that are `selected`. */
export async function catalog() {
  const response = await request("runs");
  if (!tables.has(response)) tables.set(response, asRows(response));
  const table = tables.get(response);
  const ids = get("runs")?.split(",") ?? table.rows.slice(0, SELECTED_AT_FIRST).map((r) => r.id);
  const selected = [...new Set(ids)].map((id) => table.byId.get(id)).filter(Boolean);
  const group = get("view") === "charts" && get("group");
  assignColours(table.rows, selected, (row) => (group ? groupOf(row, group, table.keys) : row.id));
  return { ...table, selected };
}

function asRows({ store, stamp, columns }) {
  const keys = Object.keys(columns).filter((key) => columns[key].some((value) => value != null));
  const rows = columns.id.map(() => ({}));
  for (const key of keys) {
    columns[key].forEach((value, index) => {
      if (value != null) rows[index][key] = value;
    });
  }
  const names = Map.groupBy(rows, (row) => row.name);
  for (const row of rows) {
    row.label = names.get(row.name).length > 1 ? `${row.name} ${shortId(row.id)}` : row.name;
  }
  const varies = (key) => rows.some((r) => JSON.stringify(r[key]) !== JSON.stringify(rows[0][key]));
  return { store, stamp, keys, rows, varies, byId: new Map(rows.map((row) => [row.id, row])) };
}

export async function select(ids, isOn) {
  const selected = new Set((await catalog()).selected.map((row) => row.id));
  for (const id of ids) {
    if (isOn) selected.add(id);
    else selected.delete(id);
  }
  set({ runs: [...selected].join(","), a: null, b: null }); // the diff follows the selection
}

/** What runs can be grouped by, as the choices of a menu. */
export function groupings({ keys }) {
  const fields = ["experiment", "group", "name", "status"];
  const groupable = keys.filter((key) => fields.includes(key) || key.startsWith("params."));
  return [["", "None"], ...groupable.map((key) => [key, nameOf(key, keys)])];
}

/** The name of the run's group, when runs are grouped by `key`. */
export function groupOf(row, key, keys) {
  return `${nameOf(key, keys)}: ${exact(row[key]) ?? "none"}`;
}

/** A column's short name, unless a field has that name, as with a param called `name`. */
function nameOf(key, keys) {
  return keys.includes(shortKey(key)) ? key : shortKey(key);
}

export function shortKey(key) {
  return Object.hasOwn(TITLES, key) ? TITLES[key] : key.replace(/^(params|metrics)\./, "");
}

/** The run's metrics by their JSON, each with its precedence. */
export async function metricsOf(id) {
  const series = await request("metrics", { run: id });
  if (!metricTables.has(series)) {
    metricTables.set(
      series,
      new Map(series.map((s) => [JSON.stringify([s.name, s.context]), precedence(s)])),
    );
  }
  return metricTables.get(series);
}

/** Curves come before lone points; and of either, the loss, and then those that have a best. */
function precedence({ name, count: points, direction }) {
  const first = points === 1 ? 3 : 0;
  if (/^loss$/i.test(name)) return first;
  return first + (direction ? 1 : 2);
}
