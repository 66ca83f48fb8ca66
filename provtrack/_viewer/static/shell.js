// @ts-nocheck
// What surrounds every view: the bar with its tabs, and the list of runs.

import { catalog } from "./catalog.js";
import { colourOf } from "./colours.js";
import { h, icon } from "./dom.js";
import { moment, number, shortId } from "./format.js";
import { live, updateAll } from "./live.js";
import { fromServer, isReport } from "./source.js";
import { get, link } from "./state.js";
import { checkbox, pager, runLink } from "./widgets.js";

export function topBar(views, currentView, about) {
  const tab = ([name, { title }]) =>
    h(
      "a",
      {
        href: link({ view: name }),
        "aria-current": name === currentView() && "page",
        "data-key": name,
      },
      title,
    );
  const tabs = live(
    h("nav.tabs", { "aria-label": "Views" }),
    () => [link({}), currentView()],
    () => {
      const several = [...views].filter(([, view]) => !view.ofOneRun);
      const one = [...views].filter(([, view]) => view.ofOneRun);
      return [several.map(tab), h("span.divider"), one.map(tab)];
    },
  );
  const mode = isReport
    ? h("span.mode", {}, `Report of ${moment(about.made)}`)
    : h("span.mode.following", { role: "status" }, "Live");
  return h("header.top", {}, tabs, mode, !isReport && copyButton(), themeButton());
}

export function showConnection(isUp) {
  const mode = document.querySelector(".mode");
  mode.classList.toggle("lost", !isUp);
  const text = isUp ? "Live" : "Disconnected";
  if (mode.textContent !== text) mode.textContent = text;
}

function copyButton() {
  const label = h("span", {}, "Copy link");
  const onclick = async () => {
    const address = new URL(location.href);
    address.search = new URLSearchParams({ token: await fromServer("token") });
    await navigator.clipboard.writeText(address.href);
    label.textContent = "Copied";
    setTimeout(() => (label.textContent = "Copy link"), 1500);
  };
  return h(
    "button.quiet",
    { onclick, title: "Copy a link to this view, with the token" },
    icon("link"),
    label,
  );
}

function themeButton() {
  const root = document.documentElement;
  const withStorage = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null; // a browser may deny a file its storage
    }
  };
  root.dataset.theme = withStorage((storage) => storage.getItem("provtrack-theme")) ?? "";
  const onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem("provtrack-theme", root.dataset.theme));
  };
  const label = "Switch between light and dark";
  return h("button.quiet", { onclick, "aria-label": label, title: label }, icon("theme"));
}

/** `viewOfARun()` names the view that a click on a run opens, and is null if none is open now. */
export function sideBar(viewOfARun) {
  const page = pager(50);
  const find = h("input.search", {
    type: "search",
    placeholder: "Find a run",
    "aria-label": "Find a run",
    oninput: updateAll,
  });
  const load = async () => {
    const { rows, selected } = await catalog();
    const wanted = find.value.toLowerCase();
    const matching = rows.filter((row) => `${row.name} ${row.id}`.toLowerCase().includes(wanted));
    const { items, left } = page.cut(matching);
    // A selected run is listed however old it is.
    const older = matching
      .slice(items.length)
      .filter((row) => colourOf(row.id))
      .slice(0, 200);
    const shown = [...items, ...older].map(({ id, name, status }) => ({ id, name, status }));
    return {
      shown,
      left: left - older.length,
      total: rows.length,
      selected: selected.length,
      address: link({}),
    };
  };
  const item = (row) =>
    h(
      "li",
      { class: viewOfARun() && row.id === get("run") ? "current" : "" },
      checkbox([row.id], `Compare ${row.name}`),
      runLink(row, viewOfARun() ?? "overview"),
      row.status !== "finished" &&
        h("span.dot", {
          class: row.status,
          title: row.status,
          role: "img",
          "aria-label": row.status,
        }),
      h("code", {}, shortId(row.id)),
    );
  const list = live(h("div.list"), load, ({ shown, left, total, selected }) => [
    h("p.caption", {}, h("span", {}, "Runs"), `${number(selected)} of ${number(total)} selected`),
    h("div.scroll", {}, h("ul", {}, shown.map(item)), page.button(left)),
  ]);
  const store = live(
    h("small"),
    async () => (await catalog()).store,
    (name) => h("span", { title: name }, name),
  );
  const brand = h("div.brand", {}, icon("logo"), h("strong", {}, "provtrack"), store);
  return h("aside.side", {}, brand, find, list);
}
