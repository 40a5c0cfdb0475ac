// Drawing one slice on a canvas: where it lies, its grey values, and the labels over it.
// A `place` maps voxel edges to CSS pixels: x = left + column * across, y = top + row * down.

import { brief, clamp, css, html, roundStep } from "lamina/dom.js";

const FILL_ALPHA = 90;

const B_SCAN_SHAPES = [0.4, 0.75]; // the least and most height over width of a stretched retina

/** The height of a voxel on the screen over its width. */
export function voxelAspect(stack, square, deepened) {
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

export const pointOf = (place, [column, row]) => [
  place.left + column * place.across,
  place.top + row * place.down,
];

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

function fillRaster(stack, mask, colours) {
  let value, colour; // neighbours are mostly alike, and a look-up for each voxel would be slow
  return raster(stack, (data, at, n) => {
    if (mask[n] !== value) colour = colours.get((value = mask[n]));
    if (colour) setPixel(data, at, colour[0], colour[1], colour[2], FILL_ALPHA);
  });
}

/** Each label's voxel edges, set half a line inside it so that touching labels both show. */
function outlines({ rows, columns }, mask, values, place, inset) {
  const paths = new Map(values.map((value) => [value, new Path2D()]));
  const edge = (value, x, y, dx, dy) => {
    paths.get(value)?.moveTo(x, y);
    paths.get(value)?.lineTo(x + dx, y + dy);
  };
  const { across, down } = place;
  for (let row = 0, n = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, n++) {
      const value = mask[n];
      const x = place.left + column * across;
      const y = place.top + row * down;
      if (column === 0 || mask[n - 1] !== value) edge(value, x + inset, y, 0, down);
      const isLast = column === columns - 1;
      if (isLast || mask[n + 1] !== value) edge(value, x + across - inset, y, 0, down);
      if (mask[n - columns] !== value) edge(value, x, y + inset, across, 0);
      if (mask[n + columns] !== value) edge(value, x, y + down - inset, across, 0);
    }
  }
  return paths;
}

/**
 * `mask` as pictures of one label a voxel, each with those of `values` that it shows. A label that
 * shares voxels gets a picture to itself. `overlaps` maps a value to the labels that it stands for.
 */
function separated(mask, values, overlaps = {}) {
  const shared = new Set(Object.values(overlaps).flat());
  const pictures = values.filter((label) => shared.has(label)).reverse(); // regions lie beneath
  const alone = (label) => {
    const held = Object.keys(overlaps).filter((value) => overlaps[value].includes(label));
    const own = new Set([...held.map(Number), ...(label in overlaps ? [] : [label])]);
    return [Float64Array.from(mask, (value) => (own.has(value) ? label : NaN)), [label]];
  };
  const plain = values.filter((label) => !shared.has(label) && !(label in overlaps));
  return [...pictures.map(alone), [mask, plain]];
}

/** One line across the B-scan, from its depth in rows at each column, broken where it is NaN. */
function boundary(depths, place) {
  const path = new Path2D();
  depths.forEach((depth, column) => {
    const y = Math.floor(place.top + depth * place.down) + 0.5; // between pixels it would blur
    const point = [place.left + (column + 0.5) * place.across, y];
    if (Number.isNaN(depth)) return;
    if (column === 0 || Number.isNaN(depths[column - 1])) path.moveTo(...point);
    else path.lineTo(...point);
  });
  return path;
}

/** A bar along each axis, since a stretched picture has two scales. */
function drawScale(context, stack, place, { clientWidth, clientHeight: height }) {
  const [, down, across] = stack.spacing_mm;
  if (!down || !across) return;
  const room = Math.min(80, clientWidth / 6);
  const bar = (pixelsPerMm) => {
    const mm = roundStep(room / pixelsPerMm);
    return [mm * pixelsPerMm, mm < 1 ? `${brief(mm * 1000)} µm` : `${brief(mm)} mm`];
  };
  const [wide, wideText] = bar(place.across / across);
  const [tall, tallText] = bar(place.down / down);
  Object.assign(context, { fillStyle: "#fff", font: "11px sans-serif" });
  Object.assign(context, { shadowColor: "#000", shadowBlur: 3 });
  context.fillRect(12, height - 14, wide, 2);
  context.fillText(wideText, ...(room < 60 ? [18, height - 19] : [18 + wide, height - 9]));
  if (Math.abs(tall - wide) < 0.01 && tallText === wideText) return;
  context.fillRect(12, height - 12 - tall, 2, tall);
  context.fillText(tallText, 10, height - 18 - tall);
}

