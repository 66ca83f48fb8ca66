// The pieces that views share.

import { h, icon, svg } from "./dom.js";
import { number } from "./format.js";
import { updateAll, withCode } from "./live.js";
import { get, linkTo, set } from "./state.js";

/** @typedef {[value: string, text: string][]} Choices */
/** @typedef {{target: HTMLInputElement}} InputEvent */

/** @type {(title: string, aside: Child, ...body: Child[]) => HTMLElement} */
export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title, "data-key": title }, cardHeader(title, aside), body);

/** @type {(title: string, aside: Child, shown?: string) => HTMLElement} */
export function cardHeader(title, aside, shown = title) {
  return h("header", {}, h("h2", { title }, breakable(shown)), aside && h("div.aside", {}, aside));
}

/**
 * Lets a long name wrap after its separators, rather than inside a word.
 * @type {(name: string, minLength?: number) => Child}
 */
export function breakable(name, minLength = 18) {
  if (name.length < minLength) return name;
  const parts = name
    .split(/(?<=[/.,])(?=\D)/)
    .flatMap((part) => (part.length > 18 ? part.split(/(?<=_)/) : part));
  return parts.map((part, index) => [index > 0 && h("wbr"), part]);
}

/**
 * Says what is missing, and the call that would supply it.
 * @type {(title: string, text: string, call?: string) => HTMLElement}
 */
export function empty(title, text, call) {
  const code = call && h("pre", {}, call);
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, withCode(text)), code);
}

/** @param {string} name */
export function status(name) {
  return h("span.status", { class: name }, name);
}

/** @type {(colour: string, dash?: number[]) => Element} */
export function swatch(colour, dash) {
  if (!dash) return h("span.swatch", { style: { "--colour": colour } });
  const line = svg("path", { d: "M0 4.5h20", stroke: colour, "stroke-dasharray": dash.join(" ") });
  return svg("svg.swatch", { "aria-hidden": "true" }, line);
}

/** @type {(label: string, value: string, note?: string) => HTMLElement} */
export function tile(label, value, note) {
  const head = h("span", {}, breakable(label));
  return h("div.tile", {}, head, h("strong", {}, value), note && h("small", {}, note));
}

/**
 * A bar of this share of its cell.
 * @param {number} share
 */
export function meter(share, colour = "var(--accent)") {
  const width = `${100 * Math.min(Math.max(Number.isNaN(share) ? 1 : share, 0), 1)}%`;
  return h("span.meter", { style: { "--share": width, "--colour": colour } });
}

/**
 * Pairs of a name and a value; those with no value are left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return h(
    "dl.facts",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @type {Map<string, number>} */
const limits = new Map();

/**
 * Cuts a long list to the pages that were asked for, and gives the button that asks for one more.
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {number} size
 * @returns {[T[], Child]}
 */
export function paged(name, items, size) {
  const limit = limits.get(name) ?? size;
  const onclick = () => {
    limits.set(name, limit + size);
    updateAll();
  };
  const left = items.length - limit;
  const more = left > 0 && h("button.more", { onclick }, `Show more (${number(left)} left)`);
  return [items.slice(0, limit), more];
}

export function forgetPages() {
  limits.clear();
}

/** @type {(row: {id: string, label: string}, view?: string, text?: string) => HTMLElement} */
export function runLink({ id, label }, view = "overview", text = label) {
  return h(
    "a.run",
    { href: linkTo(view, { run: id }), title: `${label} (${id})` },
    breakable(text),
  );
}

/** @type {(run: string, save: {name: string, sha256?: string | null, step?: number | null}) => string} */
export function linkToSave(run, { name, sha256, step }) {
  return linkTo("save", { run, name, sha256, step });
}

/** @type {(label: string, isOn: boolean, onToggle: (isOn: boolean) => void, colour?: string) => HTMLElement} */
export function checkbox(label, isOn, onToggle, colour = "var(--accent)") {
  return h("input", {
    type: "checkbox",
    checked: isOn,
    "aria-label": label,
    style: { "--colour": colour },
    onchange: (/** @type {InputEvent} */ { target }) => onToggle(target.checked),
  });
}

