// The responses of `endpoints/`, and the shapes that several files share. Nothing here is shipped
// to a browser. NaN, the infinities and integers past 2**53 arrive as text.

declare const Plotly: any;

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, any> | null;
type Num = number | string;
type Metric = [name: string, context: string | null];
type SampleSeries = [name: string | null, context: string | null];
type Span = [number, number];
type Axis = "step" | "inherited" | "time" | Metric;
type Direction = "why" | "impact";
type ValueRange = { min?: number; max?: number; values?: any[] };

interface RunRow {
  id: string;
  name: string;
  label: string;
  status: string;
  notes: string[];
  text: string;
  age: number;
  index: number;
}

interface Catalog {
  store: string;
  stamp: string;
  keys: string[];
  rows: RunRow[];
  byId: Map<string, RunRow>;
  cell(row: RunRow, key: string): any;
}

interface FullCatalog extends Catalog {
  metricKeys: string[];
  /** The metrics whose names contain a text. There may be more of them than `metricKeys` has. */
  findMetrics(text: string): Promise<string[]>;
  leading: string[];
  /** "min" or "max" if the run's figure is its best, and null if it is its last. */
  direction(row: RunRow, key: string): string | null;
}

interface GroupResponse {
  labels: string[];
  runs: string[];
  age: number;
  figures: Record<string, { mean: Num | null; std: Num | null; min: Num; max: Num; count: number }>;
}

interface LineResponse {
  x: Num[];
  y: (Num | null)[];
  count: number;
  low?: Num[] | null;
  high?: Num[] | null;
  trend?: { x: Num[]; y: Num[] } | null;
  // Only the line of a group has these.
  n_lines?: number[];
  start?: number[];
  end?: number[];
}

interface Line {
  x: number[];
  y: number[];
  low?: number[];
  high?: number[];
  members?: number[];
  start?: number[];
  end?: number[];
  trend?: Line;
}

interface SeriesResponse {
  attempts: { number: number; x: number }[];
  checkpoints: { step: number; x: number }[];
  ranks: number;
  lines: (LineResponse & { rank: number | null })[];
  damage: string[];
}

interface Gap {
  kind: string;
  affects: string[];
  message: string;
}

interface Fork {
  parent: string;
  parent_name: string;
  save: string;
  sha256: string;
  step: number | null;
}

interface Artifact {
  name: string;
  kind: string;
  role: "input" | "output";
  sha256: string | null;
  size_bytes: number | null;
  step: number | null;
  context: string | null;
  stored: boolean;
  pruned: boolean;
  n_files: number | null;
  missing_ranks: number[] | null;
  path: string | null;
  metadata: string;
  rank: number | null;
  attempt: number;
  time: string;
}

interface LineageNode {
  possible_runs?: string[];
  id: string;
  type: "run" | "file";
  name: string;
  gaps: string[];
  status?: string;
  params?: Record<string, any> | null;
  commit?: string | null;
  dirty?: boolean | null;
  kind?: string;
  sha256?: string | null;
  size_bytes?: number | null;
  path?: string | null;
  run?: string | null;
  step?: number | null;
  ranks?: number[] | null;
  attempt?: number | null;
}

interface Diagram {
  nodes: LineageNode[];
  edges: { from: string; to: string; note: string }[];
  reached: Record<string, string[]>;
  box_size: { width: number; height: number };
  boxes: { id: string; title: string; members: string[]; x: number; y: number }[];
  arrows: { source: string; result: string; note: string; via: Span[] }[];
}

interface Trace extends Diagram {
  root: string;
  notes: string[];
  cautions: string[];
}

interface Finding {
  kind: string;
  severity: "error" | "warning" | "info";
  ranks: number[];
  step: number | null;
  summary: string;
  evidence: Record<string, any>;
  remedy: string;
}

interface Goodput {
  wall_s: number;
  steps: number;
  parts: Record<string, number>;
  tokens_per_s: number | null;
  samples_per_s: number | null;
  mfu: number | null;
}

