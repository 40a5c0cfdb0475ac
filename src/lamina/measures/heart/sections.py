"""The left ventricle in short-axis sections: as acquired, or cut anew across its long axis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lamina.core.geometry import Geometry

SECTION_STEP_MM = 1.5

_MARGIN_MM = 8  # enough to see what lies behind the wall
_FINEST_PIXEL_MM = 0.7
_SMOOTHING_MM = 2


@dataclass(frozen=True, eq=False)
class Sections:
    """shares[part, section, row, column] from 0 to 1, of cavity, muscle and right ventricle.

    A pixel lies at `origins_mm[section] + (row, column) @ steps_mm`, in RAS.
    """

    shares: np.ndarray
    origins_mm: np.ndarray
    steps_mm: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        """Across the sections, from the first to the last."""
        normal = unit(np.cross(*self.steps_mm))
        return normal if normal @ (self.origins_mm[-1] - self.origins_mm[0]) >= 0 else -normal


@dataclass(frozen=True, eq=False)
class Crop:
    """parts[part, i, j, k] around the left ventricle, from the index `start` of a grid."""

    parts: np.ndarray
    start: np.ndarray
    geometry: Geometry

    @classmethod
    def of(cls, cavity: np.ndarray, muscle: np.ndarray, right: np.ndarray, grid: Geometry) -> Self:
        both, box = cavity | muscle, []
        for axis, step in enumerate(grid.steps):
            held = np.flatnonzero(both.any(axis=tuple(n for n in range(3) if n != axis)))
            margin = int(_MARGIN_MM / step) + 1
            box.append(slice(max(held[0] - margin, 0), held[-1] + margin + 1))
        cavity, muscle, right = (part[tuple(box)] for part in (cavity, muscle, right))
        parts = np.stack([cavity & ~muscle, muscle, right])
        return cls(parts, np.array([side.start for side in box]), grid)

    def as_acquired(self) -> Sections:
        axis = self.geometry.slice_axis
        firsts = self.start + np.outer(np.arange(self.parts.shape[axis + 1]), np.eye(3)[axis])
        return Sections(
            np.moveaxis(self.parts, axis + 1, 1).astype(np.float32),
            self.geometry.positions(firsts),
            np.delete(self.geometry.affine[:3, :3].T, axis, axis=0),
        )

    def across(self, axis: np.ndarray) -> Sections:
        """Sections at right angles to `axis`, by linear interpolation."""
        from scipy.ndimage import affine_transform

        to_world = self.geometry.affine[:3, :3]
        pixel_mm = max(min(self.geometry.steps), _FINEST_PIXEL_MM)
        frame = np.array([axis, *plane_across(axis)])
        along = np.argwhere(self.parts[0] | self.parts[1]) @ to_world.T @ frame.T
        margin = np.array([SECTION_STEP_MM, _MARGIN_MM, _MARGIN_MM])
        low, high = along.min(axis=0) - margin, along.max(axis=0) + margin
        steps = np.array([SECTION_STEP_MM, pixel_mm, pixel_mm])
        shape = tuple(((high - low) / steps).astype(int) + 1)
        matrix = np.linalg.solve(to_world, frame.T * steps)
        offset = np.linalg.solve(to_world, low @ frame)
        shares = [
            affine_transform(part, matrix, offset, shape, np.float32, 1, "grid-constant")
            for part in self.parts.view(np.uint8)
        ]
        first = self.geometry.positions(self.start[None])[0] + low @ frame
        origins = first + np.outer(np.arange(shape[0]), SECTION_STEP_MM * axis)
        return Sections(np.stack(shares), origins, pixel_mm * frame[1:])

    def long_axis(self) -> np.ndarray:
        """The direction that the cavity's wall faces least, and its opening most."""
        from scipy.ndimage import gaussian_filter

        strides = [max(int(_SMOOTHING_MM / step), 1) for step in self.geometry.steps]
        to_world = self.geometry.affine[:3, :3] * strides
        sigma = _SMOOTHING_MM / np.linalg.norm(to_world, axis=0)
        cavity, muscle = (
            gaussian_filter(np.pad(part.astype(np.float32), 1, "edge"), sigma, mode="nearest")
            for part in self.parts[:2, :: strides[0], :: strides[1], :: strides[2]]
        )
        slopes = np.stack(np.gradient(cavity), axis=-1).reshape(-1, 3) @ np.linalg.inv(to_world)
        walled = (muscle / np.maximum(1 - cavity, 1e-3)).ravel().clip(0, 1)
        weights = (2 * walled - 1) / np.maximum(np.linalg.norm(slopes, axis=1), 1e-6)
        return np.linalg.eigh((slopes.T * weights) @ slopes)[1][:, 0]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def plane_across(axis: np.ndarray) -> np.ndarray:
    """Two unit vectors at right angles to `axis` and to each other."""
    first = unit(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
    return np.array([first, np.cross(axis, first)])


def flattened(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """`vectors` less their part along `axis`."""
    return vectors - np.multiply.outer(vectors @ axis, axis)
