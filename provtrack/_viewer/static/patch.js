// Makes the page look like newly built elements by changing the ones that are there. So an update
// takes no click, focus, scroll position or selection: the elements that had them stay.

import { copyHandlers, nodes } from "./dom.js";

/** @type {(() => void) | null} Is called in place of changing text that the reader has selected. */
let onSelectedText = null;

/** @type {EventTarget | null} A box with a number that has been typed, and not entered yet. */
let unentered = null;
addEventListener("input", ({ target }) => {
  unentered = target instanceof HTMLInputElement && target.type === "number" ? target : null;
});
addEventListener("change", () => (unentered = null), { capture: true });

/**
 * Children are matched by `data-key`, and else by their place among those of their tag.
 * @type {(parent: Element, children: Child, sparingSelection?: (() => void) | null) => void}
 */
export function patch(parent, children, sparingSelection = null) {
  onSelectedText = sparingSelection;
  patchChildren(parent, nodes(children));
}

/** @param {Node} node */
function kindOf(node) {
  if (!(node instanceof Element)) return "#text";
  const isLive = node.hasAttribute("data-live");
  return `${node.nodeName} ${node.classList[0]} ${isLive} ${node.getAttribute("data-key")}`;
}

/** @type {(parent: Element, wanted: Node[]) => void} */
function patchChildren(parent, wanted) {
  const reused = new Set(wanted.filter((node) => node.parentNode === parent));
  const others = [...parent.childNodes].filter((node) => !reused.has(node));
  const unmatched = Map.groupBy(others.reverse(), kindOf);
  const result = wanted.map((node) => {
    const old = reused.has(node) ? undefined : unmatched.get(kindOf(node))?.pop();
    if (old) patchNode(old, node);
    return old ?? node;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of result) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(old: any, wanted: any) => void} */
function patchNode(old, wanted) {
  if (old instanceof Text) return patchText(old, wanted.data);
  if (old.hasAttribute("data-live")) return; // It keeps itself up to date.
  const { value, checked } = wanted;
  const shown = old.value;
  const isNewValue = old.getAttribute("value") !== wanted.getAttribute("value");
  patchAttributes(old, wanted);
  copyHandlers(wanted, old);
  patchChildren(old, [...wanted.childNodes]);
  // What the reader is typing stays, unless the page has another value for the field.
  const isTyping = old === document.activeElement && (!isNewValue || old === unentered);
  if (old instanceof HTMLInputElement && old.type === "checkbox") old.checked = checked;
  else if (old instanceof HTMLSelectElement || (old instanceof HTMLInputElement && !isTyping)) {
    if (shown === value && old.value === value) return;
    old.value = value;
    // So what the reader types next replaces a number that the page has filled in.
    if (old.type === "number" && old === document.activeElement)
      /** @type {HTMLInputElement} */ (old).select();
  }
}

/** @type {(old: Text, text: string) => void} */
function patchText(old, text) {
  if (old.data === text) return;
  const selection = onSelectedText && getSelection();
  if (selection && !selection.isCollapsed && selection.containsNode(old, true)) onSelectedText?.();
  else old.data = text;
}

/** @type {(old: HTMLElement, wanted: HTMLElement) => void} */
function patchAttributes(old, wanted) {
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // The reader opens and closes details, and the pointer picks runs out.
    if (value === old.getAttribute(name) || name === "open" || name === "data-picked") continue;
    if (name === "style") {
      // The page's policy lets no style be set as an attribute.
      for (const property of new Set([...old.style, ...wanted.style])) {
        old.style.setProperty(property, wanted.style.getPropertyValue(property));
      }
    } else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}
