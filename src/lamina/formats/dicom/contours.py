"""Closed contours to pixels and back. Points are [i, j], and a pixel's centre is its index."""

from collections.abc import Sequence

import numpy as np

_ON_CENTRE = 0.02  # pixels: what writing a point in decimals may move it by
_EDGES_AT_ONCE, _SAMPLES_AT_ONCE = 4096, 128
_MOST_SAMPLES = 1024  # on one edge


def filled(
    contours: Sequence[np.ndarray], shape: Sequence[int], *, exclusive: bool = False
) -> np.ndarray:
    """The pixels whose centres the contours of one structure surround.

    A contour that lies wholly inside another is a hole in it, and one inside that is an island.
    Contours that cross are united, unless `exclusive` asks for DICOM's `CLOSEDPLANAR_XOR`.

    Some programs trace through the centres of the outermost pixels. Every pixel on such a contour
    is inside, even where the structure is one pixel wide and the contour encloses nothing.
    """
    on_centres = all(np.abs(points - np.rint(points)).max() <= _ON_CENTRE for points in contours)
    if on_centres:
        contours = [np.rint(points) for points in contours]
    if exclusive or len(contours) == 1:
        inside = _even_odd(contours, shape)
    else:
        inside = _nested(contours, shape)
    if on_centres:
        for points in contours:
            inside[*_on_edges(points.astype(int), shape).T] = True
    return inside


