// @ts-nocheck
// The files that a run saved and used.

import { h, icon } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { live } from "../live.js";
import { request, download } from "../source.js";
import { get } from "../state.js";
import { card, empty, pager, search, table } from "../widgets.js";

export function artifactsView(run) {
  return [
    h("div.toolbar.inline", {}, search("file", "Filter by name or digest")),
    list(run, "output", "Outputs", 'run.log_artifact("best.pt", kind="checkpoint", step=step)'),
    list(run, "input", "Inputs", 'run.log_dataset("data.csv")\nrun.use_artifact("pretrained.pt")'),
  ];
}

function list(run, role, title, call) {
  const page = pager(role === "output" ? 12 : 50);
  const load = async () => {
    const ofRole = (await request("artifacts", { run })).filter((row) => row.role === role);
    // Each rank records the inputs that it reads.
    const distinct = [
      ...Map.groupBy(ofRole, (row) =>
        JSON.stringify([row.name, row.step, row.sha256, row.path]),
      ).values(),
    ];
    const wanted = get("file", "").toLowerCase();
    const matching = distinct
      .map(([row]) => row)
      .filter((row) => `${row.name} ${row.sha256}`.toLowerCase().includes(wanted));
    const { items, left } = page.cut(matching.reverse());
    const rows = await Promise.all(
      items.map(async (row) => ({ ...row, link: await download(run, row) })),
    );
    return { rows, left, total: distinct.length };
  };
  return live(h("div"), load, ({ rows, left, total }) => {
    if (!total)
      return card(
        title,
        null,
        empty(`No ${title.toLowerCase()}`, "Record files, and their lineage follows.", call),
      );
    return card(title, count(total, "artifact"), table(COLUMNS, rows), page.button(left));
  });
}

const COLUMNS = [
  ["name", (row) => h("strong", { title: row.name }, row.name)],
  ["kind", (row) => [h("span.tag", {}, row.kind), row.context && h("span.tag", {}, row.context)]],
  ["step", (row) => number(row.step), "number"],
  [
    "size",
    (row) => [row.n_files !== null && `${count(row.n_files, "file")}, `, bytes(row.size_bytes)],
    "number",
  ],
  ["SHA-256", (row) => h("code.dim", { title: row.sha256 }, row.sha256?.slice(0, 12))],
  ["metadata", (row) => row.metadata !== "{}" && h("code", { title: row.metadata }, row.metadata)],
  ["", downloadCell, "number"],
];

function downloadCell({ link, stored, path, name, role }) {
  if (link)
    return h(
      "a.button.quiet",
      { ...link, "aria-label": `Download ${name}` },
      icon("download"),
      "Download",
    );
  const why = role === "input" ? "inputs are not copied" : "not copied";
  const place = path ? `${why}; was at ${path}` : "was in memory";
  const text = stored ? "in the store: use provtrack get" : place;
  return h("span.dim", { title: text }, text);
}
