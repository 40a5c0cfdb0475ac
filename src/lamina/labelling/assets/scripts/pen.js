// Mouse and pen on the slice. What the chosen tool does not take goes on to the viewer: the middle
// button, Shift and a finger, so that a resting hand draws nothing.

import { $, css, html } from "lamina/dom.js";
import { fillPolygon, TOOLS } from "lamina/label/tools.js";
import { voxelAt } from "lamina/viewer/placement.js";

const [LEFT, RIGHT, PEN_ERASER] = [0, 2, 5];
const NEAR_PIXELS = 7;
const LASSO_CORNERS = 6; // fewer, in one press, are a click that slipped

export class Pen {
  /** The polygon under way, and the plane that it is on. */
  #corners = [];
  #plane = null;
  #move = null;
  #point = null;
  #pressed = null;
  #frame = 0;

  constructor(editor, palette) {
    Object.assign(this, { editor, palette, canvas: html("canvas", { id: "cursor" }) });
    const pane = $("prediction");
    pane.append(this.canvas);
    pane.addEventListener("pointerdown", (event) => this.#down(event), true);
    pane.addEventListener("pointermove", (event) => this.#over(event));
    pane.addEventListener("pointerup", (event) => this.#up(event));
    pane.addEventListener("lostpointercapture", (event) => this.#up(event));
    pane.addEventListener("pointerleave", () => this.#show((this.#point = null)));
    pane.addEventListener("dblclick", () => this.close());
    pane.addEventListener("contextmenu", (event) => event.preventDefault());
    palette.addEventListener("change", () => {
      if (palette.tool !== "polygon") this.#corners = [];
      this.#show();
    });
    editor.addEventListener("drawn", () => {
      if (JSON.stringify(editor.view.plane.place) !== this.#plane) this.#corners = [];
      this.#show();
    });
  }

  /** Fill the polygon under way. Returns whether there was one. */
  close() {
    const corners = this.#corners.splice(0);
    if (corners.length > 2 && this.editor.isReady) fillPolygon(this.editor, this.palette, corners);
    this.#show();
    return corners.length > 0;
  }

  /** Drop the gesture under way. Returns whether there was one. */
  cancel() {
    const any = this.#corners.length > 0 || Boolean(this.editor.stroke);
    [this.#corners, this.#move, this.#pressed] = [[], null, null];
    this.editor.cancel();
    return any;
  }

  #down(event) {
    const { editor, palette } = this;
    const erases = event.button === RIGHT || event.button === PEN_ERASER;
    const draws = erases || (event.button === LEFT && palette.tool !== "pan");
    if (this.#pressed) return event.stopPropagation();
    if (!draws || event.shiftKey || event.pointerType === "touch") return;
    event.stopPropagation();
    if (!editor.isShowing) return;
    editor.dispatchEvent(new Event("pause"));
    if (!editor.isReady || (this.#corners.length && erases && this.close())) return;
    $("prediction").setPointerCapture(event.pointerId);
    this.#pressed = { id: event.pointerId, corners: this.#corners.length };
    const point = (this.#point = this.#voxel(event));
    if (erases || palette.tool !== "polygon") {
      editor.begin();
      this.#move = TOOLS[erases ? "eraser" : palette.tool].start(editor, palette, point);
      return editor.render();
    }
    if (this.#corners.length > 2 && this.#isNear(point, this.#corners[0])) return this.close();
    this.#plane = JSON.stringify(editor.view.plane.place);
    this.#corners.push(point);
    this.#move = (next) => {
      const last = this.#corners.at(-1);
      if (last && !this.#isNear(next, last, 3)) this.#corners.push(next);
    };
    this.#show();
  }

  #over(event) {
    if (!this.editor.view?.place) return;
    this.#point = this.#voxel(event);
    const isUnderWay = this.editor.stroke || this.#corners.length;
    if (isUnderWay && this.#move && this.#pressed.id === event.pointerId) {
      const samples = event.getCoalescedEvents(); // a fast pen gives several to a frame
      for (const sample of samples.length ? samples : [event]) this.#move(this.#voxel(sample));
      cancelAnimationFrame(this.#frame);
      if (this.editor.stroke) this.#frame = requestAnimationFrame(() => this.editor.render());
    }
    this.#show();
  }

  #up(event) {
    if (this.#pressed?.id !== event.pointerId || event.target !== $("prediction")) return;
    const isLasso = !this.#pressed.corners && this.#corners.length >= LASSO_CORNERS;
    [this.#move, this.#pressed] = [null, null];
    if (this.editor.stroke) this.editor.commit();
    else if (isLasso) this.close();
  }

  #voxel({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return voxelAt(this.editor.view.place, [clientX - left, clientY - top]);
  }

  #isNear(a, b, pixels = NEAR_PIXELS) {
    const { across, down } = this.editor.view.place;
    return Math.hypot((a[0] - b[0]) * across, (a[1] - b[1]) * down) < pixels;
  }

  /** The brush's rim, or the polygon so far. */
  #show() {
    const { canvas, editor, palette } = this;
    const { width, height } = canvas.getBoundingClientRect();
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    if (!editor.view?.place) return;
    const { left, top, across, down } = editor.view.place;
    const onScreen = ([column, row]) => [left + column * across, top + row * down];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const paints = palette.tool === "brush" || palette.tool === "polygon";
    const colour = paints && editor.labels.get(palette.value)?.colour;
    Object.assign(context, { strokeStyle: colour ? css(colour) : "#fff", lineWidth: 1.5 });
    if (this.#corners.length) {
      context.strokeRect(...onScreen(this.#corners[0]).map((at) => at - 3), 6, 6);
      const corners = [...this.#corners, this.#point].filter(Boolean);
      for (const corner of corners) context.lineTo(...onScreen(corner));
    } else if (this.#point && TOOLS[palette.tool].round) {
      const centre = onScreen(this.#point.map((at) => Math.floor(at) + 0.5));
      context.arc(...centre, ($("size").valueAsNumber * across) / 2, 0, 2 * Math.PI);
    }
    context.stroke();
  }
}
