"""Retinal layers and fluid: the thickness in each A-scan, ETDRS sectors, their rows and maps."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import isqrt
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import atomic, write_csv
from lamina.core.geometry import AxisOrder, Raster
from lamina.core.layers import boundaries, upright
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.datasets.case import Case, Eye
from lamina.measures.regions import widths_mm
from lamina.measures.rows import Fluid, Region, Sector, Thickness
from lamina.scoring.masks import label_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ALL_LAYERS = "all layers"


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
    vertical: bool = False  # the B-scans run up the fundus, so that each is a column of the maps
    parallel: bool = True  # False for radial and circular scans, whose B-scans make no map

    @property
    def thickness_um(self) -> np.ndarray | None:
        return None if self.depth_um is None else self.thickness_px * self.depth_um

    @property
    def is_raster(self) -> bool:
        """Whether the maps cover an area of known size, as the ETDRS grid needs."""
        known = self.heights_mm is not None and self.widths_mm is not None
        return known and self.depth_um is not None and min(self.thickness_px.shape[1:]) > 1

    @property
    def has_gaps(self) -> bool:
        """Whether any column has no thickness."""
        return bool(np.isnan(self.thickness_px[-1]).any())

    def within(self, other: "ThicknessMaps", shape: tuple[int, ...]) -> "ThicknessMaps":
        """These maps in the columns that `other` has too. Both are of one grid of this `shape`."""
        gaps = other.order.undo(np.isnan(other.thickness_px[-1])[:, None])
        own = self.order.apply(np.broadcast_to(gaps, shape)).all(axis=1)
        return replace(self, thickness_px=np.where(own, np.nan, self.thickness_px))

    def locate(self, centre: tuple[float, float] | None) -> tuple[float, float] | None:
        """Where a (column, slice) of the mask, as its file stores them, lies in the maps."""
        if centre is None:
            return None
        _, count, width = self.thickness_px.shape
        count, width = (width, count) if self.vertical else (count, width)
        column, index = centre
        if not (0 <= column <= width - 1 and 0 <= index <= count - 1):
            raise LaminaError(
                f"The centre ({column:g}, {index:g}) is outside the mask's {width} columns and "
                f"{count} slices. Give a column and a slice, each counted from 0."
            )
        if self.vertical:
            column, index, count, width = index, column, width, count
        return (
            width - 1 - column if self.order.flips[2] else column,
            count - 1 - index if self.order.flips[0] else index,
        )


class LayerCache:
    """The boundaries and thicknesses of the last mask, so that only changed B-scans are redone."""

    def __init__(self) -> None:
        self._key: object = None
        self._b_scans = self._lines = self._counts = np.empty(0)

    def measure(
        self, b_scans: np.ndarray, description: Description
    ) -> tuple[np.ndarray, np.ndarray]:
        """The boundaries and each layer's pixels, by column, of b_scans[slice, depth, column]."""
        layers = description.layers
        key = b_scans.shape, layers, description.background, description.ignore
        if key != self._key:
            count, _, width = b_scans.shape
            self._key, self._b_scans = key, b_scans.copy(order="K")
            self._lines = np.empty((len(layers) + 1, count, width), np.float32)
            self._counts = np.empty((len(layers), count, width), np.int64)
            changed = np.arange(count)
        else:
            changed = np.flatnonzero((b_scans != self._b_scans).any(axis=(1, 2)))
        for index in changed:
            self._b_scans[index] = picture = np.ascontiguousarray(b_scans[index])
            lines = boundaries(picture[None], layers, description.background)[:, 0]
            if description.ignore is not None:
                rows = np.arange(len(picture))[:, None]
                among = (rows >= lines[0] - 1) & (rows <= lines[-1])
                lines[:, (among & (picture == description.ignore)).any(axis=0)] = np.nan
            self._lines[:, index] = lines
            self._counts[:, index] = [np.count_nonzero(picture == v, axis=0) for v in layers]
        return self._lines.copy(), self._counts.copy()


