// @ts-nocheck
// Images, histograms and texts, each with a slider over its steps.

import { colour } from "../colours.js";
import { h } from "../dom.js";
import { metricName, number } from "../format.js";
import { live } from "../live.js";
import { plot } from "../plot.js";
import { request } from "../source.js";
import { get, getJson, set } from "../state.js";
import { card, empty, pager, search } from "../widgets.js";

const CALLS = [
  'run.log_image("input", image, step=step)',
  'run.log_histogram("weights", tensor, step=step)',
  'run.log({"completion": text}, step=step)',
];
const SMALL_IMAGE_PX = 200;

export function mediaView(run) {
  const page = pager(24);
  const load = async () => {
    const all = await request("media", { run });
    const wanted = get("media", "").toLowerCase();
    const matching = all.filter(({ metric }) => metricName(metric).toLowerCase().includes(wanted));
    return {
      ...page.cut(matching.map(({ kind, metric }) => ({ kind, metric }))),
      hasAny: all.length > 0,
    };
  };
  const toolbar = h("div.toolbar.inline", { hidden: true }, search("media", "Filter by name"));
  const grid = live(h("div"), load, ({ items, left, hasAny }) => {
    toolbar.hidden = !hasAny;
    if (!hasAny)
      return empty(
        "No images, histograms or texts",
        "Log them by step, as you would a number.",
        CALLS.join("\n"),
      );
    return [
      h(
        "div.grid",
        {},
        items.map((item) => mediaCard(run, item)),
      ),
      page.button(left),
    ];
  });
  return [toolbar, grid];
}

/** Until its slider is moved, or once it is back at the end, a card shows the newest. */
function mediaCard(run, { kind, metric }) {
  const name = `${kind}:${metricName(metric)}`;
  const oninput = () => set({ [name]: slider.value === slider.max ? null : slider.value });
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": `Step of ${metricName(metric)}`,
    oninput,
  });
  const caption = h("output");
  const load = async () => {
    const isThis = (media) =>
      media.kind === kind && JSON.stringify(media.metric) === JSON.stringify(metric);
    const last = (await request("media", { run })).find(isThis).count - 1;
    const index = Math.min(Math.max(getJson(name, Number.isInteger) ?? last, 0), last);
    Object.assign(slider, { max: last, value: index, disabled: last === 0 });
    return request("frame", { run, kind, metric, index });
  };
  const body = live(h("div.frame", { class: kind }), load, (frame) => {
    caption.textContent = `step ${number(frame.step)}${frame.rank ? ` · rank ${frame.rank}` : ""}`;
    return { image, histogram, text }[kind](frame, body, metricName(metric));
  });
  return card(metricName(metric), kind, body, h("footer.slider", {}, slider, caption));
}

function image({ png, width, step }, _, name) {
  const attributes = { src: `data:image/png;base64,${png}`, alt: `${name} at step ${step}` };
  return h("img", { ...attributes, class: width < SMALL_IMAGE_PX ? "small" : "" });
}

function text({ text: start, length }) {
  const left = length - [...start].length;
  return h(
    "pre.scroll",
    { tabindex: 0 },
    start,
    left > 0 && `\n… and ${number(left)} more characters`,
  );
}

function histogram({ left, right, count }, host) {
  const bars = {
    type: "bar",
    x: left.map((edge, index) => (edge + right[index]) / 2),
    y: count,
    marker: { color: colour(0), line: { width: 0 } },
    tip: { label: "count", colour: colour(0), text: (point) => number(point.y) },
  };
  const heading = ({ pointIndex: index }) => `${number(left[index])} to ${number(right[index])}`;
  return plot(host, { traces: [bars], heading, layout: { bargap: 0.12, uirevision: "kept" } });
}
