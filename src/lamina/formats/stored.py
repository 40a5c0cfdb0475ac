"""What every reader returns and every writer takes: a file's content, before it is checked.

What a volume format cannot say is kept as a note, a line of JSON in the header. Other programs see
an even grid in true millimetres. Lamina also learns which spacings are unknown, whether the axes
mean anything, the eye, the labels' names, and where the slices of an uneven series lay.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import AS_PAGES, PLANES, Geometry, Plane, Raster, StatedAxis
from lamina.core.overlaps import Overlaps
from lamina.core.palette import Colour
from lamina.core.scan import Code, Modality
from lamina.formats.grids import even_grid, from_even_grid

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and the world of DICOM and ITK, either way
PLANE_KEY = "lamina_plane"  # of the note in a picture or array that was cut from an oriented grid

NOTE_KEY = "lamina"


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
    looks_own: bool = False  # a picture with no note, encoded just as Lamina encodes one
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
                "note for Lamina. Editors drop that note: use .nii.gz for anything to draw on.",
                "orientation_not_saved",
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


def mark_placeholder_spacing(grid: Geometry) -> Geometry:
    """`grid`, marked as a placeholder if it is what nibabel and ITK give to a bare array."""
    if not (any(grid.known) and _has_default_grid(grid)):
        return grid
    known = grid.known if grid.oriented else (False, False, False)
    return replace(grid, known=known, placeholder_spacing=True)


def _has_default_grid(grid: Geometry) -> bool:
    """Steps of exactly 1 along the axes of the world, from its origin."""
    is_identity = np.array_equal(np.abs(grid.affine), np.eye(4))
    return is_identity and (any(grid.known) or grid.placeholder_spacing)


class _Note(BaseModel):
    """What Lamina adds to a header. `shape` and `steps` show whether the grid is still the same."""

    shape: tuple[int, int, int]
    steps: tuple[float, ...]
    known: tuple[bool, bool, bool] = (True, True, True)
    oriented: bool = True
    slice_offsets_mm: tuple[FiniteFloat, ...] | None = None
    laterality: Literal["left", "right"] | None = None
    modality: Modality | None = None
    names: dict[int, str] = {}
    colours: dict[int, tuple[int, int, int]] = {}
    overlaps: dict[int, tuple[int, ...]] = {}
    label: int | None = None
    stated_axis: StatedAxis | None = None
    cut: Plane | None = None
    raster: Raster | None = Raster()
    placeholder_spacing: bool | None = None


def annotate(stored: Stored, path: Path) -> tuple[Stored, str]:
    """The content on an even grid, and the note that restores the rest ("" if none is needed)."""
    true = grid = stored.geometry
    if true.slice_offsets_mm is not None:
        grid, nearest = even_grid(true)
        stored = replace(stored, voxels=stored.voxels[:, :, nearest], geometry=grid)
        warn(
            f"{path} needs an even grid, so its {true.shape[2]} unevenly spaced slices were "
            f"resampled to {grid.shape[2]}, {grid.steps[2]:.4g} mm apart, by nearest neighbours. "
            "A DICOM SEG keeps each slice in place.",
            "resampled",
        )
    note = _Note(
        shape=grid.shape,
        steps=grid.steps,
        known=grid.known,
        oriented=grid.oriented,
        slice_offsets_mm=true.slice_offsets_mm,
        laterality=stored.laterality,
        modality=stored.modality,
        names=dict(stored.names),
        colours=dict(stored.colours),
        overlaps=dict(stored.overlaps),
        label=stored.label,
        stated_axis=stored.stated_axis,
        cut=None if grid.oriented else grid.cut,
        raster=grid.raster,
        placeholder_spacing=grid.placeholder_spacing if _has_default_grid(grid) else None,
    ).model_dump(mode="json", exclude_defaults=True)
    return stored, json.dumps(note) if set(note) - {"shape", "steps"} else ""


def overlaps_in(text: str | None) -> Overlaps:
    """The table of overlaps in a note."""
    return _Note.model_validate_json(text).overlaps if text else {}


def restore(stored: Stored, text: str | bytes | None) -> Stored:
    """Undo `annotate`. A note's grid is ignored once another program has changed the file's."""
    if not text:
        return stored
    note, grid = _Note.model_validate_json(text), stored.geometry
    stored = replace(
        stored,
        laterality=note.laterality,
        modality=note.modality,
        names=stored.names or note.names,
        colours=stored.colours or note.colours,
        overlaps=stored.overlaps if stored.names else note.overlaps,
        label=note.label,
        stated_axis=stored.stated_axis or note.stated_axis,
    )
    if note.shape != grid.shape or not np.allclose(note.steps, grid.steps, rtol=1e-4, atol=0):
        return stored
    oriented = grid.oriented and note.oriented
    grid = replace(grid, oriented=oriented, cut=note.cut, raster=note.raster)
    if note.placeholder_spacing is not None:
        grid = replace(grid, known=note.known, placeholder_spacing=note.placeholder_spacing)
    elif not all(note.known):
        grid = replace(grid, known=note.known, placeholder_spacing=False)
    if note.slice_offsets_mm is not None:
        true = _uneven(grid, note.slice_offsets_mm)
        voxels = from_even_grid(stored.voxels, true)
        # If the added slices were edited, the even grid is the only one that holds the edits.
        if np.array_equal(voxels[:, :, even_grid(true)[1]], stored.voxels):
            return replace(stored, voxels=voxels, geometry=true)
    return replace(stored, geometry=grid)


def _uneven(even: Geometry, offsets_mm: tuple[float, ...]) -> Geometry:
    affine = even.affine.copy()
    affine[:3, 2] *= offsets_mm[-1] / (len(offsets_mm) - 1) / even.steps[2]
    shape = (*even.shape[:2], len(offsets_mm))
    return replace(even, shape=shape, affine=affine, slice_offsets_mm=offsets_mm)
