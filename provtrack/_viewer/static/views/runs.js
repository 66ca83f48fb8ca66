// @ts-nocheck
// The table of runs: filter, sort, group, and select to compare.

import { catalog, groupOf, groupings, shortKey } from "../catalog.js";
import { h } from "../dom.js";
import { count, duration, exact, moment, number } from "../format.js";
import { live } from "../live.js";
import { filtered, sorted } from "../query.js";
import { get, getJson, link, set } from "../state.js";
import { checkbox, menu, pager, runLink, search, status } from "../widgets.js";

const DEFAULT_COLUMNS_PER_FAMILY = 4;
const MAX_COLUMN_CHOICES = 200;
const familyOf = (key) => key.match(/^(params|metrics)\./)?.[1] ?? "";
const isNumeric = (key) =>
  familyOf(key) === "metrics" || ["duration_s", "ranks", "attempts"].includes(key);

export function runsView() {
  const page = pager(100);
  const load = async () => {
    const table = await catalog();
    const keys = columnsOf(table);
    const group = get("group");
    const rows = sorted(await filtered(table.rows, get("filter", "")), get("sort"));
    const groups = [...Map.groupBy(rows, (row) => group && groupOf(row, group, table.keys))];
    const { items, left } = page.cut(
      groups.flatMap(([name, members]) => [...(group ? [{ name, members }] : []), ...members]),
    );
    const slim = (row) => Object.fromEntries(["id", "name", ...keys].map((key) => [key, row[key]]));
    const lines = items.map((item) => (item.members ? groupLine(item, keys) : slim(item)));
    return {
      keys,
      lines,
      left,
      ids: rows.map((row) => row.id),
      total: table.rows.length,
      address: link({}),
    };
  };
  const compare = live(
    h("span.push"),
    async () => [(await catalog()).selected.length, link({ view: "charts" })],
    ([n, href]) =>
      h("a.button.primary", { href, "data-key": "compare" }, `${n > 1 ? "Compare" : "Chart"} ${count(n, "run")}`),
  );
  return [
    h(
      "div.toolbar",
      {},
      search("filter", "Filter runs", "Filter, as in  sweep lr<0.01 status=failed"),
      menu("group", "Group by", async () => groupings(await catalog())),
      columnChooser(),
      compare,
    ),
    live(h("section.card.runs"), load, ({ keys, lines, left, ids, total }) => [
      h(
        "div.scroll",
        {},
        h(
          "table",
          {},
          head(keys, ids),
          h(
            "tbody",
            {},
            lines.map((line) => row(line, keys)),
          ),
        ),
      ),
      h(
        "footer",
        {},
        ids.length < total
          ? `${number(ids.length)} of ${count(total, "run")}`
          : count(total, "run"),
        page.button(left),
      ),
    ]),
  ];
}

/** Returns the columns in the URL, or else the commonest metrics and the params that differ. */
function columnsOf({ keys, rows, varies }) {
  const chosen = getJson("columns", Array.isArray);
  if (chosen) return order(keys.filter((key) => chosen.includes(key)));
  const commonest = (some) =>
    some
      .map((key) => [key, rows.filter((row) => key in row).length])
      .sort((a, b) => b[1] - a[1])
      .slice(0, DEFAULT_COLUMNS_PER_FAMILY)
      .map(([key]) => key);
  const { params = [], metrics = [] } = Object.groupBy(keys, familyOf);
  const varying = params.filter((key) => rows.length === 1 || varies(key));
  const scored = metrics.filter((key) =>
    /loss|acc|score|error|reward|f1|ppl|perplexity/i.test(key),
  );
  const usual = [...new Set([...commonest(scored), ...commonest(metrics)])].slice(
    0,
    DEFAULT_COLUMNS_PER_FAMILY,
  );
  return ["status", "started", "duration_s", ...usual, ...commonest(varying)];
}

function order(keys) {
  const { "": fields = [], metrics = [], params = [] } = Object.groupBy(keys, familyOf);
  return [...fields, ...metrics, ...params];
}

