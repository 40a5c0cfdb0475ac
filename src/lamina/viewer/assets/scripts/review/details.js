// What stands around the viewer: a case's name, warnings, reasons, tables and curves.

import { lineChart } from "lamina/charts/line_chart.js";
import { tableSection } from "lamina/charts/table.js";
import { $, css, html, showMessages } from "lamina/dom.js";
import { badges } from "lamina/review/queue.js";

let shown = new AbortController();

export function showDetails(item, labels, viewer) {
  shown.abort();
  shown = new AbortController();
  $("name").textContent = item.name;
  $("score").replaceChildren(...badges(item));
  showMessages($("warnings"), item.warnings);
  $("reasons").replaceChildren(...item.reasons.map((reason) => html("li", {}, reason)));
  $("tables").replaceChildren(...item.panels.tables.map((table) => tableSection(table, labels)));
  $("curves").replaceChildren(...item.panels.curves.map((curve) => curveSection(curve, labels, viewer)));
}

/** Sizes through a cine. A line marks the frame in the viewer, and a click opens another. */
function curveSection({ title, unit, frames, lines }, labels, viewer) {
  const series = lines
    .filter(({ label }) => labels.has(label))
    .map(({ label, values }) => {
      const { name, colour } = labels.get(label);
      return { name, colour: css(colour), values: values.map((value) => value ?? NaN) };
    });
  const { figure, mark } = lineChart({
    x: { title: "Frame", values: frames, whole: true },
    y: { title, unit },
    series,
    onPick: (n) => viewer.goTo(viewer.view.slice, frames[n] - 1),
  });
  const follow = () => mark(frames.indexOf(viewer.view.plane.component + 1));
  viewer.addEventListener("drawn", follow, { signal: shown.signal });
  return html("section", {}, html("h3", {}, `${title} through the frames`), figure);
}
