// The 16 AHA segments as seen from the apex: the septum at the left, anterior at the top, and the
// base outermost.

import { rampBar, rampColour } from "lamina/charts/thickness_map.js";
import { css, html, svg } from "lamina/dom.js";

const RADII = [100, 72, 44, 12];
const SIDES = [["septal", 0, -90], ["anterior", 90, 0], ["lateral", 180, 90], ["inferior", 270, 0]];

function point(radius, degrees) {
  const angle = (degrees * Math.PI) / 180;
  return [-radius * Math.cos(angle), -radius * Math.sin(angle)];
}

function wedge([name, level, start, width], n, { values, texts, unit, most }) {
  const [outer, inner] = RADII.slice(level);
  const end = start + width;
  const d = `M${point(outer, start)}A${outer} ${outer} 0 0 1 ${point(outer, end)}
    L${point(inner, end)}A${inner} ${inner} 0 0 0 ${point(inner, start)}Z`;
  const share = values[n] / most;
  const fill = values[n] === null ? "var(--raised)" : css(rampColour(share));
  const [x, y] = point((outer + inner) / 2, start + width / 2);
  const style = `font-size: 9px; fill: ${share > 0.62 ? "#000" : "#fff"}`;
  return svg(
    "g",
    { class: "segment" },
    svg("title", {}, `${n + 1}, ${name}: ${texts[n]} ${unit}`),
    svg("path", { d, fill, stroke: "var(--panel)" }),
    svg("text", { x, y: y + 3, "text-anchor": "middle", style }, texts[n]),
  );
}

function chart(places, view) {
  const side = ([name, degrees, turn]) => {
    const transform = `translate(${point(108, degrees)}) rotate(${turn})`;
    return svg("text", { transform, y: 3, "text-anchor": "middle", style: "font-size: 9px" }, name);
  };
  const ends = ["0", `${view.most} ${view.unit}`].map((text) => html("span", {}, text));
  return [
    svg(
      "svg",
      { viewBox: "-116 -116 232 236", role: "img", "aria-label": `Bull's-eye: ${view.title}` },
      places.map((place, n) => wedge(place, n, view)),
      SIDES.map(side),
    ),
    rampBar(),
    html("div", { class: "ends" }, ends),
  ];
}

let chosenTitle = null; // so that the next case shows the same quantity

/** Returns the `figure`, and the `choice` of what it shows. */
export function bullsEye({ places, views }) {
  const choice = html("select", { "aria-label": "Quantity", style: "font-weight: 400" });
  choice.append(...views.map(({ title }) => new Option(title, title)));
  choice.selectedIndex = Math.max(0, views.findIndex(({ title }) => title === chosenTitle));
  const figure = html("figure", { class: "bulls-eye", style: "max-width: 290px; margin: auto" });
  const draw = () => figure.replaceChildren(...chart(places, views[choice.selectedIndex]));
  choice.onchange = () => {
    chosenTitle = choice.value;
    draw();
  };
  draw();
  return { choice, figure: html("div", { class: "maps" }, figure) };
}
