// The slice viewer: what is shown, and the mouse and controls that change it.

const PANES = ["prediction", "truth"];
const WHEEL_NOTCH = 40; // a touchpad sends many small steps, a mouse one large one
const modes = new Map(report.labels.map(({ value }) => [value, "outline"]));
let view = null;

function offer(id, wanted) {
  ($(id).closest("label") ?? $(id)).hidden = !wanted;
}

/** Say what is wrong with the open case, and with loading it. */
function fail(loading = "") {
  const messages = new Set([current.failure, ...current.problems, loading]);
  $("failure").textContent = [...messages].join(" ").trim();
  $("failure").hidden = !$("failure").textContent;
}

function viewCase(item) {
  const { stack } = item;
  fail();
  $("viewer").hidden = !stack;
  $("grid").textContent = stack?.caption ?? "";
  view = stack && { item, stack, slice: stack.first_slice, component: 0, plane: null };
  if (!view) return;

  const [, down, across] = stack.spacing_mm;
  $("truth").hidden = !stack.has_truth;
  $("orientation").textContent = $("orientation").title = stack.orientation;
  for (const edge of ["left", "right", "top", "bottom"]) {
    for (const marker of document.querySelectorAll(`.side.${edge}`)) {
      marker.textContent = stack.sides?.[edge] ?? "";
    }
  }
  $("slice").max = stack.slices - 1;
  $("component").max = stack.components - 1;
  $("component-name").textContent = stack.component_name;
  offer("slice", stack.slices > 1);
  offer("component", stack.components > 1);
  offer("preset", stack.hounsfield);
  offer("compare", stack.has_truth);
  offer("uncertainty", stack.has_uncertainty);
  offer("boundaries", report.layers.length);
  offer("stretch", down && across && Math.abs(down / across - 1) > 0.2);
  // The last case must never stand under this one's name, even while this one loads.
  for (const id of PANES) $(id).firstElementChild.width = 1;
  resetView();
  if (stack.hounsfield) usePreset(); // a lung study stays in the lung window from case to case
  goTo(view.slice, 0);
}

function resetView() {
  Object.assign(view, { zoom: 1, pan: [0, 0], windows: structuredClone(view.stack.windows) });
  render();
}

function usePreset() {
  if ($("preset").value) setWindow(...$("preset").value.split(" ").map(Number));
  else resetView();
}

/** Frames share one window; each channel has its own. */
const currentWindow = () => view.windows[view.component] ?? view.windows[0];

function setWindow(width, level) {
  const { low, high } = currentWindow();
  Object.assign(currentWindow(), { width: Math.max(width, (high - low) / 1000), level });
  render();
}

async function goTo(slice, component = view.component) {
  const mine = view;
  mine.slice = clamp(slice, 0, mine.stack.slices - 1);
  mine.component = clamp(component, 0, mine.stack.components - 1);
  $("viewer").ariaBusy = "true";
  if (mine.loading) return; // the load under way goes on to the latest position
  mine.loading = true;
  try {
    do {
      const at = { slice: mine.slice, component: mine.component };
      mine.plane = { ...at, ...(await loadPlane(mine.item, at.slice, at.component)) };
      if (view !== mine) return;
      fail();
      render();
    } while (mine.plane.slice !== mine.slice || mine.plane.component !== mine.component);
  } catch (error) {
    if (view === mine) fail(error.message);
  }
  mine.loading = false;
  if (view === mine) $("viewer").ariaBusy = "false";
}

/** Set the panes side by side or one above the other, whichever shows more, and place the slice. */
function layOut() {
  const { stack, zoom, pan } = view;
  const [, down, across] = stack.spacing_mm;
  const aspect = down && across && !$("stretch").checked ? down / across : 1;
  const whole = [0, 0, stack.rows, stack.columns];
  const [top, left, bottom, right] = $("closeup").checked ? stack.closeup : whole;
  const fit = (width, height) => Math.min(width / (right - left), height / (bottom - top) / aspect);
  const room = $("panes").getBoundingClientRect();
  const stacked = fit(room.width, room.height / 2) > fit(room.width / 2, room.height);
  $("panes").classList.toggle("stacked", stacked);
  const { width, height } = $("prediction").getBoundingClientRect();
  const scale = fit(width, height) * zoom;
  // Centre on the labels, as far as that leaves no part of the pane empty.
  const start = (side, size, centre) =>
    size > side ? clamp(side / 2 - centre, side - size, 0) : (side - size) / 2;
  const tall = scale * aspect;
  return {
    across: scale,
    down: tall,
    left: start(width, stack.columns * scale, ((left + right) / 2) * scale) + pan[0] * zoom,
    top: start(height, stack.rows * tall, ((top + bottom) / 2) * tall) + pan[1] * zoom,
  };
}

