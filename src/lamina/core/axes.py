"""Names for a scan's axes, so that their three orders cannot be confused."""

from typing import Literal, NamedTuple

import numpy as np

Plane = Literal["sagittal", "coronal", "axial"]
PLANES: tuple[Plane, ...] = ("sagittal", "coronal", "axial")  # normal to x, y and z

StatedAxis = Literal["frames", "channels"]
FourthAxis = Literal["frames", "channels", "colour", "unstated"]
FundusDirection = Literal["right", "left", "up", "down"]


class Raster(NamedTuple):
    """Which way an OCT volume's columns and slices run across the picture of the fundus."""

    columns: FundusDirection = "right"
    slices: FundusDirection = "up"


class StoredSpacing(NamedTuple):
    """Millimetres along the axes of voxels[i, j, k]; None where unknown."""

    i: float | None
    j: float | None
    k: float | None


class SliceSpacing(NamedTuple):
    """Millimetres along the axes of slices[slice, row, column]; None where unknown."""

    between: float | None
    down: float | None
    across: float | None


class PictureSpacing(NamedTuple):
    """Millimetres in the order in which users and devices give them; None where unknown."""

    across: float | None = None
    down: float | None = None
    between: float | None = None


class AxisOrder(NamedTuple):
    """A reordering of the first three axes: new axis n is old `axes[n]`, reversed if `flips[n]`."""

    axes: tuple[int, ...]
    flips: tuple[bool, ...]

    def apply(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array.transpose(*self.axes, *range(3, array.ndim)))

    def undo(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array).transpose(*np.argsort(self.axes), *range(3, array.ndim))

    def then_undo(self, other: "AxisOrder") -> "AxisOrder":
        """The one order that does `apply`, and then `other.undo`."""
        back = np.argsort(other.axes).tolist()
        flips = tuple(self.flips[n] != other.flips[n] for n in back)
        return AxisOrder(tuple(self.axes[n] for n in back), flips)

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis for axis in range(3) if self.flips[axis]))


UNCHANGED = AxisOrder((0, 1, 2), (False, False, False))
AS_PAGES = AxisOrder((2, 1, 0), (False, False, False))  # voxels[i, j, k] as a stack of pictures