def thickness_maps(
    mask: LabelMap, description: Description, earlier: LayerCache | None = None
) -> ThicknessMaps:
    """The thickness of the description's `layers` in each column, whichever way they run.

    Args:
        mask: A B-scan or a volume. Of a mask with frames, the first is measured.
        description: Its `layers` are the labels from top to bottom.
        earlier: Keep one for a mask that is being edited, and pass it each time.

    Example:
        >>> import numpy as np
        >>> from lamina.core.description import Description
        >>> column = np.array([0, 1, 1, 2, 2, 2, 0])
        >>> voxels = np.tile(column, (4, 1))[..., None]
        >>> mask = lamina.LabelMap(voxels, lamina.Geometry.unoriented((4, 7, 1), (0.01, 0.004)))
        >>> maps = lamina.measures.retinal.thickness_maps(mask, Description(layers=(1, 2)))
        >>> maps.thickness_um[:, 0, 0].tolist()
        [8.0, 12.0, 20.0]
    """
    layers, geometry = description.layers, mask.geometry
    if not layers:
        raise LaminaError(f"{mask.title} has no layers. List them as layers in dataset.toml.")
    order = _fundus_order(mask, layers)
    slices = order.apply(mask.frame(0).voxels)
    vertical = order.axes[2] == geometry.slice_axis
    # A hidden boundary is bridged within its own B-scan, whichever way that runs.
    b_scans = slices.swapaxes(0, 2) if vertical else slices
    lines, counts = (earlier or LayerCache()).measure(b_scans, description)
    if vertical:
        lines, counts = lines.swapaxes(1, 2), counts.swapaxes(1, 2)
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
        heights_mm=None if geometry.raster is None else sizes(0),
        widths_mm=sizes(2),
        vertical=vertical,
        parallel=geometry.raster is not None,
    )


