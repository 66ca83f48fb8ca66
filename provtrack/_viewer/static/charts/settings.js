// The charts as the link holds them: the workspace's settings, and those of single charts.

import { asJson, get, getInteger, getJson, isRecord, push, set } from "../state.js";

/** @param {any} value */
const isPair = (value) => Array.isArray(value) && value.length === 2;
/** @param {any} value */
const isText = (value) => typeof value === "string";
/** @param {any} value */
const isFlag = (value) => typeof value === "boolean";
/** @param {any} value */
const isMetricPair = (value) =>
  isPair(value) && isText(value[0]) && (value[1] === null || isText(value[1]));
/** @param {any} value */
const isSpan = (value) => isPair(value) && value.every(Number.isFinite) && value[0] < value[1];
/** @param {any} value */
const isAxis = (value) => ["step", "inherited", "time"].includes(value) || isMetricPair(value);

/** @type {Record<keyof ChartSpec, (value: any) => boolean>} */
const FIELDS = {
  id: isText,
  title: isText,
  metrics: (value) => Array.isArray(value) && value.every(isMetricPair),
  pattern: isText,
  heat: isFlag,
  run: isText,
  x: isAxis,
  apart: isFlag,
  smooth: (value) => Number.isFinite(value) && value >= 0 && value < 1,
  log: isFlag,
  span: isSpan,
  y: (value) =>
    isPair(value) && value.every((/** @type {any} */ y) => y === null || Number.isFinite(y)),
  wide: isFlag,
  trim: isFlag,
};

/** @type {Settings} */
export const PLAIN = {
  x: "step",
  apart: false,
  smooth: 0,
  log: false,
  trim: false,

  span: null,
  y: [null, null],
  mark: null,
};

/** @returns {Settings} */
export function workspace() {
  return {
    ...PLAIN,
    x: axisFrom(get("x")),
    apart: get("ranks") === "apart",
    smooth: Math.min(Math.max(Number(get("smooth")) || 0, 0), 0.99),
    log: get("log") !== null,
    span: getJson("zoom", isSpan),
  };
}

/** @type {(axis: Axis) => string} */
export const axisText = (axis) => (typeof axis === "string" ? axis : JSON.stringify(axis));

/** @type {(text: string | null) => Axis} */
export function axisFrom(text) {
  try {
    const axis = text?.startsWith("[") ? JSON.parse(text) : text;
    return isAxis(axis) ? axis : "step";
  } catch {
    return "step";
  }
}

/**
 * The charts that the link names. A field that cannot be read is left out.
 * @returns {ChartSpec[]}
 */
export function savedSpecs() {
  /** @type {any[]} */
  const specs = getJson("charts", Array.isArray) ?? [];
  /** @param {any} spec */
  const valid = (spec) =>
    Object.fromEntries(
      Object.entries(FIELDS).flatMap(([name, isValid]) =>
        isValid(spec[name]) ? [[name, spec[name]]] : [],
      ),
    );
  return /** @type {ChartSpec[]} */ (
    specs
      .filter(isRecord)
      .map(valid)
      .filter((spec) => spec.id)
  );
}

/**
 * Tells whether the reader added the chart. Any other is that of a metric or a family.
 * @param {ChartSpec} spec
 */
export const isAdded = (spec) => /^\d+$/.test(spec.id);

/** @type {(metric: Metric) => ChartSpec} */
export const specOfMetric = (metric) => ({ id: JSON.stringify(metric), metrics: [metric] });

/** @type {(base: ChartSpec) => ChartSpec} */
export const current = (base) => savedSpecs().find((spec) => spec.id === base.id) ?? base;

/** @type {(spec: ChartSpec) => Settings} */
export function settingsOf(spec) {
  const shared = workspace();
  const x = spec.heat ? "step" : (spec.x ?? shared.x);
  return {
    x,
    apart: spec.apart ?? shared.apart,
    smooth: spec.smooth ?? shared.smooth,
    log: spec.log ?? shared.log,
    span: spec.span ?? (axisText(x) === axisText(shared.x) ? shared.span : null),
    y: spec.y ?? [null, null],
    trim: spec.trim ?? false,
    // The step of a finding stays on its chart only until the reader leaves the view.
    mark: get("marked") === spec.id ? getInteger("step") : null,
  };
}

/**
 * The link's `charts` once this one is changed. An undefined field is removed.
 * @type {(base: ChartSpec, changes: Partial<ChartSpec>) => string | null}
 */
export function chartsWith(base, changes) {
  const [specs, changed] = [savedSpecs(), { ...current(base), ...changes }];
  const index = specs.findIndex((spec) => spec.id === base.id);
  const isAsItWas = !isAdded(base) && JSON.stringify(changed) === JSON.stringify(base);
  return asJson(
    specs.toSpliced(index < 0 ? specs.length : index, 1, ...(isAsItWas ? [] : [changed])),
  );
}

/** @type {(base: ChartSpec, changes: Partial<ChartSpec>) => void} */
export function change(base, changes) {
  // A setting that agrees with the workspace's follows it again.
  const shared = workspace();
  for (const name of /** @type {const} */ (["x", "apart", "smooth", "log"])) {
    const agrees = JSON.stringify(changes[name]) === JSON.stringify(shared[name]);
    if (agrees && !current(base).heat) changes[name] = undefined;
  }

  ("span" in changes ? push : set)({ charts: chartsWith(base, changes) });
}

/** @returns {ChartSpec} */
export function newSpec() {
  const numbers = savedSpecs()
    .filter(isAdded)
    .map((spec) => Number(spec.id));
  return { id: String(Math.max(0, ...numbers) + 1) };
}

/** @param {ChartSpec} base */
export function discard(base) {
  push({ charts: asJson(savedSpecs().filter((spec) => spec.id !== base.id)) });
}
