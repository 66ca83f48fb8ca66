// A sweep as parallel coordinates and as a scatter. A drag in either filters the table below.

import { fullCatalog, isParam, kindOfFigures, titleOf, varyingParams } from "../catalog.js";
import { colourOf } from "../colours.js";
import { h, svg } from "../dom.js";
import { exact, number } from "../format.js";
import { live, updateAll } from "../live.js";
import { abbreviator, cutInTheMiddle } from "../names.js";
import { pickedBy } from "../picking.js";
import { hideTooltip, showTooltip } from "../popups.js";
import { setRanges } from "../run_controls.js";
import { ranges, scene } from "../scene.js";
import { get, getJson, linkTo, set } from "../state.js";
import { cardHeader, empty, menu } from "../widgets.js";
import { columnChooser } from "./column_chooser.js";
import { runsToolbar } from "./runs.js";
import { runsTable } from "./runs_table.js";
import { scaleOf } from "./sweep_scale.js";

const HEIGHT_PX = 300;
const DEFAULT_PARAMS = 5;
const MAX_CHOICES = 300;
const MIN_AXIS_PX = 96;
const MAX_CLICK_PX = 4;
const PX_A_CHARACTER = 6.3;

/** @typedef {[x: number, y: number]} Place */

addEventListener("resize", () => document.querySelector(".sweep") && updateAll());

export function sweepView() {
  /** @type {(title: string, render: (card: HTMLElement) => Promise<Child>) => HTMLElement} */
  const sweepCard = (title, render) =>
    live(h("section.card.sweep.picking", { "aria-label": title }), render);
  const cards = [
    sweepCard("Parallel coordinates", parallelCoordinates),
    sweepCard("Scatter", scatter),
  ];
  return [runsToolbar(), h("div.columns", {}, cards), runsTable()];
}

/** The runs that pass the filter. Those outside the ranges are drawn first, and pale. */
async function load() {
  const [table, { matching, passing }] = await Promise.all([fullCatalog(), scene()]);
  const inside = new Set(passing);
  const rows = matching.toSorted((a, b) => Number(inside.has(a)) - Number(inside.has(b)));
  const params = varyingParams(table, rows);
  /** @param {string} key */
  const isKnown = (key) => rows.some((row) => table.cell(row, key) !== null);
  const metrics = [
    ...new Set([...table.leading, ...table.metricKeys.slice(0, MAX_CHOICES)]),
  ].filter(isKnown);
  const best =
    metrics.find((key) => kindOfFigures(table, rows, key) !== "last") ?? metrics[0] ?? "duration_s";
  /** @param {string} key */
  const titleWithKind = (key) => {
    const kind = isParam(key) || !metrics.includes(key) ? null : kindOfFigures(table, rows, key);
    return { title: titleOf(table, key), kind: kind === "mixed" ? "best or last" : kind };
  };
  /** @type {(row: RunRow, keys: string[]) => Attributes} */
  const ofRun = (row, keys) => ({
    href: linkTo("overview", { run: row.id }),
    "aria-label": row.label,
    "data-key": row.id,
    class: inside.has(row) ? "inside" : "outside",
    tabindex: -1,
    style: { "--colour": colourOf(row) },
    ...pickedBy([row.id]),
    onpointerleave: hideTooltip,
    /** @param {PointerEvent} event */
    onpointermove(event) {
      const lines = keys.map((key) => {
        const value = table.cell(row, key);
        const text =
          value === null
            ? "none"
            : isParam(key)
              ? cutInTheMiddle(exact(value), 40)
              : number(value, 6);
        const detail =
          metrics.includes(key) && value !== null
            ? table.direction(row, key)
              ? "best"
              : "last"
            : undefined;
        return { label: titleOf(table, key), colour: "", text, detail };
      });
      showTooltip(event, { heading: row.label, rows: lines });
    },
  });
  /** @type {(key: string, maxLength: number) => import("./sweep_scale.js").Scale} */
  const scale = (key, maxLength) =>
    scaleOf(
      rows.map((row) => table.cell(row, key)),
      maxLength,
    );
  return { table, rows, params, metrics, best, isKnown, titleWithKind, ofRun, scale };
}

/**
 * Follows a drag, with a rectangle, and gives its corners in the picture. A click gives none.
 * @type {(event: PointerEvent, shape: (from: Place, to: Place) => object, onEnd: (corners: [Place, Place] | null) => void) => void}
 */
