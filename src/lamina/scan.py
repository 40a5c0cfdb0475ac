"""Scans and label maps: voxels with the geometry that places them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lamina.errors import LaminaError
from lamina.geometry import Geometry

Modality = Literal["ct", "mr", "oct", "other"]


@dataclass(frozen=True, eq=False)
class Source:
    """The file behind a grid. `header` is whatever its format needs to write a matching mask."""

    path: Path
    format: str
    header: Any = None


@dataclass(frozen=True, eq=False)
class _Voxels:
    voxels: np.ndarray
    geometry: Geometry
    source: Source | None = None
    laterality: Literal["left", "right"] | None = None

    def __post_init__(self) -> None:
        if self.voxels.ndim not in (3, 4) or self.voxels.shape[:3] != self.geometry.shape:
            raise LaminaError(
                f"{self.title} has voxels of shape {self.voxels.shape}, "
                f"which do not fit its grid of {self.geometry.shape}."
            )
        view = self.voxels.view()
        view.flags.writeable = False
        object.__setattr__(self, "voxels", view)

    @property
    def title(self) -> str:
        """What to call this in a message."""
        return str(self.source.path) if self.source else f"The {type(self).__name__}"

    @property
    def slices(self) -> np.ndarray:
        """A view of the voxels as [slice, row, column] and any fourth axis."""
        return self.geometry.to_slices(self.voxels)

    @property
    def components(self) -> int:
        """The length of the fourth axis, or 1."""
        return self.voxels.shape[3] if self.voxels.ndim == 4 else 1


@dataclass(frozen=True, eq=False)
class Scan(_Voxels):
    """Intensities as voxels[i, j, k]. A fourth axis holds frames, channels or, if `rgb`, colour."""

    modality: Modality | None = None
    rgb: bool = False


@dataclass(frozen=True, eq=False)
class LabelMap(_Voxels):
    """The user's own label values as voxels[i, j, k]. A fourth axis holds frames."""

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, tuple[int, int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.voxels.dtype.kind not in "iu":
            raise LaminaError(f"{self.title} holds {self.voxels.dtype}; labels are integers.")

    def on_grid_of(self, other: "Scan | LabelMap") -> Self:
        """These labels on `other`'s grid, if the two differ only by axis order or rounding."""
        order = self.geometry.order_onto(other.geometry)
        if order is None:
            raise LaminaError(
                f"{self.title} ({self.geometry}) is not on the grid of {other.title} "
                f"({other.geometry}). Resample the mask to that grid, with nearest neighbours."
            )
        return replace(self, voxels=order.apply(self.voxels), geometry=other.geometry)

    def save(self, path: str | Path) -> None:
        """Write the mask, in the format that the ending of `path` names."""
        from lamina.formats import write_mask  # formats builds on this module

        write_mask(self, Path(path))
