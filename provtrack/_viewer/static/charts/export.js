// Saves a chart: its numbers as CSV, or its picture as SVG or PNG.

import { h, svg } from "../dom.js";
import { abbreviator } from "../names.js";
import { attempt, closePopover, download, openPopover } from "../popups.js";
import { iconButton } from "../widgets.js";
import { MARGIN_PX, asSvg, leftMarginOf } from "./plot.js";

const LINE_PX = 17;
const PADDING_PX = 16;
const PX_A_CHARACTER = 6.4;
const PNG_SCALE = 2;

/** @type {(title: string, host: Element, figure: Figure) => HTMLElement} */
export function exportButton(title, host, figure) {
  const name =
    title
      .replace(/[^\p{L}\d_.=-]+/gu, "_")
      .replace(/^[._]+|_+$/g, "")
      .slice(0, 120) || "chart";
  /** @type {Record<string, () => Promise<Blob>>} */
  const makers = {
    CSV: async () => new Blob(["\ufeff", asCsv(await figure.table())], { type: "text/csv" }),
    SVG: async () => new Blob([await picture(title, host, figure)], { type: "image/svg+xml" }),
    PNG: async () => asPng(await picture(title, host, figure)),
  };
  const choices = Object.entries(makers).map(([format, make]) => () => {
    const onclick = () => {
      closePopover();
      attempt("The export", async () => download(await make(), `${name}.${format.toLowerCase()}`));
    };
    return h("button.quiet", { onclick }, format);
  });
  return iconButton("download", `Export ${title}`, (event) =>
    openPopover(event, "Export", () =>
      h(
        "div.choices",
        {},
        choices.map((choice) => choice()),
      ),
    ),
  );
}

/** @param {Cell[][]} rows */
function asCsv(rows) {
  /** @param {Cell} cell */
  const field = (cell) => {
    if (typeof cell !== "string") return cell ?? "";
    // A spreadsheet would take text that starts so for a formula.
    const text = /^\s*[=+\-@]|^[\t\r]/.test(cell) ? `'${cell}` : cell;
    return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
}

/** @type {(title: string, host: Element, figure: Figure) => Promise<string>} */
async function picture(title, host, figure) {
  const { markup, width, height } = await asSvg(host);
  const perLine = Math.floor((width - 2 * PADDING_PX - 26) / PX_A_CHARACTER);
  /** @type {SVGElement[]} */
  const parts = [];
  let top = PADDING_PX / 2;
  /** @type {(text: string, x: number, attributes: object) => void} */
  const write = (text, x, attributes) => {
    // XML has no way to spell a control character.
    const safe = text.toWellFormed().replace(/\p{Cc}/gu, " ");
    for (const line of safe.match(new RegExp(`.{1,${perLine}}(?=\\s|$)|.{1,${perLine}}`, "gu")) ??
      []) {
      parts.push(svg("text", { x, y: (top += LINE_PX), ...attributes }, line));
    }
  };
  write(title, PADDING_PX, { "font-weight": 600, "font-size": 12 });
  const plotTop = top + 8;
  for (const { text, at } of figure.labels ?? []) {
    const y = plotTop + MARGIN_PX.t + at * (height - MARGIN_PX.t - MARGIN_PX.b) + 4;
    const place = { x: leftMarginOf(figure) - 8, y, "text-anchor": "end" };
    parts.push(svg("text", place, text.toWellFormed().replace(/\p{Cc}/gu, " ")));
  }
  top = plotTop + height;
  const { legend = [], scale, notes = [], cautions = [] } = figure;
  const ends = scale && [
    { label: scale.low, colour: scale.colours[0] },
    { label: scale.high, colour: scale.colours[scale.colours.length - 1] },
  ];
  const short = abbreviator(
    legend.map((entry) => entry.label),
    perLine,
  );
  for (const { label, colour, dash } of /** @type {LegendEntry[]} */ ([
    ...(ends ?? []),
    ...legend,
  ])) {
    const stroke = { stroke: colour, "stroke-width": 3, "stroke-dasharray": dash?.join(" ") };
    parts.push(svg("path", { d: `M${PADDING_PX} ${top + LINE_PX - 4}h20`, ...stroke }));
    write(short(label), PADDING_PX + 26, {});
  }
  for (const text of [notes.filter(Boolean).join(" · "), ...cautions]) {
    write(text, PADDING_PX, { fill: "#646c80" });
  }
  const page = svg(
    "svg",
    {
      width,
      height: top + PADDING_PX,
      "font-family": "sans-serif",
      "font-size": 11,
      fill: "#1a1d27",
    },
    svg("rect", { width: "100%", height: "100%", fill: "#fff" }),
    parts,
  );
  const outer = new XMLSerializer().serializeToString(page);
  return `${outer.slice(0, -"</svg>".length)}<g transform="translate(0 ${plotTop})">${markup}</g></svg>`;
}

/** @type {(markup: string) => Promise<Blob>} */
async function asPng(markup) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(markup)}`;
  await image.decode();
  const canvas = new OffscreenCanvas(image.width * PNG_SCALE, image.height * PNG_SCALE);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}
