// What lies upstream and downstream of one run or file, as `provtrack why` and `impact` find it.

import { catalog } from "../catalog.js";
import { holds, request } from "../source.js";

/** @typedef {Pick<LineageNode, "id" | "type" | "name" | "sha256" | "path">} Target */

/** @type {Direction[]} */
export const DIRECTIONS = ["why", "impact"];

/**
 * Gives null for a file that has neither a digest nor a place, or if a report lacks the answer.
 * @type {(target: Target, direction: Direction) => Promise<Trace | null>}
 */
export async function traceOf({ id, type, sha256, path }, direction) {
  const asked = type === "run" ? { direction, run: id } : { direction, sha256, path };
  const isKnown = type === "run" || sha256 || path;
  return isKnown && holds("trace", asked) ? request("trace", asked) : null;
}

/** @param {Target} target */
export function whyNoTrace({ type, sha256, path }) {
  if (type === "run" || sha256 || path)
    return "The report had no room for this. `provtrack ui` has it.";
  return "It has neither a digest nor a place, so it cannot be matched with other runs' files.";
}

/**
 * The nodes by their ids, in which a run that nobody named has its label.
 * @type {(nodes: LineageNode[]) => Promise<Map<string, LineageNode>>}
 */
export async function labelled(nodes) {
  const { byId } = await catalog();
  /** @param {LineageNode} node */
  const nameOf = (node) => (node.type === "run" && byId.get(node.id)?.label) || node.name;
  return new Map(nodes.map((node) => [node.id, { ...node, name: nameOf(node) }]));
}
