// Reviewing a set of cases: which case or view is open, and how the parts of the page are joined.

import { ThicknessPanel } from "lamina/charts/thickness.js";
import { $ } from "lamina/dom.js";
import { showDetails } from "lamina/review/details.js";
import { releaseFocus } from "lamina/review/focus.js";
import { wireKeys } from "lamina/review/keys.js";
import { Queue } from "lamina/review/queue.js";
import { buildSummary } from "lamina/review/summary_view.js";
import { Verdict } from "lamina/review/verdict.js";
import { wireControls } from "lamina/viewer/controls.js";
import { Viewer } from "lamina/viewer/viewer.js";

/**
 * Where decisions are kept. It sends a "change" event, whose `detail` lists the cases.
 * @typedef {EventTarget} DecisionStore
 * @property {(item) => {decision: "" | "accepted" | "flagged", note: string}} get
 * @property {(item, change) => void} set  Change the decision, the note or both.
 */

/** Show `report`, with voxels from a VoxelSource and decisions in a DecisionStore. */
export function startReview(report, source, store) {
  const labels = new Map(report.labels.map((label) => [label.value, label]));
  const byName = new Map(report.cases.map((item) => [item.name, item]));
  const viewer = new Viewer(source, labels, report.layers);
  const viewerKeys = wireControls(viewer);
  const thickness = new ThicknessPanel(source, viewer);
  const queue = new Queue(report.cases, store, open);
  const verdict = new Verdict(store, viewer, () => step(1));
  let current = null;

  function showView(name) {
    for (const id of ["cases", "summary"]) {
      $(id).hidden = id !== name;
      $(`show-${id}`).setAttribute("aria-pressed", id === name);
    }
    if (name === "summary" && !$("summary").firstChild) {
      buildSummary(report.summary, labels, (name, frame) => open(byName.get(name), frame));
    }
  }

  /** `frame` counts from 1. */
  function showCase(item, frame) {
    showView("cases");
    if (item === current && !frame) return;
    current = item;
    queue.mark(item);
    viewer.open(item, frame ? frame - 1 : 0);
    verdict.open(item);
    showDetails(item, labels, viewer);
    thickness.open(item);
  }

  /** The address names what is open, so that Back, Forward and a reload come to it. */
  function remember(place) {
    if (location.hash !== `#${place}`) history.pushState(null, "", `#${place}`);
  }

  function followAddress() {
    const named = report.cases.find((item) => `#${item.id}` === location.hash);
    showCase(named ?? current ?? report.cases[0]);
    if (location.hash === "#summary") showView("summary");
    else history.replaceState(null, "", `#${current.id}`);
  }

  function open(item, frame) {
    if (!item) return;
    showCase(item, frame);
    remember(item.id);
  }

  function step(by) {
    open(queue.beside(current, by));
  }

  $("show-cases").onclick = () => open(current);
  $("show-summary").onclick = () => {
    showView("summary");
    remember("summary");
  };
  addEventListener("popstate", followAddress);
  releaseFocus();
  wireKeys({ ...viewerKeys, n: () => step(1), p: () => step(-1) }, verdict, () => {
    const [item, review, labelled] = [current, store.get(current), $("masks").checked];
    return () => {
      if (store.get(item) !== review) store.set(item, review);
      if ($("masks").checked !== labelled) $("masks").click();
      open(item);
    };
  });
  followAddress();
}
