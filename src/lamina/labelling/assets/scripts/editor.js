// The viewer as an editor. It sets what a person drew apart from what is only proposed, and holds
// the two ways in which a mask changes: a stroke on one slice, and a tool that the server applies.

import { decodeEach } from "lamina/decode.js";
import { $ } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { pointOf, raster, setPixel } from "lamina/picture.js";
import { Viewer } from "lamina/viewer.js";

/** An edit as runs of voxels along the rows: [first, length, value before, value after]. */
function difference(before, after) {
  const runs = [];
  for (let n = 0, last = null; n < after.length; n++) {
    if (before[n] === after[n]) last = null;
    else if (last && last[2] === before[n] && last[3] === after[n]) last[1]++;
    else runs.push((last = [n, 1, before[n], after[n]]));
  }
  return runs;
}

export const samePlace = (a, b) =>
  ["case", "plane", "component", "slice"].every((key) => a?.[key] === b?.[key]);

/**
 * Slices from the server, with the strokes that it has not yet heard of. `prediction` is what was
 * drawn, or in a review the mask that counts. The model's `proposal` lies under it, and a `fill`
 * between slices lies over it.
 */
class ServerSource {
  constructor(outbox, isPreview) {
    Object.assign(this, { outbox, isPreview });
  }

  async slice({ name }, view, slice, component) {
    const { outbox } = this;
    const frame = view.stack.is_cine ? component : 0;
    const place = { case: name, plane: view.plane, slice, component: frame };
    // A stroke that is not yet saved could not be shown in another plane.
    const crosses = ({ action, body }) =>
      action === "edit" && body.case === name && body.plane !== view.plane;
    if (outbox.pending.some(crosses)) await outbox.flushed();
    const changes = new Set(outbox.pending);
    const gather = () => outbox.pending.forEach((change) => changes.add(change));
    outbox.addEventListener("change", gather);
    try {
      const answer = await ask("slice", { ...place, component, preview: this.isPreview(view) });
      const { image, drawn, proposal, fill } = await decodeEach(answer.arrays);
      const own = [...changes].filter((c) => c.action === "edit" && samePlace(c.body, place));
      for (const [first, length, , after] of own.flatMap(({ body }) => body.runs)) {
        drawn.fill(after, first, first + length);
      }
      const arrays = { image, proposal, fill: !own.length && fill, prediction: drawn };
      return { ...arrays, place, stamp: answer.stamp, missing: answer.missing };
    } finally {
      outbox.removeEventListener("change", gather);
    }
  }
}

/** Also sends "edited" after a stroke. */
export class Editor extends Viewer {
  /** The change under way: its `view`, `data`, `stack`, `drawn` voxels, and those `before` it. */
  stroke = null;
  /** Names the state of the mask that is on the screen. */
  stamp = null;
  /** Returns the voxels to tint in a view, or null. The intensity limit sets it. */
  highlight = () => null;
  /** How many of the server's tools are at work. */
  #working = 0;
  #refreshing = Promise.resolve();

  constructor({ mode, structures, background, undrawn }, outbox) {
    super(new ServerSource(outbox, (view) => view !== this.view));
    Object.assign(this, { background, undrawn, outbox, isReview: mode === "review" });
    const layers = structures.filter(({ layer }) => layer).map(({ value }) => value);
    // A reviewer judges edges against the image, so nothing should veil it.
    this.setLabels(structures, layers, this.isReview ? "outline" : "fill");
    this.addEventListener("loaded", () => (this.stamp = this.view?.data?.stamp));
    this.addEventListener("drawn", () => {
      for (const { figure, view } of this.panes) {
        figure.classList.toggle("stale", Boolean(view.data?.isStale));
      }
    });
    outbox.addEventListener("saved", ({ detail: { change, answer } }) => {
      if (change.action === "edit" && answer.case.name === this.item?.name) {
        this.stamp = answer.stamp;
      }
    });
  }

  /** Whether the slice is on the screen as it now is, so that it can be changed or judged. */
  get isFree() {
    return this.isReady && !this.stroke && !this.#working && !this.view.data.isStale;
  }

  get place() {
    return this.view?.data?.place;
  }

  isFinished({ prediction, missing } = this.view.data) {
    return !prediction.includes(this.undrawn) && !missing?.length;
  }

  /** The model's proposal for a slice, if it is switched on. */
  proposalOf({ proposal }) {
    return $("proposals").checked && proposal;
  }

  /** A slice as it is seen: any fill, over the drawing, over any proposal, over `rest`. */
  shown(data, rest = this.background[0]) {
    const [{ undrawn }, { fill }, below] = [this, data, this.proposalOf(data)];
    const values = data.prediction.slice();
    for (let n = 0; n < values.length; n++) {
      if (fill && fill[n] !== undrawn) values[n] = fill[n];
      else if (values[n] === undrawn) values[n] = below && below[n] !== undrawn ? below[n] : rest;
    }
    return values;
  }

  open(...given) {
    if (this.stroke) this.commit();
    return super.open(...given);
  }

  /** A stroke ends with its slice, so that it never goes on out of sight. */
  moveCrosshair(...given) {
    if (this.stroke) this.commit();
    return super.moveCrosshair(...given);
  }

