"""Retinal layers and fluid: thickness maps, and the tables made from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamina.description import Description
from lamina.errors import LaminaError
from lamina.geometry import AxisOrder
from lamina.layers import boundaries, boundary_names, upright
from lamina.measures.regions import widths_mm
from lamina.measures.results import Fluid, Region, Sector, Thickness
from lamina.measures.sectors import Eye, etdrs
from lamina.scan import LabelMap
from lamina.scoring.case import frames, label_name

__all__ = ["ThicknessMaps", "boundaries", "boundary_names", "etdrs", "thickness_maps", "upright"]

ALL_LAYERS = "all layers"
WHOLE_COVERAGE = 0.99

_FLUID = re.compile(
    r"fluid|cyst|o?edema|detachment|(?<![a-z])(irf|srf|ped)(?![a-z])", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class ThicknessMaps:
    """thickness_px[map, slice, column]: one map per layer, then one from top to bottom boundary.

    A layer's thickness counts its own pixels; the last map takes in any fluid too. Columns with no
    layer, or with unlabelled pixels among the layers, are NaN. `order` turned the mask's voxels
    into [slice, depth, column], and `boundaries_px` are in those rows.
    """

    labels: tuple[int | None, ...]
    names: tuple[str, ...]
    thickness_px: np.ndarray
    boundaries_px: np.ndarray
    order: AxisOrder
    depth_um: float | None
    heights_mm: np.ndarray | None  # of each slice on the fundus
    widths_mm: np.ndarray | None  # of each column

    @property
    def thickness_um(self) -> np.ndarray | None:
        return None if self.depth_um is None else self.thickness_px * self.depth_um

    @property
    def is_raster(self) -> bool:
        """Whether the maps cover an area of known size, as the ETDRS grid needs."""
        known = self.heights_mm is not None and self.widths_mm is not None
        return known and self.depth_um is not None and min(self.thickness_px.shape[1:]) > 1

    def locate(self, centre: tuple[float, float] | None) -> tuple[float, float] | None:
        """Where a (column, slice) of the mask, as its file stores them, lies in the maps."""
        if centre is None:
            return None
        _, count, width = self.thickness_px.shape
        column, index = centre
        if not (0 <= column <= width - 1 and 0 <= index <= count - 1):
            raise LaminaError(
                f"The centre ({column:g}, {index:g}) is outside the mask's {width} columns and "
                f"{count} slices. Give a column and a slice, each counted from 0."
            )
        return (
            width - 1 - column if self.order.flips[2] else column,
            count - 1 - index if self.order.flips[0] else index,
        )


def thickness_maps(mask: LabelMap, description: Description) -> ThicknessMaps:
    """The thickness of the description's `layers` in each column, whichever way they run."""
    layers, geometry = description.layers, mask.geometry
    if not layers:
        raise LaminaError(f"{mask.title} has no layers. List them as layers in dataset.toml.")
    order = _fundus_order(mask, layers)
    slices = order.apply(next(frames(mask))[1])
    lines = boundaries(slices, layers, description.background)
    if description.ignore is not None:
        rows = np.arange(slices.shape[1])[:, None]
        among = (rows >= lines[0][:, None] - 1) & (rows <= lines[-1][:, None])
        lines[:, (among & (slices == description.ignore)).any(axis=1)] = np.nan
    counts = [np.count_nonzero(slices == value, axis=1) for value in layers]
    thickness = np.where(np.isnan(lines[0]), np.nan, [*counts, lines[-1] - lines[0]])

    def sizes(place: int) -> np.ndarray | None:
        found = widths_mm(geometry, order.axes[place])
        return found[::-1] if found is not None and order.flips[place] else found

    depth_mm = geometry.spacing_mm[order.axes[1]]
    return ThicknessMaps(
        labels=(*layers, None),
        names=(*(label_name(value, description, mask) for value in layers), ALL_LAYERS),
        thickness_px=thickness,
        boundaries_px=lines,
        order=order,
        depth_um=None if depth_mm is None else 1000 * depth_mm,
        heights_mm=sizes(0),
        widths_mm=sizes(2),
    )


