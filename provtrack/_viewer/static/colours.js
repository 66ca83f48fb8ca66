// The palette, and which run has which of its colours.

import { asJson, getJson, isRecord, set } from "./state.js";

const PALETTE = [
  ...["#5f6cf0", "#f0883a", "#17a98f", "#e5538f", "#a066e8", "#27a5de", "#86b52a", "#d9a80f"],
  ...["#b9764f", "#7f8ca8", "#c93838", "#2c7a45", "#d94fd9", "#1f6f9e", "#8a7a12", "#f29bb2"],
  ...["#4fd0d6", "#8c3f7c", "#a5a0f5", "#5fd17a"],
];
export const COLOURS = PALETTE.length;

/** @param {number} index */
export function colour(index) {
  return PALETTE[index % COLOURS];
}

/** @returns {Record<string, string>} */
const chosenColours = () => getJson("colours", isRecord) ?? {};

/**
 * A run's or a group's colour goes by its age in the store, so no choice of runs changes it.
 * @param {{id: string, age: number}} owner
 */
export function colourOf({ id, age }) {
  const chosen = chosenColours()[id];
  return /^#[0-9a-f]{6}$/.test(chosen) ? chosen : colour(age);
}

/** @type {(id: string, chosen: string) => void} */
export function chooseColour(id, chosen) {
  set({ colours: asJson({ ...chosenColours(), [id]: chosen }) });
}
