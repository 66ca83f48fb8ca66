// Where answers come from: the server, or the report that this page is. Views cannot tell which.

export const isReport = document.getElementById("answers") !== null;

const asked = new Map();
let embedded;

function keyOf(question, given) {
  const pairs = Object.entries(given).filter(([, value]) => value != null);
  return JSON.stringify([question, pairs.sort(([a], [b]) => (a < b ? -1 : 1))]);
}

export async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const data = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) data[at] = text.charCodeAt(at);
  const stream = new Blob([data]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

async function fromReport(question, given) {
  embedded ??= unpack("answers").then(
    (text) => new Map(JSON.parse(text).map(([q, args, found]) => [keyOf(q, args), found])),
  );
  // A report holds each line once, so a zoom shows the same points larger.
  const found = (await embedded).get(keyOf(question, { ...given, span: null }));
  if (found === undefined) throw new Error("This is not in the report. `provtrack ui` has it.");
  return found;
}

export async function fromServer(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The server does not answer. Is `provtrack ui` still running?");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export function askAfresh(question, given = {}) {
  if (isReport) return fromReport(question, given);
  const text = JSON.stringify(given, (key, value) => (key in given ? (value ?? undefined) : value));
  return fromServer(`api/${question}?with=${encodeURIComponent(text)}`);
}

const MOST_KEPT = 2000;

/** The same object each time, until it is forgotten. */
export function ask(question, given = {}) {
  const key = keyOf(question, given);
  const kept = asked.get(key) ?? { question, given, answer: askAfresh(question, given) };
  asked.delete(key);
  asked.set(key, kept);
  if (asked.size > MOST_KEPT) asked.delete(asked.keys().next().value);
  kept.answer.catch(() => asked.get(key) === kept && asked.delete(key));
  return kept.answer;
}

export function forget(isStale) {
  for (const [key, { question, given }] of asked) if (isStale(question, given)) asked.delete(key);
}

/** The attributes of a link that saves an artifact, or null if its bytes are not to be had. */
export async function download(run, { name, sha256, stored, role }) {
  const mayBeUpstream = !isReport && role === "input" && sha256 !== null;
  if (!stored && !(mayBeUpstream && (await ask("stored_inputs", { run })).includes(sha256)))
    return null;
  const given = { run, name, sha256 };
  if (!isReport) return { href: `artifact?${new URLSearchParams(given)}`, download: true };
  return fromReport("file", given).then(
    (file) => ({
      href: `data:application/octet-stream;base64,${file.base64}`,
      download: file.name,
    }),
    () => null,
  );
}
