// Follows a live store: polls for what has changed, and has those parts read again.

import { catalog } from "./catalog.js";
import { updateAll } from "./live.js";
import { tickedTest } from "./scene.js";
import { forget, requestAfresh } from "./source.js";
import { get } from "./state.js";

const MIN_WAIT_MS = 1000;
const WAIT_FOR_EACH_BUSY_MS = 3; // so that a large store costs at most a quarter of a core
const MAX_WATCHED = 100;
const DIAGNOSE_EVERY_MS = 5000; // A frozen rank changes no file.
const OF_THE_TABLE = ["runs", "figures", "filter_runs", "groups", "errors", "trace"];

/** @param {(isUp: boolean) => void} onConnection */
export async function follow(onConnection) {
  /** @type {Map<string, string>} */
  const stamps = new Map();
  let isLost = false;
  let diagnosedMs = performance.now();
  for (let busyMs = 0; ;) {
    await new Promise((wake) =>
      setTimeout(wake, Math.max(MIN_WAIT_MS, busyMs * WAIT_FOR_EACH_BUSY_MS)),
    );
    if (document.hidden) continue;
    const start = performance.now();
    try {
      const isDue = start - diagnosedMs > DIAGNOSE_EVERY_MS && (await forgetFindings());
      if (isDue) diagnosedMs = start;
      if ((await forgetChanged(stamps)) || isDue || isLost) await updateAll(true);
      isLost = false;
    } catch {
      isLost = true;
    }
    onConnection(!isLost);
    busyMs = performance.now() - start;
  }
}

async function forgetFindings() {
  const run = get("view") === "overview" ? get("run") : null;
  if ((await catalog()).byId.get(run ?? "")?.status !== "running") return false;
  forget((endpoint, asked) => endpoint === "findings" && asked.run === run && !asked.however_long);
  return true;
}

/**
 * Forgets the responses that are out of date, and says whether there were any.
 * @param {Map<string, string>} stamps
 */
async function forgetChanged(stamps) {
  const { rows, byId, stamp } = await catalog();
  const running = rows.filter((row) => row.status === "running");
  const ids = [get("run") ?? "", ...[...running.filter(tickedTest()), ...running].map((r) => r.id)];
  const runs = [...new Set(ids)].filter((id) => byId.has(id)).slice(0, MAX_WATCHED);
  const current = await requestAfresh("pulse", { runs });
  /** @param {string} id */
  const isNew = (id) =>
    stamps.has(id) ? stamps.get(id) !== current.runs[id] : byId.get(id)?.status === "running";
  const changed = new Set(runs.filter(isNew));
  for (const id of runs) stamps.set(id, current.runs[id]);
  if (current.store === stamp && !changed.size) return false;

  forget((endpoint, { run, other, others = [], runs: members = [], however_long: isCostly }) => {
    if (isCostly) return false;
    // A run may have been resumed and ended again between two polls, so any may have changed.
    if (current.store !== stamp || OF_THE_TABLE.includes(endpoint)) return true;
    return [run, other, ...(others ?? []), ...members].some((id) => changed.has(id));
  });
  return true;
}