def _nested(contours: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Each contour less the holes directly inside it. A contour that is given twice counts once."""
    lows, highs = (
        np.array([end(points, axis=0) for points in contours]) for end in (np.min, np.max)
    )
    areas = np.array(list(map(_area, contours)))
    boxed = (lows[:, None] <= lows + _ON_CENTRE) & (highs[:, None] >= highs - _ON_CENTRE)
    holds = boxed.all(axis=2) & (areas < 0.999 * areas[:, None])  # [outer, inner]
    for outer, inner in np.argwhere(holds):
        holds[outer, inner] = _surrounds(contours[outer], contours[inner])
    starts = np.ceil(lows).clip(0, shape).astype(int)
    stops = np.maximum((np.floor(highs) + 1).clip(0, shape).astype(int), starts)
    regions: dict[int, np.ndarray] = {}  # each within its own box

    def add(target: np.ndarray, corner: np.ndarray, number: int, value: bool) -> None:
        at = np.argwhere(regions[number]) + starts[number] - corner
        target[*at[((at >= 0) & (at < target.shape)).all(axis=1)].T] = value

    for number in np.argsort(areas).tolist():
        region = _even_odd([contours[number] - starts[number]], stops[number] - starts[number])
        within = holds[number]
        for hole in np.flatnonzero(within & ~holds[within].any(axis=0)).tolist():
            add(region, starts[number], hole, False)
        regions[number] = region
    inside = np.zeros(shape, bool)
    for number in np.flatnonzero(~holds.any(axis=0)).tolist():
        inside[*map(slice, starts[number], stops[number])] |= regions[number]
    return inside


def _area(points: np.ndarray) -> float:
    (x, y), (next_x, next_y) = points.T, np.roll(points, -1, axis=0).T
    return abs(float(x @ next_y - next_x @ y)) / 2


def _surrounds(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether `inner` nowhere leaves `outer`, judged at least once a pixel along its edges."""
    steps = np.roll(inner, -1, axis=0) - inner
    counts = np.ceil(np.abs(steps).max(axis=1)).clip(1, _MOST_SAMPLES).astype(int)
    edge, along = _counted_out(counts)
    samples = inner[edge] + steps[edge] * (along / counts[edge])[:, None]
    samples = samples[np.argsort(samples[:, 1])]
    edges = np.stack([outer, np.roll(outer, -1, axis=0)])
    tops, bottoms = edges[..., 1].min(axis=0), edges[..., 1].max(axis=0)
    for points in np.array_split(samples, 1 + len(samples) // _SAMPLES_AT_ONCE):
        level = (tops <= points[-1, 1] + _ON_CENTRE) & (bottoms >= points[0, 1] - _ON_CENTRE)
        starts, ends = edges[:, level]
        sides, offsets = ends - starts, points[:, None] - starts
        # A point is inside if an odd number of edges pass on its right.
        spans = (starts[:, 1] <= points[:, 1:]) != (ends[:, 1] <= points[:, 1:])
        turns = offsets[..., 0] * sides[:, 1] - offsets[..., 1] * sides[:, 0]
        outside = offsets[(spans & (turns * sides[:, 1] < 0)).sum(axis=1) % 2 == 0]
        lengths = np.maximum(np.square(sides).sum(axis=1), 1e-12)
        shares = ((outside * sides).sum(axis=2) / lengths).clip(0, 1)
        gaps = np.linalg.norm(outside - shares[..., None] * sides, axis=2)
        if (gaps.min(axis=1, initial=np.inf) > _ON_CENTRE).any():
            return False
    return True


def _on_edges(points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The centres of pixels that the edges of a contour run through."""
    steps = np.roll(points, -1, axis=0) - points
    counts = np.maximum(np.gcd(*steps.T), 1)
    edge, along = _counted_out(np.minimum(counts, 4 * max(shape)))
    centres = points[edge] + steps[edge] // counts[edge, None] * along[:, None]
    return centres[((centres >= 0) & (centres < shape)).all(axis=1)]


def _counted_out(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair (n, m) with m below counts[n], as two arrays."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _even_odd(contours: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Each edge switches the pixels to its right, in every row that it crosses."""
    columns, rows = shape
    edges = np.concatenate([np.stack([c, np.roll(c, -1, axis=0)], axis=1) for c in contours])
    # Every edge runs downwards, so that the two sides of a keyhole's channel cancel exactly.
    edges = np.where(edges[:, :1, 1:] <= edges[:, 1:, 1:], edges, edges[:, ::-1])
    switches = np.zeros((rows, columns + 1), np.uint8)
    for start in range(0, len(edges), _EDGES_AT_ONCE):
        (x0, y0), (x1, y1) = edges[start : start + _EDGES_AT_ONCE].transpose(1, 2, 0)
        first, stop = np.ceil([y0, y1]).clip(0, rows).astype(int)
        edge, along = _counted_out(stop - first)
        row = first[edge] + along
        x = x0[edge] + (row - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
        np.bitwise_xor.at(switches, (row, np.ceil(x).clip(0, columns).astype(int)), 1)
    return np.bitwise_xor.accumulate(switches, axis=1)[:, :-1].T.astype(bool)


def traced(inside: np.ndarray) -> list[np.ndarray]:
    """A contour around each piece of inside[i, j], halfway between the centres of pixels.

    A hole is joined to its piece by a channel of no width, the "keyhole" of DICOM PS3.3 C.8.8.6.3.
    Programs differ on what a contour within another means, but all read this alike.
    """
    from contourpy import contour_generator

    if not inside.any():
        return []
    (i0, i1), (j0, j1) = (np.flatnonzero(inside.any(axis=n))[[0, -1]] for n in (1, 0))
    picture = np.pad(inside[i0 : i1 + 1, j0 : j1 + 1], 1).T
    pieces = contour_generator(z=picture, fill_type="OuterOffset").filled(0.5, 2)
    contours = []
    for points, offsets in zip(*pieces, strict=True):
        outer, *holes = (ring[:-1] for ring in np.split(points, offsets[1:-1]))
        for hole in sorted(holes, key=lambda ring: ring[:, 0].min()):
            hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
            near = np.square(outer - hole[0]).sum(axis=1).argmin()
            outer = np.concatenate([outer[: near + 1], hole, hole[:1], outer[near:]])
        contours.append(_corners(outer) + np.array([i0 - 1, j0 - 1]))
    return contours


def _corners(points: np.ndarray) -> np.ndarray:
    steps = np.roll(points, -1, axis=0) - points
    return points[(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
