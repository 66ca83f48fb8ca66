// The runs as a table, with the controls that filter and group them.

import { fullCatalog, titleOf } from "../catalog.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { live } from "../live.js";
import { filterBox, groupMenus, rangeChips } from "../run_controls.js";
import { scene } from "../scene.js";
import { linkTo, set } from "../state.js";
import { columnChooser } from "./column_chooser.js";
import { columnsOf, runsTable } from "./runs_table.js";

export function runsView() {
  return [runsToolbar(), runsTable()];
}

export function runsToolbar() {
  /** @param {string} wanted */
  const choices = async (wanted) => {
    const table = await fullCatalog();
    const keys = [
      ...table.keys.filter((key) => key !== "name"),
      ...(await table.findMetrics(wanted)),
    ];
    return {
      keys,
      chosen: columnsOf(table, (await scene()).matching),
      title: (/** @type {string} */ key) => titleOf(table, key),
    };
  };
  return live(h("div.toolbar"), async () => {
    const { length } = (await scene()).ticked;
    return [
      await filterBox("Filter, as in  sweep lr<0.01 status=failed"),
      await groupMenus(),
      columnChooser("Columns", choices, (keys) => set({ columns: JSON.stringify(keys) })),
      await rangeChips(),
      h(
        "a.button.primary.push",
        { href: linkTo("charts") },
        `${length > 1 ? "Compare" : "Chart"} ${count(length, "run")}`,
      ),
    ];
  });
}