function columnChooser() {
  const find = h("input.search", {
    type: "search",
    placeholder: "Find a column",
    "aria-label": "Find a column",
    oninput: () => set({}),
  });
  const load = async () => {
    const table = await catalog();
    const found = table.keys.filter(
      (key) => key !== "name" && key.toLowerCase().includes(find.value.toLowerCase()),
    );
    return [order(found).slice(0, MAX_COLUMN_CHOICES), columnsOf(table)];
  };
  const list = live(h("div"), load, ([keys, shown]) => {
    const choice = (key) => {
      const others = shown.filter((each) => each !== key);
      const onchange = (event) =>
        set({ columns: JSON.stringify(event.target.checked ? [...others, key] : others) });
      return h(
        "label",
        {},
        h("input", { type: "checkbox", checked: shown.includes(key), "data-key": key, onchange }),
        key,
      );
    };
    return h("div.scroll", {}, keys.map(choice));
  });
  const popover = h("div.popover", { popover: "auto", id: "columns" }, find, list);
  const onclick = (event) => {
    const { left, bottom } = event.target.getBoundingClientRect();
    Object.assign(popover.style, { left: `${left}px`, top: `${bottom + 6}px` });
  };
  return [h("button", { popovertarget: "columns", onclick }, "Columns"), popover];
}

function head(keys, ids) {
  const cell = (key, at) => {
    const direction = { [key]: "ascending", [`-${key}`]: "descending" }[get("sort")];
    const onclick = () =>
      set({ sort: !direction ? key : direction === "ascending" ? `-${key}` : null });
    const family = familyOf(key) !== familyOf(keys[at - 2] ?? "") && familyOf(key);
    return h(
      "th",
      { scope: "col", "aria-sort": direction, class: classesOf(key, keys) },
      h("small", {}, family === "metrics" ? "best or last" : family || ""),
      h("button", { onclick, title: key, "data-key": `sort ${key}` }, shortKey(key)),
    );
  };
  return h(
    "thead",
    {},
    h("tr", {}, h("th.pick", {}, checkbox(ids, "Select all")), ["name", ...keys].map(cell)),
  );
}

function classesOf(key, keys) {
  const isFirst = familyOf(key) && keys.find((each) => familyOf(each) === familyOf(key)) === key;
  return `${isNumeric(key) ? "number" : ""} ${isFirst ? "first" : ""}`;
}

function groupLine({ name, members }, keys) {
  const means = keys.map((key) => {
    const values = members
      .map((each) => each[key])
      .filter((value) => value != null)
      .map(Number);
    if (familyOf(key) !== "metrics" || !values.length) return null;
    const mean = values.reduce((a, b) => a + b) / values.length;
    const variance =
      values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (values.length - 1);
    return [number(mean), values.length > 1 ? ` ± ${number(Math.sqrt(variance), 2)}` : ""];
  });
  return { title: name, ids: members.map((each) => each.id), means };
}

function row(line, keys) {
  const cell = (key, ...content) => h("td", { class: classesOf(key, keys) }, content);
  if (line.ids) {
    return h(
      "tr.group",
      {},
      h("td.pick", {}, checkbox(line.ids, `Select ${line.title}`)),
      h("td", {}, line.title, h("small", {}, ` ${count(line.ids.length, "run")}`)),
      keys.map((key, at) => cell(key, line.means[at]?.[0], h("small", {}, line.means[at]?.[1]))),
    );
  }
  return h(
    "tr",
    {},
    h("td.pick", {}, checkbox([line.id], `Select ${line.name}`)),
    h("td", {}, runLink(line)),
    keys.map((key) => cell(key, shown(key, line[key]))),
  );
}

function shown(key, value) {
  if (value == null) return h("span.absent", {}, "–");
  if (key === "status") return status(value);
  if (key === "tags") return value.map((tag) => h("span.tag", {}, tag));
  if (key === "started") return h("span.dim", {}, moment(value));
  if (key === "duration_s") return h("span.dim", {}, duration(value));
  const text = exact(value).slice(0, 1000);
  return h("span", { title: text }, isNumeric(key) ? number(value) : text);
}
