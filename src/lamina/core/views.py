"""The radiological view of a grid: which axis counts its slices, and which way is up."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from lamina.core.axes import AxisOrder

SAME_SPACING = 0.01  # relative
THICK_SLICES = 1.51  # the step between them, over the next largest step

# For a plane's normal along x, y or z: the RAS directions of (slices, down, across), as
# radiologists view sagittal, coronal and axial images.
_VIEWS = np.array(
    [
        [[-1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[0, -1, 0], [0, 0, -1], [-1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
    ]
)
# A slight turn, so that an axis at exactly 45° falls the same way in every storage order.
_TIE_BREAK = np.array([[1, -7e-4, 3e-4], [7e-4, 1, -1.1e-3], [-3e-4, 1.1e-3, 1]])


def unit_directions(affine: np.ndarray) -> np.ndarray:
    """The unit vectors of i, j and k as columns."""
    return _TIE_BREAK @ (affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))


def acquisition_axis(steps: Sequence[float], directions: np.ndarray) -> int:
    """The axis whose step differs from a square pixel's, or else the one nearest to axial."""
    fine, middle, coarse = np.argsort(steps).tolist()
    lower, upper = steps[middle] / steps[fine], steps[coarse] / steps[middle]
    if upper > THICK_SLICES or lower < 1 + SAME_SPACING < upper:
        return int(coarse)
    # Square pixels with thinner slices. A far finer axis is the depth of an OCT volume.
    if upper < 1 + SAME_SPACING < lower < 2.51:
        return int(fine)
    return int(np.abs(directions[2]).argmax())


def nearest_normal(directions: np.ndarray, slice_axis: int) -> int:
    """Which of x, y and z lies nearest to the slices' normal."""
    return int(np.abs(np.cross(*np.delete(directions.T, slice_axis, axis=0))).argmax())


def radiological_order(directions: np.ndarray, slice_axis: int) -> AxisOrder:
    """The order that turns [i, j, k] into [slice, row, column]."""
    cosines = _VIEWS[nearest_normal(directions, slice_axis)] @ directions
    down, across = max(
        permutations(axis for axis in range(3) if axis != slice_axis),
        key=lambda a: abs(cosines[1, a[0]]) + abs(cosines[2, a[1]]),
    )
    axes = (slice_axis, down, across)
    return AxisOrder(axes, tuple(bool(cosines[n, axis] < 0) for n, axis in enumerate(axes)))


def axis_code(directions: np.ndarray) -> str:
    """The sides of the patient that i, j and k run towards, such as "LPS"."""
    nearest = enumerate(np.abs(directions).argmax(axis=0))
    return "".join(("RAS" if directions[n, axis] > 0 else "LPI")[n] for axis, n in nearest)
