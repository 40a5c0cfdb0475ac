"""Scans and label maps: voxels with the geometry that places them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from lamina.core.display import Panel, html_figure, slices_figure
from lamina.core.errors import LaminaError
from lamina.core.geometry import FourthAxis, Geometry, Plane, StatedAxis
from lamina.core.overlaps import Overlaps, has_label, labels_in, values_of
from lamina.core.palette import Colour, label_colour, label_text
from lamina.core.text import some

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Modality = Literal["ct", "mr", "oct", "other"]
Slices = int | Sequence[int] | None
Code = tuple[str, str, str]  # a scheme, a value and its meaning: ("SCT", "10200004", "Liver")

_SLICES_SHOWN = 4


class _InView:
    """The `base` of the array that `slices` gives, by which `is_in_view` knows it again."""

    def __init__(self, slices: np.ndarray) -> None:
        self.slices, self.__array_interface__ = slices, slices.__array_interface__


def is_in_view(array: np.ndarray) -> bool:
    """Whether `array` is some scan's `slices`, or a part of them that is not turned or mirrored."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    steps = base.slices.strides if isinstance(base, _InView) else ()
    return array.strides in (steps, steps[1:], steps[:3], steps[1:3])


@dataclass(frozen=True, eq=False)
class Source:
    """The file behind a grid, and what it leaves open.

    Attributes:
        path: The file or folder that was read.
        format: The name of its format.
        header: Whatever its format needs to write a matching mask.
        slice_order_known: False for a DICOM series that programs stack in different orders.
        placeholder_pose: Whether a converter made up the orientation, as in ACDC.
        partial: Whether a mask may leave out empty parts of its scan's grid.
        slice_depth_mm: How deep a partial mask's slices are, if they need not touch.
        numbered_as_drawn: Whether a mask's values mean nothing, so that only its names count.
        order_taken: In words, the order in which a mask was laid on its scan, if one of them
            has no orientation and that order is not the standard view.
        left_out: The names of the structures in a mask's file that were not asked for.
        on_disk: False for an image in memory, whose `path` is only what messages call it.
        looks_own: Whether a picture has no note, but is encoded just as Lamina encodes one.
    """

    path: Path
    format: str
    header: Any = field(default=None, repr=False)
    slice_order_known: bool = True
    placeholder_pose: bool = False
    partial: bool = False
    slice_depth_mm: float | None = None
    numbered_as_drawn: bool = False
    order_taken: str | None = None
    left_out: tuple[str, ...] = ()
    on_disk: bool = True
    looks_own: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class _Voxels:
    """What scans and masks share: read-only voxels on a grid."""

    voxels: np.ndarray
    geometry: Geometry
    source: Source | None = None
    laterality: Literal["left", "right"] | None = None

    def __post_init__(self) -> None:
        if self.voxels.ndim not in (3, 4) or self.voxels.shape[:3] != self.geometry.shape:
            raise LaminaError(
                f"{self.title} has voxels of shape {self.voxels.shape}, "
                f"which do not fit its grid of {self.geometry.shape}."
            )
        view = self.voxels.view()
        view.flags.writeable = False
        object.__setattr__(self, "voxels", view)

    @property
    def title(self) -> str:
        """What to call this in a message."""
        return str(self.source.path) if self.source else f"The {type(self).__name__}"

    @property
    def slices(self) -> np.ndarray:
        """A view of the voxels as [slice, row, column] and any fourth axis."""
        return np.asarray(_InView(self.geometry.to_slices(self.voxels)))

    @property
    def components(self) -> int:
        """The length of the fourth axis, or 1."""
        return self.voxels.shape[3] if self.voxels.ndim == 4 else 1

    @property
    def slices_4d(self) -> np.ndarray:
        """`slices` with a fourth axis in every case, of length `components`."""
        return self.slices if self.voxels.ndim == 4 else self.slices[..., None]

    @property
    def fourth_axis(self) -> FourthAxis | None:
        """What the fourth axis holds, or None if there is none."""
        return "frames" if self.voxels.ndim == 4 else None

    @property
    def frame_count(self) -> int:
        """The number of frames. A fourth axis that the file does not explain counts as frames."""
        return self.components if self.fourth_axis in ("frames", "unstated") else 1

    def frame(self, index: int) -> Self:
        """One frame, counted from 0. With no frames, the one volume stands for each."""
        if self.fourth_axis in ("frames", "unstated"):
            return replace(self, voxels=self.voxels[..., index])
        return self

    def frames(self) -> Iterator[Self]:
        """Each frame in turn, as a view with any channels or colours."""
        return map(self.frame, range(self.frame_count))

    def cut_in(self, plane: Plane | None) -> Self:
        """The same voxels, with `slices` in `plane`. Thick slices stay as they were acquired."""
        return replace(self, geometry=self.geometry.cut_in(plane))

    def _summary(self, *facts: object) -> str:
        """One line for a repr. It names no file, as a path may name a patient."""
        grid = self.geometry
        size = " × ".join(map(str, grid.shape))
        spacing = " × ".join("?" if step is None else f"{step:.3g}" for step in grid.spacing_mm)
        kind = "volumes" if self.fourth_axis == "unstated" else self.fourth_axis
        parts = (
            f"{size} voxels" + f" of {spacing} mm" * any(grid.known),
            grid.plane,
            kind and (kind if kind == "colour" else f"{self.components} {kind}"),
            *facts,
        )
        return f"<{type(self).__name__}: {', '.join(str(part) for part in parts if part)}>"


