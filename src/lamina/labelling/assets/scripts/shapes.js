// Which voxels a gesture covers. Points are [column, row] with their fractions, a voxel counts if
// its centre is inside, and voxels go by their index in the flat slice.

const SIDES = [[0, 1], [0, -1], [1, 0], [-1, 0]];
const AROUND = [...SIDES, [1, 1], [1, -1], [-1, 1], [-1, -1]];
const WIDEST_GAP = 16; // voxels, in an outline that is still filled
const LASSO_TAIL = 0.35; // the share of a lasso's points that may have run past its start

export function indexAt({ rows, columns }, [x, y]) {
  const inside = x >= 0 && y >= 0 && x < columns && y < rows;
  return inside ? Math.floor(y) * columns + Math.floor(x) : null;
}

/** A round brush's `centre` and `radii`. An even size centres on a corner, so that it is exact. */
export function brushAt(point, size, aspect) {
  const sizes = [size, Math.max(Math.round(size / aspect), 1)];
  const centre = point.map((at, n) => (sizes[n] % 2 ? Math.floor(at) + 0.5 : Math.round(at)));
  return { centre, radii: sizes.map((own) => own / 2) };
}

/** A brush of `size` voxels across, dragged from `a` to `b`. `aspect` is a voxel's shape. */
export function sweep({ rows, columns }, a, b, size, aspect, visit) {
  const steps = Math.ceil(Math.max(Math.abs(b[0] - a[0]), Math.abs(b[1] - a[1]), 1));
  for (let step = 0; step <= steps; step++) {
    const point = [0, 1].map((n) => a[n] + ((b[n] - a[n]) * step) / steps);
    const { centre: [x, y], radii: [wide, tall] } = brushAt(point, size, aspect);
    const nearest = y % 1 ? 0 : 0.5; // the rows at the centre are as wide as the brush
    for (let row = Math.max(y - tall, 0); row < Math.min(y + tall, rows); row++) {
      const off = Math.abs(row + 0.5 - y);
      const half = off === nearest ? wide : wide * Math.sqrt(1 - (off / tall) ** 2);
      const last = Math.min(Math.floor(x + half - 0.5), columns - 1);
      for (let column = Math.max(Math.ceil(x - half - 0.5), 0); column <= last; column++) {
        visit(row * columns + column);
      }
    }
  }
}

/** All that the path winds around, so that a part which it passes twice is inside too. */
export function polygon({ rows, columns }, corners, visit) {
  for (let row = 0; row < rows; row++) {
    const y = row + 0.5;
    const crossings = corners.flatMap(([x1, y1], n) => {
      const [x0, y0] = corners.at(n - 1);
      if (y0 <= y === y1 <= y) return [];
      return [{ x: x0 + ((x1 - x0) * (y - y0)) / (y1 - y0), turn: Math.sign(y1 - y0) }];
    });
    crossings.sort((a, b) => a.x - b.x);
    for (let n = 0, winding = 0; n < crossings.length - 1; n++) {
      if (!(winding += crossings[n].turn)) continue;
      const stop = Math.min(crossings[n + 1].x - 0.5, columns);
      for (let column = Math.max(Math.ceil(crossings[n].x - 0.5), 0); column < stop; column++) {
        visit(row * columns + column);
      }
    }
  }
}

/** A lasso up to where it came back to its start. A line from further on would cut a slit. */
export function withoutOvershoot(points) {
  const distances = points.map(([x, y]) => Math.hypot(x - points[0][0], y - points[0][1]));
  const first = Math.floor(points.length * (1 - LASSO_TAIL));
  const nearest = Math.min(...distances.slice(first));
  const isBack = nearest < Math.max(...distances) / 4;
  return isBack ? points.slice(0, distances.indexOf(nearest, first) + 1) : points;
}

/**
 * Spread from `starts` through the voxels that `isOpen` allows, for at most `limit` steps. Returns
 * those `voxels`, how many `steps` each took (−1 if unreached), and whether it `reachesEdge`.
 */
export function spread({ rows, columns }, starts, isOpen, { diagonal, limit = Infinity } = {}) {
  const [voxels, steps] = [[...starts], new Int32Array(rows * columns).fill(-1)];
  let reachesEdge = false;
  for (const n of voxels) steps[n] = 0;
  for (const n of voxels) {
    if (steps[n] >= limit) break;
    const [y, x] = [Math.floor(n / columns), n % columns];
    for (const [down, across] of diagonal ? AROUND : SIDES) {
      const [row, column, next] = [y + down, x + across, n + down * columns + across];
      if (row < 0 || column < 0 || row >= rows || column >= columns) reachesEdge = true;
      else if (steps[next] < 0 && isOpen(next, n)) {
        steps[next] = steps[n] + 1;
        voxels.push(next);
      }
    }
  }
  return { voxels, steps, reachesEdge };
}

