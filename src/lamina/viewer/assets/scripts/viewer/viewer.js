// The slice viewer: what it shows, loading that, and drawing it. It sends the events "opened" for
// a new case, "loaded" when a slice has come or failed to, and "drawn".

import { $, showMessages } from "lamina/dom.js";
import { clamp } from "lamina/numbers.js";
import { drawPane } from "lamina/viewer/draw.js";
import { fit, placeSlice, voxelAspect, voxelAt } from "lamina/viewer/placement.js";
import { scanRaster, uncertaintyRaster } from "lamina/viewer/rasters.js";

/**
 * Where voxels come from. Arrays are flat, row by row. A failure is an Error for the user to read.
 * @typedef {object} VoxelSource
 * @property {(item, slice, component) => Promise<object>} plane  The arrays `image` and
 *   `prediction`, and any of `truth`, `uncertainty`, `prediction_boundaries`, `truth_boundaries`.
 * @property {(item, layerName) => Promise<object>} thickness  The `retina` of retina_view.py, one
 *   `layer` of it, and that layer's arrays `thickness` and, if there is one, `truth`.
 */

export const PANES = ["prediction", "truth"];

export class Viewer extends EventTarget {
  /** The open case's `item`, `stack`, position, `plane`, zoom and windows; null if it failed. */
  view = null;
  #shaded = null;

  constructor(source, labels, layers) {
    super();
    Object.assign(this, { source, labels, layers });
    this.modes = new Map([...labels.keys()].map((value) => [value, "outline"]));
    new ResizeObserver(() => this.render()).observe($("panes"));
  }

  /** Whether the open case is on the screen, and none of its slices has failed to load. */
  get isShowing() {
    return Boolean(this.view?.plane && !this.view.failed);
  }

  /** Frames share one window; each channel has its own. */
  get window() {
    return this.view.windows[this.view.component] ?? this.view.windows[0];
  }

  open(item, component) {
    const { stack } = item;
    showMessages($("failure"), [item.failure, ...item.problems]);
    $("viewer").hidden = !stack;
    $("grid").textContent = stack?.caption ?? "";
    this.view = stack && { item, stack, slice: stack.first_slice, component, plane: null };
    // The last case must never stand under this one's name, even while this one loads.
    for (const id of PANES) $(id).firstElementChild.width = 1;
    if (stack) this.reset();
    this.dispatchEvent(new Event("opened"));
    return stack && this.goTo(stack.first_slice);
  }

  reset() {
    const { view } = this;
    Object.assign(view, { zoom: 1, pan: [0, 0], windows: structuredClone(view.stack.windows) });
    this.render();
  }

  async goTo(slice, component = this.view.component) {
    const { view } = this;
    const { item, stack } = view;
    view.slice = clamp(slice, 0, stack.slices - 1);
    view.component = clamp(component, 0, stack.components - 1);
    $("viewer").ariaBusy = "true";
    if (view.loading) return; // the load under way goes on to the latest position
    view.loading = true;
    try {
      do {
        const at = { slice: view.slice, component: view.component };
        view.plane = { ...at, ...(await this.source.plane(item, at.slice, at.component)) };
        if (this.view !== view) return;
        this.render();
      } while (view.plane.slice !== view.slice || view.plane.component !== view.component);
    } catch (error) {
      if (this.view !== view) return;
      view.failed = true;
      showMessages($("failure"), [...item.problems, error.message]);
    }
    view.loading = false;
    $("viewer").ariaBusy = "false";
    this.dispatchEvent(new Event("loaded"));
  }

  setWindow(width, level) {
    const { low, high } = this.window;
    Object.assign(this.window, { width: Math.max(width, (high - low || 1) / 1e6), level });
    this.render();
  }

  panBy(x, y) {
    this.view.pan = [this.view.pan[0] + x, this.view.pan[1] + y];
    this.render();
  }

  /** The voxel under `point` of a pane stays there. Without a point, the one in the middle does. */
  zoomBy(factor, point) {
    const { view } = this;
    if (!view?.plane) return;
    const { width, height } = $("prediction").getBoundingClientRect();
    const [x, y] = point ?? [width / 2, height / 2];
    const [column, row] = voxelAt(view.place, [x, y]);
    view.zoom = clamp(view.zoom * factor, 0.25, 32);
    const { left, top, across, down } = this.#layOut();
    this.panBy(x - left - column * across, y - top - row * down);
  }

  render() {
    const { view, labels, layers } = this;
    if (!view?.plane || !$("panes").offsetParent) return;
    const { stack, plane } = view;
    view.place = this.#layOut();
    const scan = this.#scan(stack, plane.image);
    const isDrawn = ([, mode]) => $("masks").checked && mode !== "off";
    const modes = new Map([...this.modes].filter(isDrawn));
    for (const id of PANES.filter((id) => plane[id])) {
      const extra = (toggle, values) => id === "prediction" && $(toggle).checked && values;
      const doubt = extra("uncertainty", plane.uncertainty);
      drawPane($(id).firstElementChild, {
        ...{ stack, scan, modes, labels, layers },
        place: view.place,
        heat: doubt && uncertaintyRaster(stack, doubt),
        mask: plane[id],
        overlaps: stack.overlaps?.[id],
        lines: $("boundaries").checked && plane[`${id}_boundaries`],
        rival: extra("compare", plane.truth),
        ...this.overlays(),
      });
    }
    this.dispatchEvent(new Event("drawn"));
  }

  /** What a subclass adds to the picture that draw.js is given. */
  overlays() {
    return {};
  }

  /** A stroke or a pan redraws the slice many times in one window. */
  #scan(stack, image) {
    const { width, level } = this.window;
    const last = this.#shaded;
    if (last?.image !== image || last.width !== width || last.level !== level) {
      this.#shaded = { image, width, level, picture: scanRaster(stack, image, this.window) };
    }
    return this.#shaded.picture;
  }

  /** Set the panes side by side or stacked, whichever shows more, and place the slice. */
  #layOut() {
    const { stack } = this.view;
    const [square, deepened] = [$("stretch").checked, $("deepen").checked];
    const aspect = voxelAspect(stack, { square, deepened });
    const box = $("closeup").checked ? stack.closeup : [0, 0, stack.rows, stack.columns];
    const { width, height } = $("panes").getBoundingClientRect();
    const stacked = fit(box, aspect, width, height / 2) > fit(box, aspect, width / 2, height);
    $("panes").classList.toggle("stacked", stacked);
    return placeSlice(this.view, box, aspect, $("prediction").getBoundingClientRect());
  }
}