  /** Begin a stroke: write to its `drawn`, then `commit`. It takes in the slice's fill. */
  begin() {
    const { view } = this;
    const { data, stack } = view;
    const [drawn, { fill }] = [data.prediction, data];
    if (!$("masks").checked) $("masks").click();
    this.stroke = { view, data, stack, drawn, fill, before: drawn.slice(), item: this.item };
    if (fill) fill.forEach((value, n) => value === this.undrawn || (drawn[n] = value));
    this.stroke.start = drawn.slice();
    data.fill = null;
    return this.stroke;
  }

  commit({ finish = false, assisted = false } = {}) {
    const { view, data, item, drawn, before, start } = this.stroke;
    if (!finish && drawn.every((value, n) => value === start[n])) return this.cancel();
    this.stroke = null;
    if (finish) data.missing = [];
    const body = {
      ...data.place,
      runs: difference(before, drawn),
      scan: item.scan,
      finish,
      assisted: assisted || (!this.isReview && Boolean(this.proposalOf(data))),
    };
    this.#outdate(view);
    this.outbox.add("edit", body, `slice ${data.slice + 1} of ${item.name}`, { place: data.place });
    this.render(view);
    this.tell("edited");
  }

  cancel() {
    if (!this.stroke) return;
    const { data, drawn, before, fill } = this.stroke;
    drawn.set(before);
    data.fill = fill;
    this.stroke = null;
    this.render();
  }

  /** Have the server change the open case, and show the result. Resolves to its answer or null. */
  apply(action, body, what, more = {}) {
    const { name, scan } = this.item;
    const whole = { case: name, scan, ...body };
    const extra = { place: this.place, ...more };
    return this.whileWorking(() => this.outbox.add(action, whole, `${what} of ${name}`, extra));
  }

  /** Let nothing be drawn until `work` is done and the slices have been loaded again. */
  async whileWorking(work) {
    $("panes").classList.toggle("working", ++this.#working > 0);
    try {
      return await work();
    } finally {
      this.#outdate(null);
      await this.refresh().catch(() => {}); // the next look at the server tries again
      $("panes").classList.toggle("working", --this.#working > 0);
    }
  }

  /** Whether a slice on the screen is older than the mask that `stamp` names. */
  isBehind(stamp) {
    const isOld = ({ data, failed }) => failed || data?.isStale || (data && data.stamp !== stamp);
    return this.shownViews.some(isOld);
  }

  /** Load the shown slices again, unless the person moves on or draws meanwhile. */
  refresh() {
    const all = () => Promise.all(this.shownViews.map((view) => this.#reload(view)));
    return (this.#refreshing = this.#refreshing.then(all, all));
  }

  /** Show any label that is hidden. Returns whether one was. */
  revealLabels() {
    const hidden = [...this.modes.keys()].filter((value) => this.modes.get(value) === "off");
    if ($("masks").checked && !hidden.length) return false;
    $("masks").checked = true;
    for (const value of hidden) this.modes.set(value, "outline");
    this.tell("modes");
    return true;
  }

  /** Zoom out if part of what is proposed for this slice lies off the screen. Returns if it did. */
  revealProposal() {
    const { view } = this;
    const { data, stack, place } = view;
    const { clientWidth, clientHeight } = this.panes.find((pane) => pane.view === view).figure;
    const isUnseen = (value, n) => {
      if (value === data.prediction[n] || !this.labels.has(value)) return false;
      const centre = [(n % stack.columns) + 0.5, Math.floor(n / stack.columns) + 0.5];
      const [x, y] = pointOf(place, centre);
      return x < 0 || y < 0 || x > clientWidth || y > clientHeight;
    };
    if (!this.shown(data).some(isUnseen)) return false;
    $("closeup").checked = false;
    Object.assign(view, { zoom: 1, pan: [0, 0] });
    this.render();
    return true;
  }

  overlays(view) {
    const { stack, data } = view;
    const proposal = this.proposalOf(data);
    const isOpen = data.prediction.includes(this.undrawn);
    const dashed = data.fill || (proposal && isOpen) ? this.shown(data) : this.isReview && proposal;
    const hatched = $("masks").checked && isOpen && this.#erased(stack, data.prediction);
    return { mask: data.prediction, proposal: dashed, tint: this.highlight(view) || hatched };
  }

  caption({ data }) {
    if (data.fill) return "Dashed: fill";
    if (this.isReview) return this.proposalOf(data) && "Dashed: the model's, not taken";
    if (this.isFinished(data)) return "Finished";
    return this.proposalOf(data) && "Dashed: proposed";
  }

  /** The mask has changed under every view but `own`. */
  #outdate(own) {
    for (const view of this.views.filter((view) => view !== own && view.data)) {
      if (this.shownViews.includes(view)) view.data.isStale = true;
      else view.data = null;
    }
  }

  async #reload(view) {
    const { outbox, item, component } = this;
    await view.loading;
    if (this.item !== item || this.stroke || outbox.pending.length) return;
    const [old, count, { slice }] = [view.data, outbox.count, view];
    const arrays = await this.source.slice(item, view, slice, component);
    const moved = this.item !== item || view.data !== old || view.loading;
    if (moved || this.stroke || outbox.count !== count) return;
    Object.assign(view, { data: { ...arrays, slice, component }, failed: false });
    this.stamp = arrays.stamp;
    $("failure").hidden = true;
    this.render(view);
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
