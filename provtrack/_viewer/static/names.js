// Shortens names that are shown together, so that each keeps the parts in which it differs.

const SHARE_OF_USUAL = 0.9;
const MIN_USUAL = 3;
const MAX_WORD_LENGTH = 20;
// After a separator, but not inside 0.01, 1e-05 or layers.12.
const BETWEEN_PARTS = /(?<=[/,[\s]|\.(?=\D)|-(?<!\de-))(?=[^/,.\s-])/;

/**
 * An underscore ends a part only in a word that is long or has a number, so `q_proj` stays whole.
 * @param {string} name
 */
const split = (name) =>
  name
    .split(BETWEEN_PARTS)
    .flatMap((word) =>
      word.length > MAX_WORD_LENGTH || /\d/.test(word) ? word.split(/(?<=_)/) : word,
    );

/**
 * Returns a function that gives the short form of each of these names. No two are the same.
 * @type {(names: string[], maxLength: number) => (name: string) => string}
 */
export function abbreviator(names, maxLength) {
  const short = abbreviate([...new Set(names)], maxLength);
  return (name) => short.get(name) ?? name;
}

/** @type {(names: string[], maxLength: number) => Map<string, string>} */
function abbreviate(names, maxLength) {
  if (names.every((name) => name.length <= maxLength)) return new Map();
  const partsOf = new Map(names.map((name) => [name, split(name)]));
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const parts of partsOf.values()) {
    for (const part of new Set(parts)) counts.set(part, (counts.get(part) ?? 0) + 1);
  }
  const long = names.filter((name) => name.length > maxLength).length;
  const usual = Math.max(SHARE_OF_USUAL * long, MIN_USUAL);
  /** @type {Map<string, string>} */
  const short = new Map();
  const fitAll = () => {
    for (const [name, parts] of partsOf) {
      short.set(name, name.length > maxLength ? fit(parts, counts, usual, maxLength) : name);
    }
  };
  const lookingAlike = () =>
    [...Map.groupBy(names, (name) => short.get(name)).values()].filter((alike) => alike.length > 1);
  fitAll();
  // A common part that tells two names apart, as a sweep's learning rate does, counts as a rare one.
  for (const alike of lookingAlike()) {
    const parts = alike.flatMap((name) => [...new Set(partsOf.get(name))]);
    for (const [part, uses] of Map.groupBy(parts, (each) => each)) {
      if (uses.length < alike.length) counts.set(part, 1);
    }
  }
  fitAll();
  // Among the names that still look alike, the parts that differ are the rare ones.
  for (const alike of lookingAlike()) {
    const again = alike.length < names.length ? abbreviate(alike, maxLength) : null;
    for (const name of alike) {
      short.set(name, again ? (again.get(name) ?? name) : around(name, alike, maxLength));
    }
  }
  for (const name of lookingAlike().flat()) short.set(name, name);
  return short;
}

/**
 * Leaves out the parts that `usual` names have, so that all are cut alike. Then it leaves out the
 * commonest, those without digits first, until the name fits.
 * @type {(parts: string[], counts: Map<string, number>, usual: number, maxLength: number) => string}
 */
function fit(parts, counts, usual, maxLength) {
  const kept = [...parts];
  const text = () => kept.join("").replace(/[./_-]?\0+/g, "…");
  const worth = parts.map((part) => (/\d/.test(part) ? 0.5 : 0) - (counts.get(part) ?? 0));
  const order = [...parts.keys()].sort((a, b) => worth[a] - worth[b]);
  for (const index of order.slice(0, -1)) {
    if (text().length <= maxLength && (counts.get(parts[index]) ?? 0) < usual) break;
    kept[index] = "\0";
  }
  return cutInTheMiddle(text(), maxLength);
}

/**
 * Keeps the stretch around the first character at which the name differs from the others.
 * @type {(name: string, names: string[], maxLength: number) => string}
 */
function around(name, names, maxLength) {
  let same = 0;
  while (same < name.length && names.every((other) => other[same] === name[same])) same++;
  const start = Math.max(Math.min(same - 4, name.length - maxLength + 1), 0);
  return cutInTheMiddle(start ? `…${name.slice(start)}` : name, maxLength);
}

/** @type {(text: string, maxLength: number) => string} */
export function cutInTheMiddle(text, maxLength) {
  if (text.length <= maxLength) return text;
  const characters = [...text];
  const half = Math.floor((maxLength - 1) / 2);
  if (characters.length <= maxLength) return text;
  return `${characters.slice(0, half).join("")}…${characters.slice(half + 1 - maxLength).join("")}`;
}
