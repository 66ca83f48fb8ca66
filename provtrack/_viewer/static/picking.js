// Picks out the run or the line that the pointer is over: in the charts, and in the lists.
//
// An element takes part through `data-ids`, a JSON list of its own id and its owner's. The others
// in its `.picking` ancestor then fade.

/** @param {string[] | undefined} ids */
export const pickedBy = (ids) => ({ "data-ids": ids && JSON.stringify(ids) });

/** @type {(element: Element) => string[]} */
const idsOf = (element) => JSON.parse(element.getAttribute("data-ids") ?? "[]");
let picked = "";

/**
 * In each chart and list, the first of these ids that it knows is picked out.
 * @param {string[]} ids
 */
export function pick(ids) {
  if (picked === JSON.stringify(ids)) return;
  picked = JSON.stringify(ids);
  for (const area of document.querySelectorAll(".picking")) {
    const elements = [...area.querySelectorAll("[data-ids]")];
    const known = elements.map(idsOf);
    const id = ids.find((each) => known.some((own) => own.includes(each)));
    elements.forEach((element, index) => {
      if (id === undefined) element.removeAttribute("data-picked");
      else element.setAttribute("data-picked", String(known[index].includes(id)));
    });
  }
}

addEventListener("pointerover", ({ target }) => {
  if (!(target instanceof Element) || target.closest("div.plot")) return; // A plot picks for itself.
  const element = target.closest("[data-ids]");
  pick(element ? idsOf(element) : []);
});
