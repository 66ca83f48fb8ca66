// @ts-nocheck
// The samples that hurt, and the way from a spike in the loss to the samples of its step.

import { chart } from "../chart.js";
import { colour } from "../colours.js";
import { parsed } from "../curves.js";
import { h } from "../dom.js";
import { count, metricName, number } from "../format.js";
import { live } from "../live.js";
import { DEFAULT_SETTINGS, figureOf } from "../metric_chart.js";
import { request } from "../source.js";
import { get, getJson, set } from "../state.js";
import { lineTraces, nonFiniteTraces, rule } from "../traces.js";
import { card, empty, meter, table } from "../widgets.js";

const CALL = 'run.log_samples(ids, {"loss": losses}, step=step, context="train")';

export function samplesView(run) {
  const outliers = () => request("outliers", { run });
  const spikes = () => request("spikes", { run });
  const step = async () =>
    getJson("step", Number.isSafeInteger) ?? (await spikes()).steps[0] ?? null;
  const sample = async () => get("sample") ?? (await outliers()).rows[0]?.sample.toString() ?? null;
  const loadLayout = async () => {
    const [{ rows, why_not: whyNot }, { metric }, chosenStep] = await Promise.all([
      outliers(),
      spikes(),
      step(),
    ]);
    const hasIds =
      rows.length > 0 ||
      (chosenStep !== null && (await request("batch", { run, step: chosenStep })).count > 0);
    return { hasIds, metric, whyNot };
  };
  return live(h("div"), loadLayout, ({ hasIds, metric, whyNot }) => {
    if (!hasIds)
      return empty("No samples to rank", whyNot ?? "Say which samples each step saw.", CALL);
    return h(
      "div.columns.even",
      {},
      h(
        "div.stack",
        {},
        metric ? lossChart(run, metric, step, stepPicker(spikes, step)) : stepPicker(spikes, step),
        live(
          h("div"),
          async () => loadBatch(run, await step(), await outliers(), await sample()),
          batchCard,
        ),
      ),
      h(
        "div.stack",
        {},
        visitsChart(run, sample),
        live(h("div"), async () => [await outliers(), await sample()], outliersCard),
      ),
    );
  });
}

function lossChart(run, metric, step, picker) {
  let span = null;
  const load = async () => [await request("series", { run, metric, span }), await step(), span];
  const onZoom = (next) => {
    span = next;
    set({});
  };
  return chart(metricName(metric), picker, load, ([response, chosenStep]) => {
    const series = { ...response, checkpoints: [], label: metricName(metric), colour: colour(0) };
    const figure = figureOf({ options: { ...DEFAULT_SETTINGS, span }, runs: [series] });
    const shapes = [
      ...figure.shapes,
      ...(chosenStep === null ? [] : [rule(chosenStep, colour(1), ` step ${number(chosenStep)}`)]),
    ];
    return {
      ...figure,
      shapes,
      note: "click a step for its samples",
      onZoom,
      onPick: (x) => Number.isInteger(x) && set({ step: x }),
    };
  });
}

function stepPicker(spikes, step) {
  const load = async () => [(await spikes()).steps, await step()];
  const onchange = (event) => set({ step: event.target.value || null });
  const spike = (spikeStep, chosenStep) =>
    h(
      "button",
      {
        "aria-pressed": String(spikeStep === chosenStep),
        "data-key": `spike ${spikeStep}`,
        onclick: () => set({ step: spikeStep }),
      },
      number(spikeStep),
    );
  return live(h("div.picker"), load, ([steps, chosenStep]) => [
    steps.length > 0 && h("span", {}, "Spikes"),
    steps.map((spikeStep) => spike(spikeStep, chosenStep)),
    h("input.edge", {
      type: "number",
      value: chosenStep,
      "aria-label": "Step",
      placeholder: "step",
      "data-key": "step",
      onchange,
    }),
  ]);
}

async function loadBatch(run, step, outliers, sample) {
  const batch = step === null ? null : await request("batch", { run, step });
  return { step, batch, worst: outliers.rows.map((row) => String(row.sample)), sample };
}

function sampleButton(id) {
  return h(
    "button.link",
    { "data-key": `sample ${id}`, onclick: () => set({ sample: id }) },
    String(id),
  );
}

const greatest = (values) =>
  Math.max(...values.map(Number).filter(Number.isFinite), Number.MIN_VALUE);

function batchCard({ step, batch, worst, sample }) {
  if (!batch) return h("p.hint", {}, "Choose a step to see its samples.");
  const title = `Samples in step ${number(step)}`;
  if (!batch.count)
    return card(title, null, empty("None", "No ids were logged at this step.", CALL));
  const { sample: ids, value, rank } = batch.rows;
  const max = greatest(value);
  const columns = [
    [
      "sample",
      (index) => [
        sampleButton(ids[index]),
        worst.includes(String(ids[index])) && h("span.tag.warn", {}, "outlier"),
      ],
    ],
    batch.name !== null && [
      batch.name,
      (index) => [meter(value[index] / max), number(value[index])],
    ],
    ["rank", (index) => String(rank[index]), "number"],
  ];
  const aside =
    ids.length < batch.count
      ? `the worst ${ids.length} of ${number(batch.count)}`
      : count(batch.count, "sample");
  return card(
    title,
    aside,
    table(columns.filter(Boolean), [...ids.keys()], (index) => ({
      class: String(ids[index]) === sample ? "current" : "",
    })),
  );
}

function outliersCard([{ rows, why_not: whyNot }, sample]) {
  if (!rows.length)
    return card("Outliers", null, empty("No ranking", whyNot ?? "No sample has a loss.", CALL));
  const max = greatest(rows.map((row) => row.score));
  const isMeasured = rows[0].method === "sample-loss";
  const figure = (title, key) => [title, (row) => number(row[key]), "number"];
  const columns = [
    ["sample", (row) => sampleButton(row.sample)],
    ["score", (row) => [meter(row.score / max, colour(3)), number(row.score)]],
    isMeasured ? figure("mean loss", "mean_loss") : figure("twins", "twins"),
    figure("visits", "visits"),
    ...(rows.some((row) => row.non_finite) ? [figure("not finite", "non_finite")] : []),
  ];
  const aside = isMeasured ? "by each sample's own loss" : "estimated from the batches' losses";
  return card(
    "Outliers",
    aside,
    table(columns, rows, (row) => ({ class: String(row.sample) === sample ? "current" : "" })),
  );
}

function visitsChart(run, sample) {
  const load = async () => {
    const id = await sample();
    return [
      id,
      id === null ? { x: [], y: [], count: 0 } : await request("visits", { run, sample: id }),
    ];
  };
  const which = live(h("span"), sample, (id) => id && `sample ${id}`);
  return chart("One sample over time", which, load, ([id, visits]) => {
    const line = parsed(visits);
    const curve = { label: `${visits.name ?? "visits"} of sample ${id}`, colour: colour(3) };
    const seen = {
      x: line.x,
      y: line.x.map(() => 1),
      mode: "markers",
      marker: { color: curve.colour },
      tip: { ...curve, text: () => "seen" },
    };
    return {
      traces: visits.name
        ? [...lineTraces(line, curve), ...nonFiniteTraces(line, curve.label)]
        : [seen],
      y: { visible: Boolean(visits.name), rangemode: "tozero" },
      heading: (point) => `step ${number(point.x)}`,
      onPick: (x) => set({ step: x }),
      legend: id === null ? [] : [curve],
      note: count(visits.count, "visit"),
    };
  });
}