interface Failure {
  failure: { type: string; message: string; traceback: string | null } | null;
  ranks: number[];
  host: string | null;
  status: string;
  exit_code: number | null;
}

interface Attempt {
  number: number;
  status: string;
  started: string | null;
  command: string[];
  launcher: string | null;
  git: { commit: string | null; branch: string | null; dirty: boolean } | null;
  rewind: number | null;
  ranks: Record<string, number>;
  hosts: string[];
  failures: Failure[];
}

interface RunFacts {
  duration_s: number;
  params: Record<string, any>;
  attempts: Attempt[];
  models: Record<string, any>[];
  energy: Record<string, any> | null;
  notes: { text: string; user: string | null; time: string }[];
  former_names: string[];
  gaps: Gap[];
  notices: string[];
  damage: string[];
}

interface Phase {
  name: string;
  context: string | null;
  parent: string | null;
  section: string;
  encloses: boolean;
  own_s: number[];
  share: number | null;
  calls: number | null;
  mean_s: number | null;
  p50_s: number | null;
  p95_s: number | null;
}

interface DiffRow {
  section: string;
  name: string;
  field: string | null;
  a: string | null;
  b: string | null;
  detail: string | null;
}

interface Frame {
  step: number;
  rank: number;
  png: string;
  width: number;
  text: string;
  length: number;
  left: number[];
  right: number[];
  count: number[];
}

interface ConsolePage {
  total: number;
  matching: number;
  page: number;
  page_lines: number;
  ranks: number[];
  without_rank: number;
  lines: { number: number[]; stream: string[]; rank: (number | null)[]; text: string[] };
}

interface Grid {
  start: number[];
  end: number[];
  cells: (Num | null)[][];
}

interface Api {
  about: {
    made: string;
    layout?: string;
    groupings?: string[][];
    notebook?: { run: string; label: string; metrics: Metric[] };
  };
  runs: {
    store: string;
    stamp: string;
    columns: Record<string, any[]>;
    about: { label: string[]; notes: string[][]; text: string[]; age: number[] };
  };
  figures: {
    ids: string[];
    columns: Record<string, (Num | null)[]>;
    best: Record<string, (string | null)[]>;
    leading: string[];
    metrics: number;
  };
  filter_runs: { ids?: string[]; error?: string };
  filters: Record<string, string[]>;
  groups: GroupResponse[];
  errors: Record<string, string[]>;
  pulse: { store: string; runs: Record<string, string> };
  run: RunFacts;
  gaps: Record<string, Gap[]>;
  summaries: Record<string, any[]>;
  diff: DiffRow[];
  artifacts: Artifact[];
  stored_inputs: string[];
  aliases: {
    alias: string;
    name: string;
    step: number | null;
    sha256: string | null;
    time: string;
    user: string | null;
  }[];
  directory: { path: string; sha256: string; size_bytes: number | null }[];
  check_download: { error?: string };
  file: { name: string; base64: string };
  metric_names: {
    others: [string, string | null, number][];
    families: { pattern: string; context: string | null; names: string[] }[];
    best: { name: string; context: string | null; best: Num; best_step: number }[];
  };
  series: SeriesResponse;
  group: LineResponse & { lines: number; non_finite: { x: number[]; y: string[] } };
  layer_map: Grid & { names: string[]; matching: number };
  stats: string[];
  stat: { sources: number; lines: (LineResponse & { label: string })[] };
  fork: {
    fork: Fork | null;
    message: string;
    earlier: { fork: Fork | null; message: string }[];
  } | null;
  inherited: {
    parts: { fork: Fork; shift: number; x: number; line: LineResponse }[];
    problem: string;
  };
  lineage: Diagram;
  merged_lineage: Diagram;
  trace: Trace;
  findings: {
    findings: Finding[];
    not_checked: { kinds: string[]; reason: string; remedy: string }[];
    only_errors: boolean;
    is_too_long: boolean;
    goodput: Goodput | null;
  };
  phases: { ranks: number[]; clock: string; phases: Phase[]; estimated: boolean };
  slow_ranks: { rows: Record<string, any>[]; ranks: number; why_not: string | null };
  timeline: {
    why_not: string | null;
    attempt: number;
    step: number;
    is_numbered: boolean;
    steps: [step: number, start_s: number][];
    length_s: number;
    ranks: number;
    lanes: {
      rank: number;
      host: string | null;
      left_out: number;
      bars: [name: string, depth: number, start_s: number, duration_s: number][];
    }[];
  };
  sample_series: { series: SampleSeries; losses: Metric[] }[];
  outliers: { rows: Record<string, any>[]; cautions: string[]; why_not: string | null };
  spikes: { metric: Metric | null; steps: number[]; why_not: string | null };
  batch: {
    name: string | null;
    count: number;
    rows: { sample: Num[]; value: (Num | null)[]; rank: number[] };
  };
  visits: LineResponse & { name: string | null };
  media: { kind: "image" | "histogram" | "text"; metric: Metric; count: number }[];
  frames: { steps: number[] };
  frame: Frame;
  histogram_map: Grid & { edges: number[] };
  console: ConsolePage;
}

