// Runs side by side, with only what differs between them, the likeliest causes first.

import { colourOf } from "../colours.js";
import { h } from "../dom.js";
import { capitalised, count, digitsToTellApart, number } from "../format.js";
import { live } from "../live.js";
import { abbreviator } from "../names.js";
import { cautionNotice, gapsOf, nothingFound } from "../notices.js";
import { scene } from "../scene.js";
import { holds, request } from "../source.js";
import { get, set, setSilently } from "../state.js";
import { dataTable, longText } from "../table.js";
import { card, empty, menu, swatch } from "../widgets.js";

const MAX_RUNS = 8;
const MAX_CHOICES = 1000;
const MAX_LINES = 2000;
const SECTIONS =
  "params seeds command code data model packages environment hardware outcome metrics".split(" ");

/**
 * `values` has JSON for each run: null if the run has no such thing, undefined if that is not known.
 * @typedef {{name: string, field: string | null, values: (string | null | undefined)[]}} Row
 */

/** @type {(a: RunRow, b: RunRow) => boolean} */
const isHeld = (a, b) => a !== b && holds("diff", { run: a.id, other: b.id });

/** The baseline, and the runs beside it: the one that the link names, or the first ticked ones. */
async function compared() {
  const { table, ticked } = await scene();
  const named = table.byId.get(get("b") ?? "");
  const first = (
    ticked.length > 1 ? ticked : [...new Set([...ticked, ...table.rows])].slice(0, 2)
  ).slice(0, MAX_RUNS);
  const byAge = first.toSorted((a, b) => a.age - b.age).filter((row) => row !== named);
  const suitsAll = (/** @type {RunRow} */ row) =>
    first.every((other) => other === row || isHeld(row, other));
  const base = table.byId.get(get("a") ?? "") ?? byAge.find(suitsAll) ?? byAge.at(-1);
  if (!base) return null;
  setSilently({ a: base.id }); // so that a new run does not change it
  const wanted = (named ? [named] : ticked.length > 1 ? ticked : first).filter(
    (row) => row !== base,
  );
  const others = wanted.filter((row) => isHeld(base, row)).slice(0, MAX_RUNS - 1);
  return { rows: table.rows, base, others, leftOut: wanted.length - others.length };
}

export function diffView() {
  const toolbar = async () => {
    const runs = await compared();
    if (!runs) return null;
    const { rows, base, others } = runs;
    /** @type {(some: RunRow[]) => [string, string][]} */
    const choices = (some) => {
      const short = abbreviator(
        some.map((row) => row.label),
        44,
      );
      return some.map((row) => [row.id, short(row.label)]);
    };
    const listed = [...new Set([base, ...others, ...rows.slice(0, MAX_CHOICES)])].sort(
      (a, b) => a.index - b.index,
    );
    const isPair = others.length === 1 && isHeld(others[0], base);
    return [
      menu(
        "a",
        "Baseline",
        choices(listed.filter((row) => listed.some((other) => isHeld(row, other)))),
      ),
      menu("b", "Beside it", [
        ["", "The ticked runs"],
        ...choices(listed.filter((row) => isHeld(base, row))),
      ]),
      isPair && h("button", { onclick: () => set({ a: others[0].id, b: base.id }) }, "Swap"),
    ];
  };
  return [live(h("div.toolbar"), toolbar), live(h("div.stack"), differences)];
}

async function differences() {
  const runs = await compared();
  if (!runs?.others.length) {
    if (runs?.leftOut)
      return empty("Not in the report", "It has no diff of these runs. Choose another baseline.");
    return empty(
      "Only one run",
      "A diff needs two. Tick another, or name both in a report.",
      "provtrack report A B",
    );
  }
  const { base, others, leftOut } = runs;
  const all = [base, ...others];
  const [diffs, gaps] = await Promise.all([
    Promise.all(others.map((other) => request("diff", { run: base.id, other: other.id }))),
    gapsOf(
      all.map((row) => row.id),
      "params",
      "code",
      "inputs",
      "metrics",
    ),
  ]);
  const cautions = all.flatMap((row, index) =>
    gaps[index].map((gap) => [h("b", {}, `${row.label}: `), gap.message]),
  );
  const sections = SECTIONS.map((name) =>
    section(
      name,
      all,
      diffs.map((rows) => rows.filter((row) => row.section === name)),
    ),
  );
  return [
    leftOut > 0 &&
      h(
        "p.hint",
        {},
        `This leaves out ${count(leftOut, "ticked run")}. Untick some, or filter them.`,
      ),
    cautionNotice(cautions, "Gaps may hide further differences"),
    sections.some(Boolean) ? sections : nothingFound("No difference in what was recorded."),
  ];
}

