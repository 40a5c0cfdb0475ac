// Where a slice lies in its pane. A `place` maps voxel edges to CSS pixels:
// x = left + column * across, y = top + row * down.

import { clamp } from "lamina/numbers.js";

const B_SCAN_SHAPES = [0.4, 0.75]; // the least and most height over width of a stretched retina

/** The height of a voxel on the screen over its width. */
export function voxelAspect(stack, { square, deepened }) {
  const [, down, across] = stack.spacing_mm;
  const actual = down && across ? down / across : 1;
  if (!stack.is_b_scan) return square ? 1 : actual;
  const [top, left, bottom, right] = stack.closeup;
  const [least, most] = B_SCAN_SHAPES.map((shape) => (shape * (right - left)) / (bottom - top));
  return deepened ? Math.max(actual, clamp(1, least, most)) : actual;
}

/** The pixels across a voxel at which `box`, as [top, left, bottom, right], just fits. */
export const fit = ([top, left, bottom, right], aspect, width, height) =>
  Math.min(width / (right - left), height / (bottom - top) / aspect);

/** Centre on `box`, as far as that leaves no part of the pane empty; then move by `pan` pixels. */
export function placeSlice({ stack, zoom, pan }, box, aspect, { width, height }) {
  const [top, left, bottom, right] = box;
  const across = fit(box, aspect, width, height) * zoom;
  const down = across * aspect;
  const start = (side, size, centre) =>
    size > side ? clamp(side / 2 - centre, side - size, 0) : (side - size) / 2;
  return {
    across,
    down,
    left: start(width, stack.columns * across, ((left + right) / 2) * across) + pan[0],
    top: start(height, stack.rows * down, ((top + bottom) / 2) * down) + pan[1],
  };
}

/** The [column, row], with their fractions, under a point of the pane. */
export const voxelAt = (place, [x, y]) => [
  (x - place.left) / place.across,
  (y - place.top) / place.down,
];
