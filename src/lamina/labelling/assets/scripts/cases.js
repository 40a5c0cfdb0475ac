// The cases: opening one, and undoing what was done to any. The address names the open slice.

import { $, count } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { samePlace } from "lamina/label/editor.js";
import { notify, reported } from "lamina/label/messages.js";
import { Queue } from "lamina/queue.js";

const STILL_MS = 400;
const KEPT_CHANGES = 500;

const isDecided = ({ decision, status }) => Boolean(decision) || status === "corrected";

/** A case as the queue lists it. While drawing, its status says how far the work is. */
function listed(item) {
  if (item.status) return item;
  const { finished_slices: finished, has_mask: hasMask, held_out: heldOut, decision } = item;
  const words = [finished > 0 && `${count(finished, "slice")} finished`, heldOut && "held out"];
  const summary = words.filter(Boolean).join(" · ");
  return { ...item, summary, status: decision || (hasMask ? "begun" : "new") };
}

/** Sends "leaving" before another case opens, and "change" when the open one's row changes. */
export class Cases extends EventTarget {
  #turn = 0;
  #addressing = 0;
  #names;

  constructor(items, editor) {
    super();
    this.editor = editor;
    this.#names = items.map(({ name }) => name).sort();
    this.queue = new Queue(items.map(listed), reported((name) => this.open({ case: name })));
    editor.addEventListener("loaded", () => this.#remember());
    editor.outbox.addEventListener("saved", ({ detail }) => this.update([detail.answer.case]));
    this.#showProgress();
  }

  get current() {
    return this.queue.get(this.queue.current);
  }

  /** The name of the next listed case that has no decision, going round to the top. */
  get undecided() {
    const { queue } = this;
    const isOpen = (item) => !isDecided(item) && item.name !== queue.current;
    return queue.beside(1, isOpen) ?? queue.beside(1, isOpen, null);
  }

  /** The slice that the address names, if it does. A name would stay in the browser's history. */
  get addressed() {
    const [, number, plane, component, slice] =
      location.hash.match(/^#(\d+)-(own|axial|coronal|sagittal)-(\d+)-(\d+)$/) ?? [];
    const name = this.#names[number];
    const own = plane === "own" ? null : plane;
    return name && { case: name, plane: own, component: Number(component), slice: Number(slice) };
  }

  update(items) {
    const before = this.current;
    this.queue.update(items.map(listed));
    this.#showProgress();
    if (this.current !== before) this.dispatchEvent(new Event("change"));
  }

  /** Resolves when the slice is on the screen. With `afresh`, an open case is read again. */
  async open({ case: name, ...at }, afresh = false) {
    const { editor } = this;
    const turn = ++this.#turn;
    if (name === editor.item?.name && editor.view && !afresh) {
      if (at.slice == null) return;
      const view = editor.views.find(({ plane }) => plane === (at.plane ?? null)) ?? editor.view;
      if (editor.shownViews.includes(view)) editor.activate(view);
      else editor.enlarge(view);
      return editor.goTo(at.slice, view.stack.is_cine ? at.component : editor.component);
    }
    this.dispatchEvent(new Event("leaving"));
    $("viewer").ariaBusy = "true";
    const item = await this.#read(name);
    if (turn !== this.#turn) return;
    this.queue.mark(name);
    $("name").textContent = name;
    const shown = editor.open(item, { component: item.frames?.ed ?? 0, ...at });
    this.dispatchEvent(new Event("change"));
    await shown;
  }

  step(by) {
    const name = this.queue.beside(by);
    return name && this.open({ case: name });
  }

  async #read(name) {
    const item = { name, mask_title: "Mask", planes: [] };
    try {
      const answer = await ask("open", { case: name });
      const stack = { ...answer.stack, has_boundaries: false }; // a drawing is shown as voxels
      const others = stack.cuts.map(([plane, own]) => ({ plane, stack: { ...stack, ...own } }));
      return { ...item, ...answer, planes: [{ plane: null, stack }, ...others] };
    } catch (error) {
      if (error.status !== 400) throw error;
      return { ...item, failure: error.message };
    }
  }

  #showProgress() {
    const { items } = this.queue;
    $("progress").textContent = `${items.filter(isDecided).length} of ${items.length} decided`;
  }

  /** Only once the slices stand still: a change of address costs more than a slice does. */
  #remember() {
    const { item, view, component } = this.editor;
    const start = `#${this.#names.indexOf(item.name)}-${view.plane ?? "own"}-`;
    const change = () => history.replaceState(null, "", `${start}${component}-${view.slice}`);
    clearTimeout(this.#addressing);
    if (location.hash.startsWith(start)) this.#addressing = setTimeout(change, STILL_MS);
    else change();
  }
}

/**
 * Undo and redo, of strokes, tools, decisions and notes alike, in the order in which they were
 * done. Each goes to the case and slice that it changes, so that nothing happens out of sight.
 */
export function wireHistory(editor, cases) {
  const { outbox } = editor;
  let [done, undone] = [[], []];
  let turn = Promise.resolve();

  function show() {
    for (const [id, changes] of [["undo", done], ["redo", undone]]) {
      $(id).disabled = !changes.length;
      $(id).title = changes.length ? `The change to ${changes.at(-1).what}` : "";
    }
  }

  async function revert(from, to, verb) {
    cases.dispatchEvent(new Event("leaving")); // a note that is being typed is the last thing done
    await outbox.flushed();
    const change = from().at(-1);
    if (!change || editor.stroke) return;
    const { body, what, place } = change;
    const isThere = place ? samePlace(editor.place, place) : editor.item.name === body.case;
    if (!isThere) await cases.open(place ?? { case: body.case });
    if (editor.item.name !== body.case || from().at(-1) !== change) return;
    from().pop();
    const more = { isReversal: true, onAdded: (own) => to().push({ ...own, place }) };
    const request = { case: body.case, scan: editor.item.scan, of: body.id };
    if (await editor.whileWorking(() => outbox.add("undo", request, what, more))) {
      notify(`${verb}: the change to ${what}.`);
    }
  }

  outbox.addEventListener("added", ({ detail: change }) => {
    if (change.isReversal) change.onAdded(change);
    else if (!change.isFinal) [done, undone] = [[...done.slice(1 - KEPT_CHANGES), change], []];
    show();
  });
  outbox.addEventListener("refused", ({ detail: { change } }) => {
    const isSaved = ({ body }) => body.id !== change.body.id;
    [done, undone] = [done.filter(isSaved), undone.filter(isSaved)];
    show();
  });
  const inTurn = (...given) => () => (turn = turn.then(reported(() => revert(...given))));
  $("undo").onclick = inTurn(() => done, () => undone, "Undone");
  $("redo").onclick = inTurn(() => undone, () => done, "Redone");
  show();
}
