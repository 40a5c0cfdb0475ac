"""How parallel B-scans lie on the fundus picture, whose x runs to the right and y down."""

from pathlib import Path

import numpy as np

from lamina.core.errors import warn
from lamina.core.geometry import FundusDirection, Raster

_LARGEST_TILT_DEGREES = 15  # a raster along the line from fovea to disc is tilted by about 7


def raster_step(ends: np.ndarray) -> float | None:
    """The distance between B-scans, from ends[B-scan, first or last column, x or y], in their unit.

    None unless they are parallel and evenly spaced: a line, a circle and a star have no such step.
    """
    if len(ends) < 2 or not (np.abs(ends) < 1e6).all() or not (ends[0, 1] - ends[0, 0]).any():
        return None
    steps = np.diff(ends @ _sideways(ends), axis=0)
    step = abs(float(steps.mean()))
    # Ends in whole pixels make steps that differ by one.
    slack = max(0.25 * step, 0.99 if (ends == ends.round()).all() and step > 0.5 else 0)
    return step if step and np.abs(steps - steps.mean()).max() <= slack else None


def raster_of(ends: np.ndarray, path: Path) -> Raster:
    """The directions of a raster for which `raster_step` found a step."""
    along, sideways = ends[0, 1] - ends[0, 0], _sideways(ends)
    tilt = np.degrees(np.arctan2(*np.sort(np.abs(along))))
    if tilt > _LARGEST_TILT_DEGREES:
        warn(
            f"{path} was scanned at {tilt:.0f}° to the axes of the fundus, so maps and sectors "
            "made from its B-scans are turned by that angle."
        )
    if abs(along[0]) == abs(along[1]):
        return Raster()
    return Raster(_nearest(along), _nearest(sideways * ((ends[-1, 0] - ends[0, 0]) @ sideways)))


def _sideways(ends: np.ndarray) -> np.ndarray:
    x, y = ends[0, 1] - ends[0, 0]
    return np.array([y, -x]) / np.hypot(x, y)


def _nearest(vector: np.ndarray) -> FundusDirection:
    x, y = vector
    if abs(x) > abs(y):
        return "right" if x > 0 else "left"
    return "down" if y > 0 else "up"
