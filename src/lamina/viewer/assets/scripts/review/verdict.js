// Accept, Flag and the note. A case can be accepted only once its pictures are on the screen.

import { $ } from "lamina/dom.js";

const DECISIONS = ["accepted", "flagged"];
const GLANCE_MS = 400; // Accept opens the next case, and a second press this soon is a slip

export class Verdict {
  #item = null;
  #tooSoon = false;
  #glance = null;

  /** `next` opens the next case. */
  constructor(store, viewer, next) {
    Object.assign(this, { store, viewer, next });
    for (const id of DECISIONS) {
      $(id).onclick = (event) => event.detail > 1 || this.decide(id); // a double click is one
    }
    $("note").oninput = () => store.set(this.#item, { note: $("note").value });
    $("note").onkeydown = ({ key, repeat, isComposing }) => {
      if (key !== "Enter" || repeat || isComposing) return;
      $("note").blur();
      if (store.get(this.#item).decision) next();
    };
    store.addEventListener("change", () => this.#show());
    viewer.addEventListener("loaded", () => {
      if (this.#tooSoon) this.#glance ??= setTimeout(() => this.#wait(false), GLANCE_MS);
      this.#show();
    });
  }

  open(item) {
    this.#item = item;
    this.#wait(false);
  }

  /** Make a decision, or take it back if it was already made. A flag stays, for its note. */
  decide(decision) {
    if ($(decision).disabled) return;
    const item = this.#item;
    const undo = this.store.get(item).decision === decision;
    this.store.set(item, { decision: undo ? "" : decision });
    if (undo) return;
    if (decision === "flagged") return $("note").focus();
    this.next();
    this.#wait(true);
    if (this.#item === item || !this.#item.stack) {
      this.#glance = setTimeout(() => this.#wait(false), GLANCE_MS); // nothing will be loaded
    }
  }

  /** Go on with the note, from `text`. */
  write(text) {
    const { note } = this.store.get(this.#item);
    this.store.set(this.#item, { note: [note, text].filter(Boolean).join(" ") });
    $("note").focus();
  }

  #wait(tooSoon) {
    clearTimeout(this.#glance);
    this.#glance = null;
    this.#tooSoon = tooSoon;
    this.#show();
  }

  #show() {
    if (!this.#item) return;
    const { decision, note } = this.store.get(this.#item);
    const seen = this.viewer.isShowing && !this.#item.scan_missing;
    $("accepted").disabled = this.#tooSoon || !(seen || decision === "accepted");
    $("flagged").disabled = this.#tooSoon;
    for (const id of DECISIONS) $(id).setAttribute("aria-pressed", decision === id);
    $("note").placeholder = decision ? "Note, then Enter for the next case" : "Note";
    if ($("note").value !== note) $("note").value = note;
  }
}
