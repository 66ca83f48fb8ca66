// The panel beside the lineage graph: what a node is, and what lies upstream and downstream of it.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { bytes, count, exact, number, ranksPhrase } from "../format.js";
import { abbreviator } from "../names.js";
import { cautionNotice, couldNotTell, nothingFound } from "../notices.js";
import { get, linkTo, push } from "../state.js";
import { dataTable, longText } from "../table.js";
import { breakable, card, facts, linkToSave, pressable, status } from "../widgets.js";
import { DIRECTIONS, labelled, whyNoTrace } from "./lineage_traces.js";

const MAX_PARAMS = 40;
const WORDS = { why: "Upstream", impact: "Downstream" };

/**
 * @typedef {object} Choice
 * @property {Map<string, LineageNode>} nodes Those in the picture.
 * @property {LineageNode[]} chosen One node, or those of a stack.
 * @property {(Trace | null)[]} traces Of the one node, upstream and downstream.
 * @property {number} leftOut Ticked runs that are not in the picture.
 * @property {string | null} root The node from which the picture was walked, if it was.
 */

/**
 * What the link keeps of the node that a walk starts from.
 * @param {LineageNode} node
 */
export const asStart = (node) => JSON.stringify({ ...node, params: undefined, gaps: [] });

/** @param {Choice} choice */
export async function details({ nodes, chosen, traces, leftOut, root }) {
  /** @param {LineageNode} node */
  const choose = (node) => push({ node: node.id, box: null });
  const back =
    root &&
    h(
      "button",
      { onclick: () => push({ walk: null, from: null, node: null, box: null }) },
      "Back to the ticked runs",
    );
  if (chosen.length !== 1) {
    const listed = chosen.length ? chosen : [...nodes.values()];
    const runs = listed.filter((node) => node.type === "run").length;
    const withGaps = listed.filter((node) => node.gaps.length).map((node) => node.name);
    const mayLackUses = listed.some((node) => node.possible_runs?.length);

    const body = [
      back,
      !chosen.length &&
        h(
          "p",
          {},
          `${count(runs, "run")} and ${count(listed.length - runs, "file")}, linked by content. Click a box to trace it. A dashed arrow is a fork, or one of several saves of the same bytes.`,
        ),
      leftOut > 0 && h("p.dim", {}, `It leaves out ${count(leftOut, "ticked run")}.`),
      cautionNotice([
        ...(withGaps.length
          ? [
              `It may be incomplete. See the gaps of: ${[...new Set(withGaps)].slice(0, 10).join(", ")}.`,
            ]
          : []),
        ...(mayLackUses
          ? [
              "Runs whose inputs are incomplete may have used these files too. Click a run to see which.",
            ]
          : []),
      ]),
      nodeList(chosen.length ? "In this stack" : "Runs and files", listed, choose),
    ];
    const title = chosen.length
      ? count(chosen.length, runs ? "run" : (chosen[0].kind ?? "file"))
      : "Lineage";
    return card(title, null, h("div.panel.scroll", {}, body));
  }

  const [node] = chosen;
  /** @type {(direction: Direction, id: string | null) => void} */
  const walk = (direction, id) =>
    push({ walk: direction, from: asStart(node), node: id, box: null });
  const buttons = DIRECTIONS.map((direction, index) => {
    const isOn = root === node.id && get("walk") === direction;
    const toggle = () =>
      isOn
        ? push({ walk: null, from: null, node: JSON.parse(get("from") ?? "{}").id })
        : walk(direction, null);
    return (
      (isOn || (traces[index]?.nodes.length ?? 0) > 1) &&
      pressable(`Only ${WORDS[direction].toLowerCase()}`, isOn, toggle)
    );
  });
  const lists = DIRECTIONS.map(async (direction, index) => {
    const trace = traces[index];
    const heading = h("h3", {}, WORDS[direction]);
    if (!trace) return [heading, couldNotTell(whyNoTrace(node))];
    const reached = [...(await labelled(trace.nodes)).values()].filter(
      (each) => each.id !== trace.root,
    );
    if (!reached.length) return [heading, nothingReached(trace, direction)];
    return nodeList(WORDS[direction], reached, (each) =>
      nodes.has(each.id) ? choose(each) : walk(direction, each.id),
    );
  });
  const { byId } = await catalog();
  const cautions = [
    ...new Set([...node.gaps, ...traces.flatMap((trace) => trace?.cautions ?? [])]),
  ];
  return card(
    node.name,
    node.type === "run" ? status(node.status ?? "") : h("span.tag", {}, node.kind),
    h(
      "div.panel.scroll",
      {},
      h(
        "div.toolbar.inline",
        {},
        buttons,
        node.type === "run" &&
          byId.has(node.id) &&
          h("a.button", { href: linkTo("overview", { run: node.id }) }, "Open the run"),
        node.run &&
          byId.has(node.run) &&
          h("a.button", { href: linkToSave(node.run, node) }, "Open the save"),
        root !== node.id && back,
      ),
      cautionNotice(cautions),
      facts(node.type === "run" ? runFacts(node) : fileFacts(node)),
      await Promise.all(lists),
      Object.keys(node.params ?? {}).length > 0 && [
        h("h3", {}, "Params"),
        facts(paramFacts(node.params)),
      ],
    ),
  );
}