function showSliders() {
  const { stack, plane } = view;
  const { width, level, low, high } = currentWindow();
  Object.assign($("width"), { min: 0, max: Math.max(high - low, width), value: width });
  Object.assign($("level"), { min: low, max: high, value: level });
  $("width-text").value = brief(width);
  $("level-text").value = brief(level);
  $("slice").value = view.slice;
  $("component").value = view.component;
  $("slice-text").value = `${plane.slice + 1} / ${stack.slices}`;
  $("component-text").value = `${plane.component + 1} / ${stack.components}`;
}

function render() {
  if (!view?.plane || $("cases").hidden) return;
  const { stack, plane } = view;
  const place = (view.place = layOut());
  const scan = scanRaster(stack, plane.image, currentWindow());
  const drawn = new Map([...modes].filter(([, mode]) => $("masks").checked && mode !== "off"));
  for (const id of PANES.filter((id) => plane[id])) {
    const extra = (toggle, values) => id === "prediction" && $(toggle).checked && values;
    const doubt = extra("uncertainty", plane.uncertainty);
    drawPane($(id).firstElementChild, {
      stack,
      place,
      scan,
      heat: doubt && uncertaintyRaster(stack, doubt),
      mask: plane[id],
      lines: $("boundaries").checked && plane[`${id}_boundaries`],
      modes: drawn,
      rival: extra("compare", plane.truth),
    });
  }
  showSliders();
  $("probe").textContent = "";
  $("viewer").dispatchEvent(new Event("drawn"));
}

function zoomBy(factor) {
  view.zoom = clamp(view.zoom * factor, 0.25, 32);
  render();
}

function probe(id, x, y) {
  const { stack, plane, place } = view;
  const column = Math.floor((x - place.left) / place.across);
  const row = Math.floor((y - place.top) / place.down);
  if (column < 0 || row < 0 || column >= stack.columns || row >= stack.rows) return "";
  const n = row * stack.columns + column;
  const bands = stack.rgb ? [0, 1, 2] : [0];
  const value = bands.map((band) => brief(plane.image[n + band * plane[id].length])).join(", ");
  const parts = [labels.get(plane[id][n])?.name, stack.hounsfield ? `${value} HU` : `value ${value}`];
  return [...parts.filter(Boolean), `row ${row}, column ${column}`].join(" · ");
}

function drag({ movementX, movementY, shiftKey, buttons }) {
  if (shiftKey || buttons & 2) {
    const { width, level } = currentWindow();
    setWindow(width * Math.exp(movementX / 200), level + (movementY * width) / 300);
  } else {
    view.pan = [view.pan[0] + movementX / view.zoom, view.pan[1] + movementY / view.zoom];
    render();
  }
}

function wireViewer() {
  let turned = 0;
  const wheel = (event) => {
    event.preventDefault();
    if (event.ctrlKey) return zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 150));
    turned += event.deltaMode ? event.deltaY * WHEEL_NOTCH : event.deltaY;
    if (Math.abs(turned) < WHEEL_NOTCH) return;
    goTo(view.slice + Math.sign(turned));
    turned = 0;
  };
  $("panes").addEventListener("wheel", wheel, { passive: false });
  for (const id of PANES) {
    const canvas = $(id).firstElementChild;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointerleave = () => ($("probe").textContent = "");
    canvas.onpointermove = (event) => {
      if (!view?.plane) return;
      if (canvas.hasPointerCapture(event.pointerId)) drag(event);
      else $("probe").textContent = probe(id, event.offsetX, event.offsetY);
    };
  }
  $("slice").oninput = () => goTo($("slice").valueAsNumber);
  $("component").oninput = () => goTo(view.slice, $("component").valueAsNumber);
  $("width").oninput = () => setWindow($("width").valueAsNumber, currentWindow().level);
  $("level").oninput = () => setWindow(currentWindow().width, $("level").valueAsNumber);
  $("preset").onchange = usePreset;
  $("reset").onclick = () => {
    $("preset").value = "";
    resetView();
  };
  for (const box of $("viewer").querySelectorAll("[type=checkbox]")) box.onchange = render;
  new ResizeObserver(render).observe($("panes"));
}
