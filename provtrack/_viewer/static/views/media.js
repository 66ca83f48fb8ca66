// Images, histograms and texts at a step, of one run or of several side by side.

import { chartCard } from "../charts/card.js";
import { histogramFigure } from "../charts/heat_map.js";
import { bisect } from "../charts/hover.js";
import { rule, variant } from "../charts/traces.js";
import { colour, colourOf } from "../colours.js";
import { h } from "../dom.js";
import { count, metricName, number } from "../format.js";
import { isNearScreen, live } from "../live.js";
import { abbreviator } from "../names.js";
import { scene } from "../scene.js";
import { holds, isReport, request } from "../source.js";
import { get, getInteger, getJson, isRecord, set } from "../state.js";
import {
  breakable,
  cardHeader,
  empty,
  field,
  iconButton,
  numberBox,
  paged,
  search,
  swatch,
  toggle,
} from "../widgets.js";

const CALLS = [
  'run.log_image("input", image, step=step)',
  'run.log_histogram("weights", tensor, step=step)',
  'run.log({"completion": text}, step=step)',
];
const SMALL_IMAGE_PX = 200;
const MAX_RUNS = 6;
const MAX_RUNS_SEARCHED = 100;
const MAX_FRAMES_OF_A_STEP = 8;

/** @typedef {{kind: Api["media"][number]["kind"], metric: Metric}} Series */

/** @param {Series} series */
const keyOf = ({ kind, metric }) => `${kind} ${JSON.stringify(metric)}`;
/** @returns {Record<string, any>} */
const ownSteps = () => getJson("steps", isRecord) ?? {};

/**
 * The series' own step, else that of the view, else null for the newest.
 * @type {(series: Series) => number | null}
 */
const stepOf = (series) =>
  Number.isSafeInteger(ownSteps()[keyOf(series)]) ? ownSteps()[keyOf(series)] : getInteger("step");

/** @type {(series: Series, step: number | null) => void} */
function setStep(series, step) {
  set({
    steps: JSON.stringify({
      ...ownSteps(),
      [keyOf(series)]: step === null ? undefined : Math.round(step),
    }),
  });
}

/**
 * The open run, and the other ticked ones if they are compared, each with its series.
 * @param {string} run
 */
async function shownRuns(run) {
  const { table, ticked } = await scene();
  const others =
    get("compare") === null
      ? []
      : ticked.filter((row) => row.id !== run && holds("media", { run: row.id }));
  const rows = [table.byId.get(run) ?? [], others.slice(0, MAX_RUNS_SEARCHED)].flat();
  const all = await Promise.all(
    rows.map(async (row) => ({ row, media: await request("media", { run: row.id }) })),
  );
  const having = all.filter(({ row, media }) => row.id === run || media.length);
  return {
    runs: having.slice(0, MAX_RUNS),
    hasMore: having.length > MAX_RUNS || others.length > MAX_RUNS_SEARCHED,
  };
}

/** @param {string} run */
export function mediaView(run) {
  return live(h("div.stack"), async () => {
    const [{ runs, hasMore }, { ticked }] = await Promise.all([shownRuns(run), scene()]);
    const all = [
      ...new Map(runs.flatMap(({ media }) => media).map((each) => [keyOf(each), each])).values(),
    ];
    if (!all.length && get("compare") === null) {
      return empty(
        "No images, histograms or texts",
        "Log them by step, as you would a number.",
        CALLS.join("\n"),
      );
    }
    const wanted = (get("media") ?? "").toLowerCase();
    const [shown, more] = paged(
      "media",
      all.filter(({ metric }) => metricName(metric).toLowerCase().includes(wanted)),
      12,
    );
    const stepBox = numberBox(
      "Step",
      getInteger("step"),
      (step) => set({ step: step && Math.round(step), steps: null }),
      "newest",
    );
    return [
      h(
        "div.toolbar.inline",
        {},
        search("media", "Filter by name"),
        field("Step", stepBox),
        (get("compare") !== null || ticked.some((row) => row.id !== run)) &&
          toggle("compare", "Compare the ticked runs"),
        hasMore && h("span.dim", {}, "Only the first of them are shown."),
        isReport && h("span.dim.push", {}, "A report may have only some of the steps."),
      ),
      h(
        "div.grid",
        {},
        shown.map(({ kind, metric }) => {
          if (kind !== "histogram") return frameCard(run, { kind, metric });
          const isOwn = runs[0].media.some((each) => keyOf(each) === keyOf({ kind, metric }));
          return [
            isOwn && holds("histogram_map", { run, metric }) && mapCard(run, { kind, metric }),
            histogramCard(run, { kind, metric }),
          ];
        }),
      ),
      more,
    ];
  });
}

