// The controls that choose runs. The table has them above it, and other views in the side bar.

import { groupingKeys, titleOf } from "./catalog.js";
import { h } from "./dom.js";
import { exact, number } from "./format.js";
import { ranges, scene } from "./scene.js";
import { holds, isReport, request } from "./source.js";
import { asJson, push, set } from "./state.js";
import { chip, field, search, select } from "./widgets.js";

/** @param {string} placeholder */
export async function filterBox(placeholder) {
  if (!isReport) return search("filter", "Filter runs", { placeholder });
  const terms = Object.keys(await request("filters")).map((value) => h("option", { value }));
  return [
    search("filter", "Filter runs", { placeholder: "Filter runs", list: "filters" }),
    h("datalist", { id: "filters" }, terms),
  ];
}

export async function groupMenus() {
  const { table, by } = await scene();
  /** @param {string[]} before */
  const keysAfter = (before) =>
    groupingKeys(table).filter(
      (key) => !before.includes(key) && holds("groups", { by: [...before, key] }),
    );
  /** @type {(label: string, level: number, onChoose: (key: string | null) => void) => Child} */
  const keyMenu = (label, level, onChoose) => {
    const keys = keysAfter(by.slice(0, level));
    /** @type {[string, string][]} */
    const choices = keys.map((key) => [key, titleOf(table, key)]);
    const control = select(label, [["", "None"], ...choices], by[level] ?? "", (key) =>
      onChoose(key || null),
    );
    return keys.length > 0 && field(label, control);
  };
  return [
    keyMenu("Group by", 0, (group) => set({ group, group2: null, folded: null })),
    by.length > 0 && keyMenu("Then by", 1, (group2) => set({ group2, folded: null })),
  ];
}

/** @param {Record<string, ValueRange | null>} changes */
export function setRanges(changes) {
  const all = Object.entries({ ...ranges(), ...changes }).filter(([, range]) => range);
  push({ ranges: asJson(Object.fromEntries(all)) });
}

/** What was marked in the sweep. It filters every view, so every view shows it. */
export async function rangeChips() {
  const { table } = await scene();
  /** @param {ValueRange} range */
  const describe = ({ min, max, values }) => {
    if (values) return values.map((value) => (value === null ? "none" : exact(value))).join(", ");
    if (min === undefined) return max === undefined ? "any number" : `up to ${number(max, 9)}`;
    return max === undefined ? `from ${number(min, 9)}` : `${number(min, 9)} to ${number(max, 9)}`;
  };
  return Object.entries(ranges() ?? {}).map(([key, range]) =>
    chip(`${titleOf(table, key)}: ${describe(range)}`, () => setRanges({ [key]: null })),
  );
}
