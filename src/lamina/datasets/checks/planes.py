"""The one plane in which a data set is cut, and the scans that cannot be cut in it."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from lamina.core.axes import Plane
from lamina.core.geometry import Geometry
from lamina.datasets.checks.between_cases import Surveyed
from lamina.datasets.dataset import Problem
from lamina.datasets.text import some

# Oblique stacks, such as the heart's short axis, lie nearest to different planes yet run alike.
ANOTHER_PLANE_DEGREES = 45


def usual_plane(surveyed: Surveyed) -> Plane | None:
    """The plane of most scans. In a tie, thick slices decide, since a volume can be cut anew."""
    votes = Counter(summary.plane for _, summary in surveyed if summary.plane)
    thick = Counter(summary.plane for _, summary in surveyed if summary.thick_sliced)
    return max(sorted(votes), key=lambda plane: (votes[plane], thick[plane]), default=None)


def slice_normal(geometry: Geometry) -> np.ndarray:
    _, down, across = geometry.slicing.axes
    normal = np.cross(geometry.affine[:3, down], geometry.affine[:3, across])
    return normal / np.linalg.norm(normal)


def other_planes(
    surveyed: Surveyed, normals: Mapping[str, np.ndarray], plane: Plane | None
) -> Iterator[Problem]:
    """Thick-slice scans that lie across those in `plane`. `normals` go by the cases' names."""
    usual = np.array([normals[case.name] for case, s in surveyed if plane and s.plane == plane])
    odd = [
        (case, summary.plane)
        for case, summary in surveyed
        if plane and summary.plane not in (None, plane)
        if not usual.size
        or np.median(np.abs(usual @ normals[case.name])) < np.cos(np.radians(ANOTHER_PLANE_DEGREES))
    ]
    if odd:
        message = (
            f"{some(f'{case.file} ({own})' for case, own in odd)}: thick slices in another plane "
            f"than the {plane} one that the model learns. They are used as they were acquired. "
            "Leave them out, or train a model for each plane."
        )
        yield Problem(odd[0][0].file, message, fatal=False)
