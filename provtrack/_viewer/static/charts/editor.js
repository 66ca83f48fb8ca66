// The settings of one chart, and the menus that the workspace shares with them.

import { h } from "../dom.js";
import { count, metricName, number } from "../format.js";
import { closePopover } from "../popups.js";
import { drawnOwners, scene } from "../scene.js";
import { holds, request } from "../source.js";
import { push } from "../state.js";
import { checkbox, chip, field, numberBox, select } from "../widgets.js";
import { canDraw } from "./lines.js";
import { MAX_METRICS_OF_A_CHART, drawnMetrics, metricsOfChart } from "./metrics.js";
import {
  axisFrom,
  axisText,
  change,
  chartsWith,
  current,
  discard,
  isAdded,
  settingsOf,
  workspace,
} from "./settings.js";

const MAX_CHOICES = 500;

/** @typedef {{target: HTMLInputElement}} InputEvent */

/**
 * The menus of the x-axis and the ranks, with the choices for which these metrics can be drawn.
 * @type {(metrics: Metric[], settings: Settings, onChange: (changes: {x?: Axis, apart?: boolean}) => void) => Promise<Child>}
 */
export async function axisMenus(metrics, { x, apart }, onChange) {
  const [{ owners }, { others }] = await Promise.all([drawnOwners(), drawnMetrics()]);
  const isGrouped = owners.some((owner) => owner.isGroup);
  /** @type {[Axis, string][]} */
  const axes = [
    ["step", "Step"],
    ["time", "Time"],
  ];
  const runs = isGrouped
    ? []
    : owners.map((owner) => ({ run: owner.id })).filter((run) => holds("fork", run));
  const { table, ticked } = await scene();
  const mayInherit = holds("inherited")
    ? ticked.some((row) => table.cell(row, "parent") !== null)
    : (await Promise.all(runs.map((run) => request("fork", run)))).some(Boolean);
  const hasRanks = ticked.some((row) => table.cell(row, "ranks") !== 1);
  if (mayInherit && !isGrouped) axes.splice(1, 0, ["inherited", "Step, with inherited history"]);
  for (const metric of others.slice(0, MAX_CHOICES)) axes.push([metric, metricName(metric)]);
  /** @type {Map<string, string>} */
  const choices = new Map();
  for (const [axis, text] of axes) {
    if (await canDraw(metrics, owners, axis, apart)) choices.set(axisText(axis), text);
  }
  if (!choices.has(axisText(x)))
    choices.set(axisText(x), typeof x === "string" ? x : metricName(x));
  const ranks = select(
    "Ranks",
    [
      ["", "Mean"],
      ["apart", "Each"],
    ],
    apart ? "apart" : "",
    (value) => onChange({ apart: value === "apart" }),
  );
  return [
    field(
      "X axis",
      select("X axis", [...choices], axisText(x), (text) => onChange({ x: axisFrom(text) })),
    ),
    !isGrouped &&
      (apart || (hasRanks && (await canDraw(metrics, owners, x, true)))) &&
      field("Ranks", ranks),
  ];
}

/** @type {(weight: number, onChange: (weight: number) => void) => HTMLElement} */
export function smoothingSlider(weight, onChange) {
  const oninput = (/** @type {InputEvent} */ { target }) => onChange(Number(target.value));
  const range = { type: "range", min: 0, max: 0.99, step: 0.01, value: weight, oninput };
  const slider = h("input", { ...range, "aria-label": "Smoothing" });
  return field("Smoothing", h("span.beside", {}, slider, h("output", {}, number(weight))));
}

/** A range of which only one end is known yet. It is not worth a place in the link. */
const drafts = new Map();

/**
 * @param {ChartSpec} base
 * @param {(pattern: string) => Promise<boolean>} canMap
 * @param {() => Span} drawnSpan
 */