/** @type {(trace: Trace, direction: Direction) => Child} */
export function nothingReached({ notes, cautions }, direction) {
  const text = notes.join(" ") || `The record has nothing ${WORDS[direction].toLowerCase()} of it.`;
  return cautions.length ? couldNotTell(text) : nothingFound(text);
}

/** @type {(params: LineageNode["params"]) => [string, Child][]} */
function paramFacts(params) {
  const pairs = Object.entries(params ?? {});
  const left = pairs.length - MAX_PARAMS;
  return [
    ...pairs
      .slice(0, MAX_PARAMS)
      .map(
        ([name, value]) =>
          /** @type {[string, Child]} */ ([name, h("code", {}, longText(exact(value), 200))]),
      ),
    ["…", left > 0 && `and ${number(left)} more`],
  ];
}

/** @type {(node: LineageNode) => [string, Child][]} */
function runFacts({ id, commit, dirty }) {
  return [
    ["Id", h("code", {}, id)],
    ["Commit", commit && [h("code", {}, commit.slice(0, 12)), dirty && " with changes"]],
  ];
}

/** @type {(node: LineageNode) => [string, Child][]} */
function fileFacts({ sha256, size_bytes: size, step, attempt, ranks, path }) {
  return [
    ["SHA-256", sha256 ? h("code", { title: sha256 }, sha256.slice(0, 16)) : "described only"],
    ["Size", bytes(size)],
    ["Step", number(step)],
    ["Saved by", ranks && ranksPhrase(ranks)],
    ["Attempt", attempt && attempt > 1 ? String(attempt) : null],
    ["Path", path && h("code", {}, breakable(path))],
  ];
}

/** @type {(title: string, nodes: LineageNode[], onChoose: (node: LineageNode) => void) => Child} */
function nodeList(title, nodes, onChoose) {
  const runs = new Map(
    nodes.filter((node) => node.type === "run").map(({ id, name }) => [id, name]),
  );
  const makers = new Set(nodes.flatMap((node) => node.run ?? []));
  const short = abbreviator([...runs.values()], 44);
  /** @type {Column<LineageNode>[]} */
  const columns = [
    {
      title: "name",
      value: (node) => node.name,
      cell: (node) => [
        h(
          "button.link",
          { onclick: () => onChoose(node) },
          longText(node.type === "run" ? short(node.name) : node.name),
        ),
        makers.size > 1 &&
          node.run &&
          h("small", {}, `of ${short(runs.get(node.run) ?? node.run)}`),
      ],
    },
    {
      title: "kind",
      value: (node) => (node.type === "run" ? "run" : node.kind),
      class: "dim short",
    },
    { title: "step", value: (node) => node.step, kind: "number" },
  ];
  const options = {
    keyOf: (/** @type {LineageNode} */ node) => node.id,
    placeholder: "Name or step",
  };
  const { counted, box, body } = dataTable(title, title, columns, nodes, options);
  const head = h("header", {}, h("h3", {}, title, h("small", {}, ` ${counted}`)), box);
  return h("section.nodes", { "aria-label": title, "data-key": title }, head, body);
}
