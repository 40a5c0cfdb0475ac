// Whole slices: finishing one, copying its neighbour, and going to the one that Lamina picks.

import { $, html } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";
import { complain, reported } from "lamina/label/messages.js";

const SETTLE_MS = 400; // so that a double press does not finish a slice that nobody has seen

/** Returns `goOn()`, which opens the next slice to draw. */
export function wireSlices(editor, cases) {
  const isFree = () => editor.isReady && !editor.stroke;

  function finish() {
    if (!isFree()) return false;
    if (!$("masks").checked) return void $("masks").click(); // first show what would be kept
    const { plane, drawn } = editor.begin();
    drawn.set(editor.shown(plane));
    editor.commit();
    return true;
  }

  async function goOn() {
    const buttons = ["finish-next", "finish", "skip"].map($);
    for (const button of buttons) button.disabled = true;
    try {
      await editor.outbox.flushed();
      const { place, reason } = await ask("next");
      if (place) await cases.open(place, reason);
      else if (cases.number === null) await cases.open({ case: 0 });
      if (!place) $("reason").textContent = "No slice is left to suggest. Open any case to go on.";
    } finally {
      setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
    }
  }

  async function copy(by) {
    if (!isFree()) return;
    const { item, stack, slice, component, plane } = editor.view;
    if (slice + by < 0 || slice + by >= stack.slices) return;
    const theirs = editor.shown(await editor.source.plane(item, slice + by, component));
    if (!isFree() || editor.view.plane.slice !== slice || editor.view.item !== item) return;
    if (!theirs.some((value) => editor.labels.has(value))) {
      return complain(`Slice ${slice + by + 1} has nothing to copy.`);
    }
    const [{ drawn }, own] = [editor.begin(), editor.shown(plane)];
    theirs.forEach((value, n) => {
      if (editor.labels.has(value) || editor.labels.has(own[n])) drawn[n] = value;
    });
    editor.commit();
  }

  editor.addEventListener("opened", () => {
    const slices = editor.view?.stack.slices ?? 0;
    const cell = (_, n) => {
      const onclick = () => editor.goTo(n);
      return html("button", { title: `Slice ${n + 1}`, tabindex: -1, onclick });
    };
    $("strip").replaceChildren(...Array.from({ length: slices }, cell));
    $("strip").hidden = $("copying").hidden = slices < 2;
    $("slice-state").textContent = "";
  });
  editor.addEventListener("loaded", () => ($("reason").textContent = ""));
  editor.addEventListener("drawn", () => {
    const { prediction: drawn, proposal, slice } = editor.view.plane;
    const finished = editor.isFinished;
    const begun = drawn.some((value) => value !== editor.undrawn);
    const state = finished ? "finished" : begun ? "begun" : "not begun";
    $("slice-state").textContent = state;
    const proposed = !finished && proposal && $("proposals").checked;
    const caption = finished ? "Finished" : proposed ? "Dashed: proposed" : "Not finished";
    $("prediction").querySelector("figcaption").textContent = caption;
    $("strip").querySelector("[aria-current]")?.removeAttribute("aria-current");
    $("strip").children[slice].ariaCurrent = "true";
    $("strip").children[slice].dataset.finished = finished;
  });
  $("finish").onclick = finish;
  $("finish-next").onclick = reported(async () => finish() && (await goOn()));
  $("skip").onclick = reported(goOn);
  $("copy-previous").onclick = reported(() => copy(-1));
  $("copy-next").onclick = reported(() => copy(1));
  $("proposals").onchange = () => editor.render();
  return goOn;
}