function drag(event, shape, onEnd) {
  const picture = /** @type {Element} */ (event.currentTarget).closest("svg");
  if (!picture || event.button !== 0) return;
  event.preventDefault();
  /** @type {(at: PointerEvent) => Place} */
  const placeOf = ({ clientX, clientY }) => {
    const box = picture.getBoundingClientRect();
    return [clientX - box.left, clientY - box.top];
  };
  const from = placeOf(event);
  let rectangle = picture.appendChild(svg("rect.brush"));
  const listening = new AbortController();
  const options = { signal: listening.signal };
  /** @param {PointerEvent} move */
  const onMove = (move) =>
    rectangle.replaceWith((rectangle = svg("rect.brush", shape(from, placeOf(move)))));
  /** @param {PointerEvent} up */
  const onUp = (up) => {
    listening.abort();
    rectangle.remove();
    const to = placeOf(up);
    onEnd(Math.hypot(to[0] - from[0], to[1] - from[1]) < MAX_CLICK_PX ? null : [from, to]);
  };
  addEventListener("pointermove", onMove, options);
  addEventListener("pointerup", onUp, options);
}

/** @type {(a: Place, b: Place) => object} */
function between([x0, y0], [x1, y1]) {
  return {
    x: Math.min(x0, x1),
    y: Math.min(y0, y1),
    width: Math.abs(x1 - x0),
    height: Math.abs(y1 - y0),
  };
}

/** @type {(a: number, b: number) => Span} */
const inOrder = (a, b) => [Math.min(a, b), Math.max(a, b)];

/** @type {(text: string, title: string | undefined, attributes: Attributes) => SVGElement} */
const label = (text, title, attributes) =>
  svg("text", attributes, text, title && svg("title", {}, title));

const NO_SWEEP = "These runs have the same params. Give each run its own, or change the filter.";

/** @param {HTMLElement} card */
async function parallelCoordinates(card) {
  const { table, rows, params, best, isKnown, titleWithKind, ofRun, scale } = await load();
  /** @type {unknown[]} */
  const wanted = getJson("axes", Array.isArray) ?? [...params.slice(0, DEFAULT_PARAMS), best];
  const keys = [...new Set(wanted)].flatMap((key) =>
    typeof key === "string" && isKnown(key) ? key : [],
  );
  /** @param {string} text */
  const choices = async (text) => {
    const all = [
      ...table.keys.filter(isParam).filter(isKnown),
      ...(await table.findMetrics(text)),
      "duration_s",
    ];
    const chosen = getJson("axes", Array.isArray) ?? keys;
    return { keys: all, chosen, title: (/** @type {string} */ key) => titleOf(table, key) };
  };
  const chooser = columnChooser("Axes", choices, (chosen) =>
    set({
      axes: JSON.stringify(chosen.toSorted((a, b) => Number(isParam(b)) - Number(isParam(a)))),
    }),
  );
  const header = cardHeader("Parallel coordinates", [
    h("span", {}, "drag along an axis to filter"),
    chooser,
  ]);
  if (keys.length < 2)
    return [header, empty("No sweep", NO_SWEEP, "provtrack.start_run(params=args)")];

  const apart = Math.max(card.clientWidth / keys.length, MIN_AXIS_PX);
  const [top, bottom] = [58, HEIGHT_PX - 36];
  const yOf = (/** @type {number} */ place) => bottom - place * (bottom - top);
  const placeAt = (/** @type {number} */ y) => (bottom - y) / (bottom - top);
  const maxLength = Math.floor((apart - 8) / PX_A_CHARACTER);
  const short = abbreviator(
    keys.map((key) => titleOf(table, key)),
    maxLength,
  );
  const axes = keys.map((key, index) => ({
    key,
    x: apart * (index + 0.5),
    ...scale(key, maxLength),
  }));
  /** @param {RunRow} row */
  const path = (row) => {
    const points = axes.map(
      ({ key, x, placeOf }) => `${x.toFixed(1)} ${yOf(placeOf(table.cell(row, key))).toFixed(1)}`,
    );
    const d = `M${points.join("L")}`;
    const lacksOne = axes.some(
      ({ key, placeOf }) => !isParam(key) && placeOf(table.cell(row, key)) < 0,
    );
    const line = svg("path.run", { d, class: lacksOne ? "apart" : "" });
    return svg("a", ofRun(row, keys), svg("path.reach", { d }), line);
  };
  /** @param {typeof axes[number]} axis */
  const axis = ({ key, x, ticks, rangeOf, placesOf, isLog }) => {
    const { title, kind } = titleWithKind(key);
    const range = ranges()?.[key];
    const [low, high] = range
      ? placesOf(range).map((place) => yOf(Math.min(Math.max(place, -0.1), 1)))
      : [];
    /** @param {PointerEvent} event */
    const onpointerdown = (event) =>
      drag(
        event,
        (from, to) => between([x - 8, from[1]], [x + 8, to[1]]),
        (corners) =>
          setRanges({
            [key]: corners && rangeOf(...inOrder(placeAt(corners[0][1]), placeAt(corners[1][1]))),
          }),
      );
    return svg(
      "g.axis",
      { "data-key": key, role: "group", "aria-label": title },
      svg("path", { d: `M${x} ${top}V${bottom}` }),
      label(short(title), title, { x, y: 18, class: "title" }),
      label([kind, isLog && "log"].filter(Boolean).join(", "), undefined, { x, y: 32 }),
      low >= high && svg("rect.brush", between([x - 8, high - 3], [x + 8, low + 3])),
      ticks.map((tick) =>
        label(tick.text, tick.title, {
          x,
          y: yOf(tick.place) - 5,
          class: tick.place < 0 ? "tick apart" : "tick",
        }),
      ),
      svg("rect.handle", {
        ...between([x - 14, top - 18], [x + 14, HEIGHT_PX - 4]),
        onpointerdown,
      }),
    );
  };
  const size = { width: Math.floor(apart * keys.length), height: HEIGHT_PX };
  return [header, h("div.scroll", {}, svg("svg", size, rows.map(path), axes.map(axis)))];
}

