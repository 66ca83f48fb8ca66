// Which runs the link shows: those that pass the filter, those of them that are ticked, and their
// groups. The server evaluates filters and makes groups. A report looks up what it gave.

import { catalog, fullCatalog, groupingKeys, isMetric, titleOf } from "./catalog.js";
import { colourOf } from "./colours.js";
import { compare } from "./format.js";
import { perUpdate } from "./live.js";
import { holds, isReport, request } from "./source.js";
import { asJson, get, getJson, isRecord, set } from "./state.js";

// A comparison that has no value yet is left out while it is being typed.
const UNFINISHED = /(^|\s+(?:and|or)\s+|\s)[^\s<>=!'()]+\s*(?:[<>]=?|!=|==?)\s*$/i;
const PLAIN_WORD = /^(?!(or|not|is|in|like|between|null|true|false)$)\p{L}[\p{L}\d_./-]*$/iu;

const where = () => (get("filter") ?? "").replace(UNFINISHED, "").trim() || null;

/** @param {any} range */
const isRange = (range) =>
  isRecord(range) &&
  (range.values === undefined || Array.isArray(range.values)) &&
  [range.min, range.max].every((edge) => edge === undefined || Number.isFinite(edge));

/**
 * What was marked on the axes of the sweep, by column.
 * @returns {Record<string, ValueRange> | null}
 */
export const ranges = () =>
  getJson("ranges", (all) => isRecord(all) && Object.values(all).every(isRange));

/** @returns {[key: string | null, sign: number]} */
export function sortOrder() {
  const order = get("sort");
  return order?.startsWith("-") ? [order.slice(1), -1] : [order, 1];
}

/**
 * `matching` pass the filter, `passing` also lie in the ranges, and `ticked` are also ticked.
 * All are in the table's order. `by` has the keys that they are grouped by.
 */
export const scene = perUpdate(async () => {
  const [key, sign] = sortOrder();
  const hasMetrics = [key ?? "", ...Object.keys(ranges() ?? {})].some(isMetric);
  const table = await (hasMetrics ? fullCatalog() : catalog());
  const rows = key
    ? table.rows.toSorted((a, b) => compare(table.cell(a, key), table.cell(b, key), sign))
    : table.rows;
  const [byText, inRanges] = await Promise.all([idsOf(table, null), idsOf(table, ranges())]);
  const [matching, passing] = [byText, inRanges].map(({ ids }) => {
    const wanted = new Set(ids);
    return rows.filter((row) => wanted.has(row.id));
  });
  const keys = [...new Set([get("group"), get("group2")])].flatMap((each) => each ?? []);
  const known = keys.filter((each) => groupingKeys(table).includes(each));
  const by = [known, known.slice(0, 1), []].find((some) => holds("groups", { by: some })) ?? [];
  const ticked = passing.filter(tickedTest());
  return { table, matching, passing, ticked, by, error: byText.error ?? null };
});

/** @type {(table: Catalog, within: Record<string, ValueRange> | null) => Promise<Api["filter_runs"]>} */
async function idsOf(table, within) {
  if (!where() && !within) return { ids: table.rows.map((row) => row.id) };
  if (!isReport) return request("filter_runs", { where: where(), ranges: within });

  const held = await request("filters");
  const text = where() ?? "";
  const terms = Object.hasOwn(held, text)
    ? [text]
    : text.replace(/\s*==?\s*/g, "=").split(/\s+(?:and\s+)?/i);
  let rows = table.rows;
  for (const term of terms.filter(Boolean)) {
    const hasWord = (/** @type {RunRow} */ row) => row.text.includes(term.toLowerCase());
    if (Object.hasOwn(held, term)) rows = rows.filter((row) => held[term].includes(row.id));
    else if (PLAIN_WORD.test(term) && table.rows.some(hasWord)) rows = rows.filter(hasWord);
    else {
      const error =
        `This report has no answer for \`${term}\`. It knows the words of its runs, and the ` +
        "comparisons that the box suggests. For a range, drag along an axis in Sweep. " +
        "`provtrack ui` takes any filter.";
      return { error };
    }
  }
  for (const [key, range] of Object.entries(within ?? {})) {
    rows = rows.filter((row) => isMarked(range, table.cell(row, key)));
  }
  return { ids: rows.map((row) => row.id) };
}

/** @type {(range: ValueRange, value: any) => boolean} */
function isMarked({ min = -Infinity, max = Infinity, values }, value) {
  if (values) return values.some((each) => JSON.stringify(each) === JSON.stringify(value));
  const isNumber = typeof value === "number" || /^-?Infinity$/.test(value);
  return isNumber && min <= Number(value) && Number(value) <= max;
}

/** @param {string} name */
const listed = (name) => new Set(get(name)?.split(",").filter(Boolean));

/**
 * Every run is ticked, and so is each new one, unless it is in `hide`. With `runs`, only those are.
 * @returns {(row: {id: string}) => boolean}
 */
export function tickedTest() {
  const isOnly = get("runs") !== null;
  const ids = listed(isOnly ? "runs" : "hide");
  return ({ id }) => ids.has(id) === isOnly;
}

/** @type {(ids: string[], isOn: boolean) => void} */
export function tick(ids, isOn) {
  const isOnly = get("runs") !== null;
  const named = listed(isOnly ? "runs" : "hide");
  for (const id of ids) named[isOn === isOnly ? "add" : "delete"](id);
  const text = [...named].join(",");
  set(isOnly ? { runs: text } : { hide: text || null });
}

/** @param {boolean} isOn */
export function tickAll(isOn) {
  set({ runs: isOn ? null : "", hide: null });
}

/**
 * @typedef {object} Group
 * @property {string} id
 * @property {string} label
 * @property {string} ownLabel Of its innermost key alone.
 * @property {string} colour
 * @property {RunRow[]} rows Those that pass the filter, in the table's order.
 * @property {GroupResponse} response In a report, it may be of more runs than `rows`.
 */

/**
 * The groups of the runs that pass the filter, with statistics of these columns.
 * @type {(by: string[], columns?: string[]) => Promise<Group[]>}
 */
export async function groupsBy(by, columns = []) {
  const { table, passing, error } = await scene();
  if (error) return [];
  const filtered = { by, where: where(), ranges: ranges() };
  const inReport = holds("groups", filtered) ? filtered : { by };
  const groups = await request("groups", isReport ? inReport : { ...filtered, columns });
  const places = new Map(groups.flatMap((group) => group.runs.map((id) => [id, group])));
  const members = Map.groupBy(passing, (row) => places.get(row.id));
  return groups.flatMap((response) => {
    const labels = by.map((key, level) => `${titleOf(table, key)}: ${response.labels[level]}`);
    const [id, rows] = [labels.join(", "), members.get(response)];
    const colour = colourOf({ id, age: response.age });
    return rows ? { id, label: id, ownLabel: labels[by.length - 1], colour, rows, response } : [];
  });
}

/** @type {() => string[]} */
const foldedGroups = () => getJson("folded", Array.isArray) ?? [];

/** @param {string} id */
export const isFolded = (id) => foldedGroups().includes(id);

/** @type {(ids: string[], isOn: boolean) => void} */
export function fold(ids, isOn) {
  const others = foldedGroups().filter((id) => !ids.includes(id));
  set({ folded: asJson(isOn ? [...others, ...ids] : others) });
}

/** @type {(row: RunRow) => Owner} */
export function ownerOf(row) {
  return { id: row.id, label: row.label, colour: colourOf(row), runs: [row.id], isGroup: false };
}

export const MOST_DRAWN = [10, 20, 50, 100];
export const mostDrawn = () => MOST_DRAWN.find((n) => String(n) === get("most")) ?? MOST_DRAWN[1];

/** The runs or groups that the charts draw, and how many there are in all. */
export const drawnOwners = perUpdate(async () => {
  const { ticked, by } = await scene();
  if (!by.length) return { owners: ticked.slice(0, mostDrawn()).map(ownerOf), all: ticked.length };
  const wholeGroups = isReport ? await request("groups", { by }) : [];
  /** @type {Owner[]} */
  const owners = (await groupsBy(by)).flatMap(({ id, label, colour, rows }) => {
    const runs = rows.filter(tickedTest()).map((row) => row.id);
    const whole = wholeGroups.find((group) => group.runs.includes(runs[0]))?.runs.toSorted();
    return runs.length ? { id, label, colour, runs: runs.sort(), isGroup: true, whole } : [];
  });
  return { owners: owners.slice(0, mostDrawn()), all: owners.length };
});
