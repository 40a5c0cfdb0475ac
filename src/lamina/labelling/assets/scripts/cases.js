// The list of cases, and opening one at a slice. The address names the slice, for a reload.

import { $, html } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";
import { reported } from "lamina/label/messages.js";
import { count } from "lamina/numbers.js";
import { fold } from "lamina/review/search.js";

const STILL_MS = 400;

function summary({ finished_slices: finished, has_mask: hasMask, held_out: heldOut, note }) {
  const work = finished ? `${count(finished, "slice")} finished` : hasMask && "drawn on";
  return [work, heldOut && "held out", note].filter(Boolean).join(" · ");
}

/** Sends "change" when the open case, or what is known of it, changes. */
export class Cases extends EventTarget {
  number = null;
  #turn = 0;
  #addressing = 0;

  constructor(cases, editor) {
    super();
    Object.assign(this, { editor, cases: [] });
    const item = (_, number) => {
      const onclick = reported(() => this.open({ case: number }));
      const parts = [html("span", { class: "name" }), html("span"), html("small")];
      return html("li", {}, html("button", { onclick }, parts));
    };
    this.nodes = cases.map(item);
    cases.forEach((listed, number) => this.update(number, listed));
    $("list").append(...this.nodes);
    $("search").oninput = () => this.#filter();
    editor.addEventListener("loaded", () => this.#remember());
  }

  get current() {
    return this.cases[this.number];
  }

  update(number, listed) {
    if (JSON.stringify(listed) === JSON.stringify(this.cases[number])) return;
    this.cases[number] = listed;
    const node = this.nodes[number];
    node.dataset.decision = listed.decision || (listed.has_mask ? "begun" : "");
    Object.assign(node.querySelector(".name"), { textContent: listed.name, title: listed.name });
    node.querySelector("small").textContent = summary(listed);
    if (number === this.number) this.dispatchEvent(new Event("change"));
  }

  /** Resolves when the slice is on the screen. `reason` says why Lamina picked it. */
  async open({ case: number, plane = null, slice, component = 0 }, reason = "") {
    const { editor } = this;
    const turn = ++this.#turn;
    if (number === this.number && editor.view?.item.plane === plane) {
      if (slice !== undefined) await editor.goTo(slice, component);
    } else {
      // Unsaved strokes could not be shown in another plane.
      const { pending } = editor.outbox;
      if (pending.some(({ body }) => body.case === number)) await editor.outbox.flushed();
      const item = await this.#item(number, plane);
      if (turn !== this.#turn) return;
      if (item.stack) item.stack.first_slice = slice ?? item.stack.first_slice;
      this.#mark(number, item);
      await editor.open(item, component);
    }
    $("reason").textContent = reason;
  }

  step(by) {
    let number = this.number + by;
    while (this.nodes[number]?.hidden) number += by;
    return this.nodes[number] && this.open({ case: number });
  }

  /** The slice that the address names, if it does. */
  get addressed() {
    const [, number, plane, component, slice] =
      location.hash.match(/^#(\d+)-(own|axial|coronal|sagittal)-(\d+)-(\d+)$/) ?? [];
    if (!this.cases[number]) return null;
    const own = plane === "own" ? null : plane;
    return { case: Number(number), plane: own, component: Number(component), slice: Number(slice) };
  }

  async #item(id, plane) {
    const item = { id, name: this.cases[id].name, problems: [], mask_title: "Drawing", planes: [] };
    try {
      return { ...item, ...(await ask("open", { case: id, plane })) };
    } catch (error) {
      if (error.status !== 400) throw error;
      return { ...item, failure: error.message };
    }
  }

  #mark(number, { name, planes, plane: shown }) {
    this.nodes[this.number]?.removeAttribute("aria-current");
    this.number = number;
    this.nodes[number].ariaCurrent = "true";
    this.nodes[number].scrollIntoView({ block: "nearest" });
    $("name").textContent = name;
    const button = ({ plane, name }) => {
      const onclick = reported(() => this.open({ case: number, plane }));
      return html("button", { onclick, "aria-pressed": plane === shown }, name);
    };
    $("planes").replaceChildren(...(planes.length > 1 ? planes.map(button) : []));
    this.dispatchEvent(new Event("change"));
  }

  /** Only once the slices stand still: a change of address costs more than a slice does. */
  #remember() {
    const { item, slice, component } = this.editor.view;
    const start = `#${item.id}-${item.plane ?? "own"}-`;
    const change = () => history.replaceState(null, "", `${start}${component}-${slice}`);
    clearTimeout(this.#addressing);
    if (location.hash.startsWith(start)) this.#addressing = setTimeout(change, STILL_MS);
    else change();
  }

  #filter() {
    const words = fold($("search").value).split(/\s+/);
    this.cases.forEach(({ name, patient, note, decision }, number) => {
      const text = fold([name, patient, note, decision].join("\n"));
      this.nodes[number].hidden = !words.every((word) => text.includes(word));
    });
  }
}
