"""What every reader returns and every writer takes: a file's content, before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lamina.core.axes import AS_PAGES, PLANES, Plane, StatedAxis
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.overlaps import Overlaps
from lamina.core.scan import Code, Modality
from lamina.formats.colours import Colour

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and the world of DICOM and ITK, either way
PLANE_KEY = "lamina_plane"  # of the note in a picture or array that was cut from an oriented grid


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
    placeholder_pose: bool = False  # a converter made up the orientation
    slice_depth_mm: float | None = None  # of a partial mask's slices, if they need not touch
    value_step: float = 0.0  # what a scale factor has rounded the values to
    overlaps: Overlaps = field(default_factory=dict)
    codes: Mapping[str, Code] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # the names of structures that were not asked for
    format: str | None = None  # where one module reads several
    label: int | None = None  # in a file of one structure, that structure's label in its mask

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

    def plane_to_note(self, path: Path) -> Plane | None:
        """The plane that a picture or array of `slices` must note, to be laid back in place."""
        if self.geometry.oriented and self.geometry.slicing != AS_PAGES:
            warn(
                f"{path} cannot hold an orientation, so it is written in radiological view with a "
                "note for Lamina. Editors drop that note: use .nii.gz for anything to draw on."
            )
        return self.geometry.cut or self.geometry.plane

    def noted_in(self, plane: object) -> Self:
        """This picture or array, with the plane that Lamina noted in its file, if any."""
        cut = next((known for known in PLANES if known == plane), None)
        return replace(self, geometry=replace(self.geometry, cut=cut)) if cut else self


def as_volume(voxels: np.ndarray, path: Path) -> np.ndarray:
    """Three axes, and a fourth only if it is longer than 1."""
    extra = [size for size in voxels.shape[3:] if size > 1]
    if voxels.ndim < 2 or len(extra) > 1:
        raise LaminaError(
            f"{path} has the shape {voxels.shape}. Save it with two or three axes in space, "
            "and at most one more for frames or channels."
        )
    return voxels.reshape(*(*voxels.shape, 1)[:3], *extra)
