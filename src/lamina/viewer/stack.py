"""One scan and its masks as the viewer needs them: slices, window, zoom and side markers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from lamina.core import layers
from lamina.core.description import Description
from lamina.core.geometry import PLANES, AxisOrder, Geometry, Plane, SliceSpacing
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Eye
from lamina.datasets.checks.survey import guess_modality
from lamina.viewer.encoding import Encoded, encode, encode_labels

BLOCK_PIXELS = 2**21  # about 2 MB: a long scan loads a few slices at a time
_SOFT_TISSUE_HU = (-160.0, 240.0)
_OBLIQUE = 0.35  # the sine of about 20°: a direction that leans further gets a second letter
_VOLUME_SLICES = 20  # fewer thick slices, as in a cardiac stack, show nothing from the side


@dataclass(frozen=True)
class Cut:
    """A grid cut into slices along any of its axes, however thick its own slices are.

    The names are those that `Geometry` has for the slices as acquired.
    """

    geometry: Geometry
    slicing: AxisOrder
    title: str

    @property
    def slice_axis(self) -> int:
        return self.slicing.axes[0]

    @property
    def slices_shape(self) -> tuple[int, ...]:
        return tuple(self.geometry.shape[axis] for axis in self.slicing.axes)

    @property
    def slices_spacing_mm(self) -> SliceSpacing:
        return SliceSpacing(*(self.geometry.spacing_mm[axis] for axis in self.slicing.axes))

    def to_slices(self, voxels: np.ndarray) -> np.ndarray:
        """A view of voxels[i, j, k, ...] as [slice, row, column, ...]."""
        return self.slicing.apply(voxels)

    def from_slices(self, slices: np.ndarray) -> np.ndarray:
        return self.slicing.undo(slices)


def plane_cuts(geometry: Geometry) -> dict[Plane | None, Cut]:
    """The planes in which a scan is shown, by name. The first, None, is the one it was acquired in.

    A volume with no orientation is cut along its rows and columns, which go by the names that
    they would have if its slices were axial.
    """
    own = geometry.slicing
    cuts: dict[Plane | None, Cut] = {None: Cut(geometry, own, geometry.plane or "slices")}
    is_stack = geometry.thick_sliced and min(geometry.shape) < _VOLUME_SLICES
    if is_stack or geometry.slice_offsets_mm is not None:
        return cuts
    if not geometry.oriented:
        for name, title, order in (
            (PLANES[1], "rows", (1, 0, 2)),
            (PLANES[0], "columns", (2, 0, 1)),
        ):
            turned = AxisOrder(
                tuple(own.axes[n] for n in order), tuple(own.flips[n] for n in order)
            )
            cuts[name] = Cut(geometry, turned, title)
        return cuts
    for plane in reversed(PLANES):
        if plane != geometry.plane:
            cuts[plane] = Cut(geometry, replace(geometry, cut=plane).slicing, plane)
    return cuts


def side_markers(geometry: Geometry, order: AxisOrder | None = None) -> dict[str, str]:
    """The patient's side at each edge of a slice, as letters with the strongest direction first."""
    _, down, across = (
        geometry.affine[:3, axis] / geometry.steps[axis] * (-1 if flip else 1)
        for axis, flip in zip(*(order or geometry.slicing), strict=True)
    )
    edges = {"left": -across, "right": across, "top": -down, "bottom": down}
    return {edge: _letters(direction) for edge, direction in edges.items()}


def has_true_orientation(scan: Scan) -> bool:
    """Whether the affine says where the patient lay, and is no converter's placeholder."""
    return scan.geometry.oriented and not (scan.source and scan.source.placeholder_pose)


def _letters(direction: np.ndarray) -> str:
    return "".join(
        ("RAS" if direction[axis] > 0 else "LPI")[axis]
        for axis in np.argsort(-np.abs(direction))
        if abs(direction[axis]) > _OBLIQUE
    )


