// What a diagnosis found, each finding with its evidence, and what it could not check.

import { runChart } from "../charts/metric_chart.js";
import { joined, namesOf } from "../charts/metrics.js";
import { chartsWith, specOfMetric } from "../charts/settings.js";
import { h, icon } from "../dom.js";
import {
  bytes,
  capitalised,
  duration,
  exact,
  metricName,
  number,
  percent,
  ranksPhrase,
} from "../format.js";
import { live, withCode } from "../live.js";
import { cutInTheMiddle } from "../names.js";
import { couldNotTell, nothingFound } from "../notices.js";
import { holds, request } from "../source.js";
import { get, getInteger, linkTo, set } from "../state.js";
import { tableCard } from "../table.js";
import { facts, linkToSave, paged } from "../widgets.js";
import { failureNotice, stack } from "./failures.js";
import { statChart } from "./ranks_machines.js";
import { timelineCard, wallTimeCard } from "./timeline.js";

const TONES = { error: "bad", warning: "warn", info: "past" };
const TITLES = new Map([
  ["non_finite", "NaN or infinity"],
  ["gpu_error", "GPU error"],
]);
const MAX_SAMPLES = 16;
const MAX_STACKS = 8;
/** The system stats that bear on a kind of finding. */
const STATS = new Map([
  ["memory_growth", /^(torch_memory_allocated|gpu_memory_used|memory_rss)_bytes$/],
  ["out_of_memory", /^(gpu_memory_used|container_memory_used|memory_rss)_bytes$/],
  ["throttled", /^(gpu_(temperature|power|\w*clock)|container_cpu_throttled)/],
  ["gpu_error", /^gpu_\w*ecc/],
]);
/** The fields of evidence that have a picture or a sentence of their own. */
const SHOWN_ELSEWHERE = new Set(
  "attempt metric value samples checkpoint stacks collectives line waiting failure exit_code phases saved_s share".split(
    " ",
  ),
);

/** @param {string} kind */
const titleOf = (kind) => TITLES.get(kind) ?? capitalised(kind.replaceAll("_", " "));

/** @param {string} run */
export function diagnosisOf(run) {
  const asked = { run, however_long: get("thorough") !== null || null };
  return request("findings", holds("findings", asked) ? asked : { run });
}

/** @param {string} run */
export function findingsOf(run) {
  return live(h("section.stack.findings", { "aria-label": "Findings" }), async () => {
    const [diagnosis, { attempts }] = await Promise.all([
      diagnosisOf(run),
      request("run", { run, series: false }),
    ]);
    const { findings, not_checked: notChecked, only_errors: onlyErrors } = diagnosis;
    const last = attempts.at(-1);
    const isTold = findings.some(
      ({ evidence }) => "failure" in evidence && evidence.attempt === last?.number,
    );
    const opened = getInteger("finding") ?? (findings[0]?.severity === "error" ? 0 : -1);
    const [shown, more] = paged("findings", findings, 10);
    const checkAll = h("button.small", { onclick: () => set({ thorough: 1 }) }, "Check everything");
    const mayCheckAll = holds("findings", { run, however_long: true }) && !diagnosis.is_too_long;
    const kinds = [...new Set(notChecked.flatMap((each) => each.kinds))].map((kind) =>
      titleOf(kind).replace(/^[A-Z](?=[a-z]+( |$))/, (first) => first.toLowerCase()),
    );
    const reasons = notChecked.map((each) =>
      h(
        "p",
        {},
        h("b", {}, `${each.kinds.map(titleOf).join(", ")}: `),
        withCode(`${each.reason} ${each.remedy}`),
      ),
    );
    return [
      shown.map((finding, index) => findingCard(run, finding, index, index === opened)),
      more,
      !isTold && last?.failures.map(failureNotice),
      !findings.length &&
        !onlyErrors &&
        !last?.failures.length &&
        nothingFound(
          notChecked.length
            ? "Nothing was found wrong in what could be checked."
            : "Nothing was found wrong.",
        ),
      onlyErrors &&
        couldNotTell(
          `This run is long, so only errors were looked for${findings.length ? "" : ", and none was found"}. ` +
            `Spikes, NaNs that passed and slowness were not. ${mayCheckAll ? "" : "`provtrack diagnose` looks for them."}`,
          mayCheckAll && checkAll,
        ),
      notChecked.length > 0 &&
        couldNotTell(
          `Not checked: ${kinds.join(", ")}.`,
          h("details", {}, h("summary", {}, "Why"), reasons),
        ),
      last?.status === "running" &&
        get("thorough") !== null &&
        h("p.hint", {}, "These findings do not follow the run. Reload for newer ones."),
    ];
  });
}

