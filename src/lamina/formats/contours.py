"""Closed contours to pixels and back. Points are [i, j], and a pixel's centre is its index."""

from collections.abc import Sequence

import numpy as np

_ON_CENTRE = 0.02  # pixels: what writing a point in decimals may move it by
_NUDGES = 1e-6 * np.array([[1, 0.3], [-0.3, 1], [-1, -0.3], [0.3, -1]])
_EDGES_AT_ONCE = 4096


def filled(contours: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres an odd number of `contours` surround, so an inner one is a hole.

    Some programs trace through the centres of the outermost pixels. Those then count as inside.
    """
    if any(np.abs(points - np.rint(points)).max() > _ON_CENTRE for points in contours):
        return _even_odd(contours, shape)
    contours = [np.rint(points) for points in contours]
    nudged = (_even_odd([points + nudge for points in contours], shape) for nudge in _NUDGES)
    inside: np.ndarray = np.any(list(nudged), axis=0)
    corners = np.concatenate(contours)
    corners = corners[((corners >= 0) & (corners < shape)).all(axis=1)]
    inside[*corners.astype(int).T] = True
    return inside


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
        edge = np.repeat(np.arange(len(first)), stop - first)
        row = np.arange(len(edge)) + (stop - np.cumsum(stop - first))[edge]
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
