// Keeping up with the server: new proposals, the model's state, and other tabs' work.

import { $ } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";
import { reported } from "lamina/label/messages.js";
import { showModel } from "lamina/label/model_panel.js";

const INTERVAL_MS = 700;
const PATIENCE_MS = 15_000;

/** `connection(error)` is told how each look went. */
export function watch(overview, editor, cases, connection) {
  const { outbox } = editor;
  let { revision } = overview;

  async function look() {
    const place = (!document.hidden && editor.view?.plane?.place) || null;
    const status = await ask("status", { place }, PATIENCE_MS);
    await outbox.adopt();
    showModel(status);
    if (outbox.pending.length || editor.stroke) return;
    const renamed = JSON.stringify(status.structures) !== JSON.stringify(overview.structures);
    if (renamed) return location.reload();
    if (place && place === editor.view?.plane?.place) {
      const finished = new Set(status.finished);
      [...$("strip").children].forEach((cell, n) => (cell.dataset.finished = finished.has(n)));
      if (status.stamp !== editor.view.plane.stamp) await editor.refresh();
    }
    if (editor.view?.failed) await editor.refresh();
    if (status.revision !== revision) {
      const [{ count }, latest] = [outbox, await ask("overview")];
      if (outbox.count !== count) return;
      latest.cases.forEach((listed, number) => cases.update(number, listed));
      revision = latest.revision;
    }
  }

  async function keepLooking() {
    await look().then(() => connection(null), connection);
    setTimeout(keepLooking, INTERVAL_MS);
  }

  outbox.addEventListener("saved", ({ detail: { change, answer } }) => {
    if (outbox.pending.length === 1) cases.update(change.body.case, answer.case);
    connection(null);
  });
  outbox.addEventListener("refused", () => {
    revision = null;
    if (editor.view?.plane) editor.view.plane.stamp = null; // so that it is loaded again
  });
  $("train").onclick = reported(() => ask("train"));
  keepLooking();
}
