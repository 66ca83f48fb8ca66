// A button that opens a list of columns to tick.

import { isMetric, isParam } from "../catalog.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { updateAll } from "../live.js";
import { openPopover } from "../popups.js";
import { breakable, checkbox } from "../widgets.js";

const MAX_CHOICES = 200;

/**
 * @param {string} label
 * @param {(wanted: string) => Promise<{keys: string[], chosen: string[], title: (key: string) => string}>} load
 * @param {(keys: string[]) => void} onChange
 */
export function columnChooser(label, load, onChange) {
  let wanted = "";
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    wanted = target.value;
    updateAll();
  };
  const list = async () => {
    const { keys, chosen, title } = await load(wanted);
    const found = keys.filter((key) => key.toLowerCase().includes(wanted.toLowerCase()));
    /** @param {string} key */
    const choice = (key) => {
      const others = chosen.filter((each) => each !== key);
      const box = checkbox(key, chosen.includes(key), (isOn) =>
        onChange(isOn ? [...others, key] : others),
      );
      const family = isMetric(key) ? "metric" : isParam(key) && "param";
      return h(
        "label",
        { "data-key": key },
        box,
        h("span", {}, breakable(title(key))),
        h("small.push", {}, family),
      );
    };
    const left = found.length - MAX_CHOICES;
    const name = "Find a column";
    return [
      h("input.search", {
        type: "search",
        placeholder: name,
        "aria-label": name,
        value: wanted,
        oninput,
      }),
      h(
        "div.scroll",
        {},
        found.slice(0, MAX_CHOICES).map(choice),
        left > 0 && h("small", {}, `Search for the other ${number(left)}.`),
      ),
    ];
  };
  return h(
    "button",
    { "data-key": label, onclick: (/** @type {Event} */ event) => openPopover(event, label, list) },
    label,
  );
}
