// The samples that hurt, and the way from a spike in the loss to the samples of its step.

import { chartCard } from "../charts/card.js";
import { parsed } from "../charts/curves.js";
import { lineHover } from "../charts/hover.js";
import { runChart } from "../charts/metric_chart.js";
import { lineTraces, nonFiniteTraces } from "../charts/traces.js";
import { colour } from "../colours.js";
import { h } from "../dom.js";
import { count, extent, metricName, number } from "../format.js";
import { live } from "../live.js";
import { cautionNotice, couldNotTell, nothingFound } from "../notices.js";
import { holds, request } from "../source.js";
import { get, getInteger, set } from "../state.js";
import { figureColumn, longText, tableCard } from "../table.js";
import { card, empty, field, menu, meter, numberBox, pressable, select } from "../widgets.js";

const CALL = 'run.log_samples(ids, {"loss": losses}, step=step, context="train")';
const MAX_SPIKES = 20;

/** @param {SampleSeries} series */
const nameOf = ([name, context]) => metricName([name ?? "ids", context]);

/**
 * What the link chooses, with the defaults filled in. It is null if the run has no samples.
 * @param {string} run
 */
async function chosen(run) {
  const all = (await request("sample_series", { run })).filter(({ series }) =>
    holds("outliers", { run, series }),
  );
  const entry = all.find((each) => JSON.stringify(each.series) === get("series")) ?? all[0];
  if (!entry) return null;
  const { series } = entry;
  const losses = entry.losses.filter((each) => holds("spikes", { run, metric: each }));
  const metric = losses.find((each) => JSON.stringify(each) === get("loss")) ?? losses.at(0);
  const spikes = () => (metric ? request("spikes", { run, metric }) : null);
  const outliers = () => request("outliers", { run, series });
  const step = async () => getInteger("step") ?? (await spikes())?.steps[0] ?? null;
  const sample = async () => get("sample") ?? (await outliers()).rows[0]?.sample.toString() ?? null;
  return { all, series, losses, metric, spikes, outliers, step, sample };
}

/** @typedef {NonNullable<Awaited<ReturnType<typeof chosen>>>} Choice */

/** @param {string} run */
export function samplesView(run) {
  /** @type {(key: string, render: (run: string, choice: Choice) => Promise<Child>) => HTMLElement} */
  const part = (key, render) =>
    live(h("div.stack", { "data-key": key }), async () => {
      const choice = await chosen(run);
      return choice && render(run, choice);
    });
  return live(h("div.stack"), async () => {
    const choice = await chosen(run);
    if (!choice) return empty("No samples on record", "Say which samples each step saw.", CALL);
    const { all, series, losses, metric } = choice;
    const values = select(
      "Values",
      all.map((each) => [JSON.stringify(each.series), nameOf(each.series)]),
      JSON.stringify(series),
      (next) => set({ series: next, loss: null, step: null, sample: null }),
    );
    /** @type {[string, string][]} */
    const choices = losses.map((each) => [JSON.stringify(each), metricName(each)]);
    const loss =
      metric &&
      runChart(run, metric, {
        settingsOf: async () => ({ mark: await (await chosen(run))?.step() }),
        onPick: (step) => Number.isInteger(step) && set({ step }),
        note: "click a step for its samples",
      });
    return [
      h(
        "div.toolbar.inline",
        {},
        field("Values", values),
        metric && menu("loss", "Loss", choices, JSON.stringify(metric)),
      ),
      h(
        "div.columns.even",
        {},
        h("div.stack", {}, loss, part("steps", stepPicker), part("batch", batchCard)),
        h("div.stack", {}, visitsChart(run), part("outliers", outliersCard)),
      ),
    ];
  });
}

/** @type {(run: string, choice: Choice) => Promise<Child>} */
async function stepPicker(_, choice) {
  const [spikes, step] = await Promise.all([choice.spikes(), choice.step()]);
  const { steps = [], why_not: whyNot = "No loss was logged beside these samples." } = spikes ?? {};
  const left = steps.length - MAX_SPIKES;
  return [
    h(
      "div.picker",
      {},
      field(
        "Step",
        numberBox("Step", step, (next) => set({ step: next && Math.round(next) })),
      ),
      steps.length > 0 && h("span.dim", {}, "Spikes"),
      steps
        .slice(0, MAX_SPIKES)
        .map((each) => pressable(number(each), each === step, () => set({ step: each }))),
      left > 0 && h("span.dim", {}, `and ${number(left)} lower`),
    ),
    !steps.length &&
      (whyNot
        ? couldNotTell(`No spike was looked for. ${whyNot}`)
        : nothingFound("The loss has no spike.")),
  ];
}

/** @type {(run: string, choice: Choice, id: Num) => Child} */
function sampleButton(run, { series }, id) {
  const sample = String(id);
  if (!holds("visits", { run, series, sample })) return longText(sample);
  return h("button.link", { onclick: () => set({ sample }) }, longText(sample));
}

/** @param {(Num | null)[]} values */
const greatest = (values) => Math.max(extent(values.map(Number))[1], Number.MIN_VALUE);

