// A card with a chart, which is loaded and kept up to date only while it is near the screen.

import { h } from "../dom.js";
import { isNearScreen, live, problem } from "../live.js";
import { abbreviator } from "../names.js";
import { cautionNotice } from "../notices.js";
import { pickedBy } from "../picking.js";
import { signatureOf } from "../source.js";
import { cardHeader, swatch } from "../widgets.js";
import { exportButton } from "./export.js";
import { loadPlotly, plot, plotHost } from "./plot.js";

/**
 * @typedef {object} Head
 * @property {string} title
 * @property {Child} [aside]
 * @property {Child} [controls] They go below the chart.
 * @property {boolean} [isWide]
 */

/**
 * The figure is drawn again only when what `load` gives has changed.
 * @template Data
 * @param {string} key
 * @param {() => Head | Promise<Head>} headOf
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Figure} figureOf
 */
export function chartCard(key, headOf, load, figureOf) {
  /** @type {HTMLElement | undefined} */
  let host;
  /** @type {{signature: string, figure: Figure} | undefined} */
  let shown;
  return live(h("section.card.picking", { "data-key": key }), async (card) => {
    const chart = (host ??= plotHost());
    const [head, isNear] = await Promise.all([headOf(), isNearScreen(card)]);
    /** @type {(figure?: Figure, trouble?: Child) => Child} */
    const content = (figure, trouble) => {
      card.setAttribute("aria-label", head.title);
      card.classList.toggle("wide", Boolean(head.isWide));
      chart.setAttribute("aria-label", `Chart of ${head.title}`);
      chart.classList.toggle("failed", Boolean(trouble));
      chart.style.minHeight = figure?.heightPx ? `${figure.heightPx}px` : "";
      const buttons = [head.aside, figure && exportButton(head.title, chart, figure)];
      const below = figure ? footer(figure, Boolean(head.isWide)) : h("footer.legend");
      return [cardHeader(head.title, buttons), chart, trouble, below, head.controls];
    };
    let next = shown;
    try {
      // The request goes out first, since plotly.js takes the only thread for a while.
      const [data] = isNear ? await Promise.all([load(), loadPlotly()]) : [];
      const signature = signatureOf(data);
      if (isNear && signature !== shown?.signature) {
        next = { signature, figure: figureOf(/** @type {Data} */ (data)) };
      }
    } catch (error) {
      return (draw) => draw(content(undefined, problem(error)));
    }
    return async (draw) => {
      const isChanged = next !== shown;
      shown = next;
      draw(content(next?.figure));
      if (next && isChanged) await plot(chart, next.figure);
    };
  });
}

/** @type {(figure: Figure, isWide: boolean) => Child} */
function footer({ legend = [], scale, notes = [], cautions = [] }, isWide) {
  const short = abbreviator(
    legend.map((entry) => entry.label),
    legend.length < 3 ? 120 : isWide || legend.length <= 8 ? 44 : 30,
  );
  /** @param {LegendEntry} entry */
  const item = ({ label, colour, dash, ids }) =>
    h("span.entry", { title: label, ...pickedBy(ids) }, swatch(colour, dash), short(label));
  const gradient = scale && { background: `linear-gradient(90deg, ${scale.colours.join(",")})` };
  const note = notes.filter(Boolean).join(" · ");
  return [
    h(
      "footer.legend",
      {},
      h(
        "div.entries",
        {},
        scale &&
          h("span.scale", {}, scale.low, h("span.gradient", { style: gradient }), scale.high),
        legend.map(item),
      ),
      note && h("p.note", {}, note),
    ),
    cautionNotice(cautions),
  ];
}