/**
 * Each run's frames at the chosen step, or at its last step before that.
 * @param {string} run
 * @param {Series} series
 */
async function stepsAndFrames(run, series) {
  const wanted = stepOf(series);
  const having = (await shownRuns(run)).runs.filter(({ media }) =>
    media.some((each) => keyOf(each) === keyOf(series)),
  );
  const runs = await Promise.all(
    having.map(async ({ row }) => {
      const asked = { run: row.id, ...series };
      const all = holds("frames", asked) ? (await request("frames", asked)).steps : [];
      const held = [...all.keys()].filter((index) => holds("frame", { ...asked, index }));
      const steps = held.map((index) => all[index]);
      const end = wanted === null ? steps.length : bisect(steps, wanted + 1);
      const indices = held.slice(bisect(steps, steps[end - 1]), end);
      const load = () =>
        Promise.all(
          indices
            .slice(0, MAX_FRAMES_OF_A_STEP)
            .map((index) => request("frame", { ...asked, index })),
        );
      return { row, steps, step: steps[end - 1], count: indices.length, load };
    }),
  );
  return {
    wanted,
    runs,
    steps: [...new Set(runs.flatMap((each) => each.steps))].sort((a, b) => a - b),
  };
}

/**
 * A slider whose values are steps. At its end, it follows the newest.
 * @type {(series: Series, steps: number[], wanted: number | null) => HTMLElement}
 */
function stepControls(series, steps, wanted) {
  const name = metricName(series.metric);
  const [first, last] = [steps[0], steps[steps.length - 1]];
  const step = wanted ?? last;
  const [before, after] = [steps[bisect(steps, step) - 1], steps[bisect(steps, step + 1)]];
  /** @param {number | null} next */
  const go = (next) => setStep(series, next === last && getInteger("step") === null ? null : next);
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    go(steps[bisect(steps, Number(target.value) + 1) - 1]);
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const next = { ArrowLeft: before, ArrowDown: before, ArrowRight: after, ArrowUp: after }[
      event.key
    ];
    if (event.key.startsWith("Arrow")) event.preventDefault();
    if (next !== undefined) go(next);
  };
  const range = {
    type: "range",
    min: first,
    max: last,
    value: step,
    disabled: steps.length < 2,
    oninput,
    onkeydown,
  };
  return h(
    "footer.slider",
    {},
    iconButton("previous", `Earlier step of ${name}`, () => go(before), {
      disabled: before === undefined,
    }),
    h("input", { ...range, "aria-label": `Slider of ${name}` }),
    iconButton("next", `Later step of ${name}`, () => go(after), { disabled: after === undefined }),
    numberBox(`Step of ${name}`, step, (next) => setStep(series, next), "newest"),
  );
}

/** @type {(step: number, wanted: number | null) => string} */
const describeStep = (step, wanted) =>
  `step ${number(step)}${wanted === null || wanted === step ? "" : `, the last before ${number(wanted)}`}`;

/** @type {(run: string, series: Series) => HTMLElement} */
function frameCard(run, series) {
  const name = metricName(series.metric);
  return live(
    h("section.card.media", { "aria-label": name, "data-key": keyOf(series) }),
    async (card) => {
      if (!(await isNearScreen(card)))
        return card.children.length ? () => {} : [cardHeader(name, series.kind), h("div.frame")];
      const { wanted, runs, steps } = await stepsAndFrames(run, series);
      const short = abbreviator(
        runs.map(({ row }) => row.label),
        44,
      );
      const isCompared = get("compare") !== null;
      const figures = runs.map(async ({ row, step, count: n, load }) => {
        const frames = await load();
        const who = () =>
          isCompared && h("b", {}, swatch(colourOf(row)), breakable(short(row.label)));
        if (!frames.length) {
          const text =
            wanted === null
              ? "The report had no room for it."
              : `None at or before step ${number(wanted)}.`;
          return h(
            "figure",
            {},
            h("div.frame", {}, h("p.problem", {}, text)),
            h("figcaption", {}, who()),
          );
        }
        return frames.map((frame, index) => {
          const words = [
            describeStep(step, wanted),
            (frame.rank > 0 || n > 1) && `rank ${frame.rank}`,
            (n > frames.length || new Set(frames.map(({ rank }) => rank)).size < n) &&
              `${index + 1} of ${n}`,
          ];
          const content = series.kind === "image" ? image(frame, name) : text(frame);
          return h(
            "figure",
            {},
            h("div.frame", {}, content),
            h("figcaption", {}, who(), words.filter(Boolean).join(" · ")),
          );
        });
      });
      const all = (await Promise.all(figures)).flat();
      return (draw) => {
        card.classList.toggle("wide", all.length > 1);
        draw([
          cardHeader(name, series.kind),
          h("div.frames", {}, all),
          stepControls(series, steps, wanted),
        ]);
      };
    },
  );
}