@dataclass(frozen=True)
class Stack:
    """A scan with the masks to show over it, all on the scan's grid.

    `uncertainty[slice, row, column, frame]` is in percent. `eye` is the one that the case is
    measured as.
    """

    scan: Scan
    prediction: LabelMap
    description: Description
    truth: LabelMap | None = None
    uncertainty: np.ndarray | None = None
    eye: Eye | None = None

    def header(self) -> dict[str, Any]:
        """What the viewer must know before any voxel. Nothing here is text from a file's header.

        `cuts` holds, for each other plane, the entries that differ there.
        """
        is_cine = self.prediction.frame_count > 1 or self.scan.fourth_axis == "frames"
        (_, own), *others = plane_cuts(self.scan.geometry).items()
        return self._framing(own) | {
            "cuts": [] if self._is_retina else [(name, self._framing(cut)) for name, cut in others],
            "components": self._components,
            "is_cine": is_cine,
            "is_b_scan": self._is_retina,
            "planes_per_block": self._planes_per_block,
            "caption": self._caption(),
            "orientation": self._orientation(has_true_orientation(self.scan)),
            "rgb": self.scan.rgb,
            "hounsfield": self.hounsfield,
            "windows": [self._window(n) for n in range(1 if is_cine else self._components)],
            "overlaps": {key: dict(mask.overlaps) for key, mask in self._masks.items()},
            "has_boundaries": self._has_boundaries,
            "has_truth": self.truth is not None,
            "has_uncertainty": self.uncertainty is not None,
        }

    def blocks(self) -> Iterator[list[dict[str, Encoded]]]:
        """Every slice of the first frame or channel, then of the next, a block at a time."""
        places = list(product(range(self._components), range(len(self.scan.slices))))
        for start in range(0, len(places), self._planes_per_block):
            yield [self._plane(*place) for place in places[start : start + self._planes_per_block]]

    def _plane(self, component: int, index: int) -> dict[str, Encoded]:
        image = self.scan.slices_4d[index]
        image = np.moveaxis(image, 2, 0) if self.scan.rgb else _component(image, component)
        plane = {"image": encode(image)}
        for key, mask in self._masks.items():
            labels = _component(mask.slices_4d[index], component)
            plane[key] = encode_labels(labels)
            if self._has_boundaries:
                described = (self.description.layers, self.description.background)
                plane[f"{key}_boundaries"] = encode(layers.boundaries(labels[None], *described))
        if self.uncertainty is not None:
            plane["uncertainty"] = encode(_component(self.uncertainty[index], component))
        return plane

    @property
    def _masks(self) -> dict[str, LabelMap]:
        return {"prediction": self.prediction} | ({"truth": self.truth} if self.truth else {})

    @property
    def _components(self) -> int:
        return 1 if self.scan.rgb else self.scan.components

    @property
    def _planes_per_block(self) -> int:
        _, rows, columns = self.scan.geometry.slices_shape
        return max(1, BLOCK_PIXELS // (rows * columns))

    @cached_property
    def _has_boundaries(self) -> bool:
        """Boundaries cross a slice from left to right. Layers that lie otherwise are outlined."""
        if not self.description.layers:
            return False
        slices = (self.truth or self.prediction).frame(0).slices
        order = layers.upright(slices, self.description.layers)
        return order.axes == (0, 1, 2) and not any(order.flips)

    @property
    def _is_retina(self) -> bool:
        return bool(self.description.layers) or self.scan.modality == "oct"

    @cached_property
    def hounsfield(self) -> bool:
        # Prepared copies of CT are often rescaled, and then air is no longer near −1000.
        modality = self.scan.modality or guess_modality(self.scan)
        return modality == "ct" and bool(self.scan.voxels.min() < -500)

    def _window(self, component: int) -> dict[str, float]:
        values = self.scan.slices if self.scan.rgb else self.scan.slices_4d[..., component]
        least, most = float(values.min()), float(values.max())
        if self.hounsfield:
            low, high = _SOFT_TISSUE_HU
        elif self.scan.rgb and values.dtype == np.uint8:
            least, most = low, high = 0, 255
        else:
            # Set by what is under review: bright fat elsewhere would leave a heart dark.
            index, _ = self._focus(self.scan.geometry.slicing)
            labelled = self._labelled(index).any(axis=2)
            near = maximum_filter(labelled, 1 + max(labelled.shape) // 8) | ~labelled.any()
            low, high = np.percentile(values[index][near], [0.5, 99.5]).tolist()
        if low == high:
            low, high = least, most
        width = high - low or 1
        digits = 2 - math.floor(math.log10(width))  # so that the two read as one would type them
        width, level = round(width, digits), round((low + high) / 2, digits + 1)
        return {"low": least, "high": most, "width": width, "level": level}

    def _labelled(self, index: int) -> np.ndarray:
        """Where a slice has foreground, as [row, column, each frame of each mask]."""
        clear = [*self.description.background, self.description.ignore]
        labels = np.dstack([mask.slices[index] for mask in self._masks.values()])
        return ~np.isin(labels, [value for value in clear if value is not None])

    @cached_property
    def _profiles(self) -> dict[int, np.ndarray]:
        """For each stored axis, how many labelled voxels lie at each index along it."""
        slices, *shape = self.scan.geometry.slices_shape
        areas, depths = np.zeros(slices), np.zeros(shape)
        for index in range(slices):
            labelled = np.count_nonzero(self._labelled(index), axis=2)
            areas[index] = labelled.sum()
            depths += labelled
        shown = (areas, depths.sum(axis=1), depths.sum(axis=0))
        return {
            axis: counts[::-1] if flip else counts
            for axis, flip, counts in zip(*self.scan.geometry.slicing, shown, strict=True)
        }

    def _focus(self, order: AxisOrder) -> tuple[int, list[int]]:
        """The slice in the midst of the labels, and (top, left, bottom, right) around them all."""
        areas, *sides = (
            self._profiles[axis][:: -1 if flip else 1] for axis, flip in zip(*order, strict=True)
        )
        shape = np.array([len(side) for side in sides])
        if not areas.any():
            return len(areas) // 2, [0, 0, *shape.tolist()]
        first, last = np.transpose([np.flatnonzero(side)[[0, -1]] + (0, 1) for side in sides])
        margin = np.maximum((last - first) // 5, shape // 10)
        closeup = [*np.maximum(first - margin, 0), *np.minimum(last + margin, shape)]
        middle = np.searchsorted(areas.cumsum(), areas.sum() / 2)
        return int(middle), [int(edge) for edge in closeup]

    def _framing(self, cut: Cut) -> dict[str, Any]:
        """The entries of the header that depend on the plane."""
        first_slice, closeup = self._focus(cut.slicing)
        oriented = has_true_orientation(self.scan)
        return dict(zip(("slices", "rows", "columns"), cut.slices_shape, strict=True)) | {
            "plane": cut.title,
            "axes": list(zip(*cut.slicing, strict=True)),
            "spacing_mm": cut.slices_spacing_mm,
            "sides": side_markers(cut.geometry, cut.slicing) if oriented else None,
            "first_slice": first_slice,
            "closeup": closeup,
        }

    def _caption(self) -> str:
        slices, rows, columns = self.scan.geometry.slices_shape
        between, down, across = self.scan.geometry.slices_spacing_mm
        parts = [f"{columns} × {rows}" + (f" × {slices}" if slices > 1 else "")]
        if down and across:
            scale, unit = (1000, "µm") if down < 0.05 else (1, "mm")
            steps = [across, down, *([between] if between and slices > 1 else [])]
            parts.append(" × ".join(f"{step * scale:.3g}" for step in steps) + f" {unit}")
        else:
            parts.append("spacing unknown, pixels shown square")
        if self.scan.geometry.slice_offsets_mm is not None:
            parts.append("slices unevenly spaced")
        return " · ".join(parts)

    def _orientation(self, oriented: bool) -> str:
        if oriented:
            is_eye = self.eye and self._is_retina
            return f"Radiological view of the {self.eye} eye" if is_eye else "Radiological view"
        if self.eye:
            part = "eye" if self._is_retina else "side"
            return f"{self.eye.capitalize()} {part}, shown as stored"
        return "No side markers: the file records no true orientation"


def _component(plane: np.ndarray, component: int) -> np.ndarray:
    """One frame or channel of [row, column, component]. A lone one stands for each."""
    return plane[..., component if plane.shape[2] > 1 else 0]