/**
 * The box of several things, which has a dash if only some of them are ticked.
 * @type {(label: string, ticks: boolean[], onToggle: (isOn: boolean) => void, colour?: string) => HTMLElement}
 */
export function checkboxOfAll(label, ticks, onToggle, colour) {
  const [some, all] = [ticks.includes(true), !ticks.includes(false)];
  const box = checkbox(label, some && all, onToggle, colour);
  // `patch` knows an element by its first class, so that one must not change with the ticks.
  box.classList.add("of-all", ...(some && !all ? ["partly"] : []));
  return box;
}

/** @type {(label: string, control: Child) => HTMLElement} */
export function field(label, control) {
  return h("label.field", { "data-key": label }, h("span", {}, label), control);
}

/**
 * A text box for one name in the link.
 * @type {(name: string, label: string, attributes?: Attributes) => HTMLElement}
 */
export function search(name, label, attributes = {}) {
  return h("input.search", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value: get(name),
    spellcheck: "false",
    oninput: (/** @type {InputEvent} */ { target }) => set({ [name]: target.value || null }),
    ...attributes,
  });
}

/** @type {(label: string, choices: Choices, chosen: string, onChoose: (value: string) => void) => HTMLElement} */
export function select(label, choices, chosen, onChoose) {
  const onchange = (/** @type {InputEvent} */ { target }) => onChoose(target.value);
  const title = choices.find(([value]) => value === chosen)?.[1];
  const options = choices.map(([value, text]) =>
    h("option", { value, selected: value === chosen, "data-key": value }, text),
  );
  return h("select", { onchange, "aria-label": label, title, "data-key": label }, options);
}

/**
 * A menu for one name in the link. Its default has the value "".
 * @type {(name: string, label: string, choices: Choices, chosen?: string) => HTMLElement}
 */
export function menu(name, label, choices, chosen = get(name) ?? "") {
  return field(
    label,
    select(label, choices, chosen, (value) => set({ [name]: value || null })),
  );
}

/** @type {(label: string, isOn: boolean, onclick: () => void) => HTMLElement} */
export function pressable(label, isOn, onclick) {
  return h("button", { "aria-pressed": String(isOn), "data-key": label, onclick }, label);
}

/**
 * A button that switches one name in the link on and off.
 * @type {(name: string, label: string) => HTMLElement}
 */
export function toggle(name, label) {
  const isOn = get(name) !== null;
  return pressable(label, isOn, () => set({ [name]: isOn ? null : 1 }));
}

/** @type {(name: string, label: string, onclick: (event: any) => void, attributes?: Attributes) => HTMLElement} */
export function iconButton(name, label, onclick, attributes = {}) {
  const all = { onclick, "aria-label": label, title: label, "data-key": name, ...attributes };
  return h("button.quiet", all, icon(name));
}

/**
 * A box for a number, which is given to `onChange` once it is entered, or null if it is cleared.
 * @type {(label: string, value: number | null | undefined, onChange: (value: number | null) => void, placeholder?: string) => HTMLElement}
 */
export function numberBox(label, value, onChange, placeholder = label.toLowerCase()) {
  const onchange = (/** @type {InputEvent} */ { target }) =>
    onChange(Number.isFinite(target.valueAsNumber) ? target.valueAsNumber : null);
  const style = { "--digits": Math.max(String(value ?? "").length, 7) };
  const attributes = { type: "number", step: "any", value, placeholder, style, onchange };
  return h("input.edge", { ...attributes, "aria-label": label, "data-key": label });
}

/**
 * Something that was chosen, with a button that takes it back.
 * @type {(text: string, onRemove: () => void) => HTMLElement}
 */
export function chip(text, onRemove) {
  const remove = iconButton("close", `Remove ${text}`, onRemove);
  return h("span.chip", { "data-key": text }, h("span", {}, breakable(text)), remove);
}
