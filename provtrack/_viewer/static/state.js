// @ts-nocheck
// What is being looked at. It lives in the URL's fragment, so a link shows the same.

const read = () => new URLSearchParams(location.hash.slice(1));
const listeners = [];
let current = read();

export function get(name, otherwise = null) {
  return current.get(name) ?? otherwise;
}

/** A value that was set as JSON, if `isValid` accepts it. */
export function getJson(name, isValid) {
  try {
    const value = JSON.parse(get(name));
    return isValid(value) ? value : null;
  } catch {
    return null;
  }
}

/** A null removes its name. */
export function link(changes) {
  const next = new URLSearchParams(current);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) next.delete(name);
    else next.set(name, value);
  }
  return `#${next.toString().replaceAll("%2C", ",")}`;
}

/** Changes the address without calling the listeners. */
export function setSilently(changes) {
  const fragment = link(changes);
  current = new URLSearchParams(fragment.slice(1));
  try {
    history.replaceState(null, "", fragment);
  } catch {
    // A notebook's frame has no address, and Safari limits how often one may change.
  }
}

/** Changes the address for a control of the present view, which stays in place. */
export function set(changes) {
  setSilently(changes);
  for (const listener of listeners) listener(false);
}

export function onChange(listener) {
  listeners.push(listener);
}

addEventListener("hashchange", () => {
  current = read();
  for (const listener of listeners) listener(true);
});
