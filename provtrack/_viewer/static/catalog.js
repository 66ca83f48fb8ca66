// The runs, which of them are selected, and how they can be grouped.

import { assignColours } from "./colours.js";
import { exact, shortId } from "./format.js";
import { ask } from "./source.js";
import { get, set } from "./state.js";

const SELECTED_AT_FIRST = 6;
const tables = new WeakMap();
const TITLES = { duration_s: "duration" };

/** Rows, newest first, and those that are `selected`. */
export async function catalog() {
  const answer = await ask("runs");
  if (!tables.has(answer)) tables.set(answer, asRows(answer));
  const table = tables.get(answer);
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
    columns[key].forEach((value, at) => value != null && (rows[at][key] = value));
  }
  const names = Map.groupBy(rows, (row) => row.name);
  for (const row of rows) {
    row.label = names.get(row.name).length > 1 ? `${row.name} ${shortId(row.id)}` : row.name;
  }
  const varies = (key) => rows.some((r) => JSON.stringify(r[key]) !== JSON.stringify(rows[0][key]));
  return { store, stamp, keys, rows, varies, byId: new Map(rows.map((row) => [row.id, row])) };
}

export async function select(ids, isOn) {
  const now = new Set((await catalog()).selected.map((row) => row.id));
  for (const id of ids) isOn ? now.add(id) : now.delete(id);
  set({ runs: [...now].join(","), a: null, b: null }); // the diff follows the selection
}

/** What runs can be grouped by, as the choices of a menu. */
export function groupings({ keys }) {
  const fields = ["experiment", "group", "name", "status"];
  const found = keys.filter((key) => fields.includes(key) || key.startsWith("params."));
  return [["", "None"], ...found.map((key) => [key, nameOf(key, keys)])];
}

/** The name of the run's group, when runs are grouped by `key`. */
export function groupOf(row, key, keys) {
  return `${nameOf(key, keys)}: ${exact(row[key]) ?? "none"}`;
}

/** Short, unless that is the name of a field, as for a param called `name`. */
function nameOf(key, keys) {
  return keys.includes(shortKey(key)) ? key : shortKey(key);
}

export function shortKey(key) {
  return Object.hasOwn(TITLES, key) ? TITLES[key] : key.replace(/^(params|metrics)\./, "");
}
