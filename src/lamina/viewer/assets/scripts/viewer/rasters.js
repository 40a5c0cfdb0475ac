// Pictures of one pixel a voxel.

import { html } from "lamina/dom.js";

const FILL_ALPHA = 90;

/** A canvas of one pixel per voxel. `paint` sets the pixel at byte `at` from voxel `n`. */
export function raster({ rows, columns }, paint) {
  const canvas = html("canvas", { width: columns, height: rows });
  const pixels = new ImageData(columns, rows);
  for (let n = 0; n < rows * columns; n++) paint(pixels.data, 4 * n, n);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

export function setPixel(data, at, red, green, blue, alpha) {
  data[at] = red;
  data[at + 1] = green;
  data[at + 2] = blue;
  data[at + 3] = alpha;
}

export function scanRaster(stack, image, { width, level }) {
  const next = stack.rgb ? stack.rows * stack.columns : 0;
  const shade = (n) => ((image[n] - level) / width + 0.5) * 255;
  return raster(stack, (data, at, n) =>
    setPixel(data, at, shade(n), shade(n + next), shade(n + 2 * next), 255),
  );
}

/** The scale ends at 50%, where two labels are equally likely. */
export const uncertaintyRaster = (stack, percent) =>
  raster(stack, (data, at, n) => {
    const share = Math.min(percent[n] / 50, 1);
    setPixel(data, at, 255, 255 * share, 200 * (1 - share), 230 * share);
  });

export const fillRaster = (stack, mask, colours) =>
  raster(stack, (data, at, n) => {
    const colour = colours.get(mask[n]);
    if (colour) setPixel(data, at, colour[0], colour[1], colour[2], FILL_ALPHA);
  });
