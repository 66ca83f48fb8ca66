// What the run printed. The whole log is searched, and a few pages of it are on the page at a time.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { live, update } from "../live.js";
import { gapNotice, gapsOf } from "../notices.js";
import { isReport, request } from "../source.js";
import { get, getInteger, link, set } from "../state.js";
import { empty, menu, search } from "../widgets.js";

const MAX_PAGES = 5;
const NEAR_PX = 400;
const AT_THE_END_PX = 40;

const filters = () => ({
  find: get("find") || null,
  stream: ["stdout", "stderr"].find((name) => name === get("stream")) ?? null,
  rank: getInteger("rank"),
});

/**
 * One page of the lines that match, or the last. A report has its lines as one page.
 * @type {(run: string, page: number | null) => Promise<ConsolePage>}
 */
async function pageOf(run, page) {
  if (!isReport) return request("console", { run, ...filters(), page });
  const whole = await request("console", { run });
  const { find, stream, rank } = filters();
  const { lines, page_lines: size } = whole;
  const wanted = find?.toLowerCase() ?? "";
  const matching = [...lines.text.keys()].filter(
    (at) =>
      (stream === null || lines.stream[at] === stream) &&
      (rank === null || lines.rank[at] === rank) &&
      (!wanted || lines.text[at].toLowerCase().includes(wanted)),
  );
  const index = Math.min(page ?? Infinity, Math.max(Math.ceil(matching.length / size) - 1, 0));
  const shown = matching.slice(index * size, (index + 1) * size);
  /** @type {any} */
  const cut = Object.fromEntries(
    Object.entries(lines).map(([name, cells]) => [name, shown.map((at) => cells[at])]),
  );
  return { ...whole, matching: matching.length, page: index, lines: cut };
}

/**
 * How many lines at the start a report had no room for.
 * @param {string} run
 */
async function leftOut(run) {
  const whole = isReport ? await request("console", { run }) : null;
  return whole ? whole.total - whole.matching : 0;
}

/** @param {string} run */
export function logView(run) {
  return live(h("div.stack.filling"), async () => {
    const [{ total, matching, ranks, without_rank: unknown }, [gaps], missing] = await Promise.all([
      pageOf(run, null),
      gapsOf([run], "console"),
      leftOut(run),
    ]);
    if (!total) {
      const text = "It is kept for a command that provtrack starts.";
      return [
        gapNotice(gaps),
        empty("No console output on record", text, "provtrack run -- python train.py"),
      ];
    }
    /** @type {(value: string) => [string, string]} */
    const same = (value) => [value, value];
    const hasRanks = ranks.length + Math.min(unknown, 1) > 1 || ranks[0] > 0;
    const counted = [
      `${matching < total - missing ? `${number(matching)} of ` : ""}${count(total - missing, "line")}`,
      missing > 0 && `the report lacks the first ${number(missing)}`,
      unknown > 0 && `${number(unknown)} of no known rank`,
    ];
    /** @type {(label: string, line: number | string) => Child} */
    const jump = (label, line) =>
      h(
        "button",
        { "data-key": label, onclick: () => set({ line, jump: (getInteger("jump") ?? 0) + 1 }) },
        label,
      );
    return [
      gapNotice(gaps),
      h(
        "div.toolbar.inline",
        {},
        search("find", "Filter lines"),
        menu("stream", "Stream", [["", "Both"], same("stdout"), same("stderr")]),
        hasRanks && menu("rank", "Rank", [["", "All"], ...ranks.map(String).map(same)]),
        h("span.dim.push", {}, counted.filter(Boolean).join(" · ")),
        jump("Start", "start"),
        jump("End", "end"),
      ),
      terminal(run, hasRanks),
    ];
  });
}

/**
 * It keeps to the end of a growing log, unless the reader has scrolled up or selected text.
 * @type {(run: string, hasRanks: boolean) => HTMLElement}
 */
