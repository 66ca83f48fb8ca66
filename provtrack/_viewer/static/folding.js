// Makes a lineage graph small enough to read, by drawing like things as one box.

const MOST_APART = 3;
const MOST_RUNS_APART = 6;
const MOST_NAMES = 5;

/** The graphs of several runs as one: `nodes` by id, each with its neighbours `up` and `down`. */
export function merged(graphs) {
  const nodes = new Map(
    graphs.flatMap((graph) => graph.nodes).map((n) => [n.id, { ...n, up: [], down: [] }]),
  );
  const edges = [
    ...new Map(
      graphs.flatMap((graph) => graph.edges).map((e) => [`${e.from}\n${e.to}`, e]),
    ).values(),
  ];
  for (const { from, to } of edges) {
    nodes.get(from).down.push(to);
    nodes.get(to).up.push(from);
  }
  return { nodes, edges };
}

/** The ids that are reached from `starts` by going "up" or "down", and those themselves. */
export function reached(nodes, starts, direction) {
  const found = new Set(starts);
  for (const id of found) for (const next of nodes.get(id)[direction]) found.add(next);
  return found;
}

/** Boxes, each with its `members`, and the arrows between them. The runs in `apart` stay so. */
export function folded(nodes, edges, apart) {
  const [runs, files] = ["run", "file"].map((type) => nodes.filter((node) => node.type === type));
  // Many runs that read the same boxes become one, and then so do the files that they saved.
  const first = fileKeys(files, (run) => run);
  const siblings = Map.groupBy(runs, (run) =>
    apart.has(run.id) || !run.up.length
      ? run.id
      : JSON.stringify([...new Set(run.up.map((id) => first.get(id) ?? id))].sort()),
  );
  const runKeys = new Map(
    [...siblings].flatMap(([key, own]) =>
      own.map((run) => [run.id, own.length > MOST_RUNS_APART ? key : run.id]),
    ),
  );
  const keys = new Map([...runKeys, ...fileKeys(files, (run) => runKeys.get(run) ?? run)]);

  const boxes = [...Map.groupBy(nodes, (node) => keys.get(node.id))].map(([key, members]) => ({
    key,
    members,
  }));
  const arrows = new Map();
  for (const { from, to, note } of edges) {
    const [start, end] = [keys.get(from), keys.get(to)];
    if (start && end && start !== end)
      arrows.set(`${start}\n${end}`, { from: start, to: end, note });
  }
  return { boxes, arrows: [...arrows.values()] };
}

/** A run's saves of one name fold, but for the few that other runs used. So do many names of a kind. */
function fileKeys(files, keyOfRun) {
  const keys = new Map();
  const ownerOf = (file) =>
    file.run ? keyOfRun(file.run) : `used by ${[...new Set(file.down.map(keyOfRun))].sort()}`;
  const pattern = (file) => file.name.replace(/\d+/g, "#");
  for (const [owner, own] of Map.groupBy(files, ownerOf)) {
    const used = own.filter((file) => file.run && file.down.length);
    const apart = new Set(used.length <= MOST_APART ? used : []);
    const byKind = new Set(own.map(pattern)).size > MOST_NAMES;
    for (const file of own) {
      keys.set(
        file.id,
        apart.has(file) ? file.id : JSON.stringify([owner, file.kind, byKind || pattern(file)]),
      );
    }
  }
  return keys;
}
