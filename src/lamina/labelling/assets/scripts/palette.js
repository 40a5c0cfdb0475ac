// The chosen structure, tool and brush size. It sends "change".

import { $, html, swatch } from "lamina/dom.js";
import { TOOLS } from "lamina/label/tools.js";

const BACKGROUND = { name: "background", colour: [90, 98, 120] };

export class Palette extends EventTarget {
  constructor(editor) {
    super();
    const layered = editor.layerValues.length > 0;
    const name = layered ? "floor, outside" : BACKGROUND.name;
    this.structures = [...editor.labels.values()];
    this.background = { ...BACKGROUND, name, value: editor.background[0] };
    this.tools = Object.keys(TOOLS).filter((tool) => layered || tool !== "boundary");
    this.#build();
    this.choose({ value: this.structures[0]?.value, tool: layered ? "boundary" : "polygon" });
    $("size").oninput = () => this.choose({});
    editor.addEventListener("edited", () => this.#followTracing(editor));
  }

  choose(change) {
    Object.assign(this, change);
    const mark = (box, chosen) => {
      for (const button of box.children) button.ariaPressed = button.value === String(chosen);
    };
    mark($("palette"), this.value);
    mark($("tools"), this.tool);
    $("hint").textContent = $("hint").title = TOOLS[this.tool].hint;
    $("size-text").value = $("size").value;
    this.dispatchEvent(new Event("change"));
  }

  /** By the lower-case name of their key. */
  get shortcuts() {
    const resize = (by) => () => {
      const size = $("size").valueAsNumber;
      $("size").value = size + by * Math.ceil(size / 6);
      this.choose({});
    };
    const numbered = [this.background, ...this.structures.slice(0, 9)];
    return Object.fromEntries([
      ...this.tools.map((tool) => [TOOLS[tool].key, () => this.choose({ tool })]),
      ...numbered.map(({ value }, digit) => [digit, () => this.choose({ value })]),
      ["[", resize(-1)],
      ["]", resize(1)],
    ]);
  }

  #build() {
    const chip = (label, digit) => {
      const onclick = () => this.choose({ value: label.value });
      const key = digit < 10 && html("kbd", {}, digit);
      return html("button", { value: label.value, onclick }, swatch(label), label.name, key);
    };
    const chips = this.structures.map((label, n) => chip(label, n + 1));
    $("palette").append(...chips, chip(this.background, 0));
    for (const tool of this.tools) {
      const title = `${TOOLS[tool].hint} (${TOOLS[tool].key.toUpperCase()})`;
      const onclick = () => this.choose({ tool });
      const name = tool[0].toUpperCase() + tool.slice(1);
      $("tools").append(html("button", { value: tool, title, onclick }, name));
    }
  }

  /** Once a layer's top is traced across an empty B-scan, the next is due. */
  #followTracing(editor) {
    const { layerValues: layers, view } = editor;
    if (this.tool !== "boundary" || (view.plane.proposal && $("proposals").checked)) return;
    if (editor.isFinished) return this.choose({ value: layers[0] });
    const columns = new Set();
    view.plane.prediction.forEach((value, n) => {
      if (value === this.value) columns.add(n % view.stack.columns);
    });
    if (layers.includes(this.value) && columns.size > 0.9 * view.stack.columns) {
      this.choose({ value: layers[layers.indexOf(this.value) + 1] ?? this.background.value });
    }
  }
}
