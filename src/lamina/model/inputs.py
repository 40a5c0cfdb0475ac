"""What a model takes as a scan, and the way back to the caller's kind of object.

A bare array says nothing of the patient's left and right, and a model that is shown a mirrored scan
gives a wrong mask. So an array gets the orientation that the caller names, or else the one that all
the training scans were stored in. If there is neither, it is refused, unless it is a scan's own
`slices` or the model takes slices any way up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.scan import LabelMap, Scan, is_in_view
from lamina.formats.reading import scan_and_answer
from lamina.model.info import ModelInfo

RADIOLOGICAL = "radiological"
_SIDES = "RASLPI"  # the ends of x, y and z, and then their starts
_IN_RADIOLOGICAL_VIEW = {"axial": "LPS", "coronal": "LIP", "sagittal": "PIL"}


@dataclass(frozen=True)
class WayBack:
    """Turns results on a scan's grid into the form in which the caller gave the scan.

    Attributes:
        mask: Gives a mask the caller's kind of object.
        axes: How many spatial axes the caller's array has, if they are in the reverse of Lamina's
            order, as in SimpleITK. Otherwise None.
        frames_first: Whether the caller's array has any frames before them.
    """

    mask: Callable[[LabelMap], Any]
    axes: int | None = None
    frames_first: bool = False

    def values(self, voxels: np.ndarray) -> np.ndarray:
        """Values [i, j, k, any frame, label], in the order of the caller's array."""
        if self.axes is None:
            return voxels
        voxels = voxels.swapaxes(0, 2)
        if self.frames_first and voxels.ndim == 5:
            return np.moveaxis(voxels, 3, 0)
        return voxels[0] if self.axes == 2 else voxels


def take_scan(
    image: Any,
    info: ModelInfo,
    spacing_mm: Sequence[float] | None = None,
    orientation: str | None = None,
) -> tuple[Scan, WayBack]:
    """The scan in a path, a `Scan`, a nibabel or SimpleITK image or an array, and the way back."""
    scan, answer = scan_and_answer(image, spacing_mm)
    if not isinstance(image, np.ndarray):
        if orientation is not None:
            raise LaminaError(f"{scan.title} is no array. Leave `orientation=` out.")
        axes = image.GetDimension() if hasattr(image, "GetDimension") else None  # SimpleITK's
        return scan, WayBack(answer, axes, frames_first=axes == 4)
    bare, axes = scan.geometry, 2 if image.ndim - scan.rgb == 2 else 3
    code = _default_code(image, info) if orientation is None else str(orientation)
    if code.lower() != RADIOLOGICAL:
        scan = replace(scan, geometry=_oriented(bare, code))
    return scan, WayBack(lambda mask: answer(replace(mask, geometry=bare)), axes)


def _default_code(array: np.ndarray, info: ModelInfo) -> str:
    """The orientation of an array that came with none."""
    if is_in_view(array):
        return RADIOLOGICAL
    steps = [step for step, size in zip(array.strides[:3], array.shape, strict=False) if size > 1]
    in_rows = min(steps, default=1) > 0 and steps == sorted(steps, reverse=True)
    in_columns = not in_rows and min(steps) > 0 and steps == sorted(steps)  # as nibabel's are
    if info.axis_code and in_rows:
        usual = _IN_RADIOLOGICAL_VIEW.get(info.preprocessing.plane or "")
        if info.axis_code != usual and not info.ignores_orientation:
            warn(
                f"Arrays are taken to be stored as the training scans were, in {info.axis_code}. "
                "If one is not, give its `orientation=`."
            )
        return info.axis_code
    slices_last = in_columns and array.ndim > 2 and 4 < array.shape[2] < min(array.shape[:2])
    if info.ignores_orientation and not slices_last:  # which, if four or fewer, may be colours
        return RADIOLOGICAL
    cause = "this model does not record one that all its training scans were stored in"
    if info.axis_code or info.ignores_orientation:
        cause = "this one is flipped or transposed, as nibabel's are"
    raise LaminaError(
        f"An array has no orientation, and {cause}. Give the image itself. Or give the array as "
        "[slice, row, column], with the sides that its columns, rows and slices run towards, as in "
        f'`orientation="LPS"`, or with `orientation="{RADIOLOGICAL}"`.'
    )


def _oriented(bare: Geometry, code: str) -> Geometry:
    """The grid with its axes towards the sides of the patient in `code`."""
    sides = [_SIDES.find(letter) for letter in code.upper()]
    if -1 in sides or sorted(side % 3 for side in sides) != [0, 1, 2]:
        raise LaminaError(
            f"{code!r} is no orientation. Give `orientation=` one letter each of L or R, P or A, "
            f"and S or I, for the columns, rows and slices; or {RADIOLOGICAL!r}."
        )
    # An unknown step between slices is taken as long, so that they are not cut in another plane.
    steps = (
        bare.steps if bare.known[2] or not bare.known[0] else (*bare.steps[:2], 9 * max(bare.steps))
    )
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for axis, side in enumerate(sides):
        affine[side % 3, axis] = steps[axis] if side < 3 else -steps[axis]
    return Geometry(bare.shape, affine, bare.known)
