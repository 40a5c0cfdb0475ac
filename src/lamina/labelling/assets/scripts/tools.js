// What each tool does to a slice. `start(editor, choice, point)` begins a gesture, and returns the
// function that takes its further points, if it has any. `choice` is the palette.

import { $ } from "lamina/dom.js";
import { depthsOf, moveBoundary, ranksOf } from "lamina/label/boundaries.js";
import { piece, polygon, sweep } from "lamina/label/shapes.js";
import { clamp } from "lamina/numbers.js";

/** Sets a voxel to `value`, unless another structure is to be kept there. */
function painter(editor, value) {
  const { drawn, plane } = editor.stroke;
  const kept = $("protect").checked && editor.labels.has(value) && editor.shown(plane);
  return (n) => {
    if (!kept || !editor.labels.has(kept[n]) || kept[n] === value) drawn[n] = value;
  };
}

const brush = (valueOf) => (editor, choice, first) => {
  const [{ stack }, { across, down }] = [editor.stroke, editor.view.place];
  const paint = painter(editor, valueOf(editor, choice));
  let last = first;
  const move = (point) => {
    sweep(stack, last, point, $("size").valueAsNumber, down / across, paint);
    last = point;
  };
  move(first);
  return move;
};

function indexAt({ rows, columns }, [x, y]) {
  const inside = x >= 0 && y >= 0 && x < columns && y < rows;
  return inside ? Math.floor(y) * columns + Math.floor(x) : null;
}

/** Inside an outline that was drawn, all of it; elsewhere, the region that is shown. */
function fill(editor, choice, point) {
  const { stack, drawn, plane } = editor.stroke;
  const start = indexAt(stack, point);
  if (start === null) return;
  const own = piece(stack, drawn, start);
  const { voxels } = own.around.has(null) ? piece(stack, editor.shown(plane), start) : own;
  voxels.forEach(painter(editor, choice.value));
}

/** An island within one other structure joins it. Any other becomes background. */
function removeIsland(editor, _, point) {
  const { stack, drawn, plane } = editor.stroke;
  const [start, shown] = [indexAt(stack, point), editor.shown(plane)];
  if (!editor.labels.has(shown[start])) return;
  const { voxels, around } = piece(stack, shown, start, true);
  const value = (around.size === 1 ? [...around][0] : null) ?? editor.background[0];
  for (const n of voxels) drawn[n] = value;
}

/** The nearest boundary, or, where the layers are not all there yet, the top of the chosen one. */
function boundaryAt(editor, choice, ranks, row) {
  const layers = editor.layerValues;
  const distances = depthsOf(ranks, layers.length)?.map((depth) => Math.abs(depth - row));
  if (!distances) return layers.indexOf(choice.value) + 1 || layers.length + 1;
  const nearest = Math.min(...distances);
  const own = layers.indexOf(choice.value);
  return 1 + (distances[own] === nearest ? own : distances.indexOf(nearest));
}

function dragBoundary(editor, choice, first) {
  const { stack, drawn, before, plane } = editor.stroke;
  const { layerValues: layers, background } = editor;
  const values = [background[0], ...layers, background.at(-1)];
  const shown = editor.shown(plane, editor.undrawn);
  const columnOf = ([x]) => clamp(Math.floor(x), 0, stack.columns - 1);
  const k = boundaryAt(editor, choice, ranksOf(editor, stack, shown, columnOf(first)), first[1]);
  let last = first;
  return (point) => {
    const [from, to] = [columnOf(last), columnOf(point)];
    for (let column = Math.min(from, to); column <= Math.max(from, to); column++) {
      const share = from === to ? 1 : (column - from) / (to - from);
      const depth = clamp(Math.round(last[1] + (point[1] - last[1]) * share), 0, stack.rows);
      for (let n = column; n < drawn.length; n += stack.columns) drawn[n] = before[n];
      moveBoundary(ranksOf(editor, stack, shown, column), layers.length, k, depth, (row, rank) => {
        drawn[row * stack.columns + column] = values[rank];
      });
    }
    last = point;
  };
}

export function fillPolygon(editor, choice, corners) {
  polygon(editor.begin().stack, corners, painter(editor, choice.value));
  editor.commit();
}

export const TOOLS = {
  polygon: {
    key: "p",
    hint: "Drag around a structure, or click its corners and end on the first. Esc cancels.",
  },
  brush: {
    key: "b",
    hint: "Drag to paint. A few strokes in each structure, and in the background, already teach.",
    start: brush((_, choice) => choice.value),
    round: true,
  },
  eraser: {
    key: "e",
    hint: "Drag to mark background, also over a proposal.",
    start: brush((editor) => editor.background[0]),
    round: true,
  },
  fill: { key: "g", hint: "Click inside an outline, or on a region to relabel it.", start: fill },
  island: { key: "i", hint: "Click a stray piece to remove it.", start: removeIsland },
  boundary: {
    key: "y",
    hint:
      "Drag a boundary along its true course. On an empty B-scan, trace the top of each layer in " +
      "turn, then the floor.",
    start: dragBoundary,
  },
  undraw: {
    key: "u",
    hint: "Drag to take back what you drew, and leave those voxels to the model.",
    start: brush((editor) => editor.undrawn),
    round: true,
  },
  pan: { key: "h", hint: "Drag to move the picture." },
};