def typical_thickness_um(mask: LabelMap, description: Description) -> float | None:
    """The median thickness of all layers together, from a sample of the A-scans that hold any."""
    order = _fundus_order(mask, description.layers)
    slices, depth_mm = order.apply(mask.frame(0).voxels), mask.geometry.spacing_mm[order.axes[1]]
    sample = slices[:: len(slices) // 8 + 1, :, :: slices.shape[2] // 64 + 1]
    counts = np.isin(sample, description.layers).sum(axis=1)
    return (
        1000 * depth_mm * float(np.median(counts[counts > 0]))
        if depth_mm and counts.any()
        else None
    )


def measured_eye(case: Case, mask: LabelMap, default: Eye | None = None) -> Eye | None:
    """The eye in the case's table, or else in the header of the mask or of the scan it lies on."""
    return case.eye or mask.laterality or default


def _fundus_order(mask: LabelMap, layers: Sequence[int]) -> AxisOrder:
    """From voxels to [slice, depth, column], running up the fundus and to its right."""
    geometry, view = mask.geometry, mask.geometry.slicing
    slices = geometry.to_slices(mask.frame(0).voxels)
    step = min(max(isqrt(slices.size >> 19), 1), 4) if len(slices) > 1 else 1  # a sample will do
    turn = upright(np.ascontiguousarray(slices[:, ::step, ::step]), layers)
    axes = [view.axes[axis] for axis in turn.axes]
    flips = [view.flips[axis] != flip for axis, flip in zip(turn.axes, turn.flips, strict=True)]
    towards = np.abs(geometry.affine[:3, :3]).argmax(axis=0)
    if geometry.raster and geometry.raster != Raster() and min(geometry.shape) > 1 and axes[1] != 2:
        axes[0], axes[2] = 2, 1 - axes[1]
        flips[2], flips[0] = (way in ("left", "down") for way in geometry.raster)
        if geometry.raster.columns in ("up", "down"):
            axes.reverse()
            flips.reverse()
    elif geometry.oriented and min(geometry.shape) > 1 and towards[axes[1]] == 1:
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
        >>> lamina.measures.retinal.etdrs(maps, sizes_mm, sizes_mm, "left")["inner nasal"].means
        (250.0,)
    """
    points, sector = _grid_points()
    columns = _cells(points, widths_mm, centre[0] if centre else None)
    slices = _cells(points, heights_mm, centre[1] if centre else None)
    inside = (slices >= 0)[:, None] & (columns >= 0) & (sector < 9)
    cell, cells = slices[:, None] * len(widths_mm) + columns, maps[0].size
    # How many of each sector's points lie in each A-scan that has values.
    weights = np.bincount((sector * cells + cell)[inside], minlength=9 * cells).reshape(9, cells)
    weights = weights * ~np.isnan(maps).any(axis=0).ravel()
    counts, sums = weights.sum(axis=1), np.nan_to_num(maps).reshape(-1, cells) @ weights.T
    whole = np.bincount(sector.ravel())
    return {
        name: SectorMean(
            tuple(float(total[n] / counts[n]) if counts[n] else None for total in sums),
            float(counts[n] * _SAMPLE_MM**2),
            float(counts[n] / whole[n]),
        )
        for n, name in enumerate(sector_names(eye))
    }


@cache
def _grid_points() -> tuple[np.ndarray, np.ndarray]:
    """Even steps across the grid, and the sector of each point [y, x]; 9 or more is outside."""
    points = np.arange(-RADII_MM[-1] + _SAMPLE_MM / 2, RADII_MM[-1], _SAMPLE_MM)
    x, y = np.meshgrid(points, points)
    ring = np.searchsorted(RADII_MM, np.hypot(x, y))
    # Turned by a hair, so that the points on the diagonals are shared out evenly.
    quadrant = np.floor((np.arctan2(x, y) + 1e-9) / (np.pi / 2) + 0.5).astype(int) % 4
    return points, np.where(ring == 0, 0, 4 * ring - 3 + quadrant)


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
    for row in rows:
        if row.label is None or not _FLUID.search(row.name):
            continue
        inside = has_label(slices, row.label, mask.overlaps)
        area_mm2 = en_face_mm2 = None
        if depths is not None and widths is not None:
            held = (inside[n] for n in np.flatnonzero(inside.any(axis=(1, 2))))
            area_mm2 = float(max((depths @ plane @ widths for plane in held), default=0))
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


def write_maps(
    maps: ThicknessMaps,
    folder: Path,
    case: str,
    eye: Eye | None,
    centre: tuple[float, float] | None,
    depth: int,
) -> None:
    """Write `CASE-thickness.npz`, `CASE-thickness.png` and `CASE-boundaries.csv`."""
    from matplotlib.figure import Figure

    unit, values = "um", maps.thickness_um
    if values is None:
        unit, values = "px", maps.thickness_px
    with atomic(folder / f"{case}-thickness.npz") as scratch:
        np.savez_compressed(
            scratch,
            allow_pickle=False,
            names=np.array(maps.names),
            boundaries_px=maps.boundaries_px,
            **{f"thickness_{unit}": values.astype(np.float32)},
        )

    _write_boundaries(maps, folder / f"{case}-boundaries.csv", depth)

    columns = min(len(values), 4)
    rows = math.ceil(len(values) / columns)
    figure = Figure(figsize=(3.6 * columns, 3 * rows + 0.4), layout="constrained")
    figure.suptitle(f"{case}, {eye or 'unknown'} eye", parse_math=False)
    label = "thickness, µm" if unit == "um" else "thickness, pixels"
    for place, (name, layer) in enumerate(zip(maps.names, values, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(name, parse_math=False)
        if len(layer) == 1 or not maps.parallel:
            axes.plot(layer.T, linewidth=1)
            axes.set(xlabel="column", ylabel=label, ylim=(0, None))
            continue
        if maps.is_raster and maps.widths_mm is not None and maps.heights_mm is not None:
            column, index = maps.locate(centre) or (None, None)
            x, y = edges_mm(maps.widths_mm, column), edges_mm(maps.heights_mm, index)
            mesh = axes.pcolormesh(x, y, layer)
            _draw_grid(axes, eye)
        else:
            mesh = axes.pcolormesh(layer)
            axes.set(xlabel="column", ylabel="slice")
        figure.colorbar(mesh, label=label)
    with atomic(folder / f"{case}-thickness.png") as scratch:
        figure.savefig(scratch, dpi=100)


def remove_maps(folder: Path, case: str) -> None:
    """Remove what `write_maps` wrote for a case whose numbers are now held back."""
    for ending in ("thickness.npz", "thickness.png", "boundaries.csv"):
        (folder / f"{case}-{ending}").unlink(missing_ok=True)


def _write_boundaries(maps: ThicknessMaps, path: Path, depth: int) -> None:
    """A row for each A-scan, numbered as the mask's file stores them. `depth` is their length."""
    lines, flips = maps.boundaries_px, maps.order.flips
    lines = depth - lines if flips[1] else lines
    lines = lines[:, :: -1 if flips[0] else 1, :: -1 if flips[2] else 1]
    lines = lines.swapaxes(1, 2) if maps.vertical else lines
    layers = maps.names[:-1]
    names = [*(f"top of {name}" for name in layers), f"bottom of {layers[-1]}"]
    units = {"px": 1.0} | ({"um": maps.depth_um} if maps.depth_um else {})
    headings = ["slice", "column", *(f"{name} ({unit})" for unit in units for name in names)]
    table = np.concatenate([lines * scale for scale in units.values()]).astype(float).round(2)
    cells = np.where(np.isnan(table), None, table).reshape(len(table), -1).T  # type: ignore[call-overload]
    keys = list(map(str, range(len(headings))))  # two layers may have one name
    rows = zip(np.ndindex(lines.shape[1:]), cells, strict=True)
    write_csv(path, keys, (dict(zip(keys, (*at, *own), strict=True)) for at, own in rows), headings)


def _draw_grid(axes: "Axes", eye: Eye | None) -> None:
    around = np.linspace(0, 2 * np.pi, 181)
    for radius in RADII_MM:
        axes.plot(radius * np.cos(around), radius * np.sin(around), "w", linewidth=0.7)
    spoke = np.array([RADII_MM[0], RADII_MM[-1]]) / np.sqrt(2)
    for x, y in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        axes.plot(x * spoke, y * spoke, "w", linewidth=0.7)
    up, right, down, left = (name.removeprefix("inner ") for name in sector_names(eye)[1:5])
    axes.set(aspect="equal", xlabel=f"{left} ← mm → {right}", ylabel=f"{down} ← mm → {up}")
