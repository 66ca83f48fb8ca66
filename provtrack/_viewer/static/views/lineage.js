// @ts-nocheck
// Draws the graph of runs and files around the selected runs. Python folds it and lays it out.
//
// A report has no server, and cannot hold a layout for every choice of runs and every "Only
// upstream". So the page draws part of a larger layout: it hides boxes, and closes the gaps.

import { catalog } from "../catalog.js";
import { colourOf } from "../colours.js";
import { h, icon, svg } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { live } from "../live.js";
import { isReport, request } from "../source.js";
import { get, link, set } from "../state.js";
import { empty } from "../widgets.js";
import { details } from "./lineage_details.js";

const MAX_RUNS = 12;
const MARGIN_PX = 24;
const MAX_GAP_PX = { x: 20, y: 32 };
const ICONS_BY_KIND = new Map([
  ["dataset", "data"],
  ["directory", "folder"],
]);

export function lineageView() {
  return live(h("div.lineage"), load, ({ runs, diagram, known, leftOut }) => {
    if (!runs.length)
      return empty("No run is selected", "Tick a run to see what made it, and what came of it.");
    const nodes = nodesOf(diagram, runs);
    if (![...nodes.values()].some((node) => node.up.length)) {
      const calls =
        'run.log_dataset("data.csv")\nrun.use_artifact("pretrained.pt")\nrun.log_artifact("model.pt")';
      return empty("No files", "Runs are linked by the files that they use and save.", calls);
    }
    const chosen = chosenNodes(diagram, nodes);
    const near = { up: reachable(nodes, chosen, "up"), down: reachable(nodes, chosen, "down") };
    const isWalk = chosen.length > 0 && Object.hasOwn(near, get("walk"));
    const shown = new Map([...nodes].filter(([id]) => !isWalk || near[get("walk")].has(id)));
    const picture = drawing(visiblePart(diagram, shown), chosen, near);
    return [
      h("section.card.canvas.scroll", { "aria-label": "Graph" }, picture),
      details({ nodes, chosen, near, known: new Set(known), leftOut }),
    ];
  });
}

async function load() {
  const { selected, byId } = await catalog();
  const runs = selected.slice(0, MAX_RUNS).map((row) => row.id);
  if (!runs.length) return { runs };
  const [run, ...others] = runs;
  const isMerged = isReport && others.length > 0;
  const diagram = await (isMerged
    ? request("merged_lineage")
    : request("lineage", { run, others: others.length ? others : null }));
  if (!runs.every((id) => Object.hasOwn(diagram.reached, id)))
    throw new Error("This is not in the report. `provtrack ui` has it.");
  const known = diagram.nodes.map((node) => node.id).filter((id) => byId.has(id));
  // The address is part of the result, so that a click on a box draws the graph again.
  return { runs, diagram, known, leftOut: selected.length - runs.length, address: link({}) };
}

/** Returns the nodes that these runs reach, by id, each with its neighbours `up` and `down`. */
function nodesOf(diagram, runs) {
  const ids = new Set(runs.flatMap((run) => diagram.reached[run]));
  const reached = diagram.nodes.filter((node) => ids.has(node.id));
  const nodes = new Map(reached.map((node) => [node.id, { ...node, up: [], down: [] }]));
  for (const { from, to } of diagram.edges) {
    if (!ids.has(from) || !ids.has(to)) continue;
    nodes.get(from).down.push(to);
    nodes.get(to).up.push(from);
  }
  return nodes;
}

/** Returns the node that the address names, or all the nodes of its box. */
function chosenNodes(diagram, nodes) {
  const id = get("node");
  if (!nodes.has(id)) return [];
  if (get("box") === null) return [nodes.get(id)];
  const { members } = diagram.boxes.find((box) => box.members.includes(id));
  return members.flatMap((member) => nodes.get(member) ?? []);
}

/** Returns the ids of `starts`, and of all that lies "up" or "down" from them. */
function reachable(nodes, starts, direction) {
  const ids = new Set(starts.map((node) => node.id));
  for (const id of ids) for (const next of nodes.get(id)[direction]) ids.add(next);
  return ids;
}

