"""The thickness of each retinal layer in each A-scan, laid out as on the fundus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lamina.core.axes import AxisOrder, Raster
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.layers import boundaries, upright
from lamina.core.scan import LabelMap
from lamina.measures.regions import widths_mm
from lamina.scoring.masks import label_name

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


def thickness_maps(mask: LabelMap, description: Description) -> ThicknessMaps:
    """The thickness of the description's `layers` in each column, whichever way they run.

    Args:
        mask: A B-scan or a volume. Of a mask with frames, the first is measured.
        description: Its `layers` are the labels from top to bottom.

    Example:
        >>> import numpy as np
        >>> from lamina.core.description import Description
        >>> column = np.array([0, 1, 1, 2, 2, 2, 0])
        >>> voxels = np.tile(column, (4, 1))[..., None]
        >>> mask = lamina.LabelMap(voxels, lamina.Geometry.unoriented((4, 7, 1), (0.01, 0.004)))
        >>> maps = lamina.measures.retina.thickness_maps(mask, Description(layers=(1, 2)))
        >>> maps.thickness_um[:, 0, 0].tolist()
        [8.0, 12.0, 20.0]
    """
    layers, geometry = description.layers, mask.geometry
    if not layers:
        raise LaminaError(f"{mask.title} has no layers. List them as layers in dataset.toml.")
    order = _fundus_order(mask, layers)
    slices = order.apply(mask.frame(0).voxels)
    vertical = order.axes[2] == geometry.slice_axis
    if vertical:  # a hidden boundary is bridged within its own B-scan
        lines = boundaries(slices.swapaxes(0, 2), layers, description.background).swapaxes(1, 2)
    else:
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
        vertical=vertical,
    )


def _fundus_order(mask: LabelMap, layers: Sequence[int]) -> AxisOrder:
    """From voxels to [slice, depth, column], running up the fundus and to its right."""
    geometry, view = mask.geometry, mask.geometry.slicing
    turn = upright(geometry.to_slices(mask.frame(0).voxels), layers)
    axes = [view.axes[axis] for axis in turn.axes]
    flips = [view.flips[axis] != flip for axis, flip in zip(turn.axes, turn.flips, strict=True)]
    towards = np.abs(geometry.affine[:3, :3]).argmax(axis=0)
    if geometry.raster != Raster() and min(geometry.shape) > 1 and axes[1] != 2:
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
