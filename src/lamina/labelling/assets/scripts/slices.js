// What acts on whole slices: finishing, copying, filling between them, and smoothing.

import { $, count, html, refill } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { samePlace } from "lamina/label/editor.js";
import { confirmed, notify, reported } from "lamina/label/messages.js";
import { chosen } from "lamina/label/tools.js";

const SETTLE_MS = 400; // so that a double press does not finish a slice that nobody has seen

/** Whether all that `verb` would keep is on the screen. If not, it is shown, to be judged first. */
export function isAllShown(editor, verb) {
  const refuse = (cause) => void notify(`${cause} Look, and then ${verb} again.`);
  if (editor.revealLabels()) return refuse("Some labels were hidden.");
  if (editor.revealProposal()) return refuse("Part of the proposal was off the screen.");
  return true;
}

export class Slices {
  /** Whether a fill waits to be kept or discarded. */
  hasFill = false;
  /** Its `places` that have not yet been on the screen, of how many `total`, and their `noun`. */
  #unseen = null;

  constructor(editor, palette, pen, cases) {
    Object.assign(this, { editor, palette, pen, cases });
    const actions = {
      finish: () => this.#finish(),
      "finish-next": () => this.#finishAnd(() => this.goOn()),
      "finish-before": () => this.#finishAnd(() => this.#step(-1)),
      "finish-after": () => this.#finishAnd(() => this.#step(1)),
      skip: () => this.#settled(() => this.goOn()),
      "copy-previous": () => this.#copy(-1),
      "copy-next": () => this.#copy(1),
      "fill-slices": () => this.#fill("slices"),
      "fill-frames": () => this.#fill("frames"),
      "keep-fill": () => this.#keepFill(),
      "drop-fill": () => this.#dropFill(),
      smooth: () => this.#smooth(),
      "take-proposal": () => this.#takeProposal(),
    };
    for (const [id, action] of Object.entries(actions)) $(id).onclick = reported(action);
    $("proposals").onchange = () => editor.render();
    editor.addEventListener("opened", () => this.#showFill(false));
    editor.addEventListener("arranged", () => this.#offer());
    editor.addEventListener("loaded", () => ($("reason").textContent = ""));
    editor.addEventListener("drawn", () => this.#showState());
  }

  /** Open the slice that the server picks. */
  async goOn() {
    const { cases, editor } = this;
    await editor.outbox.flushed();
    const { place, reason } = await ask("next");
    if (place || !cases.current) await cases.open(place ?? { case: cases.queue.items[0].name });
    $("reason").textContent = reason ?? "No slice is left to suggest. Open any case to go on.";
  }

  /** Mark, under the slider, the slices that are finished, drawn on or filled in. */
  showStatus({ finished = [], edited = [], filled = [] }) {
    const { slices } = this.editor.view.stack;
    const lists = { filled, edited, finished: this.editor.isReview ? [] : finished };
    const marks = (kind) =>
      lists[kind].map((n) => {
        const style = `left: ${(100 * n) / slices}%; width: ${100 / slices}%`;
        return html("i", { class: kind, style });
      });
    const state = JSON.stringify([slices, lists]);
    if (state !== $("strip").dataset.state) refill($("strip"), Object.keys(lists).map(marks));
    $("strip").dataset.state = state;
    if (filled.length) this.#showFill(true);
  }

  /** Keep all that is shown, and count the rest as background. Returns whether it did. */
  #finish() {
    const { editor, pen } = this;
    if (editor.isPlaying) {
      editor.tell("pause");
      return notify("The cine was playing. Go to the frame that you mean, and finish again.");
    }
    if (pen.corners.length === 1 || pen.corners.length === 2) {
      return notify("A polygon is begun. Give it a third corner, or press Esc.");
    }
    if (pen.isBusy) return notify("An outline is on its way. Look, and then finish again.");
    if (editor.isFree && editor.view !== editor.views[0]) {
      editor.enlarge(editor.view);
      return notify(`The ${editor.view.stack.plane} pane was chosen. Look, and then finish again.`);
    }
    if (!editor.isFree || !isAllShown(editor, "finish")) return false;
    pen.close();
    const { data, drawn } = editor.begin();
    drawn.set(editor.shown(data));
    editor.commit({ finish: true });
    return true;
  }

  async #finishAnd(goOn) {
    if (this.#finish()) await this.#settled(goOn);
  }

  async #settled(work) {
    const buttons = [...$("this-slice").querySelectorAll("button")];
    for (const button of buttons) button.disabled = true;
    try {
      await work();
    } finally {
      setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
    }
  }

  #step(by) {
    const { editor } = this;
    const slice = editor.view.slice + by;
    if (slice >= 0 && slice < editor.view.stack.slices) return editor.goTo(slice);
    return notify("There is no slice further on.");
  }

