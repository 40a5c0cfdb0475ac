// The view of all cases together.

import { blandAltman } from "lamina/charts/bland_altman.js";
import { tableSection } from "lamina/charts/table.js";
import { $, fill, html, showMessages } from "lamina/dom.js";

const KEY =
  "Bland–Altman plots. The solid line is the bias, and the dashed lines are the 95% limits of " +
  "agreement. Click a point to open its case.";

/** `open(name, frame)` opens a case. */
export function buildSummary({ tiles, notes, tables, plots }, labels, open) {
  const tile = ([name, value, detail]) =>
    html("section", {}, name, html("b", {}, value), html("span", { class: "quiet" }, detail));
  fill($("summary"), {}, [
    html("div", { class: "tiles" }, tiles.map(tile)),
    showMessages(html("div", { class: "alert mild" }), notes),
    tables.map((table) => tableSection(table, labels, open)),
    plots.length > 0 && [
      html("h2", {}, "Agreement with the truth"),
      html("p", { class: "quiet" }, KEY),
      html("div", { class: "plots" }, plots.map((plot) => blandAltman(plot, labels, open))),
    ],
  ]);
}
