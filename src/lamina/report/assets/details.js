// The panel beside the viewer: reasons, the decision, measurements, and how labels are drawn.

const MODES = { outline: "Outline", fill: "Fill", off: "Off" };

function showDetails(item) {
  $("name").textContent = item.name;
  $("score").replaceChildren(scoreBadge(item));
  $("reasons").replaceChildren(...item.reasons.map((reason) => html("li", {}, reason)));
  $("tables").replaceChildren(...item.tables.map(tableSection));
  $("accepted").disabled = Boolean(item.failure);
  $("legend-box").hidden = !item.stack;
  $("note").value = reviewOf(item).note;
  showDecision(item);
}

function showDecision(item) {
  for (const id of ["accepted", "flagged"]) {
    $(id).setAttribute("aria-pressed", reviewOf(item).decision === id);
  }
}

function buildLegend() {
  const buttons = [];
  const refresh = () => {
    for (const { button, values, mode } of buttons) {
      button.setAttribute("aria-pressed", values.every((value) => modes.get(value) === mode));
    }
    render();
  };
  const addRow = (name, values, mark) => {
    const choices = Object.entries(MODES).map(([mode, text]) => {
      const button = html("button", {}, text);
      button.onclick = () => {
        for (const value of values) modes.set(value, mode);
        refresh();
      };
      buttons.push({ button, values, mode });
      return button;
    });
    const group = html("div", { class: "modes", role: "group", "aria-label": name }, choices);
    $("legend").append(html("span", {}, mark, name), group);
  };
  if (labels.size > 1) addRow("All labels", [...labels.keys()]);
  for (const { name, value } of report.labels) addRow(name, [value], swatch(value));
  refresh();
}
