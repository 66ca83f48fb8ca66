// Follows a live store: asks now and then what has changed, and has those parts read again.

import { catalog } from "./catalog.js";
import { updateAll } from "./live.js";
import { askAfresh, forget } from "./source.js";
import { get } from "./state.js";

const LEAST_WAIT_MS = 1000;
const WAIT_FOR_EACH_BUSY_MS = 3; // so that a large store costs at most a quarter of a core
const MOST_WATCHED = 100;

export async function follow(onConnection) {
  const stamps = new Map();
  let isLost = false;
  for (let busyMs = 0; ;) {
    await new Promise((wake) =>
      setTimeout(wake, Math.max(LEAST_WAIT_MS, busyMs * WAIT_FOR_EACH_BUSY_MS)),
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

/** Whether anything had changed. */
async function forgetChanged(stamps) {
  const { rows, byId, selected, stamp } = await catalog();
  const isRunning = (id) => byId.get(id).status === "running";
  const ids = [get("run"), ...[...selected, ...rows].map((row) => row.id).filter(isRunning)];
  const runs = [...new Set(ids)].filter((id) => byId.has(id)).slice(0, MOST_WATCHED);
  const pulse = await askAfresh("pulse", { runs });
  const isNew = (id) => (stamps.has(id) ? stamps.get(id) !== pulse.runs[id] : isRunning(id));
  const changed = new Set(runs.filter(isNew));
  for (const id of runs) stamps.set(id, pulse.runs[id]);
  if (pulse.store === stamp && !changed.size) return false;

  // A run may have been resumed and ended again between two pulses, so any may have changed.
  forget(
    (question, { run, other }) =>
      pulse.store !== stamp || question === "runs" || changed.has(run) || changed.has(other),
  );
  return true;
}
