// @ts-nocheck
// Where each rank's time went, who holds the others up, and what the machines were doing.

import { chart } from "../chart.js";
import { colour } from "../colours.js";
import { h } from "../dom.js";
import { count, duration, number, percent } from "../format.js";
import { live, updateAll } from "../live.js";
import { request } from "../source.js";
import { ALARM } from "../traces.js";
import { card, empty, meter, swatch, table } from "../widgets.js";
import { machines } from "./ranks_machines.js";

const MAX_HORIZONTAL_BARS = 12;
const MAX_PHASES = 20;
const MAX_STRAGGLERS = 5;

export function ranksView(run) {
  const load = () => request("phases", { run });
  const hasPhases = async () => (await load()).phases.length > 0;
  // Each endpoint reads a file of every rank. Requested at once, all would come late.
  const after = (earlier, endpoint) => () => {
    const next = () => request(endpoint, { run });
    return earlier().then(next, next);
  };
  const loadStatNames = after(load, "stats");
  const slowRanks = after(loadStatNames, "stragglers");
  const loadRun = after(slowRanks, "run");
  let stragglers = [];
  const loadBars = async () => ({ ...(await load()), stragglers });
  const loadStragglers = async () => ({
    stragglers: await slowRanks(),
    ranks: (await load()).ranks,
  });
  return [
    live(h("div.stack.verdict"), loadStragglers, (report) => {
      stragglers = report.stragglers;
      if (stragglers.length) updateAll();
      return stragglerCallout(report);
    }),
    live(h("div"), hasPhases, (has) => {
      if (!has)
        return empty(
          "No phases",
          "Time the parts of a step on every rank.",
          'with run.phase("forward", step=step):\n    ...',
        );
      return h(
        "div.columns.level",
        {},
        chart("Time by rank and phase", null, loadBars, byRank),
        live(h("div"), load, phaseTable),
      );
    }),
    machines(run, loadStatNames, loadRun),
  ];
}

function stragglerCallout({ stragglers, ranks }) {
  if (!stragglers.length) {
    return (
      ranks.length > 1 &&
      h("p.hint", {}, `None of the ${count(ranks.length, "rank")} was found to hold the others up.`)
    );
  }
  const left = stragglers.length - MAX_STRAGGLERS;
  const describe = (row) => [
    h("h2", {}, `Rank ${row.rank}${row.host ? ` on ${row.host}` : ""} is slow in ${row.phase}`),
    h(
      "p",
      {},
      `It adds ${duration(row.excess_s)} to a call that takes its peers ${duration(row.peer_s)}, in ${number(row.slow_calls)} of ${count(row.calls, "call")}. `,
      `That cost ${duration(row.cost_s)}, or ${percent(row.share)} of the training time.`,
    ),
  ];
  return h(
    "section.callout.warn",
    { "aria-label": "Stragglers" },
    stragglers.slice(0, MAX_STRAGGLERS).map(describe),
    left > 0 && h("p", {}, `And ${number(left)} more, which are marked below.`),
  );
}

const total = (values) => values.reduce((a, b) => a + b, 0);

/** The phases that took longest, in their own order, each with its colour. */
function longest(phases) {
  const kept = new Set(
    phases.toSorted((a, b) => total(b.own_s) - total(a.own_s)).slice(0, MAX_PHASES),
  );
  return phases
    .filter((phase) => kept.has(phase))
    .map((phase, index) => {
      const title = titleOf(phase, phases);
      const label = phase.encloses ? `rest of ${title}` : title;
      return { ...phase, title, label, colour: colour(phase.encloses ? 9 : index) };
    });
}

/** The phase's name, with whatever tells it from the other phases of that name. */
function titleOf(phase, phases) {
  const namesakes = phases.filter((other) => other.name === phase.name);
  const differs = (key) => namesakes.some((other) => other[key] !== phase[key]);
  const details = ["context", "parent"].filter(differs).map((key) => phase[key]);
  const detail = details.filter(Boolean).join(", ") || (differs("section") && phase.section);
  return detail ? `${phase.name} (${detail})` : phase.name;
}

function byRank({ ranks, phases, stragglers, clock }) {
  const isHorizontal = ranks.length <= MAX_HORIZONTAL_BARS;
  const [across, along] = isHorizontal ? ["y", "x"] : ["x", "y"];
  const shown = longest(phases);
  const slow = new Set(stragglers.map((row) => row.rank));
  const isBlamed = (rank, name, section) =>
    section !== "evaluation" && stragglers.some((row) => row.rank === rank && row.phase === name);
  const bars = shown.map(({ name, section, label, colour: color, own_s }) => ({
    type: "bar",
    orientation: isHorizontal ? "h" : "v",
    [across]: ranks,
    [along]: own_s,
    marker: {
      color,
      line: { width: 0 },
      pattern: hatching(
        ranks.map((rank) => isBlamed(rank, name, section)),
        color,
      ),
    },
    tip: { label, colour: color, text: (point) => duration(point[along]) },
  }));
  const ends = [...slow].map((rank) =>
    total(shown.map((phase) => phase.own_s[ranks.indexOf(rank)])),
  );
  const flags = {
    x: [...slow],
    y: ends,
    mode: "markers",
    cliponaxis: false,
    marker: { symbol: "triangle-down", size: 11, color: ALARM },
  };
  const ticktext = ranks.map((rank) => (slow.has(rank) ? `slow · rank ${rank}` : `rank ${rank}`));
  return {
    traces: isHorizontal ? bars : [...bars, flags],
    [across]: isHorizontal
      ? { tickvals: ranks, ticktext, autorange: "reversed", showgrid: false }
      : { tickprefix: "rank " },
    [along]: { ticksuffix: " s", showgrid: true, fixedrange: true },
    layout: {
      barmode: "stack",
      bargap: isHorizontal ? 0.45 : 0,
      hovermode: across,
      uirevision: "kept",
    },
    heading: (point) => `rank ${point[across]}`,
    legend: [
      ...shown,
      ...(slow.size && !isHorizontal ? [{ label: "slow rank", colour: ALARM }] : []),
    ],
    note: clock === "device" && "device time",
  };
}

function hatching(isHatched, bgcolor) {
  const shape = isHatched.map((is) => (is ? "/" : ""));
  return isHatched.includes(true)
    ? { shape, bgcolor, fgcolor: "#fff", size: 8, solidity: 0.22 }
    : {};
}

/** The figures of `provtrack show`: for each step in training, and for each call elsewhere. */
function phaseTable({ phases, estimated }) {
  const time = (name) => [name, (row) => duration(row[`${name}_s`]), "number"];
  const share = (row) => row.share !== null && [meter(row.share, row.colour), percent(row.share)];
  return card(
    "Phases",
    `for each step, or for each call if it has no share${estimated ? " (estimated)" : ""}`,
    table(
      [
        ["phase", (row) => [swatch(row.colour), row.title]],
        ["share of a step", share],
        ["calls", (row) => number(row.calls), "number"],
        ...["mean", "p50", "p95"].map(time),
      ],
      longest(phases),
    ),
  );
}