/** @param {HTMLElement} card */
async function scatter(card) {
  const { table, rows, params, metrics, best, isKnown, titleWithKind, ofRun, scale } = await load();
  const keys = [
    ...new Set([
      ...params,
      ...metrics,
      "duration_s",
      get("scatter_x") ?? "",
      get("scatter_y") ?? "",
    ]),
  ].filter(isKnown);
  if (!keys.length)
    return [cardHeader("Scatter", null), empty("No runs", "None passes the filter.")];
  const isNumber = (/** @type {string} */ key) =>
    rows.some((row) => typeof table.cell(row, key) === "number");
  const xKey =
    keys.find((key) => key === get("scatter_x")) ??
    params.find(isNumber) ??
    params[0] ??
    "duration_s";
  const yKey = keys.find((key) => key === get("scatter_y")) ?? best;
  /** @type {[string, string][]} */
  const choices = keys.map((key) => [key, titleOf(table, key)]);
  const header = h(
    "header",
    {},
    menu("scatter_y", "Y", choices, yKey),
    menu("scatter_x", "X", choices, xKey),
  );

  const [xs, ys] = [scale(xKey, 12), scale(yKey, 12)];
  const width = card.clientWidth;
  const hasNone = xs.ticks.some((tick) => tick.place < 0);
  const [left, right, top, bottom] = [hasNone ? 124 : 92, width - 36, 24, HEIGHT_PX - 64];
  const xOf = (/** @type {number} */ place) => left + place * (right - left);
  const yOf = (/** @type {number} */ place) => bottom - place * (bottom - top);
  let taken = -Infinity;
  const xTicks = xs.ticks
    .toSorted((a, b) => a.place - b.place)
    .filter(({ place, text }) => {
      const half = (text.length * PX_A_CHARACTER) / 2;
      return xOf(place) - half > taken && Boolean((taken = xOf(place) + half + 6));
    });
  /** @param {PointerEvent} event */
  const onpointerdown = (event) =>
    drag(event, between, (corners) => {
      if (!corners) return setRanges({ [xKey]: null, [yKey]: null });
      const [[x0, y0], [x1, y1]] = corners.map(([x, y]) => [
        (x - left) / (right - left),
        (bottom - y) / (bottom - top),
      ]);
      setRanges({ [xKey]: xs.rangeOf(...inOrder(x0, x1)), [yKey]: ys.rangeOf(...inOrder(y0, y1)) });
    });
  const { kind } = titleWithKind(yKey);
  const remarks = [
    kind && `y is each run's ${kind}`,
    xs.isLog && "log x",
    ys.isLog && "log y",
    "drag to filter",
  ];
  const picture = svg(
    "svg",
    { width, height: HEIGHT_PX },
    ys.ticks.map(({ place, text, title }) => [
      svg("path.rule", { d: `M80 ${yOf(place)}H${right + 12}` }),
      label(text, title, { x: 74, y: yOf(place) + 4, class: place < 0 ? "end apart" : "end" }),
    ]),
    xTicks.map(({ place, text, title }) =>
      label(text, title, { x: xOf(place), y: HEIGHT_PX - 28 }),
    ),
    label(remarks.filter(Boolean).join(" · "), undefined, {
      x: width - 16,
      y: HEIGHT_PX - 8,
      class: "end",
    }),
    svg("rect.handle", { ...between([76, 0], [width, HEIGHT_PX - 36]), onpointerdown }),
    rows.map((row) => {
      const at = {
        cx: xOf(xs.placeOf(table.cell(row, xKey))),
        cy: yOf(ys.placeOf(table.cell(row, yKey))),
      };
      return svg(
        "a",
        ofRun(row, [...new Set([xKey, yKey])]),
        svg("circle", {
          ...at,
          class: at.cy > bottom || at.cx < left ? "apart" : "",
          r: rows.length > 200 ? 3 : 5,
        }),
      );
    }),
  );
  return [header, h("div.scroll", {}, picture)];
}
