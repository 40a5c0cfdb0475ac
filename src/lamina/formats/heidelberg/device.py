"""What the three kinds of export share."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from lamina.core.axes import Raster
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


def as_stored(
    slices: np.ndarray, spacing_mm: tuple[float | None, ...], eye: str, raster: Raster | None = None
) -> Stored:
    spacing = tuple(float(s) if s and 0 < s < math.inf else None for s in spacing_mm)
    stored = Stored.from_slices(slices, spacing, laterality=_EYES.get(eye), modality="oct")
    return replace(stored, geometry=replace(stored.geometry, raster=raster or Raster()))
