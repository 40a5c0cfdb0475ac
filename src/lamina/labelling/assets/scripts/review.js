// Judging the open case: its findings and numbers, its frames and series, the decision and the
// note, and its earlier versions.

import { $, count, html, refill, showMessages } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { answered, confirmed, notify, reported } from "lamina/label/messages.js";
import { isAllShown } from "lamina/label/slices.js";
import { Numbers, showFindings, ThicknessPanel } from "lamina/panels.js";
import { badges } from "lamina/queue.js";

const DECISIONS = ["accepted", "flagged", "excluded"];
const GLANCE_MS = 400; // Accept opens the next case, and a second press this soon is a slip
const TYPING_MS = 1500;
const NOT_IN_TABLE = {
  withheld: "The table withholds these until you accept or correct the case.",
  flagged: "The table leaves these out while the case is flagged.",
  excluded: "The table leaves these out, since the case is excluded.",
};
const PHASES = { ed: "End-diastole", es: "End-systole" };

/** The numbers beside the image, which follow each saved change, and the choices behind them. */
export class Measurements {
  #wanted = false;
  #asking = false;

  constructor(editor, cases) {
    const open = reported((name) => cases.open({ case: name }));
    Object.assign(this, { editor, cases, numbers: new Numbers(editor, open) });
    this.thickness = new ThicknessPanel(editor);
    cases.addEventListener("change", () => this.#markHeld());
    editor.addEventListener("opened", () => {
      this.#show({});
      this.thickness.show(null);
      this.#showSeries();
      this.update();
    });
    editor.addEventListener("drawn", () => this.#markPhases());
    editor.outbox.addEventListener("added", ({ detail: { action } }) => {
      if (action !== "note" && action !== "decide") $("numbers").ariaBusy = "true";
    });
    for (const type of ["saved", "refused"]) {
      editor.outbox.addEventListener(type, () => this.update());
    }
  }

  /** One request at a time, and one more if the mask changed meanwhile. */
  update = reported(async () => {
    const { editor } = this;
    this.#wanted = true;
    if (this.#asking) return;
    this.#asking = true;
    try {
      while (this.#wanted && editor.view) {
        const { item } = editor;
        this.#wanted = false;
        const answer = await ask("numbers", { case: item.name }).catch((error) => {
          const note = error.message;
          return { panel: { tables: [{ title: "Not measured", columns: [], rows: [], note }] } };
        });
        if (editor.item !== item) continue;
        this.#show(answer);
        if (!editor.layers.length || this.#wanted) continue;
        this.thickness.show(ask("maps", { case: item.name }));
      }
    } finally {
      this.#asking = false;
      $("numbers").ariaBusy = editor.outbox.pending.length > 0;
    }
  });

  #show({ panel, frames, findings }) {
    const { editor } = this;
    const known = Object.keys(PHASES).filter((phase) => frames?.[phase] != null);
    const flags = known.map((phase) => ({ name: phase.toUpperCase(), frame: frames[phase] + 1 }));
    const listed = this.cases.current;
    this.numbers.show(panel ?? {}, flags);
    showFindings(findings ?? listed.findings, listed.reasons);
    const row = ([phase, name]) => {
      const frame = frames?.[phase];
      const go = () => {
        editor.tell("pause");
        editor.goTo(editor.view.slice, frame);
      };
      const link = html("button", { class: "link", onclick: go }, `frame ${frame + 1}`);
      const onclick = reported(() => this.#choosePhase(phase, frames));
      const choose = html("button", { id: `choose-${phase}`, onclick, "data-frame": frame });
      return html("p", {}, html("span", {}, `${name}: `, frame == null ? "none" : link), choose);
    };
    const isCine = panel && editor.view?.stack.is_cine;
    refill($("phases"), isCine && Object.entries(PHASES).map(row)).hidden = !isCine;
    this.#markPhases();
    this.#markHeld();
  }

  #markHeld() {
    const words = $("tables").firstChild && NOT_IN_TABLE[this.cases.current.status];
    showMessages($("held"), [words]);
  }

  #markPhases() {
    const { component, isPlaying } = this.editor;
    for (const button of $("phases").querySelectorAll("[data-frame]")) {
      button.textContent = `Use frame ${component + 1}`;
      button.disabled = isPlaying || button.dataset.frame === String(component);
    }
  }

  async #choosePhase(phase, frames) {
    const { editor } = this;
    const both = { ed: frames?.ed, es: frames?.es, [phase]: editor.component };
    if (both.ed === both.es) return notify("End-diastole and end-systole need different frames.");
    await editor.apply("choose", both, "the frames");
  }

  #showSeries() {
    const { editor, cases } = this;
    const { series = [], name } = editor.item;
    const button = ({ id, name: title, chosen }) => {
      const onclick = reported(async () => {
        const words = [`${name} will be segmented again, from ${title}. That takes a moment.`];
        if (chosen || !(await confirmed("Use this series?", words, "Use it"))) return;
        notify(`Segmenting ${title}…`);
        const final = { isFinal: true };
        const answer = await editor.apply("choose", { series: id }, "the series", final);
        if (answer && editor.item.name === name) await cases.open({ case: answer.open }, true);
      });
      return html("button", { onclick, "aria-pressed": chosen }, title);
    };
    refill($("series-list"), series.map(button));
    $("series").hidden = series.length < 2;
  }
}

