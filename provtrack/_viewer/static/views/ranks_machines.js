// @ts-nocheck
// The lower part of the ranks view: the machines' stats over time, and their energy.

import { chart } from "../chart.js";
import { colour } from "../colours.js";
import { parsed } from "../curves.js";
import { h } from "../dom.js";
import { byteUnit, bytes, duration, number } from "../format.js";
import { live } from "../live.js";
import { request } from "../source.js";
import { get } from "../state.js";
import { lineTraces } from "../traces.js";
import { card, empty, table, tile, toggle } from "../widgets.js";

const LEADING = new Map([
  ["gpu_utilization_percent", "GPU utilisation"],
  ["gpu_memory_used_bytes", "GPU memory"],
  ["gpu_power_watts", "GPU power"],
  ["gpu_temperature_celsius", "GPU temperature"],
  ["process_cpu_percent", "CPU of each rank"],
  ["memory_rss_bytes", "Memory of each rank"],
  ["cpu_percent", "CPU of each host"],
]);
const UNITS = [
  [/_bytes_per_s$/, "/s"],
  [/_percent$/, "%"],
  [/_watts$/, " W"],
  [/_celsius$/, " °C"],
  [/_joules$/, "J"],
  [/_s$/, " s"],
  [/$/, ""],
];

/** `loadStatNames` and `loadRun` load the responses to "stats" and "run". */
export function machines(run, loadStatNames, loadRun) {
  const loadStats = async () => {
    const names = await loadStatNames();
    const leading = [...LEADING.keys()].filter((name) => names.includes(name));
    if (get("stats") !== null) return [...new Set([...leading, ...names.toSorted()])];
    return leading.length ? leading : names;
  };
  return [
    h("div.section", {}, h("h2", {}, "System"), toggle("stats", "All stats")),
    live(h("div"), loadStats, (names) => {
      if (!names.length)
        return empty(
          "No system stats",
          "They are sampled unless you turn them off.",
          "provtrack.start_run(system_interval=5.0)",
        );
      return h(
        "div.grid",
        {},
        names.map((name) => statChart(run, name)),
      );
    }),
    h("div.section", {}, h("h2", {}, "Energy")),
    live(h("div.stack"), async () => (await loadRun()).energy, energyCards),
  ];
}

function statChart(run, name) {
  const [, suffix] = UNITS.find(([ending]) => ending.test(name));
  const isBytes = /_bytes(_per_s)?$/.test(name);
  const figureOf = ({ lines, sources }) => {
    const values = lines.flatMap((line) => parsed(line).high ?? parsed(line).y);
    // The ticks of plotly.js count in thousands, so sizes are drawn in the unit of the largest.
    const [unit, scale] = isBytes ? byteUnit(Math.max(...values.filter(Number.isFinite))) : ["", 1];
    const scaled = (line) => {
      const [y, low, high] = [line.y, line.low, line.high].map((all) => all?.map((v) => v / scale));
      return { ...line, y, low, high };
    };
    const show = (value) => (isBytes ? bytes(value * scale) : number(value)) + suffix;
    const curves = lines.map((line, index) => ({
      line,
      label: line.label,
      colour: colour(index),
      show,
    }));
    return {
      traces: curves.flatMap((curve) => lineTraces(scaled(parsed(curve.line)), curve)),
      x: { ticksuffix: " s" },
      y: {
        ticksuffix: isBytes ? ` ${unit}${suffix}` : suffix,
        rangemode: "tozero",
        minexponent: isBytes ? 4 : 3,
      },
      layout: { uirevision: unit || "kept" },
      heading: (point) => duration(point.x),
      legend: curves,
      note: sources > lines.length && "with its range",
    };
  };
  return chart(LEADING.get(name) ?? name, null, () => request("stat", { run, name }), figureOf);
}

function wattHours(joules) {
  if (joules == null) return "";
  return joules < 3.6e6 ? `${number(joules / 3600, 3)} Wh` : `${number(joules / 3.6e6, 3)} kWh`;
}

function energyCards(energy) {
  if (energy?.joules == null) {
    const text =
      "No GPU's counter or CPU's RAPL counter could be read. Most kernels let only root read RAPL.";
    return empty(
      "No energy was measured",
      text,
      "provtrack.start_run(carbon_intensity_g_per_kwh=380)  # adds CO2e to measured energy",
    );
  }
  const intensity = energy.carbon_intensity_g_per_kwh;
  return [
    h(
      "div.tiles",
      {},
      tile(
        "Energy",
        wattHours(energy.joules),
        energy.source + (energy.complete ? "" : ", and a lower bound"),
      ),
      tile(
        "CO2e",
        energy.co2e_g === null ? "unknown" : `${number(energy.co2e_g, 3)} g`,
        intensity === null ? "give carbon_intensity_g_per_kwh" : `at ${number(intensity)} g/kWh`,
      ),
    ),
    card(
      "Devices",
      null,
      table(
        [
          ["kind", (row) => row.kind],
          ["device", (row) => row.device],
          ["host", (row) => row.host],
          ["source", (row) => row.source + (row.whole_device ? ", whole device" : "")],
          ["energy", (row) => wattHours(row.joules), "number"],
        ],
        energy.devices,
      ),
    ),
  ];
}
