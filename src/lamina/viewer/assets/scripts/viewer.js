// The slice viewer: which slices of a case are on the screen, loading them, and drawing them.

import { $, capital, clamp, showMessages } from "lamina/dom.js";
import { drawSlice, fit, placeSlice, voxelAspect, voxelAt } from "lamina/picture.js";
import { scanRaster, uncertaintyRaster } from "lamina/picture.js";

// As in 3D Slicer. A line of the crosshair has the colour of the plane that it stands for.
const PLANE_COLOURS = {
  ...{ axial: "#f3695c", coronal: "#6fc36b", sagittal: "#edd54c" },
  ...{ slices: "#f3695c", rows: "#6fc36b", columns: "#edd54c" },
};

/**
 * A case cut in one plane. `stack` is its header, from viewer/stack.py, and `plane` is the name by
 * which the source knows it. `data` is the slice that was last loaded.
 */
class View {
  data = null;
  place = null;
  zoom = 1;
  pan = [0, 0];
  loading = null;
  failed = false;
  #grey = null;

  constructor({ stack, plane = null }, cursor) {
    Object.assign(this, { stack, plane, cursor });
  }

  /** The crosshair as [slice, row, column]. All views share it, in the scan's stored order. */
  get position() {
    return this.stack.axes.map(([axis], n) => this.#flipped(n, this.cursor[axis]));
  }

  set position(position) {
    this.stack.axes.forEach(([axis], n) => {
      this.cursor[axis] = this.#flipped(n, clamp(position[n], 0, this.#size(n) - 1));
    });
  }

  get slice() {
    return this.position[0];
  }

  /** The slice's grey picture. A stroke or a pan draws it many times in one window. */
  grey({ width, level }) {
    const [{ image }, last] = [this.data, this.#grey];
    if (last?.image !== image || last.width !== width || last.level !== level) {
      const picture = scanRaster(this.stack, image, { width, level });
      this.#grey = { image, width, level, picture };
    }
    return this.#grey.picture;
  }

  #size(n) {
    return this.stack[["slices", "rows", "columns"][n]];
  }

  #flipped(n, index) {
    return this.stack.axes[n][1] ? this.#size(n) - 1 - index : index;
  }
}

/**
 * Sends "opened" for a new case, "arranged" when the panes or the active view change, "loaded" when
 * a slice has come or failed to, and "drawn".
 *
 * `source.slice(item, view, slice, component)` gives flat arrays, row by row: `image`, `prediction`
 * and any of `truth`, `uncertainty`, `prediction_boundaries` and `truth_boundaries`. If it fails,
 * its Error is for the user to read.
 */
export class Viewer extends EventTarget {
  /** The open case. Its `planes` each have a `stack`; with none, it has a `failure`. */
  item = null;
  /** One for each plane. The first is in the large pane. */
  views = [];
  /** The view that was last used, which the sliders and keys act on. */
  view = null;
  /** The frame or channel. */
  component = 0;
  /** What is on the screen: each pane's `figure`, `view`, and the name of its `mask`. */
  panes = [];
  /** How each label is drawn: "outline", "fill" or "off". */
  modes = new Map();
  #windows = [];

  constructor(source) {
    super();
    this.source = source;
    new ResizeObserver(() => this.render()).observe($("panes"));
  }

  /** `labels` each have a `value`, `name` and `colour`. `layers` are values, from the top. */
  setLabels(labels, layers, mode = "outline") {
    this.labels = new Map(labels.map((label) => [label.value, label]));
    this.layers = layers;
    this.modes = new Map(labels.map(({ value }) => [value, this.modes.get(value) ?? mode]));
  }

