// The viewer, with what a person drew set apart from what the model proposes, and the one way in
// which a slice is changed: `begin`, write to its voxels, `commit`.

import { $ } from "lamina/dom.js";
import { difference } from "lamina/label/runs.js";
import { ServerSource } from "lamina/label/source.js";
import { raster, setPixel } from "lamina/viewer/rasters.js";
import { Viewer } from "lamina/viewer/viewer.js";

/** Also sends "edited", with the change for the outbox. */
export class Editor extends Viewer {
  /** The change under way: its `plane`, `stack`, `drawn` voxels, and those `before` it. */
  stroke = null;

  constructor({ structures, background, undrawn }, outbox) {
    const labels = new Map(structures.map((label) => [label.value, label]));
    super(new ServerSource(outbox), labels, []);
    const layerValues = structures.filter(({ layer }) => layer).map(({ value }) => value);
    Object.assign(this, { background, undrawn, outbox, layerValues });
    for (const value of labels.keys()) this.modes.set(value, "fill");
  }

  /** Whether the slice that the controls name is on the screen. */
  get isReady() {
    return this.isShowing && !this.view.loading;
  }

  get isFinished() {
    return !this.view.plane.prediction.includes(this.undrawn);
  }

  /** A slice as it is seen: the drawing, over any proposal, over `rest`. */
  shown({ prediction: drawn, proposal }, rest = this.background[0]) {
    const { undrawn } = this;
    const below = $("proposals").checked && proposal;
    const values = drawn.slice();
    for (let n = 0; n < values.length; n++) {
      if (values[n] === undrawn) values[n] = below && below[n] !== undrawn ? below[n] : rest;
    }
    return values;
  }

  /** A stroke ends with its slice, so that it never goes on out of sight. */
  goTo(...position) {
    if (this.stroke) this.commit();
    return super.goTo(...position);
  }

  begin() {
    const { plane, stack, item } = this.view;
    if (!$("masks").checked) $("masks").click();
    this.stroke = { plane, stack, item, drawn: plane.prediction, before: plane.prediction.slice() };
    return this.stroke;
  }

  /** `history` says whether it is a change of its own, or an undo or redo. */
  commit(history = true) {
    const { plane, item, drawn, before } = this.stroke;
    const runs = difference(before, drawn);
    this.stroke = null;
    if (runs.length) {
      const what = `slice ${plane.slice + 1} of ${item.name}`;
      const change = { action: "edit", body: { ...plane.place, runs }, what };
      this.outbox.add(change);
      if (history) this.dispatchEvent(new CustomEvent("edited", { detail: change.body }));
    }
    this.render();
  }

  cancel() {
    this.stroke?.drawn.set(this.stroke.before);
    this.stroke = null;
    this.render();
  }

  /** Load the slice again, unless the person moves on or draws meanwhile. */
  async refresh() {
    const { view, outbox } = this;
    if (!view || view.loading || this.stroke || outbox.pending.length) return;
    const [old, count, { slice, component }] = [view.plane, outbox.count, view];
    const plane = await this.source.plane(view.item, slice, component);
    const moved = this.view !== view || view.plane !== old || view.loading;
    if (moved || this.stroke || outbox.count !== count) return;
    Object.assign(view, { plane: { slice, component, ...plane }, failed: false });
    $("failure").hidden = true;
    this.render();
  }

  overlays() {
    const { stack, plane } = this.view;
    if (!$("masks").checked || this.isFinished) return {};
    const proposed = $("proposals").checked && plane.proposal;
    return { proposal: proposed && this.shown(plane), heat: this.#erased(stack, plane.prediction) };
  }

  /** Strokes of background are hatched, since they are part of the drawing too. */
  #erased(stack, drawn) {
    const [first, last] = [this.background[0], this.background.at(-1)];
    if (!drawn.includes(first) && !drawn.includes(last)) return null;
    return raster(stack, (data, at, n) => {
      if (drawn[n] !== first && drawn[n] !== last) return;
      const stripe = (Math.floor(n / stack.columns) + (n % stack.columns)) % 4 < 2;
      setPixel(data, at, 150, 160, 190, stripe ? 70 : 25);
    });
  }
}
