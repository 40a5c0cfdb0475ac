// An edit as runs of voxels along the rows: [first, length, value before, value after].

export function difference(before, after) {
  const runs = [];
  for (let n = 0, last = null; n < after.length; n++) {
    if (before[n] === after[n]) last = null;
    else if (last && last[2] === before[n] && last[3] === after[n]) last[1]++;
    else runs.push((last = [n, 1, before[n], after[n]]));
  }
  return runs;
}

export function apply(runs, values) {
  for (const [first, length, , after] of runs) values.fill(after, first, first + length);
}

export const inverse = (runs) => runs.map(([first, length, a, b]) => [first, length, b, a]);

export const samePlace = (a, b) =>
  ["case", "plane", "component", "slice"].every((key) => a[key] === b[key]);
