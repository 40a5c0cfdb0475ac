// Moving the boundary between two layers, a column at a time. With n layers, ranks run from 0 above
// them to n + 1 below, and boundary k is the top edge of rank k.

const [UNKNOWN, OTHER] = [-1, -2]; // nothing is drawn or proposed; a label such as fluid
const PINNED_ROWS = 2; // on each side of a boundary, so that the next proposal cannot move it

/** The rank of each row of a column of `values`. */
export function ranksOf(editor, { rows, columns }, values, column) {
  const { layerValues: layers, background, undrawn } = editor;
  const own = Array.from({ length: rows }, (_, row) => values[row * columns + column]);
  const inside = own.flatMap((value, row) => (layers.includes(value) ? [row] : []));
  const middle = inside[inside.length >> 1];
  return own.map((value, row) => {
    if (layers.includes(value)) return layers.indexOf(value) + 1;
    if (value !== undrawn && !background.includes(value)) return OTHER;
    if (value === undrawn || !inside.length) return UNKNOWN;
    return row < middle ? 0 : layers.length + 1;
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