@dataclass(frozen=True, eq=False, repr=False)
class Scan(_Voxels):
    """Intensities as voxels[i, j, k], with any frames, channels or colours on a fourth axis.

    Args:
        voxels: The intensities, which the scan holds as a read-only view.
        geometry: The grid that places them.
        source: The file that they came from.
        laterality: Which eye, or side, was scanned.
        modality: The kind of scan, if it is known.
        rgb: Whether the fourth axis holds colour.
        stated_axis: What else it holds, if that is known.

    Example:
        >>> import numpy as np
        >>> grid = lamina.Geometry.unoriented((8, 6, 2))
        >>> cine = lamina.Scan(np.zeros((8, 6, 2, 25)), grid, stated_axis="frames")
        >>> cine.frame_count, cine.frame(0).slices.shape
        (25, (2, 6, 8))
    """

    modality: Modality | None = None
    rgb: bool = False
    stated_axis: StatedAxis | None = None

    @property
    def fourth_axis(self) -> FourthAxis | None:
        """What the fourth axis holds, or None if there is none."""
        if self.voxels.ndim == 3:
            return None
        return "colour" if self.rgb else self.stated_axis or "unstated"

    @property
    def digest(self) -> str:
        """Identifies the intensities, whatever the file's name, format and data type."""
        total = hashlib.sha256(ascii(self.voxels.shape).encode())
        for k in range(self.voxels.shape[2]):
            total.update(np.asarray(self.voxels[:, :, k], "<f4").tobytes("F"))
        return total.hexdigest()[:16]

    @property
    def channel_count(self) -> int:
        """The number of channels or colours in each frame."""
        return self.components // self.frame_count

    def plot(self, mask: Any = None, slices: Slices = None, frame: int = 0) -> "Figure":
        """Draw slices as a radiologist views them, in a matplotlib figure.

        Args:
            mask: A mask to lay over them, in any form that `as_mask` takes.
            slices: Which to draw, counted from 0. By default up to four, spread over the mask.
            frame: The frame of a cine, or the channel, counted from 0.

        Example:
            >>> len(lamina.read_scan("scan.nii.gz").plot("mask.nii.gz", slices=[1, 2]).axes)
            2
        """
        labels = None if mask is None else LabelMap.reader(mask, self)
        return slices_figure(panels_of(self, labels, slices, frame))

    def __repr__(self) -> str:
        return self._summary(self.modality and self.modality.upper(), self.voxels.dtype)

    def _repr_html_(self) -> str:
        return html_figure(self.plot(), repr(self)[1:-1])


