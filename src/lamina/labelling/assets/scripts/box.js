// The box tool. The server outlines what is inside a box, and each further click refines that
// outline. Each outline is an ordinary stroke, so it is saved at once and can be undone.

import { decode } from "lamina/decode.js";
import { clamp } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { samePlace } from "lamina/label/editor.js";
import { complain, confirmed, notify, reported } from "lamina/label/messages.js";
import { indexAt } from "lamina/label/shapes.js";
import { painter } from "lamina/label/tools.js";

/** Sends "change" when its prompt does. */
export class BoxTool extends EventTarget {
  /** The `place`, `value`, `box` and `clicks` that are being refined, and whether it `isBusy`. */
  prompt = null;
  #weights = { state: "absent" };
  #isPainting = false;

  constructor(editor, palette) {
    super();
    Object.assign(this, { editor, palette });
    let tool = palette.tool;
    palette.addEventListener("change", () => {
      if (palette.tool !== "box" || palette.value !== this.prompt?.value) this.end();
      if (palette.tool === "box" && tool !== "box") reported(() => this.#prepare())();
      tool = palette.tool;
      this.#showState();
    });
    editor.addEventListener("drawn", () => {
      if (this.prompt && !samePlace(editor.place, this.prompt.place)) this.end();
    });
    editor.outbox.addEventListener("added", () => this.#isPainting || this.end());
  }

  /** Follow the state of the weights, as each look at the server gives it. */
  setWeights(weights) {
    const before = this.#weights.state;
    this.#weights = weights;
    if (before === "downloading" && weights.state === "failed") complain(weights.message);
    this.#showState();
  }

  /** Outline what lies between two points. */
  async enclose(a, b) {
    const { editor, palette } = this;
    const { rows, columns } = editor.view.stack;
    const span = (n, size) =>
      [Math.min(a[n], b[n]), Math.max(a[n], b[n])].map((at) => clamp(Math.round(at), 0, size));
    const [[left, right], [top, bottom]] = [span(0, columns), span(1, rows)];
    if (right - left < 2 || bottom - top < 2) return notify("Drag a box around the structure.");
    const [{ place }, { value }, box] = [editor, palette, [top, left, bottom, right]];
    if (this.#weights.state !== "ready") await this.#prepare();
    if (this.#weights.state !== "ready" || !samePlace(place, editor.place)) return;
    this.prompt = { place, value, box, clicks: [], replaced: new Map(), isBusy: false };
    await this.#outline(this.prompt);
  }

  /** Say that `point` is `inside` the structure, or outside it. */
  async refine(point, inside) {
    const { prompt } = this;
    if (!prompt) return notify("Drag a box around the structure first.");
    if (indexAt(this.editor.view.stack, point) === null) return;
    prompt.clicks.push([Math.floor(point[1]), Math.floor(point[0]), inside]);
    if (prompt.isBusy) this.#changed();
    else await this.#outline(prompt);
  }

  /** Stop refining. Returns whether there was a box. */
  end() {
    const { prompt } = this;
    if (!prompt) return false;
    if (prompt.isBusy) notify("The box was dropped before its outline came.");
    this.prompt = null;
    this.#changed();
    return true;
  }

  /** Load the weights, and ask before they are downloaded. */
  async #prepare() {
    this.setWeights(await ask("box_weights"));
    const { state, megabytes, source, message } = this.#weights;
    if (state === "downloading") notify("The box tool's weights are still downloading.");
    if (state !== "absent" && state !== "failed") return;
    const words = [
      `The box tool needs the weights of the Segment Anything model: ${megabytes} MB from ` +
        `${source}. They are downloaded once, and no scan leaves this computer.`,
      "The other tools work without them, and meanwhile.",
      message,
    ];
    if (await confirmed("Download the box tool?", words, "Download")) {
      this.setWeights(await ask("box_weights", { download: true }));
    }
  }

  /** Clicks that come meanwhile are sent together, next. */
  async #outline(prompt) {
    const asked = { ...prompt.place, component: this.editor.component, box: prompt.box };
    prompt.isBusy = true;
    this.#changed();
    try {
      for (let sent = -1; sent < prompt.clicks.length && this.prompt === prompt; ) {
        sent = prompt.clicks.length;
        const answer = await ask("box", { ...asked, clicks: prompt.clicks });
        const outline = await decode(answer.outline);
        if (this.prompt === prompt && this.editor.isFree) this.#paint(prompt, outline);
      }
    } finally {
      prompt.isBusy = false;
      this.#changed();
    }
  }

  /** The outline takes the place of the last one, and of what the structure had inside the box. */
  #paint({ value, box: [top, left, bottom, right], replaced }, outline) {
    const { editor } = this;
    const { stack, drawn, data } = editor.begin();
    for (const [n, earlier] of replaced) drawn[n] = earlier;
    const [base, shown, paint] = [drawn.slice(), editor.shown(data), painter(editor, value)];
    outline.forEach((inside, n) => {
      const [row, column] = [Math.floor(n / stack.columns), n % stack.columns];
      const isInBox = row >= top && row < bottom && column >= left && column < right;
      if (inside) paint(n);
      else if (isInBox && shown[n] === value) drawn[n] = editor.background[0];
      if (drawn[n] !== base[n]) replaced.set(n, base[n]);
    });
    if (!outline.includes(1)) notify("Nothing was found in the box. Click on the structure.");
    this.#isPainting = true;
    editor.commit();
    this.#isPainting = false;
  }

  #changed() {
    this.#showState();
    this.dispatchEvent(new Event("change"));
  }

  #showState() {
    const { palette, prompt } = this;
    if (palette.tool !== "box") return;
    const { state, megabytes } = this.#weights;
    if (state === "downloading") palette.hint(`Downloading ${megabytes} MB. The other tools work.`);
    else if (prompt?.isBusy) palette.hint("Outlining…");
    else if (prompt) palette.hint("Click what is missing, right-click what is extra, or go on.");
    else palette.hint();
  }
}
