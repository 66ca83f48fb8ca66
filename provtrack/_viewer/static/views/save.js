// One save, or one input: its files and aliases, what made it, and what used it.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { bytes, exact, moment, number, ranksPhrase, shellWord } from "../format.js";
import { live, problem } from "../live.js";
import { cautionNotice, couldNotTell } from "../notices.js";
import { request } from "../source.js";
import { get, linkTo } from "../state.js";
import { longText, tableCard } from "../table.js";
import { breakable, card, empty, facts, linkToSave, runLink } from "../widgets.js";
import { aliasLookup, downloadButton, sizeOf, storedUpstream } from "./artifacts.js";
import { asStart, nothingReached } from "./lineage_details.js";
import { labelled, traceOf, whyNoTrace } from "./lineage_traces.js";

/** @param {string} run */
async function chosen(run) {
  const rows = (await request("artifacts", { run })).filter(
    ({ name, sha256, step }) =>
      name === get("name") &&
      [null, sha256].includes(get("sha256")) &&
      [null, String(step)].includes(get("step")),
  );
  return rows.findLast((row) => row.role === "output") ?? rows.at(-1);
}

/** @param {string} run */
export function saveView(run) {
  /** @type {(key: string, render: (row: Artifact) => Promise<Child>) => HTMLElement} */
  const part = (key, render) =>
    live(h("div.stack", { "data-key": key }), async () => {
      const row = await chosen(run);
      if (row) return render(row);
      const text =
        "The run has none of that name, step and digest. A later attempt may have rewound past it.";
      return key === "facts" && empty("No such save", text);
    });
  return [
    part("facts", (row) => about(run, row)),
    h(
      "div.columns.even",
      {},
      part("why", (row) => traced(run, row, "why", "What made it")),
      part("impact", (row) => traced(run, row, "impact", "What used it")),
    ),
    part("files", (row) => files(run, row)),
  ];
}

/** @type {(run: string, row: Artifact) => Promise<Child>} */
async function about(run, row) {
  const { name, kind, role, step, sha256, path, rank, attempt, time, missing_ranks: missing } = row;
  const aliases = (await aliasLookup(run))(row);
  const command = [
    "provtrack",
    "get",
    run,
    name,
    ...(sha256 ? ["--sha256", sha256.slice(0, 12)] : []),
  ];
  /** @type {[string, Child][]} */
  const metadata = Object.entries(JSON.parse(row.metadata)).map(([key, value]) => [
    key,
    h("code", {}, longText(exact(value))),
  ]);
  return [
    missing?.length
      ? cautionNotice([`It seems to lack the shards of ${ranksPhrase(missing)}, and may not load.`])
      : null,
    card(
      name,
      [h("span.tag", {}, kind), downloadButton(run, row, await storedUpstream(run, [row]))],
      facts([
        ["Step", number(step)],
        [
          "Aliases",
          role === "output" &&
            (aliases.length
              ? aliases.map(({ alias, user, time: when }) =>
                  h(
                    "p",
                    {},
                    h("span.tag.alias", {}, `@${alias}`),
                    h("small", {}, ` set ${moment(when)}${user ? ` by ${user}` : ""}`),
                  ),
                )
              : h("span.dim", {}, "none")),
        ],
        [
          role === "output" ? "Saved" : "Used",
          `${moment(time)}, by ${rank === null ? "several ranks" : `rank ${rank}`} in attempt ${attempt}`,
        ],
        ["Size", sizeOf(row)],
        ["SHA-256", sha256 ? h("code", {}, sha256) : "It has no digest."],
        ["Was at", path && h("code", {}, breakable(path))],
        [
          "Fetch it",
          role === "output" &&
            sha256 &&
            !row.pruned &&
            h("code", {}, command.map(shellWord).join(" ")),
        ],
        ...metadata,
      ]),
    ),
  ];
}