/** The note. It is saved once the typing pauses, and always to the case that it was typed on. */
class Note {
  #draft = null;
  #timer = 0;
  /** The note as this tab last had it, by which the server sees another tab's change. */
  #was = "";
  #shown = null;

  constructor(editor, cases) {
    Object.assign(this, { editor, cases });
    $("note").oninput = () => {
      const { name, scan } = editor.item;
      this.#draft = { case: name, scan, note: $("note").value.replace(/\p{Cc}/gu, " ") };
      editor.outbox.setTyping(true);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.save(), TYPING_MS);
    };
    $("note").onblur = () => this.save();
    for (const type of ["pagehide", "beforeunload"]) addEventListener(type, () => this.save());
    cases.addEventListener("leaving", () => this.save());
    cases.addEventListener("change", () => this.#show());
    editor.outbox.addEventListener("change", () => this.#show());
  }

  save() {
    const [draft, { outbox }] = [this.#draft, this.editor];
    if (!draft) return;
    const was = this.#was;
    [this.#draft, this.#was] = [null, draft.note];
    if (draft.note !== was) outbox.add("note", { ...draft, was }, `the note of ${draft.case}`);
    outbox.setTyping(false);
  }

  #show() {
    const { current } = this.cases;
    if (!current) return;
    if (current.name !== this.#shown) this.save();
    else if (this.#draft) return;
    const isOwn = ({ action, body }) => action === "note" && body.case === current.name;
    const note = this.editor.outbox.pending.findLast(isOwn)?.body.note ?? current.note;
    [this.#shown, this.#was] = [current.name, note];
    if ($("note").value !== note) $("note").value = note;
  }
}

/** Accept, flag and exclude. A case is accepted only as it is shown. */
export class Decision {
  #shownSince = Infinity;
  #hasAdvanced = false;
  #isDeciding = false;

  constructor(editor, cases, slices, pen) {
    Object.assign(this, { editor, cases, slices, pen, note: new Note(editor, cases) });
    for (const decision of DECISIONS) {
      $(decision).onclick = reported(({ detail }) => detail > 1 || this.#press(decision));
    }
    $("show-versions").onclick = reported(() => this.#showVersions());
    editor.addEventListener("opened", () => (this.#shownSince = Infinity));
    editor.addEventListener("loaded", () => {
      this.#shownSince = Math.min(this.#shownSince, performance.now());
    });
    cases.addEventListener("change", () => {
      const { current } = cases;
      for (const id of DECISIONS) $(id).ariaPressed = current.decision === id;
      const hasNoMask = !editor.view || current.status === "failed";
      $("accepted").disabled = hasNoMask && current.decision !== "accepted";
      $("show-versions").hidden = !editor.view;
      refill($("case-status"), badges(current));
      $("case-status").title = current.reader ? `By ${current.reader}` : "";
    });
  }

  /** Make a decision, or take it back if it is the one that stands. */
  async #press(decision) {
    const { cases } = this;
    if (this.#isDeciding || !cases.current) return;
    this.#isDeciding = true;
    try {
      this.note.save();
      if (cases.current.decision === decision) await this.#send({ decision: "" });
      else if (decision === "accepted") await this.#accept();
      else if (decision === "excluded") await this.#exclude();
      else {
        $("note").focus();
        await this.#send({ decision });
      }
    } finally {
      this.#isDeciding = false;
    }
  }

  #send(body) {
    const { name, scan } = this.editor.item;
    const whole = { case: name, scan, ...body };
    return this.editor.outbox.add("decide", whole, `the decision on ${name}`);
  }

  async #accept() {
    const { editor, slices, pen } = this;
    const { item } = editor;
    if (!editor.view?.data || editor.view.failed) return;
    if (this.#hasAdvanced && performance.now() - this.#shownSince < GLANCE_MS) return;
    if (pen.close()) return notify("The polygon is now closed. Look, and then accept again.");
    if (pen.isBusy) return notify("An outline is on its way. Look, and then accept again.");
    if (slices.hasFill) return notify("Keep or discard the fill first.");
    if (!isAllShown(editor, "accept")) return;
    await editor.outbox.flushed();
    if (editor.item !== item) return;
    const body = { decision: "accepted", stamp: editor.stamp };
    if (editor.isReview) {
      if ((await this.#send(body)) && editor.item === item) await this.#advance();
      return;
    }
    const rest = await this.#restOfDrawing();
    if (!rest || editor.item !== item) return;
    await editor.whileWorking(() => this.#send({ ...body, proposals: rest === "proposals" }));
  }

  /**
   * While drawing, Accept finishes every slice. Resolves to what the undrawn voxels become,
   * "proposals" or "background", or to null. It asks unless they are all in sight.
   */
  async #restOfDrawing() {
    const { editor } = this;
    const { data, stack } = editor.view;
    const { finished } = await ask("status", { place: data.place });
    const left = stack.slices - finished.length;
    const isProposed = Boolean(editor.proposalOf(data));
    const isHidden = data.proposal && !isProposed;
    const hasLabels = editor.shown(data).some((value) => editor.labels.has(value));
    const isAllSeen = stack.slices === 1 && hasLabels && !isHidden;
    if (!stack.is_cine && (!left || isAllSeen)) return isProposed ? "proposals" : "background";
    const where = count(left, "unfinished slice") + (stack.is_cine ? " and the other frames" : "");
    const title = `Accept all of ${editor.item.name}?`;
    const start = `In ${where}, whatever you did not draw`;
    if (!isProposed) {
      const off = isHidden && "The model's proposals are switched off, so none of them is kept.";
      const words = [`${start} will count as background.`, off];
      return (await confirmed(title, words, "Accept")) ? "background" : null;
    }
    const words = [`${start} takes the model's proposal, even on slices that you have not seen.`];
    const isBegun = this.cases.current.has_mask;
    if (isBegun) words.push("With only your drawing, it counts as background instead.");
    const answer = await confirmed(title, words, "With proposals", isBegun && "Only my drawing");
    return { yes: "proposals", other: "background" }[answer] ?? null;
  }

  async #exclude() {
    const { editor } = this;
    const { item } = editor;
    $("excluded-name").textContent = item.name;
    $("exclusion-reason").value = $("note").value;
    if (!(await answered($("exclusion"))) || editor.item !== item) return;
    const answer = await this.#send({ decision: "excluded", note: $("exclusion-reason").value });
    if (answer && editor.isReview && editor.item === item) await this.#advance();
  }

  /** Open the next listed case that has no decision. */
  async #advance() {
    const { cases } = this;
    const { name, status } = cases.current;
    const next = cases.undecided;
    const words = next ? "Ctrl+Z undoes that." : "No listed case is left to decide.";
    notify(`${name}: ${status}. ${words}`);
    this.#hasAdvanced = true;
    if (next) await cases.open({ case: next });
  }

  async #showVersions() {
    const { editor } = this;
    await editor.outbox.flushed();
    const row = ({ number: version, replaced, finished_slices: finished, title }) => {
      const onclick = reported(() => editor.apply("restore", { version }, "the whole mask"));
      const until = replaced && `until ${new Date(1000 * replaced).toLocaleString()}`;
      const work = !editor.isReview && `${count(finished, "slice")} finished`;
      const words = [title, until, work].filter(Boolean).join(" · ");
      return html("li", {}, words, html("button", { onclick }, "Restore"));
    };
    const rows = (await ask("versions", { case: editor.item.name })).versions.map(row);
    refill($("versions"), rows.length ? rows : html("li", {}, "There is none yet."));
    $("history").showModal();
  }
}
