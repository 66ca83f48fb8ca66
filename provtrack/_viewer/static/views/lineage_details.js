// @ts-nocheck
// Draws the panel beside the lineage graph: what a node is, and what lies up and down from it.

import { select } from "../catalog.js";
import { colourOf } from "../colours.js";
import { h } from "../dom.js";
import { bytes, count, exact, number } from "../format.js";
import { get, link, set } from "../state.js";
import { card, facts, status } from "../widgets.js";

const MAX_LISTED = 1000;
const MAX_PARAMS = 40;
const MAX_GAPS = 10;

export function details({ nodes, chosen, near, known, leftOut }) {
  if (!chosen.length) {
    const runs = [...nodes.values()].filter((node) => node.type === "run").length;
    return card(
      "Lineage",
      null,
      h(
        "div.panel",
        {},
        h(
          "p",
          {},
          `${count(runs, "run")} and ${count(nodes.size - runs, "file")}, linked by content: an input of one run has the bytes that another saved.`,
        ),
        h(
          "p.dim",
          {},
          "Click a box for its details, and to trace what made it and what came of it. A stack is many saves or runs. A dashed arrow is a fork, or one of several saves of the same bytes.",
        ),
        gapCount(nodes),
        leftOut > 0 && h("p.dim", {}, `It leaves out ${count(leftOut, "selected run")}.`),
      ),
    );
  }
  const [node] = chosen;
  const isOne = chosen.length === 1;
  const neighbours = (direction) =>
    [...new Set(chosen.flatMap((member) => member[direction]))].map((id) => nodes.get(id));
  const walk = (direction, label) => {
    const isOn = get("walk") === direction;
    const onclick = () => set({ walk: isOn ? null : direction });
    return h(
      "button",
      {
        "aria-pressed": String(isOn),
        "data-key": direction,
        disabled: !isOn && near[direction].size === chosen.length,
        onclick,
      },
      label,
    );
  };
  const title = isOne ? node.name : count(chosen.length, node.type === "run" ? "run" : node.kind);
  const factsOf = node.type === "run" ? runFacts : fileFacts;
  const runId = node.type === "run" ? node.id : node.run;
  return card(
    title,
    isOne && (node.type === "run" ? status(node.status) : h("span.tag", {}, node.kind)),
    h(
      "div.panel.scroll",
      {},
      h("div.toolbar.inline", {}, walk("up", "Only upstream"), walk("down", "Only downstream")),
      gapList(chosen),
      isOne ? factsOf(node) : nodeList("In this stack", chosen),
      nodeList("Upstream", neighbours("up")),
      nodeList("Downstream", neighbours("down")),
      isOne &&
        known.has(runId) &&
        h(
          "div.toolbar.inline",
          {},
          h(
            "a.button",
            { href: link({ view: node.run ? "artifacts" : "overview", run: runId }) },
            node.run ? "Open its artifacts" : "Open the run",
          ),
          !colourOf(runId) &&
            h("button", { onclick: () => select([runId], true) }, "Follow this run too"),
        ),
    ),
  );
}

function gapCount(nodes) {
  const names = [...nodes.values()].filter((node) => node.gaps.length).map((node) => node.name);
  const listed = [...new Set(names)].slice(0, MAX_GAPS).join(", ");
  const text = `It may be incomplete. See the gaps of: ${listed}.`;
  return names.length > 0 && h("p.callout.warn", {}, text);
}

function gapList(chosen) {
  const lines = [...new Set(chosen.flatMap((node) => node.gaps))].slice(0, MAX_GAPS);
  return (
    lines.length > 0 &&
    h(
      "section.callout.warn",
      { "aria-label": "Gaps" },
      lines.map((text) => h("p", {}, text)),
    )
  );
}

function paramFacts(params) {
  return Object.entries(params ?? {})
    .slice(0, MAX_PARAMS)
    .map(([name, value]) => [name, h("code", {}, exact(value).slice(0, 200))]);
}

function runFacts({ id, commit, dirty, params }) {
  return facts([
    ["Id", h("code", {}, id)],
    ["Commit", commit && [h("code", {}, commit.slice(0, 12)), dirty && " with changes"]],
    ...paramFacts(params),
  ]);
}

function fileFacts({ sha256, size_bytes: size, step, attempt, ranks, path, run, params }) {
  return facts([
    ["SHA-256", sha256 ? h("code", { title: sha256 }, sha256.slice(0, 16)) : "described only"],
    ["Size", bytes(size)],
    ["Step", number(step)],
    ["Saved by", run ? savers(ranks) : "no run here"],
    ["Attempt", attempt > 1 ? String(attempt) : null],
    ["Path", path && h("code", {}, path)],
    ...paramFacts(params),
  ]);
}

function savers(ranks) {
  return ranks.length > 1 ? count(ranks.length, "rank") : `rank ${ranks[0]}`;
}

function nodeList(title, nodes) {
  const item = ({ id, name, step, type, kind }) =>
    h(
      "li",
      {},
      h(
        "button",
        { "data-key": `to ${id}`, onclick: () => set({ node: id, box: null }) },
        h("span.name", {}, name),
        h("small", {}, type === "run" ? "run" : step == null ? kind : `step ${number(step)}`),
      ),
    );
  return (
    nodes.length > 0 && [
      h("h3", {}, title, h("small", {}, ` ${number(nodes.length)}`)),
      h("ul.neighbours", { "aria-label": title }, nodes.slice(0, MAX_LISTED).map(item)),
    ]
  );
}
