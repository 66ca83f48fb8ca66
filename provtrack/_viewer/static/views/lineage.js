// The runs and files around the ticked runs, or all that lies upstream or downstream of one of them.

import { colourOf } from "../colours.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { scene } from "../scene.js";
import { holds, isReport, request } from "../source.js";
import { get, getJson, isRecord, push } from "../state.js";
import { empty } from "../widgets.js";
import { details } from "./lineage_details.js";
import { drawing } from "./lineage_graph.js";
import { DIRECTIONS, labelled, traceOf } from "./lineage_traces.js";

const MAX_RUNS = 12;

/** @param {any} node */
const isNode = (node) =>
  isRecord(node) && typeof node.id === "string" && typeof node.name === "string";

/** The walk that the link names: from a node, which may be in no other picture, in a direction. */
async function walked() {
  /** @type {LineageNode | null} */
  const from = getJson("from", isNode);
  const direction = DIRECTIONS.find((each) => each === get("walk"));
  const diagram = from && direction && (await traceOf(from, direction));
  if (!diagram) return null;
  // The walk knows a file only by its bytes, and the link has the name that was clicked.
  const nodes = diagram.nodes.map((node) =>
    node.id === diagram.root && from.type !== "run"
      ? { ...from, id: node.id, gaps: node.gaps }
      : node,
  );
  return { diagram, nodes, leftOut: 0, root: diagram.root };
}

async function aroundTicked() {
  const { ticked } = await scene();
  const merged = isReport && holds("merged_lineage") ? await request("merged_lineage") : null;
  const isHeld = (/** @type {string} */ run) =>
    merged ? Object.hasOwn(merged.reached, run) : holds("lineage", { run });
  const runs = ticked
    .map((row) => row.id)
    .filter(isHeld)
    .slice(0, MAX_RUNS);
  if (!ticked.length) return null;
  const [run = ticked[0].id, ...others] = runs;
  const diagram =
    merged && (others.length || !holds("lineage", { run })) && runs.length
      ? merged
      : await request("lineage", { run, others: others.length ? others : null });
  const reached = new Set(runs.flatMap((id) => diagram.reached[id]));
  const nodes = diagram.nodes.filter((node) => reached.has(node.id));
  return { diagram, nodes, leftOut: ticked.length - runs.length, root: null };
}

export function lineageView() {
  /** @type {string | undefined} */
  let centredOn;
  return live(h("div.lineage"), async (element) => {
    const found = (await walked()) ?? (await aroundTicked());
    if (!found)
      return empty("No run is ticked", "Tick a run to see what made it, and what came of it.");
    const { diagram, leftOut, root } = found;
    const nodes = await labelled(found.nodes);
    if (
      !root &&
      !diagram.edges.some(({ from, to }) => nodes.has(from) && nodes.has(to)) &&
      !leftOut
    ) {
      const calls =
        'run.log_dataset("data.csv")\nrun.use_artifact("pretrained.pt")\nrun.log_artifact("model.pt")';
      if (!found.nodes.some((node) => node.gaps.length)) {
        return empty("No files", "Runs are linked by the files that they use and save.", calls);
      }
    }
    const node = nodes.get(get("node") ?? root ?? "");
    const stack =
      node && get("box") !== null && diagram.boxes.find((box) => box.members.includes(node.id));
    const chosen = stack ? stack.members.flatMap((id) => nodes.get(id) ?? []) : node ? [node] : [];
    const traces =
      chosen.length === 1
        ? await Promise.all(DIRECTIONS.map((way) => traceOf(chosen[0], way)))
        : [];
    const known = traces.filter((trace) => trace !== null);
    const { byId } = (await scene()).table;
    const picture = drawing(diagram, nodes, {
      chosen: new Set(chosen.map(({ id }) => id)),
      sides:
        known.length === 2
          ? known.map((trace) => new Set([chosen[0].id, ...trace.nodes.map(({ id }) => id)]))
          : null,
      colourOf({ id }) {
        const row = byId.get(id);
        return row ? colourOf(row) : "var(--dim)";
      },
      onClick: ({ members }, isChosen) =>
        push(
          isChosen
            ? { node: null, box: null }
            : { node: members[0].id, box: members.length > 1 ? 1 : null },
        ),
    });
    const panel = await details({ nodes, chosen, traces, leftOut, root });
    return (draw) => {
      draw([h("section.card.canvas.scroll", { "aria-label": "Graph" }, picture), panel]);
      // A wide graph opens at its chosen box or its first, and then stays where the reader puts it.
      const box =
        element.querySelector(".node[aria-pressed=true]") ?? element.querySelector(".node");
      const place = `${root} ${get("node")}`;
      const inline = centredOn?.startsWith(`${root} `) ? "nearest" : "center";
      const isChosen = centredOn !== place && (chosen.length > 0 || inline === "center");
      if (isChosen) box?.scrollIntoView({ block: "nearest", inline });
      centredOn = place;
    };
  });
}
