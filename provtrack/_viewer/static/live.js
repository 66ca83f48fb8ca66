// Parts of the page that keep themselves up to date, with the link and with the store.

import { h } from "./dom.js";
import { patch } from "./patch.js";

/**
 * @typedef {(draw: (children: Child) => void) => void | Promise<void>} Commit
 * @typedef {(element: HTMLElement) => Child | Commit | Promise<Child | Commit>} Render
 */

/** @type {WeakMap<Element, (isBackground: boolean) => Promise<void>>} */
const updates = new WeakMap();
const started = new WeakSet();
let epoch = 0;
let hasSparedText = false;
let released = Promise.resolve();

addEventListener("pointerdown", () => (released = untilReleased()), true);
document.addEventListener("selectionchange", () => {
  if (hasSparedText && getSelection()?.isCollapsed) {
    hasSparedText = false;
    updateAll(true);
  }
});

/** @returns {Promise<void>} */
function untilReleased() {
  const listening = new AbortController();
  return new Promise((done) => {
    const release = () => {
      listening.abort();
      setTimeout(done); // after the click
    };
    const options = { capture: true, signal: listening.signal };
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, options);
    // After a menu, the page may never hear that the button came up.
    addEventListener("pointermove", (event) => event.buttons || release(), options);
  });
}

/**
 * Fills `element` with what `render` gives, at each update. `render` may instead give a function,
 * which draws. Inside another live part, the element stays for as long as its `data-key` does.
 * @type {(element: HTMLElement, render: Render) => HTMLElement}
 */
export function live(element, render) {
  let latest = 0;
  /** @param {boolean} isBackground */
  async function refresh(isBackground) {
    const thisUpdate = ++latest;
    /** @param {Child} children */
    const draw = (children) => {
      patch(element, children, isBackground ? () => (hasSparedText = true) : null);
      for (const inner of element.querySelectorAll("[data-live]")) {
        if (!started.has(inner)) update(inner, isBackground);
      }
    };
    element.setAttribute("aria-busy", "true");
    try {
      const result = await render(element);
      if (isBackground) await released; // Nothing moves between a press and its click.
      if (thisUpdate !== latest) return;
      await (typeof result === "function" ? result(draw) : draw(result));
    } catch (error) {
      if (thisUpdate === latest) draw(problem(error));
    } finally {
      if (thisUpdate === latest) element.removeAttribute("aria-busy");
    }
  }
  element.dataset.live = "";
  element.setAttribute("aria-busy", "true");
  updates.set(element, refresh);
  return element;
}

/** @param {unknown} error */
export function problem(error) {
  const { name, message } = /** @type {Error} */ (error);
  if (name !== "Error") console.error(error); // It is a bug, and not a bad request.
  return h("p.problem", { role: "alert" }, withCode(message));
}

/** @type {(element: Element, isBackground?: boolean) => Promise<void> | undefined} */
export function update(element, isBackground = false) {
  started.add(element);
  return updates.get(element)?.(isBackground);
}

/** A background update is one that the reader did not ask for. */
export function updateAll(isBackground = false) {
  epoch++;
  const elements = [...document.querySelectorAll("[data-live]")];
  return Promise.all(elements.map((element) => update(element, isBackground)));
}

/**
 * Makes a function that computes its result once for each update of the page.
 * @template T
 * @param {() => T} compute
 * @returns {() => T}
 */
export function perUpdate(compute) {
  /** @type {{epoch: number, value: T} | undefined} */
  let last;
  return () => {
    if (last?.epoch !== epoch) last = { epoch, value: compute() };
    return last.value;
  };
}

/**
 * Tells whether the element is near the screen. It is updated whenever it comes near.
 * @type {(element: Element) => Promise<boolean>}
 */
export function isNearScreen(element) {
  const known = nearness.get(element);
  if (known) return known;
  /** @type {Promise<boolean>} */
  const first = new Promise((resolve) => firstAnswers.set(element, resolve));
  nearness.set(element, first);
  observer.observe(element);
  return first;
}

/** @type {WeakMap<Element, Promise<boolean>>} */
const nearness = new WeakMap();
/** @type {WeakMap<Element, (isNear: boolean) => void>} */
const firstAnswers = new WeakMap();
const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const isNear = isIntersecting && target.isConnected;
    nearness.set(target, Promise.resolve(isNear));
    firstAnswers.get(target)?.(isNear);
    if (!firstAnswers.delete(target) && isNear) update(target);
    if (!target.isConnected) observer.unobserve(target);
  }
}, /** @type {IntersectionObserverInit} */ ({ rootMargin: "300px", scrollMargin: "300px" }));

/**
 * Turns the parts of a text that are in backticks into code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}
