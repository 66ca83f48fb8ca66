// What is being looked at. It lives in the URL's fragment, so a link shows the same.

/** These names last from view to view. Any other belongs to one view of one run. */
const WORKSPACE = [
  ...["filter", "ranges", "runs", "hide", "colours", "group", "group2", "folded"], // which runs
  ...["sort", "columns", "axes", "scatter_x", "scatter_y"], // the table and the sweep
  ...["charts", "metric", "x", "ranks", "smooth", "log", "zoom", "most"], // the charts
  "run",
];

/** @typedef {Record<string, string | number | null | undefined>} Changes A null removes its name. */

const read = () => new URLSearchParams(location.hash.slice(1));
/** @type {(() => void)[]} */
const listeners = [];
let current = read();

/** @param {string} name */
export function get(name) {
  return current.get(name);
}

/**
 * A value that was set as JSON, if `isValid` accepts it.
 * @type {(name: string, isValid: (value: any) => boolean) => any}
 */
export function getJson(name, isValid) {
  try {
    const value = JSON.parse(get(name) ?? "");
    return isValid(value) ? value : null;
  } catch {
    return null;
  }
}

/** The names whose JSON is broken, as it is in a link that was cut short. */
export function unreadable() {
  return ["ranges", "colours", "columns", "axes", "zoom", "charts"].filter(
    (name) => get(name) !== null && getJson(name, () => true) === null,
  );
}

/** @type {(name: string) => number | null} */
export const getInteger = (name) => getJson(name, Number.isSafeInteger);

/** @param {unknown} value */
export const isRecord = (value) => value instanceof Object && !Array.isArray(value);

/**
 * JSON for the link, or null for a list or record with nothing in it.
 * @param {object | null} value
 */
export const asJson = (value) =>
  value && Object.keys(value).length ? JSON.stringify(value) : null;

/** @param {Changes} changes */
export function link(changes, base = current) {
  const next = new URLSearchParams(base);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) next.delete(name);
    else next.set(name, String(value));
  }
  // The charts come last, so that a link that is cut short still chooses the same runs.
  const charts = next.get("charts");
  next.delete("charts");
  if (charts !== null) next.set("charts", charts);
  return `#${next.toString().replaceAll("%2C", ",")}`;
}

/**
 * A link to another view or run. A search or a step does not follow the reader there.
 * @type {(view: string, changes?: Changes) => string}
 */
export function linkTo(view, changes = {}) {
  const kept = [...current].filter(([name]) => WORKSPACE.includes(name));
  return link(changes, new URLSearchParams([["view", view], ...kept]));
}

/** @type {(fragment: string, isStep: boolean) => void} */
function go(fragment, isStep) {
  current = new URLSearchParams(fragment.slice(1));
  try {
    history[isStep ? "pushState" : "replaceState"](null, "", fragment);
  } catch {
    // A notebook's frame has no address, and Safari limits how often one may change.
  }
}

/**
 * Changes the address without calling the listeners.
 * @param {Changes} changes
 */
export function setSilently(changes) {
  go(link(changes), false);
}

/** @param {Changes} changes */
export function set(changes) {
  setSilently(changes);
  for (const listener of listeners) listener();
}

/**
 * Makes a change that the browser's Back undoes.
 * @param {Changes} changes
 */
export function push(changes) {
  go(link(changes), link(changes) !== link({}));
  for (const listener of listeners) listener();
}

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

addEventListener("hashchange", () => {
  current = read();
  for (const listener of listeners) listener();
});
