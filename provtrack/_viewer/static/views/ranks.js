// Where each rank's time went, who holds the others up, and what the machines were doing.

import { chartCard } from "../charts/card.js";
import { ALARM } from "../charts/traces.js";
import { h } from "../dom.js";
import { count, duration, number, percent } from "../format.js";
import { isNearScreen, live, updateAll } from "../live.js";
import { couldNotTell, errorsOf, nothingFound } from "../notices.js";
import { holds, request } from "../source.js";
import { getInteger, linkTo, set } from "../state.js";
import { figureColumn, longText, tableCard } from "../table.js";
import { empty, field, iconButton, meter, numberBox, swatch } from "../widgets.js";
import { machines } from "./ranks_machines.js";
import { phaseColours, timelineCard } from "./timeline.js";

const MAX_HORIZONTAL_BARS = 12;
const MAX_PHASES = 20;
const MAX_STRAGGLERS = 5;

/** @typedef {Phase & {title: string, label: string, colour: string}} ShownPhase */

/** @param {string} run */
export function ranksView(run) {
  const load = () => request("phases", { run });
  // Each endpoint reads a file of every rank. Requested at once, all would come late.
  const slowRanks = () => load().then(() => request("slow_ranks", { run }));
  /** @type {Record<string, any>[]} */
  let stragglers = [];
  const verdict = live(h("div.stack.looking"), async () => {
    if (!(await load()).phases.length) return null;
    const report = await slowRanks();
    if (JSON.stringify(report.rows) !== JSON.stringify(stragglers)) {
      stragglers = report.rows;
      setTimeout(updateAll, 0, true); // for the marks on the bars
    }
    return stragglerNotice(report);
  });
  const loadBars = async () => ({ timing: await load(), stragglers });
  const phases = live(h("div.stack", { "data-key": "phases" }), async () => {
    const timing = await load();
    if (!timing.phases.length) {
      const call = 'with run.phase("forward", step=step):\n    ...';
      return empty(
        "No phases",
        "Time the parts of a step on every rank, to find a slow one.",
        call,
      );
    }
    return [
      chartCard("bars", () => ({ title: "Time by rank and phase" }), loadBars, byRank),
      phaseTable(timing),
      live(h("div.stack.later"), async (element) => {
        if (!(await isNearScreen(element))) return () => {};
        return timeline(
          run,
          (await slowRanks()).rows.map((row) => row.rank),
        );
      }),
    ];
  });
  // The phases have only the steps that ended, so they show nothing of a hang.
  const hang = live(h("div.stack"), async () => {
    await slowRanks();
    const errors = await errorsOf([run]);
    if (!errors[run]?.includes("hang")) return null;
    const link = h(
      "a.action",
      { href: linkTo("overview", { run }) },
      "See which rank is stuck, and where.",
    );
    return h(
      "section.callout.bad",
      { "aria-label": "Hang" },
      h("p", {}, h("b", {}, "This run has a hang. "), link),
    );
  });
  return [hang, verdict, phases, machines(run, load)];
}

/** @type {(run: string, slow: number[]) => Promise<Child>} */
function timeline(run, slow) {
  const isFree = holds("timeline");
  const asked = {
    step: getInteger("step"),
    ranks: isFree && slow.length ? [...new Set(slow)].slice(0, 8) : undefined,
  };
  /** @param {number | null} step */
  const controls = (step) =>
    isFree && [
      iconButton("previous", "Earlier steps", () => set({ step: (step ?? 0) - 2 })),
      field(
        "Step",
        numberBox("Step", step, (next) => set({ step: next && Math.round(next) })),
      ),
      iconButton("next", "Later steps", () => set({ step: (step ?? 0) + 2 })),
    ];
  return timelineCard(run, holds("timeline", { run, ...asked }) ? asked : {}, slow, controls);
}

/** @param {Api["slow_ranks"]} report */
function stragglerNotice({ rows, ranks, why_not: whyNot }) {
  if (whyNot) return couldNotTell(whyNot);
  if (!rows.length)
    return nothingFound(
      `${count(ranks, "rank")} were compared in the steps that ended, and none is slow.`,
    );
  const left = rows.length - MAX_STRAGGLERS;
  /** @param {Record<string, any>} row */
  const describe = (row) => [
    h("h2", {}, `Rank ${row.rank}${row.host ? ` on ${row.host}` : ""} is slow in ${row.phase}`),
    h(
      "p",
      {},
      `It adds ${duration(row.excess_s)} to a call that takes its peers ${duration(row.peer_s)}, in ${number(row.slow_calls)} of ${count(row.calls, "call")}. `,
      `That cost ${duration(row.cost_s)}, or ${percent(row.share)} of the time in steps.`,
    ),
  ];
  return h(
    "section.callout.warn",
    { "aria-label": "Stragglers" },
    rows.slice(0, MAX_STRAGGLERS).map(describe),
    left > 0 && h("p", {}, `And ${number(left)} more, which are marked below.`),
  );
}

/** @param {number[]} values */
const total = (values) => values.reduce((a, b) => a + b, 0);

