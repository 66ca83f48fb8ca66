// @ts-nocheck
// What differs between two runs, the likeliest causes first.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { live } from "../live.js";
import { request } from "../source.js";
import { get, setSilently, set } from "../state.js";
import { card, empty, menu, pager, table } from "../widgets.js";

const MAX_LINES = 2000;
const MAX_CHARACTERS = 1000;

/** The two runs in the URL, or else the first two selected, the older as A. */
async function pair() {
  const { rows, byId, selected } = await catalog();
  const candidates = [...new Set([...selected, ...rows])];
  const b = byId.get(get("b")) ?? candidates.find((row) => row.id !== get("a"));
  const a = byId.get(get("a")) ?? candidates.find((row) => row !== b);
  if (a && b) setSilently({ a: a.id, b: b.id });
  return a && b ? [a, b] : null;
}

export function diffView() {
  const choices = async () => {
    await pair(); // It names the two runs in the URL, from which the menus take their values.
    return (await catalog()).rows.map((row) => [row.id, row.label]);
  };
  const pages = new Map();
  const load = async () => {
    const [a, b] = (await pair()) ?? [];
    if (!a) return null;
    const rows = a === b ? [] : await request("diff", { run: a.id, other: b.id });
    const sections = [...Map.groupBy(rows, (row) => row.section)].map(([name, differences]) => {
      if (!pages.has(name)) pages.set(name, pager(30));
      return { name, total: differences.length, ...pages.get(name).cut(differences) };
    });
    return { labels: [a.label, b.label], sections };
  };
  const swap = h("button", { onclick: () => set({ a: get("b"), b: get("a") }) }, "Swap");
  return [
    h("div.toolbar", {}, menu("a", "Run A", choices), menu("b", "Run B", choices), swap),
    live(h("div.stack"), load, (diff) => {
      if (!diff)
        return empty(
          "Only one run",
          "A diff needs two. Record another, or name both in a report.",
          "provtrack report A B",
        );
      if (!diff.sections.length)
        return empty("No difference", "Params, code, data, packages and metrics are all the same.");
      return diff.sections.map((part) => section(part, diff.labels, pages.get(part.name)));
    }),
  ];
}

function section({ name, total, items, left }, labels, page) {
  const patches = items.filter((row) => row.detail);
  const values = items.filter((row) => !row.detail);
  const columns = [
    ["", (row) => [row.name, row.field && h("span.dim", {}, ` ${row.field}`)]],
    [labels[0], (row) => value(row.a, "del", name)],
    [labels[1], (row) => value(row.b, "ins", name)],
  ];
  return card(
    name[0].toUpperCase() + name.slice(1),
    count(total, "difference"),
    values.length > 0 && table(columns, values),
    patches.map(patch),
    page.button(left),
  );
}

/** The JSON text is shown as it is, so that 1, 1.0 and "1" differ. */
function value(text, tag, sectionName) {
  if (text === null) return h("span.absent", {}, "absent");
  const isFigure = sectionName === "metrics" && !Number.isNaN(Number(text));
  return h(
    tag,
    { title: text.slice(0, MAX_CHARACTERS) },
    isFigure ? number(text, 6) : text.slice(0, MAX_CHARACTERS),
  );
}

function patch({ name, field, detail }) {
  const lines = detail.replace(/\n$/, "").split("\n");
  const start = Math.max(
    lines.findIndex((line) => line.startsWith("@@")),
    0,
  );
  const kindOf = (line, index) =>
    index < start ? "dim" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "");
  const left = lines.length - MAX_LINES;
  return h(
    "figure.patch",
    {},
    h("figcaption", {}, [name, field].filter(Boolean).join(" ")),
    h(
      "pre.scroll",
      { tabindex: 0 },
      lines
        .slice(0, MAX_LINES)
        .map((line, index) => h("div", { class: kindOf(line, index) }, line || " ")),
      left > 0 &&
        h("div.hunk", {}, `… and ${count(left, "more line")}, which provtrack diff prints`),
    ),
  );
}
