// One run at a glance: what is wrong with it, its figures, and what it was made from.

import { catalog } from "../catalog.js";
import { runChart } from "../charts/metric_chart.js";
import { joined, namesOf } from "../charts/metrics.js";
import { h } from "../dom.js";
import { bytes, count, duration, exact, metricName, moment, number, shellWord } from "../format.js";
import { isNearScreen, live } from "../live.js";
import { cautionNotice, couldNotTell, gapNotice } from "../notices.js";
import { request } from "../source.js";
import { linkTo } from "../state.js";
import { longText, tableCard } from "../table.js";
import { card, empty, facts, linkToSave, paged, runLink, status, tile } from "../widgets.js";
import { failureNotice } from "./failures.js";
import { diagnosisOf, findingsOf } from "./findings.js";
import { wallTimeCard } from "./timeline.js";

const MAX_CHARTS = 3;
const MAX_HOSTS = 8;

/** @param {string} run */
export function overviewView(run) {
  const load = () => request("run", { run, series: false });
  const charts = async () =>
    joined([await namesOf(run)])
      .all.slice(0, MAX_CHARTS)
      .map((metric) => runChart(run, metric));
  /** @type {(key: string, render: import("../live.js").Render) => HTMLElement} */
  const part = (key, render) => live(h("div.stack", { "data-key": key }), render);
  return [
    findingsOf(run),
    part("notices", async () => notices(await load())),
    part("about", async () => about(run, await load())),
    live(h("div.tiles"), async () => tiles(await load(), (await namesOf(run)).best)),
    live(h("div.grid.few"), charts),
    part("time", async () => wallTimeCard((await diagnosisOf(run)).goodput)),
    live(h("div.stack.later"), async (element) => {
      // A run may have 100,000 metrics, which should not hold up what is above them.
      if (!(await isNearScreen(element))) return () => {};
      return metricsCard(await request("summaries", { run }));
    }),
    live(h("div.columns.even"), async () => {
      const { attempts, params, models } = await load();
      const [shown, more] = paged("attempts", attempts.toReversed(), 3);
      return [
        h("div.stack", {}, paramsCard(params)),
        h("div.stack", {}, shown.map(attemptCard), more, models.map(modelCard)),
      ];
    }),
  ];
}

/** @param {RunFacts} facts */
function notices({ gaps, notices: all, damage }) {
  const others = all.filter((text) => !gaps.some((gap) => gap.message === text));
  return [
    gapNotice(gaps),
    cautionNotice(damage, "The record is damaged", "Damage"),
    cautionNotice(others, null, "Notices"),
  ];
}

/**
 * What people wrote of the run, and where it came from.
 * @type {(run: string, facts: RunFacts) => Promise<Child>}
 */
async function about(run, { notes, former_names: former }) {
  const [{ byId, cell }, aliases, fork] = await Promise.all([
    catalog(),
    request("aliases", { run }),
    request("fork", { run }),
  ]);
  const row = byId.get(run);
  const parent = row && byId.get(cell(row, "parent"));
  const history = fork ? [fork, ...fork.earlier] : [];
  const inherited = {
    runs: run,
    x: "inherited",
    filter: null,
    ranges: null,
    group: null,
    group2: null,
    zoom: null,
  };
  /** @param {{fork: Fork | null, message: string}} step */
  const forkLine = ({ fork: from, message }) => {
    if (!from) return couldNotTell(`${message}.`);
    const maker = byId.get(from.parent);
    const links = maker && [
      h("a.action", { href: linkTo("overview", { run: maker.id }) }, "run"),
      h(
        "a.action",
        { href: linkToSave(maker.id, { name: from.save, sha256: from.sha256 }) },
        "save",
      ),
    ];
    return h("p.fork", {}, `${message}.`, links);
  };
  /** @type {[string, Child][]} */
  const pairs = [
    [
      "Notes",
      notes.length > 0 &&
        notes.map(({ text, user, time }) =>
          h(
            "p.note",
            {},
            text,
            h("small", {}, ` ${[user, moment(time)].filter(Boolean).join(", ")}`),
          ),
        ),
    ],
    [
      "Aliases",
      aliases.length > 0 &&
        aliases.map((each) =>
          h(
            "p",
            {},
            h("span.tag.alias", {}, `@${each.alias}`),
            " ",
            h(
              "a.action",
              { href: linkToSave(run, each) },
              each.name,
              each.step !== null && `, at step ${number(each.step)}`,
            ),
          ),
        ),
    ],
    ["Former names", former.join(", ")],
    ["Parent", parent && parent.id !== fork?.fork?.parent && runLink(parent)],
    [
      "History",
      fork && [
        history.map(forkLine),
        fork.fork &&
          h("a.action", { href: linkTo("charts", inherited) }, "Show the inherited history"),
      ],
    ],
  ];
  return (
    pairs.some(([, value]) => value) &&
    h("section.card.bare", { "aria-label": "About" }, facts(pairs))
  );
}

