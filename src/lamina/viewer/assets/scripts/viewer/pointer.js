// The mouse over the panes: reading a value, and moving through slices, window, pan and zoom.

import { $ } from "lamina/dom.js";
import { brief, clamp } from "lamina/numbers.js";
import { voxelAt } from "lamina/viewer/placement.js";
import { PANES } from "lamina/viewer/viewer.js";

const WHEEL_NOTCH = 40; // a touchpad sends many small steps, a mouse one large one

function probe({ view: { stack, plane, place }, labels }, { id, point }) {
  const [column, row] = voxelAt(place, point).map(Math.floor);
  const inside = column >= 0 && row >= 0 && column < stack.columns && row < stack.rows;
  if (!inside || !plane[id]) return "";
  const n = row * stack.columns + column;
  const bands = stack.rgb ? [0, 1, 2] : [0];
  const value = bands.map((band) => brief(plane.image[n + band * plane[id].length])).join(", ");
  const words = stack.hounsfield ? `${value} HU` : `value ${value}`;
  const held = stack.overlaps?.[id]?.[plane[id][n]] ?? [plane[id][n]];
  const names = held.map((label) => labels.get(label)?.name);
  const parts = [...names, words, `row ${row}, column ${column}`];
  return parts.filter(Boolean).join(" · ");
}

function drag(viewer, { movementX, movementY, shiftKey, buttons }) {
  if (!shiftKey && !(buttons & 2)) return viewer.panBy(movementX, movementY);
  const { width, level } = viewer.window;
  viewer.setWindow(width * Math.exp(movementX / 200), level + (movementY * width) / 300);
}

/** Returns `zoom(factor)`, which zooms on the pointer if that is over a pane. */
export function wirePointer(viewer) {
  let over = null;
  let turned = 0;
  const zoom = (factor) => viewer.zoomBy(factor, over?.point);

  function showProbe() {
    $("probe").textContent = over && viewer.view?.place ? probe(viewer, over) : "";
  }

  function wheel(event) {
    event.preventDefault();
    const pixels = event.deltaMode ? event.deltaY * WHEEL_NOTCH : event.deltaY;
    if (event.ctrlKey) return zoom(Math.exp(-clamp(pixels, -30, 30) / 150));
    turned += pixels;
    if (Math.abs(turned) < WHEEL_NOTCH) return;
    viewer.goTo(viewer.view.slice + Math.sign(turned));
    turned = 0;
  }

  $("panes").addEventListener("wheel", wheel, { passive: false });
  for (const id of PANES) {
    const canvas = $(id).firstElementChild;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointerleave = () => {
      over = null;
      showProbe();
    };
    canvas.onpointermove = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      over = { id, point: [event.clientX - left, event.clientY - top] };
      if (viewer.view?.plane && canvas.hasPointerCapture(event.pointerId)) drag(viewer, event);
      else showProbe();
    };
  }
  for (const name of ["opened", "drawn"]) viewer.addEventListener(name, showProbe);
  return zoom;
}
