// The runs, which of them are selected, and the colour of each.

import { exact } from "./format.js";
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
export const COLOURS = PALETTE.length;
const SELECTED_AT_FIRST = 6;
const tables = new WeakMap();
const TITLES = { duration_s: "duration" };
const slots = new Map();
let shown = new Set();
let colours = new Map();

export function colour(index) {
  return PALETTE[index % COLOURS];
}

/** Of a selected run: its own, or its group's while the charts draw groups. */
export function colourOf(id) {
  return colours.get(id) ?? null;
}

/** Rows, newest first, and those that are `selected`. */
export async function catalog() {
  const answer = await ask("runs");
  if (!tables.has(answer)) tables.set(answer, asRows(answer));
  const table = tables.get(answer);
  const ids = get("runs")?.split(",") ?? table.rows.slice(0, SELECTED_AT_FIRST).map((r) => r.id);
  const selected = [...new Set(ids)].map((id) => table.byId.get(id)).filter(Boolean);
  assignColours(table, selected);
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

function assignColours({ rows, keys }, selected) {
  const group = get("view") === "charts" && get("group");
  const ownerOf = (row) => (group ? groupOf(row, group, keys) : row.id);
  const wanted = new Set(selected.map(ownerOf));
  const added = [...wanted].filter((owner) => !shown.has(owner));
  if (added.length) {
    // A colour goes by age, so that it outlasts a reload. It gives way only to one that is shown.
    const byAge = [...new Set(rows.map(ownerOf).reverse())];
    const taken = new Set([...wanted].filter((each) => shown.has(each)).map((o) => slots.get(o)));
    const displaced = [];
    for (const owner of added) {
      if (!slots.has(owner)) slots.set(owner, byAge.indexOf(owner) % COLOURS);
      taken.has(slots.get(owner)) ? displaced.push(owner) : taken.add(slots.get(owner));
    }
    for (const owner of displaced) {
      slots.set(owner, [...PALETTE.keys()].find((slot) => !taken.has(slot)) ?? slots.get(owner));
      taken.add(slots.get(owner));
    }
  }
  shown = wanted;
  colours = new Map(selected.map((row) => [row.id, colour(slots.get(ownerOf(row)))]));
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
