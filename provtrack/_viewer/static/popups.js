// What floats above the page: a popover, the tooltip, and the message of an action that failed.

import { h } from "./dom.js";
import { live, update, withCode } from "./live.js";
import { abbreviator } from "./names.js";
import { patch } from "./patch.js";
import { iconButton, swatch } from "./widgets.js";

const MAX_IN_TOOLTIP = 14;
const tooltip = h("div.tooltip", { hidden: true });
/** @type {HTMLElement | null} */
let popover = null;

/**
 * Opens a popover below the button that was clicked. It stays up to date until it is dismissed.
 * @type {(event: Event, label: string, render: () => Child | Promise<Child>) => Promise<void>}
 */
export async function openPopover({ currentTarget }, label, render) {
  const anchor = /** @type {Element} */ (currentTarget).getBoundingClientRect();
  closePopover();
  const attributes = { popover: "auto", role: "dialog", "aria-label": label, tabindex: -1 };
  const element = live(h("div.popover", attributes), render);
  element.addEventListener("toggle", () => element.matches(":popover-open") || element.remove());
  document.body.append((popover = element));
  await update(element);
  if (!element.isConnected) return;
  element.showPopover();
  const { offsetWidth: width, offsetHeight: height } = element;
  const left = anchor.left + width < innerWidth ? anchor.left : anchor.right - width;
  const top = Math.max(Math.min(anchor.bottom + 6, innerHeight - height - 8), 8);
  Object.assign(element.style, { left: `${Math.max(left, 8)}px`, top: `${top}px` });
  element.style.maxHeight = `${innerHeight - top - 8}px`;
  element.focus();
}

export function closePopover() {
  popover?.remove();
}

/** @type {(event: MouseEvent, tip: Tip) => void} */
export function showTooltip({ clientX, clientY }, { heading, rows }) {
  // Of many rows, those around the picked one are shown.
  const picked = rows.findIndex((row) => row.isPicked);
  const first = Math.max(Math.min(picked - MAX_IN_TOOLTIP / 2, rows.length - MAX_IN_TOOLTIP), 0);
  const shown = rows.slice(first, first + MAX_IN_TOOLTIP);
  const short = abbreviator(
    rows.map((row) => row.label),
    56,
  );
  /** @type {(n: number, side: string) => Child} */
  const more = (n, side) => n > 0 && h("small", {}, `${n} more ${side}`);
  /** @param {TipRow} row */
  const line = ({ colour, dash, label, text, detail, isPicked }) =>
    h(
      "div",
      { class: isPicked ? "picked" : "" },
      h("span.name", {}, colour && swatch(colour, dash), short(label)),
      h("b", {}, text),
      h("small", {}, detail),
    );
  patch(tooltip, [
    h("header", {}, heading),
    more(first, "above"),
    shown.map(line),
    more(rows.length - first - shown.length, "below"),
  ]);
  if (!tooltip.isConnected) document.body.append(tooltip);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsRight = clientX + width + 24 < innerWidth;
  tooltip.style.left = `${Math.max(clientX + (fitsRight ? 16 : -width - 16), 4)}px`;
  tooltip.style.top = `${Math.max(Math.min(clientY + 16, innerHeight - height - 8), 4)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

/**
 * Does what a button stands for, and says why if that fails.
 * @type {(what: string, action: () => Promise<void>) => Promise<void>}
 */
export async function attempt(what, action) {
  document.querySelector(".toast")?.remove();
  const toast = h("div.toast.callout", { role: "status", "aria-busy": "true" }, `${what}…`);
  document.body.append(toast);
  try {
    await action();
    toast.remove();
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    showTrouble(`${what} failed.`, message);
  }
}

/** @type {(title: string, message: string) => void} */
export function showTrouble(title, message) {
  const dismiss = () => document.querySelector(".toast")?.remove();
  const text = h("p", {}, h("b", {}, `${title} `), withCode(message));
  dismiss();
  document.body.append(
    h("div.toast.callout.bad", { role: "alert" }, text, iconButton("close", "Dismiss", dismiss)),
  );
}

/** @type {(content: Blob | string, name: string) => void} */
export function download(content, name) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  h("a", { href, download: name }).click();
  if (content instanceof Blob) setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
