// Which voxels a gesture covers. Points are [column, row] with their fractions, and a voxel counts
// if its centre is inside. Each function calls `visit` with indices into the flat slice.

/** A round brush, `size` voxels across, dragged from `a` to `b`. `aspect` is a voxel's shape. */
export function sweep({ rows, columns }, a, b, size, aspect, visit) {
  const steps = Math.ceil(Math.max(Math.abs(b[0] - a[0]), Math.abs(b[1] - a[1]), 1));
  const [wide, tall] = [size / 2, size / 2 / aspect];
  for (let step = 0; step <= steps; step++) {
    const [x, y] = [0, 1].map((n) => Math.floor(a[n] + ((b[n] - a[n]) * step) / steps));
    const reach = Math.floor(tall);
    for (let row = Math.max(y - reach, 0); row <= Math.min(y + reach, rows - 1); row++) {
      const half = Math.floor(wide * Math.sqrt(1 - ((row - y) / tall) ** 2));
      const last = Math.min(x + half, columns - 1);
      for (let column = Math.max(x - half, 0); column <= last; column++) {
        visit(row * columns + column);
      }
    }
  }
}

export function polygon({ rows, columns }, corners, visit) {
  for (let row = 0; row < rows; row++) {
    const y = row + 0.5;
    const crossings = corners.flatMap(([x1, y1], n) => {
      const [x0, y0] = corners.at(n - 1);
      return y0 <= y === y1 <= y ? [] : [x0 + ((x1 - x0) * (y - y0)) / (y1 - y0)];
    });
    crossings.sort((a, b) => a - b);
    for (let n = 0; n < crossings.length; n += 2) {
      const stop = Math.min(crossings[n + 1] - 0.5, columns);
      for (let column = Math.max(Math.ceil(crossings[n] - 0.5), 0); column < stop; column++) {
        visit(row * columns + column);
      }
    }
  }
}

const SIDES = [[0, 1], [0, -1], [1, 0], [-1, 0]];
const CORNERS = [[1, 1], [1, -1], [-1, 1], [-1, -1]];

/** The connected `voxels` with the value at `start`, and the values `around` them (null: edge). */
export function piece({ rows, columns }, values, start, diagonals = false) {
  const steps = diagonals ? [...SIDES, ...CORNERS] : SIDES;
  const [voxels, around, seen] = [[start], new Set(), new Uint8Array(values.length)];
  seen[start] = 1;
  for (const n of voxels) {
    for (const [down, across] of steps) {
      const [row, column] = [Math.floor(n / columns) + down, (n % columns) + across];
      const next = row * columns + column;
      if (row < 0 || column < 0 || row >= rows || column >= columns) around.add(null);
      else if (values[next] !== values[start]) around.add(values[next]);
      else if (!seen[next]) seen[next] = voxels.push(next) && 1;
    }
  }
  return { voxels, around };
}
