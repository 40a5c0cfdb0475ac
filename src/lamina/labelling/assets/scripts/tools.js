// The tools that act where the pointer is, and the palette of tools and structures.

import { modeButton } from "lamina/controls.js";
import { $, brief, capital, clamp, html, svg } from "lamina/dom.js";
import { notify } from "lamina/label/messages.js";
import { depthsOf, enclosed, indexAt, indicesOf, moveBoundary } from "lamina/label/shapes.js";
import { polygon, ranksOf, spread, sweep } from "lamina/label/shapes.js";
import { raster, setPixel } from "lamina/picture.js";

/** The test of the intensity limit on a slice, or null if that is off. */
function intensityLimit({ image }) {
  if (!$("limit").checked || $("limit").closest("[hidden]")) return null;
  const [low, high] = [$("limit-low").valueAsNumber, $("limit-high").valueAsNumber];
  return (n) => !(image[n] < low || image[n] > high); // an empty box sets no bound
}

/** Sets a voxel of the stroke to `value`, as far as the limit and the other structures allow. */
export function painter(editor, value) {
  const { drawn, data } = editor.stroke;
  const kept = $("protect").checked && editor.labels.has(value) && editor.shown(data);
  const isInRange = intensityLimit(data) ?? (() => true);
  return (n) => {
    const isKept = kept && editor.labels.has(kept[n]) && kept[n] !== value;
    if (!isKept && isInRange(n)) drawn[n] = value;
  };
}

const brush = (valueOf) => (editor, palette, first) => {
  const { stack, view } = editor.begin();
  const paint = painter(editor, valueOf(editor, palette));
  let last = first;
  const move = (point) => {
    sweep(stack, last, point, palette.size, view.place.down / view.place.across, paint);
    last = point;
  };
  move(first);
  return move;
};

export function fillPolygon(editor, palette, corners) {
  polygon(editor.begin().stack, corners, painter(editor, palette.value));
  editor.commit();
}

/** Inside an outline that was drawn, all of it; elsewhere, the region that is shown. */
function fill(editor, { value }, point) {
  const { stack, drawn, data } = editor.begin();
  const start = indexAt(stack, point);
  if (start === null) return;
  const [shown, limit] = [editor.shown(data), intensityLimit(data)];
  const like = (values) => (n) => values[n] === values[start] && (!limit || limit(n));
  const own = spread(stack, [start], like(drawn));
  const region = own.reachesEdge ? spread(stack, [start], like(shown)) : own;
  const isRelabelling = editor.labels.has(shown[start]) || !editor.labels.has(value);
  let { voxels } = region;
  if (region.reachesEdge && !isRelabelling) {
    const isCutOffByEdge = voxels.length < drawn.length / 2;
    voxels = enclosed(stack, start, like(shown)) ?? (isCutOffByEdge ? voxels : []);
  }
  if (!voxels.length) notify("Nothing was filled: there is no closed outline around this point.");
  voxels.forEach(painter(editor, value));
}

/** A piece of the model's proposal is overruled on this slice. Layers around it close the hole. */
function removeProposedPiece(editor, start) {
  const { stack, drawn, data } = editor.begin();
  const shown = editor.shown(data);
  const piece = spread(stack, [start], (n) => shown[n] === shown[start], { diagonal: true });
  const isInside = (n) => piece.steps[n] >= 0;
  const grown = spread(stack, piece.voxels, () => true, { limit: 1 });
  const rim = grown.voxels.filter((n) => !isInside(n));
  const around = new Set(rim.map((n) => shown[n]));
  if (editor.layers.length || (around.size === 1 && !piece.reachesEdge)) {
    spread(stack, rim, (n, from) => {
      if (isInside(n)) drawn[n] = shown[n] = shown[from];
      return isInside(n);
    });
  } else for (const n of piece.voxels) drawn[n] = editor.background[0];
}

function piece(editor, _, point) {
  const { stack, data } = editor.view;
  const start = indexAt(stack, point);
  const label = editor.labels.get(editor.shown(data)[start]);
  if (!label) return notify("Click on a structure.");
  const keep = chosen("piece-action") === "keep";
  if (data.prediction[start] !== label.value) {
    if (!keep) return removeProposedPiece(editor, start);
    return notify("This piece is only proposed. Finish the slice, or keep the fill, first.");
  }
  const [column, row] = point.map(Math.floor);
  const body = { ...data.place, row, column, keep, within_slice: chosen("extent") === "slice" };
  editor.apply("piece", body, `a piece of ${label.name}`).then((answer) => {
    if (answer) notify(`Removed ${answer.changed.toLocaleString("en")} voxels of ${label.name}.`);
  });
}

/** The nearest boundary, or, where the layers are not all there yet, the top of the chosen one. */
function boundaryAt({ layers }, { value }, ranks, row) {
  const distances = depthsOf(ranks, layers.length)?.map((depth) => Math.abs(depth - row));
  if (!distances) return layers.indexOf(value) + 1 || layers.length + 1;
  const nearest = Math.min(...distances);
  const own = layers.indexOf(value);
  return 1 + (distances[own] === nearest ? own : distances.indexOf(nearest));
}