@dataclass(frozen=True, eq=False, repr=False)
class LabelMap(_Voxels):
    """The user's own label values as voxels[i, j, k]. A fourth axis holds frames.

    Args:
        voxels: Whole numbers, which the mask holds as a read-only view.
        geometry: The grid that places them.
        source: The file that they, or their scan, came from.
        laterality: Which eye, or side, was scanned.
        names: The name of each label value.
        colours: The red, green and blue of each label value, from 0 to 255.
        overlaps: Where structures overlap, the labels that a value stands for: `{3: (1, 2)}`.
        codes: By name, the standard codes of structures whose names do not give them away.
        undrawn: Labels that nobody drew here, so that the background may hold them.

    Example:
        >>> scan = lamina.read_scan("scan.nii.gz")
        >>> bright = (scan.voxels > scan.voxels.mean()).astype("uint8")
        >>> lamina.LabelMap(bright, scan.geometry, names={1: "bright"}).save("bright.nii.gz")
    """

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, tuple[int, int, int]] = field(default_factory=dict)
    overlaps: Overlaps = field(default_factory=dict)
    codes: Mapping[str, Code] = field(default_factory=dict)
    undrawn: tuple[int, ...] = field(default=(), kw_only=True)

    # `lamina.formats`, where every mask comes from, supplies its `as_mask` and `write_mask`.
    reader: ClassVar[Callable[[Any, Scan], "LabelMap"]]
    writer: ClassVar[Callable[["LabelMap", Path], None]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.voxels.dtype.kind not in "iu":
            raise LaminaError(f"{self.title} holds {self.voxels.dtype}; labels are integers.")

    def inside(self, structure: int | str) -> np.ndarray:
        """Where one structure lies, as booleans, with the voxels that it shares with others.

        Args:
            structure: Its label, or its name. Segments that share a name count together.

        Example:
            >>> import numpy as np
            >>> row, grid = np.arange(4).reshape(4, 1, 1), lamina.Geometry.unoriented((4, 1, 1))
            >>> mask = lamina.LabelMap(row, grid, names={1: "liver"}, overlaps={3: (1, 2)})
            >>> mask.inside("liver").ravel().tolist()
            [False, True, False, True]
        """
        if not isinstance(structure, str):
            return has_label(self.voxels, structure, self.overlaps)
        labels = [label for label, name in self.names.items() if name == structure]
        if not labels:
            names = list(self.names.values())
            raise LaminaError(f"{self.title} has no {structure!r}. It names {names}.")
        return np.isin(
            self.voxels, [v for label in labels for v in values_of(label, self.overlaps)]
        )

    def on_grid_of(self, other: "Scan | LabelMap") -> Self:
        """These labels on `other`'s grid, if the two differ only by axis order or rounding."""
        own, grid = self.geometry, other.geometry
        order = own.order_onto(grid)
        if order is None:
            fix = (
                "Resample the mask to that grid, with nearest neighbours."
                if own.oriented and grid.oriented
                else "Without an orientation, a mask must have its scan's shape, axis for axis."
            )
            raise LaminaError(
                f"{self.title} ({own}) is not on the grid of {other.title} ({grid}). {fix}"
            )
        in_doubt = other.source and not other.source.slice_order_known and grid.shape[2] > 1
        if in_doubt and grid.oriented and not (own.oriented or own.cut):
            raise LaminaError(
                f"{self.title} states no orientation, and the slices of {other.title} are not "
                "numbered or named in the order of their positions, so programs stack them in "
                "different orders. Save the mask with its orientation, as NIfTI, NRRD or SEG. If "
                'it runs by position, as in 3D Slicer and ITK-SNAP, set mask_header = "scan" in '
                'dataset.toml (header="scan" in read_mask).'
            )
        return replace(self, voxels=order.apply(self.voxels), geometry=other.geometry)

    def save(self, path: str | Path) -> None:
        """Write the mask.

        Args:
            path: The file, whose ending names the format.

        Example:
            >>> lamina.read_mask("mask.nii.gz").save("mask.seg.nrrd")
        """
        LabelMap.writer(self, Path(path))

    def plot(self, slices: Slices = None, frame: int = 0) -> "Figure":
        """Draw slices of the mask alone, in a matplotlib figure. `Scan.plot` adds the scan.

        Args:
            slices: Which to draw, counted from 0. By default up to four, spread over the labels.
            frame: The frame of a cine, counted from 0.

        Example:
            >>> len(lamina.read_mask("mask.nii.gz").plot(slices=1).axes)
            1
        """
        return slices_figure(panels_of(None, self, slices, frame))

    def name_of(self, label: int) -> str:
        """What to call one label."""
        return self.names.get(label) or f"label {label_text(label)}"

    def __repr__(self) -> str:
        return self._summary(some(self.names.values(), 4))

    def _repr_html_(self) -> str:
        return html_figure(self.plot(), repr(self)[1:-1])


def panels_of(scan: Scan | None, mask: LabelMap | None, slices: Slices, frame: int) -> list[Panel]:
    """Slices of a scan, a mask, or both on one grid, ready to draw."""
    shown = scan or mask
    if shown is None:
        return []
    count, *shape = shown.geometry.slices_shape
    frames = 1 if scan and scan.rgb else shown.components
    labels = None if mask is None else mask.slices_4d[..., min(max(frame, 0), mask.components - 1)]
    if slices is None:
        held = np.flatnonzero(labels.any(axis=(1, 2))) if labels is not None else np.arange(0)
        among = held if len(held) else np.arange(count)
        picks = min(len(among), _SLICES_SHOWN)
        slices = [among[int((n + 0.5) * len(among) / picks)] for n in range(picks)]
    indices = np.ravel(slices).tolist()
    if not (indices and all(-count <= n < count for n in indices) and 0 <= frame < frames):
        raise LaminaError(
            f"{shown.title} has {count} slices and {frames} frames or channels. Give `slices=` "
            "and `frame=` within those, counted from 0."
        )
    _, down, across = shown.geometry.slices_spacing_mm
    panels = []
    for index in indices:
        image = None
        if scan is not None:
            image = scan.slices[index] if scan.rgb else scan.slices_4d[index, ..., frame]
        regions = {} if mask is None or labels is None else _regions(mask, labels[index])
        aspect = down / across if down and across else 1
        panels.append(Panel(f"slice {index}" * (count > 1), image, regions, tuple(shape), aspect))
    return panels


def _regions(mask: LabelMap, picture: np.ndarray) -> dict[tuple[str, Colour], np.ndarray]:
    regions: dict[tuple[str, Colour], np.ndarray] = {}
    for label in filter(None, labels_in(np.unique(picture).tolist(), mask.overlaps)):
        key = mask.name_of(label), mask.colours.get(label) or label_colour(label)
        regions[key] = regions.get(key, False) | has_label(picture, label, mask.overlaps)
    return regions
