// Drawing one slice on a 2D canvas, at a `place` from placement.js.

import { css } from "lamina/dom.js";
import { brief, roundStep } from "lamina/numbers.js";
import { fillRaster, raster, setPixel } from "lamina/viewer/rasters.js";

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
function drawScale(context, stack, place, height) {
  const [, down, across] = stack.spacing_mm;
  if (!down || !across) return;
  const bar = (pixelsPerMm, room) => {
    const mm = roundStep(room / pixelsPerMm);
    return [mm * pixelsPerMm, mm < 1 ? `${brief(mm * 1000)} µm` : `${brief(mm)} mm`];
  };
  const [wide, wideText] = bar(place.across / across, 80);
  const [tall, tallText] = bar(place.down / down, 80);
  Object.assign(context, { fillStyle: "#fff", font: "11px sans-serif" });
  Object.assign(context, { shadowColor: "#000", shadowBlur: 3 });
  context.fillRect(12, height - 14, wide, 2);
  context.fillText(wideText, 18 + wide, height - 9);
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

/**
 * `modes` maps each label to draw to "outline" or "fill". `rival` is a mask to show in white, and
 * `proposal` one to show in dashes, never filled.
 */
export function drawPane(canvas, picture) {
  const { stack, place, scan, heat, mask, lines, modes, rival, labels, layers } = picture;
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const box = [place.left, place.top, stack.columns * place.across, stack.rows * place.down];
  const stroke = (path, colour, lineWidth) => {
    Object.assign(context, { strokeStyle: css(colour), lineWidth });
    context.stroke(path);
  };
  const colourOf = (value) => labels.get(value).colour;

  context.imageSmoothingQuality = "high";
  context.drawImage(scan, ...box);
  context.imageSmoothingEnabled = false;
  if (heat) context.drawImage(heat, ...box);
  const shown = [...modes.keys()];
  if (picture.proposal) {
    for (const [value, path] of outlines(stack, picture.proposal, shown, place, 0)) {
      Object.assign(context, { strokeStyle: dashes(context, colourOf(value)), lineWidth: 1.6 });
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
  drawScale(context, stack, place, height);
}