function dragBoundary(editor, palette, first) {
  const { stack, drawn, start, data } = editor.begin();
  const { layers, background } = editor;
  const values = [background[0], ...layers, background.at(-1)];
  const shown = editor.shown(data, editor.undrawn);
  const columnOf = ([x]) => clamp(Math.floor(x), 0, stack.columns - 1);
  const k = boundaryAt(editor, palette, ranksOf(editor, stack, shown, columnOf(first)), first[1]);
  let last = first;
  return (point) => {
    const [from, to] = [columnOf(last), columnOf(point)];
    for (let column = Math.min(from, to); column <= Math.max(from, to); column++) {
      const share = from === to ? 1 : (column - from) / (to - from);
      const depth = clamp(Math.round(last[1] + (point[1] - last[1]) * share), 0, stack.rows);
      for (let n = column; n < drawn.length; n += stack.columns) drawn[n] = start[n];
      moveBoundary(ranksOf(editor, stack, shown, column), layers.length, k, depth, (row, rank) => {
        const n = row * stack.columns + column;
        const staysBackground = background.includes(start[n]) && background.includes(values[rank]);
        if (!staysBackground) drawn[n] = values[rank];
      });
    }
    last = point;
  };
}

/**
 * `start(editor, palette, point)` acts on a press, and returns the function that takes the further
 * points of a drag, if it has a use for them. The box and polygon are in pen.js, and the tools that
 * work by their buttons in slices.js. `icon` is a path in a square of 20.
 */
export const TOOLS = {
  box: {
    key: "x",
    icon: "M3 7V3h4M13 3h4v4M17 13v4h-4M7 17H3v-4M6.5 10a3.5 4 0 1 0 7 0a3.5 4 0 1 0-7 0",
    hint: "Drag a box around a structure, and its outline appears.",
  },
  polygon: {
    key: "p",
    icon: "M4 5l8-2 5 6-3 8-10-3z",
    hint: "Drag around a structure, or click its corners.",
  },
  brush: {
    key: "b",
    icon: "M17 3l-8 8M8 11c-4 0-2 5-5 6 5 1 8-2 6-5z",
    hint: "Drag to paint. The right button erases.",
    start: brush((_, { value }) => value),
    round: true,
  },
  eraser: {
    key: "e",
    icon: "M3 13l9-9 5 5-8 8H7zM7 9l5 5M9 17h8",
    hint: "Drag to mark background.",
    start: brush(({ background }) => background[0]),
    round: true,
  },
  boundary: {
    key: "y",
    icon: "M2 6c5-4 6 3 16-1M2 11c5-4 6 3 16-1M2 16c5-4 6 3 16-1",
    hint: "Drag a boundary to its true course. On an empty B-scan, trace each top, then the floor.",
    start: dragBoundary,
  },
  fill: {
    key: "g",
    icon: "M10 3c3 4 5 6 5 9a5 5 0 0 1-10 0c0-3 2-5 5-9z",
    hint: "Click inside an outline, or on a region to relabel it.",
    start: fill,
  },
  piece: {
    key: "i",
    icon: "M2 12a5 5 0 1 0 10 0a5 5 0 1 0-10 0M13 3l5 5M18 3l-5 5",
    hint: "Click a connected piece.",
    start: piece,
  },
  between: {
    key: "w",
    icon: "M3 4h14M3 16h14M5 10h2M9 10h2M13 10h2",
    hint: "Needs a structure on two or more slices.",
  },
  smooth: { key: "s", icon: "M2 14C7 0 11 20 18 6", hint: "Evens out the chosen structure." },
  copy: {
    key: "c",
    icon: "M7 7h10v10H7zM13 7V3H3v10h4",
    hint: "Adds the structures that this slice lacks.",
  },
  undraw: {
    key: "u",
    icon: "M7 4L3 8l4 4M3 8h9a4 4 0 0 1 0 8H8",
    hint: "Drag to take back what you drew, and leave it to the model.",
    start: brush(({ undrawn }) => undrawn),
    round: true,
  },
  pan: {
    key: "h",
    icon: "M10 2v16M2 10h16M8 4l2-2 2 2M8 16l2 2 2-2M4 8l-2 2 2 2M16 8l2 2-2 2",
    hint: "Drag to move the picture. Click to set the crosshair.",
  },
};

/** The value of the pressed button in a group of choices. */
export const chosen = (id) => $(id).querySelector("[aria-pressed=true]").value;

function press(group, value) {
  for (const button of group.querySelectorAll("button[value]")) {
    button.ariaPressed = button.value === String(value);
  }
}