/** @type {(phases: Phase[]) => ShownPhase[]} */
function named(phases) {
  const colourOf = phaseColours(phases);
  const namesakes = Map.groupBy(phases, (phase) => phase.name);
  return phases.map((phase) => {
    const title = titleOf(phase, namesakes.get(phase.name) ?? []);
    return {
      ...phase,
      title,
      label: phase.encloses ? `rest of ${title}` : title,
      colour: colourOf(phase.name),
    };
  });
}

/**
 * The phase's name, with whatever tells it from the other phases of that name.
 * @type {(phase: Phase, namesakes: Phase[]) => string}
 */
function titleOf(phase, namesakes) {
  /** @param {"context" | "parent" | "section"} key */
  const ifItDiffers = (key) => namesakes.some((other) => other[key] !== phase[key]) && phase[key];
  const detail =
    [ifItDiffers("context"), ifItDiffers("parent")].filter(Boolean).join(", ") ||
    ifItDiffers("section");
  return detail ? `${phase.name} (${detail})` : phase.name;
}

/** @type {(data: {timing: Api["phases"], stragglers: Record<string, any>[]}) => Figure} */
function byRank({ timing: { ranks, phases, clock, estimated }, stragglers }) {
  const isHorizontal = ranks.length <= MAX_HORIZONTAL_BARS;
  const [across, along] = isHorizontal ? ["y", "x"] : ["x", "y"];
  const all = named(phases);
  const longest = new Set(
    all.toSorted((a, b) => total(b.own_s) - total(a.own_s)).slice(0, MAX_PHASES),
  );
  const shown = all.filter((phase) => longest.has(phase));
  const slow = [...new Set(stragglers.map((row) => row.rank))];
  const bars = shown.map(({ name, section, colour: color, own_s: seconds }) => {
    const shape = ranks.map((rank) =>
      section !== "evaluation" && stragglers.some((row) => row.rank === rank && row.phase === name)
        ? "/"
        : "",
    );
    const pattern = shape.includes("/")
      ? { shape, bgcolor: color, fgcolor: "#fff", size: 8, solidity: 0.22 }
      : {};
    const marker = { color, line: { width: 0 }, pattern };
    return {
      type: "bar",
      orientation: isHorizontal ? "h" : "v",
      [across]: ranks,
      [along]: seconds,
      marker,
    };
  });
  const flags = {
    x: slow,
    y: slow.map((rank) => total(shown.map((phase) => phase.own_s[ranks.indexOf(rank)]))),
    mode: "markers",
    cliponaxis: false,
    marker: { symbol: "triangle-down", size: 11, color: ALARM },
  };
  const ticktext = ranks.map((rank) =>
    slow.includes(rank) ? `slow · rank ${rank}` : `rank ${rank}`,
  );
  return {
    traces: isHorizontal ? bars : [...bars, flags],
    [across]: isHorizontal
      ? { tickvals: ranks, ticktext, autorange: "reversed", showgrid: false }
      : { tickprefix: "rank " },
    [along]: { ticksuffix: " s", showgrid: true, fixedrange: true },
    layout: { barmode: "stack", bargap: isHorizontal ? 0.45 : 0, uirevision: "kept" },
    heightPx: isHorizontal ? Math.max(60 + 30 * ranks.length, 120) : undefined,
    legend: [
      ...shown,
      ...(slow.length && !isHorizontal ? [{ label: "slow rank", colour: ALARM }] : []),
    ],
    notes: [
      clock === "device" && "device time",
      estimated && "estimated from part of the run",
      shown.length < all.length && `the ${MAX_PHASES} longest of ${all.length} phases`,
    ],
    hover(pointer) {
      const at = ranks.indexOf(Math.round(isHorizontal ? pointer.y : pointer.x) || 0);
      if (at < 0) return null;
      const rows = shown
        .toSorted((a, b) => b.own_s[at] - a.own_s[at])
        .map((phase) => ({ ...phase, text: duration(phase.own_s[at]) }));
      return { heading: `rank ${ranks[at]}`, rows };
    },
    table: () => [
      ["rank", "phase", "own_s"],
      ...ranks.flatMap((rank, at) => all.map((phase) => [rank, phase.label, phase.own_s[at]])),
    ],
  };
}

/**
 * The figures of `provtrack show`: for each step in training, and for each call elsewhere.
 * @param {Api["phases"]} timing
 */
function phaseTable({ phases, estimated }) {
  /** @type {Column<ShownPhase>[]} */
  const columns = [
    {
      title: "phase",
      value: (row) => row.title,
      cell: (row) => [swatch(row.colour), longText(row.title)],
      class: "main",
    },
    {
      title: "share of a step",
      value: (row) => row.share,
      cell: (row) => row.share !== null && [meter(row.share, row.colour), percent(row.share)],
      kind: "plain",
      class: "short",
    },
    { title: "calls", value: (row) => row.calls, kind: "number" },
    figureColumn("mean", "mean_s", duration),
    figureColumn("p50", "p50_s", duration),
    figureColumn("p95", "p95_s", duration),
  ];
  const aside = `for each step, or for each call if it has no share${estimated ? " (estimated)" : ""}`;
  return tableCard("Phases", "phases", columns, named(phases), { aside });
}
