"""The ETDRS grid: circles of 1, 3 and 6 mm, with the two rings cut along the diagonals."""

from typing import NamedTuple

import numpy as np

from lamina.datasets.case import Eye

RADII_MM = (0.5, 1.5, 3.0)
_SAMPLE_MM = 0.01  # B-scans lie far apart, so sectors are filled with points, not with pixels


class SectorMean(NamedTuple):
    """The mean of each map over the `area_mm2` of a sector that has values: its `coverage`."""

    means: tuple[float | None, ...]
    area_mm2: float
    coverage: float


def sector_names(eye: Eye | None) -> list[str]:
    """On the fundus, the nose is to the right of a right eye's fovea."""
    sides = {"right": ("nasal", "temporal"), "left": ("temporal", "nasal")}
    right, left = sides[eye] if eye else ("image right", "image left")
    quadrants = ("superior", right, "inferior", left)
    return ["central", *(f"{ring} {side}" for ring in ("inner", "outer") for side in quadrants)]


def etdrs(
    maps: np.ndarray,
    heights_mm: np.ndarray,
    widths_mm: np.ndarray,
    eye: Eye | None,
    centre: tuple[float, float] | None = None,
) -> dict[str, SectorMean]:
    """Area-weighted means of maps[map, slice, column] in the nine sectors. NaN is left out.

    Args:
        maps: Slices run from the bottom of the fundus up, and columns from its left to its right.
        heights_mm: The size of each slice on the fundus.
        widths_mm: The size of each column.
        eye: `left` or `right`. With None, no sector is called nasal or temporal.
        centre: A (column, slice), from 0. By default the middle.

    Example:
        >>> import numpy as np
        >>> maps, sizes_mm = np.full((1, 60, 60), 250.0), np.full(60, 0.1)
        >>> lamina.measures.retina.etdrs(maps, sizes_mm, sizes_mm, "left")["inner nasal"].means
        (250.0,)
    """
    points = np.arange(-RADII_MM[-1] + _SAMPLE_MM / 2, RADII_MM[-1], _SAMPLE_MM)
    x, y = np.meshgrid(points, points)
    ring = np.searchsorted(RADII_MM, np.hypot(x, y))
    # Turned by a hair, so that the points on the diagonals are shared out evenly.
    quadrant = np.floor((np.arctan2(x, y) + 1e-9) / (np.pi / 2) + 0.5).astype(int) % 4
    sector = np.where(ring == 0, 0, 4 * ring - 3 + quadrant)

    columns = _cells(points, widths_mm, centre[0] if centre else None)
    slices = _cells(points, heights_mm, centre[1] if centre else None)
    scanned = (slices >= 0)[:, None] & (columns >= 0)
    covered = scanned & ~np.isnan(maps).any(axis=0)[np.ix_(slices, columns)]
    counts = np.bincount(sector[covered], minlength=9)
    sums = [
        np.bincount(sector[covered], layer[np.ix_(slices, columns)][covered], minlength=9)
        for layer in maps
    ]
    whole = np.bincount(sector.ravel())
    return {
        name: SectorMean(
            tuple(float(total[n] / counts[n]) if counts[n] else None for total in sums),
            float(counts[n] * _SAMPLE_MM**2),
            float(counts[n] / whole[n]),
        )
        for n, name in enumerate(sector_names(eye))
    }


def edges_mm(sizes_mm: np.ndarray, centre: float | None) -> np.ndarray:
    """The edges of a row of cells, measured from the cell `centre`, or from the row's middle."""
    edges = np.concatenate([[0], np.cumsum(sizes_mm)])
    if centre is None:
        return edges - edges[-1] / 2
    return edges - np.interp(centre + 0.5, np.arange(len(edges)), edges)


def _cells(points_mm: np.ndarray, sizes_mm: np.ndarray, centre: float | None) -> np.ndarray:
    """The cell that holds each point, or −1."""
    cells = np.searchsorted(edges_mm(sizes_mm, centre), points_mm) - 1
    return np.where(cells < len(sizes_mm), cells, -1)
