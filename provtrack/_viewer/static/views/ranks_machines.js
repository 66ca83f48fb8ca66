// The lower part of the ranks view: the machines' stats over time, and their energy.

import { chart } from "../chart.js";
import { colour } from "../colours.js";
import { parsed } from "../curves.js";
import { h } from "../dom.js";
import { bytes, duration, number } from "../format.js";
import { live } from "../live.js";
import { ask } from "../source.js";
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
  [/_bytes_per_s$/, "B/s", (value) => `${bytes(value)}/s`],
  [/_bytes$/, "B", bytes],
  [/_percent$/, "%"],
  [/_watts$/, " W"],
  [/_celsius$/, " °C"],
  [/_joules$/, "J"],
  [/_s$/, " s"],
  [/$/, ""],
];

/** `statNames` and `described` load the answers to "stats" and "run". */
export function machines(run, statNames, described) {
  const loadStats = async () => {
    const names = await statNames();
    const leading = [...LEADING.keys()].filter((name) => names.includes(name));
    return get("stats") !== null
      ? [...new Set([...leading, ...names.toSorted()])]
      : leading.length
        ? leading
        : names;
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
    live(h("div.stack"), async () => (await described()).energy, energy),
  ];
}

function statChart(run, name) {
  const [, ticksuffix, show = (value) => number(value) + ticksuffix] = UNITS.find(([ending]) =>
    ending.test(name),
  );
  return chart(
    LEADING.get(name) ?? name,
    null,
    () => ask("stat", { run, name }),
    ({ lines, sources }) => {
      const curves = lines.map((line, at) => ({
        line,
        label: line.label,
        colour: colour(at),
        show,
      }));
      return {
        traces: curves.flatMap((curve) => lineTraces(parsed(curve.line), curve)),
        x: { ticksuffix: " s" },
        y: { ticksuffix, rangemode: "tozero", minexponent: 3 },
        layout: { uirevision: "kept" },
        heading: (point) => duration(point.x),
        legend: curves,
        note: sources > lines.length && "with its range",
      };
    },
  );
}

function energy(found) {
  if (found?.joules == null) {
    const text =
      "No GPU's counter or CPU's RAPL counter could be read. Most kernels let only root read RAPL.";
    return empty(
      "No energy was measured",
      text,
      "provtrack.start_run(carbon_intensity_g_per_kwh=380)  # adds CO2e to measured energy",
    );
  }
  const inHours = (joules) =>
    joules == null
      ? ""
      : joules < 3.6e6
        ? `${number(joules / 3600, 3)} Wh`
        : `${number(joules / 3.6e6, 3)} kWh`;
  const intensity = found.carbon_intensity_g_per_kwh;
  return [
    h(
      "div.tiles",
      {},
      tile(
        "Energy",
        inHours(found.joules),
        found.source + (found.complete ? "" : ", and a lower bound"),
      ),
      tile(
        "CO2e",
        found.co2e_g === null ? "unknown" : `${number(found.co2e_g, 3)} g`,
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
          ["energy", (row) => inHours(row.joules), "number"],
        ],
        found.devices,
      ),
    ),
  ];
}