export const indicesOf = (values, test) => {
  const found = [];
  for (let n = 0; n < values.length; n++) if (test(values[n], n)) found.push(n);
  return found;
};

/** The open voxels inside the outline around `start`, even if it has gaps. Null if it has none. */
export function enclosed(stack, start, isOpen) {
  const region = spread(stack, [start], isOpen);
  if (!region.reachesEdge) return region.voxels;
  // Thicken the outline until it closes, fill what is left, and grow that back.
  const walls = indicesOf(region.steps, (_, n) => !isOpen(n));
  const limit = WIDEST_GAP / 2;
  const { steps: clearance } = spread(stack, walls, () => true, { diagonal: true, limit });
  for (let width = 1; width <= limit; width++) {
    const isClear = (n) => clearance[n] < 0 || clearance[n] > width;
    if (!isClear(start)) break;
    const core = spread(stack, [start], isClear);
    if (core.reachesEdge) continue;
    const { steps } = spread(stack, core.voxels, isOpen, { diagonal: true, limit: width });
    const isRest = (n) => region.steps[n] >= 0 && steps[n] < 0;
    const far = region.voxels.filter((n) => isRest(n) && isClear(n));
    const outside = spread(stack, far, isRest);
    return region.voxels.filter((n) => outside.steps[n] < 0);
  }
  return null;
}

// Moving the boundary between two layers, a column at a time. With n layers, ranks run from 0 above
// them to n + 1 below, and boundary k is the top edge of rank k.
const [UNKNOWN, OTHER] = [-1, -2]; // nothing is drawn or proposed; a label such as fluid
const PINNED_ROWS = 2; // on each side of a boundary, so that the next proposal cannot move it

/** The rank of each row of a column of `values`. */
export function ranksOf({ layers, background, undrawn }, { rows, columns }, values, column) {
  const own = Array.from({ length: rows }, (_, row) => values[row * columns + column]);
  const floor = own.findLastIndex((value) => layers.includes(value));
  let above = 0; // a hole within the retina goes with the layer above it
  return own.map((value, row) => {
    if (layers.includes(value)) return (above = layers.indexOf(value) + 1);
    if (value !== undrawn && !background.includes(value)) return OTHER;
    if (value === undrawn || floor < 0) return UNKNOWN;
    return row < floor ? above : layers.length + 1;
  });
}

/** The row of each boundary, from boundary 1 on; null if the column is not whole. */
export function depthsOf(ranks, layers) {
  if (ranks.includes(UNKNOWN)) return null;
  return Array.from({ length: layers + 1 }, (_, n) => {
    // The cut that leaves the fewest voxels on its wrong side.
    let [cost, least, best] = [0, 0, 0];
    ranks.forEach((rank, row) => {
      if (rank !== OTHER) cost += rank > n ? 1 : -1;
      if (cost < least) [least, best] = [cost, row + 1];
    });
    return best;
  });
}

/** Put boundary `k` at the top edge of row `depth`. Calls `paint(row, rank)` for what that sets. */
export function moveBoundary(ranks, layers, k, depth, paint) {
  const sides = [
    { rank: k - 1, rows: [...ranks.keys()].slice(0, depth).reverse(), wrong: (own) => own >= k },
    { rank: k, rows: [...ranks.keys()].slice(depth), wrong: (own) => own >= 0 && own < k },
  ];
  for (const { rank, rows, wrong } of sides) {
    // A gap is filled only if its far end is the same layer: else more layers may lie in it.
    const end = rows.findIndex((row) => ranks[row] >= 0 && !wrong(ranks[row]));
    const closed = end < 0 ? rank === 0 || rank > layers : ranks[rows[end]] === rank;
    rows.forEach((row, step) => {
      const own = ranks[row];
      const isGap = own === UNKNOWN && (step < PINNED_ROWS || (closed && (end < 0 || step < end)));
      if (wrong(own) || isGap) paint(row, rank);
      else if (step < PINNED_ROWS && own >= 0) paint(row, own);
    });
  }
}