function terminal(run, hasRanks) {
  const isFiltered = Object.values(filters()).some((value) => value !== null);
  const wanted = isFiltered ? null : getInteger("line");
  /** @type {Span | null} The pages that are shown, or null for the last ones. */
  let pinned = get("line") === "start" ? [0, 1] : null;
  /** @type {Span} */
  let shown = [0, 0];
  let lastPage = 0;
  let isFirst = true;
  const onscroll = () => {
    const below = screen.scrollHeight - screen.scrollTop - screen.clientHeight;
    const [first, last] = shown;
    if (below < AT_THE_END_PX && last === lastPage) pinned = null;
    else if (screen.scrollTop < NEAR_PX && first > 0)
      pinned = [first - 1, Math.min(last, first + MAX_PAGES - 2)];
    else if (below < NEAR_PX && last < lastPage)
      pinned = [Math.max(first, last + 2 - MAX_PAGES), last + 1];
    else pinned = shown;
    if (pinned && pinned !== shown) update(screen);
  };
  const key = JSON.stringify([filters(), get("line"), get("jump"), hasRanks]);
  const attributes = {
    tabindex: 0,
    role: "log",
    "aria-label": "Console output",
    "aria-live": "off",
  };
  const screen = h("div.terminal", { ...attributes, "data-key": key, onscroll });
  return live(screen, async () => {
    const end = await pageOf(run, null);
    lastPage = end.page;
    if (isFirst && wanted !== null) {
      const page = Math.min(
        Math.floor((wanted - 1 - (await leftOut(run))) / end.page_lines),
        lastPage,
      );
      pinned = [Math.max(page - 1, 0), Math.max(page + 1, 0)];
    }
    if (!getSelection()?.isCollapsed && screen.contains(getSelection()?.anchorNode ?? null))
      pinned ??= shown;
    const [first, last] = pinned ?? [Math.max(lastPage - 1, 0), lastPage];
    /** @type {Span} */
    const range = [Math.min(first, lastPage), Math.min(last, lastPage)];
    const numbers = Array.from({ length: range[1] - range[0] + 1 }, (_, index) => range[0] + index);
    const pages = await Promise.all(
      numbers.map((page) => (page === lastPage ? end : pageOf(run, page))),
    );
    const lines = pages.flatMap(({ lines: { number: places, stream, rank, text } }) =>
      text.map((each, at) =>
        lineOf(places[at], stream[at], hasRanks ? rank[at] : undefined, each, isFiltered, wanted),
      ),
    );
    return (draw) => {
      // Pages come and go above the line that is being read, which must stay where it is.
      const anchor = [...screen.children].find(
        (line) => /** @type {HTMLElement} */ (line).offsetTop >= screen.scrollTop,
      );
      const before = anchor?.getBoundingClientRect().top ?? 0;
      screen.style.setProperty("--digits", String(String(end.total).length));
      draw(
        lines.length
          ? lines
          : h("p.problem", {}, `None of the ${count(end.total, "line")} matches.`),
      );
      shown = range;
      if (!pinned) screen.scrollTop = screen.scrollHeight;
      else if (isFirst) screen.querySelector(".current")?.scrollIntoView({ block: "center" });
      else if (anchor?.isConnected) screen.scrollTop += anchor.getBoundingClientRect().top - before;
      isFirst = false;
    };
  });
}

/** @type {(place: number, stream: string, rank: number | null | undefined, text: string, isFiltered: boolean, wanted: number | null) => HTMLElement} */
function lineOf(place, stream, rank, text, isFiltered, wanted) {
  const find = get("find")?.toLowerCase() ?? "";
  const lower = text.toLowerCase();
  const at = find && lower.length === text.length ? lower.indexOf(find) : -1;
  const marked =
    at < 0
      ? text
      : [
          text.slice(0, at),
          h("mark", {}, text.slice(at, at + find.length)),
          text.slice(at + find.length),
        ];
  const context = isFiltered && {
    href: link({ find: null, stream: null, rank: null, line: place }),
    "aria-label": `Show line ${place} in its context`,
  };
  return h(
    "div.line",
    { class: `${stream} ${place === wanted ? "current" : ""}`, "data-key": place },
    h("a.place", { "data-text": place, ...context }),
    rank !== undefined && h("i.rank", { "data-text": rank === null ? "" : `rank ${rank}` }),
    h("span", {}, marked),
  );
}
