// Evaluates the everyday part of the filter language, for a report, which has no server to ask.
// It follows _analysis/query/terms.py and references.py, and refuses whatever is beyond it.
// tests/viewer/test_filter.py holds it to Python's results.

/** @typedef {Record<string, any[]>} Columns The table of runs. A column of mixed types is text. */
/** @typedef {(boolean | null)[]} Truths One for each run. As in SQL, null means unknown. */
/** @typedef {{ text: string, name?: string, symbol: string, value: string, end: number }} Term */
/**
 * @typedef {object} Scope
 * @property {Columns} columns
 * @property {Record<string, string[]>} textual By param, the runs whose text looks like JSON.
 * @property {string[]} texts For each run, the text in which words are looked for.
 * @property {boolean} isPlainList Whether the filter has no `and`, `or`, `not` or parentheses.
 */

const STATUSES = ["running", "finished", "failed", "interrupted", "crashed"];
const NUMBER = String.raw`(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?`;
const STRING = "'(?:[^']|'')*'";
const NAME = String.raw`((?:"[^"]*"|[\p{L}_])(?:"[^"]*"|[\p{L}\w./])*)`;
const VALUE = `(${STRING}|[-+]?${NUMBER}|true|false)`;
const OPERAND = String.raw`(?:${NUMBER}|\d[\d_]*|ranks|attempts|duration_s)`;
const whole = (/** @type {string} */ pattern) => new RegExp(`^(?:${pattern})$`, "isu");
const LITERAL = whole(`[-+]?${NUMBER}|true|false|null`);
const ARITHMETIC = whole(`[-+]?${OPERAND}(?:[-+*/%^]+${OPERAND})*`);
const FULL_NAME = whole(String.raw`(params|metrics)(\.("[^"]*"|[\p{L}_][\p{L}\w]*))+`);
const KEYWORD = whole(
  "and|or|not|is|isnull|notnull|in|between|distinct|from|like|ilike|glob|similar|to|escape|" +
    "collate|interval|as|case|when|then|else|end|select|by",
);
const TERM =
  /((?!')(?:[^\s"<>=!]|"[^"]*")+)\s*(<=|>=|!=|<|>|==?)\s*("[^"]*"|'(?:[^']|'')*'(?!\S)|\S*)|"[^"]*"|\S+/g;
const SQL_SYNTAX = /['([{$~]|::|--|\/\*|\|\||^[<>=!]|\b(params|metrics)\.|^(current_|localtime)/i;
const CONNECTIVE = /(?<![^\s()'"])(?<![<>=]\s*)(and|or|between)(?![^\s()'"])/gi;
/** @type {Record<string, (order: number) => boolean>} */
const TESTS = {
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
  "=": (order) => order === 0,
  "==": (order) => order === 0,
  "!=": (order) => order !== 0,
  "<>": (order) => order !== 0,
};
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Returns the ids of the runs that pass the filter.
 * @param {Columns} columns
 * @param {Record<string, string[]>} textual
 * @param {string} filter
 * @returns {string[]}
 */
export function matchingIds(columns, textual, filter) {
  const labels = ["name", "id", "experiment", "group", "status", "tags"];
  const texts = columns.id.map((_, at) =>
    labels.flatMap((key) => columns[key][at] ?? "").join("\n").toLowerCase(),
  );
  if (/(^|\s)--|--\s|\/\*.*\*\/|;|\bcase\b.*\bwhen\b/is.test(masked(filter, false))) {
    throw needsServer(filter);
  }
  const truths = evaluate({ columns, textual, texts, isPlainList: true }, filter.trim());
  return columns.id.filter((_, at) => truths[at]);
}

/** @param {string} text */
function needsServer(text) {
  return new Error(
    `A report cannot evaluate \`${text}\`. It knows words, comparisons with a value, and, or, ` +
      "not, in, between, like and is null. Any other SQL needs `provtrack ui`.",
  );
}

/**
 * Returns the text with underscores for what is inside quotes and, if asked, inside brackets.
 * @param {string} text
 */
function masked(text, hidesBrackets = true) {
  let depth = 0;
  return text.replace(/'(?:[^']|'')*'|"[^"]*"|./gs, (piece) => {
    if (depth > 0 && ")]}".includes(piece)) depth--;
    const isHidden = depth > 0 && hidesBrackets;
    if ("([{".includes(piece)) depth++;
    if (isHidden) return "_".repeat(piece.length);
    return piece.length > 1 ? piece[0].padEnd(piece.length - 1, "_") + piece[0] : piece;
  });
}

/** @type {(scope: Scope, text: string) => Truths} */
function evaluate(scope, text) {
  const inner = (/** @type {string} */ part) => evaluate({ ...scope, isPlainList: false }, part);
  for (const connective of ["or", "and"]) {
    const parts = splitAt(connective, text);
    if (parts.length > 1 && parts.every(Boolean)) return combine(connective, parts.map(inner));
  }
  if (/^not[\s('"]/i.test(text)) return negate(inner(text.slice("not".length).trim()));
  if (/^\(_+\)$/.test(masked(text))) return inner(text.slice(1, -1).trim());
  const terms = [...text.matchAll(TERM)].map((match) => {
    const [text, name, symbol, value] = match;
    return { text, name, symbol, value, end: match.index + text.length };
  });
  const isAlone = terms.length === 1;
  if (!isAlone && !areSideBySide(scope, terms, text)) return evaluateSql(scope, text);
  const truths = terms.map(
    (term) => (term.name ? compare : search)(scope, term, isAlone) ?? evaluateSql(scope, term.text),
  );
  return combine("and", truths);
}

/** @type {(connective: string, text: string) => string[]} */
function splitAt(connective, text) {
  const parts = [];
  let start = 0;
  let previous = "";
  for (const match of masked(text).matchAll(CONNECTIVE)) {
    const word = match[0].toLowerCase();
    if (word === connective && !(word === "and" && previous === "between")) {
      parts.push(text.slice(start, match.index).trim());
      start = match.index + word.length;
    }
    previous = word;
  }
  return [...parts, text.slice(start).trim()];
}

/** @type {(connective: string, operands: Truths[]) => Truths} */
function combine(connective, operands) {
  const deciding = connective === "or";
  return operands[0].map((_, at) => {
    const truths = operands.map((operand) => operand[at]);
    if (truths.includes(deciding)) return deciding;
    return truths.includes(null) ? null : !deciding;
  });
}

/** @type {(truths: Truths) => Truths} */
const negate = (truths) => truths.map((truth) => (truth === null ? null : !truth));

// Names and values.

const unquoted = (/** @type {string} */ text) => text.replace(/^"(.*)"$/s, "$1");
const isField = (/** @type {string} */ key) => !key.includes(".");
const isTextField = (/** @type {string} */ key) => isField(key) && !ARITHMETIC.test(key);
const isEquality = (/** @type {string} */ symbol) => ["=", "==", "!=", "<>"].includes(symbol);

/** @type {(scope: Scope, text: string, prefersParam?: boolean) => string[]} */
function candidates({ columns }, text, prefersParam = false) {
  const name = unquoted(text);
  const existing = (/** @type {string[]} */ keys) => keys.filter((k) => Object.hasOwn(columns, k));
  const exact = existing([`params.${name}`, `metrics.${name}`]);
  const tiers = [
    existing([FULL_NAME.test(text) ? text.replaceAll('"', "") : name]),
    prefersParam ? exact.slice(0, 1) : exact,
    existing([name === "duration" ? "duration_s" : name.toLowerCase()]).filter(isField),
    Object.keys(columns).filter((key) => key.endsWith(`/${name}`) || key.endsWith(`.${name}`)),
  ];
  return tiers.find((keys) => keys.length) ?? [];
}

/** @type {(scope: Scope, name: string, prefersParam?: boolean) => string} */
function resolve(scope, name, prefersParam = false) {
  const keys = candidates(scope, name, prefersParam);
  if (keys.length === 1) return keys[0];
  if (keys.length) throw new Error(`\`${name}\` is ambiguous. Use one of ${keys.join(", ")}.`);
  const isSql = !whole(NAME).test(name) || LITERAL.test(name);
  if (isSql || candidates(scope, name.split("/")[0]).length) throw needsServer(name);
  const known = Object.keys(scope.columns).map((key) => key.replace(/^.*[./]/, ""));
  const hint = suggest(name, known) || "Columns lists them.";
  throw new Error(`No field, param or metric is named \`${name}\`. ${hint}`);
}

/** @type {(scope: Scope, text: string) => boolean} */
function isFullName({ columns }, text) {
  const name = unquoted(text).toLowerCase();
  return FULL_NAME.test(text) || (isField(name) && Object.hasOwn(columns, name));
}

/**
 * Names the texts that have most of their characters in common with what was typed.
 * @type {(typed: string, known: string[]) => string}
 */
function suggest(typed, known) {
  const closest = [...new Set(known)].filter((text) => {
    const unmatched = [...typed].reduce((rest, character) => rest.replace(character, ""), text);
    return (2 * (text.length - unmatched.length)) / (text.length + typed.length) >= 0.75;
  });
  return closest.length ? `Closest: ${closest.slice(0, 3).join(", ")}.` : "";
}

/**
 * Returns a column with the types that were logged, which the table's text may hide.
 * @type {(scope: Scope, key: string) => any[]}
 */
function typedValues({ columns, textual }, key) {
  if (isField(key)) return columns[key];
  const textIds = new Set(textual[key]);
  return columns[key].map((cell, at) =>
    typeof cell === "string" && !textIds.has(columns.id[at]) ? fromJson(cell) : cell,
  );
}

/** @type {(text: string) => any} */
function fromJson(text) {
  if (/^(NaN|-?Infinity)$/.test(text)) return Number(text);
  try {
    const value = JSON.parse(text);
    return typeof value === "number" ? asNumber(text) : value;
  } catch {
    return text;
  }
}

/**
 * Returns a number, the number that text spells, or NaN. An integer stays exact.
 * @type {(value: any) => number | bigint}
 */
function asNumber(value) {
  if (typeof value !== "string") return typeof value === "number" ? value : NaN;
  if (/^[-+]?\d+$/.test(value)) return BigInt(value);
  return value.trim() ? Number(value) : NaN;
}

const isNumber = (/** @type {any} */ value) => /number|bigint|boolean/.test(typeof value);

/**
 * Compares two values. Those that have no order are unequal, and neither is the greater.
 * @type {(a: any, symbol: string, b: any) => boolean | null}
 */
function holds(a, symbol, b) {
  if (a < b) return TESTS[symbol](-1);
  if (a > b) return TESTS[symbol](1);
  if (a >= b) return TESTS[symbol](0);
  return isEquality(symbol) ? TESTS[symbol](NaN) : null;
}

// Terms: words, and comparisons whose value has no quotes. They return null for what is SQL.

/** @type {(scope: Scope, word: string) => boolean} */
const isFound = ({ texts }, word) => texts.some((t) => t.includes(unquoted(word).toLowerCase()));

/** @type {(scope: Scope, terms: Term[], text: string) => boolean} */
function areSideBySide(scope, terms, text) {
  const maskedText = masked(text);
  const areJoined = (/** @type {Term} */ left, /** @type {Term} */ right) =>
    maskedText[left.end] === "_" ||
    KEYWORD.test(left.text) ||
    KEYWORD.test(right.text) ||
    /::|[<>=](\d+|'.*')(--|and$|or$)/i.test(left.text) ||
    /^[-+*/%^|&<>=!~.,:'([]/.test(right.text) ||
    (!(left.name && right.name) && /[-+*/%^|&<>=!~.,:]$|[\s<>=](not|interval)$/.test(left.text));
  if (terms.length && !terms.slice(1).some((right, at) => areJoined(terms[at], right))) return true;
  // A run may still be called `made in china`.
  const meansNothingInSql = (/** @type {string} */ word) => {
    const core = word.replace(/^[-+*/%^|&<>=!~.,:]+|[-+*/%^|&<>=!~.,:]+$/g, "");
    const isSql = [KEYWORD, LITERAL, SQL_SYNTAX].some((pattern) => pattern.test(core));
    return core !== "" && !isSql && !candidates(scope, core).length;
  };
  const words = terms.filter((term) => !term.name).map((term) => term.text);
  return words.every((word) => isFound(scope, word)) && words.some(meansNothingInSql);
}

/** @type {(scope: Scope, term: Term, isAlone: boolean) => Truths | null} */
function search(scope, { text: word }, isAlone) {
  const needle = unquoted(word).toLowerCase();
  const isName = isFullName(scope, word) && candidates(scope, word).some((k) => !isTextField(k));
  if (isAlone && (isName || LITERAL.test(word) || ARITHMETIC.test(word))) return null;
  const found = isFound(scope, word);
  if (!(found && scope.isPlainList) && isFlag(scope, `params.${word}`)) return null;
  if (!found && !STATUSES.includes(needle)) {
    if (SQL_SYNTAX.test(word) && !word.startsWith('"')) return null;
    const hint = suggest(needle, [...STATUSES, ...scope.texts.join(" ").split(/\s/)]);
    throw new Error(`No run has \`${needle}\` in its name, id, tags or status. ${hint}`);
  }
  return scope.texts.map((text) => text.includes(needle));
}

/** @type {(scope: Scope, key: string) => boolean} */
function isFlag({ columns }, key) {
  const values = columns[key]?.filter((value) => value !== null) ?? [];
  return values.length > 0 && values.every((value) => typeof value === "boolean");
}

/** @type {(cell: any, text: string) => boolean} */
function isSameText(cell, text) {
  return Array.isArray(cell) ? cell.includes(text) || JSON.stringify(cell) === text : cell === text;
}

/** @type {(scope: Scope, term: Term, isAlone: boolean) => Truths | null} */
function compare(scope, { name = "", symbol, value }, isAlone) {
  if (!value || value.startsWith("'")) return null;
  let key = resolve(scope, name, scope.isPlainList);
  const isUnset = scope.columns[key].every((cell) => cell === null);
  if (isField(key) && isUnset && `params.${name}` in scope.columns) key = `params.${name}`;
  if (isAlone && isFullName(scope, name) && isField(key) !== FULL_NAME.test(name)) {
    const isSqlLiteral = LITERAL.test(value) && (/^null$/i.test(value) || !isTextField(key));
    if (isSqlLiteral || isFullName(scope, value)) return null;
  }
  const cells = scope.columns[key];
  const text = unquoted(value);
  const number = asNumber(text);
  const isConstant = /^(true|false|null|none|nan)$/i.test(text) || !Number.isNaN(number);
  const isKnownText = isEquality(symbol) && cells.some((cell) => isSameText(cell, text));
  if (!isConstant && !isKnownText && text === value) {
    const values = typedValues(scope, key).filter((each) => each !== null);
    const isComputed = ARITHMETIC.test(value) || values.every(isNumber);
    if (SQL_SYNTAX.test(value) || (isComputed && values.some(isNumber))) return null;
  }
  const meansMissing = isEquality(symbol) && /^(none|null)$/i.test(value);
  const isBoolean = /^(true|false)$/i.test(text);
  const truths = cells.map((cell) => {
    if (cell === null) return meansMissing ? TESTS[symbol](0) : null;
    const isSameBoolean =
      isBoolean && !Array.isArray(cell) && String(cell).toLowerCase() === text.toLowerCase();
    if (isSameBoolean || isSameText(cell, text)) return TESTS[symbol](0);
    const areText = Number.isNaN(number) && typeof cell === "string";
    if (areText) return TESTS[symbol](naturalOrder(cell, text));
    return holds(asNumber(cell), symbol, number);
  });
  if (!truths.includes(true)) {
    if (candidates(scope, name).length > 1) resolve(scope, name);
    if (symbol.startsWith("=") && !isConstant) checkForTypo(scope, key, text);
  }
  return truths;
}

/** @type {(scope: Scope, key: string, text: string) => void} */
function checkForTypo(scope, key, text) {
  if (key === "status" && STATUSES.includes(text)) return;
  const known = scope.columns[key].flat().filter((cell) => typeof cell === "string");
  const hint = suggest(text, key === "status" ? STATUSES : known);
  if (hint || key === "status" || candidates(scope, text).length) {
    const remedy = "If it is meant, put it in single quotes.";
    throw new Error(`No run has \`${text}\` as its ${key}. ${hint} ${remedy}`);
  }
}

// SQL. Each form gets what its pattern captures. A `not` in it is applied afterwards.

const NOT = String.raw`\s+(?:not\s+)?`;
/** @type {[string, (scope: Scope, ...captured: string[]) => Truths | null][]} */
const SQL_FORMS = [
  ["(true|false)", ({ texts }, word) => texts.map(() => /true/i.test(word))],
  [NAME, (scope, name) => flagValues(scope, resolve(scope, name))],
  [String.raw`${NAME}\s*(<=|>=|!=|<>|<|>|==?)\s*${VALUE}`, compareTyped],
  [
    String.raw`${NAME}\s+is${NOT}null`,
    (scope, name) => scope.columns[resolve(scope, name)].map((cell) => cell === null),
  ],
  [
    String.raw`(${STRING})${NOT}in\s+tags`,
    ({ columns }, tag) => columns.tags.map((tags) => tags.includes(stringValue(tag))),
  ],
  [String.raw`${NAME}${NOT}between\s+${VALUE}\s+and\s+${VALUE}`, isBetween],
  [String.raw`${NAME}${NOT}in\s*\((\s*${VALUE}(?:\s*,\s*${VALUE})*\s*)\)`, isIn],
  [String.raw`${NAME}${NOT}(i?like)\s*(${STRING})`, isLike],
];

/** @type {(scope: Scope, text: string) => Truths} */
function evaluateSql(scope, text) {
  for (const [pattern, form] of SQL_FORMS) {
    const match = whole(pattern).exec(text);
    const truths = match && form(scope, ...match.slice(1));
    if (truths) return /\snot\s/i.test(masked(text)) ? negate(truths) : truths;
  }
  throw needsServer(text);
}

const isString = (/** @type {string} */ literal) => literal.startsWith("'");
const stringValue = (/** @type {string} */ literal) => literal.slice(1, -1).replaceAll("''", "'");

/** @type {(scope: Scope, key: string) => Truths | null} */
const flagValues = (scope, key) => (isFlag(scope, key) ? scope.columns[key] : null);

/** @type {(scope: Scope, name: string, symbol: string, literal: string) => Truths | null} */
function compareTyped(scope, name, symbol, literal) {
  const key = resolve(scope, name);
  const cells = scope.columns[key];
  const values = typedValues(scope, key);
  /** @type {(compareOne: (value: any, cell: any) => boolean | null) => Truths} */
  const forEachRun = (compareOne) =>
    values.map((value, at) => (value === null ? null : compareOne(value, cells[at])));
  if (key === "tags" || (isField(key) && isTextField(key) !== isString(literal))) return null;
  if (!isString(literal)) {
    const isBoolean = /^[tf]/i.test(literal);
    if (isBoolean && !isEquality(symbol)) return null;
    const number = isBoolean ? Number(/^t/i.test(literal)) : asNumber(literal);
    return forEachRun((value) => holds(isNumber(value) ? value : NaN, symbol, number));
  }
  const text = stringValue(literal);
  if (key === "started") {
    const time = /^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d)?$/.test(text) && Date.parse(`${text}Z`);
    return time ? forEachRun((value) => holds(Date.parse(value), symbol, time)) : null;
  }
  // Only Python knows how it spells a number or a list that the table does not hold as text.
  const hasOnlyText = cells.every((cell) => cell === null || typeof cell === "string");
  if (!hasOnlyText && fromJson(text) !== text) return null;
  return forEachRun((value, cell) => {
    if (isEquality(symbol)) return TESTS[symbol](cell === text ? 0 : NaN);
    return typeof value === "string" ? holds(value, symbol, text) : null;
  });
}

/** @type {(connective: string, operands: (Truths | null)[]) => Truths | null} */
function combineIfKnown(connective, operands) {
  const known = operands.filter((truths) => truths !== null);
  return known.length === operands.length ? combine(connective, known) : null;
}

/** @type {(scope: Scope, name: string, low: string, high: string) => Truths | null} */
function isBetween(scope, name, low, high) {
  if (isString(low) !== isString(high)) return null;
  const bounds = [compareTyped(scope, name, ">=", low), compareTyped(scope, name, "<=", high)];
  return combineIfKnown("and", bounds);
}

/** @type {(scope: Scope, name: string, list: string) => Truths | null} */
function isIn(scope, name, list) {
  let literals = [...list.matchAll(new RegExp(VALUE, "giu"))].map(([literal]) => literal);
  if (literals.some(isString) && !isField(resolve(scope, name))) {
    // Beside text, a number is compared with a param as text too.
    if (!literals.every((literal) => /^('|-?\d+$)/.test(literal))) return null;
    literals = literals.map((literal) => (isString(literal) ? literal : `'${literal}'`));
  }
  const operands = literals.map((literal) => compareTyped(scope, name, "=", literal));
  return combineIfKnown("or", operands);
}

/** @type {(scope: Scope, name: string, keyword: string, literal: string) => Truths | null} */
function isLike(scope, name, keyword, literal) {
  const key = resolve(scope, name);
  const values = typedValues(scope, key);
  const hasText = values.some((value) => typeof value === "string");
  if (key === "started" || !hasText || values.some((value) => value instanceof Object)) return null;
  const escaped = stringValue(literal).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const source = escaped.replace(/%+/g, ".*").replaceAll("_", ".");
  const pattern = new RegExp(`^${source}$`, /^i/i.test(keyword) ? "isu" : "su");
  return values.map((value) => (typeof value === "string" ? pattern.test(value) : null));
}
