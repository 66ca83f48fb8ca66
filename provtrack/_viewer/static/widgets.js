// @ts-nocheck
// The pieces that views share.

import { select } from "./catalog.js";
import { colourOf } from "./colours.js";
import { h, svg } from "./dom.js";
import { number } from "./format.js";
import { live, withCode, updateAll } from "./live.js";
import { get, link, set } from "./state.js";

export function card(title, aside, ...body) {
  const head = h("header", {}, h("h2", { title }, title), aside && h("div.aside", {}, aside));
  return h("section.card", { "aria-label": title }, head, body);
}

/** Says what is missing, and the call that would supply it. */
export function empty(title, text, call) {
  const code = call && h("pre", {}, call);
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, withCode(text)), code);
}

export function status(name) {
  return h("span.status", { class: name }, name);
}

export function swatch(colour, dash) {
  if (!dash) return h("span.swatch", { style: { "--colour": colour } });
  const line = svg("path", { d: "M0 4.5h20", stroke: colour, "stroke-dasharray": dash.join(" ") });
  return svg("svg.swatch", { "aria-hidden": "true" }, line);
}

export function tile(label, value, note) {
  const head = h("span", { title: label }, label);
  return h("div.tile", {}, head, h("strong", {}, value), note && h("small", {}, note));
}

/** A bar of this share of its cell. */
export function meter(share, colour = "var(--accent)") {
  const width = `${100 * Math.min(Math.max(Number.isNaN(share) ? 1 : share, 0), 1)}%`;
  return h("span.meter", { style: { "--share": width, "--colour": colour } });
}

/** Pairs of a name and a value; those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  return h(
    "dl.facts",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Each column is [heading, cell(row), class]. */
export function table(columns, rows, attributes = () => ({})) {
  const head = columns.map(([name, , kind]) => h("th", { class: kind, scope: "col" }, name));
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", attributes(row), cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div.scroll", { tabindex: 0 }, whole);
}

/** Shows a long list a page at a time. */
export function pager(size) {
  let limit = size;
  const onclick = () => {
    limit += size;
    updateAll();
  };
  return {
    cut: (items) => ({ items: items.slice(0, limit), left: Math.max(items.length - limit, 0) }),
    button: (left) =>
      left > 0 &&
      h("button.more", { onclick, "data-key": "more" }, `Show more (${number(left)} left)`),
  };
}

export function runLink(row, view = "overview") {
  const href = link({ view, run: row.id, step: null, sample: null });
  return h(
    "a.run",
    { href, title: `${row.name} (${row.id})`, "data-key": `open ${row.id}` },
    row.name,
  );
}

/** Selects these runs, or deselects them. */
export function checkbox(ids, label) {
  const isOn = ids.length > 0 && ids.every(colourOf);
  return h("input", {
    type: "checkbox",
    checked: isOn,
    "aria-label": label,
    "data-key": `${label} ${ids.length === 1 ? ids[0] : ""}`,
    style: { "--colour": (ids.length === 1 && colourOf(ids[0])) || "var(--accent)" },
    onchange: () => select(ids, !isOn),
  });
}

export function field(label, control) {
  return h("label.field", {}, h("span", {}, label), control);
}

export function search(name, label, placeholder = label) {
  const oninput = (event) => set({ [name]: event.target.value || null });
  return h("input.search", {
    type: "search",
    "aria-label": label,
    placeholder,
    value: get(name),
    oninput,
  });
}

/** A menu for one name in the URL. `load` gives its [value, text] choices, the default first. */
export function menu(name, label, load) {
  const onchange = (event) => set({ [name]: event.target.value || null });
  const control = live(
    h("select", { onchange, "aria-label": label }),
    async () => [await load(), get(name)],
    ([choices, chosen]) =>
      choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return field(label, control);
}

/** A button that switches one name in the URL on and off. */
export function toggle(name, label) {
  const button = h("button", { "aria-pressed": String(get(name) !== null) }, label);
  button.addEventListener("click", () => {
    set({ [name]: get(name) === null ? "1" : null });
    button.setAttribute("aria-pressed", String(get(name) !== null));
  });
  return button;
}