  /** Add the neighbour's structures that are not drawn here. Nothing that is drawn is lost. */
  async #copy(by) {
    const { editor } = this;
    if (!editor.isFree) return;
    const { item, view, component, labels } = editor;
    const { slice } = view;
    if (slice + by < 0 || slice + by >= view.stack.slices) return notify("There is no such slice.");
    const theirs = editor.shown(await editor.source.slice(item, view, slice + by, component));
    const hasMoved = editor.view !== view || view.slice !== slice || editor.component !== component;
    if (!editor.isFree || hasMoved) return;
    const own = new Set(view.data.prediction);
    const wanted = new Set([...new Set(theirs)].filter((v) => labels.has(v) && !own.has(v)));
    if (!wanted.size) return notify(`Slice ${slice + by + 1} has nothing that this one lacks.`);
    const { drawn, data } = editor.begin();
    const shown = editor.shown(data);
    theirs.forEach((value, n) => {
      if (labels.has(drawn[n])) return;
      if (wanted.has(value)) drawn[n] = value;
      else if (wanted.has(shown[n])) drawn[n] = editor.background[0]; // overrule their proposal
    });
    editor.commit();
  }

  async #fill(along) {
    const { editor, palette } = this;
    if (!editor.isFree) return;
    const values = $("fill-all").checked ? [...editor.labels.keys()] : [palette.value];
    const [{ item }, body] = [editor, { ...editor.place, values, along }];
    editor.tell("pause");
    editor.revealLabels();
    const answer = await this.#tried(async () => {
      await editor.outbox.flushed();
      return ask("fill", body);
    });
    if (!answer || editor.item !== item) return;
    const { filled } = answer;
    if (!filled.length) return notify("There is no gap to fill.");
    const key = along === "frames" ? "component" : "slice";
    const places = filled.map((n) => ({ ...body, [key]: n }));
    this.#unseen = { places, total: filled.length, noun: along.slice(0, -1) };
    this.#showFill(true);
    if (!filled.includes(body[key])) await this.cases.open(places[Math.floor(filled.length / 2)]);
    this.#showState();
  }

  /** Ask before any part of the fill is kept that has not been on the screen. */
  #mayKeepFill() {
    const { places, total, noun } = this.#unseen ?? {};
    if (places?.length === 0) return true;
    const words = places
      ? `You have not yet looked at ${places.length} of its ${count(total, noun)}.`
      : "It was made before this case was opened, so you may not have seen all of it.";
    return confirmed("Keep the whole fill?", [words], "Keep");
  }

  /** A request that the server may turn down for a plain reason, which is no error. */
  async #tried(work) {
    try {
      return await this.editor.whileWorking(work);
    } catch (error) {
      if (error.status !== 400) throw error;
      return notify(error.message);
    }
  }

  async #keepFill() {
    const { editor } = this;
    if (!editor.isFree || !isAllShown(editor, "keep it")) return;
    const { item } = editor;
    if (!(await this.#mayKeepFill()) || editor.item !== item) return;
    await editor.outbox.flushed();
    const answer = await editor.apply("keep_fill", { stamp: editor.stamp }, "the fill");
    if (answer) notify("The fill is kept.");
    this.#showFill(false);
  }

  async #dropFill() {
    await this.editor.whileWorking(() => ask("drop_fill", { case: this.editor.item.name }));
    this.#showFill(false);
  }

  async #smooth() {
    const { editor } = this;
    const label = editor.labels.get(this.palette.value);
    if (!editor.isFree) return;
    if (!label) return notify("Choose the structure to smooth.");
    editor.revealLabels();
    const isFlat = chosen("extent") === "slice";
    const body = { ...editor.place, value: label.value, within_slice: isFlat };
    const answer = await editor.apply("smooth", body, `the ${label.name}`);
    if (answer) notify(`Smoothing ${label.name} changed ${count(answer.changed, "voxel")}.`);
  }

  /** In a review, the learning model's proposal replaces the mask only where the reader asks. */
  #takeProposal() {
    const { editor } = this;
    const proposal = editor.isFree && editor.proposalOf(editor.view.data);
    if (!proposal) return notify("No proposal is shown for this slice.");
    const { drawn } = editor.begin();
    proposal.forEach((value, n) => value === editor.undrawn || (drawn[n] = value));
    editor.commit({ assisted: true });
  }

  #showFill(hasFill) {
    this.hasFill = hasFill;
    if (!hasFill) this.#unseen = null;
    $("fill-waits").hidden = !hasFill;
    const { places, total, noun } = this.#unseen ?? {};
    const seen = places && `Seen: ${total - places.length} of ${count(total, noun)}`;
    $("fill-seen").textContent = seen ?? "";
  }

  #offer() {
    const stack = this.editor.view?.stack;
    refill($("strip")).dataset.state = "";
    $("slice-state").textContent = "";
    if (!stack) return;
    const isFlat = stack.slices < 2;
    for (const id of ["finish-before", "finish-after", "fill-slices"]) $(id).hidden = isFlat;
    $("fill-frames").hidden = !stack.is_cine;
    $("tools").querySelector("[value=copy]").hidden = isFlat;
    $("tools").querySelector("[value=between]").hidden = isFlat && !stack.is_cine;
  }

  #showState() {
    const { editor } = this;
    const { prediction: drawn, missing, fill } = editor.view.data;
    if (this.#unseen && $("masks").checked) {
      this.#unseen.places = this.#unseen.places.filter((place) => !samePlace(place, editor.place));
    }
    if (fill || this.#unseen) this.#showFill(true);
    if (editor.isReview) return;
    const begun = drawn.some((value) => value !== editor.undrawn);
    const state = editor.isFinished() ? "finished" : begun ? "begun" : "not begun";
    const names = missing?.map((value) => editor.labels.get(value)?.name).join(", ");
    $("slice-state").textContent = names ? `still to draw: ${names}` : state;
  }
}
