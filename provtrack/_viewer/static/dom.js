// Builds elements. A string only ever becomes a text node, so no name or value can be markup.

/** @type {WeakMap<EventTarget, Record<string, (event: any) => void>>} */
const handlers = new WeakMap();

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const h = (tag, attributes, ...children) => {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), classes, attributes, children);
};

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) => {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  return fill(element, classes, attributes, children);
};

/** @type {(children: Child) => Node[]} */
export function nodes(children) {
  if (Array.isArray(children)) return children.flatMap(nodes);
  if (children == null || children === false || children === "") return [];
  return [children instanceof Node ? children : new Text(String(children))];
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {string[]} classes
 * @param {Attributes | undefined} attributes
 * @param {Child} children
 */
function fill(element, classes, attributes, children) {
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on"))
      listen(element, { ...handlers.get(element), [name.slice(2)]: value });
    else if (name === "class") element.classList.add(...value.split(" ").filter(Boolean));
    else if (name === "style") {
      for (const [property, setting] of Object.entries(value)) {
        element.style.setProperty(property, setting);
      }
    } else element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @param {Event} event */
function dispatch(event) {
  if (event.currentTarget) handlers.get(event.currentTarget)?.[event.type]?.(event);
}

/** @type {(element: Element, byType: Record<string, (event: any) => void>) => void} */
function listen(element, byType) {
  handlers.set(element, byType);
  for (const type of Object.keys(byType)) element.addEventListener(type, dispatch);
}

/** @type {(from: Element, to: Element) => void} */
export function copyHandlers(from, to) {
  if (handlers.has(from) || handlers.has(to)) listen(to, handlers.get(from) ?? {});
}

/** @type {Record<string, string>} */
const ICONS = {
  logo: "M5 6c2 9 5 11 14 12",
  link: "M10 14a4 4 0 0 0 6 0l3-3a4 4 0 0 0-6-6l-1 1M14 10a4 4 0 0 0-6 0l-3 3a4 4 0 0 0 6 6l1-1",
  theme: "M20 14.5A8 8 0 0 1 9.5 4a8 8 0 1 0 10.5 10.5z",
  expand: "M14 5h5v5M10 19H5v-5M19 5l-5 5M5 19l5-5",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  file: "M7 3h7l4 4v14H7zM14 3v4h4",
  folder: "M3 5h6l2 3h10v11H3z",
  data: "M5 6c0-4 14-4 14 0v12c0 4-14 4-14 0zM5 6c0 4 14 4 14 0M5 12c0 4 14 4 14 0",
  run: "M8 5l11 7-11 7z",
  settings: "M4 8h9M17 8h3M4 16h3M11 16h9M15 5.5v5M9 13.5v5",
  plus: "M12 5v14M5 12h14",
  close: "M7 7l10 10M17 7L7 17",
  next: "M10 6l6 6-6 6",
  previous: "M14 6l-6 6 6 6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  question: "M8.5 9a3.5 3.5 0 1 1 5.3 3c-1.2.7-1.8 1.3-1.8 2.7M12 19v.1",
};

/** @param {string} name */
export function icon(name) {
  const path = svg("path", { d: ICONS[name] });
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, path);
}