/** Returns the boxes and arrows that stand for any of the `shown` nodes, moved together. */
function visiblePart(diagram, shown) {
  const boxes = diagram.boxes
    .map((box) => ({ ...box, members: box.members.flatMap((id) => shown.get(id) ?? []) }))
    .filter((box) => box.members.length);
  const boxOf = new Map(boxes.flatMap((box) => box.members.map((node) => [node.id, box])));
  const byId = new Map(boxes.map((box) => [box.id, box]));
  const links = new Set(
    diagram.edges.map(({ from, to }) => `${boxOf.get(from)?.id}\n${boxOf.get(to)?.id}`),
  );
  const arrows = diagram.arrows
    .filter(({ source, result }) => links.has(`${source}\n${result}`))
    .map(({ source, result, note, via }) => ({
      note,
      route: [byId.get(source), ...via.map(([x, y]) => ({ x, y })), byId.get(result)],
    }));
  const points = [...new Set([...boxes, ...arrows.flatMap((arrow) => arrow.route)])];
  const size = diagram.box_size;
  const width = closeGaps(points, "x", size.width);
  const height = closeGaps(points, "y", size.height);
  return { boxes, arrows, size, width, height };
}

/** Moves the points along one axis until no wide gap is left, and returns the whole length. */
function closeGaps(points, axis, boxLength) {
  const margin = MARGIN_PX + boxLength / 2;
  let position = margin;
  let previous;
  for (const point of points.toSorted((a, b) => a[axis] - b[axis])) {
    position += Math.min(point[axis] - (previous ?? point[axis]), boxLength + MAX_GAP_PX[axis]);
    previous = point[axis];
    point[axis] = position;
  }
  return position + margin;
}

function drawing({ boxes, arrows, size, width, height }, chosen, near) {
  const boxesOf = (ids) => new Set(boxes.filter((box) => box.members.some(({ id }) => ids.has(id))));
  const sides = [boxesOf(near.up), boxesOf(near.down)];
  const pressed = boxesOf(new Set(chosen.map((node) => node.id)));
  const emphasis = (...ends) => {
    if (!chosen.length) return "";
    return sides.some((side) => ends.every((box) => side.has(box))) ? "near" : "far";
  };
  const paths = arrows.map(({ route, note }) => {
    const classes = `${emphasis(route[0], route.at(-1))} ${note ? "dashed" : ""}`;
    const d = pathAlong(route, size.height);
    return svg("path", { d, class: classes }, note && svg("title", {}, note));
  });
  const inReadingOrder = boxes.toSorted((a, b) => a.y - b.y || a.x - b.x);
  return h(
    "div.drawing",
    { style: { "--width": `${width}px`, height: `${height}px` } },
    svg("svg.arrows", { width, height, "aria-hidden": "true" }, paths),
    inReadingOrder.map((box) => button(box, size, emphasis(box), pressed.has(box))),
  );
}

function button({ id, title: stackTitle, members, x, y }, size, emphasis, isPressed) {
  const [first] = members;
  const isStack = members.length > 1;
  const title = isStack ? stackTitle : first.name;
  const style = {
    left: `${x - size.width / 2}px`,
    top: `${y - size.height / 2}px`,
    width: `${size.width}px`,
    height: `${size.height}px`,
    "--colour": colourOf(first.id) ?? "var(--dim)",
  };
  const choice = { node: first.id, box: isStack ? "1" : null };
  const onclick = () => set(isPressed ? { node: null, box: null, walk: null } : choice);
  const classes = `${first.type} ${emphasis} ${isStack ? "folded" : ""}`;
  return h(
    "button.node",
    { style, class: classes, title, "aria-pressed": String(isPressed), "data-key": id, onclick },
    icon(first.type === "run" ? "run" : (ICONS_BY_KIND.get(first.kind) ?? "file")),
    h("span", {}, h("strong", {}, title), h("small", {}, subtitle(members))),
  );
}

function subtitle(members) {
  const [{ type, kind, status, step, size_bytes: size }] = members;
  if (members.length > 1) return count(members.length, type === "run" ? "run" : kind);
  if (type === "run") return `run · ${status}`;
  return [kind, step === null ? bytes(size) : `step ${number(step)}`].filter(Boolean).join(" · ");
}

/** Returns a path that is straight through each row, curves between rows, and ends in a head. */
function pathAlong(route, boxHeight) {
  const half = boxHeight / 2;
  const steps = route.slice(1).map(({ x, y }, at) => {
    const from = route[at];
    const middle = (from.y + y) / 2;
    const isLast = at === route.length - 2;
    const curve = `C${from.x} ${middle + 4} ${x} ${middle - 8} ${x} ${y - half - (isLast ? 6 : 0)}`;
    return curve + (isLast ? "v5m-3.5 -4.5l3.5 4.5l3.5 -4.5" : `v${boxHeight}`);
  });
  return `M${route[0].x} ${route[0].y + half}${steps.join("")}`;
}
