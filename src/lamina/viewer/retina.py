"""One OCT case's thickness maps and ETDRS sectors, as the page draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.core.scan import LabelMap
from lamina.datasets import Case
from lamina.measures.retinal import (
    WHOLE_COVERAGE,
    ThicknessMaps,
    edges_mm,
    sector_rows,
    thickness_maps,
)
from lamina.measures.rows import Sector
from lamina.viewer.encoding import encode
from lamina.viewer.stack import Stack
from lamina.viewer.tables import number

# The ring of each sector of `sector_names`, and its direction on the screen as (right, down).
_CLOCKWISE = ((0, -1), (1, 0), (0, 1), (-1, 0))
_PLACES = ((0, (0, 0)), *((ring, towards) for ring in (1, 2) for towards in _CLOCKWISE))
_EYES = {"right": ("Right eye (OD)", "SNIT"), "left": ("Left eye (OS)", "STIN")}


def retina_block(case: Case, stack: Stack) -> dict[str, Any]:
    """Each layer's thickness map, as on a fundus picture. The whole retina comes first."""
    case.require("eye", "centre")
    description = stack.description
    maps = thickness_maps(stack.prediction, description)
    if not maps.parallel and maps.thickness_px.shape[1] > 1:
        return {"layers": [], "note": "No thickness map: the B-scans form a star or circles."}
    sectors = sector_rows(maps, case.name, case.patient, stack.eye, case.centre)
    rows = _evenly(maps.heights_mm, maps.thickness_px.shape[1])[::-1]
    is_map = len(rows) > 1
    count = maps.thickness_px.shape[2]
    columns = _evenly(maps.widths_mm, count) if is_map else np.arange(count)
    shown = {"thickness": maps}
    if stack.truth and not is_map:
        shown["truth"] = thickness_maps(stack.truth, description)
    layers = []
    for n in (-1, *range(len(description.layers))):
        own = [sector for sector in sectors if sector.label == maps.labels[n]]
        arrays = {
            key: encode(np.rint((maps.depth_um or 1) * one.thickness_px[n][np.ix_(rows, columns)]))
            for key, one in shown.items()
        }
        layers.append({"name": maps.names[n], "arrays": arrays, "sectors": _sectors(own)})
    eye, letters = _EYES.get(stack.eye or "", ("Eye unknown", ""))
    return {
        "rows": len(rows),
        "columns": len(columns),
        "column_mm": None if maps.widths_mm is None else float(maps.widths_mm.mean()),
        "vertical": maps.vertical,
        "slices": _viewer_slices(maps, stack.prediction, columns if maps.vertical else rows),
        "unit": "µm" if maps.depth_um else "pixels",
        "layers": layers,
        "grid_mm": _grid(maps, case.centre),
        "eye": eye,
        "sides": [
            {"letter": letter, "towards": towards}
            for letter, towards in zip(letters, _CLOCKWISE, strict=False)
        ],
        "note": _note(sectors, case.centre) if is_map else "",
    }


def _evenly(sizes_mm: np.ndarray | None, count: int) -> np.ndarray:
    """The cell at each of some even steps along a side, so uneven B-scans keep their places."""
    if sizes_mm is None or np.allclose(sizes_mm, sizes_mm[0]):
        return np.arange(count)
    places = (np.arange(8 * count) + 0.5) / (8 * count) * sizes_mm.sum()
    return np.searchsorted(np.cumsum(sizes_mm), places)


def _viewer_slices(maps: ThicknessMaps, mask: LabelMap, lines: np.ndarray) -> list[int] | None:
    """The viewer's slice for each line of the map that is a B-scan."""
    view, side = mask.geometry.slicing, 2 if maps.vertical else 0
    if maps.order.axes[side] != view.axes[0]:
        return None
    return (lines if maps.order.flips[side] == view.flips[0] else lines.max() - lines).tolist()


def _grid(maps: ThicknessMaps, centre: tuple[float, float] | None) -> dict[str, float] | None:
    """The map's size, and the centre of the ETDRS grid from its top left corner."""
    if not maps.is_raster or maps.widths_mm is None or maps.heights_mm is None:
        return None
    column, index = maps.locate(centre) or (None, None)
    across, up = edges_mm(maps.widths_mm, column), edges_mm(maps.heights_mm, index)
    return {"width": np.ptp(across), "height": np.ptp(up), "x": -across[0], "y": up[-1]}


def _sectors(sectors: Sequence[Sector]) -> list[dict[str, Any]] | None:
    if not sectors:
        return None
    return [
        {
            "name": sector.sector,
            "text": number(sector.thickness_um, 0) + "*" * _is_partial(sector),
            "ring": ring,
            "towards": towards,
        }
        for sector, (ring, towards) in zip(sectors, _PLACES, strict=True)
    ]


def _is_partial(sector: Sector) -> bool:
    return 0 < (sector.coverage or 0) < WHOLE_COVERAGE


def _note(sectors: Sequence[Sector], centre: tuple[float, float] | None) -> str:
    if not sectors:
        return "No ETDRS sectors: they need the spacing along all three axes."
    where = "the point in cases.csv" if centre else "the scan, which may miss the fovea"
    notes = [f"The ETDRS grid (1, 3 and 6 mm) is centred on {where}."]
    if any(map(_is_partial, sectors)):
        notes.append("* Only part of this sector was measured.")
    return " ".join(notes)
