"""Moving voxels between grids that share their slices: uneven to even, cropped to whole."""

import math
from dataclasses import replace

import numpy as np

from lamina.geometry import SAME_POSITION_VOXELS, Geometry

_MOST_SLICES_PER_SLICE = 16


def even_grid(geometry: Geometry) -> tuple[Geometry, np.ndarray]:
    """The even grid that spans an uneven series at its finest step, and each slice's nearest."""
    offsets = np.array(geometry.slice_offsets_mm)
    finest = max(np.diff(offsets).min(), offsets[-1] / len(offsets) / _MOST_SLICES_PER_SLICE)
    count = math.ceil(offsets[-1] / finest - SAME_POSITION_VOXELS) + 1
    places = np.linspace(0, offsets[-1], count)
    affine = geometry.affine.copy()
    affine[:3, 2] *= places[1] / geometry.steps[2]
    even = replace(
        geometry, shape=(*geometry.shape[:2], count), affine=affine, slice_offsets_mm=None
    )
    # The nudge sends a slice that lies halfway the same way whatever the rounding.
    return even, np.searchsorted((offsets[1:] + offsets[:-1]) / 2 + 0.01 * places[1], places)


def from_even_grid(voxels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The slices of an uneven series, from voxels on its `even_grid`."""
    offsets = np.array(geometry.slice_offsets_mm)
    return voxels[:, :, np.rint(offsets / offsets[-1] * (voxels.shape[2] - 1)).astype(int)]


def indices_of(points_mm: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Undo `Geometry.positions`."""
    indices = np.linalg.solve(geometry.affine[:3, :3], (points_mm - geometry.affine[:3, 3]).T).T
    if geometry.slice_offsets_mm is not None:
        offsets = np.array(geometry.slice_offsets_mm)
        along = indices[:, 2] * geometry.steps[2]
        beyond = (along - along.clip(0, offsets[-1])) / geometry.steps[2]
        indices[:, 2] = np.interp(along, offsets, np.arange(len(offsets))) + beyond
    return indices


def expand(voxels: np.ndarray, geometry: Geometry, whole: Geometry) -> np.ndarray | None:
    """Labels laid into a grid of which they cover a part; None if any would miss its voxels."""
    result = np.zeros((*whole.shape, *voxels.shape[3:]), voxels.dtype, order="F")
    columns, rows, _ = geometry.shape
    for k in range(geometry.shape[2]):
        plane = voxels[:, :, k]
        if not plane.any():
            continue
        corners = np.array([[0, 0, k], [columns, 0, k], [0, rows, k]])
        found = indices_of(geometry.positions(corners), whole)
        origin = np.rint(found[0]).astype(int)
        steps = np.rint((found[1:] - found[0]) / [[columns], [rows]]).astype(int)
        exact = origin + corners[:, :2] @ steps
        if (np.abs(steps).sum(axis=1) != 1).any() or (
            np.abs(found - exact).max() > SAME_POSITION_VOXELS
        ):
            return None
        at = np.nonzero(plane)
        target = origin + np.column_stack(at[:2]) @ steps
        if target.min() < 0 or (target.max(axis=0) >= whole.shape).any():
            return None
        result[(*target.T, *at[2:])] = plane[at]
    return result
