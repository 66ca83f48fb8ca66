// @ts-nocheck
// Requests data from the server, or from the report that this page is.

export const isReport = document.getElementById("answers") !== null;

const MAX_CACHED = 2000;
const cache = new Map();
let embedded;

function keyOf(endpoint, parameters) {
  const pairs = Object.entries(parameters).filter(([, value]) => value != null);
  return JSON.stringify([endpoint, pairs.sort(([a], [b]) => (a < b ? -1 : 1))]);
}

export async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const data = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) data[index] = text.charCodeAt(index);
  const stream = new Blob([data]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

async function fromReport(endpoint, parameters) {
  embedded ??= unpack("answers").then(
    (text) =>
      new Map(JSON.parse(text).map(([name, args, response]) => [keyOf(name, args), response])),
  );
  // A report holds each line once, so a zoom shows the same points larger.
  const response = (await embedded).get(keyOf(endpoint, { ...parameters, span: null }));
  if (response === undefined) throw new Error("This is not in the report. `provtrack ui` has it.");
  return response;
}

export async function fromServer(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The server does not answer. Is `provtrack ui` still running?");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export function requestAfresh(endpoint, parameters = {}) {
  if (isReport) return fromReport(endpoint, parameters);
  const text = JSON.stringify(parameters, (key, value) =>
    key in parameters ? (value ?? undefined) : value,
  );
  return fromServer(`api/${endpoint}?with=${encodeURIComponent(text)}`);
}

/** An endpoint's response. It is the same object each time, until it is forgotten. */
export function request(endpoint, parameters = {}) {
  const key = keyOf(endpoint, parameters);
  const entry = cache.get(key) ?? {
    endpoint,
    parameters,
    response: requestAfresh(endpoint, parameters),
  };
  cache.delete(key);
  cache.set(key, entry);
  if (cache.size > MAX_CACHED) cache.delete(cache.keys().next().value);
  entry.response.catch(() => {
    if (cache.get(key) === entry) cache.delete(key);
  });
  return entry.response;
}

export function forget(isStale) {
  for (const [key, { endpoint, parameters }] of cache)
    if (isStale(endpoint, parameters)) cache.delete(key);
}

/** The attributes of a link that saves an artifact, or null if its bytes are not to be had. */
export async function download(run, { name, sha256, stored, role }) {
  const mayBeUpstream = !isReport && role === "input" && sha256 !== null;
  if (!stored && !(mayBeUpstream && (await request("stored_inputs", { run })).includes(sha256)))
    return null;
  const parameters = { run, name, sha256 };
  if (!isReport) return { href: `artifact?${new URLSearchParams(parameters)}`, download: true };
  return fromReport("file", parameters).then(
    (file) => ({
      href: `data:application/octet-stream;base64,${file.base64}`,
      download: file.name,
    }),
    () => null,
  );
}
