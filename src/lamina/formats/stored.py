"""What every reader returns and every writer takes: a file's content, before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lamina.axes import StatedAxis
from lamina.errors import LaminaError
from lamina.formats.colours import Colour
from lamina.geometry import Geometry
from lamina.scan import Modality

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and the world of DICOM and ITK, either way


@dataclass(frozen=True, eq=False)
class Stored:
    """voxels[i, j, k] and any fourth axis, with what the file says about them."""

    voxels: np.ndarray
    geometry: Geometry
    header: Any = None
    laterality: Literal["left", "right"] | None = None
    modality: Modality | None = None
    rgb: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, Colour] = field(default_factory=dict)
    partial: bool = False  # a segmentation that may leave out empty parts of its scan's grid
    stated_axis: StatedAxis | None = None
    slice_order_known: bool = True  # false where programs stack the slices in different orders

    @classmethod
    def from_slices(
        cls, slices: np.ndarray, spacing_mm: tuple[float | None, ...] = (), **facts: Any
    ) -> Self:
        """An unoriented stack, from [slice, row, column] and any fourth axis."""
        voxels = slices.swapaxes(0, 2)
        return cls(voxels, Geometry.unoriented(voxels.shape[:3], spacing_mm), **facts)

    @property
    def slices(self) -> np.ndarray:
        return self.geometry.to_slices(self.voxels)


def as_volume(voxels: np.ndarray, path: Path) -> np.ndarray:
    """Three axes, and a fourth only if it is longer than 1."""
    extra = [size for size in voxels.shape[3:] if size > 1]
    if voxels.ndim < 2 or len(extra) > 1:
        raise LaminaError(
            f"{path} has the shape {voxels.shape}. Save it with two or three axes in space, "
            "and at most one more for frames or channels."
        )
    return voxels.reshape(*(*voxels.shape, 1)[:3], *extra)
