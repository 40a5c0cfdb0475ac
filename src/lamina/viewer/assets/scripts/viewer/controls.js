// The captions, sliders and switches around the viewer, and its keys.

import { $ } from "lamina/dom.js";
import { wireCine } from "lamina/viewer/cine.js";
import { buildLegend } from "lamina/viewer/legend.js";
import { wirePointer } from "lamina/viewer/pointer.js";
import { wireWindow } from "lamina/viewer/window.js";

function showCaptions({ item, stack }) {
  $("truth").hidden = !stack.has_truth;
  $("prediction").querySelector("figcaption").textContent = item.mask_title;
  $("prediction").firstElementChild.ariaLabel = `${item.mask_title} over the scan`;
  $("orientation").textContent = $("orientation").title = stack.orientation;
  for (const edge of ["left", "right", "top", "bottom"]) {
    for (const marker of document.querySelectorAll(`.side.${edge}`)) {
      marker.textContent = stack.sides?.[edge] ?? "";
    }
  }
}

function offerControls(stack, layers) {
  const [, down, across] = stack.spacing_mm;
  $("slice").max = stack.slices - 1;
  $("component").max = stack.components - 1;
  $("component-name").textContent = stack.is_cine ? "Frame" : "Channel";
  const wanted = {
    slice: stack.slices > 1,
    component: stack.components > 1,
    play: stack.is_cine,
    preset: stack.hounsfield,
    compare: stack.has_truth,
    uncertainty: stack.has_uncertainty,
    boundaries: layers.length,
    stretch: !stack.is_b_scan && down && across && Math.abs(down / across - 1) > 0.2,
    deepen: stack.is_b_scan,
  };
  for (const [id, shown] of Object.entries(wanted)) {
    ($(id).closest("label") ?? $(id)).hidden = !shown;
  }
}

function showPosition(view) {
  const { stack, plane } = view;
  $("slice").value = view.slice;
  $("component").value = view.component;
  $("slice-text").value = `${plane.slice + 1} / ${stack.slices}`;
  $("component-text").value = `${plane.component + 1} / ${stack.components}`;
}

/** Returns the viewer's shortcuts, by the lower-case name of their key. */
export function wireControls(viewer) {
  viewer.addEventListener("opened", () => {
    if (!viewer.view) return;
    showCaptions(viewer.view);
    offerControls(viewer.view.stack, viewer.layers);
  });
  viewer.addEventListener("drawn", () => showPosition(viewer.view));
  $("slice").oninput = () => viewer.goTo($("slice").valueAsNumber);
  $("component").oninput = () => viewer.goTo(viewer.view.slice, $("component").valueAsNumber);
  for (const box of $("viewer").querySelectorAll("[type=checkbox]")) {
    box.onchange = () => viewer.render();
  }
  buildLegend(viewer);
  wireWindow(viewer);
  wireCine(viewer);
  const zoom = wirePointer(viewer);

  const move = (slices, components) => () => {
    const { view } = viewer;
    if (!view) return;
    if (view.stack.components > 1) viewer.goTo(view.slice + slices, view.component + components);
    else viewer.goTo(view.slice + slices + components);
  };
  return {
    arrowup: move(-1, 0),
    arrowdown: move(1, 0),
    arrowleft: move(0, -1),
    arrowright: move(0, 1),
    " ": () => viewer.view?.stack.is_cine && $("play").click(),
    l: () => $("masks").click(),
    "+": () => zoom(1.25),
    "=": () => zoom(1.25),
    "-": () => zoom(0.8),
  };
}
