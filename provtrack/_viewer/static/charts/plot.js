// The only file that speaks to plotly.js. It is given numbers and never a user's text, in which it
// would read tags and links; so titles, legends and tooltips are plain elements of our own.

import { h } from "../dom.js";
import { patch } from "../patch.js";
import { pick } from "../picking.js";
import { hideTooltip, showTooltip } from "../popups.js";
import { isReport, unpack } from "../source.js";

// Greys that suit both themes.
export const INK = "#868da0";
const GRID = "rgba(134, 141, 160, 0.16)";
export const MARGIN_PX = { l: 48, r: 18, t: 8, b: 28 };
const MAX_CLICK_PX = 4;
const PX_A_CHARACTER = 6.2;

/** @typedef {HTMLElement & {layout: any, on: (event: string, listener: (change: any) => void) => void}} Plot */

const cursor = h("div.cursor", { hidden: true });
const dot = h("div.snap", { hidden: true });
/** @type {WeakMap<Element, Figure>} */
const figures = new WeakMap();
/** @type {Promise<unknown> | undefined} */
let library;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();

async function addLibrary() {
  if (isReport) return document.head.append(h("script", {}, await unpack("library")));
  return new Promise((onload, fail) => {
    const onerror = () => fail(new Error("The chart library did not load. Reload the page."));
    document.head.append(h("script", { src: "plotly.js", onload, onerror }));
  });
}

export function loadPlotly() {
  return (library ??= addLibrary());
}

// An element that has left the page has no size, which is the moment to let go of its chart.
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect: box } of entries) {
    const { layout } = /** @type {Plot} */ (target);
    if (!target.isConnected) {
      sizes.unobserve(target);
      Plotly.purge(target);
      if (target.parentElement?.contains(cursor)) hideTooltip();
    } else if (
      box.width &&
      Math.abs(box.width - layout.width) + Math.abs(box.height - layout.height) > 2
    ) {
      Plotly.relayout(target, { width: box.width, height: box.height });
    }
  }
});

/** An element to draw in. */
export const plotHost = () => h("div.chart", { role: "img" }, h("div.plot"), h("div.labels"));

/** @type {(host: Element, figure: Figure) => Promise<void>} */
export async function plot(host, figure) {
  await loadPlotly();
  // One chart at a time, so that the first is seen, and the page answers, before the last is done.
  const turn = queue.then(() => draw(host, figure));
  queue = turn.catch(() => {}).then(() => new Promise((wake) => setTimeout(wake)));
  return turn;
}

/** @type {(host: Element, figure: Figure) => Promise<void>} */
async function draw(host, figure) {
  if (!host.isConnected) return;
  const element = /** @type {Plot} */ (host.children[0]);
  const isNew = !figures.has(element);
  figures.set(element, figure);
  const width = `${leftMarginOf(figure) - 8}px`;
  patch(
    host.children[1],
    figure.labels?.map(({ text, title, at }) =>
      h("span", { title, style: { top: `${100 * at}%`, width } }, text),
    ),
  );
  const traces = figure.traces.map((trace, index) => ({
    ...trace,
    ids: undefined,
    uid: `t${index}`,
  }));
  await Plotly.react(element, traces, layoutOf(figure, element), {
    displayModeBar: false,
    showTips: false,
    doubleClick: "autosize",
    showAxisRangeEntryBoxes: false,
  });
  figure.traces.forEach(({ ids }, index) => {
    element.querySelector(`.tracet${index}`)?.setAttribute("data-ids", JSON.stringify(ids ?? []));
  });
  if (isNew) listen(element);
  // The box may be back at the size that was last observed, though the chart was drawn for another.
  sizes.unobserve(element);
  sizes.observe(element);
}

/** @param {Figure} figure */
export function leftMarginOf({ labels }) {
  const longest = Math.max(...(labels ?? []).map((label) => label.text.length));
  return labels?.length ? Math.round(28 + PX_A_CHARACTER * longest) : MARGIN_PX.l;
}

/** @type {(host: Element) => Promise<{markup: string, width: number, height: number}>} */
export async function asSvg(host) {
  const element = /** @type {Plot} */ (host.children[0]);
  const { width, height } = element.layout;
  const markup = await Plotly.toImage(element, {
    format: "svg",
    imageDataOnly: true,
    width,
    height,
  });
  return { markup, width, height };
}

