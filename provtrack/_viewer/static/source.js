// Requests data from the server, or from the report that this page is.

export const isReport = document.getElementById("answers") !== null;
const NOT_IN_REPORT = "The report had no room for this. `provtrack ui` has it.";

/** @typedef {Record<string, any>} Parameters */

const CAN_WAIT = ["layer_map", "summaries", "slow_ranks", "timeline", "pulse"];
const [TICK_MS, QUIET_MS, MAX_WAIT_MS] = [20, 60, 3000];
let urgentInFlight = 0;
const MAX_CACHED = 5000;
/** @type {Map<string, {endpoint: string, parameters: Parameters, response: Promise<any>}>} */
const cache = new Map();
/** @type {Map<string, any>} */
const embedded = new Map();
/** @type {WeakMap<object, number>} */
const serials = new WeakMap();
let lastSerial = 0;

/** @param {Parameters} parameters */
const given = (parameters) => Object.entries(parameters).filter(([, value]) => value != null);

/** @type {(endpoint: string, parameters: Parameters) => string} */
function keyOf(endpoint, parameters) {
  return JSON.stringify([endpoint, given(parameters).sort(([a], [b]) => (a < b ? -1 : 1))]);
}

/** @param {string} base64 */
export function decoded(base64) {
  const text = atob(base64);
  const data = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) data[index] = text.charCodeAt(index);
  return new Blob([data]);
}

/** @param {string} id */
export function unpack(id) {
  const packed = decoded(document.getElementById(id)?.textContent ?? "");
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

export async function openReport() {
  for (const [endpoint, parameters, response] of JSON.parse(await unpack("answers"))) {
    embedded.set(keyOf(endpoint, parameters), response);
  }
}

/**
 * A report has few zoomed lines, so a zoom mostly shows the same points larger.
 * @type {(endpoint: string, parameters: Parameters) => any}
 */
function inReport(endpoint, parameters) {
  const exact = embedded.get(keyOf(endpoint, parameters));
  if (exact !== undefined) return exact;
  return embedded.get(keyOf(endpoint, { ...parameters, span: null, in_full: null }));
}

/**
 * Tells whether a request can be answered. The page offers only the choices that can.
 * @type {(endpoint: keyof Api, parameters?: Parameters) => boolean}
 */
export function holds(endpoint, parameters = {}) {
  return !isReport || inReport(endpoint, parameters) !== undefined;
}

/** @param {string} path */
export async function fromServer(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The server does not answer. Is `provtrack ui` still running?");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** @type {(endpoint: string, parameters: Parameters) => Promise<any>} */
async function fromApi(endpoint, parameters) {
  const isUrgent = !CAN_WAIT.includes(endpoint);
  if (!isUrgent) await untilQuiet();
  const text = encodeURIComponent(JSON.stringify(Object.fromEntries(given(parameters))));
  urgentInFlight += Number(isUrgent);
  try {
    return await (await fromServer(`api/${endpoint}?with=${text}`)).json();
  } finally {
    urgentInFlight -= Number(isUrgent);
  }
}

/** The server works on one thing at a time, so what is slow lets the rest go first. */
async function untilQuiet() {
  for (
    let waitedMs = 0, quietMs = 0;
    quietMs < QUIET_MS && waitedMs < MAX_WAIT_MS;
    waitedMs += TICK_MS
  ) {
    await new Promise((wake) => setTimeout(wake, TICK_MS));
    quietMs = urgentInFlight ? 0 : quietMs + TICK_MS;
  }
}

/**
 * @template {keyof Api} E
 * @param {E} endpoint
 * @param {Parameters} parameters
 * @returns {Promise<Api[E]>}
 */
export async function requestAfresh(endpoint, parameters = {}) {
  if (!holds(endpoint, parameters)) throw new Error(NOT_IN_REPORT);
  const response = isReport ? inReport(endpoint, parameters) : await fromApi(endpoint, parameters);
  if (response instanceof Object && !serials.has(response)) serials.set(response, ++lastSerial);
  return response;
}

/**
 * An endpoint's response. It is the same object each time, until it is forgotten.
 * @template {keyof Api} E
 * @param {E} endpoint
 * @param {Parameters} parameters
 * @returns {Promise<Api[E]>}
 */
export function request(endpoint, parameters = {}) {
  const key = keyOf(endpoint, parameters);
  const entry = cache.get(key) ?? {
    endpoint,
    parameters,
    response: requestAfresh(endpoint, parameters),
  };
  cache.delete(key);
  cache.set(key, entry);
  if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value ?? "");
  entry.response.catch(() => {
    if (cache.get(key) === entry) cache.delete(key);
  });
  return entry.response;
}

/** @param {(endpoint: string, parameters: Parameters) => boolean} isStale */
export function forget(isStale) {
  for (const [key, { endpoint, parameters }] of cache) {
    if (isStale(endpoint, parameters)) cache.delete(key);
  }
}

/**
 * A text that changes when the value does. A response in it counts by its identity, which is quick.
 * @param {unknown} value
 */
export function signatureOf(value) {
  return JSON.stringify(value, (_, part) => (part instanceof Object && serials.get(part)) || part);
}

/**
 * Makes a function that derives something from a response only once.
 * @template {object} R
 * @template T
 * @param {(response: R) => T} derive
 * @returns {(response: R) => T}
 */
export function perResponse(derive) {
  const results = new WeakMap();
  return (response) => {
    if (!results.has(response)) results.set(response, derive(response));
    return results.get(response);
  };
}
