// The table of runs: sorted, in groups that fold, and with a box to tick each run.

import {
  fullCatalog,
  isMetric,
  isParam,
  kindOfFigures,
  titleOf,
  varyingParams,
} from "../catalog.js";
import { colourOf } from "../colours.js";
import { h } from "../dom.js";
import { compare, count, digitsToTellApart, duration, exact, moment, number } from "../format.js";
import { live, withCode } from "../live.js";
import { abbreviator, cutInTheMiddle } from "../names.js";
import { errorsOf, gapsOf } from "../notices.js";
import { pickedBy } from "../picking.js";
import { fold, groupsBy, isFolded, scene, sortOrder, tick, tickAll, tickedTest } from "../scene.js";
import { getJson, linkTo } from "../state.js";
import { sortingHead } from "../table.js";
import {
  breakable,
  checkbox,
  checkboxOfAll,
  iconButton,
  paged,
  runLink,
  status,
} from "../widgets.js";

const DEFAULT_METRICS = 3;
const DEFAULT_PARAMS = 4;
const MAX_CHARACTERS = 1000;

/** @typedef {import("../scene.js").Group} Group */
/** @typedef {{row?: RunRow, group?: Group, depth: number}} Entry A run, or the head of a group. */

/** @param {string} key */
const isNumeric = (key) => isMetric(key) || ["duration_s", "ranks", "attempts"].includes(key);
/** @param {string} key */
const familyOf = (key) => (isMetric(key) ? 1 : isParam(key) ? 2 : 0);

/**
 * The columns in the link, or else the commonest scores and the params that differ.
 * @type {(table: FullCatalog, rows: RunRow[]) => string[]}
 */
export function columnsOf(table, rows) {
  /** @type {unknown[] | null} */
  const chosen = getJson("columns", Array.isArray);
  const [key] = sortOrder();
  const params = varyingParams(table, rows);
  const others = [...varyingParams(table, table.rows), ...table.keys.filter(isParam)];
  /** @param {string} each */
  const isKnown = (each) => !rows.length || rows.some((row) => table.cell(row, each) !== null);
  const usual = [
    ...table.leading.filter(isKnown).slice(0, DEFAULT_METRICS),
    ...[...new Set(params.length ? params : others)].filter(isKnown).slice(0, DEFAULT_PARAMS),
  ];
  const wanted = new Set(chosen ?? ["status", "started", "duration_s", ...usual, key]);
  const known = [...wanted]
    .filter((each) => each !== "name")
    .flatMap((each) =>
      typeof each === "string" && (isMetric(each) ? table.metricKeys : table.keys).includes(each)
        ? each
        : [],
    );
  return known.sort((a, b) => familyOf(a) - familyOf(b));
}

/**
 * Sorted by a metric, groups go by their means, as in `provtrack runs`. Else by their first runs.
 * @type {(groups: Group[], rows: RunRow[]) => Group[]}
 */
function inOrder(groups, rows) {
  const [key, sign] = sortOrder();
  if (!key) return groups;
  const places = new Map(rows.map((row, index) => [row, index]));
  return groups.toSorted((a, b) =>
    isNumeric(key) && key in a.response.figures
      ? compare(a.response.figures[key].mean, b.response.figures[key].mean, sign)
      : compare(places.get(a.rows[0]), places.get(b.rows[0])),
  );
}

/** @type {(by: string[], rows: RunRow[], keys: string[]) => Promise<Entry[]>} */
async function entriesOf(by, rows, keys) {
  if (!by.length) return rows.map((row) => ({ row, depth: 0 }));
  const measured = [...new Set([...keys, sortOrder()[0] ?? ""])].filter(isNumeric);
  const levels = await Promise.all(
    by.map((_, level) => groupsBy(by.slice(0, level + 1), measured)),
  );
  /** @type {(groups: Group[], depth: number) => Entry[]} */
  const listed = (groups, depth) =>
    inOrder(groups, rows).flatMap((group) => {
      const members = new Set(group.rows);
      const inner = levels[depth + 1]?.filter((each) => members.has(each.rows[0]));
      const inside = inner
        ? listed(inner, depth + 1)
        : group.rows.map((row) => ({ row, depth: depth + 1 }));
      return [{ group, depth }, ...(isFolded(group.id) ? [] : inside)];
    });
  return listed(levels[0], 0);
}

