// Loads the lines of some metrics for some runs or groups.

import { gapsOf } from "../notices.js";
import { holds, request } from "../source.js";
import { hasMetric } from "./metrics.js";

/**
 * One metric of one run or group. `whole` responses have no zoom, which smoothing needs.
 * @typedef {object} Part
 * @property {Owner} owner
 * @property {Metric} metric
 * @property {SeriesResponse[]} [series] As zoomed, and whole.
 * @property {Api["group"][]} [group] Likewise.
 * @property {Api["inherited"][]} [inherited] Likewise.
 * @property {boolean} [isOfWholeGroup] A report has no mean of just the ticked runs.
 * @property {boolean} [isLeftOut] A report had no room for it.
 */

/** @typedef {{parts: Part[], gaps: [label: string, message: string][], settings: Settings}} Lines */

/** @param {Axis} x */
const asked = (x) => (x === "step" || x === "inherited" ? null : x);

/** @type {(owner: Owner, metric: Metric, x: Axis) => string[] | undefined} */
function runsOfGroup({ runs, whole }, metric, x) {
  return [runs, whole].find((some) => some && holds("group", { runs: some, metric, x: asked(x) }));
}

/**
 * Tells whether a report has every one of these lines on that axis. The server has them all.
 * @type {(metrics: Metric[], owners: Owner[], x: Axis, apart: boolean) => Promise<boolean>}
 */
export async function canDraw(metrics, owners, x, apart) {
  if (holds("series")) return true;
  for (const owner of owners) {
    for (const metric of metrics) {
      const line = { run: owner.id, metric, x: asked(x) };
      if (owner.isGroup) {
        if (runsOfGroup(owner, metric, "step") && !runsOfGroup(owner, metric, x)) return false;
      } else if (holds("series", { ...line, x: null })) {
        if (!holds("series", line)) return false;
        const hasRanks = apart && (await request("series", line)).ranks > 1;
        if (hasRanks && !holds("series", { ...line, apart })) return false;
      }
    }
  }
  return true;
}

/** @type {(metrics: Metric[], owners: Owner[], settings: Settings, inFull?: boolean) => Promise<Lines>} */
export async function loadLines(metrics, owners, settings, inFull = false) {
  const runs = owners.flatMap((owner) => owner.runs);
  const loading = owners.flatMap((owner) =>
    metrics.map((each) => loadPart(owner, each, settings, inFull)),
  );
  const [all, gapsOfRuns] = await Promise.all([Promise.all(loading), gapsOf(runs, "metrics")]);
  const parts = all.filter((part) => part !== null);
  const byRun = new Map(runs.map((run, index) => [run, gapsOfRuns[index]]));
  const gaps = [...new Set(parts.map((part) => part.owner))].flatMap(({ label, runs: own }) =>
    own
      .flatMap((run) => byRun.get(run) ?? [])
      .map((gap) => /** @type {[string, string]} */ ([label, gap.message])),
  );
  return { parts, gaps, settings };
}

/** @type {(owner: Owner, metric: Metric, settings: Settings, inFull: boolean) => Promise<Part | null>} */
async function loadPart(owner, metric, { x, span, smooth, apart }, inFull) {
  const spans = smooth && span ? [span, null] : [span];
  if (owner.isGroup) {
    const runs = runsOfGroup(owner, metric, x);
    if (!runs) return { owner, metric, isLeftOut: true };
    const group = await Promise.all(
      spans.map((each) => request("group", { runs, metric, x: asked(x), span: each })),
    );
    const isOfWholeGroup = runs.length > owner.runs.length;
    return group[0].lines ? { owner, metric, group, isOfWholeGroup } : null;
  }
  const run = owner.id;
  const line = { run, metric, x: asked(x) };
  if (!holds("metric_names", { run })) return { owner, metric, isLeftOut: true };
  if (!(await hasMetric(run, metric))) return null;
  if (!holds("series", line)) return { owner, metric, isLeftOut: true };
  const hasRanks = apart && (await request("series", { ...line, span })).ranks > 1;
  const form = {
    apart: (hasRanks && holds("series", { ...line, apart })) || null,
    in_full: inFull || null,
  };
  const series = await Promise.all(
    spans.map((each) => request("series", { ...line, ...form, span: each })),
  );
  if (x !== "inherited" || !(await request("fork", { run }))) return { owner, metric, series };
  const inherited = await Promise.all(
    spans.map((each) => request("inherited", { run, metric, span: each })),
  );
  return { owner, metric, series, inherited };
}