/** @type {(run: string, choice: Choice) => Promise<Child>} */
async function batchCard(run, choice) {
  const [step, sample, outliers] = await Promise.all([
    choice.step(),
    choice.sample(),
    choice.outliers(),
  ]);
  if (step === null) return h("p.hint", {}, "Choose a step to see its samples.");
  const [title, asked] = [`Samples in step ${number(step)}`, { run, series: choice.series, step }];
  if (!holds("batch", asked)) {
    return card(
      title,
      null,
      h(
        "div.panel",
        {},
        couldNotTell("The report has the samples of the spikes, and not of this step."),
      ),
    );
  }
  const batch = await request("batch", asked);
  if (!batch.count)
    return card(
      title,
      null,
      empty("None on record", `No ${nameOf(choice.series)} was logged at this step.`),
    );
  const { sample: ids, value, rank } = batch.rows;
  const [max, worst] = [greatest(value), new Set(outliers.rows.map((row) => String(row.sample)))];
  /** @type {Column<number>[]} */
  const columns = [
    {
      title: "sample",
      value: (at) => ids[at],
      cell: (at) => [
        sampleButton(run, choice, ids[at]),
        worst.has(String(ids[at])) &&
          h("span.tag", { title: "It is among the outliers" }, `top ${worst.size}`),
      ],
      class: "main",
    },
    {
      title: batch.name ?? "",
      value: (at) => value[at],
      cell: (at) => [meter(Number(value[at]) / max), number(value[at])],
      kind: "plain",
      class: "short",
    },
    { title: "rank", value: (at) => rank[at], kind: "plain", class: "number" },
  ];
  return tableCard(
    title,
    "batch",
    batch.name === null ? columns.toSpliced(1, 1) : columns,
    [...ids.keys()],
    {
      aside:
        ids.length < batch.count
          ? `the worst ${number(ids.length)} of ${number(batch.count)}`
          : count(batch.count, "sample"),
      isCurrent: (at) => String(ids[at]) === sample,
    },
  );
}

/** @type {(run: string, choice: Choice) => Promise<Child>} */
async function outliersCard(run, choice) {
  const [{ rows, cautions, why_not: whyNot }, sample] = await Promise.all([
    choice.outliers(),
    choice.sample(),
  ]);
  if (!rows.length)
    return card(
      "Outliers",
      null,
      h("div.panel", {}, couldNotTell(whyNot ?? "No sample has a loss.")),
    );
  const max = greatest(rows.map((row) => row.score));
  const hasNonFinite = rows.some((row) => row.non_finite);
  const isMeasured = rows[0].method === "sample-loss";
  /** @type {Column<Record<string, any>>[]} */
  const columns = [
    {
      title: "sample",
      value: (row) => row.sample,
      cell: (row) => sampleButton(run, choice, row.sample),
      class: "main",
    },
    hasNonFinite
      ? figureColumn("score", "score", number)
      : {
          ...figureColumn("score", "score", number),
          cell: (row) => [meter(row.score / max, colour(3)), number(row.score)],
          class: "short",
        },
    isMeasured ? figureColumn("mean", "mean_loss", number) : figureColumn("twins", "twins", number),
    figureColumn("visits", "visits", number),
    ...(hasNonFinite ? [figureColumn("not finite", "non_finite", number)] : []),
  ];
  const aside = isMeasured ? "by their own values" : "estimated from batches";
  const twins =
    "Twins are the other samples that were in just the same batches, and so cannot be told apart from it.";
  return [
    cautionNotice(cautions, null, "Cautions"),
    tableCard("Outliers", "outliers", columns, rows, {
      aside,
      isCurrent: (row) => String(row.sample) === sample,
    }),
    !isMeasured && h("p.hint", {}, twins),
  ];
}

/** @param {string} run */
function visitsChart(run) {
  const head = () => {
    const box = h("input.search", {
      type: "text",
      value: "",
      placeholder: "Another id",
      "aria-label": "Sample",
      onchange: (/** @type {{target: HTMLInputElement}} */ { target }) =>
        set({ sample: target.value || null }),
    });
    return { title: "One sample over time", aside: holds("visits") && box };
  };
  const load = async () => {
    const choice = await chosen(run);
    const sample = (await choice?.sample()) ?? null;
    const none = { x: [], y: [], count: 0, name: null };
    /** @type {Api["visits"]} */
    const visits =
      choice && sample !== null
        ? await request("visits", { run, series: choice.series, sample })
        : none;
    return { sample, visits, series: choice?.series };
  };
  return chartCard("visits", head, load, ({ sample, visits, series }) => {
    const line = parsed(visits);
    const curve = {
      label: `${series ? nameOf(series) : ""} of sample ${sample}`,
      colour: colour(3),
      line,
    };
    const seen = { ...curve, line: { x: line.x, y: line.x.map(() => 1) }, show: () => "seen" };
    const dots = { ...seen.line, mode: "markers", marker: { color: curve.colour } };
    return {
      traces: visits.name ? [...lineTraces(curve), ...nonFiniteTraces(curve)] : [dots],
      y: { visible: Boolean(visits.name), rangemode: "tozero" },
      hover: lineHover([visits.name ? curve : seen], (x) => `step ${number(x)}`),
      onPick: (step) => set({ step }),
      legend: sample === null ? [] : [curve],
      notes: [count(visits.count, "visit")],
      table: () => [
        ["sample", "step", "value"],
        ...line.x.map((x, at) => [sample, x, visits.name ? line.y[at] : null]),
      ],
    };
  });
}
