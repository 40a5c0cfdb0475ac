// Charts, as SVG or on a canvas. Their numbers come with the page; this only draws them.

import { brief, clamp, css, html, plain, roundStep, svg, swatch } from "lamina/dom.js";
import { raster, setPixel } from "lamina/picture.js";

/** A linear map of `values` onto `from`..`to`, with round ticks. `margin` is a share of it. */
function scale(values, from, to, { margin = 0.1, whole = false } = {}) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const room = most > least ? margin * (most - least) : 0.1 * (Math.abs(most) || 1);
  const [low, high] = [least - room, most + room];
  const step = Math.max(roundStep((high - low) / 3), whole ? 1 : 0);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(n * step);
  return { from, to, ticks, at: (value) => from + ((value - low) / (high - low)) * (to - from) };
}

const text = (words, x, y, anchor = "middle", more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, ...more }, words);

/** A line across the chart at `value`. */
const level = (x, y, value, kind) =>
  svg("line", { class: kind, x1: x.from, x2: x.to, y1: y.at(value), y2: y.at(value) });

/** Rules, numbered ticks and a title for each of two scales. */
const axes = (x, y, xTitle, yTitle) => [
  ...y.ticks.map((at) => level(x, y, at, "rule")),
  svg(
    "g",
    { class: "y-axis" },
    y.ticks.map((at) => text(plain(at), x.from - 6, y.at(at) + 4, "end")),
    text(yTitle, -(y.from + y.to) / 2, 10, "middle", { transform: "rotate(-90)" }),
  ),
  svg(
    "g",
    { class: "x-axis" },
    x.ticks.map((at) => text(plain(at), x.at(at), y.from + 15)),
    text(xTitle, (x.from + x.to) / 2, y.from + 32),
  ),
];

const LINE_BOX = { width: 360, height: 140, left: 48, right: 350, top: 6, bottom: 104 };

/**
 * Each of `series` has a `name`, a `colour`, and `values` at `x.values`; NaN breaks its line.
 * Returns the `figure`, and `mark(n)`, which sets where the readout rests. `onPick` gets an index.
 * Each of `flags` has a `name` to write `at` a value of x.
 */
export function lineChart({ x, y, series, flags = [], onPick }) {
  const known = series.flatMap(({ values }) => [...values]).filter(Number.isFinite);
  const across = scale(x.values, LINE_BOX.left, LINE_BOX.right, { margin: 0.01, whole: x.whole });
  const up = scale(known.length ? known : [0], LINE_BOX.bottom, LINE_BOX.top);
  const curve = ({ values, colour }) => {
    const step = (value, n) => {
      if (Number.isNaN(value)) return "";
      const pen = Number.isFinite(values[n - 1]) ? "L" : "M";
      return `${pen}${across.at(x.values[n])} ${up.at(value)}`;
    };
    return svg("path", { d: Array.from(values, step).join(""), fill: "none", stroke: colour });
  };
  const flag = ({ name, at }) => {
    const [x1, y1, y2] = [across.at(at), LINE_BOX.top, LINE_BOX.bottom];
    const isLate = x1 > LINE_BOX.right - 24;
    return [
      svg("line", { class: "limit", x1, x2: x1, y1, y2 }),
      text(name, x1 + (isLate ? -4 : 4), y1 + 9, isLate ? "end" : "start", { class: "value" }),
    ];
  };
  const cursor = svg("line", { class: "cursor", y1: LINE_BOX.top, y2: LINE_BOX.bottom });
  const readout = html("figcaption", { class: "readout" });
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${LINE_BOX.width} ${LINE_BOX.height}`, role: "img", "aria-label": y.title },
    axes(across, up, x.unit ? `${x.title} (${x.unit})` : x.title, `${y.title} (${y.unit})`),
    series.map(curve),
    flags.map(flag),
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

const PLOT_BOX = { width: 360, height: 240, left: 48, right: 314, top: 10, bottom: 202 };

/** A Bland–Altman plot. `open(name, frame)` opens the case of a point. */
export function blandAltman(plot, labels, open) {
  const { title, unit, points, bias, limits } = plot;
  const label = labels.get(plot.label);
  const x = scale(points.map((point) => point.mean), PLOT_BOX.left, PLOT_BOX.right);
  const differences = [0, ...limits, ...points.map((point) => point.difference)];
  const y = scale(differences, PLOT_BOX.bottom, PLOT_BOX.top);
  const marked = (value, kind) => [
    level(x, y, value, kind),
    text(brief(value), PLOT_BOX.right + 5, y.at(value) + 4, "start", { class: "value" }),
  ];
  const dot = ({ name, case: target, frame, mean, difference }) =>
    svg(
      "circle",
      {
        class: "point",
        cx: x.at(mean),
        cy: y.at(difference),
        r: points.length > 200 ? 2 : 4,
        style: `fill: ${label ? css(label.colour) : "var(--accent)"}`,
        onclick: () => open(target, frame),
      },
      svg("title", {}, `${name}: ${brief(difference)} ${unit}`),
    );
  const apart = limits.length && y.at(limits[0]) - y.at(bias) > 11;
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${PLOT_BOX.width} ${PLOT_BOX.height}`,
      role: "img",
      "aria-label": `Bland–Altman plot of ${title}`,
    },
    axes(x, y, `Mean of the two (${unit})`, `${plot.mask_title} − truth (${unit})`),
    marked(bias, "bias"),
    limits.flatMap((limit) => (apart ? marked(limit, "limit") : level(x, y, limit, "limit"))),
    points.map(dot),
  );
  return html(
    "section",
    {},
    html("h3", {}, html("span", {}, swatch(label), title)),
    chart,
    html("p", { class: "quiet" }, plot.note),
    plot.left_out ? html("p", { class: "left-out" }, plot.left_out) : null,
  );
}

