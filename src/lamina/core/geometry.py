"""Where a grid of voxels lies in the world, and how it is cut into slices.

Axes come in three orders, and each has a name. `voxels` are [i, j, k], as the file stores them.
`slices` are [slice, row, column], as a radiologist views them. A spacing that a user gives is
(across, down, between slices), as devices print it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from lamina.core.errors import LaminaError, warn

Plane = Literal["sagittal", "coronal", "axial"]
PLANES: tuple[Plane, ...] = ("sagittal", "coronal", "axial")  # normal to x, y and z

StatedAxis = Literal["frames", "channels"]
FourthAxis = Literal["frames", "channels", "colour", "unstated"]
FundusDirection = Literal["right", "left", "up", "down"]

SAME_SPACING = 0.01  # relative
THICK_SLICES = 1.51  # the step between them, over the next largest step

# For a plane's normal along x, y or z: the RAS directions of (slices, down, across), as
# radiologists view sagittal, coronal and axial images.
_VIEWS = np.array(
    [
        [[-1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[0, -1, 0], [0, 0, -1], [-1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
    ]
)
# A slight turn, so that an axis at exactly 45° falls the same way in every storage order.
_TIE_BREAK = np.array([[1, -7e-4, 3e-4], [7e-4, 1, -1.1e-3], [-3e-4, 1.1e-3, 1]])

SAME_POSITION_VOXELS = 0.1  # what rounding in a header may move a corner of the grid

_LARGEST_TILT_DEGREES = 15  # a raster along the line from fovea to disc is tilted by about 7


class Raster(NamedTuple):
    """Which way an OCT volume's columns and slices run across the picture of the fundus."""

    columns: FundusDirection = "right"
    slices: FundusDirection = "up"


class StoredSpacing(NamedTuple):
    """Millimetres along the axes of voxels[i, j, k]; None where unknown."""

    i: float | None
    j: float | None
    k: float | None


class SliceSpacing(NamedTuple):
    """Millimetres along the axes of slices[slice, row, column]; None where unknown."""

    between: float | None
    down: float | None
    across: float | None


class PictureSpacing(NamedTuple):
    """Millimetres in the order in which users and devices give them; None where unknown."""

    across: float | None = None
    down: float | None = None
    between: float | None = None


class AxisOrder(NamedTuple):
    """A reordering of the first three axes: new axis n is old `axes[n]`, reversed if `flips[n]`."""

    axes: tuple[int, ...]
    flips: tuple[bool, ...]

    def apply(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array.transpose(*self.axes, *range(3, array.ndim)))

    def undo(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array).transpose(*np.argsort(self.axes), *range(3, array.ndim))

    def then_undo(self, other: "AxisOrder") -> "AxisOrder":
        """The one order that does `apply`, and then `other.undo`."""
        back = np.argsort(other.axes).tolist()
        flips = tuple(self.flips[n] != other.flips[n] for n in back)
        return AxisOrder(tuple(self.axes[n] for n in back), flips)

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis for axis in range(3) if self.flips[axis]))


UNCHANGED = AxisOrder((0, 1, 2), (False, False, False))
AS_PAGES = AxisOrder((2, 1, 0), (False, False, False))  # voxels[i, j, k] as a stack of pictures


def unit_directions(affine: np.ndarray) -> np.ndarray:
    """The unit vectors of i, j and k as columns."""
    return _TIE_BREAK @ (affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))


def acquisition_axis(steps: Sequence[float], directions: np.ndarray) -> int:
    """The axis whose step differs from a square pixel's, or else the one nearest to axial."""
    fine, middle, coarse = np.argsort(steps).tolist()
    lower, upper = steps[middle] / steps[fine], steps[coarse] / steps[middle]
    if upper > THICK_SLICES or lower < 1 + SAME_SPACING < upper:
        return int(coarse)
    # Square pixels with thinner slices. A far finer axis is the depth of an OCT volume.
    if upper < 1 + SAME_SPACING < lower < 2.51:
        return int(fine)
    return int(np.abs(directions[2]).argmax())


def nearest_normal(directions: np.ndarray, slice_axis: int) -> int:
    """Which of x, y and z lies nearest to the slices' normal."""
    return int(np.abs(np.cross(*np.delete(directions.T, slice_axis, axis=0))).argmax())


