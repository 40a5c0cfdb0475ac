"""What the three kinds of export share."""

import math
from pathlib import Path
from typing import Literal

import numpy as np

from lamina.errors import warn
from lamina.formats.stored import Stored

# The device's boundaries, in the order of their numbers.
LINE_NAMES = (
    *("ILM", "BM", "RNFL", "GCL", "IPL", "INL", "OPL", "ONL", "ELM"),
    *("IOS", "OPT", "CHO", "VIT", "ANT", "PR1", "PR2", "RPE"),
)
_EYES: dict[str, Literal["left", "right"]] = {
    "OD": "right",
    "R": "right",
    "OS": "left",
    "L": "left",
}


def displayed(raw: np.ndarray, *, empty_above: float) -> np.ndarray:
    """Reflectivity on the 8-bit log scale of exported pictures, with eyepy's constants."""
    level = (np.log(np.where(raw <= empty_above, raw, 0).clip(0, 1) + 2.44e-4) + 8.3) / 8.285
    return np.rint(255 * level.clip(0, 1)).astype(np.uint8)


def as_stored(slices: np.ndarray, spacing_mm: tuple[float | None, ...], eye: str) -> Stored:
    spacing = tuple(float(s) if s and 0 < s < math.inf else None for s in spacing_mm)
    return Stored.from_slices(slices, spacing, laterality=_EYES.get(eye), modality="oct")


def raster_step_mm(ends_mm: np.ndarray, path: Path) -> float | None:
    """The distance between B-scans, from ends[slice, start or end, x or y] on the fundus.

    None unless they are parallel and evenly spaced: a line, a circle and a star have no such step.
    """
    if len(ends_mm) < 2 or not (np.abs(ends_mm) < 1e3).all():
        return None
    along = ends_mm[0, 1] - ends_mm[0, 0]
    if not along.any():
        return None
    upwards = np.array([along[1], -along[0]]) / np.hypot(*along)  # y runs down the fundus
    steps = np.diff(ends_mm @ upwards, axis=0)
    step = float(steps.mean())
    if step == 0 or np.abs(steps - step).max() > 0.25 * abs(step):
        return None
    if step < 0 or along[0] < abs(along[1]):
        warn(
            f"{path} was not scanned in rows from left to right and from the bottom up, so maps "
            "and sectors made from its slices are turned or mirrored against the fundus."
        )
    return abs(step)