function etdrsPath(radii) {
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

const RAMP = [[48, 18, 89], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

function rampColour(share) {
  const at = clamp(share, 0, 0.9999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return from.map((value, n) => value + (to[n] - value) * (at % 1));
}

const rampBar = () =>
  html("div", { class: "ramp", style: `background: linear-gradient(90deg, ${RAMP.map(css)})` });

/**
 * A thickness map as on a fundus picture. A red line marks the B-scan in the viewer, and a click
 * opens another. Returns the `figure`, and `markSlice`, which draws it for the viewer's slice.
 */
export function thicknessMap(retina, values, viewer) {
  const sorted = values.filter(Number.isFinite).sort();
  const [low, high] = [0.01, 0.99].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
  const picture = raster(retina, (data, at, n) => {
    if (Number.isNaN(values[n])) return;
    setPixel(data, at, ...rampColour((values[n] - low) / (high - low || 1)), 255);
  });
  const grid = retina.grid_mm;
  const aspect = grid ? grid.height / grid.width : 1;
  const [width, height] = [1, aspect].map((side) => Math.ceil((360 * side) / Math.max(1, aspect)));
  const canvas = html("canvas", { id: "thickness-map", width, height });
  canvas.style.width = `${width / 3.6}%`;

  const readout = html("span", { class: "readout" });
  const index = (share, length) => clamp(Math.floor(share * length), 0, length - 1);
  const rowAt = ({ offsetY }) => index(offsetY / canvas.clientHeight, retina.rows);
  const columnAt = ({ offsetX }) => index(offsetX / canvas.clientWidth, retina.columns);
  const lineAt = retina.vertical ? columnAt : rowAt;
  canvas.onclick = (event) => retina.slices && viewer.goTo(retina.slices[lineAt(event)]);
  canvas.onpointerleave = () => (readout.textContent = "");
  canvas.onpointermove = (event) => {
    const value = values[rowAt(event) * retina.columns + columnAt(event)];
    readout.textContent = Number.isNaN(value) ? "" : `${brief(value)} ${retina.unit}`;
  };

  function markSlice() {
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    context.drawImage(picture, 0, 0, width, height);
    Object.assign(context, { strokeStyle: "#fffc", lineWidth: 1.5, fillStyle: "#ff5a52" });
    if (retina.slices) {
      const { slice } = viewer.view;
      const line = (retina.slices.indexOf(slice) + retina.slices.lastIndexOf(slice)) / 2;
      const share = (line + 0.5) / retina.slices.length;
      if (retina.vertical) context.fillRect(share * width - 1, 0, 2, height);
      else context.fillRect(0, share * height - 1, width, 2);
    }
    if (!grid) return;
    const pixels = (mm) => (mm * width) / grid.width;
    context.save();
    context.translate(pixels(grid.x), pixels(grid.y));
    context.stroke(new Path2D(etdrsPath([0.5, 1.5, 3].map(pixels))));
    context.restore();
  }

  const [least, most] = [low, high].map((end) => html("span", {}, brief(end)));
  const ends = html("div", { class: "ends" }, least, readout, most);
  return { figure: html("figure", {}, canvas, rampBar(), ends), markSlice };
}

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

function segments(places, view) {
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

/**
 * The 16 AHA segments as seen from the apex: the septum at the left, anterior at the top, and the
 * base outermost. Returns the `figure`, and the `choice` of what it shows.
 */
export function bullsEye({ places, views }) {
  const choice = html("select", { "aria-label": "Quantity", style: "font-weight: 400" });
  choice.append(...views.map(({ title }) => new Option(title, title)));
  choice.selectedIndex = Math.max(0, views.findIndex(({ title }) => title === chosenTitle));
  const figure = html("figure", { class: "bulls-eye", style: "max-width: 290px; margin: auto" });
  const draw = () => figure.replaceChildren(...segments(places, views[choice.selectedIndex]));
  choice.onchange = () => {
    chosenTitle = choice.value;
    draw();
  };
  draw();
  return { choice, figure: html("div", { class: "maps" }, figure) };
}
