// Parts of the page that keep themselves up to date, with the URL and with the store.

import { h, nodes } from "./dom.js";

const updates = new WeakMap();

/**
 * Fills `element` with `draw(await load())`, and again whenever the result of `load` changes.
 * If `draw` returns nothing, or a promise, it updates the element itself. Focus and scrolling survive.
 */
export function live(element, load, draw) {
  let shown;
  let drawing;
  let turn = 0;
  async function refresh() {
    const mine = ++turn;
    element.setAttribute("aria-busy", "true");
    try {
      const found = await load();
      const text = JSON.stringify(found) ?? "";
      if (mine !== turn) return;
      if (text !== shown) {
        shown = text;
        drawing = draw(found);
        if (drawing !== undefined && !(drawing instanceof Promise)) replace(element, drawing);
      }
      await drawing;
    } catch (error) {
      if (mine !== turn) return;
      if (error.name !== "Error") console.error(error); // a bug, and no refusal
      shown = undefined;
      replace(element, h("p.problem", { role: "alert" }, prose(error.message)));
    } finally {
      if (mine === turn) element.removeAttribute("aria-busy");
    }
  }
  element.dataset.live = "";
  element.setAttribute("aria-busy", "true");
  updates.set(element, refresh);
  queueMicrotask(refresh);
  return element;
}

export function update(element) {
  return updates.get(element)();
}

export function updateAll() {
  return Promise.all([...document.querySelectorAll("[data-live]")].map(update));
}

/** Text in which `this` is code. */
export function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));
}

function replace(element, children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrollers = () => [...element.querySelectorAll(".scroll")];
  const places = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
  element.replaceChildren(...nodes(children));
  scrollers().forEach((each, at) => places[at] && each.scrollTo(...places[at]));
  if (key) {
    const same = [...element.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
    same?.focus({ preventScroll: true });
  }
}