  /** Whether the slice that the controls name is on the screen. */
  get isReady() {
    return Boolean(this.view?.data && !this.view.failed && this.#isCurrent(this.view));
  }

  /** Frames share one window; each channel has its own. */
  get window() {
    return this.#windows[this.component] ?? this.#windows[0];
  }

  get shownViews() {
    return [...new Set(this.panes.map(({ view }) => view))];
  }

  /** Show a case, at the `plane`, `slice` and `component` if they are given. */
  open(item, { plane = null, slice, component = 0 } = {}) {
    const cursor = [0, 0, 0];
    Object.assign(this, { item, component });
    this.views = item.planes.map((own) => new View(own, cursor));
    for (const view of this.views) view.position = view.position.with(0, view.stack.first_slice);
    this.view = this.views.find((view) => view.plane === plane) ?? this.views[0] ?? null;
    showMessages($("failure"), [item.failure, ...(item.problems ?? [])]);
    $("viewer").hidden = !this.view;
    if (this.view) {
      if (slice != null) this.view.position = this.view.position.with(0, slice);
      this.component = clamp(component, 0, this.view.stack.components - 1);
      this.#windows = structuredClone(this.views[0].stack.windows);
    }
    this.tell("opened");
    return this.enlarge(this.view);
  }

  /** Put a view in the large pane. The crosshair keeps its place. */
  enlarge(view) {
    if (view) this.views = [view, ...this.views.filter((other) => other !== view)];
    this.view = view;
    const [first, ...others] = this.views;
    const wanted = {
      prediction: first,
      truth: first?.stack.has_truth && first,
      "second-plane": $("three").checked && others[0],
      "third-plane": $("three").checked && others[1],
    };
    this.panes = [];
    for (const [id, shown] of Object.entries(wanted)) {
      $(id).hidden = !shown;
      $(id).firstElementChild.width = 1; // the last case must never stand under this one's name
      const mask = id === "truth" ? "truth" : "prediction";
      if (shown) this.panes.push({ figure: $(id), view: shown, mask });
    }
    $("panes").classList.toggle("three", Boolean(wanted["second-plane"]));
    this.tell("arranged");
    this.render();
    return this.load();
  }

  activate(view) {
    if (view === this.view) return;
    this.view = view;
    this.tell("arranged");
    this.render();
  }

  goTo(slice, component = this.component) {
    this.component = clamp(component, 0, this.view.stack.components - 1);
    return this.moveCrosshair(this.view, this.view.position.with(0, slice));
  }

  moveCrosshair(view, position) {
    view.position = position;
    if (this.panes.length > 1) this.render();
    return this.load();
  }

  /** Load each shown slice that is out of date. Resolves when they are all on the screen. */
  async load() {
    const due = this.shownViews.filter((view) => !this.#isCurrent(view));
    if (!due.length) return;
    $("viewer").ariaBusy = "true";
    for (const view of due) view.loading ??= this.#load(view);
    await Promise.all(due.map((view) => view.loading));
  }

  reset() {
    for (const view of this.views) Object.assign(view, { zoom: 1, pan: [0, 0] });
    this.#windows = structuredClone(this.views[0].stack.windows);
    this.render();
  }

  setWindow(width, level) {
    const { low, high } = this.window;
    Object.assign(this.window, { width: Math.max(width, (high - low || 1) / 1e6), level });
    this.render();
  }

  panBy(view, x, y) {
    view.pan = [view.pan[0] + x, view.pan[1] + y];
    this.render(view);
  }

  /** The voxel under `point` of the pane stays there. Without a point, the middle one does. */
  zoomBy({ view, figure }, factor, point) {
    if (!view.place) return;
    const [x, y] = point ?? [figure.clientWidth / 2, figure.clientHeight / 2];
    const [column, row] = voxelAt(view.place, [x, y]);
    view.zoom = clamp(view.zoom * factor, 0.25, 32);
    const { left, top, across, down } = this.#place(view, figure);
    this.panBy(view, x - left - column * across, y - top - row * down);
  }

  /** Draw every pane, or `only` those of one view. */
  render(only = null) {
    if (!this.view || !$("panes").offsetParent) return;
    if (!only) this.#stackIfLarger();
    const isDrawn = ([, mode]) => $("masks").checked && mode !== "off";
    const modes = new Map([...this.modes].filter(isDrawn));
    for (const { figure, view, mask } of this.panes) {
      if (!view.data || (only && view !== only)) continue;
      view.place = this.#place(view, figure);
      drawSlice(figure.firstElementChild, {
        ...{ modes, labels: this.labels, layers: this.layers },
        ...{ stack: view.stack, place: view.place, scan: view.grey(this.window) },
        crosshair: this.#crosshair(view),
        ...this.overlays(view, mask),
      });
      const isSmall = view !== this.views[0];
      const caption = [this.#planeCaption(view), !isSmall && this.caption(view, mask)];
      figure.querySelector("figcaption").textContent = caption.filter(Boolean).join(" · ");
      figure.style.setProperty("--plane", PLANE_COLOURS[view.stack.plane] ?? "transparent");
      figure.ariaCurrent = view === this.view;
    }
    if (this.view.data) this.tell("drawn");
  }

  /** What is drawn over the scan, as `drawSlice` takes it. */
  overlays({ stack, data }, mask) {
    const extra = (toggle, values) => mask === "prediction" && $(toggle).checked && values;
    const uncertainty = extra("uncertainty", data.uncertainty);
    return {
      mask: data[mask],
      overlaps: stack.overlaps?.[mask],
      tint: uncertainty && uncertaintyRaster(stack, uncertainty),
      lines: $("boundaries").checked && data[`${mask}_boundaries`],
      rival: extra("compare", data.truth),
    };
  }

  caption(_, mask) {
    return mask === "truth" ? "Truth" : this.item.mask_title;
  }

  tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #isCurrent({ data, slice }) {
    return data?.slice === slice && data.component === this.component;
  }

  /** One request at a time for each view, so that a fast wheel skips slices and never queues. */
  async #load(view) {
    const { item } = this;
    try {
      do {
        const at = { slice: view.slice, component: this.component };
        const arrays = await this.source.slice(item, view, at.slice, at.component);
        if (this.item !== item) return;
        Object.assign(view, { data: { ...arrays, ...at }, failed: false });
        this.render(view);
      } while (!this.#isCurrent(view));
    } catch (error) {
      if (this.item !== item) return;
      view.failed = true;
      showMessages($("failure"), [...(item.problems ?? []), error.message]);
    }
    view.loading = null;
    $("viewer").ariaBusy = this.views.some(({ loading }) => loading);
    this.tell("loaded");
  }

  #planeCaption({ stack, data }) {
    return this.views.length > 1 && `${capital(stack.plane)} ${data.slice + 1}`;
  }

  #crosshair(view) {
    if (!$("panes").classList.contains("three")) return null;
    const colourAlong = (n) => {
      const other = this.views.find(({ stack }) => stack.axes[0][0] === view.stack.axes[n][0]);
      return PLANE_COLOURS[other?.stack.plane] ?? "#fff";
    };
    const [, row, column] = view.position;
    const colours = { across: colourAlong(1), down: colourAlong(2) };
    return { at: [column + 0.5, row + 0.5], colours };
  }

  /** The part of the slice that is fitted to the pane, and the shape of its voxels. */
  #framing({ stack }) {
    const aspect = voxelAspect(stack, $("stretch").checked, $("deepen").checked);
    return [$("closeup").checked ? stack.closeup : [0, 0, stack.rows, stack.columns], aspect];
  }

  #place(view, figure) {
    return placeSlice(view, ...this.#framing(view), figure.getBoundingClientRect());
  }

  /** Put the other panes beside the first or under it, whichever shows the first larger. */
  #stackIfLarger() {
    const framing = this.#framing(this.views[0]);
    const { width, height } = $("panes").getBoundingClientRect();
    const stacked = fit(...framing, width, height / 2) > fit(...framing, width / 2, height);
    $("panes").classList.toggle("stacked", stacked);
  }
}
