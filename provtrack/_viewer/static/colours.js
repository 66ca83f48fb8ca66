// @ts-nocheck
// The palette, and which run has which of its colours.

const PALETTE = [
  "#5f6cf0",
  "#f0883a",
  "#17a98f",
  "#e5538f",
  "#a066e8",
  "#27a5de",
  "#86b52a",
  "#d9a80f",
  "#b9764f",
  "#7f8ca8",
];
export const COLOURS = PALETTE.length;
const slots = new Map();
let shown = new Set();
let colours = new Map();

export function colour(index) {
  return PALETTE[index % COLOURS];
}

/** A selected run's colour, which is its group's while the charts draw groups. */
export function colourOf(id) {
  return colours.get(id) ?? null;
}

/** `ownerOf(row)` is the run or its group. Those selected differ, while there are colours left. */
export function assignColours(rows, selected, ownerOf) {
  const wanted = new Set(selected.map(ownerOf));
  // A colour goes by age, so that it outlasts a reload. It gives way only to one that is shown.
  if ([...wanted].some((owner) => !slots.has(owner))) {
    [...new Set(rows.map(ownerOf).reverse())].forEach((owner, age) => {
      if (wanted.has(owner) && !slots.has(owner)) slots.set(owner, age % COLOURS);
    });
  }
  const free = new Set(PALETTE.keys());
  const displaced = [];
  for (const owner of [...wanted].sort((a, b) => shown.has(b) - shown.has(a))) {
    const wasFree = free.delete(slots.get(owner));
    if (!wasFree) displaced.push(owner);
  }
  [...free].slice(0, displaced.length).forEach((slot, index) => slots.set(displaced[index], slot));
  shown = wanted;
  colours = new Map(selected.map((row) => [row.id, colour(slots.get(ownerOf(row)))]));
}
