// The list of runs beside a view: those that pass the filter, to tick and to open.

import { chooseColour, colourOf } from "./colours.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { live, update, withCode } from "./live.js";
import { abbreviator } from "./names.js";
import { errorsOf } from "./notices.js";
import { pickedBy } from "./picking.js";
import { filterBox, groupMenus, rangeChips } from "./run_controls.js";
import { fold, groupsBy, isFolded, scene, tick, tickAll, tickedTest } from "./scene.js";

import { get } from "./state.js";
import { breakable, checkbox, checkboxOfAll, iconButton, paged, runLink } from "./widgets.js";

/**
 * @typedef {{viewOfARun: string | null, hasGroups: boolean}} Place
 *   The view that a click on a run opens if one is open now, and whether the view draws groups.
 * @param {() => Place} placeOf
 */
export function sideBar(placeOf) {
  const controls = async () => [
    await filterBox("Filter, as in  lr<0.01"),
    await rangeChips(),
    placeOf().hasGroups && (await groupMenus()),
  ];
  return h(
    "aside.side",
    { "data-key": "side" },
    live(h("div.controls"), controls),
    live(h("div.list.picking"), () => list(placeOf())),
  );
}

/** @type {Api["errors"]} */
let errors = {};
let latestLoad = 0;
const ERRORS_DELAY_MS = 200;

/**
 * They may take a while, so the list is drawn without them, and they wait until the view is drawn.
 * @param {string[]} runs
 */
async function loadErrors(runs) {
  const thisLoad = ++latestLoad;
  do await new Promise((wake) => setTimeout(wake, ERRORS_DELAY_MS));
  while (thisLoad === latestLoad && document.querySelector("main [aria-busy]"));
  if (thisLoad !== latestLoad) return;

  const found = await errorsOf(runs).catch(() => errors);
  if (JSON.stringify(found) === JSON.stringify(errors)) return;
  errors = found;
  const element = document.querySelector(".side > .list");
  if (element) update(element, true);
}

/** @param {Place} place */
async function list({ viewOfARun, hasGroups }) {
  const { table, passing, ticked, by, error } = await scene();
  if (error) return h("p.problem", { role: "alert" }, withCode(error));
  const groups = hasGroups && by.length ? await groupsBy(by) : null;
  /** @typedef {import("./scene.js").Group} Group */
  /** @type {{row?: RunRow, group?: Group}[]} */
  const entries = groups
    ? groups.flatMap((group) => [
        { group },
        ...(isFolded(group.id) ? [] : group.rows.map((row) => ({ row, group }))),
      ])
    : passing.map((row) => ({ row }));
  const [shown, more] = paged("side bar", entries, 100);
  const short = abbreviator(
    shown.flatMap(({ row }) => row?.label ?? []),
    48,
  );
  const isTicked = tickedTest();
  loadErrors(shown.flatMap(({ row }) => row?.id ?? []));

  /** @type {(row: RunRow, group?: Group) => HTMLElement} */
  const runItem = (row, group) => {
    const colour = group?.colour ?? colourOf(row);
    const isCurrent = viewOfARun !== null && row.id === get("run");
    const wrong = (errors[row.id] ?? []).map((kind) => kind.replaceAll("_", " "));
    const said = [row.status, ...wrong].join(", ");
    const dot = {
      class: wrong.length ? "failed" : row.status,
      title: said,
      role: "img",
      "aria-label": said,
    };
    return h(
      "li",
      {
        class: `${isCurrent ? "current" : ""} ${group ? "member" : ""}`,
        "data-key": row.id,
        ...pickedBy(group ? [row.id, group.id] : [row.id]),
      },
      checkbox(`Compare ${row.label}`, isTicked(row), (isOn) => tick([row.id], isOn), colour),
      runLink(row, viewOfARun ?? "overview", short(row.label)),
      said !== "finished" && h("span.dot", dot),
      !group && colourPicker(row.id, row.label, colour),
    );
  };
  /** @param {Group} group */
  const groupItem = ({ id, label, colour, rows }) => {
    const ids = rows.map((row) => row.id);
    const expanded = { "aria-expanded": String(!isFolded(id)), class: "fold" };
    return h(
      "li.group",
      { "data-key": id, ...pickedBy([id]) },
      checkboxOfAll(`Compare ${label}`, rows.map(isTicked), (isOn) => tick(ids, isOn), colour),
      h("b", {}, breakable(label)),
      colourPicker(id, label, colour),
      iconButton("next", `Fold ${label}`, () => fold([id], !isFolded(id)), expanded),
    );
  };
  const ofAll = passing.length < table.rows.length ? ` (${number(table.rows.length)} in all)` : "";
  return [
    h(
      "p.caption",
      {},
      checkboxOfAll("Tick all", passing.map(isTicked), tickAll),
      `${number(ticked.length)} of ${number(passing.length)} ticked${ofAll}`,
    ),
    h(
      "div.scroll",
      {},
      h(
        "ul",
        {},
        shown.map(({ row, group }) => (row ? runItem(row, group) : group && groupItem(group))),
      ),
      more,
    ),
  ];
}

/** @type {(id: string, label: string, value: string) => HTMLElement} */
function colourPicker(id, label, value) {
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    chooseColour(id, target.value);
  const name = `Colour of ${label}`;
  return h("input", { type: "color", value, onchange, "aria-label": name, title: name });
}
