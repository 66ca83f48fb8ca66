import js from "@eslint/js";
import globals from "globals";

// These have no JSDoc types yet, so each starts with a comment that turns the type checker off.
// No other file may. Take a file off this list when it gets its types, and add none.
const UNTYPED = [
"x"
].map((name) => `provtrack/_viewer/static/${name}.js`);

export default [
  { ignores: [".venv*/", "site/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, Plotly: "readonly" } } },
  { ignores: UNTYPED, rules: { "no-warning-comments": ["error", { terms: ["@ts-nocheck"] }] } },
];