/** @type {(frame: Frame, name: string) => HTMLElement} */
function image({ png, width, step }, name) {
  const attributes = { src: `data:image/png;base64,${png}`, alt: `${name} at step ${step}` };
  return h("img", { ...attributes, class: width < SMALL_IMAGE_PX ? "small" : "" });
}

/** @param {Frame} frame */
function text({ text: start, length }) {
  const left = length - [...start].length;
  return h(
    "pre.scroll",
    { tabindex: 0 },
    start,
    left > 0 && `\n… and ${count(left, "more character")}`,
  );
}

/** @type {(run: string, series: Series) => HTMLElement} */
function mapCard(run, series) {
  const head = () => ({
    title: `${metricName(series.metric)} over steps`,
    aside: get("compare") !== null && "of the open run",
  });
  const load = async () => ({
    map: await request("histogram_map", { run, metric: series.metric }),
    step: stepOf(series),
  });
  return chartCard(`map ${keyOf(series)}`, head, load, ({ map, step }) => ({
    ...histogramFigure(map),
    shapes:
      step === null || step < map.start[0] || step > map.end[map.end.length - 1]
        ? []
        : [rule(step, colour(3), "", [0, 1])],
    onPick: (x) => setStep(series, x),
  }));
}

/** @type {(run: string, series: Series) => HTMLElement} */
function histogramCard(run, series) {
  const head = async () => {
    const { wanted, steps } = await stepsAndFrames(run, series);
    return { title: metricName(series.metric), controls: stepControls(series, steps, wanted) };
  };
  const load = async () => {
    const { wanted, runs } = await stepsAndFrames(run, series);
    const loaded = runs.map(async ({ row, count: n, load: frames }) =>
      (await frames()).map((frame, index) => {
        const words = [
          runs.length > 1 && row.label,
          describeStep(frame.step, wanted),
          n > 1 && `rank ${frame.rank}`,
        ];
        const own =
          runs.length === 1 && n > 1 ? colour(index) : variant(colourOf(row), 4 * index).colour;
        return { frame, run: row.label, label: words.filter(Boolean).join(" · "), colour: own };
      }),
    );
    return {
      bars: (await Promise.all(loaded)).flat(),
      lacking: runs.filter((each) => !each.count).map((each) => each.row.label),
      wanted,
    };
  };
  return chartCard(keyOf(series), head, load, ({ bars, lacking, wanted }) => ({
    traces: bars.map(({ frame: { left, right, count: counts }, colour: color }) => ({
      type: "bar",
      x: left.map((edge, index) => (edge + right[index]) / 2),
      width: left.map((edge, index) => (right[index] - edge) * (bars.length > 1 ? 1 : 0.88)),
      y: counts,
      marker: { color, opacity: bars.length > 1 ? 0.5 : 1, line: { width: 0 } },
    })),
    layout: { barmode: "overlay", uirevision: "kept" },
    legend: bars,
    notes: [
      lacking.length > 0 && `none at or before step ${number(wanted)} in ${lacking.join(", ")}`,
      ...bars.map(({ frame, label }) => !frame.count.some(Boolean) && `no finite value: ${label}`),
    ],
    hover({ x }) {
      const rows = bars.flatMap(({ frame: { left, right, count: counts }, label, colour: own }) => {
        const at = left.findIndex((edge, index) => edge <= x && x < right[index]);
        return at < 0
          ? []
          : {
              label,
              colour: own,
              text: number(counts[at]),
              detail: `${number(left[at])} to ${number(right[at])}`,
            };
      });
      return rows.length ? { heading: "values in the bin", rows } : null;
    },
    table: () => [
      ["run", "step", "rank", "from", "to", "count"],
      ...bars.flatMap(({ run: name, frame }) =>
        frame.left.map((edge, at) => [
          name,
          frame.step,
          frame.rank,
          edge,
          frame.right[at],
          frame.count[at],
        ]),
      ),
    ],
  }));
}
