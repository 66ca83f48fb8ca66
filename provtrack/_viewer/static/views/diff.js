// What differs between two runs, the likeliest causes first.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { live } from "../live.js";
import { ask } from "../source.js";
import { get, pin, set } from "../state.js";
import { card, empty, menu, pager, table } from "../widgets.js";

const MOST_LINES = 2000;
const MOST_CHARACTERS = 1000;

/** The two in the URL; else the first two selected, the older as A. */
async function pair() {
  const { rows, byId, selected } = await catalog();
  const usual = [...new Set([...selected, ...rows])];
  const b = byId.get(get("b")) ?? usual.find((row) => row.id !== get("a"));
  const a = byId.get(get("a")) ?? usual.find((row) => row !== b);
  if (a && b) pin({ a: a.id, b: b.id });
  return a && b ? [a, b] : null;
}

export function diffView() {
  const choices = async () => (
    await pair(),
    (await catalog()).rows.map((row) => [row.id, row.label])
  );
  const pages = new Map();
  const load = async () => {
    const [a, b] = (await pair()) ?? [];
    if (!a) return null;
    const rows = a === b ? [] : await ask("diff", { run: a.id, other: b.id });
    const sections = [...Map.groupBy(rows, (row) => row.section)].map(([name, own]) => {
      if (!pages.has(name)) pages.set(name, pager(30));
      return { name, total: own.length, ...pages.get(name).cut(own) };
    });
    return { labels: [a.label, b.label], sections };
  };
  const swap = h("button", { onclick: () => set({ a: get("b"), b: get("a") }) }, "Swap");
  return [
    h("div.toolbar", {}, menu("a", "Run A", choices), menu("b", "Run B", choices), swap),
    live(h("div.stack"), load, (found) => {
      if (!found)
        return empty(
          "Only one run",
          "A diff needs two. Record another, or name both in a report.",
          "provtrack report A B",
        );
      if (!found.sections.length)
        return empty("No difference", "Params, code, data, packages and metrics are all the same.");
      return found.sections.map((each) => section(each, found.labels, pages.get(each.name)));
    }),
  ];
}

function section({ name, total, items, left }, labels, page) {
  const [patches, values] = [true, false].map((is) =>
    items.filter((row) => Boolean(row.detail) === is),
  );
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
    { title: text.slice(0, MOST_CHARACTERS) },
    isFigure ? number(text, 6) : text.slice(0, MOST_CHARACTERS),
  );
}

function patch({ name, field, detail }) {
  const lines = detail.replace(/\n$/, "").split("\n");
  const start = Math.max(
    lines.findIndex((line) => line.startsWith("@@")),
    0,
  );
  const kindOf = (line, at) =>
    at < start ? "dim" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "");
  const left = lines.length - MOST_LINES;
  return h(
    "figure.patch",
    {},
    h("figcaption", {}, [name, field].filter(Boolean).join(" ")),
    h(
      "pre.scroll",
      { tabindex: 0 },
      lines
        .slice(0, MOST_LINES)
        .map((line, at) => h("div", { class: kindOf(line, at) }, line || " ")),
      left > 0 &&
        h("div.hunk", {}, `… and ${count(left, "more line")}, which provtrack diff prints`),
    ),
  );
}
