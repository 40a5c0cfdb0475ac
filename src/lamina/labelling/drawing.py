"""One open case: its scan, and what a person has drawn on it.

The mask is the whole record. A voxel that nobody drew holds `ignore`, so a slice is finished when
none of its voxels does.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lamina.core.axes import PLANES, Plane
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.overlaps import Overlaps
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import Case, Dataset
from lamina.formats.values import integer_type
from lamina.labelling.requests import Edit, Place
from lamina.report.encoding import Encoded, encode, encode_labels
from lamina.report.stack import Stack


class ConflictError(LaminaError):
    """The mask is not as the page last saw it."""


@dataclass(frozen=True)
class Drawing:
    """`voxels` is [i, j, k, frame], as is every mask that its methods take."""

    scan: Scan
    voxels: np.ndarray
    undrawn: int
    overlaps: Overlaps = field(default_factory=dict)  # as its file had them
    _finished: dict[Plane | None, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def read(cls, dataset: Dataset, case: Case, frames: int | None = None) -> Self:
        """With no mask to say otherwise, the scan's fourth axis holds `frames`, or its own."""
        scan, undrawn = dataset.read_scan(case), dataset.description.ignore or 0
        if case.label:
            mask = dataset.read_mask(case, scan)
            return cls(scan, with_frames(mask.voxels), undrawn, mask.overlaps)
        shape = (*scan.geometry.shape, frames or scan.frame_count)
        return cls(scan, np.full(shape, undrawn, integer_type(undrawn, undrawn)), undrawn)

    @property
    def planes(self) -> tuple[Plane | None, ...]:
        """The planes that it can be drawn in. None is the one it was acquired in."""
        geometry = self.scan.geometry
        others = () if geometry.thick_sliced else PLANES
        return (None, *(plane for plane in others if plane != geometry.plane))

    def normal(self, place: Place) -> Place:
        """`place` under its one name, with a frame in place of a channel."""
        plane = place.plane if place.plane in self.planes else None
        slices = self.scan.geometry.cut_in(plane).slices_shape[0]
        if place.slice >= slices or place.component >= self.scan.components:
            raise LaminaError(f"{self.scan.title} has no such slice. Reload the page.")
        frame = place.component if self.voxels.shape[3] > 1 else 0
        return Place(case=place.case, plane=plane, component=frame, slice=place.slice)

    def at(self, voxels: np.ndarray, place: Place) -> np.ndarray:
        """A view [row, column] of a mask."""
        place = self.normal(place)
        slices = self.scan.geometry.cut_in(place.plane).to_slices(voxels)
        return slices[place.slice, ..., place.component]

    def finished(self, plane: Plane | None = None) -> np.ndarray:
        """Whether each [slice, frame] is finished."""
        if plane not in self._finished:
            drawn = self.scan.geometry.cut_in(plane).to_slices(self.voxels != self.undrawn)
            self._finished[plane] = np.all(drawn, axis=(1, 2))
        return self._finished[plane]

    def edited(self, edit: Edit, description: Description) -> Self:
        """A copy with the edit. One that was made already changes nothing, so it may come twice."""
        plane = self.at(self.voxels, edit)
        values, end = plane.astype(np.int64).ravel(), 0
        known = {*description.foreground, *description.background, self.undrawn}
        for start, length, before, after in edit.runs:
            if start < end or start + length > values.size or after not in known:
                raise LaminaError("The edit does not fit this slice or its structures. Reload.")
            end = start + length
            run = values[start:end]
            if ((run != before) & (run != after)).any():
                raise ConflictError("The same voxels were changed in another tab or program.")
            run[:] = after
        needed = integer_type(int(values.min()), int(values.max()))
        voxels = self.voxels.astype(np.promote_types(self.voxels.dtype, needed))
        self.at(voxels, edit)[:] = values.reshape(plane.shape)
        return replace(self, voxels=voxels)

    def over(self, proposal: np.ndarray | None, rest: int) -> np.ndarray:
        """What is drawn, over any proposal, over the value `rest`."""
        below: Any = np.array(rest, integer_type(rest, rest))
        if proposal is not None:
            below = np.where(proposal == self.undrawn, below, proposal)
        return np.where(self.voxels == self.undrawn, below, self.voxels)

    def mask(self, description: Description, voxels: np.ndarray | None = None) -> LabelMap:
        voxels, scan = self.voxels if voxels is None else voxels, self.scan
        voxels = voxels if voxels.shape[3] > 1 else voxels[..., 0]
        return LabelMap(voxels, scan.geometry, scan.source, scan.laterality, description.labels)

    def header(
        self, case: Case, description: Description, plane: Plane | None, proposal: np.ndarray | None
    ) -> dict[str, Any]:
        """What the viewer must know of the case. A few strokes are too little to zoom in on."""
        whole = proposal is not None or self.finished().any()
        shown = self.over(proposal, self.undrawn) if whole else np.zeros_like(self.voxels)
        mask = self.mask(description, shown).cut_in(plane)
        return Stack(self.scan.cut_in(plane), mask, description, eye=case.eye).header()

    def encoded(self, place: Place, proposal: np.ndarray | None) -> dict[str, Encoded]:
        drawn = self.at(self.voxels, place)
        image = self.scan.cut_in(place.plane).slices_4d[place.slice]
        image = np.moveaxis(image, 2, 0) if self.scan.rgb else image[..., place.component]
        arrays = {"image": encode(image), "drawn": encode_labels(drawn)}
        if proposal is not None and (self.at(proposal, place) != self.undrawn).any():
            arrays["proposal"] = encode_labels(self.at(proposal, place))
        return arrays


def with_frames(voxels: np.ndarray) -> np.ndarray:
    return voxels if voxels.ndim == 4 else voxels[..., None]