export function runsTable() {
  /** @type {Map<string, {errors: string[], gaps: number}>} They take longer, and so come later. */
  const flags = new Map();
  return live(h("section.card.runs.picking", { "aria-label": "Runs" }), async () => {
    const [table, { matching, passing, by, error }] = await Promise.all([fullCatalog(), scene()]);
    if (error) return h("p.problem", { role: "alert" }, withCode(error));
    const keys = columnsOf(table, matching);
    const all = await entriesOf(by, passing, keys);
    const [entries, more] = paged("runs", all, 100);
    const rows = entries.flatMap((entry) => entry.row ?? []);
    const columns = keys.map((key, index) =>
      columnOf(table, key, passing, rows, familyOf(key) !== familyOf(keys[index - 1] ?? "")),
    );
    const short = abbreviator(
      rows.map((row) => row.label),
      44,
    );
    const isTicked = tickedTest();

    /** @param {Entry} entry */
    const line = ({ row, group, depth }) => {
      const indent = { style: { "--depth": depth } };
      if (group) return groupLine(group, indent, columns);
      if (!row) return null;
      const box = checkbox(
        `Select ${row.label}`,
        isTicked(row),
        (isOn) => tick([row.id], isOn),
        colourOf(row),
      );
      const note = row.notes.at(-1);
      const name = [runLink(row, "overview", short(row.label)), flagsOf(row, flags.get(row.id))];
      return h(
        "tr",
        { "data-key": row.id, ...pickedBy([row.id]) },
        h("td.pick", {}, box),
        h(
          "td.label",
          indent,
          name,
          note && h("small.note", { title: row.notes.join("\n") }, cutInTheMiddle(note, 84)),
        ),
        columns.map((column) => h("td", { class: column.class }, column.cell(row))),
      );
    };
    const outer = all.flatMap(({ group, depth }) => (group && !depth ? group.id : []));
    const isAllFolded = outer.every(isFolded);
    const content = () => [
      h(
        "div.scroll",
        {},
        h(
          "table",
          {},
          h(
            "thead",
            {},
            h(
              "tr",
              {},
              h("th.pick", {}, checkboxOfAll("Select all", passing.map(isTicked), tickAll)),
              sortingHead("sort", "name", "name"),
              columns.map((column) => column.head()),
            ),
          ),
          h("tbody", {}, entries.map(line)),
        ),
      ),
      h(
        "footer",
        {},
        `${passing.length < table.rows.length ? `${number(passing.length)} of ` : ""}${count(table.rows.length, "run")}`,
        outer.length > 0 &&
          h(
            "button.quiet",
            { onclick: () => fold(outer, !isAllFolded) },
            isAllFolded ? "Unfold all" : "Fold all",
          ),
        more,
      ),
    ];
    return async (draw) => {
      draw(content());
      const before = JSON.stringify([...flags]);
      await readFlags(
        rows.map((row) => row.id),
        flags,
      );
      if (JSON.stringify([...flags]) !== before) draw(content());
    };
  });
}

/** @type {(runs: string[], flags: Map<string, {errors: string[], gaps: number}>) => Promise<void>} */
async function readFlags(runs, flags) {
  const [errors, gaps] = await Promise.all([errorsOf(runs), gapsOf(runs)]);
  runs.forEach((run, index) =>
    flags.set(run, { errors: errors[run] ?? [], gaps: gaps[index].length }),
  );
}

/** @type {(row: RunRow, flags?: {errors: string[], gaps: number}) => Child} */
function flagsOf({ id }, { errors, gaps } = { errors: [], gaps: 0 }) {
  const href = linkTo("overview", { run: id });
  return [
    errors.map((kind) => h("a.tag.bad", { href }, kind.replaceAll("_", " "))),
    gaps > 0 && h("a.tag.warn", { href }, count(gaps, "gap")),
  ];
}

/**
 * @param {FullCatalog} table
 * @param {string} key
 * @param {RunRow[]} passing
 * @param {RunRow[]} shown
 * @param {boolean} isFirst Of its family.
 */