def radiological_order(directions: np.ndarray, slice_axis: int) -> AxisOrder:
    """The order that turns [i, j, k] into [slice, row, column]."""
    cosines = _VIEWS[nearest_normal(directions, slice_axis)] @ directions
    down, across = max(
        permutations(axis for axis in range(3) if axis != slice_axis),
        key=lambda a: abs(cosines[1, a[0]]) + abs(cosines[2, a[1]]),
    )
    axes = (slice_axis, down, across)
    return AxisOrder(axes, tuple(bool(cosines[n, axis] < 0) for n, axis in enumerate(axes)))


def axis_code(directions: np.ndarray) -> str:
    """The sides of the patient that i, j and k run towards, such as "LPS"."""
    nearest = enumerate(np.abs(directions).argmax(axis=0))
    return "".join(("RAS" if directions[n, axis] > 0 else "LPI")[n] for axis, n in nearest)


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """A grid of `shape` voxels, whose `affine` maps indices [i, j, k] to RAS millimetres.

    Args:
        shape: The numbers of voxels along i, j and k.
        affine: A 4 × 4 matrix.
        known: Which axes have a spacing. Along the others it steps by one, and lengths are pixels.
        oriented: False for pictures, arrays and OCT exports: i runs across, j down, k counts
            slices, and the affine holds only their spacing.
        slice_offsets_mm: In an unevenly spaced series, the distance of each slice k from the first
            along the affine's third column, which holds the mean step.
        cut: The plane that Lamina cut the slices in, where the grid itself does not settle that.
        raster: How an OCT volume lies on the fundus. None if its B-scans form a star or circles.
        placeholder_spacing: Whether the header has only the steps of 1 that a library gives to a
            bare array, so that the true spacing was probably lost.

    Example:
        >>> import numpy as np
        >>> grid = lamina.Geometry((64, 48, 10), np.diag([1.5, 1.25, 8, 1]))
        >>> grid.plane, grid.slices_spacing_mm
        ('axial', SliceSpacing(between=8.0, down=1.25, across=1.5))
    """

    shape: tuple[int, int, int]
    affine: np.ndarray
    known: tuple[bool, bool, bool] = (True, True, True)
    oriented: bool = True
    slice_offsets_mm: tuple[float, ...] | None = None
    cut: Plane | None = None
    raster: Raster | None = Raster()  # noqa: RUF009 (a tuple)
    placeholder_spacing: bool = False

    def __post_init__(self) -> None:
        affine = np.array(self.affine, dtype=np.float64)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise LaminaError(f"A grid needs three sizes of at least 1, not {self.shape}.")
        if affine.shape != (4, 4) or not np.isfinite(affine).all():
            raise LaminaError("The affine must be a 4 × 4 matrix of finite numbers.")
        if np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise LaminaError("The affine gives the voxels no volume. Correct its spacing.")
        if self.slice_offsets_mm is not None and len(self.slice_offsets_mm) != self.shape[2]:
            raise LaminaError("An uneven series needs one offset for each slice.")
        if self.slice_offsets_mm is not None and not (np.diff(self.slice_offsets_mm) > 0).all():
            raise LaminaError("The offsets of an uneven series must rise from slice to slice.")
        affine.flags.writeable = False
        object.__setattr__(self, "affine", affine)
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))

    @classmethod
    def unoriented(
        cls, shape: tuple[int, int, int], spacing_mm: Sequence[float | None] = ()
    ) -> Self:
        """The grid of a picture or a stack, given what is known of (across, down, between)."""
        across, down, between = steps = PictureSpacing(*spacing_mm[:3])
        affine = np.diag([-(across or 1.0), -(down or 1.0), between or 1.0, 1.0])
        known = (bool(steps[0]), bool(steps[1]), bool(steps[2]))
        return cls(shape, affine, known, oriented=False)

    def with_spacing(self, spacing_mm: Sequence[float] | None) -> Self:
        """Fill in unknown spacing from (across, down[, between]). A file's true spacing stays."""
        if self.placeholder_spacing and spacing_mm:
            bare = replace(self, known=(False, False, False), placeholder_spacing=False)
            return bare.with_spacing(spacing_mm)
        affine, known = self.affine.copy(), list(self.known)
        for axis, step in zip(self.slicing.axes[::-1], spacing_mm or (), strict=False):
            if not known[axis]:
                affine[:3, axis] *= step / self.steps[axis]
                known[axis] = True
        return replace(self, affine=affine, known=(known[0], known[1], known[2]))

    @cached_property
    def steps(self) -> tuple[float, ...]:
        """The length of one step along i, j and k: millimetres where known, else 1."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def spacing_mm(self) -> StoredSpacing:
        """The spacing along i, j and k, with None where it is unknown."""
        return StoredSpacing(*(self.steps[n] if self.known[n] else None for n in range(3)))

    @property
    def unit(self) -> Literal["mm", "px"]:
        """The unit of distances: millimetres only if every axis with any extent has a spacing."""
        spans = [known for known, size in zip(self.known, self.shape, strict=True) if size > 1]
        return "mm" if all(spans) and any(self.known) else "px"

    @property
    def thick_sliced(self) -> bool:
        """Whether the grid has one plane only: it is a stack of slices rather than a volume."""
        if not self.oriented or self.slice_offsets_mm is not None or self.shape.count(1) == 1:
            return True
        _, middle, coarse = sorted(self.steps)
        return coarse / middle > THICK_SLICES

    @property
    def plane(self) -> Plane | None:
        """The anatomical plane nearest to that of the slices; None without an orientation."""
        normal = nearest_normal(self._directions, self.slice_axis)
        return PLANES[normal] if self.oriented else None

    @property
    def axis_code(self) -> str | None:
        """The sides of the patient that i, j and k run towards, such as "LPS"; None if unknown."""
        return axis_code(self._directions) if self.oriented else None

    def cut_in(self, plane: Plane | None) -> Self:
        """The same grid, with its slices in `plane`. Thick slices stay as they were acquired."""
        if plane is None or self.thick_sliced:
            return self
        uncut = replace(self, cut=None)
        return uncut if uncut.plane == plane else replace(self, cut=plane)

    @cached_property
    def slice_axis(self) -> int:
        """The acquisition axis, judged from the grid alone so that storage order cannot matter."""
        if not self.oriented or self.slice_offsets_mm is not None:
            return 2
        if self.shape.count(1) == 1:
            return self.shape.index(1)
        if self.cut is not None:
            return int(np.abs(self._directions[PLANES.index(self.cut)]).argmax())
        return acquisition_axis(self.steps, self._directions)

    @cached_property
    def slicing(self) -> AxisOrder:
        """The order that turns [i, j, k] into [slice, row, column], in radiological view."""
        return radiological_order(self._directions, self.slice_axis)

    def to_slices(self, voxels: np.ndarray) -> np.ndarray:
        """A view of voxels[i, j, k, ...] as [slice, row, column, ...]."""
        return self.slicing.apply(voxels)

    def from_slices(self, slices: np.ndarray) -> np.ndarray:
        """Undo `to_slices`."""
        return self.slicing.undo(slices)

    @property
    def slices_shape(self) -> tuple[int, ...]:
        """The numbers of slices, rows and columns."""
        return tuple(self.shape[axis] for axis in self.slicing.axes)

    @property
    def slices_spacing_mm(self) -> SliceSpacing:
        """The spacing between slices, rows and columns, with None where it is unknown."""
        return SliceSpacing(*(self.spacing_mm[axis] for axis in self.slicing.axes))

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """RAS positions of indices[n, 3], with each slice of an uneven series in its true place."""
        points = np.array(indices, dtype=np.float64)
        if self.slice_offsets_mm is not None:
            offsets = np.interp(points[:, 2], np.arange(self.shape[2]), self.slice_offsets_mm)
            points[:, 2] = offsets / self.steps[2]
        return points @ self.affine[:3, :3].T + self.affine[:3, 3]

    def order_onto(self, other: "Geometry") -> AxisOrder | None:
        """The order that lays this grid's voxels on `other`, or None if the grids differ.

        Where either has no orientation, voxels pair up in the order in which they are stored.
        """
        if not (self.oriented and other.oriented):
            return self._order_by_index(other)
        to_own = np.linalg.inv(self.affine) @ other.affine
        axes = tuple(np.abs(to_own[:3, :3]).argmax(axis=0).tolist())
        if len(set(axes)) < 3 or tuple(self.shape[axis] for axis in axes) != other.shape:
            return None
        flips = tuple(bool(to_own[axis, n] < 0) for n, axis in enumerate(axes))
        last = np.array(other.shape) - 1
        # The corners settle it for even grids; along an uneven axis every slice must agree.
        uneven = [n for n, grid in ((axes.index(2), self), (2, other)) if grid.slice_offsets_mm]
        along = [range(end + 1) if n in uneven else (0, end) for n, end in enumerate(last)]
        corners = np.array(list(product(*along)))
        own = np.where(flips, last - corners, corners)[:, np.argsort(axes)]
        gaps = np.linalg.solve(
            other.affine[:3, :3], (self.positions(own) - other.positions(corners)).T
        )
        return AxisOrder(axes, flips) if np.abs(gaps).max() <= SAME_POSITION_VOXELS else None

    def _order_by_index(self, other: "Geometry") -> AxisOrder | None:
        placed, bare = (self, other) if self.oriented else (other, self)
        if placed.oriented and bare.cut:  # Lamina wrote these slices, in radiological view
            view = placed.cut_in(bare.cut).slicing
            own, theirs = (view, AS_PAGES) if self.oriented else (AS_PAGES, view)
        elif not (self.oriented or other.oriented) and self.slicing != AS_PAGES:
            own, theirs = self.slicing, other.slicing  # Lamina's own mask, since turned by a tool
        else:  # the axis across a lone slice may be stored in any place
            own, theirs = (
                UNCHANGED._replace(axes=tuple(sorted(range(3), key=lambda n: shape[n] == 1)))
                for shape in (self.shape, other.shape)
            )
        order = own.then_undo(theirs)
        return order if tuple(self.shape[axis] for axis in order.axes) == other.shape else None

    def __repr__(self) -> str:
        return f"<Geometry: {self}>"

    def __str__(self) -> str:
        size = " × ".join(map(str, self.shape))
        if not any(self.known):
            return f"{size} voxels of unknown spacing"
        spacing = " × ".join("?" if step is None else f"{step:.4g}" for step in self.spacing_mm)
        if not self.oriented:
            return f"{size} voxels of {spacing} mm"
        code = axis_code(self._directions)
        origin = ", ".join(f"{value:.2f}" for value in self.affine[:3, 3])
        uneven = " (unevenly spaced)" if self.slice_offsets_mm else ""
        return f"{size} voxels of {spacing} mm{uneven}, towards {code}, from ({origin})"

    @cached_property
    def _directions(self) -> np.ndarray:
        return unit_directions(self.affine)


def raster_step(ends: np.ndarray) -> float | None:
    """The distance between B-scans, from ends[B-scan, first or last column, x or y], in their unit.

    On the picture of the fundus, x runs to the right and y down.
    None unless they are parallel and evenly spaced: a line, a circle and a star have no such step.
    """
    if len(ends) < 2 or not (np.abs(ends) < 1e6).all() or not (ends[0, 1] - ends[0, 0]).any():
        return None
    steps = np.diff(ends @ _sideways(ends), axis=0)
    step = abs(float(steps.mean()))
    # Ends in whole pixels make steps that differ by one.
    slack = max(0.25 * step, 0.99 if (ends == ends.round()).all() and step > 0.5 else 0)
    return step if step and np.abs(steps - steps.mean()).max() <= slack else None


def raster_of(ends: np.ndarray, path: Path) -> Raster:
    """The directions of a raster for which `raster_step` found a step."""
    along, sideways = ends[0, 1] - ends[0, 0], _sideways(ends)
    tilt = np.degrees(np.arctan2(*np.sort(np.abs(along))))
    if tilt > _LARGEST_TILT_DEGREES:
        warn(
            f"{path} was scanned at {tilt:.0f}° to the axes of the fundus, so maps and sectors "
            "made from its B-scans are turned by that angle.",
            "tilted_raster",
        )
    if abs(along[0]) == abs(along[1]):
        return Raster()
    return Raster(_nearest(along), _nearest(sideways * ((ends[-1, 0] - ends[0, 0]) @ sideways)))


def _sideways(ends: np.ndarray) -> np.ndarray:
    x, y = ends[0, 1] - ends[0, 0]
    return np.array([y, -x]) / np.hypot(x, y)


def _nearest(vector: np.ndarray) -> FundusDirection:
    x, y = vector
    if abs(x) > abs(y):
        return "right" if x > 0 else "left"
    return "down" if y > 0 else "up"
