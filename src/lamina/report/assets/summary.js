// The view of all cases together.

function buildSummary() {
  const { tiles, notes, tables, plots } = report.summary;
  const tile = ([name, value, detail]) =>
    html("section", {}, name, html("b", {}, value), html("span", { class: "quiet" }, detail));
  const key =
    "Bland–Altman plots. The solid line is the bias, and the dashed lines are the 95% limits " +
    "of agreement. Click a point to open its case.";
  fill($("summary"), {}, [
    html("div", { class: "tiles" }, tiles.map(tile)),
    notes.length > 0 && html("div", { class: "alert" }, notes.map((note) => html("p", {}, note))),
    tables.map(tableSection),
    plots.length > 0 && [
      html("h2", {}, "Agreement with the truth"),
      html("p", { class: "quiet" }, key),
      html("div", { class: "plots" }, plots.map(blandAltman)),
    ],
  ]);
}
