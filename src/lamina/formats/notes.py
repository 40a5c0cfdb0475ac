"""What volume formats cannot say, kept as a line of JSON in the header of a file that we write.

Other programs see an even grid in true millimetres. Lamina also learns which spacings are
unknown, whether the axes mean anything, the eye, and where the slices of an uneven series lay.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from lamina.core.axes import Plane, Raster, StatedAxis
from lamina.core.errors import warn
from lamina.core.geometry import Geometry
from lamina.core.overlaps import Overlaps
from lamina.core.scan import Modality
from lamina.formats.grids import even_grid, from_even_grid
from lamina.formats.stored import Stored

KEY = "lamina"


class _Note(BaseModel):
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
    raster: Raster = Raster()


def annotate(stored: Stored, path: Path) -> tuple[Stored, str]:
    """The content on an even grid, and the note that restores the rest ("" if none is needed)."""
    true = grid = stored.geometry
    if true.slice_offsets_mm is not None:
        grid, nearest = even_grid(true)
        stored = replace(stored, voxels=stored.voxels[:, :, nearest], geometry=grid)
        warn(
            f"{path} needs an even grid, so its {true.shape[2]} unevenly spaced slices were "
            f"resampled to {grid.shape[2]}, {grid.steps[2]:.4g} mm apart, by nearest neighbours. "
            "A DICOM SEG keeps each slice in place."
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
    ).model_dump(mode="json", exclude_defaults=True)
    return stored, json.dumps(note) if set(note) - {"shape", "steps"} else ""


def overlaps_in(text: str | None) -> Overlaps:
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
    grid = replace(grid, known=note.known, oriented=oriented, cut=note.cut, raster=note.raster)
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
