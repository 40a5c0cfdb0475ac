// The nine ETDRS sectors.

import { html, svg } from "lamina/dom.js";

export function etdrsPath(radii) {
  const circles = radii.map((r) => `M${r} 0A${r} ${r} 0 1 0 ${-r} 0A${r} ${r} 0 1 0 ${r} 0`);
  const [near, far] = [radii[0], radii[2]].map((r) => r * Math.SQRT1_2);
  const corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]];
  const spokes = corners.map(([x, y]) => `M${x * near} ${y * near}L${x * far} ${y * far}`);
  return [...circles, ...spokes].join("");
}

/** The sectors as they lie on the map. The centre is drawn larger, to hold its number. */
export function etdrsChart(retina, sectors) {
  const text = (words, [x, y], radius, more = {}) =>
    svg("text", { x: x * radius, y: y * radius + 4, "text-anchor": "middle", ...more }, words);
  const value = ({ name, text: words, ring, towards }) =>
    text([words, svg("title", {}, name)], towards, [0, 33, 60][ring], { class: "value" });
  const chart = svg(
    "svg",
    { id: "etdrs", viewBox: "-90 -90 180 180", role: "img", "aria-label": "ETDRS sectors" },
    svg("path", { class: "sector", d: etdrsPath([19, 47, 74]) }),
    sectors.map(value),
    retina.sides.map(({ letter, towards }) => text(letter, towards, 83)),
  );
  return html("figure", {}, chart, html("figcaption", {}, retina.eye));
}
