// The files that a run saved and used.

import { h, icon } from "../dom.js";
import { bytes, count } from "../format.js";
import { live } from "../live.js";
import { gapNotice, gapsOf } from "../notices.js";
import { attempt, download } from "../popups.js";
import { decoded, holds, isReport, request, requestAfresh } from "../source.js";
import { longText, tableCard } from "../table.js";
import { card, empty, linkToSave } from "../widgets.js";

/** @param {string} run */
export function artifactsView(run) {
  return live(h("div.stack"), async () => {
    const [all, aliasesOf, [gaps]] = await Promise.all([
      request("artifacts", { run }),
      aliasLookup(run),
      gapsOf([run], "inputs", "outputs"),
    ]);
    const upstream = await storedUpstream(run, all);
    /** @type {Column<Artifact>[]} */
    const columns = [
      {
        title: "name",
        value: (row) => [row.name, ...aliasesOf(row).map((each) => `@${each.alias}`)].join(" "),
        cell: (row) => [
          h("a.run", { href: linkToSave(run, row) }, longText(row.name)),
          aliasesOf(row).map((each) => h("span.tag.alias", {}, `@${each.alias}`)),
          Boolean(row.missing_ranks?.length) && h("span.tag.warn", {}, "lacks shards"),
        ],
        class: "main",
      },
      {
        title: "kind",
        value: (row) => [row.kind, row.context].filter(Boolean).join(" "),
        cell: (row) => [h("span.tag", {}, row.kind), row.context && h("span.tag", {}, row.context)],
      },
      { title: "step", value: (row) => row.step, kind: "number" },
      {
        title: "size",
        value: (row) => row.size_bytes,
        cell: sizeOf,
        kind: "plain",
        class: "number",
      },
      { title: "SHA-256", value: (row) => row.sha256, kind: "digest", class: "short" },
      {
        title: "metadata",
        value: (row) => (row.metadata === "{}" ? null : row.metadata),
        cell: (row) =>
          row.metadata !== "{}" && h("code.dim", {}, longText(row.metadata.slice(1, -1), 64)),
        kind: "words",
      },
      {
        title: "",
        value: () => null,
        cell: (row) => downloadButton(run, row, upstream),
        class: "number",
      },
    ];
    /** @type {(role: string, title: string, call: string) => Child} */
    const list = (role, title, call) => {
      // Each rank records the inputs that it reads.
      const rows = [
        ...new Map(all.filter((row) => row.role === role).map((row) => [keyOf(row), row])).values(),
      ];
      if (!rows.length) {
        return card(
          title,
          null,
          empty(
            `No ${title.toLowerCase()} on record`,
            "Record files, and their lineage follows.",
            call,
          ),
        );
      }
      const used = columns.filter(
        (column) => column.title !== "metadata" || rows.some(column.value),
      );
      return tableCard(title, role, used, rows.reverse(), {
        keyOf,
        placeholder: "Name, step or digest",
      });
    };
    return [
      gapNotice(gaps),
      list("output", "Outputs", 'run.log_artifact("best.pt", kind="checkpoint", step=step)'),
      list("input", "Inputs", 'run.log_dataset("data.csv")\nrun.use_artifact("pretrained.pt")'),
    ];
  });
}

/** @param {Artifact} row */
const keyOf = ({ name, step, sha256, path }) => JSON.stringify([name, step, sha256, path]);

/** @param {Artifact} row */
export const sizeOf = ({ n_files: files, size_bytes: size }) =>
  `${files === null ? "" : `${count(files, "file")}, `}${bytes(size)}`;

/** @param {string} run */
export async function aliasLookup(run) {
  const aliases = await request("aliases", { run });
  return (/** @type {Artifact} */ { role, name, step, sha256 }) =>
    aliases.filter(
      (each) =>
        role === "output" &&
        each.name === name &&
        each.step === step &&
        [null, sha256].includes(each.sha256),
    );
}

/**
 * The digests of the inputs that another run has put in the store.
 * @type {(run: string, rows: Artifact[]) => Promise<(string | null)[]>}
 */
export async function storedUpstream(run, rows) {
  const mayBe = rows.some((row) => row.role === "input" && !row.stored && row.sha256);
  return mayBe && !isReport ? request("stored_inputs", { run }) : [];
}

/** @type {(run: string, row: Artifact, upstream: (string | null)[]) => Child} */
export function downloadButton(run, { name, sha256, stored, pruned, path, role }, upstream) {
  const asked = { run, name, sha256 };
  const isStored = stored || upstream.includes(sha256);
  if (!isStored || !holds("file", asked)) {
    const why = pruned ? "pruned" : role === "input" ? "inputs are not copied" : "not copied";
    const text = isStored ? "in the store" : path ? why : "was in memory";
    return h(
      "span.dim",
      { title: isStored ? "Fetch it with provtrack get" : path && `It was at ${path}` },
      text,
    );
  }
  const onclick = () =>
    attempt("The download", async () => {
      if (isReport) {
        const file = await request("file", asked);
        return download(decoded(file.base64), file.name);
      }
      const { error } = await requestAfresh("check_download", asked);
      if (error) throw new Error(error);
      download(`artifact?${new URLSearchParams({ run, name, sha256: sha256 ?? "" })}`, "");
    });
  return h(
    "button.quiet",
    { onclick, "aria-label": `Download ${name}` },
    icon("download"),
    "Download",
  );
}
