// Places a graph's boxes in rows, so that arrows point down and seldom cross.

export const BOX = { width: 180, height: 48 };
const ROW_PX = 80;
const GAP_PX = 20;
const LANE_PX = 8; // the width of an arrow's way through a row
const MARGIN_PX = 24;
const SWEEPS = 8;
const KINK_PX = 28;

/** The centre of each key, the points of each arrow, and the size of the whole. */
export function layOut(keys, arrows) {
  const slots = new Map(keys.map((key) => [key, { width: BOX.width, row: 0, up: [], down: [] }]));
  assignRows(slots, arrows);
  const lanes = [];
  const routes = arrows.map(({ from, to }) => {
    const [start, end] = [slots.get(from), slots.get(to)];
    const between = Array.from({ length: Math.max(end.row - start.row - 1, 0) }, (_, at) => ({
      width: LANE_PX,
      row: start.row + at + 1,
      up: [],
      down: [],
    }));
    const route = [start, ...between, end];
    route.slice(1).forEach((slot, at) => {
      slot.up.push(route[at]);
      route[at].down.push(slot);
    });
    lanes.push(...between);
    return route;
  });
  const every = [...slots.values(), ...lanes];
  const rows = Object.values(Object.groupBy(every, (slot) => slot.row));
  for (const row of rows)
    pack(
      row,
      row.map(() => 0),
    );
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const [side, order] = sweep % 2 ? ["down", rows.toReversed()] : ["up", rows];
    for (const row of order)
      settle(row, (slot) =>
        sweep < SWEEPS - 1 && slot[side].length ? slot[side] : [...slot.up, ...slot.down],
      );
  }
  for (const row of rows) straighten(row);
  const left = every.reduce((least, slot) => Math.min(least, slot.x - slot.width / 2), Infinity);
  for (const slot of every) {
    slot.x += MARGIN_PX - left;
    slot.y = MARGIN_PX + BOX.height / 2 + slot.row * ROW_PX;
  }
  const reach = (edge) => every.reduce((most, slot) => Math.max(most, edge(slot)), 0) + MARGIN_PX;
  return {
    slots,
    routes,
    width: reach((s) => s.x + s.width / 2),
    height: reach((s) => s.y + BOX.height / 2),
  };
}

/** Each box goes below all that lead to it, and a source just above its first use. */
function assignRows(slots, arrows) {
  const onward = Map.groupBy(arrows, (arrow) => arrow.from);
  const waiting = new Map([...slots.keys()].map((key) => [key, 0]));
  for (const { to } of arrows) waiting.set(to, waiting.get(to) + 1);
  const ready = [...slots.keys()].filter((key) => !waiting.get(key));
  const sources = [...ready];
  while (waiting.size) {
    const key = ready.pop() ?? waiting.keys().next().value; // any box will do to break a cycle
    waiting.delete(key);
    for (const { to } of (onward.get(key) ?? []).filter((arrow) => waiting.has(arrow.to))) {
      slots.get(to).row = Math.max(slots.get(to).row, slots.get(key).row + 1);
      if (waiting.set(to, waiting.get(to) - 1).get(to) === 0) ready.push(to);
    }
  }
  for (const key of sources.filter((each) => onward.has(each))) {
    slots.get(key).row = Math.min(...onward.get(key).map(({ to }) => slots.get(to).row)) - 1;
  }
}

/** Sorts a row by where each slot's neighbours are, and moves it towards them. */
function settle(row, neighboursOf) {
  const wishes = new Map(
    row.map((slot) => {
      const near = neighboursOf(slot);
      return [
        slot,
        near.length ? near.reduce((sum, each) => sum + each.x, 0) / near.length : slot.x,
      ];
    }),
  );
  row.sort((a, b) => wishes.get(a) - wishes.get(b));
  pack(
    row,
    row.map((slot) => wishes.get(slot)),
  );
}

/** Puts a slot right under the one above it, where that is near and there is room. */
function straighten(row) {
  row.forEach((slot, at) => {
    const x = slot.up.map((above) => above.x).find((each) => Math.abs(each - slot.x) < KINK_PX);
    const isClear = (other) =>
      !other || Math.abs(other.x - x) >= (other.width + slot.width + GAP_PX) / 2;
    if (x !== undefined && isClear(row[at - 1]) && isClear(row[at + 1])) slot.x = x;
  });
}

/** The places nearest to `wishes` at which none overlap: slots that collide move as one block. */
function pack(row, wishes) {
  const blocks = [];
  let offset = 0;
  const offsets = row.map((slot) => (offset += slot.width + GAP_PX) - (slot.width + GAP_PX) / 2);
  row.forEach((_, at) => {
    let block = { start: at, size: 1, sum: wishes[at] - offsets[at] };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).size > block.sum / block.size) {
      const before = blocks.pop();
      block = { start: before.start, size: before.size + block.size, sum: before.sum + block.sum };
    }
    blocks.push(block);
  });
  for (const { start, size, sum } of blocks) {
    for (let at = start; at < start + size; at++) row[at].x = sum / size + offsets[at];
  }
}