/**
 * Past its SI prefixes plotly.js writes a styled superscript, which the page's policy refuses.
 * @type {(traces: Figure["traces"], axis: string) => object}
 */
function exponents(traces, axis) {
  /** @param {number} value */
  const isExtreme = (value) => value && (Math.abs(value) > 1e13 || Math.abs(value) < 1e-13);
  return { exponentformat: traces.some((trace) => trace[axis]?.some(isExtreme)) ? "e" : "SI" };
}

/** @type {(figure: Figure, element: HTMLElement) => object} */
function layoutOf(figure, element) {
  const { traces, x, y, shapes, layout, labels } = figure;
  const axis = {
    gridcolor: GRID,
    zeroline: false,
    automargin: !labels,
    minexponent: 4,
    ticklabelstandoff: 6,
  };
  const across = { showgrid: false, showline: true, linecolor: GRID, tickangle: 0 };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { ...MARGIN_PX, l: leftMarginOf(figure) },
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: INK },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: false,
    xaxis: { ...axis, ...exponents(traces, "x"), ...across, ...x },
    yaxis: { ...axis, ...exponents(traces, "y"), fixedrange: true, nticks: 6, ...y },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true }, // for marks
    shapes,
    ...layout,
  };
}

/** @param {Plot} element */
function listen(element) {
  element.addEventListener("pointermove", (event) => hover(element, event));
  element.addEventListener("pointerleave", () => hover(element, null));
  element.addEventListener("pointerdown", (down) => {
    const x = hover(element, down)?.x;
    /** @param {PointerEvent} up */
    const onUp = (up) => {
      const isClick =
        Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < MAX_CLICK_PX;
      if (isClick && x !== undefined && down.button === 0) figures.get(element)?.onPick?.(x);
    };
    addEventListener("pointerup", onUp, { once: true, capture: true });
  });
  element.on("plotly_relayout", (change) => {
    const onZoom = figures.get(element)?.onZoom;
    const [low, high] = element.layout.xaxis.range ?? [];
    if (change["xaxis.autorange"]) onZoom?.(null);
    else if (Object.keys(change).some((key) => key.startsWith("xaxis.range")))
      onZoom?.([low, high]);
  });
}

/** @type {(element: Plot, event: PointerEvent | null) => Tip | null} */
function hover(element, event) {
  const area = element.querySelector(".nsewdrag")?.getBoundingClientRect();
  const pointer = event && area && pointerIn(element, area, event);
  const tip = (pointer && figures.get(element)?.hover(pointer)) ?? null;
  pick(tip?.picked ?? []);
  cursor.hidden = dot.hidden = true;
  if (!(event && area && pointer && tip)) {
    hideTooltip();
    return null;
  }
  showTooltip(event, tip);
  if (tip.x !== undefined && tip.y !== undefined) {
    const box = element.getBoundingClientRect();
    const [left, top] = [pointer.leftOf(tip.x), pointer.topOf(tip.y)];
    element.parentElement?.append(cursor, dot);
    cursor.style.left = dot.style.left = `${area.left - box.left + left}px`;
    dot.style.top = `${area.top - box.top + top}px`;
    cursor.hidden = left < 0 || left > area.width;
    dot.hidden = cursor.hidden || !(top >= 0 && top <= area.height);
  }
  return tip;
}

/** @type {(element: Plot, area: DOMRect, event: PointerEvent) => Pointer | null} */
function pointerIn({ layout }, { x: areaLeft, y: areaTop, width, height }, event) {
  const [left, top] = [event.clientX - areaLeft, event.clientY - areaTop];
  const [[x0, x1], [y0, y1]] = [layout.xaxis.range ?? [], layout.yaxis.range ?? [0, 1]];
  if (left < -6 || left > width + 6 || top < -6 || top > height + 6 || x0 === undefined)
    return null;
  const onScale = layout.yaxis.type === "log" ? Math.log10 : Number;
  return {
    left,
    top,
    height,
    x: x0 + (left / width) * (x1 - x0),
    y: y1 + (top / height) * (y0 - y1),
    leftOf: (x) => (width * (x - x0)) / (x1 - x0),
    topOf: (y) => (height * (onScale(y) - y1)) / (y0 - y1),
  };
}
