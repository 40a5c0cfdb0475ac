"""One OCT case's thickness maps and ETDRS sectors, as the page draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.description import Description
from lamina.measures.results import Sector
from lamina.measures.retina import ThicknessMaps, thickness_maps
from lamina.measures.retina.rows import WHOLE_COVERAGE
from lamina.measures.retina.sectors import edges_mm
from lamina.report.encoding import encode
from lamina.report.table import number
from lamina.scan import LabelMap

# The ring of each sector of `sector_names`, and its direction on the screen as (right, down).
_CLOCKWISE = ((0, -1), (1, 0), (0, 1), (-1, 0))
_PLACES = ((0, (0, 0)), *((ring, towards) for ring in (1, 2) for towards in _CLOCKWISE))
_EYES = {"right": ("Right eye (OD)", "SNIT"), "left": ("Left eye (OS)", "STIN")}


def retina_block(
    prediction: LabelMap,
    truth: LabelMap | None,
    description: Description,
    sectors: Sequence[Sector],
    centre: tuple[float, float] | None,
) -> dict[str, Any]:
    """The maps as on a fundus picture, superior at the top, with the whole retina first."""
    maps = thickness_maps(prediction, description)
    rows = _rows(maps)
    scale = maps.depth_um or 1
    true = thickness_maps(truth, description) if truth and len(rows) == 1 else None
    layers = []
    for n in (-1, *range(len(description.layers))):
        own = [sector for sector in sectors if sector.label == maps.labels[n]]
        layers.append(
            {
                "name": maps.names[n],
                "thickness": encode(np.rint(scale * maps.thickness_px[n][rows])),
                "truth": encode(np.rint(scale * true.thickness_px[n])) if true else None,
                "sectors": _sectors(own) if own else None,
            }
        )
    eye, letters = _EYES.get(sectors[0].eye if sectors else "", ("Eye unknown", ""))
    return {
        "rows": len(rows),
        "columns": maps.thickness_px.shape[2],
        "slices": _viewer_slices(maps, prediction, rows),
        "unit": "µm" if maps.depth_um else "pixels",
        "layers": layers,
        "grid_mm": _grid(maps, centre),
        "eye": eye,
        "sides": [
            {"letter": letter, "towards": towards}
            for letter, towards in zip(letters, _CLOCKWISE, strict=False)
        ],
        "note": _note(sectors, centre) if len(rows) > 1 else "",
    }


def _rows(maps: ThicknessMaps) -> np.ndarray:
    """The B-scan of each row of the map, from the top. Uneven B-scans keep their true places."""
    heights = maps.heights_mm
    if heights is None or np.allclose(heights, heights[0]):
        return np.arange(maps.thickness_px.shape[1])[::-1]
    places = (np.arange(8 * len(heights)) + 0.5) / (8 * len(heights)) * heights.sum()
    return np.searchsorted(np.cumsum(heights), places)[::-1]


def _viewer_slices(maps: ThicknessMaps, mask: LabelMap, rows: np.ndarray) -> list[int] | None:
    view = mask.geometry.slicing
    if maps.order.axes[0] != view.axes[0]:
        return None
    return (rows if maps.order.flips[0] == view.flips[0] else rows.max() - rows).tolist()


def _grid(maps: ThicknessMaps, centre: tuple[float, float] | None) -> dict[str, float] | None:
    """The map's size, and the centre of the ETDRS grid from its top left corner."""
    if not maps.is_raster or maps.widths_mm is None or maps.heights_mm is None:
        return None
    column, index = maps.locate(centre) or (None, None)
    across, up = edges_mm(maps.widths_mm, column), edges_mm(maps.heights_mm, index)
    return {"width": np.ptp(across), "height": np.ptp(up), "x": -across[0], "y": up[-1]}


def _sectors(sectors: Sequence[Sector]) -> list[dict[str, Any]]:
    return [
        {
            "name": sector.sector,
            "text": number(sector.thickness_um, 0) + "*" * (0 < sector.coverage < WHOLE_COVERAGE),
            "ring": ring,
            "towards": towards,
        }
        for sector, (ring, towards) in zip(sectors, _PLACES, strict=True)
    ]


def _note(sectors: Sequence[Sector], centre: tuple[float, float] | None) -> str:
    if not sectors:
        return "No ETDRS sectors: they need the spacing along all three axes."
    where = "the point in cases.csv" if centre else "the scan, which may miss the fovea"
    notes = [f"The ETDRS grid (1, 3 and 6 mm) is centred on {where}."]
    if any(0 < sector.coverage < WHOLE_COVERAGE for sector in sectors):
        notes.append("* Only part of this sector was measured.")
    return " ".join(notes)