function columnOf(table, key, passing, shown, isFirst) {
  const kind = isMetric(key) ? kindOfFigures(table, passing, key) : null;
  const values = shown.map((row) => table.cell(row, key)).filter((value) => value != null);
  const texts = isNumeric(key) ? [] : values.map((value) => exact(value).slice(0, MAX_CHARACTERS));
  const short = abbreviator(texts, 30);
  const digits = isMetric(key) ? Math.min(digitsToTellApart(values), 6) : 4;
  const heading = cutInTheMiddle(titleOf(table, key), 70);
  const classes = `${isNumeric(key) ? "number" : ""} ${isFirst ? "first" : ""}`;
  const above = kind === "mixed" ? "best or last" : (kind ?? (isFirst && isParam(key) && "params"));
  return {
    class: classes,
    head: () =>
      sortingHead(
        "sort",
        key,
        breakable(heading, 12),
        { class: `${classes} ${heading.length > 20 ? "long" : ""}`, title: key },
        h("small", {}, above),
      ),
    /** @param {RunRow} row */
    cell(row) {
      const value = table.cell(row, key);
      if (value == null) return h("span.absent", {}, "–");
      if (key === "status") return status(value);
      if (key === "tags") return value.map((/** @type {string} */ tag) => h("span.tag", {}, tag));
      if (key === "started")
        return h(
          "span.dim",
          { title: value },
          moment(value).replace(` ${new Date().getFullYear()},`, ","),
        );
      if (key === "duration_s") return h("span.dim", {}, duration(value));
      const text = exact(value).slice(0, MAX_CHARACTERS);
      const own = kind === "mixed" && h("small", {}, table.direction(row, key) ? "best " : "last ");
      return [
        own,
        h("span", { title: text }, isNumeric(key) ? number(value, digits) : short(text)),
      ];
    },
    /** @param {Group} group */
    summary({ response, rows }) {
      if (!isNumeric(key)) return null;
      const figures = response.figures[key];
      if (!figures)
        return h("span.absent", { title: "The report has no figures of this column." }, "?");
      const { mean, std, min, max, count: n } = figures;
      if (!n) return null;
      /** @param {Num | null} value */
      const show = (value) =>
        key === "duration_s" ? duration(Number(value)) : number(value, digits);
      const title = `Mean ± standard deviation of ${count(n, "run")}, ticked or not, from ${show(min)} to ${show(max)}`;
      const isMixed = isMetric(key) && kindOfFigures(table, rows, key) === "mixed";
      const remarks = [
        n < response.runs.length && `of ${n}`,
        isMixed && "best and last mixed",
        Number.isNaN(Number(mean)) && "a run has NaN",
      ].filter(Boolean);
      return [
        h(
          "span",
          { title },
          show(mean),
          isMetric(key) && typeof std === "number" && h("small", {}, ` ± ${number(std, 2)}`),
        ),
        remarks.length > 0 && h("small.note", {}, remarks.join(", ")),
      ];
    },
  };
}

/** @type {(group: Group, indent: Attributes, columns: ReturnType<typeof columnOf>[]) => HTMLElement} */
function groupLine(group, indent, columns) {
  const { id, label, ownLabel, colour, rows, response } = group;
  const ids = rows.map((row) => row.id);
  const all = response.runs.length;
  const size =
    rows.length < all
      ? `${rows.length} of ${count(all, "run")}; figures of all`
      : count(all, "run");
  const expanded = { "aria-expanded": String(!isFolded(id)), class: "fold" };
  return h(
    "tr.group",
    { "data-key": id },
    h(
      "td.pick",
      {},
      checkboxOfAll(`Select ${label}`, rows.map(tickedTest()), (isOn) => tick(ids, isOn), colour),
    ),
    h(
      "td.label",
      indent,
      iconButton("next", `Fold ${label}`, () => fold([id], !isFolded(id)), expanded),
      h("span", { title: ownLabel }, breakable(cutInTheMiddle(ownLabel, 120))),
      " ",
      h("small.size", {}, size),
    ),
    columns.map((column) => h("td", { class: column.class }, column.summary(group))),
  );
}