def _fundus_order(mask: LabelMap, layers: Sequence[int]) -> AxisOrder:
    """From voxels to [slice, depth, column], running up the fundus and to its right."""
    geometry, view = mask.geometry, mask.geometry.slicing
    turn = upright(geometry.to_slices(next(frames(mask))[1]), layers)
    axes = [view.axes[axis] for axis in turn.axes]
    flips = [view.flips[axis] != flip for axis, flip in zip(turn.axes, turn.flips, strict=True)]
    towards = np.abs(geometry.affine[:3, :3]).argmax(axis=0)
    if geometry.oriented and min(geometry.shape) > 1 and towards[axes[1]] == 1:
        # The eye looks forwards, so the header knows up and the patient's left.
        if towards[axes[0]] == 0:
            axes.reverse()
        flips[0], flips[2] = geometry.affine[2, axes[0]] < 0, geometry.affine[0, axes[2]] > 0
    elif (
        turn.axes[1] == 0
        and all(geometry.known)
        and geometry.steps[axes[2]] > geometry.steps[axes[0]]
    ):
        axes.reverse()  # the slices lie face on; B-scans are the planes that lie further apart
        flips.reverse()
    return AxisOrder(tuple(axes), tuple(map(bool, flips)))


def thickness_rows(maps: ThicknessMaps, case: str, patient: str) -> list[Thickness]:
    valid = ~np.isnan(maps.thickness_px[-1])
    heights = np.ones(len(valid)) if maps.heights_mm is None else maps.heights_mm
    weights = np.broadcast_to(heights[:, None], valid.shape)[valid]
    note = "" if maps.depth_um else "The depth scale is unknown, so thickness is in pixels."
    rows = []
    for label, name, values in zip(maps.labels, maps.names, maps.thickness_px, strict=True):
        mean = float(np.average(values[valid], weights=weights)) if weights.size else None
        mean_um = None if mean is None or maps.depth_um is None else mean * maps.depth_um
        rows.append(Thickness(case, patient, label, name, mean_um, mean, weights.size, note))
    return rows


def sector_rows(
    maps: ThicknessMaps,
    case: str,
    patient: str,
    eye: Eye | None,
    centre: tuple[float, float] | None,
) -> list[Sector]:
    """The nine sectors of each layer, or nothing if the maps are not a raster of known size."""
    values, heights, widths = maps.thickness_um, maps.heights_mm, maps.widths_mm
    if values is None or heights is None or widths is None or not maps.is_raster:
        return []
    sectors = etdrs(values, heights, widths, eye, maps.locate(centre))
    rows = []
    for place, (label, name) in enumerate(zip(maps.labels, maps.names, strict=True)):
        for sector, (means, area_mm2, coverage) in sectors.items():
            notes = [] if eye else ["The eye is unknown, so sides are those of the image."]
            if coverage < WHOLE_COVERAGE:
                notes.append("Part of this sector was not scanned or holds no layer.")
            mean_um = means[place]
            volume_mm3 = None if mean_um is None else mean_um / 1000 * area_mm2
            rows.append(
                Sector(
                    case, patient, eye or "unknown", label, name, sector,
                    mean_um, volume_mm3, coverage, " ".join(notes),
                )
            )  # fmt: skip
    return rows


def fluid_rows(mask: LabelMap, maps: ThicknessMaps | None, rows: Sequence[Region]) -> list[Fluid]:
    """A row for each label that is named as fluid. Without layers, depth runs down the slices."""
    order = maps.order if maps else mask.geometry.slicing
    heights, depths, widths = (widths_mm(mask.geometry, axis) for axis in order.axes)
    # Flips would part each slice from its height, and change no area.
    slices = next(frames(mask))[1].transpose(order.axes)
    found = []
    for row in (row for row in rows if _FLUID.search(row.name)):
        inside = slices == row.label
        area_mm2 = en_face_mm2 = None
        if depths is not None and widths is not None:
            area_mm2 = float(max(depths @ plane @ widths for plane in inside))
        if heights is not None and widths is not None and len(heights) > 1:
            en_face_mm2 = float(heights @ inside.any(axis=1) @ widths)
        volume_mm3 = None if row.volume_ml is None else 1000 * row.volume_ml
        found.append(
            Fluid(
                row.case, row.patient, row.label, row.name, row.voxels,
                area_mm2, en_face_mm2, volume_mm3,
            )
        )  # fmt: skip
    return found
