// Mouse and pen on the slices. What the chosen tool does not take goes on to the viewer: the middle
// button, Shift and a finger, so that a resting hand draws nothing.

import { paneOf, pointIn } from "lamina/controls.js";
import { $, css, html } from "lamina/dom.js";
import { samePlace } from "lamina/label/editor.js";
import { reported } from "lamina/label/messages.js";
import { brushAt, withoutOvershoot } from "lamina/label/shapes.js";
import { fillPolygon, TOOLS } from "lamina/label/tools.js";
import { clearCanvas, pointOf, voxelAt } from "lamina/picture.js";

const [LEFT, RIGHT, PEN_ERASER] = [0, 2, 5];
const NEAR_PIXELS = 7;
const LASSO_CORNERS = 6; // fewer, in one press, are a click that slipped

export class Pen {
  /** The polygon under way, and the slice that it is on. It waits there if the slice is left. */
  #polygon = { place: null, corners: [] };
  /** The press under way: its pointer `id`, `pane`, and what to do on `move` and `release`. */
  #press = null;
  /** The `pane` that the pointer is over, and its `point` in voxels. */
  #over = null;
  #frame = 0;

  constructor(editor, palette, boxTool) {
    Object.assign(this, { editor, palette, boxTool, canvas: html("canvas", { id: "cursor" }) });
    const panes = $("panes");
    panes.addEventListener("pointerdown", (event) => this.#down(event), true);
    panes.addEventListener("pointermove", (event) => this.#move(event));
    panes.addEventListener("pointerup", (event) => this.#up(event));
    panes.addEventListener("lostpointercapture", (event) => this.#up(event));
    // A pointerup can go astray, so any sign of a release ends the press and saves the stroke.
    addEventListener("mouseup", () => this.#release());
    addEventListener("blur", () => this.#release());
    panes.addEventListener("pointerleave", () => this.#show((this.#over = null)));
    panes.addEventListener("dblclick", () => this.close());
    palette.addEventListener("change", () => {
      if (palette.tool !== "polygon") this.#polygon.corners = [];
      this.#show();
    });
    boxTool.addEventListener("change", () => this.#show());
    editor.addEventListener("drawn", () => this.#show());
  }

  /** The corners of the polygon under way, if it is on this slice. */
  get corners() {
    return samePlace(this.#polygon.place, this.editor.place) ? this.#polygon.corners : [];
  }

  /** Whether a drag is under way, or a box waits for its outline. */
  get isBusy() {
    return Boolean(this.#press || this.boxTool.prompt?.isBusy);
  }

  /** Fill the polygon under way. Returns whether there was one. */
  close() {
    if (!this.corners.length || !this.editor.isFree) return this.corners.length > 0;
    const corners = this.corners.splice(0);
    if (corners.length > 2) fillPolygon(this.editor, this.palette, corners);
    this.#show();
    return true;
  }

  /** Drop the gesture under way. Returns whether there was one. */
  cancel() {
    const any = this.corners.splice(0).length > 0 || Boolean(this.#press);
    this.#press = null;
    this.editor.cancel();
    this.#show();
    return any;
  }

  #down(event) {
    const { editor, palette } = this;
    this.#up(event);
    if (this.#press) return event.stopPropagation();
    const pane = paneOf(editor, event);
    // A Mac's Ctrl+click is its right button.
    const isRight = [RIGHT, PEN_ERASER].includes(event.button) || event.ctrlKey;
    const tool = TOOLS[palette.tool];
    const draws = tool.start || palette.tool === "polygon" || palette.tool === "box";
    const isTaken = draws && (isRight || event.button === LEFT) && !event.shiftKey;
    if (!pane || !isTaken || event.pointerType === "touch") return;
    event.stopPropagation();
    editor.tell("pause");
    editor.activate(pane.view);
    const point = voxelAt(pane.view.place, pointIn(pane, event));
    if (!editor.isFree || (isRight && this.close())) return;
    if (event.altKey && !$("limit").closest("[hidden]")) return palette.sampleLimit(point);
    pane.figure.setPointerCapture(event.pointerId);
    this.#over = { pane, point };
    this.#press = { id: event.pointerId, pane, ...this.#start(point, isRight) };
    editor.render(pane.view);
  }

  /** Returns the press's `move` and `release`. */
  #start(point, isRight) {
    const { editor, palette } = this;
    if (palette.tool === "box") return this.#startBox(point, isRight);
    if (palette.tool === "polygon" && !isRight) return this.#addCorner(point);
    const move = TOOLS[isRight ? "eraser" : palette.tool].start(editor, palette, point);
    return {
      move: (next) => editor.stroke && move?.(next),
      release: () => editor.stroke && editor.commit(),
    };
  }

  #startBox(first, isRight) {
    const { boxTool, editor } = this;
    const [corners, { place }] = [[first, first], editor];
    const release = reported(() => {
      if (!samePlace(place, editor.place)) return null;
      if (this.#isNear(...corners)) return boxTool.refine(first, !isRight);
      return boxTool.enclose(...corners);
    });
    return { corners, release, move: (next) => (corners[1] = next) };
  }

  #addCorner(point) {
    if (this.corners.length > 2 && this.#isNear(point, this.corners[0])) return void this.close();
    const isFirst = !this.corners.length;
    if (isFirst) this.#polygon = { place: this.editor.place, corners: [] };
    this.corners.push(point);
    const move = (next) => {
      const last = this.corners.at(-1);
      if (last && !this.#isNear(next, last, 3)) this.corners.push(next);
    };
    const release = () => {
      if (!isFirst || this.corners.length < LASSO_CORNERS) return;
      this.#polygon.corners = withoutOvershoot(this.corners);
      this.close();
    };
    return { move, release };
  }

  #move(event) {
    if (!event.buttons) this.#up(event);
    const pane = this.#press?.pane ?? paneOf(this.editor, event);
    const pointAt = (sample) => voxelAt(pane.view.place, pointIn(pane, sample));
    this.#over = pane && { pane, point: pointAt(event) };
    if (this.#press?.id === event.pointerId) {
      // A fast pen gives several samples to a frame. Safari before 18.2 gives only the last.
      const samples = event.getCoalescedEvents?.() ?? [];
      for (const sample of samples.length ? samples : [event]) this.#press.move?.(pointAt(sample));
      cancelAnimationFrame(this.#frame);
      const render = () => this.editor.render(pane.view);
      if (this.editor.stroke) this.#frame = requestAnimationFrame(render);
    }
    this.#show();
  }

  #up({ pointerId }) {
    if (this.#press?.id === pointerId) this.#release();
  }

  #release() {
    const press = this.#press;
    if (!press) return;
    this.#press = null;
    press.release?.();
    this.#show();
  }

  #isNear(a, b, pixels = NEAR_PIXELS) {
    const { across, down } = this.editor.view.place;
    return Math.hypot((a[0] - b[0]) * across, (a[1] - b[1]) * down) < pixels;
  }

  /** Draw the brush's rim, the polygon so far, or the box with its clicks. */
  #show() {
    const { canvas, editor, palette, corners } = this;
    const { prompt } = this.boxTool;
    const active = editor.panes.find(({ view }) => view === editor.view);
    const over = editor.panes.includes(this.#over?.pane) && this.#over;
    const pane = corners.length || prompt || !over ? active : over.pane;
    const place = pane?.view.place;
    if (!place) return canvas.remove();
    if (canvas.parentNode !== pane.figure) pane.figure.append(canvas);
    const context = clearCanvas(canvas);
    const onScreen = (point) => pointOf(place, point);
    const colour = palette.tool !== "eraser" && editor.labels.get(palette.value)?.colour;
    Object.assign(context, { strokeStyle: colour ? css(colour) : "#fff", lineWidth: 1.5 });
    Object.assign(context, { shadowColor: "#000", shadowBlur: 2 });
    const rectangle = (a, b) => {
      const [[x0, y0], [x1, y1]] = [a, b].map(onScreen);
      context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    };
    const dragged = this.#press?.corners;
    if (dragged || prompt) context.strokeStyle = "#fff";
    if (dragged && !this.#isNear(...dragged)) rectangle(...dragged);
    else if (prompt) {
      const [top, left, bottom, right] = prompt.box;
      context.setLineDash(prompt.isBusy ? [] : [4, 4]);
      rectangle([left, top], [right, bottom]);
      for (const [row, column, inside] of prompt.clicks) {
        const [x, y] = onScreen([column + 0.5, row + 0.5]);
        context.fillStyle = inside ? "#56f39a" : "#ff6157";
        context.fillRect(x - 6, y - 1.5, 12, 3);
        if (inside) context.fillRect(x - 1.5, y - 6, 3, 12);
      }
    } else if (corners.length) {
      context.strokeRect(...onScreen(corners[0]).map((at) => at - 3), 6, 6);
      const path = over.pane === pane ? [...corners, over.point] : corners;
      for (const corner of path) context.lineTo(...onScreen(corner));
      context.stroke();
    } else if (over && TOOLS[palette.tool].round) {
      const { centre, radii } = brushAt(over.point, palette.size, place.down / place.across);
      const [wide, tall] = [radii[0] * place.across, radii[1] * place.down];
      context.ellipse(...onScreen(centre), wide, tall, 0, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}
