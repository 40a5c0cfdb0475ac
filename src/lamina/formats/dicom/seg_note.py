"""What a SEG or RTSTRUCT cannot say, in a private element: the whole grid, and the labels."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from pydicom import Dataset

from lamina.core.geometry import Geometry
from lamina.formats.stored import Stored

_GROUP, _CREATOR, _ELEMENT = 0x0063, "LAMINA 1", 0x01


class SegNote(BaseModel):
    shape: tuple[int, int, int]
    affine: list[list[float]]
    slice_offsets_mm: tuple[float, ...] | None
    times: int
    segments: list[tuple[str, int]]  # each segment's label in the SEG, and its value
    names: dict[int, str]
    colours: dict[int, tuple[int, int, int]]
    overlaps: dict[int, tuple[int, ...]] = {}

    @classmethod
    def of(cls, seg: Dataset) -> Self | None:
        try:
            text = seg.private_block(_GROUP, _CREATOR)[_ELEMENT].value
        except KeyError:
            return None
        return cls.model_validate_json(text)

    @classmethod
    def about(
        cls, stored: Stored, grid: Geometry, times: int, segments: list[tuple[str, int]]
    ) -> Self:
        return cls(
            shape=grid.shape,
            affine=grid.affine.tolist(),
            slice_offsets_mm=grid.slice_offsets_mm,
            times=times,
            segments=segments,
            names=dict(stored.names),
            colours=dict(stored.colours),
            overlaps=dict(stored.overlaps),
        )

    def add_to(self, seg: Dataset) -> None:
        block = seg.private_block(_GROUP, _CREATOR, create=True)
        block.add_new(_ELEMENT, "UT", self.model_dump_json())

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.shape, np.array(self.affine), slice_offsets_mm=self.slice_offsets_mm)