/** @type {(run: string, row: Artifact, direction: Direction, title: string) => Promise<Child>} */
async function traced(run, row, direction, title) {
  const { name, kind, sha256, size_bytes: size, step, path } = row;
  /** @type {LineageNode} */
  const target = {
    id: "",
    type: "file",
    name,
    kind,
    sha256,
    size_bytes: size,
    step,
    path,
    run,
    gaps: [],
  };
  const trace = await traceOf(target, direction);
  if (!trace) return card(title, null, h("div.panel", {}, couldNotTell(whyNoTrace(target))));
  const nodes = await labelled(trace.nodes);
  const reached = [...nodes.values()].filter((node) => node.id !== trace.root);
  if (!reached.length) {
    return [
      card(title, null, h("div.panel", {}, nothingReached(trace, direction))),
      cautionNotice(trace.cautions),
    ];
  }
  const { byId } = await catalog();
  const direct = new Map(
    trace.edges.flatMap(({ from, to, note }) =>
      from === trace.root ? [[to, note]] : to === trace.root ? [[from, note]] : [],
    ),
  );
  /** @param {LineageNode} node */
  const relation = (node) => {
    if (direct.get(node.id) === "ambiguous")
      return direction === "why" ? "may have saved it" : "used the same bytes";
    if (direct.has(node.id)) return direction === "why" ? "saved it" : "used it";
    return node.type === "run"
      ? `run ${direction === "why" ? "upstream" : "downstream"}`
      : node.kind;
  };
  /** @param {LineageNode} node */
  const linked = (node) => {
    if (node.type === "run")
      return byId.has(node.id) ? runLink({ id: node.id, label: node.name }) : longText(node.name);
    const maker = node.run && h("small", {}, ` of ${nodes.get(node.run)?.name ?? node.run}`);
    if (!node.run || !byId.has(node.run)) return [longText(node.name), maker];
    return [h("a.run", { href: linkToSave(node.run, node) }, longText(node.name)), maker];
  };
  /** @type {Column<LineageNode>[]} */
  const columns = [
    { title: "name", value: (node) => node.name, cell: linked, class: "main" },
    { title: "relation", value: relation, class: "dim short" },
    { title: "step", value: (node) => node.step, kind: "number" },
  ];
  const graph = h(
    "a.action",
    { href: linkTo("lineage", { walk: direction, from: asStart(target) }) },
    "Graph",
  );
  const makers = direction === "why" ? reached.filter((node) => direct.has(node.id)) : [];
  return [
    tableCard(title, direction, columns, reached, { aside: graph }),
    cautionNotice(trace.cautions),
    makers
      .slice(0, 1)
      .filter((maker) => maker.id === run)
      .map(settings),
  ];
}

/**
 * The params and the code of the run, as they were when it saved the file.
 * @param {LineageNode} maker
 */
function settings({ params, commit, dirty }) {
  const rows = Object.entries(params ?? {});
  const aside = commit && [h("code", {}, commit.slice(0, 12)), dirty && " with changes"];
  if (!rows.length) return aside && card("Made with", null, facts([["Commit", aside]]));
  /** @type {Column<[string, any]>[]} */
  const columns = [
    { title: "param", value: ([name]) => name },
    {
      title: "value",
      value: ([, value]) => value,
      cell: ([, value]) => h("code", {}, longText(exact(value))),
    },
  ];
  return tableCard("Made with", "params", columns, rows, { aside: aside || undefined });
}

/** @type {(run: string, row: Artifact) => Promise<Child>} */
async function files(run, { name, sha256, n_files: count, size_bytes: size }) {
  if (sha256 === null) return null;
  /** @type {Column<Api["directory"][number]>[]} */
  const columns = [
    { title: "file", value: (file) => file.path, class: "main" },
    {
      title: "size",
      value: (file) => file.size_bytes,
      cell: (file) => bytes(file.size_bytes),
      kind: "plain",
      class: "number",
    },
    { title: "SHA-256", value: (file) => file.sha256, kind: "digest", class: "short" },
  ];
  try {
    const rows =
      count === null
        ? [{ path: name, sha256, size_bytes: size }]
        : await request("directory", { run, name, sha256 });
    return tableCard("Files", "files", columns, rows);
  } catch (error) {
    return card("Files", null, problem(error));
  }
}
