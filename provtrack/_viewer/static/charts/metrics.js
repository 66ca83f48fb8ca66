// Which metrics the runs have, and which of them a name or a pattern means.

import { byName, metricName } from "../format.js";
import { perUpdate } from "../live.js";
import { drawnOwners } from "../scene.js";
import { holds, perResponse, request, signatureOf } from "../source.js";

const MAX_RUNS_LISTED = 100;
export const MAX_METRICS_OF_A_CHART = 16;

/** @type {Api["metric_names"]} */
const NONE = { others: [], families: [], best: [] };

/** @param {string} run */
export const namesOf = async (run) =>
  holds("metric_names", { run }) ? request("metric_names", { run }) : NONE;

/** @type {(names: Api["metric_names"]) => Map<string | null, Set<string>>} */
const namesByContext = perResponse(({ others, families }) => {
  const byContext = new Map();
  /** @type {(name: string, context: string | null) => void} */
  const add = (name, context) =>
    byContext.set(context, (byContext.get(context) ?? new Set()).add(name));
  for (const [name, context] of others) add(name, context);
  for (const { names, context } of families) for (const name of names) add(name, context);
  return byContext;
});

/** @type {(run: string, metric: Metric) => Promise<boolean>} */
export async function hasMetric(run, [name, context]) {
  return (
    namesByContext(await namesOf(run))
      .get(context)
      ?.has(name) ?? false
  );
}

/**
 * The metrics of some runs: the losses first, and those of layers last, in the model's order.
 * @param {Api["metric_names"][]} ofRuns
 */
export function joined(ofRuns) {
  /** @type {Map<string | null, Set<string>>} */
  const seen = new Map();
  /** @param {Metric} metric */
  const isNew = ([name, context]) => {
    const names = seen.get(context) ?? new Set();
    seen.set(context, names);
    return !names.has(name) && Boolean(names.add(name));
  };
  const others = ofRuns
    .flatMap((names) => names.others)
    .map(([name, context, place]) => ({ metric: /** @type {Metric} */ ([name, context]), place }))
    .sort((a, b) => a.place - b.place)
    .filter(({ metric }) => isNew(metric))
    .sort((a, b) => a.place - b.place || byName(metricName(a.metric), metricName(b.metric)))
    .map(({ metric }) => metric);
  const families = ofRuns.flatMap((names) => names.families);
  const layers = families
    .flatMap(({ names, context }) => names.map((name) => /** @type {Metric} */ ([name, context])))
    .filter(isNew);
  const patterns = [...new Set(families.map((family) => family.pattern))];
  return { others, layers, patterns, all: others.concat(layers) };
}

/** @type {{signature: string, metrics: ReturnType<typeof joined>} | undefined} */
let last;

/** The metrics of the runs that the charts draw. */
export const drawnMetrics = perUpdate(async () => {
  const { owners } = await drawnOwners();
  const each = Math.ceil(MAX_RUNS_LISTED / owners.length);
  const runs = owners.flatMap((owner) => owner.runs.slice(0, each));
  const ofRuns = await Promise.all(runs.map(namesOf));
  const signature = signatureOf(ofRuns);
  if (last?.signature !== signature) last = { signature, metrics: joined(ofRuns) };
  return last.metrics;
});

/**
 * Matches whole names in any case, with `*` for any text. With no `*`, any part of a name.
 * @type {(pattern: string) => (name: string) => boolean}
 */
export function matcher(pattern) {
  const parts = (pattern.includes("*") ? pattern : `*${pattern}*`).toLowerCase().split("*");
  const [first, end] = [parts[0], parts[parts.length - 1]];
  return (name) => {
    const text = name.toLowerCase();
    let at = text.startsWith(first) ? first.length : -1;
    for (const part of parts.slice(1, -1)) {
      const found = at < 0 ? -1 : text.indexOf(part, at);
      at = found < 0 ? -1 : found + part.length;
    }
    return at >= 0 && text.length - end.length >= at && text.endsWith(end);
  };
}

/**
 * Those that the chart names, and those that fit its pattern.
 * @type {(spec: ChartSpec) => Promise<Metric[]>}
 */
export async function metricsOfChart({ metrics = [], pattern }) {
  if (!pattern) return metrics;
  const [fits, named] = [matcher(pattern), new Set(metrics.map(metricName))];
  const isWanted = (/** @type {string} */ name) => fits(name) && !named.has(name);
  return [...metrics, ...(await drawnMetrics()).all.filter((each) => isWanted(metricName(each)))];
}
