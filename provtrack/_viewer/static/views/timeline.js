// Where the time went: a few steps of several ranks on one clock, and the parts of the wall time.

import { colour } from "../colours.js";
import { h } from "../dom.js";
import { count, duration, number, percent } from "../format.js";
import { couldNotTell } from "../notices.js";
import { hideTooltip, showTooltip } from "../popups.js";
import { request } from "../source.js";
import { card, swatch } from "../widgets.js";

const ENCLOSING = colour(9);
const MAX_DEPTH = 3;
const PARTS = new Map([
  ["useful", "useful steps"],
  ["startup", "start-up"],
  ["data_wait", "waiting for data"],
  ["evaluation", "evaluation"],
  ["checkpoint", "checkpoints"],
  ["lost", "lost to restarts"],
  ["down", "down between attempts"],
  ["other", "the rest"],
]);

/**
 * The colour of each phase by its name, which is the same in every picture of a run.
 * @type {(phases: Phase[]) => (name: string) => string}
 */
export function phaseColours(phases) {
  const names = [...new Set(phases.filter((phase) => !phase.encloses).map((phase) => phase.name))];
  const indexOf = (/** @type {string} */ name) => names.indexOf(name);
  return (name) =>
    indexOf(name) < 0 ? ENCLOSING : colour(indexOf(name) + Number(indexOf(name) >= 9));
}

/**
 * @param {string} run
 * @param {{attempt?: number, step?: number | null, ranks?: number[], pauses?: true | null}} asked
 * @param {number[]} blamed
 * @param {(step: number | null) => Child} [controlsOf]
 */
export async function timelineCard(run, asked, blamed, controlsOf) {
  const [window, { phases }] = await Promise.all([
    request("timeline", { run, ...asked }),
    request("phases", { run }),
  ]);
  const title = "Timeline of the ranks";
  if (window.why_not) return card(title, null, h("div.panel", {}, couldNotTell(window.why_not)));
  const { lanes, steps, length_s: length, is_numbered: isNumbered } = window;
  const colourOf = phaseColours(phases);
  /** @param {number} seconds */
  const share = (seconds) => Math.min(Math.max(seconds / length, 0), 1);
  /** @param {Api["timeline"]["lanes"][number]} lane */
  const laneOf = ({ rank, host, bars }) =>
    h(
      "div.lane",
      { "data-key": rank },
      h("span", { title: host, class: blamed.includes(rank) ? "blamed" : "" }, `rank ${rank}`),
      h(
        "div.track",
        {},
        bars.map(([name, depth, start, seconds]) => {
          const style = {
            left: `${100 * share(start)}%`,
            width: `${100 * (share(start + seconds) - share(start))}%`,
            "--depth": Math.min(depth, MAX_DEPTH),
            "--colour": colourOf(name),
          };
          const rows = [{ label: name, colour: colourOf(name), text: duration(seconds) }];
          const onpointermove = (/** @type {PointerEvent} */ event) =>
            showTooltip(event, { heading: `rank ${rank}${host ? ` on ${host}` : ""}`, rows });
          return h("i", {
            style,
            onpointermove,
            onpointerleave: hideTooltip,
            class: colourOf(name) === ENCLOSING ? "outer" : "",
          });
        }),
      ),
    );
  const marks = steps.map(([step, start]) =>
    h(
      "span",
      { style: { left: `${100 * share(start)}%` }, class: step === window.step ? "current" : "" },
      `step ${number(step)}`,
    ),
  );
  const names = [...new Set(lanes.flatMap((lane) => lane.bars.map(([name]) => name)))];
  const notes = [
    `${duration(length)} in all`,
    asked.step == null &&
      `on rank ${asked.ranks?.[0] ?? lanes[0]?.rank}, step ${number(window.step)} took longest, of those after the first few`,
    !isNumbered && "steps are counted from 0, as the script gave no numbers",
    lanes.length < window.ranks && `${lanes.length} of ${count(window.ranks, "rank")}`,
    window.attempt > 1 && `attempt ${window.attempt}`,
    new Set(lanes.map((lane) => lane.host)).size > 1 && "the hosts' clocks may differ",
    lanes.some((lane) => lane.left_out) && "the shortest calls are left out",
  ];
  return card(
    title,
    controlsOf?.(window.step),
    h(
      "div.timeline",
      {},
      h("div.lane.steps", {}, h("span"), h("div.track", {}, marks)),
      lanes.map(laneOf),
    ),
    h(
      "footer.legend",
      {},
      h(
        "div.entries",
        {},
        names.map((name) => h("span.entry", {}, swatch(colourOf(name)), name)),
      ),
      h("p.note", {}, notes.filter(Boolean).join(" · ")),
    ),
  );
}

/** @param {Goodput | null} goodput */
export function wallTimeCard(goodput) {
  if (!goodput?.steps || !goodput.wall_s) return null;
  const { wall_s: wall, tokens_per_s: tokens, samples_per_s: samples, mfu } = goodput;
  const parts = [...PARTS]
    .map(([key, name], index) => ({
      name,
      seconds: goodput.parts[key],
      colour: key === "other" ? ENCLOSING : colour([11, 17, 8, 13, 14, 12, 10][index]),
    }))
    .filter(({ seconds }) => seconds > 0);
  const rates = [
    duration(wall),
    tokens && `${number(tokens)} tokens/s`,
    samples && `${number(samples)} samples/s`,
    mfu && `MFU ${percent(mfu)}`,
  ];
  return card(
    "Where the time went",
    rates.filter(Boolean).join(" · "),
    h(
      "div.shares",
      {},
      parts.map((part) =>
        h("i", { title: part.name, style: { flex: part.seconds / wall, "--colour": part.colour } }),
      ),
    ),
    h(
      "ul.parts",
      {},
      parts.map((part) =>
        h(
          "li",
          {},
          swatch(part.colour),
          `${part.name} `,
          h("b", {}, percent(part.seconds / wall)),
          h("small", {}, ` ${duration(part.seconds)}`),
        ),
      ),
    ),
  );
}
