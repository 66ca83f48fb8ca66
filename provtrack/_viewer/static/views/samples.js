// The samples that hurt, and the way from a spike in the loss to the samples of its step.

import { chart } from "../chart.js";
import { colour } from "../colours.js";
import { parsed } from "../curves.js";
import { h } from "../dom.js";
import { count, metricName, number } from "../format.js";
import { live } from "../live.js";
import { USUAL_SETTINGS, figureOf } from "../metric_chart.js";
import { ask } from "../source.js";
import { get, getJson, set } from "../state.js";
import { lineTraces, nonFiniteTraces, rule } from "../traces.js";
import { card, empty, meter, table } from "../widgets.js";

const CALL = 'run.log_samples(ids, {"loss": losses}, step=step, context="train")';

export function samplesView(run) {
  const outliers = () => ask("outliers", { run });
  const spikes = () => ask("spikes", { run });
  const step = async () =>
    getJson("step", Number.isSafeInteger) ?? (await spikes()).steps[0] ?? null;
  const sample = async () => get("sample") ?? (await outliers()).rows[0]?.sample.toString() ?? null;
  const outline = async () => {
    const [{ rows, why_not: whyNot }, { metric }, at] = await Promise.all([
      outliers(),
      spikes(),
      step(),
    ]);
    const hasIds =
      rows.length > 0 || (at !== null && (await ask("batch", { run, step: at })).count > 0);
    return { hasIds, metric, whyNot };
  };
  return live(h("div"), outline, ({ hasIds, metric, whyNot }) => {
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
  const load = async () => [await ask("series", { run, metric, span }), await step(), span];
  const onZoom = (next) => {
    span = next;
    set({});
  };
  return chart(metricName(metric), picker, load, ([found, at]) => {
    const own = { ...found, checkpoints: [], label: metricName(metric), colour: colour(0) };
    const figure = figureOf({ how: { ...USUAL_SETTINGS, span }, runs: [own] });
    const shapes = [
      ...figure.shapes,
      ...(at === null ? [] : [rule(at, colour(1), ` step ${number(at)}`)]),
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
  const spike = (each, at) =>
    h(
      "button",
      {
        "aria-pressed": String(each === at),
        "data-key": `spike ${each}`,
        onclick: () => set({ step: each }),
      },
      number(each),
    );
  return live(h("div.picker"), load, ([steps, at]) => [
    steps.length > 0 && h("span", {}, "Spikes"),
    steps.map((each) => spike(each, at)),
    h("input.edge", {
      type: "number",
      value: at,
      "aria-label": "Step",
      placeholder: "step",
      "data-key": "step",
      onchange,
    }),
  ]);
}

async function loadBatch(run, step, outliers, sample) {
  const found = step === null ? null : await ask("batch", { run, step });
  return { step, found, worst: outliers.rows.map((row) => String(row.sample)), sample };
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

function batchCard({ step, found, worst, sample }) {
  if (!found) return h("p.hint", {}, "Choose a step to see its samples.");
  const title = `Samples in step ${number(step)}`;
  if (!found.count)
    return card(title, null, empty("None", "No ids were logged at this step.", CALL));
  const { sample: ids, value, rank } = found.rows;
  const most = greatest(value);
  const columns = [
    [
      "sample",
      (at) => [
        sampleButton(ids[at]),
        worst.includes(String(ids[at])) && h("span.tag.warn", {}, "outlier"),
      ],
    ],
    found.name !== null && [found.name, (at) => [meter(value[at] / most), number(value[at])]],
    ["rank", (at) => String(rank[at]), "number"],
  ];
  const aside =
    ids.length < found.count
      ? `the worst ${ids.length} of ${number(found.count)}`
      : count(found.count, "sample");
  return card(
    title,
    aside,
    table(columns.filter(Boolean), [...ids.keys()], (at) => ({
      class: String(ids[at]) === sample ? "current" : "",
    })),
  );
}

function outliersCard([{ rows, why_not: whyNot }, sample]) {
  if (!rows.length)
    return card("Outliers", null, empty("No ranking", whyNot ?? "No sample has a loss.", CALL));
  const most = greatest(rows.map((row) => row.score));
  const isMeasured = rows[0].method === "sample-loss";
  const figure = (title, key) => [title, (row) => number(row[key]), "number"];
  const columns = [
    ["sample", (row) => sampleButton(row.sample)],
    ["score", (row) => [meter(row.score / most, colour(3)), number(row.score)]],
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
      id === null ? { x: [], y: [], count: 0 } : await ask("visits", { run, sample: id }),
    ];
  };
  const which = live(h("span"), sample, (id) => id && `sample ${id}`);
  return chart("One sample over time", which, load, ([id, found]) => {
    const line = parsed(found);
    const curve = { label: `${found.name ?? "visits"} of sample ${id}`, colour: colour(3) };
    const seen = {
      x: line.x,
      y: line.x.map(() => 1),
      mode: "markers",
      marker: { color: curve.colour },
      tip: { ...curve, text: () => "seen" },
    };
    return {
      traces: found.name
        ? [...lineTraces(line, curve), ...nonFiniteTraces(line, curve.label)]
        : [seen],
      y: { visible: Boolean(found.name), rangemode: "tozero" },
      heading: (point) => `step ${number(point.x)}`,
      onPick: (x) => set({ step: x }),
      legend: id === null ? [] : [curve],
      note: count(found.count, "visit"),
    };
  });
}
