// @ts-nocheck
// Follows a live store: polls for what has changed, and has those parts read again.

import { catalog } from "./catalog.js";
import { updateAll } from "./live.js";
import { requestAfresh, forget } from "./source.js";
import { get } from "./state.js";

const MIN_WAIT_MS = 1000;
const WAIT_FOR_EACH_BUSY_MS = 3; // so that a large store costs at most a quarter of a core
const MAX_WATCHED = 100;

export async function follow(onConnection) {
  const stamps = new Map();
  let isLost = false;
  for (let busyMs = 0; ;) {
    await new Promise((wake) =>
      setTimeout(wake, Math.max(MIN_WAIT_MS, busyMs * WAIT_FOR_EACH_BUSY_MS)),
    );
    if (document.hidden) continue;
    const start = performance.now();
    const wasLost = isLost;
    try {
      if ((await forgetChanged(stamps)) || wasLost) await updateAll();
      isLost = false;
    } catch {
      isLost = true;
    }
    onConnection(!isLost);
    busyMs = performance.now() - start;
  }
}

/** Forgets the responses that are out of date, and says whether there were any. */
async function forgetChanged(stamps) {
  const { rows, byId, selected, stamp } = await catalog();
  const isRunning = (id) => byId.get(id).status === "running";
  const ids = [get("run"), ...[...selected, ...rows].map((row) => row.id).filter(isRunning)];
  const runs = [...new Set(ids)].filter((id) => byId.has(id)).slice(0, MAX_WATCHED);
  const current = await requestAfresh("pulse", { runs });
  const isNew = (id) => (stamps.has(id) ? stamps.get(id) !== current.runs[id] : isRunning(id));
  const changed = new Set(runs.filter(isNew));
  for (const id of runs) stamps.set(id, current.runs[id]);
  if (current.store === stamp && !changed.size) return false;

  // A run may have been resumed and ended again between two polls, so any may have changed.
  forget((endpoint, { run, other, others = [], runs: members = [] }) => {
    if (current.store !== stamp || endpoint === "runs") return true;
    return [run, other, ...others, ...members].some((id) => changed.has(id));
  });
  return true;
}
