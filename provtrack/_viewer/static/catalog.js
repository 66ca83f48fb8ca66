// The table of runs as the server gives it.

import { shortId } from "./format.js";
import { isReport, perResponse, request } from "./source.js";
import { get, getJson, isRecord } from "./state.js";

const GROUPING_FIELDS = ["experiment", "group", "name", "status"];

/** The fields and the params. Rows are newest first. */
export async function catalog() {
  return asCatalog(await request("runs", { metrics: false }));
}

/** @type {(response: Api["runs"]) => Catalog} */
const asCatalog = perResponse(({ store, stamp, columns, about }) => {
  const namesakes = Map.groupBy(about.label, (label) => label);
  const rows = columns.id.map((id, index) => {
    const label = about.label[index];
    const [name, status] = [columns.name[index], columns.status[index]];
    const [notes, text, age] = [about.notes[index], about.text[index], about.age[index]];
    const isShared = namesakes.get(label)?.length !== 1;
    const unique = isShared ? `${label} ${shortId(id)}` : label;
    return { id, name, label: unique, status, notes, text, age, index };
  });
  return {
    store,
    stamp,
    rows,
    keys: Object.keys(columns).filter((key) => columns[key].some((value) => value != null)),
    byId: new Map(rows.map((row) => [row.id, row])),
    cell: (row, key) => (Object.hasOwn(columns, key) ? columns[key][row.index] : null),
  };
});

/** @type {(response: Api["figures"]) => {places: Map<string, number>, keys: string[]}} */
const indexOf = perResponse(({ ids, columns }) => ({
  places: new Map(ids.map((id, index) => [id, index])),
  keys: Object.keys(columns),
}));

/**
 * The metrics too, which may take long to read.
 * @returns {Promise<FullCatalog>}
 */
export async function fullCatalog() {
  const table = await catalog();
  const first = await request("figures");
  const isCut = !isReport && indexOf(first).keys.length < first.metrics;
  const wanted = isCut
    ? namedInLink().filter((key) => isMetric(key) && !(key in first.columns))
    : [];
  const figures = wanted.length ? await request("figures", { wanted }) : first;
  const { places, keys } = indexOf(figures);
  /** @type {(columns: Record<string, any[]>, row: RunRow, key: string) => any} */
  const cell = (columns, row, key) => columns[key]?.[places.get(row.id) ?? -1] ?? null;
  return {
    ...table,
    metricKeys: keys,
    findMetrics: async (find) =>
      isCut && find ? indexOf(await request("figures", { find })).keys : keys,
    leading: figures.leading,
    cell: (row, key) => (isMetric(key) ? cell(figures.columns, row, key) : table.cell(row, key)),
    direction: (row, key) => cell(figures.best, row, key),
  };
}

/** @returns {string[]} The columns that the link names. */
function namedInLink() {
  const lists = ["columns", "axes"].flatMap((name) => getJson(name, Array.isArray) ?? []);
  const single = ["sort", "scatter_x", "scatter_y"].map((name) => get(name)?.replace(/^-/, ""));
  const marked = Object.keys(getJson("ranges", isRecord) ?? {});
  return [...lists, ...single, ...marked].filter((key) => typeof key === "string");
}

/** @param {string} key */
export const isMetric = (key) => key.startsWith("metrics.");

/** @param {string} key */
export const isParam = (key) => key.startsWith("params.");

/** @param {Catalog} table */
export const groupingKeys = ({ keys }) =>
  keys.filter((key) => GROUPING_FIELDS.includes(key) || isParam(key));

/**
 * A column's short name, unless a field has that name, as with a param called `name`.
 * @type {(table: Catalog, key: string) => string}
 */
export function titleOf({ keys }, key) {
  const short = key === "duration_s" ? "duration" : key.replace(/^(params|metrics)\./, "");
  return keys.includes(short) ? key : short;
}

/**
 * The params that differ between these runs, those that most of them have first, and paths last.
 * @type {(table: Catalog, rows: RunRow[]) => string[]}
 */
export function varyingParams({ keys, cell }, rows) {
  return keys
    .filter(isParam)
    .map((key) => ({ key, values: rows.map((row) => JSON.stringify(cell(row, key))) }))
    .filter(({ values }) => values.some((value) => value !== values[0]))
    .map(({ key, values }) => ({
      key,
      n: values.filter((value) => value !== "null").length,
      isPath: values.some((value) => /^"[/~].*\//.test(value)),
    }))
    .sort((a, b) => Number(a.isPath) - Number(b.isPath) || b.n - a.n)
    .map(({ key }) => key);
}

/**
 * Says whether a metric's figures are the runs' best, their last, or some of each.
 * @type {(table: FullCatalog, rows: RunRow[], key: string) => string}
 */
export function kindOfFigures({ cell, direction }, rows, key) {
  const having = rows.filter((row) => cell(row, key) !== null);
  const kinds = new Set(having.map((row) => direction(row, key)));
  return kinds.size > 1 ? "mixed" : kinds.has(null) || !kinds.size ? "last" : "best";
}
