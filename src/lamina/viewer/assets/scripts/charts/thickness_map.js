// A thickness map as on a fundus picture. A red line marks the B-scan in the viewer, and a click
// opens another.

import { etdrsPath } from "lamina/charts/etdrs.js";
import { css, html } from "lamina/dom.js";
import { brief, clamp } from "lamina/numbers.js";
import { raster, setPixel } from "lamina/viewer/rasters.js";

const RAMP = [[48, 18, 89], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

export function rampColour(share) {
  const at = clamp(share, 0, 0.9999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return from.map((value, n) => value + (to[n] - value) * (at % 1));
}

export const rampBar = () =>
  html("div", { class: "ramp", style: `background: linear-gradient(90deg, ${RAMP.map(css)})` });

/** Returns the `figure`, and `markSlice`, which draws it for the viewer's slice. */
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