/**
 * Each diff is of the baseline and one run. A run whose diff lacks a row has the baseline's value.
 * @type {(diffs: DiffRow[][]) => Row[]}
 */
function sideBySide(diffs) {
  /** @param {DiffRow} row */
  const isUncaptured = (row) =>
    row.name === "captured" && row.section !== "params" && row.b === "false";
  /** @type {Map<string, Row>} */
  const rows = new Map();
  diffs.forEach((diff, index) => {
    for (const { name, field, a, b } of diff) {
      const key = JSON.stringify([name, field]);
      const row = rows.get(key) ?? {
        name,
        field,
        values: [a, ...diffs.map((each) => (each.some(isUncaptured) ? undefined : a))],
      };
      row.values[index + 1] = b;
      rows.set(key, row);
    }
  });
  return [...rows.values()];
}

/** @type {(name: string, runs: RunRow[], diffs: DiffRow[][]) => Child} */
function section(name, runs, diffs) {
  const rows = sideBySide(diffs);
  if (!rows.length) return null;
  const title = capitalised(name);
  const short = abbreviator(
    runs.map((run) => run.label),
    runs.length > 4 ? 24 : 48,
  );
  /** @type {Column<Row>[]} */
  const columns = [
    {
      title: "what",
      value: (row) => [row.name, row.field].filter(Boolean).join(" "),
      cell: (row) => [longText(row.name), row.field && h("span.dim", {}, ` ${row.field}`)],
    },
    ...runs.map((run, index) => ({
      title: short(run.label) + (index === 0 && runs.length > 2 ? " (baseline)" : ""),
      icon: () => swatch(colourOf(run)),
      value: (/** @type {Row} */ row) => row.values[index],
      cell: (/** @type {Row} */ row) => cell(row, index, name === "metrics"),
    })),
  ];
  const { counted, box, body } = dataTable(name, title, columns, rows, { pageSize: 30 });
  body.style.setProperty("--columns", String(runs.length));
  const patches = diffs.map((diff, index) =>
    diff
      .filter((row) => row.detail)
      .map((row) => patch(row, runs[0], runs[index + 1], runs.length === 2)),
  );
  return card(
    title,
    [h("span", {}, `${counted} ${rows.length === 1 ? "difference" : "differences"}`), box],
    body,
    patches,
  );
}

/**
 * The JSON text is shown as it is, so that 1, 1.0 and "1" differ.
 * @type {(row: Row, index: number, isFigure: boolean) => Child}
 */
function cell({ values, field }, index, isFigure) {
  const text = values[index];
  if (text === undefined) return h("span.tag.warn", {}, "not captured");
  if (text === null) return h("span.absent", {}, "absent");
  const tag =
    index === 0 ? (values.length === 2 ? "del" : "code") : text === values[0] ? "code.dim" : "ins";
  const known = values.flatMap((value) => value ?? []);
  if (isFigure) return h(tag, { title: text }, number(text, digitsToTellApart(known, 6)));
  if (/^"([0-9a-f]{40}|[0-9a-f]{64})"$/.test(text))
    return h(tag, { title: text }, text.slice(1, 13));
  if (field === "architecture") return h(tag, {}, count(text.split("\\n").length, "line"));
  return h(
    tag,
    { title: text.slice(0, 4000) },
    longText(abbreviator(known, Math.max(240 / values.length, 32))(text)),
  );
}

/** @type {(row: DiffRow, a: RunRow, b: RunRow, isOpen: boolean) => HTMLElement} */
function patch({ name, field, detail }, a, b, isOpen) {
  const lines = (detail ?? "").replace(/\n$/, "").split("\n");
  const about = `${name}${field && field !== "sha256" ? ` ${field}` : ""}`;
  const sides = h("small", {}, ` A: ${a.label}, B: ${b.label}`);
  if (lines.length === 1)
    return h("p.remark", { "data-key": `${b.id} ${about}` }, lines[0], !isOpen && sides);
  /** @param {string} line */
  const kindOf = (line) =>
    /^(--- |\+\+\+ )/.test(line) ? "dim" : { "+": "added", "-": "removed", "@": "hunk" }[line[0]];
  const left = lines.length - MAX_LINES;
  return h(
    "details.patch",
    { open: isOpen, "data-key": `${b.id} ${about}` },
    h("summary", {}, about, sides),
    h(
      "pre.scroll",
      { tabindex: 0 },
      lines.slice(0, MAX_LINES).map((line) => h("div", { class: kindOf(line) }, line || " ")),
      left > 0 &&
        h("div.hunk", {}, `… and ${count(left, "more line")}, which provtrack diff prints`),
    ),
  );
}