/** A column of a table. `value` is what is searched and sorted, and shown unless there is `cell`. */
interface Column<Row> {
  title: string;
  value(row: Row): any;
  cell?(row: Row): Child;
  icon?(): Child;
  /** A number is found only by its exact value, and a digest only by its start. */
  kind?: "number" | "digest" | "words" | "plain";
  class?: string;
}

/** A chart as the link holds it. What it leaves out follows the workspace. */
interface ChartSpec {
  id: string;
  title?: string;
  metrics?: Metric[];
  pattern?: string;
  heat?: boolean;
  run?: string;
  x?: Axis;
  apart?: boolean;
  smooth?: number;
  log?: boolean;
  span?: Span;
  y?: [number | null, number | null];
  wide?: boolean;
  trim?: boolean;
}

interface Settings {
  x: Axis;
  apart: boolean;
  smooth: number;
  log: boolean;
  span: Span | null;
  y: [number | null, number | null];
  trim: boolean;
  mark: number | null;
}

/** A run, or a group of runs, as a chart draws it. */
interface Owner {
  id: string;
  label: string;
  colour: string;
  runs: string[];
  isGroup: boolean;
  /** All of its group, whose mean a report has if it lacks that of `runs`. */
  whole?: string[];
}

interface Stroke {
  colour: string;
  dash?: number[];
}

interface LegendEntry extends Stroke {
  label: string;
  /** The ids that the entry is picked out by: its own, and its owner's. */
  ids?: string[];
}

interface Curve extends LegendEntry {
  line: Line;
  smooth?: Line | null;
  show?(value: number): string;
  /** The points that are not finite, if they are not on the line. */
  crosses?: Line;
}

interface TipRow extends LegendEntry {
  text: string;
  detail?: string;
  isPicked?: boolean;
}

/** What the pointer is over. `x` and `y` are values, and `picked` is an id. */
interface Tip {
  heading: string;
  rows: TipRow[];
  x?: number;
  y?: number;
  picked?: string[];
}

/** Where the pointer is, and where values are, in pixels from the corner of the plot's area. */
interface Pointer {
  left: number;
  top: number;
  height: number;
  x: number;
  y: number;
  leftOf(x: number): number;
  topOf(y: number): number;
}

type Cell = string | number | null | undefined;

interface Figure {
  traces: Record<string, any>[];
  x?: Record<string, any>;
  y?: Record<string, any>;
  shapes?: Record<string, any>[];
  layout?: Record<string, any>;
  /** Text beside the plot, each at a share of its height from the top. */
  labels?: { text: string; title: string; at: number }[];
  heightPx?: number;
  legend?: LegendEntry[];
  scale?: { low: string; high: string; colours: string[] };
  notes?: (string | false | null | undefined)[];
  cautions?: string[];
  hover(pointer: Pointer): Tip | null;
  table(): Promise<Cell[][]> | Cell[][];
  onZoom?(span: Span | null): void;
  onPick?(x: number): void;
}