export async function editor(base, canMap, drawnSpan) {
  const spec = current(base);
  const settings = settingsOf(spec);
  const metrics = await metricsOfChart(spec);
  /** @type {(label: string, name: "title" | "pattern", placeholder: string) => Child} */
  const textField = (label, name, placeholder) => {
    const oninput = (/** @type {InputEvent} */ { target }) =>
      change(base, { [name]: target.value || undefined });
    const attributes = {
      type: "text",
      value: spec[name],
      placeholder,
      spellcheck: "false",
      oninput,
    };
    return field(label, h("input", { ...attributes, "aria-label": label }));
  };
  /** @type {(axis: string, ends: (number | null)[], onChange: (ends: [number | null, number | null]) => void) => Child} */
  const rangeField = (axis, [from, to], onChange) => {
    // The other end may have been entered since this form was drawn.
    const typed = (/** @type {string} */ end) => {
      const box = document.querySelector(`input[data-key="${axis} ${end}"]`);
      return box instanceof HTMLInputElement && box.value !== "" ? box.valueAsNumber : null;
    };
    const enter = () => onChange([typed("from"), typed("to")]);
    const boxes = [
      numberBox(`${axis} from`, from, enter, "from"),
      numberBox(`${axis} to`, to, enter, "to"),
    ];
    const isBackwards = from !== null && to !== null && from >= to;
    const objection =
      isBackwards && h("small.objection", { role: "alert" }, "From must be below To.");
    return h(
      "div.field",
      { "data-key": axis },
      h("span", {}, `${axis} range`),
      h("span.beside", {}, boxes, objection),
    );
  };
  /** @param {[number | null, number | null]} ends */
  const setSpan = ([from, to]) => {
    /** @type {Span} */
    const span = [from ?? drawnSpan()[0], to ?? drawnSpan()[1]];
    const isCleared = from === null && to === null;
    if (isCleared || span[0] < span[1]) drafts.delete(base.id);
    else drafts.set(base.id, span);
    change(base, drafts.has(base.id) ? {} : { span: isCleared ? undefined : span });
  };
  const fitting = (await metricsOfChart({ id: spec.id, pattern: spec.pattern })).length;
  const cut = !spec.heat && metrics.length > MAX_METRICS_OF_A_CHART;
  const hint = `${count(fitting, "metric")} ${fitting === 1 ? "fits" : "fit"}${cut ? `; a chart draws ${MAX_METRICS_OF_A_CHART}` : ""}`;
  const mayMap = spec.heat || (spec.pattern && (await canMap(spec.pattern)));
  const kinds = select(
    "Show as",
    [
      ["", "Lines"],
      ["heat", "Heat map"],
    ],
    spec.heat ? "heat" : "",
    (kind) => change(base, { heat: kind === "heat" || undefined }),
  );
  const isShareable = spec.span && axisText(settings.x) === axisText(workspace().x);
  const share = () =>
    push({ zoom: JSON.stringify(spec.span), charts: chartsWith(base, { span: undefined }) });
  const leave = () => {
    closePopover();
    discard(base);
  };
  return h(
    "div.form",
    {},
    textField("Title", "title", "from its metrics"),
    !spec.heat && (await metricChooser(base)),
    textField("Pattern", "pattern", "such as  */loss"),
    spec.pattern && h("small.under", {}, hint),
    mayMap && field("Show as", kinds),
    !spec.heat && [
      await axisMenus(metrics, settings, (changes) =>
        change(base, changes.x ? { ...changes, span: undefined } : changes),
      ),
      smoothingSlider(settings.smooth, (smooth) => change(base, { smooth })),
    ],
    field(
      "Log scale",
      checkbox("Log scale", spec.heat ? Boolean(spec.log) : settings.log, (log) =>
        change(base, { log }),
      ),
    ),
    !spec.heat &&
      field(
        "Outliers",
        h(
          "span.beside",
          {},
          checkbox("Ignore outliers", settings.trim, (trim) =>
            change(base, { trim: trim || undefined }),
          ),
          "Ignore them",
        ),
      ),
    rangeField("X", drafts.get(base.id) ?? settings.span ?? [null, null], setSpan),
    !spec.heat &&
      rangeField("Y", settings.y, (y) =>
        change(base, { y: y.every((end) => end === null) ? undefined : y }),
      ),
    h(
      "footer",
      {},
      isShareable &&
        h("button", { onclick: share, "data-key": "share" }, "Use its X range for all"),
      h("button.push", { onclick: leave }, isAdded(base) ? "Remove" : "Reset"),
    ),
  );
}

let [wanted, wantedIn] = ["", ""];

/** @param {ChartSpec} base */
async function metricChooser(base) {
  if (wantedIn !== base.id) [wanted, wantedIn] = ["", base.id];
  const { all } = await drawnMetrics();
  const chosen = current(base).metrics ?? [];
  const names = new Set(chosen.map(metricName));
  /** @param {InputEvent} event */
  const oninput = ({ target }) => {
    const metric = all.find(
      (each) => metricName(each) === target.value && !names.has(target.value),
    );
    // A name that is the start of another is taken only when it is entered.
    const isSure = !all.some(
      (each) => metricName(each).startsWith(target.value) && each !== metric,
    );
    if (isSure) onchange({ target });
    else {
      wanted = target.value;
      change(base, {});
    }
  };
  /** @param {InputEvent} event */
  const onchange = ({ target }) => {
    const metric = all.find(
      (each) => metricName(each) === target.value && !names.has(target.value),
    );
    wanted = metric ? "" : target.value;
    target.value = wanted;
    change(base, metric ? { metrics: [...chosen, metric] } : {});
  };
  const offered = all
    .map(metricName)
    .filter((name) => !names.has(name) && name.toLowerCase().includes(wanted.toLowerCase()));
  const attributes = {
    type: "text",
    list: "metrics",
    placeholder: "add one by name",
    value: wanted,
    oninput,
    onchange,
  };
  return [
    field(
      "Metrics",
      h("input", { ...attributes, "aria-label": "Add a metric", spellcheck: "false" }),
    ),
    wanted && !offered.length && h("small.under", {}, "No other metric has that in its name."),
    h(
      "datalist",
      { id: "metrics" },
      offered.slice(0, MAX_CHOICES).map((value) => h("option", { value })),
    ),
    h(
      "div.under.chips",
      {},
      chosen.map((metric) =>
        chip(metricName(metric), () =>
          change(base, { metrics: chosen.filter((each) => each !== metric) }),
        ),
      ),
    ),
  ];
}
