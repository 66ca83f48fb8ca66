// @ts-nocheck
// One run at a glance: how it ended, its figures, and what it was made from.

import { catalog } from "../catalog.js";
import { h } from "../dom.js";
import { bytes, count, duration, exact, metricName, moment, number } from "../format.js";
import { live } from "../live.js";
import { DEFAULT_SETTINGS, metricChart } from "../metric_chart.js";
import { request } from "../source.js";
import { link } from "../state.js";
import { card, empty, facts, pager, status, table, tile } from "../widgets.js";
import { leadingMetrics } from "./charts.js";

const MAX_TILES = 3;
const MAX_CHARTS = 3;
const MAX_GAPS = 20;
const MAX_CHARACTERS = 2000;

export function overviewView(run) {
  const load = () => request("run", { run });
  const loadRow = async () => [(await catalog()).byId.get(run)];
  const [metrics, params] = [pager(50), pager(100)];
  const loadDetails = async () => {
    const { series, params: values, attempts, models } = await load();
    return {
      series: metrics.cut(series),
      values: params.cut(Object.entries(values)),
      attempts,
      models,
    };
  };
  return [
    live(h("div.stack"), load, (details) => [
      failures(details),
      gapList(details),
      warnings(details),
      tiles(details),
    ]),
    live(
      h("div.stack"),
      () => request("fork", { run }),
      (found) => found && forkLine(run, found),
    ),
    live(
      h("div.grid.few"),
      () => leadingMetrics(run, MAX_CHARTS),
      (leading) =>
        leading.map((metric) => metricChart(metric, loadRow, { read: () => DEFAULT_SETTINGS })),
    ),
    live(h("div.columns"), loadDetails, ({ series, values, attempts, models }) => [
      h("div.stack", {}, metricsCard(series, metrics), attempts.toReversed().map(attemptCard)),
      h("div.stack", {}, paramsCard(values, params), models.map(modelCard)),
    ]),
  ];
}

function forkLine(run, { fork, message }) {
  const href = link({ view: "charts", runs: run, x: "inherited", group: null, zoom: null });
  return h("p.fork", {}, `${message}. `, fork && h("a", { href }, "Show the inherited history"));
}

function failures({ attempts }) {
  return attempts.slice(-1).flatMap((attempt) => attempt.failures.map(failure));
}

function failure({ failure: raised, ranks, host, status: state, exit_code: code }) {
  const firstRank = host ? `Rank ${ranks[0]} on ${host}` : `Rank ${ranks[0]}`;
  const who = ranks.length > 1 ? count(ranks.length, "rank") : firstRank;
  const how =
    state === "crashed"
      ? "stopped without a word, as after a kill or a lost node"
      : `exited with code ${code}`;
  return h(
    "section.callout.bad",
    { "aria-label": "Failure" },
    h(
      "h2",
      {},
      raised ? `${raised.type}: ${raised.message.slice(0, MAX_CHARACTERS)}` : `${who} ${how}`,
    ),
    raised && h("p", {}, `${who} raised it.`),
    raised?.traceback && h("pre.scroll", { tabindex: 0 }, raised.traceback),
  );
}

function gapList({ gaps }) {
  const line = ({ affects, message }) => h("p", {}, h("b", {}, `${affects.join(", ")}: `), message);
  return (
    gaps.length > 0 &&
    h(
      "section.callout.warn",
      { "aria-label": "Gaps" },
      h("h2", {}, `The record has ${count(gaps.length, "gap")}`),
      gaps.slice(0, MAX_GAPS).map(line),
      gaps.length > MAX_GAPS && h("p", {}, `And ${number(gaps.length - MAX_GAPS)} more.`),
    )
  );
}

function warnings({ gaps, notices, damage }) {
  const all = [...damage, ...notices.filter((text) => !gaps.some((gap) => gap.message === text))];
  return (
    all.length > 0 &&
    h(
      "section.callout.warn",
      {},
      all.slice(0, 20).map((text) => h("p", {}, text)),
    )
  );
}

function tiles({ series, attempts, duration_s }) {
  const { ranks, hosts } = attempts.at(-1);
  const best = series
    .filter((metric) => metric.best !== null)
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_TILES);
  return h(
    "div.tiles",
    {},
    best.map((metric) =>
      tile(
        `Best ${metricName([metric.name, metric.context])}`,
        number(metric.best),
        `at step ${number(metric.best_step)}`,
      ),
    ),
    tile("Duration", duration(duration_s), count(attempts.length, "attempt")),
    tile(
      "Ranks",
      number(Object.values(ranks).reduce((a, b) => a + b, 0)),
      `on ${count(hosts.length, "host")}`,
    ),
  );
}

function metricsCard({ items, left }, page) {
  if (!items.length)
    return card(
      "Metrics",
      null,
      empty("No metrics", "Log a number to see it here.", 'run.log({"loss": loss}, step=step)'),
    );
  const figure = (name) => [name, (row) => number(row[name]), "number"];
  const goal = (row) => {
    if (row.goal === null) return "";
    const outcome = row.goal_step === null ? "not met" : `in ${duration(row.time_to_goal_s)}`;
    return `${number(row.goal)} ${outcome}`;
  };
  const columns = [
    ["metric", (row) => metricName([row.name, row.context])],
    ...["last", "best", "min", "max", "count"].map(figure),
    ...(items.some(goal) ? [["goal", goal, "number"]] : []),
  ];
  return card("Metrics", null, table(columns, items), page.button(left));
}

function paramsCard({ items, left }, page) {
  if (!items.length)
    return card(
      "Params",
      null,
      empty("No params", "Give them at the start.", "provtrack.start_run(params=args)"),
    );
  const pairs = items.map(([name, value]) => [
    name,
    h("code", {}, exact(value).slice(0, MAX_CHARACTERS)),
  ]);
  return card("Params", null, facts(pairs), page.button(left));
}

function attemptCard(attempt, age) {
  const { git, hosts } = attempt;
  const commit = git?.commit && [
    h("code", {}, git.commit.slice(0, 12)),
    git.branch && ` on ${git.branch}`,
    git.dirty && ", with uncommitted changes",
  ];
  return card(
    `Attempt ${attempt.number}`,
    status(attempt.status),
    facts([
      ["Started", moment(attempt.started)],
      ["Command", h("code", {}, attempt.command.join(" ").slice(0, MAX_CHARACTERS))],
      ["Commit", commit],
      ["Launcher", attempt.launcher],
      [
        "Ranks",
        Object.entries(attempt.ranks)
          .map(([state, n]) => `${number(n)} ${state}`)
          .join(", "),
      ],
      [
        "Hosts",
        hosts.slice(0, 8).join(", ") + (hosts.length > 8 ? ` and ${hosts.length - 8} more` : ""),
      ],
      ["Rewound to", attempt.rewind === null ? null : `step ${number(attempt.rewind)}`],
    ]),
    age > 0 && attempt.failures.map(failure),
  );
}

function modelCard(model) {
  return card(
    model.name === "model" ? "Model" : `Model ${model.name}`,
    null,
    facts([
      ["Class", [model.class_name, ...model.wrappers.toReversed()].join(" in ")],
      [
        "Parameters",
        `${number(model.parameters)} (${number(model.trainable_parameters)} trainable)`,
      ],
      ["Memory", bytes(model.memory_bytes)],
      ["Forward FLOPs", number(model.forward_flops)],
    ]),
    h(
      "details",
      {},
      h("summary", {}, "Architecture"),
      h("pre.scroll", { tabindex: 0 }, model.architecture),
    ),
  );
}