/** @type {(run: string, finding: Finding, index: number, isOpen: boolean) => HTMLElement} */
function findingCard(run, finding, index, isOpen) {
  const { kind, severity, summary, remedy, step, evidence } = finding;
  const key = JSON.stringify([kind, evidence.attempt, evidence.metric, finding.ranks, step]);
  const when = severity === "info" ? `in attempt ${evidence.attempt}` : severity;
  const toggle = {
    "aria-expanded": String(isOpen),
    onclick: () => set({ finding: isOpen ? -1 : index }),
  };
  return h(
    "article.callout.finding",
    { class: TONES[severity], "aria-label": titleOf(kind), "data-key": key },
    h(
      "header",
      {},
      h("h2", {}, titleOf(kind)),
      h("span.status", {}, when),
      h("button.fold.push", toggle, "Evidence", icon("next")),
    ),
    h("p", {}, withCode(cutInTheMiddle(summary, 1000))),
    !("failure" in evidence && kind === "crash" && evidence.failure) &&
      h("p.dim", {}, withCode(remedy)),
    isOpen && live(h("div.stack.evidence"), () => evidenceOf(run, finding)),
  );
}

/** @type {(run: string, first: Finding) => Promise<Child>} */
async function evidenceOf(run, first) {
  const { findings, goodput } = await diagnosisOf(run);
  /** @param {Finding} each */
  const identity = (each) => JSON.stringify([each.kind, each.evidence.attempt, each.ranks]);
  const finding = findings.find((each) => identity(each) === identity(first)) ?? first;
  const { kind, ranks, step, evidence } = finding;
  const asked = {
    attempt: evidence.attempt,
    step,
    ranks: ranks.slice(0, 8),
    pauses: kind === "checkpoint_stall" || null,
  };
  const hasTimeline =
    (kind === "hang" || "saved_s" in evidence) && holds("timeline", { run, ...asked });
  const { attempts } = await request("run", { run, series: false });
  const stats = STATS.has(kind) && holds("stats", { run }) ? await request("stats", { run }) : [];
  const charts = stats
    .filter((name) => STATS.get(kind)?.test(name))
    .map((name) => statChart(run, name));
  const others = Object.entries(evidence).filter(
    ([name, value]) => !SHOWN_ELSEWHERE.has(name) && value !== null && value.length !== 0,
  );
  const bad = evidence.metric ? await badStep(run, finding) : null;
  return [
    "failure" in evidence && attempts[evidence.attempt - 1]?.failures.map(failureNotice),
    evidence.stacks && stacks(evidence),
    bad?.chart,
    hasTimeline && (await timelineCard(run, asked, ranks)),
    "saved_s" in evidence && wallTimeCard(goodput),
    charts.length > 0 && h("div.grid.few", {}, charts),
    facts([...(bad?.facts ?? []), ...others.map(([name, value]) => fact(name, value))]),
    h(
      "div.toolbar.inline",
      {},
      bad?.links,
      hasTimeline &&
        h(
          "a.button",
          { href: linkTo("ranks", { run, step: holds("timeline") ? finding.step : null }) },
          "Open the ranks",
        ),
      ("failure" in evidence || kind === "hang") &&
        h("a.button", { href: linkTo("log", { run }) }, "Open the log"),
    ),
  ];
}

