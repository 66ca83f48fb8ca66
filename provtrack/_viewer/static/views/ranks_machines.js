// The lower part of the ranks view: the machines' stats over time, and their energy.

import { chartCard } from "../charts/card.js";
import { parsed } from "../charts/curves.js";
import { lineHover } from "../charts/hover.js";
import { lineTraces } from "../charts/traces.js";
import { colour } from "../colours.js";
import { h } from "../dom.js";
import { byteUnit, bytes, duration, extent, number } from "../format.js";
import { live } from "../live.js";
import { couldNotTell } from "../notices.js";
import { request } from "../source.js";
import { get } from "../state.js";
import { tableCard } from "../table.js";
import { empty, tile, toggle } from "../widgets.js";

const LEADING = new Map([
  ["gpu_utilization_percent", "GPU utilisation"],
  ["gpu_memory_used_bytes", "GPU memory"],
  ["gpu_power_watts", "GPU power"],
  ["gpu_temperature_celsius", "GPU temperature"],
  ["process_cpu_percent", "CPU of each rank"],
  ["memory_rss_bytes", "Memory of each rank"],
  ["cpu_percent", "CPU of each host"],
]);
/** @type {[RegExp, string][]} */
const UNITS = [
  [/_bytes_per_s$/, "/s"],
  [/_percent$/, "%"],
  [/_watts$/, " W"],
  [/_celsius$/, " °C"],
  [/_joules$/, "J"],
  [/_s$/, " s"],
];

/**
 * @param {string} run
 * @param {() => Promise<unknown>} before What the view above needs, and the server reads first.
 */
export function machines(run, before) {
  const loadNames = () =>
    before()
      .catch(() => {})
      .then(() => request("stats", { run }));
  const stats = async () => {
    const names = await loadNames();
    const leading = [...LEADING.keys()].filter((name) => names.includes(name));
    const shown =
      get("stats") !== null || !leading.length
        ? [...new Set([...leading, ...names.toSorted()])]
        : leading;
    const call = "provtrack.start_run(system_interval=5.0)";
    return [
      h(
        "div.section",
        {},
        h("h2", {}, "System"),
        leading.length < names.length && toggle("stats", "All stats"),
      ),
      names.length
        ? h(
            "div.grid",
            {},
            shown.map((name) => statChart(run, name)),
          )
        : empty("No system stats", "They are sampled unless you turn them off.", call),
    ];
  };
  const energy = async () => {
    await loadNames().catch(() => {});
    return [
      h("div.section", {}, h("h2", {}, "Energy")),
      energyCards((await request("run", { run, series: false })).energy),
    ];
  };
  return [
    live(h("div.stack", { "data-key": "stats" }), stats),
    live(h("div.stack", { "data-key": "energy" }), energy),
  ];
}

/** @type {(run: string, name: string) => HTMLElement} */
export function statChart(run, name) {
  const suffix = UNITS.find(([ending]) => ending.test(name))?.[1] ?? "";
  const isBytes = /_bytes(_per_s)?$/.test(name);
  const head = () => ({ title: LEADING.get(name) ?? name });
  return chartCard(
    name,
    head,
    () => request("stat", { run, name }),
    ({ lines, sources }) => {
      const [, greatest] = extent(lines.flatMap((line) => (line.high ?? line.y).map(Number)));
      // The ticks of plotly.js count in thousands, so sizes are drawn in the unit of the largest.
      const [unit, scale] = isBytes ? byteUnit(greatest) : ["", 1];
      /** @param {number[] | undefined} values */
      const scaled = (values) => values?.map((value) => value / scale);
      /** @param {number} value */
      const show = (value) => (isBytes ? bytes(value * scale) : number(value)) + suffix;
      const curves = lines.map(({ label, ...response }, index) => {
        const line = parsed(response);
        const drawn = {
          ...line,
          y: scaled(line.y) ?? [],
          low: scaled(line.low),
          high: scaled(line.high),
        };
        return { line: drawn, label, colour: colour(index), show, ids: [`source ${label}`] };
      });
      return {
        traces: curves.flatMap((curve) => lineTraces(curve)),
        x: { ticksuffix: " s" },
        y: {
          ticksuffix: isBytes ? ` ${unit}${suffix}` : suffix,
          rangemode: "tozero",
          minexponent: isBytes ? 4 : 3,
        },
        layout: { uirevision: unit || "kept" },
        hover: lineHover(curves, duration),
        legend: curves,
        notes: [sources > lines.length && "with its range"],
        table: () => [
          ["source", "seconds", name, "thinned_from"],
          ...lines.flatMap((line) =>
            line.x.map((x, at) => [
              line.label,
              Number(x),
              Number(line.y[at]),
              line.trend ? line.count : null,
            ]),
          ),
        ],
      };
    },
  );
}

/** @param {number | null} joules */
function wattHours(joules) {
  if (joules == null) return "";
  return joules < 3.6e6 ? `${number(joules / 3600, 3)} Wh` : `${number(joules / 3.6e6, 3)} kWh`;
}

/** @param {RunFacts["energy"]} energy */
function energyCards(energy) {
  if (energy?.joules == null) {
    return couldNotTell(
      "No GPU's counter or CPU's RAPL counter was read. Most kernels let only root read RAPL.",
    );
  }
  const intensity = energy.carbon_intensity_g_per_kwh;
  /** @type {Column<Record<string, any>>[]} */
  const columns = [
    ...["kind", "device", "host"].map((title) => ({
      title,
      value: (/** @type {any} */ row) => row[title],
    })),
    { title: "source", value: (row) => row.source + (row.whole_device ? ", whole device" : "") },
    {
      title: "energy",
      value: (row) => row.joules,
      cell: (row) => wattHours(row.joules),
      kind: "plain",
      class: "number",
    },
  ];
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
    tableCard("Devices", "devices", columns, energy.devices),
  ];
}
