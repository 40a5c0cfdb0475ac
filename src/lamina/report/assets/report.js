// The report: a read-only page whose voxels come with it, so that it opens from disk.

import { blandAltman } from "lamina/charts.js";
import { modeButton, wireControls, wireKeys } from "lamina/controls.js";
import { decodeEach } from "lamina/decode.js";
import { $, html, refill, showMessages } from "lamina/dom.js";
import { Numbers, showFindings, tableSection, ThicknessPanel } from "lamina/panels.js";
import { badges, Queue } from "lamina/queue.js";
import { Viewer } from "lamina/viewer.js";

const KEPT_BLOCKS = 40;
const PLOT_KEY =
  "Bland–Altman plots. The solid line is the bias, and the dashed lines are the 95% limits of " +
  "agreement. Click a point to open its case.";

// A page opened from disk may neither fetch a file nor read the pixels of a picture, but it may run
// a script. So each file beside the page is one call of this function.
window.laminaBlock = (block) => {
  document.currentScript.block = block;
};

function readSideFile(path) {
  return new Promise((resolve, reject) => {
    const script = html("script", { src: path.map(encodeURIComponent).join("/") });
    script.onload = script.onerror = () => {
      script.remove();
      if (script.block) return resolve(script.block);
      const fix = `Keep the folder ${path[0]} beside this page, or write the report again.`;
      reject(new Error(`${path.join("/")} is missing or damaged. ${fix}`));
    };
    document.head.append(script);
  });
}

/** Voxels from the page itself, or from the `folder` beside it if there is one. */
class PageSource {
  #blocks = new Map();

  constructor(folder) {
    this.folder = folder;
  }

  async slice({ id }, { stack }, slice, component) {
    const index = component * stack.slices + slice;
    const block = await this.block(`${id}-${Math.floor(index / stack.planes_per_block)}`);
    return decodeEach(block[index % stack.planes_per_block]);
  }

  async block(name) {
    const blocks = this.#blocks;
    const block = blocks.get(name) ?? (await this.#read(name));
    blocks.delete(name); // a Map keeps its order, so the first key is the least recently used
    blocks.set(name, block);
    if (blocks.size > KEPT_BLOCKS) blocks.delete(blocks.keys().next().value);
    return block;
  }

  #read(name) {
    if (this.folder) return readSideFile([...this.folder, `${name}.js`]);
    return JSON.parse($(`block-${name}`).textContent);
  }
}

const report = JSON.parse($("report").textContent);
const source = new PageSource(report.folder);
const viewer = new Viewer(source);
viewer.setLabels(report.labels, report.layers);
const viewerKeys = wireControls(viewer);
const [numbers, thickness] = [new Numbers(viewer, openCase), new ThicknessPanel(viewer)];
const queue = new Queue(report.cases, openCase);

function buildSummary({ tiles, notes, tables, plots }) {
  const { labels } = viewer;
  const tile = ([name, value, detail]) =>
    html("section", {}, name, html("b", {}, value), html("span", { class: "quiet" }, detail));
  refill(
    $("summary"),
    html("div", { class: "tiles" }, tiles.map(tile)),
    showMessages(html("div", { class: "alert mild" }), notes),
    tables.map((table) => tableSection(table, labels, openCase)),
    plots.length > 0 && [
      html("h2", {}, "Agreement with the truth"),
      html("p", { class: "quiet" }, PLOT_KEY),
      html("div", { class: "plots" }, plots.map((plot) => blandAltman(plot, labels, openCase))),
    ],
  );
}

function showTab(name) {
  for (const id of ["cases", "summary"]) {
    $(id).hidden = id !== name;
    $(`show-${id}`).ariaPressed = id === name;
  }
  if (name === "summary" && !$("summary").firstChild) buildSummary(report.summary);
}

/** `frame` counts from 1. */
function showCase(item, frame) {
  showTab("cases");
  if (item.name === queue.current && !frame) return;
  queue.mark(item.name);
  $("name").textContent = item.name;
  const planes = item.stack ? [{ stack: item.stack }] : [];
  viewer.open({ ...item, planes }, { component: frame ? frame - 1 : 0 });
  refill(
    $("reading"),
    html("h3", {}, "Status", html("span", { class: "badges" }, badges(item))),
    item.reader && html("p", { class: "quiet" }, `Read by ${item.reader}`),
    item.note && html("p", {}, `“${item.note}”`),
  );
  showFindings(item.findings, item.reasons);
  numbers.show(item.panels);
  thickness.show(null);
  if (item.has_maps) thickness.show(source.block(`${item.id}-maps`));
}

/** The address names what is open, so that Back, Forward and a reload come to it. */
function remember(place) {
  if (location.hash !== `#${place}`) history.pushState(null, "", `#${place}`);
}

function followAddress() {
  const named = report.cases.find((item) => `#${item.id}` === location.hash);
  const item = named ?? queue.get(queue.current) ?? report.cases[0];
  showCase(item);
  if (location.hash === "#summary") showTab("summary");
  else history.replaceState(null, "", `#${item.id}`);
}

function openCase(name, frame) {
  const item = queue.get(name);
  if (!item) return;
  showCase(item, frame);
  remember(item.id);
}

const [next, previous] = [1, -1].map((step) => () => openCase(queue.beside(step)));
const shortcuts = { ...viewerKeys, n: next, pagedown: next, p: previous, pageup: previous };
wireKeys((name, event) => {
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isChord || $("cases").hidden || !Object.hasOwn(shortcuts, name)) return;
  event.preventDefault();
  shortcuts[name]();
});
refill($("legend"), report.labels.map((label) => modeButton(viewer, label, label.name)));
viewer.tell("modes");
$("show-cases").onclick = () => openCase(queue.current);
$("show-summary").onclick = () => {
  showTab("summary");
  remember("summary");
};
addEventListener("popstate", followAddress);
followAddress();
