"""Which side of the patient lies at each edge of a displayed slice."""

import numpy as np

from lamina.core.geometry import Geometry
from lamina.core.scan import Scan

_OBLIQUE = 0.35  # the sine of about 20°: a direction that leans further gets a second letter


def side_markers(geometry: Geometry) -> dict[str, str]:
    """Letters for the edges of `geometry.to_slices(...)`, the strongest direction first."""
    order = geometry.slicing
    _, down, across = (
        geometry.affine[:3, axis] / geometry.steps[axis] * (-1 if flip else 1)
        for axis, flip in zip(order.axes, order.flips, strict=True)
    )
    edges = {"left": -across, "right": across, "top": -down, "bottom": down}
    return {edge: _letters(direction) for edge, direction in edges.items()}


def has_true_orientation(scan: Scan) -> bool:
    """Whether the affine says where the patient lay, and is no converter's placeholder."""
    return scan.geometry.oriented and not (scan.source and scan.source.placeholder_pose)


def _letters(direction: np.ndarray) -> str:
    return "".join(
        ("RAS" if direction[axis] > 0 else "LPI")[axis]
        for axis in np.argsort(-np.abs(direction))
        if abs(direction[axis]) > _OBLIQUE
    )