/** @type {(name: string, value: any) => [string, Child]} */
function fact(name, value) {
  const title = capitalised(name.replace(/_(s|bytes)$/, "").replaceAll("_", " "));
  if (name === "brought_down") return [title, ranksPhrase(value)];
  if (name === "groups") return ["Equal weights", value.map(ranksPhrase).join("; ")];
  if (typeof value !== "number")
    return [title, Array.isArray(value) ? value.map(exact).join(", ") : exact(value)];
  if (name.endsWith("_s")) return [title, duration(value)];
  if (name.includes("bytes")) return [title, bytes(value)];
  return [title, name.startsWith("share") ? percent(value) : number(value)];
}

/**
 * The stacks of a hang, one for each group of ranks that are at the same lines.
 * @param {Finding["evidence"]} evidence
 */
function stacks({ stacks: groups, collectives }) {
  /** @param {Record<string, any>} group */
  const one = ({ ranks, is_waiting: isWaiting, phase, line, stack: frames, others }) =>
    h(
      "details.group",
      { open: !isWaiting || groups.length === 1, "data-key": String(ranks) },
      h(
        "summary",
        {},
        h("b", {}, capitalised(ranksPhrase(ranks))),
        isWaiting ? ", waiting for peers" : ", stuck",
        phase && ` in the phase ${phase}`,
        line && h("code", {}, line),
      ),
      stack(frames.join("\n")),
      others.map((/** @type {Record<string, any>} */ other) =>
        h(
          "details",
          {},
          h("summary", {}, `${other.owner.replaceAll("_", " ")} ${other.name ?? ""}`),
          stack(other.stack.join("\n")),
        ),
      ),
    );
  /** @type {Column<Record<string, any>>[]} */
  const columns = Object.keys(collectives[0] ?? {}).map((key) => ({
    title: key.replaceAll("_", " "),
    value: (row) => row[key],
    kind: typeof collectives[0][key] === "number" ? "number" : undefined,
  }));
  const sorted = groups.toSorted(
    (/** @type {any} */ a, /** @type {any} */ b) => a.is_waiting - b.is_waiting,
  );
  const [shown, more] = paged("stacks", sorted, MAX_STACKS);
  return [
    groups.length > 0 && h("section.card.stacks", { "aria-label": "Stacks" }, shown.map(one), more),
    collectives.length > 0 && tableCard("Collectives", "collectives", columns, collectives),
  ];
}

/**
 * The step on the chart, with the ways to its samples and to the checkpoint before it.
 * @type {(run: string, finding: Finding) => Promise<{chart: Child, facts: [string, Child][], links: Child} | null>}
 */
async function badStep(run, { step, evidence: { metric: key, samples, checkpoint } }) {
  const metric = joined([await namesOf(run)]).all.find((each) => metricName(each) === key);
  if (!metric || step === null) return null;
  const left = (samples?.length ?? 0) - MAX_SAMPLES;
  const spec = specOfMetric(metric);
  const charts = chartsWith(spec, { x: undefined, span: undefined });
  const inCharts = {
    runs: run,
    filter: null,
    ranges: null,
    group: null,
    group2: null,
    metric: null,
    zoom: null,
    x: null,
    charts,
    marked: spec.id,
    step,
  };
  const at = checkpoint?.step == null ? "" : `, at step ${number(checkpoint.step)}`;
  return {
    chart: runChart(run, metric, { settingsOf: () => ({ mark: step, apart: true }) }),
    facts: [
      [
        "Samples",
        samples && [
          samples.slice(0, MAX_SAMPLES).join(", "),
          left > 0 && ` and ${number(left)} more`,
        ],
      ],
      [
        "Checkpoint before",
        checkpoint && h("a.action", { href: linkToSave(run, checkpoint) }, checkpoint.name + at),
      ],
    ],
    links: [
      h("a.button", { href: linkTo("charts", inCharts) }, "Chart this run alone"),
      samples &&
        h(
          "a.button",
          { href: linkTo("samples", { run, step, loss: JSON.stringify(metric) }) },
          "Open the step's samples",
        ),
    ],
  };
}
