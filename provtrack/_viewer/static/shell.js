// The bar above every view: its tabs, and the buttons that share what is shown.

import { catalog } from "./catalog.js";
import { h, icon } from "./dom.js";
import { moment } from "./format.js";
import { live } from "./live.js";
import { cutInTheMiddle } from "./names.js";
import { attempt, download } from "./popups.js";
import { fromServer, isReport } from "./source.js";
import { link, linkTo } from "./state.js";
import { iconButton } from "./widgets.js";

/**
 * @param {[name: string, title: string][][]} tabs In their sections.
 * @param {() => string} currentTab
 * @param {string | undefined} made The time of the report, if this is one.
 */
export function topBar(tabs, currentTab, made) {
  /** @param {[string, string]} tab */
  const tab = ([name, title]) =>
    h("a", { href: linkTo(name), "aria-current": name === currentTab() && "page" }, title);
  const nav = live(h("nav.tabs", { "aria-label": "Views" }), () =>
    tabs.map((section, index) => [index > 0 && h("span.divider"), section.map(tab)]),
  );
  const store = live(h("small"), async () => {
    const name = (await catalog()).store;
    return h("span", { title: name }, cutInTheMiddle(name, 18));
  });
  const brand = h("div.brand", {}, icon("logo"), h("p", {}, h("strong", {}, "provtrack"), store));
  const mode = isReport
    ? h("span.mode", {}, `Report of ${moment(made)}`)
    : h("span.mode.following", { role: "status" }, "Live");
  const sharing = !isReport && [reportButton(), copyButton()];
  return h("header.top", {}, brand, nav, mode, sharing, themeButton());
}

/** @param {boolean} isUp */
export function showConnection(isUp) {
  const mode = document.querySelector(".mode");
  const text = isUp ? "Live" : "Disconnected";
  mode?.classList.toggle("lost", !isUp);
  if (mode && mode.textContent !== text) mode.textContent = text;
}

function reportButton() {
  const onclick = () =>
    attempt("Writing the report", async () => {
      const response = await fromServer(
        `report?${new URLSearchParams({ layout: link({}).slice(1) })}`,
      );
      download(await response.blob(), "report.html");
    });
  const title = "Save the ticked runs as one file, which opens with this layout";
  return h("button.quiet", { onclick, title }, icon("download"), h("span", {}, "Report"));
}

function copyButton() {
  const label = h("span", {}, "Copy link");
  const onclick = () =>
    attempt("Copying the link", async () => {
      const address = new URL(location.href);
      const token = await (await fromServer("token")).json();
      address.search = String(new URLSearchParams({ token }));
      await navigator.clipboard.writeText(address.href);
      label.textContent = "Copied";
      setTimeout(() => (label.textContent = "Copy link"), 1500);
    });
  const title = "Copy a link to this view, with the token";
  return h("button.quiet", { onclick, title }, icon("link"), label);
}

/** @param {(storage: Storage) => string | null | void} use */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a browser may deny a file its storage
  }
}

function themeButton() {
  const root = document.documentElement;
  root.dataset.theme = withStorage((storage) => storage.getItem("provtrack-theme")) ?? "";
  return iconButton("theme", "Switch between light and dark", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = theme;
    withStorage((storage) => storage.setItem("provtrack-theme", theme));
  });
}
