// A table with search and sort. Both live in the link, under the table's name.

import { h } from "./dom.js";
import { compare, exact, number } from "./format.js";
import { cutInTheMiddle } from "./names.js";
import { get, set } from "./state.js";
import { breakable, card, paged, search } from "./widgets.js";

const MAX_CHARACTERS = 400;
const MIN_DIGITS_OF_A_DIGEST = 6;
const NUMBER = /^-?[\d,]*\.?\d+$/;

/**
 * @template Row
 * @typedef {object} Options
 * @property {Child} [aside]
 * @property {number} [pageSize]
 * @property {string} [placeholder]
 * @property {(row: Row) => string} [keyOf]
 * @property {(row: Row) => boolean} [isCurrent]
 */

/**
 * The heading of a column that sorts: upwards, downwards, and then not at all.
 * @type {(name: string, key: string, title: Child, attributes?: Attributes, above?: Child) => HTMLElement}
 */
export function sortingHead(name, key, title, attributes = {}, above = null) {
  const direction = get(name) === key ? "ascending" : get(name) === `-${key}` ? "descending" : null;
  const next = direction === null ? key : direction === "ascending" ? `-${key}` : null;
  const button = title && h("button", { onclick: () => set({ [name]: next }) }, title);
  const all = { scope: "col", "aria-sort": direction, "data-key": key, ...attributes };
  return h("th", all, above, button);
}

/**
 * Every word must be found in some column. `step=100` looks only at that column, for that value.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} text
 */
export function found(columns, rows, text) {
  /** @type {(column: Column<Row>, row: Row, word: string) => boolean} */
  const has = ({ value: valueOf, kind }, row, word) => {
    const value = valueOf(row);
    if (value == null || kind === "plain" || (kind === "words" && NUMBER.test(word))) return false;
    const own = exact(value).toLowerCase();
    if (kind === "number") return own === word.replaceAll(",", "");
    if (kind === "digest") return word.length >= MIN_DIGITS_OF_A_DIGEST && own.startsWith(word);
    return own.includes(word);
  };
  let left = rows;
  const words = text
    .toLowerCase()
    .replace(
      /\bstep\s+(?=-?\d)/,
      columns.some((column) => column.title === "step") ? "step=" : "$&",
    );
  for (const word of words.split(/\s+/).filter(Boolean)) {
    const [, title, value] = /^(\w+)=(.+)$/.exec(word) ?? [];
    const named = columns.find((column) => column.title.toLowerCase() === title);
    // A step that is there is meant, and not the names that merely contain its digits.
    const steps = columns.find((column) => column.title === "step");
    const isStep = steps && NUMBER.test(word) && left.some((row) => has(steps, row, word));
    const searched = named ? [named] : isStep ? [steps] : columns;
    left = left.filter((row) => searched.some((each) => has(each, row, named ? value : word)));
  }
  return left;
}

/**
 * @template Row
 * @param {string} name
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {Options<Row>} options
 */
export function dataTable(name, label, columns, rows, options = {}) {
  const { pageSize = 100, keyOf, isCurrent, placeholder = "Search" } = options;
  const [findName, sortName] = [`find.${name}`, `sort.${name}`];
  let matching = found(columns, rows, get(findName) ?? "");
  const order = get(sortName) ?? "";
  const sorting = columns.find(({ title }) => title && [title, `-${title}`].includes(order));
  if (sorting) {
    const sign = order === sorting.title ? 1 : -1;
    matching = matching.toSorted((a, b) => compare(sorting.value(a), sorting.value(b), sign));
  }
  const [shown, more] = paged(name, matching, pageSize);
  /** @param {Column<Row>} column */
  const classOf = (column) => column.class ?? (column.kind === "number" ? "number" : "");
  const head = columns.map((column) =>
    sortingHead(
      sortName,
      column.title,
      column.title && [column.icon?.(), breakable(column.title)],
      { class: classOf(column) },
    ),
  );
  /** @param {Row} row */
  const line = (row) =>
    h(
      "tr",
      { "data-key": keyOf?.(row), class: isCurrent?.(row) ? "current" : "" },
      columns.map((column) => h("td", { class: classOf(column) }, cellOf(column, row))),
    );
  const table = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, shown.map(line)));
  const none = !matching.length && h("p.problem", {}, `None of ${number(rows.length)} matches.`);
  const isSearched = matching.length < rows.length;
  return {
    counted: `${isSearched ? `${number(matching.length)} of ` : ""}${number(rows.length)}`,
    box: (rows.length > 1 || isSearched) && search(findName, `Search ${label}`, { placeholder }),
    body: h("div.scroll.rows", { tabindex: 0, "data-key": name }, table, none, more),
  };
}

/**
 * @template Row
 * @param {string} title
 * @param {string} name
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {Options<Row>} options
 */
export function tableCard(title, name, columns, rows, options = {}) {
  const { counted, box, body } = dataTable(name, title, columns, rows, options);
  return card(title, [h("span", {}, options.aside ?? counted), box], body);
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function cellOf({ cell, value: valueOf, kind }, row) {
  if (cell) return cell(row);
  const value = valueOf(row);
  if (value == null) return null;
  if (kind === "number") return h("span", { title: value }, number(value));
  if (kind === "digest") return h("code.dim", { title: value }, value.slice(0, 12));
  return longText(exact(value));
}

/**
 * Text that wraps. Of a very long one, both ends are shown.
 * @type {(text: string, maxLength?: number) => Child}
 */
export function longText(text, maxLength = MAX_CHARACTERS) {
  if (text.length <= maxLength) return breakable(text);
  return h("span", { title: cutInTheMiddle(text, 4000) }, cutInTheMiddle(text, maxLength));
}

/**
 * A column of measured figures, which a search passes over.
 * @type {(title: string, key: string, show: (value: any) => string) => Column<Record<string, any>>}
 */
export function figureColumn(title, key, show) {
  return {
    title,
    value: (row) => row[key],
    cell: (row) => show(row[key]),
    kind: "plain",
    class: "number",
  };
}
