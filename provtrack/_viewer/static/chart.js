// @ts-nocheck
// A card with a chart, which is loaded and kept up to date only while it is near the screen.

import { h, nodes } from "./dom.js";
import { live, update } from "./live.js";
import { plot, loadPlotly } from "./plot.js";
import { card, swatch } from "./widgets.js";

const MAX_IN_LEGEND = 8;
const visibilityListeners = new WeakMap();
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      // A chart that left the page unseen is told too, or its loader would wait for ever.
      visibilityListeners.get(target)(isIntersecting && target.isConnected);
      if (!target.isConnected) observer.unobserve(target);
    }
  },
  { rootMargin: "300px", scrollMargin: "300px" },
);

function legend(entries) {
  const left = entries.length - MAX_IN_LEGEND;
  return [
    entries
      .slice(0, MAX_IN_LEGEND)
      .map(({ label, colour, dash }) =>
        h("span.entry", { title: label }, swatch(colour, dash), h("span.name", {}, label)),
      ),
    left > 0 && h("span.entry", {}, `and ${left} more`),
  ];
}

/** `figureOf(await load())` gives what `plot` takes, with its `legend` and a `note`. */
export function chart(title, aside, load, figureOf) {
  const footer = h("footer.legend");
  const host = h("div.chart", { role: "img", "aria-label": `Chart of ${title}` });
  let isNear = new Promise((resolve) =>
    visibilityListeners.set(host, (isNow) => {
      isNear = isNow;
      resolve(isNow);
      if (isNow) update(host);
    }),
  );
  let last = null;
  const loadIfNear = async () => {
    if (await isNear) [last] = await Promise.all([load(), loadPlotly()]);
    return last;
  };
  live(host, loadIfNear, async (data) => {
    if (data === null) return;
    const figure = figureOf(data);
    const note = figure.note && h("span.note", {}, figure.note);
    footer.replaceChildren(...nodes([legend(figure.legend ?? []), note]));
    await plot(host, figure);
  });
  observer.observe(host);
  return card(title, aside, host, footer);
}
