// What stands around the viewer: reasons, the decision, measurements and the legend.

const MODES = { outline: "Outline", fill: "Fill", off: "Off" };

function showDetails(item) {
  $("name").textContent = item.name;
  $("score").replaceChildren(scoreBadge(item));
  $("reasons").replaceChildren(...item.reasons.map((reason) => html("li", {}, reason)));
  $("tables").replaceChildren(...item.tables.map(tableSection));
  $("curves").replaceChildren(...item.curves.map(curveSection));
  $("accepted").disabled = Boolean(item.failure);
  $("note").value = reviewOf(item).note;
  showDecision(item);
}

function showDecision(item) {
  for (const id of ["accepted", "flagged"]) {
    $(id).setAttribute("aria-pressed", reviewOf(item).decision === id);
  }
}

/** Three buttons that set every label, then a button for each that steps through the modes. */
function buildLegend() {
  const names = Object.keys(MODES);
  const set = (values, mode) => {
    for (const value of values) modes.set(value, mode);
    for (const [value, chip] of chips) chip.dataset.mode = modes.get(value);
    for (const [name, button] of all) {
      button.setAttribute("aria-pressed", [...modes.values()].every((own) => own === name));
    }
    render();
  };
  const all = names.map((name) => [
    name,
    html("button", { onclick: () => set(labels.keys(), name) }, MODES[name]),
  ]);
  const chips = report.labels.map(({ value, name, colour }) => {
    const onclick = () => set([value], names[(names.indexOf(modes.get(value)) + 1) % names.length]);
    const mark = html("i", { style: `--colour: ${css(colour)}` });
    return [value, html("button", { onclick, title: "Outline, fill or hide" }, mark, name)];
  });
  const buttons = (pairs) => pairs.map(([, button]) => button);
  $("legend").append(html("div", { class: "modes" }, buttons(all)), ...buttons(chips));
  set([]);
}

function curveSection({ title, lines }) {
  const series = lines.map(({ label, values }) => [values, css(labels.get(label).colour)]);
  return html("section", {}, html("h3", {}, title), lineChart(title, series));
}
