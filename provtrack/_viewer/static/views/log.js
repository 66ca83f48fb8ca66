// @ts-nocheck
// What the run printed.

import { h } from "../dom.js";
import { count } from "../format.js";
import { live } from "../live.js";
import { request } from "../source.js";
import { get } from "../state.js";
import { empty, menu, search } from "../widgets.js";

export function logView(run) {
  const hasLines = async () => (await request("log", { run })).lines.length > 0;
  return live(h("div.stack.filling"), hasLines, (has) => {
    if (!has)
      return empty(
        "No console output",
        "It is kept for a command that provtrack starts.",
        "provtrack run -- python train.py",
      );
    const streams = () => [
      ["", "Both"],
      ["stdout", "stdout"],
      ["stderr", "stderr"],
    ];
    const summary = h("span.dim.push");
    return [
      h(
        "div.toolbar.inline",
        {},
        search("find", "Filter lines"),
        menu("stream", "Stream", streams),
        summary,
      ),
      terminal(run, summary),
    ];
  });
}

/** It keeps to the end of a growing log, unless the reader has scrolled up. */
function terminal(run, summary) {
  const screen = h("div.terminal", {
    tabindex: 0,
    role: "log",
    "aria-label": "Console output",
    "aria-live": "off",
  });
  const load = async () => {
    const { lines, is_cut: isCut } = await request("log", { run });
    const wanted = get("find", "").toLowerCase();
    const shown = lines.filter(
      ([stream, , text]) => stream === get("stream", stream) && text.toLowerCase().includes(wanted),
    );
    return {
      shown,
      hasRanks: lines.some(([, rank]) => rank),
      of: isCut ? ` of the last ${count(lines.length, "line")}` : "",
    };
  };
  return live(screen, load, ({ shown, hasRanks, of }) => {
    const wasAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
    const line = ([stream, rank, text]) =>
      h("div", { class: stream, "data-rank": hasRanks && String(rank) }, text);
    screen.replaceChildren(...shown.map(line));
    summary.textContent = count(shown.length, "line") + of;
    if (wasAtEnd) screen.scrollTop = screen.scrollHeight;
  });
}
