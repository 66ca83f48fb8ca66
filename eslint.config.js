import js from "@eslint/js";
import globals from "globals";

// These have no JSDoc types yet, so each starts with a comment that turns the type checker off.
// No other file may. Take a file off this list when it gets its types, and add none.
const UNTYPED = [
  "catalog",
  "chart",
  "colours",
  "curves",
  "dom",
  "follow",
  "format",
  "live",
  "main",
  "metric_chart",
  "plot",
  "query",
  "shell",
  "source",
  "state",
  "traces",
  "views/artifacts",
  "views/charts",
  "views/diff",
  "views/lineage",
  "views/lineage_details",
  "views/log",
  "views/media",
  "views/overview",
  "views/ranks",
  "views/ranks_machines",
  "views/runs",
  "views/samples",
  "widgets",
].map((name) => `provtrack/_viewer/static/${name}.js`);

export default [
  { ignores: [".venv*/", "site/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, Plotly: "readonly" } } },
  { ignores: UNTYPED, rules: { "no-warning-comments": ["error", { terms: ["@ts-nocheck"] }] } },
];