/** The chosen structure (`value`), `tool` and the tool's options. It sends "change". */
export class Palette extends EventTarget {
  constructor(editor) {
    super();
    const layered = editor.layers.length > 0;
    const name = layered && !editor.isReview ? "floor, outside" : "background";
    this.editor = editor;
    this.structures = [...editor.labels.values()];
    this.background = { name, colour: [90, 98, 120], value: editor.background[0] };
    const absent = { boundary: !layered, undraw: editor.isReview };
    this.tools = Object.keys(TOOLS).filter((tool) => !absent[tool]);
    this.#build();
    this.#wireLimit();
    // A review opens with a tool that changes nothing, since a stray click would be a correction.
    const tool = editor.isReview ? "pan" : layered ? "boundary" : "polygon";
    this.choose({ value: this.structures[0]?.value, tool });
    editor.addEventListener("edited", () => this.#followTracing());
  }

  get size() {
    return $("size").valueAsNumber;
  }

  /** By the lower-case name of their key. */
  get shortcuts() {
    const resize = (by) => () => {
      $("size").value = this.size + by * Math.ceil(this.size / 6);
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

  choose(change) {
    const { editor } = this;
    Object.assign(this, change);
    press($("palette"), this.value);
    press($("tools"), this.tool);
    this.hint();
    $("size-text").value = this.size;
    $("panes").dataset.tool = this.tool;
    for (const option of $("options").querySelectorAll("[data-tools]")) {
      option.hidden = !option.dataset.tools.split(" ").includes(this.tool);
    }
    if (editor.modes.get(change.value) === "off") editor.modes.set(change.value, "outline");
    editor.tell("modes");
    this.dispatchEvent(new Event("change"));
  }

  hint(words = TOOLS[this.tool].hint) {
    $("hint").textContent = $("hint").title = words;
  }

  /** Limit painting to values like those under the brush at `point`. */
  sampleLimit(point) {
    const { stack, data, place } = this.editor.view;
    const values = [];
    const size = Math.max(this.size, 5);
    sweep(stack, point, point, size, place.down / place.across, (n) => values.push(data.image[n]));
    if (values.length) this.#limitTo(values);
  }

  #limitTo(values) {
    const mean = values.reduce((sum, value) => sum + value) / values.length;
    const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length;
    const reach = Math.max(3 * Math.sqrt(variance), this.editor.window.width / 20);
    [$("limit-low").value, $("limit-high").value] = [mean - reach, mean + reach].map(brief);
    $("limit").checked = true;
    this.editor.render();
  }

  #wireLimit() {
    const { editor } = this;
    editor.highlight = ({ stack, data }) => {
      const isInRange = intensityLimit(data);
      const tint = (pixels, at, n) => isInRange(n) && setPixel(pixels, at, 0, 220, 190, 45);
      return isInRange && raster(stack, tint);
    };
    $("limit").onchange = () => {
      const data = editor.view?.data;
      if (data && !$("limit-low").value && !$("limit-high").value) {
        const own = indicesOf(editor.shown(data), (value) => value === this.value);
        if (own.length) this.#limitTo(own.map((n) => data.image[n]));
        else notify("Type a range, or Alt+click on the tissue to take one from it.");
      }
      editor.render();
    };
    $("limit-low").oninput = $("limit-high").oninput = () => {
      $("limit").checked = true;
      editor.render();
    };
  }

  #build() {
    const chip = (label, digit) => {
      const onclick = () => this.choose({ value: label.value });
      const key = digit < 10 && html("kbd", {}, digit);
      const name = html("button", { value: label.value, onclick }, label.name, key);
      const mode = label !== this.background && modeButton(this.editor, label);
      return html("span", { class: "chip" }, mode, name);
    };
    const chips = this.structures.map((label, n) => chip(label, n + 1));
    $("palette").append(...chips, chip(this.background, 0));
    for (const tool of this.tools) {
      const { key, hint, icon } = TOOLS[tool];
      const attributes = { value: tool, title: `${hint} (${key.toUpperCase()})` };
      const picture = svg("svg", { viewBox: "0 0 20 20" }, svg("path", { d: icon }));
      const onclick = () => this.choose({ tool });
      $("tools").append(html("button", { ...attributes, onclick }, picture, capital(tool)));
    }
    for (const group of $("options").querySelectorAll(".choices[id]")) {
      group.onclick = ({ target }) => target.value && press(group, target.value);
    }
    $("size").oninput = () => this.choose({});
  }

  /** Once a layer's top is traced across an empty B-scan, the next is due. */
  #followTracing() {
    const { editor } = this;
    const { layers, view } = editor;
    if (this.tool !== "boundary" || editor.isReview || editor.proposalOf(view.data)) return;
    if (editor.isFinished()) return this.choose({ value: layers[0] });
    const own = indicesOf(view.data.prediction, (value) => value === this.value);
    const columns = new Set(own.map((n) => n % view.stack.columns));
    if (layers.includes(this.value) && columns.size > 0.9 * view.stack.columns) {
      this.choose({ value: layers[layers.indexOf(this.value) + 1] ?? this.background.value });
    }
  }
}
