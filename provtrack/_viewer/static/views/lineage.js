// The graph of runs and files around the selected runs.

import { catalog } from "../catalog.js";
import { colourOf } from "../colours.js";
import { h, icon, svg } from "../dom.js";
import { folded, merged, reached } from "../folding.js";
import { bytes, count, number } from "../format.js";
import { BOX, layOut } from "../layout.js";
import { live } from "../live.js";
import { ask } from "../source.js";
import { get, link, set } from "../state.js";
import { empty } from "../widgets.js";
import { details } from "./lineage_details.js";

const MOST_RUNS = 12;
const ICON_OF_A_KIND = new Map([
  ["dataset", "data"],
  ["directory", "folder"],
]);

export function lineageView() {
  const load = async () => {
    const { selected, byId } = await catalog();
    const runs = selected.slice(0, MOST_RUNS).map((row) => row.id);
    const graphs = await Promise.all(runs.map((run) => ask("lineage", { run })));
    const known = graphs
      .flatMap((graph) => graph.nodes.map((node) => node.id))
      .filter((id) => byId.has(id));
    return { runs, graphs, known, left: selected.length - runs.length, address: link({}) };
  };
  return live(h("div.lineage"), load, ({ runs, graphs, known, left }) => {
    if (!runs.length)
      return empty("No run is selected", "Tick a run to see what made it, and what came of it.");
    const { nodes, edges } = merged(graphs);
    if (!edges.length) {
      const calls =
        'run.log_dataset("data.csv")\nrun.use_artifact("pretrained.pt")\nrun.log_artifact("model.pt")';
      return empty("No files", "Runs are linked by the files that they use and save.", calls);
    }
    const apart = new Set(runs);
    const isBox = get("box") !== null;
    const whole = folded([...nodes.values()], edges, apart).boxes.find((box) =>
      box.members.some((each) => each.id === get("node")),
    );
    const chosen = whole ? (isBox ? whole.members : [nodes.get(get("node"))]) : [];
    const near = Object.fromEntries(
      ["up", "down"].map((way) => [
        way,
        reached(
          nodes,
          chosen.map((each) => each.id),
          way,
        ),
      ]),
    );
    const only = chosen.length && Object.hasOwn(near, get("walk")) && near[get("walk")];
    const graph = folded(
      [...nodes.values()].filter((node) => !only || only.has(node.id)),
      edges,
      apart,
    );
    return [
      h("section.card.canvas.scroll", { "aria-label": "Graph" }, drawing(graph, chosen, near)),
      details({ nodes, chosen, near, known: new Set(known), left }),
    ];
  });
}

function drawing({ boxes, arrows }, chosen, near) {
  const { slots, routes, width, height } = layOut(
    boxes.map((box) => box.key),
    arrows,
  );
  const keysIn = (ids) =>
    new Set(
      boxes.filter((box) => box.members.some((each) => ids.has(each.id))).map((box) => box.key),
    );
  const sides = [keysIn(near.up), keysIn(near.down)];
  const current = keysIn(new Set(chosen.map((each) => each.id)));
  const emphasis = (...keys) =>
    !chosen.length ? "" : sides.some((side) => keys.every((key) => side.has(key))) ? "near" : "far";
  const paths = arrows.map(({ from, to, note }, at) =>
    svg(
      "path",
      { d: pathAlong(routes[at]), class: `${emphasis(from, to)} ${note ? "dashed" : ""}` },
      note && svg("title", {}, note),
    ),
  );
  const buttons = boxes.map(({ key, members }) => {
    const { x, y } = slots.get(key);
    const [first] = members;
    const [title, note] = captions(members);
    const style = {
      left: `${x - BOX.width / 2}px`,
      top: `${y - BOX.height / 2}px`,
      width: `${BOX.width}px`,
      height: `${BOX.height}px`,
      "--colour": colourOf(first.id) ?? "var(--dim)",
    };
    const isCurrent = current.has(key);
    const onclick = () =>
      set(
        isCurrent
          ? { node: null, box: null, walk: null }
          : { node: first.id, box: members.length > 1 ? "1" : null },
      );
    const classes = `${first.type} ${emphasis(key)} ${members.length > 1 ? "folded" : ""}`;
    return h(
      "button.node",
      { style, class: classes, title, "aria-pressed": String(isCurrent), "data-key": key, onclick },
      icon(first.type === "run" ? "run" : (ICON_OF_A_KIND.get(first.kind) ?? "file")),
      h("span", {}, h("strong", {}, title), h("small", {}, note)),
    );
  });
  const inReadingOrder = [...boxes.keys()].sort((a, b) => {
    const [p, q] = [a, b].map((at) => slots.get(boxes[at].key));
    return p.y - q.y || p.x - q.x;
  });
  return h(
    "div.drawing",
    { style: { "--width": `${width}px`, height: `${height}px` } },
    svg("svg.arrows", { width, height, "aria-hidden": "true" }, paths),
    inReadingOrder.map((at) => buttons[at]),
  );
}

function captions(members) {
  const [first] = members;
  if (members.length === 1) {
    const about =
      first.type === "run"
        ? ["run", first.status]
        : [first.kind, first.step == null ? bytes(first.size_bytes) : `step ${number(first.step)}`];
    return [first.name, about.filter(Boolean).join(" · ")];
  }
  const names = new Set(members.map((each) => each.name));
  const patterns = new Set([...names].map((name) => name.replace(/\d+/g, "*")));
  const title =
    names.size === 1
      ? first.name
      : patterns.size === 1
        ? [...patterns][0]
        : `${first.name} and others`;
  return [title, count(members.length, first.type === "run" ? "run" : first.kind)];
}

/** Straight through each row that it passes, curved between rows, and ending in a head. */
function pathAlong(route) {
  const half = BOX.height / 2;
  const steps = route.slice(1).map(({ x, y }, at) => {
    const from = route[at];
    const middle = (from.y + y) / 2;
    const isLast = at === route.length - 2;
    const curve = `C${from.x} ${middle + 4} ${x} ${middle - 8} ${x} ${y - half - (isLast ? 6 : 0)}`;
    return curve + (isLast ? "v5m-3.5 -4.5l3.5 4.5l3.5 -4.5" : `v${BOX.height}`);
  });
  return `M${route[0].x} ${route[0].y + half}${steps.join("")}`;
}
