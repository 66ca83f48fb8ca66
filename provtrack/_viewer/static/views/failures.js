// How ranks failed, with their tracebacks.

import { h } from "../dom.js";
import { capitalised, ranksPhrase } from "../format.js";
import { cutInTheMiddle } from "../names.js";

const MAX_CHARACTERS = 2000;

/** @param {Failure} failure */
export function failureNotice({ failure: raised, ranks, host, status, exit_code: code }) {
  const who = capitalised(ranksPhrase(ranks)) + (host && ranks.length === 1 ? ` on ${host}` : "");
  const how =
    status === "crashed"
      ? "stopped without a word, as after a kill or a lost node"
      : `exited with code ${code}`;
  return h(
    "section.callout.bad",
    { "aria-label": "Failure", "data-key": who },
    h(
      "h2",
      {},
      raised
        ? `${raised.type}: ${cutInTheMiddle(raised.message, MAX_CHARACTERS)}`
        : `${who} ${how}`,
    ),
    raised && h("p", {}, `${who} raised it.`),
    raised?.traceback && stack(raised.traceback.trimEnd()),
  );
}

/**
 * A traceback or a stack. It opens at its end, where the innermost frame is.
 * @param {string} text
 */
export function stack(text) {
  return h("div.frames-of.scroll", { tabindex: 0 }, h("pre", {}, text));
}