/** @type {(facts: RunFacts, best: Api["metric_names"]["best"]) => Child} */
function tiles({ attempts, duration_s: seconds }, best) {
  const { ranks = {}, hosts = [] } = attempts.at(-1) ?? {};
  const size = Object.values(/** @type {Record<string, number>} */ (ranks)).reduce(
    (a, b) => a + b,
    0,
  );
  return [
    best.map((each) =>
      tile(
        `Best ${metricName([each.name, each.context])}`,
        number(each.best),
        `at step ${number(each.best_step)}`,
      ),
    ),
    tile("Duration", duration(seconds), count(attempts.length, "attempt")),
    tile("Ranks", number(size), `on ${count(hosts.length, "host")}`),
  ];
}

/** @param {Api["summaries"]} summaries */
function metricsCard(summaries) {
  if (!summaries.name) {
    return card(
      "Metrics",
      null,
      empty("No metrics", "Log a number to see it here.", 'run.log({"loss": loss}, step=step)'),
    );
  }
  /** @type {(name: string, at: number) => any} */
  const cell = (name, at) => summaries[name]?.[at] ?? null;
  /** @type {(title: string, name?: string) => Column<number>[]} */
  const figure = (title, name = title) =>
    summaries[name]
      ? [
          {
            title,
            value: (at) => cell(name, at),
            cell: (at) => h("span", { title: cell(name, at) }, number(cell(name, at))),
            kind: "plain",
            class: "number",
          },
        ]
      : [];
  /** @param {number} at */
  const goal = (at) => {
    const outcome =
      cell("goal_step", at) === null
        ? "not met"
        : `met at step ${number(cell("goal_step", at))}, in ${duration(cell("time_to_goal_s", at))}`;
    return cell("goal", at) !== null && `${number(cell("goal", at))}: ${outcome}`;
  };
  /** @type {Column<number>[]} */
  const columns = [
    {
      title: "metric",
      value: (at) => metricName([cell("name", at), cell("context", at)]),
      class: "main",
    },
    ...["last", "best"].flatMap((name) => figure(name)),
    ...figure("best at", "best_step"),
    ...["min", "max", "count"].flatMap((name) => figure(name)),
    ...figure("goal").map((column) => ({ ...column, cell: goal })),
  ];
  return tableCard("Metrics", "metrics", columns, [...summaries.name.keys()], { pageSize: 50 });
}

/** @param {RunFacts["params"]} params */
function paramsCard(params) {
  const rows = Object.entries(params);
  if (!rows.length)
    return card(
      "Params",
      null,
      empty("No params", "Give them at the start.", "provtrack.start_run(params=args)"),
    );
  /** @type {Column<[string, any]>[]} */
  const columns = [
    { title: "param", value: ([name]) => name },
    {
      title: "value",
      value: ([, value]) => value,
      cell: ([, value]) => h("code", {}, longText(exact(value))),
    },
  ];
  return tableCard("Params", "params", columns, rows);
}

/** @type {(attempt: Attempt, age: number) => HTMLElement} */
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
      ["Command", h("code", {}, longText(attempt.command.map(shellWord).join(" "), 2000))],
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
        hosts.slice(0, MAX_HOSTS).join(", ") +
          (hosts.length > MAX_HOSTS ? ` and ${hosts.length - MAX_HOSTS} more` : ""),
      ],
      ["Rewound to", attempt.rewind === null ? null : `step ${number(attempt.rewind)}`],
    ]),
    age > 0 && attempt.failures.map(failureNotice),
  );
}

/** @param {RunFacts["models"][number]} model */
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
