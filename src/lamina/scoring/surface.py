"""Distances between the borders of two masks, computed once; each metric is a reduction.

A border voxel is one with a face on another label or on the edge of the grid. Distances run
between voxel centres, as in MONAI and medpy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

_ROUNDING = 1e-6  # relative: headers store spacing in float32
_REACH_VOXELS = 12
_NEAR_OFFSETS = 400  # beyond this many look-ups, a k-d tree answers sooner


@dataclass(frozen=True, eq=False)
class SurfaceDistances:
    """From each predicted border voxel to the true border, and from each true one back."""

    to_truth: np.ndarray
    to_prediction: np.ndarray

    @property
    def pooled(self) -> np.ndarray:
        return np.concatenate([self.to_truth, self.to_prediction])

    def hd95(self) -> float:
        """The larger of the two directed 95th percentiles."""
        return float(max(np.percentile(self.to_truth, 95), np.percentile(self.to_prediction, 95)))

    def pooled_hd95(self) -> float:
        """The 95th percentile of both directions taken together."""
        return float(np.percentile(self.pooled, 95))

    def mean(self) -> float:
        """The mean over the voxels of both borders."""
        return float(self.pooled.mean())

    def dice(self, tolerance: float) -> float:
        """The share of both borders' voxels that lie within `tolerance` of the other border."""
        return float(np.mean(self.pooled <= tolerance * (1 + _ROUNDING)))


def surface_distances(
    prediction: np.ndarray,
    truth: np.ndarray,
    steps: np.ndarray,
    place: Callable[[np.ndarray], np.ndarray] | None = None,
    undrawn: np.ndarray | None = None,
) -> SurfaceDistances:
    """Exact distances between two boolean masks, neither of them empty.

    Row n of `steps` is the move in space of one step along axis n, so `np.diag(spacing)` on a
    plain grid. On an uneven grid, `place` turns indices[n, axis] into positions instead. A face
    on an `undrawn` voxel is no border, unless one of the masks has no other.

    Most border voxels lie close to the other border, and trying the nearest offsets in turn finds
    them far sooner than a tree does. A k-d tree takes the rest.
    """
    lengths, offsets = _nearest_offsets(tuple(map(tuple, steps.tolist())))
    if place is not None:  # the same offset has different lengths in different slices
        lengths, offsets = lengths[:1], offsets[:1]
    margin = np.maximum(np.abs(offsets).max(axis=0), 1)
    shape = tuple(np.array(truth.shape) + 2 * margin)
    strides = np.cumprod((1, *shape[:0:-1]))[::-1]
    borders = [_border(mask, margin, strides) for mask in (prediction, truth)]
    if undrawn is not None:
        drawn = [
            border & _border(mask | undrawn, margin, strides)
            for border, mask in zip(borders, (prediction, truth), strict=True)
        ]
        borders = drawn if all(border.any() for border in drawn) else borders
    voxels = [np.flatnonzero(border) for border in borders]

    def positions(flat: np.ndarray) -> np.ndarray:
        indices = np.column_stack(np.unravel_index(flat, shape)) - margin
        return indices.astype(np.float64) @ steps if place is None else place(indices)

    directed = []
    for start, goal in ((0, 1), (1, 0)):
        distances, far = _look_nearby(voxels[start], borders[goal], lengths, offsets @ strides)
        if far.size:
            from scipy.spatial import KDTree

            tree = KDTree(
                positions(voxels[goal]), leafsize=64, balanced_tree=False, compact_nodes=False
            )
            distances.append(tree.query(positions(far))[0])
        directed.append(np.concatenate(distances))
    return SurfaceDistances(*directed)


def _border(mask: np.ndarray, margin: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """The border voxels of `mask`, padded by `margin` and flattened."""
    flat = np.pad(np.ascontiguousarray(mask, bool), np.column_stack([margin, margin])).ravel()
    inside = flat.copy()
    for stride in strides:
        inside[stride:] &= flat[:-stride]
        inside[:-stride] &= flat[stride:]
    flat ^= inside
    return flat


def _look_nearby(
    voxels: np.ndarray, goal: np.ndarray, lengths: np.ndarray, jumps: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The distances of the voxels that reach `goal` by one of `jumps`, and the other voxels."""
    longest = int(np.abs(jumps).max())
    waiting = voxels - longest  # so that a jump is a view of `goal`, not an addition per voxel
    distances = []
    for length, shell in groupby(zip(lengths, jumps + longest, strict=True), lambda pair: pair[0]):
        found = np.logical_or.reduce([goal[jump:].take(waiting) for _, jump in shell])
        distances.append(np.full(np.count_nonzero(found), length))
        waiting = waiting[~found]
        if not waiting.size:
            break
    return distances, waiting + longest


@lru_cache(maxsize=16)
def _nearest_offsets(steps: tuple[tuple[float, ...], ...]) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the shortest index offsets, and those offsets, in order and with no gap."""
    matrix, axes = np.array(steps), len(steps)
    offsets = np.indices((2 * _REACH_VOXELS + 1,) * axes).reshape(axes, -1).T - _REACH_VOXELS
    lengths = np.linalg.norm(offsets @ matrix, axis=1)
    # No offset outside the cube is shorter than the distance to its nearest face.
    radius = _REACH_VOXELS / np.linalg.norm(np.linalg.pinv(matrix), axis=0).max()
    order = np.argsort(lengths)[: min(_NEAR_OFFSETS, int(np.count_nonzero(lengths <= radius)))]
    return lengths[order], offsets[order]
