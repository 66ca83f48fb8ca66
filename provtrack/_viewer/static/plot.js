// @ts-nocheck
// The only file that speaks to plotly.js. It is given numbers and never a user's text, in which it
// would read tags and links; so titles, legends and tooltips are plain elements of our own.

import { h, nodes } from "./dom.js";
import { number } from "./format.js";
import { isReport, unpack } from "./source.js";
import { swatch } from "./widgets.js";

// Greys that suit both themes.
const INK = "#868da0";
const GRID = "rgba(134, 141, 160, 0.16)";
const MAX_IN_TOOLTIP = 12;
const tooltip = h("div.tooltip", { hidden: true });
const cursor = h("div.cursor", { hidden: true });
const figures = new WeakMap();
let library;

async function addLibrary() {
  document.body.append(tooltip);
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
    if (!target.isConnected) {
      sizes.unobserve(target);
      Plotly.purge(target);
      tooltip.hidden = true;
    } else if (
      box.width &&
      Math.abs(box.width - target.layout.width) + Math.abs(box.height - target.layout.height) > 2
    ) {
      Plotly.relayout(target, { width: box.width, height: box.height });
    }
  }
});

/**
 * Draws in `host`, over whatever chart it had. A trace with `tip: {label, colour, text(point)}`
 * shows in the tooltip, under `heading(x)`. `onZoom` gets a span or null, and `onPick` an x.
 */
export async function plot(host, figure) {
  await loadPlotly();
  if (!host.isConnected) return;
  if (!host.querySelector(".plot")) host.replaceChildren(h("div.plot"));
  const element = host.firstChild;
  const isNew = !figures.has(element);
  figures.set(element, figure);
  const traces = figure.traces.map(({ tip, ...rest }) => ({
    ...rest,
    hoverinfo: tip ? "none" : "skip",
  }));
  await Plotly.react(element, traces, layoutOf(figure, element), {
    displayModeBar: false,
    showTips: false,
    doubleClick: "autosize",
    showAxisRangeEntryBoxes: false,
  });
  if (isNew) listen(element);
}

/** Past its SI prefixes plotly.js writes a styled superscript, which the page's policy refuses. */
function exponents(traces, axis) {
  const isExtreme = (value) => value && (Math.abs(value) > 1e13 || Math.abs(value) < 1e-13);
  return { exponentformat: traces.some((trace) => trace[axis].some(isExtreme)) ? "e" : "SI" };
}

function layoutOf({ traces, x, y, shapes, layout }, element) {
  const axis = {
    gridcolor: GRID,
    zeroline: false,
    automargin: true,
    minexponent: 4,
    ticklabelstandoff: 6,
  };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 48, r: 16, t: 8, b: 28 },
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: INK },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x",
    hoverdistance: -1,
    xaxis: {
      ...axis,
      ...exponents(traces, "x"),
      showgrid: false,
      showline: true,
      linecolor: GRID,
      ...x,
    },
    yaxis: { ...axis, ...exponents(traces, "y"), fixedrange: true, nticks: 6, ...y },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true }, // for marks
    shapes,
    ...layout,
  };
}

function listen(element) {
  sizes.observe(element);
  element.on("plotly_hover", (event) => {
    element.after(cursor);
    showTooltip(element, event);
  });
  element.on("plotly_unhover", () => (tooltip.hidden = cursor.hidden = true));
  element.on("plotly_click", (event) => {
    const figure = figures.get(element);
    figure.onPick?.(nearest(figure, event).x);
  });
  element.on("plotly_relayout", (change) => {
    const { onZoom } = figures.get(element);
    if (change["xaxis.autorange"]) onZoom?.(null);
    else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
      onZoom?.([...element.layout.xaxis.range]);
    }
  });
}

/** Of the points under the pointer, the nearest that is on a line, and no mark. */
function nearest(figure, { points, xvals }) {
  const distance = (point) =>
    figure.traces[point.curveNumber].yaxis ? Infinity : Math.abs(point.x - xvals[0]);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

function showTooltip(element, hover) {
  const figure = figures.get(element);
  const { points, event } = hover;
  const near = nearest(figure, hover);
  // A point's `bbox` is measured from the same edge as the cursor is.
  const leftOf = ({ bbox }) => (bbox.x0 + bbox.x1) / 2;
  const pointerLeft = event.clientX - element.offsetParent.getBoundingClientRect().left;
  const isClose = (point) => Math.abs(leftOf(point) - pointerLeft) < 6;
  const isOnALine = ({ data }) => data.type !== "bar" && data.yaxis !== "y2";
  const rows = points
    .filter((point) => !figure.traces[point.curveNumber].yaxis || isClose(point))
    .sort((a, b) => a.curveNumber - b.curveNumber)
    .map((point) => {
      const { label, colour, dash, text } = figure.traces[point.curveNumber].tip;
      const elsewhere = isOnALine(point) && point.x !== near.x;
      const value = [text(point), elsewhere && h("small", {}, ` at ${number(point.x)}`)];
      return h("div", {}, swatch(colour, dash), h("span.name", {}, label), h("b", {}, value));
    });
  const left = rows.length - MAX_IN_TOOLTIP;
  tooltip.replaceChildren(
    h("header", {}, figure.heading(near)),
    ...nodes([rows.slice(0, MAX_IN_TOOLTIP), left > 0 && h("small", {}, `and ${left} more`)]),
  );
  tooltip.hidden = false;
  cursor.hidden = !isOnALine(near);
  cursor.style.left = `${leftOf(near)}px`;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fitsRight = event.clientX + width + 24 < innerWidth;
  tooltip.style.left = `${Math.max(event.clientX + (fitsRight ? 16 : -width - 16), 4)}px`;
  tooltip.style.top = `${Math.max(Math.min(event.clientY + 16, innerHeight - height - 8), 4)}px`;
}
