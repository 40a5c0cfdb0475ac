// How a person works the viewer: its sliders, switches and legend, the mouse, and the keyboard.

import { $, brief, capital, clamp, css, html, plain, refill } from "lamina/dom.js";
import { voxelAt } from "lamina/picture.js";

const CYCLE_MS = 1000; // about a heartbeat
const WHEEL_NOTCH = 40; // a touchpad sends many small steps, a mouse one large one
const CLICK_PIXELS = 4; // a press that moves further is a drag
const MODES = ["outline", "fill", "off"];
export const TEXT_BOX = "textarea, input:not([type=range], [type=checkbox])";

/** Returns the viewer's shortcuts, by the lower-case name of their key. */
export function wireControls(viewer) {
  wirePosition(viewer);
  wireWindow(viewer);
  wireCine(viewer);
  wireLegend(viewer);
  const zoom = wirePointer(viewer);
  const move = (slices, components) => () => {
    const { view, component } = viewer;
    if (!view) return;
    if (view.stack.components > 1) viewer.goTo(view.slice + slices, component + components);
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

/** The sliders, planes and switches, each offered only where the case has a use for it. */
function wirePosition(viewer) {
  function offer() {
    const { view, views, panes, item } = viewer;
    $("grid").textContent = view?.stack.caption ?? "";
    $("planes").hidden = views.length < 2;
    if (!view) return;
    const { stack } = view;
    const [, down, across] = stack.spacing_mm;
    $("slice").max = stack.slices - 1;
    $("component").max = stack.components - 1;
    $("component-name").textContent = stack.is_cine ? "Frame" : "Channel";
    $("orientation").textContent = $("orientation").title = stack.orientation;
    const wanted = {
      slice: stack.slices > 1,
      component: stack.components > 1,
      play: stack.is_cine,
      preset: stack.hounsfield,
      compare: stack.has_truth,
      uncertainty: stack.has_uncertainty,
      boundaries: stack.has_boundaries,
      stretch: !stack.is_b_scan && down && across && Math.abs(down / across - 1) > 0.2,
      deepen: stack.is_b_scan,
      three: views.length > 1,
    };
    for (const [id, shown] of Object.entries(wanted)) {
      ($(id).closest("label") ?? $(id)).hidden = !shown;
    }
    for (const { figure, view: own } of panes) {
      for (const edge of ["left", "right", "top", "bottom"]) {
        figure.querySelector(`.side.${edge}`).textContent = own.stack.sides?.[edge] ?? "";
      }
    }
    const button = ({ stack: cut }) => {
      const own = views.find((other) => other.stack === cut);
      const attributes = { onclick: () => viewer.enlarge(own), "aria-pressed": own === views[0] };
      return html("button", attributes, capital(cut.plane));
    };
    refill($("planes"), views.length > 1 && item.planes.map(button));
  }

  viewer.addEventListener("arranged", offer);
  viewer.addEventListener("drawn", () => {
    const { stack, data, slice } = viewer.view;
    $("slice").value = slice;
    $("component").value = viewer.component;
    $("slice-text").value = `${data.slice + 1} / ${stack.slices}`;
    $("component-text").value = `${data.component + 1} / ${stack.components}`;
  });
  $("slice").oninput = () => viewer.goTo($("slice").valueAsNumber);
  $("component").oninput = () => viewer.goTo(viewer.view.slice, $("component").valueAsNumber);
  for (const box of $("switches").querySelectorAll("input")) box.onchange = () => viewer.render();
  $("three").onchange = () => viewer.enlarge(viewer.view);
}

/** Window and level: sliders, typed values and the presets of CT. */
function wireWindow(viewer) {
  let ctWindow = null; // a lung study stays in the lung window from case to case

  function show() {
    const { width, level, low, high } = viewer.window;
    Object.assign($("width"), { min: 0, max: Math.max(high - low, width), value: width });
    const [min, max] = [Math.min(low, level), Math.max(high, level)];
    Object.assign($("level"), { min, max, value: level });
    for (const [id, value] of [["width-text", width], ["level-text", level]]) {
      if (document.activeElement !== $(id)) $(id).value = plain(value);
    }
    if (!viewer.view.stack.hounsfield) return;
    ctWindow = [width, level];
    $("preset").value = ctWindow.join(" ");
    if (!$("preset").value) $("preset").selectedIndex = 0;
  }

  for (const name of ["width", "level"]) {
    const box = $(`${name}-text`);
    for (const input of [$(name), box]) {
      input.oninput = () => {
        const { width, level } = { ...viewer.window, [name]: input.valueAsNumber };
        if (width > 0 && Number.isFinite(level)) viewer.setWindow(width, level);
      };
    }
    box.onblur = () => viewer.view?.data && show();
  }
  $("preset").onchange = () => {
    if ($("preset").value) viewer.setWindow(...$("preset").value.split(" ").map(Number));
  };
  $("reset").onclick = () => viewer.reset();
  viewer.addEventListener("drawn", show);
  viewer.addEventListener("opened", () => {
    if (viewer.view?.stack.hounsfield && ctWindow) viewer.setWindow(...ctWindow);
  });
}

/** Playing the frames of a cine in a loop. The viewer's "pause" event stops it. */
function wireCine(viewer) {
  let timer = null;

  function advance() {
    const { view, component } = viewer;
    if (view.failed) return play(false);
    if (view.loading || !$("panes").offsetParent) return; // slow down rather than skip a frame
    viewer.goTo(view.slice, (component + 1) % view.stack.components);
  }

  function play(playing) {
    clearInterval(timer);
    timer = null;
    if (playing) {
      timer = setInterval(advance, clamp(CYCLE_MS / viewer.view.stack.components, 30, 250));
    }
    viewer.isPlaying = Boolean(playing);
    $("play").textContent = playing ? "Pause" : "Play";
  }

  $("play").onclick = () => play(timer === null);
  $("component").addEventListener("input", () => play(false));
  viewer.addEventListener("pause", () => play(false));
  // One who watches a cine wants to watch the next.
  viewer.addEventListener("opened", () => play(timer !== null && viewer.view?.stack.is_cine));
}

/** A button that shows how a label is drawn, and steps through outline, fill and off. */
export function modeButton(viewer, { value, name, colour }, ...children) {
  const onclick = () => {
    viewer.modes.set(value, MODES[(MODES.indexOf(viewer.modes.get(value)) + 1) % MODES.length]);
    viewer.tell("modes");
  };
  const attributes = { class: "mode", onclick, title: `Outline, fill or hide ${name}` };
  const mark = html("i", { style: `--colour: ${css(colour)}` });
  return html("button", { ...attributes, "data-label": value }, mark, children);
}

/** The three buttons that set how every label is drawn. */
function wireLegend(viewer) {
  function show() {
    for (const button of $("modes").children) {
      button.ariaPressed = [...viewer.modes.values()].every((mode) => mode === button.value);
    }
    for (const button of document.querySelectorAll(".mode")) {
      button.dataset.mode = viewer.modes.get(Number(button.dataset.label));
    }
    viewer.render();
  }

  for (const button of $("modes").children) {
    button.onclick = () => {
      for (const value of viewer.modes.keys()) viewer.modes.set(value, button.value);
      show();
    };
  }
  viewer.addEventListener("modes", show);
}

/** The [x, y] of a pointer event within a pane. */
export function pointIn({ figure }, { clientX, clientY }) {
  const { left, top } = figure.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

export const paneOf = (viewer, { target }) =>
  viewer.panes.find(({ figure, view }) => view.data && view.place && figure.contains(target));

function probe({ labels }, { pane: { view, mask }, point }) {
  const { stack, data, place } = view;
  const [column, row] = voxelAt(place, point).map(Math.floor);
  if (column < 0 || row < 0 || column >= stack.columns || row >= stack.rows) return "";
  const n = row * stack.columns + column;
  const bands = stack.rgb ? [0, 1, 2] : [0];
  const value = bands.map((band) => brief(data.image[n + band * data[mask].length])).join(", ");
  const words = stack.hounsfield ? `${value} HU` : `value ${value}`;
  const held = stack.overlaps?.[mask]?.[data[mask][n]] ?? [data[mask][n]];
  const names = held.map((label) => labels.get(label)?.name);
  return [...names, words, `row ${row}, column ${column}`].filter(Boolean).join(" · ");
}

/**
 * The mouse over the panes: reading a value, slices, crosshair, window, pan and zoom. Returns
 * `zoom(factor)`, which zooms on the pointer if that is over a pane.
 */
function wirePointer(viewer) {
  let over = null;
  let pressed = null;
  let turned = 0;

  function zoom(factor) {
    const pane = over?.pane ?? viewer.panes.find(({ view }) => view === viewer.view);
    if (pane) viewer.zoomBy(pane, factor, over?.point);
  }

  function showProbe() {
    if (!viewer.panes.includes(over?.pane)) over = null;
    $("probe").textContent = over ? probe(viewer, over) : "";
  }

  function pointCrosshair({ pane: { view }, point }) {
    const [column, row] = voxelAt(view.place, point).map(Math.floor);
    viewer.moveCrosshair(view, [view.slice, row, column]);
  }

  function wheel(event) {
    event.preventDefault();
    const pane = paneOf(viewer, event);
    if (!pane) return;
    const pixels = event.deltaMode ? event.deltaY * WHEEL_NOTCH : event.deltaY;
    if (event.ctrlKey || event.metaKey) return zoom(Math.exp(-clamp(pixels, -30, 30) / 150));
    turned += pixels;
    if (Math.abs(turned) < WHEEL_NOTCH) return;
    const { view } = pane;
    viewer.moveCrosshair(view, view.position.with(0, view.slice + Math.sign(turned)));
    turned = 0;
  }

  function drag({ shiftKey, buttons }, point) {
    const [x, y] = [0, 1].map((n) => point[n] - pressed.point[n]);
    Object.assign(pressed, { point, moved: pressed.moved + Math.hypot(x, y) });
    if (!shiftKey && !(buttons & 2)) return viewer.panBy(pressed.pane.view, x, y);
    const { width, level } = viewer.window;
    viewer.setWindow(width * Math.exp(x / 200), level + (y * width) / 300);
  }

  const on = (type, listener) => $("panes").addEventListener(type, listener, { passive: false });
  on("wheel", wheel);
  on("contextmenu", (event) => event.preventDefault());
  on("pointerdown", (event) => {
    const pane = paneOf(viewer, event);
    if (!pane) return;
    viewer.activate(pane.view);
    pane.figure.setPointerCapture(event.pointerId);
    pressed = { pane, point: pointIn(pane, event), moved: 0 };
  });
  on("pointermove", (event) => {
    if (!event.buttons) pressed = null; // its pointerup went astray
    const pane = paneOf(viewer, event);
    over = pane && { pane, point: pointIn(pane, event) };
    if (pane && pressed?.pane === pane) drag(event, over.point);
    else if (pane && event.shiftKey && !event.buttons) pointCrosshair(over);
    showProbe();
  });
  on("pointerup", ({ button }) => {
    if (pressed?.moved < CLICK_PIXELS && button === 0) pointCrosshair(pressed);
    pressed = null;
  });
  on("pointercancel", () => (pressed = null));
  on("pointerleave", () => {
    over = null;
    showProbe();
  });
  for (const name of ["arranged", "drawn"]) viewer.addEventListener(name, showProbe);
  return zoom;
}

/**
 * Call `act(name, event)` for each key press that is not meant for a control. `name` is the key in
 * lower case. A control that is used with the mouse gives the keys back at once; one that is
 * reached with Tab keeps those that work it.
 */
export function wireKeys(act) {
  let [pointedAt, keyedAt] = [null, null];

  function belongsToControl({ target, key, ctrlKey, metaKey }) {
    if (key === "Enter" && (ctrlKey || metaKey)) return target.blur();
    if (target.matches(`select, ${TEXT_BOX}`)) {
      // A dropdown that was opened with the mouse and closed unchanged sends no event of its own.
      const closed = target === pointedAt && target.matches("select") && key.startsWith("Arrow");
      if (closed || key === "Escape" || (key === "Enter" && target.matches("input"))) target.blur();
      return !closed;
    }
    if (target.matches("[type=range]")) return key === "ArrowLeft" || key === "ArrowRight";
    return (key === " " || key === "Enter") && target.matches("button:enabled, input, summary");
  }

  addEventListener("pointerdown", ({ target }) => ([pointedAt, keyedAt] = [target, null]), true);
  addEventListener("focusout", ({ target }) => {
    if (target === pointedAt) pointedAt = null;
    if (target === keyedAt) keyedAt = null;
  });
  addEventListener("change", ({ target }) => {
    if (target !== keyedAt && !target.matches(TEXT_BOX)) target.blur();
  });
  // Before the button acts, or a dialog that it opens would hand the keys back to it on closing.
  const release = ({ detail }) => {
    const control = document.activeElement;
    if (detail && !control.matches(`select, ${TEXT_BOX}`)) control.blur();
  };
  addEventListener("click", release, true);
  addEventListener("keydown", (event) => {
    keyedAt = event.target;
    if (document.querySelector("dialog[open]") || event.isComposing || !event.key) return;
    // On a keyboard with another alphabet, shortcuts go by the key's place.
    const isForeign = /^(?![a-z])\p{L}$/iu.test(event.key) && event.code.startsWith("Key");
    const name = isForeign ? event.code.at(-1) : event.key;
    if (!belongsToControl(event)) act(name.toLowerCase(), event);
  });
  $("show-keys").onclick = () => $("keys").showModal();
}
