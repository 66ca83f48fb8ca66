// The runs, which of them are selected, and the colour of each.

import { ask } from "./source.js";
import { get, set } from "./state.js";

const PALETTE = [
  "#5f6cf0",
  "#f0883a",
  "#17a98f",
  "#e5538f",
  "#a066e8",
  "#27a5de",
  "#86b52a",
  "#d9a80f",
  "#b9764f",
  "#7f8ca8",
];
const SELECTED_AT_FIRST = 6;
const tables = new WeakMap();
const slots = new Map();

export function colour(index) {
  return PALETTE[index % PALETTE.length];
}

/** A run keeps its colour for as long as it is selected. */
export function colourOf(id) {
  return slots.has(id) ? colour(slots.get(id)) : null;
}

/** Rows, newest first, and those that are `selected`. */
export async function catalog() {
  const answer = await ask("runs");
  if (!tables.has(answer)) tables.set(answer, asRows(answer));
  const table = tables.get(answer);
  const ids = get("runs")?.split(",") ?? table.rows.slice(0, SELECTED_AT_FIRST).map((r) => r.id);
  const selected = [...new Set(ids)].map((id) => table.byId.get(id)).filter(Boolean);
  assignColours(selected.map((row) => row.id));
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
    row.label = names.get(row.name).length > 1 ? `${row.name} ${row.id.slice(-6)}` : row.name;
  }
  const varies = (key) => rows.some((r) => JSON.stringify(r[key]) !== JSON.stringify(rows[0][key]));
  return { store, stamp, keys, rows, varies, byId: new Map(rows.map((row) => [row.id, row])) };
}

function assignColours(ids) {
  const wanted = new Set(ids);
  for (const id of slots.keys()) if (!wanted.has(id)) slots.delete(id);
  const taken = new Set(slots.values());
  let free = 0;
  for (const id of ids.filter((each) => !slots.has(each))) {
    while (taken.has(free)) free++;
    slots.set(id, free++);
  }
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
  return [["", "None"], ...found.map((key) => [key, shortKey(key)])];
}

export function shortKey(key) {
  return key.replace(/^(params|metrics)\./, "");
}
