// Which case and view are open, and the keys.

let current = null;

function showView(name) {
  for (const id of ["cases", "summary"]) {
    $(id).hidden = id !== name;
    $(`show-${id}`).setAttribute("aria-pressed", id === name);
  }
  if (name === "summary" && !$("summary").firstChild) buildSummary();
}

function openCase(item) {
  if (!item) return;
  showView("cases");
  markCurrent(item);
  current = item;
  location.replace(`#${item.id}`); // a reload comes back to this case
  showDetails(item);
  viewCase(item);
  showMaps(item);
}

const stepCase = (step) => openCase(listed[listed.indexOf(current) + step]);

/** Make a decision and move on, or take it back if it was already made. */
function decide(decision) {
  const undo = reviewOf(current).decision === decision;
  record(current, { decision: undo ? "" : decision });
  showDecision(current);
  showProgress([current]);
  if (undo) return;
  stepCase(1);
  if ($("filter").value !== "all") showQueue();
}

const KEYS = {
  n: () => stepCase(1),
  p: () => stepCase(-1),
  // A key held down must not accept a run of cases unseen.
  a: (event) => event.repeat || $("accepted").click(),
  f: (event) => event.repeat || $("flagged").click(),
};
const VIEWER_KEYS = {
  arrowup: () => goTo(view.slice - 1),
  arrowdown: () => goTo(view.slice + 1),
  arrowleft: () => stepSideways(-1),
  arrowright: () => stepSideways(1),
  l: () => $("masks").click(),
  "+": () => zoomBy(1.25),
  "=": () => zoomBy(1.25),
  "-": () => zoomBy(0.8),
};

function stepSideways(step) {
  if (view.stack.components > 1) goTo(view.slice, view.component + step);
  else goTo(view.slice + step);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || $("cases").hidden) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("#search, #note")) {
    if (key === "enter" || key === "escape") event.target.blur();
    return;
  }
  if (event.target.matches("select") && key.startsWith("arrow")) return;
  if (event.target.matches("#width, #level") && /^arrow(left|right)$/.test(key)) return;
  const action = KEYS[key] ?? (view && VIEWER_KEYS[key]);
  if (!action) return;
  event.preventDefault();
  action(event);
}

function start() {
  const failed = report.cases.filter(FILTERS.failed);
  $("show-failed").hidden = !failed.length;
  $("show-failed").textContent = `${failed.length} failed`;
  $("show-failed").onclick = () => {
    $("filter").value = "failed";
    showQueue();
    openCase(failed[0]);
  };
  for (const id of ["cases", "summary"]) $(`show-${id}`).onclick = () => showView(id);
  for (const id of ["accepted", "flagged"]) $(id).onclick = () => decide(id);
  for (const id of ["search", "filter", "order"]) $(id).oninput = showQueue;
  $("save").onclick = saveDecisions;
  $("note").oninput = () => {
    record(current, { note: $("note").value });
    showProgress([]);
  };
  const restore = () => {
    restoreDecisions();
    showProgress(report.cases);
    if (current) showDetails(current);
  };
  addEventListener("storage", restore); // the same report, open in another tab
  addEventListener("keydown", onKey);

  restore();
  wireViewer();
  buildLegend();
  showQueue();
  openCase(report.cases.find((item) => `#${item.id}` === location.hash) ?? listed[0]);
}

start();
