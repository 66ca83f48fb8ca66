// The history that a run inherits through the checkpoint that it started from.

import { parsed, smoothed } from "./curves.js";
import { number } from "./format.js";
import { request } from "./source.js";
import { rule, variant } from "./traces.js";

// As `variant` numbers them: paler than the run's own line, and dashed in turn in three ways.
const STYLES = [5, 6, 7];

/**
 * @typedef {{x: number[], y: (number | string)[], count: number}} Line
 * @typedef {{parent: string, parent_name: string, step: number}} Fork
 * @typedef {{fork: Fork, shift: number, x: number, line: Line}} Part
 * @typedef {{parts: Part[], wholeParts: Part[], problem: string}} Inherited
 * @typedef {{label: string, colour: string, inherited: Inherited | null}} Run
 * @typedef {{span: number[] | null, smoothing: number, inherit: boolean}} Options
 */

/**
 * @param {string} run
 * @param {(string | null)[]} metric
 * @param {Options} options
 * @returns {Promise<Inherited | null>}
 */
export async function inheritedBy(run, metric, { span, smoothing, inherit }) {
  if (!inherit || !(await request("fork", { run }))) return null;
  const data = await request("inherited", { run, metric, span });
  const whole = smoothing ? await request("inherited", { run, metric }) : data;
  return { ...data, wholeParts: whole.parts };
}

/**
 * A curve for each ancestor that has the metric, in the colour of the run that inherits it.
 * @param {Run} run
 * @param {Options} options
 */
export function inheritedCurves({ label, colour, inherited }, { span, smoothing }) {
  if (!inherited) return [];
  const curves = inherited.parts.map(({ fork, line }, index) => ({
    ...variant(colour, STYLES[index % STYLES.length]),
    line: parsed(line, span),
    smooth: smoothing ? smoothed(line, inherited.wholeParts[index].line, smoothing, span) : null,
    label: `${fork.parent_name}, before ${label}`,
  }));
  return curves.filter(({ line }) => line.x.length);
}

/**
 * @param {Run} run
 * @param {(mark: {x: number}) => boolean} isInside
 */
export function forkRules({ colour, inherited }, isInside) {
  const parts = inherited?.parts.filter(isInside) ?? [];
  // Only the latest has room for its step.
  return parts.map(({ x, fork }, index) =>
    rule(x, colour, index ? " fork" : ` fork at ${number(fork.step)}`),
  );
}

/** @param {Run[]} runs */
export function inheritedNotes(runs) {
  const isShifted = runs.some((run) => run.inherited?.parts.some((part) => part.shift));
  const problems = new Set(runs.map((run) => run.inherited?.problem));
  return [isShifted && "where steps begin again, inherited ones are moved back", ...problems];
}
