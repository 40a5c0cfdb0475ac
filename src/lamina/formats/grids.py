"""Moving voxels between grids that share their slices: uneven to even, cropped to whole."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamina.core.geometry import SAME_POSITION_VOXELS, UNCHANGED, Geometry

_MOST_SLICES_PER_SLICE = 16


class Expanded(NamedTuple):
    """Labels on a whole grid. Each of their slices was `thickness` of its slices deep."""

    voxels: np.ndarray
    thickness: float
    filled: int  # how many of its slices each became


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


def expand(
    voxels: np.ndarray, geometry: Geometry, whole: Geometry, depth_mm: float | None = None
) -> Expanded | None:
    """Labels laid into a grid of which they cover a part; None if any would miss its voxels.

    A slice that is a whole number of the grid's slices deep fills them all. Slices are taken to
    touch, unless `depth_mm` is less than their step.
    """
    if depth_mm is None and geometry.slice_offsets_mm is None:
        voxels, geometry = _coarsest_last(voxels, geometry, whole)
    step_mm = np.diff(geometry.slice_offsets_mm or (0, geometry.steps[2])).min()
    depth_mm = step_mm if depth_mm is None else min(depth_mm, step_mm)
    result = np.zeros((*whole.shape, *voxels.shape[3:]), voxels.dtype, order="F")
    columns, rows, _ = geometry.shape
    thickest, filled = 1.0, 1
    for k in range(geometry.shape[2]):
        plane = voxels[:, :, k]
        if not plane.any():
            continue
        corners = np.array([[0, 0, k], [columns, 0, k], [0, rows, k]])
        found = indices_of(geometry.positions(corners), whole)
        steps = np.rint((found[1:] - found[0]) / [[columns], [rows]]).astype(int)
        if (np.abs(steps).sum(axis=1) != 1).any():
            return None
        through = int(np.abs(steps).sum(axis=0).argmin())
        thickness = depth_mm / _step_at(whole, through, found[0, through])
        covered = _covered(whole, through, found[0, through], thickness)
        origin = np.rint(found[0]).astype(int)
        misses = found - origin - corners[:, :2] @ steps
        if len(covered) > 1:  # a thick slice may be centred between two thin ones
            misses[:, through] -= misses[0, through]
        if not covered or np.abs(misses).max() > SAME_POSITION_VOXELS:
            return None
        at = np.nonzero(plane)
        target = origin + np.column_stack(at[:2]) @ steps
        for index in covered if len(covered) == 1 else _within(covered, whole.shape[through]):
            target[:, through] = index
            if target.min() < 0 or (target.max(axis=0) >= whole.shape).any():
                return None
            result[(*target.T, *at[2:])] = plane[at]
        if thickness > 1 + SAME_POSITION_VOXELS:
            thickest, filled = thickness, len(covered)
    return Expanded(result, thickest, filled)


def _coarsest_last(
    voxels: np.ndarray, geometry: Geometry, whole: Geometry
) -> tuple[np.ndarray, Geometry]:
    """The same labels, stored so that any axis with longer steps than `whole`'s counts slices."""
    strides = np.linalg.norm(np.linalg.solve(whole.affine, geometry.affine)[:3, :3], axis=0)
    if whole.slice_offsets_mm is not None or strides[:2].max() < 1.5:
        return voxels, geometry
    axes = tuple(np.argsort(strides).tolist())
    voxels = UNCHANGED._replace(axes=axes).apply(voxels)
    return voxels, Geometry(voxels.shape[:3], geometry.affine[:, [*axes, 3]])


def _step_at(grid: Geometry, axis: int, index: float) -> float:
    """The step along an axis. In an uneven series, the wider of the two gaps beside a slice."""
    if axis != 2 or grid.slice_offsets_mm is None:
        return grid.steps[axis]
    k = min(max(round(index), 0), grid.shape[2] - 1)
    return float(np.diff(grid.slice_offsets_mm[max(k - 1, 0) : k + 2]).max())


def _covered(grid: Geometry, axis: int, centre: float, thickness: float) -> range:
    """The slices of a grid that one slice fills, or none if that cannot be said."""
    count = round(thickness)
    if thickness > 1 + SAME_POSITION_VOXELS and axis == 2 and grid.slice_offsets_mm is not None:
        return range(0)
    if count < 2 or abs(thickness - count) > SAME_POSITION_VOXELS:
        return range(round(centre), round(centre) + 1)
    # A slice that lies halfway goes the same way in the patient, however the grid is stored.
    direction = grid.affine[:3, axis]
    nudge = SAME_POSITION_VOXELS * np.sign(direction[np.abs(direction).argmax()])
    first = round(centre - (count - 1) / 2 + nudge)
    return range(first, first + count)


def _within(covered: range, size: int) -> range:
    """A thick slice may jut out of the grid. One that lies wholly outside stays, to be refused."""
    return range(max(covered.start, 0), min(covered.stop, size)) or covered
