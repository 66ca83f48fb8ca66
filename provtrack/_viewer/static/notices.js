// What the record says of itself. "Nothing was found" and "could not tell" never look alike.

import { h, icon } from "./dom.js";
import { count } from "./format.js";
import { withCode } from "./live.js";
import { isReport, request } from "./source.js";

const MAX_GAPS_AT_FIRST = 3;

/**
 * It was looked for, and it is not there.
 * @param {string} text
 */
export function nothingFound(text) {
  return h("p.verdict.clear", {}, icon("check"), h("span", {}, withCode(text)));
}

/**
 * It could not be looked for.
 * @type {(text: string, ...more: Child[]) => HTMLElement}
 */
export const couldNotTell = (text, ...more) => {
  const words = h("span", {}, h("b", {}, "Could not tell. "), withCode(text), more);
  return h("div.verdict.unknown", {}, icon("question"), words);
};

/**
 * The gaps of each of these runs in any of these parts of its record, or in any part.
 * @type {(runs: string[], ...parts: string[]) => Promise<Gap[][]>}
 */
export const gapsOf = async (runs, ...parts) => {
  const byRun = await request("gaps", isReport ? {} : { runs: runs.toSorted() });
  /** @param {Gap} gap */
  const matters = (gap) => !parts.length || gap.affects.some((part) => parts.includes(part));
  return runs.map((run) => byRun[run].filter(matters));
};

/** @type {(gaps: Gap[], title?: string) => Child} */
export function gapNotice(gaps, title = `The record has ${count(gaps.length, "gap")}`) {
  const lines = gaps.map(({ affects, message }) => [
    h("b", {}, `${affects.join(", ")}: `),
    message,
  ]);
  return cautionNotice(lines, title);
}

/** @type {(lines: Child[], title?: string | null, label?: string) => Child} */
export function cautionNotice(lines, title = null, label = "Gaps") {
  const paragraphs = lines.map((line) =>
    h("p", {}, typeof line === "string" ? withCode(line) : line),
  );
  const rest = paragraphs.slice(MAX_GAPS_AT_FIRST);
  return (
    lines.length > 0 &&
    h(
      "section.callout.warn",
      { "aria-label": label, "data-key": `${label} ${title}` },
      title && h("h2", {}, title),
      paragraphs.slice(0, MAX_GAPS_AT_FIRST),
      rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest),
    )
  );
}

/**
 * The kinds of each run's error-level findings. A report has one answer, for all of its runs.
 * @param {string[]} runs
 */
export const errorsOf = (runs) => request("errors", isReport ? {} : { runs: runs.toSorted() });
