// Lines over a shared axis, with their values at the pointer written below.

import { axes, scale } from "lamina/charts/axes.js";
import { html, svg } from "lamina/dom.js";
import { brief } from "lamina/numbers.js";

const BOX = { width: 360, height: 160, left: 48, right: 350, top: 6, bottom: 122 };

/**
 * Each of `series` has a `name`, a `colour`, and `values` at `x.values`; NaN breaks its line.
 * Returns the `figure`, and `mark(n)`, which sets where the readout rests. `onPick` gets an index.
 */
export function lineChart({ x, y, series, onPick }) {
  const known = series.flatMap(({ values }) => [...values]).filter(Number.isFinite);
  const across = scale(x.values, BOX.left, BOX.right, { margin: 0.01, whole: x.whole });
  const up = scale(known.length ? known : [0], BOX.bottom, BOX.top);
  const curve = ({ values, colour }) => {
    const step = (value, n) => {
      if (Number.isNaN(value)) return "";
      const pen = Number.isFinite(values[n - 1]) ? "L" : "M";
      return `${pen}${across.at(x.values[n])} ${up.at(value)}`;
    };
    return svg("path", { d: Array.from(values, step).join(""), fill: "none", stroke: colour });
  };
  const cursor = svg("line", { class: "cursor", y1: BOX.top, y2: BOX.bottom });
  const readout = html("figcaption", { class: "readout" });
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${BOX.width} ${BOX.height}`, role: "img", "aria-label": y.title },
    axes(across, up, x.unit ? `${x.title} (${x.unit})` : x.title, `${y.title} (${y.unit})`),
    series.map(curve),
    cursor,
  );

  function read(n) {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, across.at(x.values[n]));
    const value = ({ name, colour, values }) => {
      const number = Number.isNaN(values[n]) ? "–" : `${brief(values[n])} ${y.unit}`;
      const key = html("i", { class: "swatch", style: `background: ${colour}` });
      return html("span", {}, key, `${name} ${number}`);
    };
    const place = x.unit ? `At ${brief(x.values[n])} ${x.unit}` : `${x.title} ${x.values[n]}`;
    readout.replaceChildren(html("span", {}, place), ...series.map(value));
  }

  function nearest({ clientX, clientY }) {
    const point = new DOMPoint(clientX, clientY).matrixTransform(chart.getScreenCTM().inverse());
    const distance = (n) => Math.abs(across.at(x.values[n]) - point.x);
    return x.values.reduce((best, _, n) => (distance(n) < distance(best) ? n : best), 0);
  }

  let resting = 0;
  const mark = (n) => read((resting = Math.max(n, 0)));
  chart.onpointermove = (event) => read(nearest(event));
  chart.onpointerleave = () => read(resting);
  if (onPick) chart.onclick = (event) => onPick(nearest(event));
  mark(0);
  return { figure: html("figure", {}, chart, readout), mark };
}
