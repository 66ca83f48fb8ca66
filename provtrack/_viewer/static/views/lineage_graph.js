// Draws a graph of runs and files, which Python has folded and laid out.
//
// A report cannot hold a layout for every choice of runs. So the page draws part of a larger
// layout: it hides boxes, and closes the gaps.

import { h, icon, svg } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { abbreviator } from "../names.js";

const MARGIN_PX = 24;
const MAX_GAP_PX = { x: 20, y: 32 };
const ICONS_BY_KIND = new Map([
  ["dataset", "data"],
  ["directory", "folder"],
]);

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {Point & {id: string, title: string, members: LineageNode[]}} Box
 * @typedef {object} Look
 * @property {Set<string>} chosen
 * @property {Set<string>[] | null} sides What lies upstream and downstream of the chosen node.
 * @property {(node: LineageNode) => string} colourOf
 * @property {(box: Box, isChosen: boolean) => void} onClick
 */

/**
 * Returns the boxes and arrows that stand for any of the `shown` nodes, moved together.
 * @param {Diagram} diagram
 * @param {Map<string, LineageNode>} shown
 */
function visiblePart(diagram, shown) {
  const boxes = diagram.boxes
    .map((box) => ({ ...box, members: box.members.flatMap((id) => shown.get(id) ?? []) }))
    .filter((box) => box.members.length);
  const boxOf = new Map(boxes.flatMap((box) => box.members.map((node) => [node.id, box])));
  const byId = new Map(boxes.map((box) => [box.id, box]));
  const links = new Set(
    diagram.edges.map(({ from, to }) => `${boxOf.get(from)?.id}\n${boxOf.get(to)?.id}`),
  );
  const arrows = diagram.arrows.flatMap(({ source, result, note, via }) => {
    const [from, to] = [byId.get(source), byId.get(result)];
    if (!from || !to || !links.has(`${source}\n${result}`)) return [];
    return { note, from, to, route: [from, ...via.map(([x, y]) => ({ x, y })), to] };
  });
  const points = [...new Set([...boxes, ...arrows.flatMap((arrow) => arrow.route)])];
  const width = closeGaps(points, "x", diagram.box_size.width);
  const height = closeGaps(points, "y", diagram.box_size.height);
  return { boxes, arrows, width, height };
}

/**
 * Moves the points along one axis until no wide gap is left, and returns the whole length.
 * @type {(points: Point[], axis: "x" | "y", boxLength: number) => number}
 */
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

/** @type {(diagram: Diagram, shown: Map<string, LineageNode>, look: Look) => HTMLElement} */
export function drawing(diagram, shown, { chosen, sides, colourOf, onClick }) {
  const { boxes, arrows, width, height } = visiblePart(diagram, shown);
  const size = diagram.box_size;
  /** @type {(box: Box, ids: Set<string>) => boolean} */
  const has = (box, ids) => box.members.some(({ id }) => ids.has(id));
  /** @param {Box[]} ends */
  const emphasis = (...ends) => {
    if (!sides) return "";
    return sides.some((side) => ends.every((box) => has(box, side))) ? "near" : "far";
  };
  const paths = arrows.map(({ from, to, route, note }) => {
    const classes = `${emphasis(from, to)} ${note ? "dashed" : ""}`;
    return svg(
      "path",
      { d: pathAlong(route, size.height), class: classes },
      note && svg("title", {}, note),
    );
  });
  /** @param {Box} box */
  const titleOf = (box) => (box.members.length > 1 ? box.title : box.members[0].name);
  const [shortRun, shortFile] = ["run", "file"].map((type) =>
    abbreviator(boxes.filter((box) => box.members[0].type === type).map(titleOf), 32),
  );
  /** @param {Box} box */
  const button = (box) => {
    const { id, members, x, y } = box;
    const [first] = members;
    const style = {
      left: `${x - size.width / 2}px`,
      top: `${y - size.height / 2}px`,
      width: `${size.width}px`,
      height: `${size.height}px`,
      "--colour": colourOf(first),
    };
    const short = first.type === "run" ? shortRun : shortFile;
    const hasGaps = members.some((node) => node.gaps.length);
    const classes = `${first.type} ${emphasis(box)} ${members.length > 1 ? "folded" : ""}`;
    const onclick = () => onClick(box, has(box, chosen));
    return h(
      "button.node",
      {
        style,
        class: classes,
        title: titleOf(box),
        "aria-pressed": String(has(box, chosen)),
        "data-key": id,
        onclick,
      },
      icon(first.type === "run" ? "run" : (ICONS_BY_KIND.get(first.kind ?? "") ?? "file")),
      h("span", {}, h("strong", {}, short(titleOf(box))), h("small", {}, subtitle(members))),
      hasGaps && h("i.tag.warn", {}, "gap"),
    );
  };
  return h(
    "div.drawing",
    { style: { "--width": `${width}px`, height: `${height}px` } },
    svg("svg.arrows", { width, height, "aria-hidden": "true" }, paths),
    boxes.toSorted((a, b) => a.y - b.y || a.x - b.x).map(button),
  );
}

/** @param {LineageNode[]} members */
function subtitle(members) {
  const [{ type, kind = "file", status, step, size_bytes: size }] = members;
  if (members.length > 1) return count(members.length, type === "run" ? "run" : kind);
  if (type === "run") return `run · ${status}`;
  return [kind, step == null ? bytes(size) : `step ${number(step)}`].filter(Boolean).join(" · ");
}

/**
 * Returns a path that is straight through each row, curves between rows, and ends in a head.
 * @type {(route: Point[], boxHeight: number) => string}
 */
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
