"""The rows of the thickness, ETDRS and fluid tables."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.datasets.case import Eye
from lamina.measures.regions import widths_mm
from lamina.measures.results import Fluid, Region, Sector, Thickness
from lamina.measures.retina.sectors import etdrs
from lamina.measures.retina.thickness import ThicknessMaps

WHOLE_COVERAGE = 0.99

_FLUID = re.compile(
    r"fluid|cyst|o?edema|detachment|(?<![a-z])(irf|srf|ped)(?![a-z])", re.IGNORECASE
)


def thickness_rows(
    maps: ThicknessMaps, case: str, patient: str, eye: Eye | None = None
) -> list[Thickness]:
    """The mean thickness of each layer, and of all layers together."""
    valid = ~np.isnan(maps.thickness_px[-1])
    heights = np.ones(len(valid)) if maps.heights_mm is None else maps.heights_mm
    weights = np.broadcast_to(heights[:, None], valid.shape)[valid]
    note = "" if maps.depth_um else "The depth scale is unknown, so thickness is in pixels."
    rows = []
    for label, name, values in zip(maps.labels, maps.names, maps.thickness_px, strict=True):
        mean = float(np.average(values[valid], weights=weights)) if weights.size else None
        mean_um = None if mean is None or maps.depth_um is None else mean * maps.depth_um
        row = Thickness(case, patient, label, name, mean_um, mean, weights.size, note)
        rows.append(replace(row, eye=eye or "unknown"))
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
    axes = order.axes[::-1] if maps and maps.vertical else order.axes
    heights, depths, widths = (widths_mm(mask.geometry, axis) for axis in axes)
    # Flips would part each slice from its height, and change no area.
    slices = mask.frame(0).voxels.transpose(axes)
    found = []
    for row in (row for row in rows if _FLUID.search(row.name)):
        inside = has_label(slices, row.label, mask.overlaps)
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
