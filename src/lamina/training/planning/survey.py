"""The few facts about a training set that its plan rests on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from lamina.core.axes import Plane
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.layers import upright
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import CaseSummary
from lamina.model.flattening import centre_line
from lamina.model.preprocessing import Depth, Preprocessing, Window
from lamina.training.planning.resolution import (
    Outline,
    apparent_thickness,
    fine_enough,
    outlines_of,
)

_STEEP = 3  # layers that wander over this many times their own thickness
_FLATTENED_SLICES = 4
_USUAL_ASPECT = 4  # of stacks that neither state it nor show it
_HELD, _BAND_MARGIN = 0.995, 1.1  # the band holds this share of the foreground, and some more


@dataclass(frozen=True)
class Survey:
    """Pairs are (down, across) once the slices are upright, in pixels of the median spacing."""

    description: Description
    plane: Plane | None
    depth: Depth
    channels: int
    rgb: bool
    slices: int
    spacing_mm: tuple[float, float] | None
    shape: tuple[float, float]
    wide_shape: tuple[float, float]
    extent: tuple[float, float]
    thickness: float  # of the foreground in a column
    windows: tuple[Window, ...]
    band: float | None = None  # the rows that hold the foreground once flattened, if that works
    labelled_slices: int = 1  # those with any foreground
    drawn_slices: float = 1  # the same, each counted by the share of it that is drawn
    stack_slices: float = 1  # in a usual scan
    extent_slices: float = 1  # of its foreground
    between_mm: float | None = None
    aspect: float = 1  # the distance between slices, in pixels
    outlines: tuple[Outline, ...] = ()

    @property
    def is_steep(self) -> bool:
        return self.extent[0] > _STEEP * self.thickness

    def with_masks(self, masks: Iterable[np.ndarray]) -> Self:
        """Add what a few masks, each as upright labels[slice, row, column], tell of their shapes.

        Strokes are not shapes, so a mask whose drawn slices are mostly undrawn gives no outline.
        """
        description, aspects, spans = self.description, [], []
        outlines: list[Outline] = []
        for labels in masks:
            held = np.flatnonzero(np.isin(labels, description.foreground).any(axis=(1, 2)))
            if len(held):
                spans.append((np.ptp(held) + 1) / len(labels))
                # NumPy would compare each voxel with None as a Python object.
                complete = description.ignore is None
                drawn = np.ones_like(labels, bool) if complete else labels != description.ignore
                if drawn[held].mean() > 0.5:
                    whole = labels[drawn.any(axis=(1, 2))]
                    outlines += outlines_of(
                        whole, [*description.structures], description.memberships
                    )
                if not self.between_mm and len(labels) > 1:
                    aspects.append(apparent_thickness(labels, drawn))
        if self.between_mm and self.spacing_mm:
            aspect = self.between_mm / float(np.mean(self.spacing_mm))
        else:
            aspect = float(np.median([*filter(None, aspects)] or _USUAL_ASPECT))
        extent = self.stack_slices * float(np.mean(spans or 1))
        return replace(self, outlines=tuple(outlines), aspect=aspect, extent_slices=extent)

    def fine_enough(self, down: float, across: float) -> tuple[float, float]:
        """This scale for slices, or the first finer one that the masks survive."""
        return fine_enough(self.outlines, (1.0, down, across))[1:]

    def with_flattening(self, cases: Iterable[tuple[Scan, LabelMap]]) -> Self:
        """Flatten these cases on trial. Layers that the brightness does not follow get no band."""
        view, reaches = Preprocessing(plane=self.plane, depth=self.depth), []
        for scan, mask in cases:
            pictures, labels = view.slices_of(scan)[..., 0], view.slices_of(mask)[..., 0]
            spacing = view.native_spacing_mm(scan)
            zoom = spacing[0] / self.spacing_mm[0] if spacing and self.spacing_mm else 1
            for index in range(0, len(pictures), ceil(len(pictures) / _FLATTENED_SLICES)):
                rows, columns = np.nonzero(np.isin(labels[index], self.description.foreground))
                reaches.append(zoom * np.abs(rows - centre_line(pictures[index])[columns]))
        reach = np.concatenate(reaches)
        band = 2 * _BAND_MARGIN * float(np.quantile(reach, _HELD)) if reach.size else np.inf
        return replace(self, band=band) if band < self.extent[0] else self

    @classmethod
    def of(
        cls,
        cases: Sequence[CaseSummary],
        description: Description,
        plane: Plane | None,
        depth: Depth,
    ) -> Self:
        turn = slice(None, None, -1 if depth in ("right", "left") else 1)
        spacings = np.array([case.spacing_mm[1:] for case in cases], dtype=float)[:, turn]
        known = np.isfinite(spacings).all(axis=1)
        median = np.median(spacings[known], axis=0) if known.any() else None
        zoom = 1.0 if median is None else np.where(known[:, None], spacings / median, 1.0)
        shapes = np.array([case.shape[1:] for case in cases])[:, turn] * zoom
        extents = np.array([case.extent for case in cases])[:, turn] * zoom
        thicknesses = (np.array([case.thickness for case in cases])[:, turn] * zoom)[:, 0]
        thickness = np.median(thicknesses[thicknesses > 0]) if thicknesses.any() else 1.0
        extents = extents[extents.all(axis=1)] if extents.any() else shapes
        gaps = np.array([case.spacing_mm[0] for case in cases], dtype=float)
        between = float(np.nanmedian(gaps)) if np.isfinite(gaps).any() else None
        depths = np.array([case.shape[0] for case in cases]) * np.nan_to_num(
            gaps / (between or 1), nan=1
        )
        return cls(
            stack_slices=float(np.median(depths)),
            between_mm=between,
            labelled_slices=sum(case.labelled_slices for case in cases),
            drawn_slices=sum(case.drawn_slices for case in cases),
            description=description,
            plane=plane,
            depth=depth,
            channels=cases[0].channels,
            rgb=cases[0].rgb,
            slices=sum(case.shape[0] * case.frames for case in cases),
            spacing_mm=None if median is None else _pair(median),
            shape=_pair(np.median(shapes, axis=0)),
            wide_shape=_pair(np.quantile(shapes, 0.9, axis=0)),
            extent=_pair(np.quantile(extents, 0.75, axis=0)),
            thickness=float(thickness),
            windows=tuple(_window(cases, channel) for channel in range(cases[0].channels)),
        )


def depth_of(masks: Iterable[LabelMap], layers: Sequence[int]) -> Depth:
    """The direction in which `layers` follow each other in most of the masks."""
    votes: Counter[tuple[int, bool]] = Counter()
    for mask in masks:
        order = upright(mask.frame(0).slices, layers)
        votes[order.axes[1], order.flips[1]] += 1
    (axis, reverse), _ = votes.most_common(1)[0]
    if axis == 0:
        raise LaminaError(
            f"The layers of {mask.title} lie one in each slice, not across the slices' rows or "
            "columns. Save the scans as stacks of cross-sections, or leave `layers` out."
        )
    return ("up" if reverse else "down") if axis == 1 else ("left" if reverse else "right")


def _pair(values: np.ndarray) -> tuple[float, float]:
    return float(values[0]), float(values[1])


def _window(cases: Sequence[CaseSummary], channel: int) -> Window:
    """The foreground's range, with room on both sides for the tissue that borders it."""
    values = [case.intensity[channel] for case in cases]
    low = float(np.quantile([value.foreground_low for value in values], 0.25))
    high = float(np.quantile([value.foreground_high for value in values], 0.75))
    margin = 0.25 * (high - low) or 100.0
    low, high = low - margin, high + margin
    return Window(low=low, high=high, centre=(low + high) / 2, width=(high - low) / 4)
