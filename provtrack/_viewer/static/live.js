// @ts-nocheck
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
  let latestUpdate = 0;
  async function refresh() {
    const thisUpdate = ++latestUpdate;
    element.setAttribute("aria-busy", "true");
    try {
      const data = await load();
      const text = JSON.stringify(data) ?? "";
      if (thisUpdate !== latestUpdate) return;
      if (text !== shown) {
        shown = text;
        drawing = draw(data);
        if (drawing !== undefined && !(drawing instanceof Promise)) replace(element, drawing);
      }
      await drawing;
    } catch (error) {
      if (thisUpdate !== latestUpdate) return;
      if (error.name !== "Error") console.error(error); // It is a bug, and not a bad request.
      shown = undefined;
      replace(element, h("p.problem", { role: "alert" }, withCode(error.message)));
    } finally {
      if (thisUpdate === latestUpdate) element.removeAttribute("aria-busy");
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

/** Turns the parts of a text that are in backticks into code. */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

function replace(element, children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrollers = () => [...element.querySelectorAll(".scroll")];
  const offsets = scrollers().map((box) => [box.scrollLeft, box.scrollTop]);
  element.replaceChildren(...nodes(children));
  scrollers().forEach((box, index) => {
    if (offsets[index]) box.scrollTo(...offsets[index]);
  });
  if (key) {
    const same = [...element.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
    same?.focus({ preventScroll: true });
  }
}