/** An outline is many short edges, which a line's own dashes would each start afresh. */
function dashes(context, colour) {
  const [dash, gap] = [[...colour, 255], [0, 0, 0, 110]]; // so that it shows on bright tissue too
  const squares = raster({ rows: 8, columns: 8 }, (data, at, n) =>
    setPixel(data, at, ...(n % 8 < 4 === n < 32 ? dash : gap)),
  );
  return context.createPattern(squares, "repeat");
}

/** A context in CSS pixels, on a canvas that is cleared and as sharp as the screen. */
export function clearCanvas(canvas) {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Two lines through a voxel, with a gap so that they do not hide it. */
function drawCrosshair(context, box, [x, y], colours) {
  const [left, top, width, height] = box;
  const gap = 9;
  context.globalAlpha = 0.75;
  context.fillStyle = colours.across;
  context.fillRect(left, Math.floor(y), Math.max(x - gap - left, 0), 1);
  context.fillRect(x + gap, Math.floor(y), Math.max(left + width - x - gap, 0), 1);
  context.fillStyle = colours.down;
  context.fillRect(Math.floor(x), top, 1, Math.max(y - gap - top, 0));
  context.fillRect(Math.floor(x), y + gap, 1, Math.max(top + height - y - gap, 0));
  context.globalAlpha = 1;
}

/**
 * Draw the `scan`, any `tint` over it, and the labels of `mask`. `modes` maps each label to draw to
 * "outline" or "fill". `lines` are the boundaries of `layers`, in place of their outlines. `rival`
 * is a mask to show in white, and `proposal` one to show in dashes.
 */
export function drawSlice(canvas, picture) {
  const { stack, place, scan, tint, mask, lines, modes, rival, labels, layers } = picture;
  const context = clearCanvas(canvas);
  const box = [place.left, place.top, stack.columns * place.across, stack.rows * place.down];
  const stroke = (path, colour, lineWidth) => {
    Object.assign(context, { strokeStyle: css(colour), lineWidth });
    context.stroke(path);
  };
  const colourOf = (value) => labels.get(value).colour;

  context.imageSmoothingQuality = "high";
  context.drawImage(scan, ...box);
  context.imageSmoothingEnabled = false;
  if (tint) context.drawImage(tint, ...box);
  const shown = [...modes.keys()];
  if (picture.proposal) {
    for (const [value, path] of outlines(stack, picture.proposal, shown, place, 0)) {
      Object.assign(context, { strokeStyle: dashes(context, colourOf(value)), lineWidth: 1.8 });
      context.stroke(path);
    }
  }
  for (const [own, values] of separated(mask, shown, picture.overlaps)) {
    const filled = values.filter((value) => modes.get(value) === "fill");
    if (filled.length) {
      const colours = new Map(filled.map((value) => [value, colourOf(value)]));
      context.drawImage(fillRaster(stack, own, colours), ...box);
    }
    const outlined = values.filter((value) => !(lines && layers.includes(value)));
    for (const [value, path] of outlines(stack, own, outlined, place, 0.75)) {
      stroke(path, colourOf(value), 1.5);
    }
  }
  // A line takes the colour of the layer below it; the last is the floor of the last layer.
  for (let n = 0; lines && n <= layers.length; n++) {
    const value = layers[Math.min(n, layers.length - 1)];
    const depths = lines.subarray(n * stack.columns, (n + 1) * stack.columns);
    if (modes.has(value)) stroke(boundary(depths, place), colourOf(value), 1.3);
  }
  for (const [own, values] of rival ? separated(rival, shown, stack.overlaps?.truth) : []) {
    for (const path of outlines(stack, own, values, place, 0).values()) {
      stroke(path, [255, 255, 255], 1);
    }
  }
  const { crosshair } = picture;
  if (crosshair) drawCrosshair(context, box, pointOf(place, crosshair.at), crosshair.colours);
  drawScale(context, stack, place, canvas);
}
