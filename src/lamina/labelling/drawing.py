"""One open case: its scan, its mask in memory, and changes to that mask.

A voxel that nobody drew holds the data set's `ignore` value, so a slice is finished when none of
its voxels does. Masks are indexed [i, j, k, frame] throughout this package.
"""

import io
import secrets
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.geometry import Plane
from lamina.core.scan import LabelMap, Scan
from lamina.core.settings import Settings
from lamina.datasets import Author, Case
from lamina.formats.values import integer_type
from lamina.labelling.requests import Decision, Edit, Place
from lamina.viewer.stack import Cut, Stack, plane_cuts

Region = tuple[slice, ...]
WHOLE: Region = (slice(None),) * 4


class ConflictError(LaminaError):
    """The case is not as the page last saw it."""


class SliceKey(NamedTuple):
    """One slice, named by the stored axis that it is normal to, and its position along it."""

    axis: int
    frame: int
    position: int

    @property
    def region(self) -> Region:
        fixed = {self.axis: self.position, 3: self.frame}
        return tuple(slice(fixed[n], fixed[n] + 1) if n in fixed else slice(None) for n in range(4))


@dataclass(frozen=True, eq=False)
class Change:
    """The voxels of one block of a mask, before and after an edit. `corner` is its first voxel."""

    corner: tuple[int, ...]
    before: np.ndarray
    after: np.ndarray

    @classmethod
    def between(cls, region: Region, before: np.ndarray, after: np.ndarray) -> Self | None:
        """The smallest block that holds every difference in `region`, or None if there is none."""
        block = bounding_box(before != after)
        if block is None:
            return None
        corner = tuple((a.start or 0) + b.start for a, b in zip(region, block, strict=True))
        return cls(corner, before[block].copy("F"), after[block].copy("F"))

    @property
    def region(self) -> Region:
        return tuple(slice(a, a + n) for a, n in zip(self.corner, self.after.shape, strict=True))

    @property
    def changed(self) -> np.ndarray:
        return np.asarray(self.before != self.after)

    def inverse(self) -> "Change":
        return Change(self.corner, self.after, self.before)

    def rebased(self, voxels: np.ndarray) -> "Change | None":
        """This change, less the voxels that have been given another value meanwhile."""
        now = voxels[self.region]
        return Change.between(self.region, now, np.where(now == self.before, self.after, now))

    def overlap(self, region: Region) -> tuple[Region, Region] | None:
        """The voxels that this change shares with `region`: within its block, and within that."""
        own, other = [], []
        for mine, theirs in zip(self.region, region, strict=True):
            first = theirs.start or 0
            start, stop = max(mine.start, first), min(mine.stop, theirs.stop or mine.stop)
            if start >= stop:
                return None
            own.append(slice(start - mine.start, stop - mine.start))
            other.append(slice(start - first, stop - first))
        return tuple(own), tuple(other)

    @cached_property
    def packed(self) -> bytes:
        stream = io.BytesIO()
        for array in (np.array(self.corner), self.before, self.after):
            np.save(stream, array)
        return zlib.compress(stream.getbuffer(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        stream = io.BytesIO(zlib.decompress(packed))
        corner, before, after = (np.load(stream) for _ in range(3))
        return cls(tuple(corner.tolist()), before, after)


class CaseState(Settings):
    """What is known of a case beside its voxels.

    Attributes:
        decision: The reader's decision.
        rulings: In a review, how many decisions stand, one over the other.
        note: The reader's note.
        author: Who made the mask.
        frames: End-diastole and end-systole, counted from 0, once they are fixed.
        edited: The slices that the reader drew on, each in the plane that it was drawn in.
        undrawn: The structures that were added after some of the background was drawn.
        revisited: For those structures, the slices that have been finished since.
    """

    decision: Decision = ""
    rulings: int = 0
    note: str = ""
    author: Author = "person"
    frames: tuple[int, int] | None = None
    edited: frozenset[SliceKey] = frozenset()
    undrawn: frozenset[int] = frozenset()
    revisited: frozenset[tuple[int, SliceKey]] = frozenset()

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def missing(self, key: SliceKey) -> list[int]:
        """The structures that are still to be drawn on a slice, if it was finished without them."""
        return sorted(value for value in self.undrawn if (value, key) not in self.revisited)

    def undone(self, before: "CaseState", after: "CaseState") -> Self:
        """This state without the step from `before` to `after`. Later steps stay."""
        changes = {}
        for (field, now), (_, old), (_, new) in zip(self, before, after, strict=True):
            if isinstance(now, frozenset):
                changes[field] = now - (new - old) | (old - new)
            elif now == new:
                changes[field] = old
        return self.but(**changes)


class Drawing:
    """A scan with its mask, which changes in place, so that a stroke costs only what it touches.

    Attributes:
        undrawn: The value of a voxel that nobody drew.
        cuts: The planes that it can be drawn in. None is the one that it was acquired in.
        revision: A token that is new after each change.
    """

    def __init__(self, scan: Scan, voxels: np.ndarray, description: Description, undrawn: int):
        values = (*description.foreground, *description.background, undrawn)
        dtype = np.promote_types(voxels.dtype, integer_type(min(values), max(values)))
        self.scan, self.description, self.undrawn = scan, description, undrawn
        self.voxels = with_frames(voxels).astype(dtype, order="F")
        self.cuts = plane_cuts(scan.geometry)
        self.revision = secrets.token_hex(6)
        # For each stored axis, the number of undrawn voxels in each [slice, frame].
        self._undrawn_counts = _counts_by_slice(self.voxels == undrawn)

    @cached_property
    def scan_digest(self) -> str:
        return self.scan.digest

    @property
    def is_blank(self) -> bool:
        return bool(self._undrawn_counts[0].sum() == self.voxels.size)

    @property
    def is_finished(self) -> bool:
        return not self._undrawn_counts[0].any()

    def grid(self, plane: Plane | None) -> Cut:
        if plane not in self.cuts and plane != self.scan.geometry.plane:
            raise LaminaError(f"{self.scan.title} has no {plane} slices. Reload the page.")
        return self.cuts.get(plane) or self.cuts[None]

    def key(self, place: Place) -> SliceKey:
        grid = self.grid(place.plane)
        if place.slice >= grid.slices_shape[0] or place.component >= self.scan.components:
            raise LaminaError(f"{self.scan.title} has no such slice. Reload the page.")
        frame = place.component if self.voxels.shape[3] > 1 else 0
        last = grid.slices_shape[0] - 1
        position = last - place.slice if grid.slicing.flips[0] else place.slice
        return SliceKey(grid.slice_axis, frame, position)

    def place(self, name: str, key: SliceKey) -> Place | None:
        """Undo `key`. None if the slice lies in no plane that the page shows."""
        for plane, cut in self.cuts.items():
            if cut.slice_axis == key.axis:
                last = cut.slices_shape[0] - 1
                index = last - key.position if cut.slicing.flips[0] else key.position
                return Place(case=name, plane=plane, component=key.frame, slice=index)
        return None

    def keys(self, plane: Plane | None, frame: int) -> list[SliceKey]:
        """Each slice of one plane and frame, in the order in which the page shows them."""
        grid = self.grid(plane)
        axis, positions = grid.slice_axis, range(grid.slices_shape[0])
        return [SliceKey(axis, frame, n) for n in positions[:: -1 if grid.slicing.flips[0] else 1]]

    def picture(self, block: np.ndarray, plane: Plane | None) -> np.ndarray:
        """A view [row, column] of a block that is one slice."""
        return self.grid(plane).to_slices(block)[0, ..., 0]

    def image(self, place: Place) -> np.ndarray:
        """The intensities of a slice as [row, column], with any colours on a last axis."""
        self.key(place)
        image: np.ndarray = self.grid(place.plane).to_slices(with_frames(self.scan.voxels))
        image = image[place.slice]
        return image if self.scan.rgb else image[..., place.component]

    def finished(self, axis: int) -> np.ndarray:
        """Whether each [slice, frame] along a stored axis is drawn throughout."""
        return np.asarray(self._undrawn_counts[axis] == 0)

    def is_drawn(self, key: SliceKey) -> bool:
        return not self._undrawn_counts[key.axis][key.position, key.frame]

    def is_blank_at(self, key: SliceKey) -> bool:
        count = self._undrawn_counts[key.axis][key.position, key.frame]
        return bool(count == self.voxels[key.region].size)

    def stroke(self, edit: Edit) -> Change | None:
        """The change that an edit asks for. Voxels that already have their new value stay."""
        region = self.key(edit).region
        block = self.voxels[region].copy("F")
        picture = self.picture(block, edit.plane)
        first, length, before, after = np.array(edit.runs, np.int64).reshape(-1, 4).T
        ends, known = first + length, [*self.description.foreground, *self.description.background]
        overlap, beyond = (first[1:] < ends[:-1]).any(), (ends > picture.size).any()
        if overlap or beyond or not np.isin(after, [*known, self.undrawn]).all():
            raise LaminaError("The edit does not fit this slice or its structures. Reload.")
        flat = np.arange(length.sum()) + np.repeat(ends - length.cumsum(), length)
        where = np.divmod(flat, picture.shape[1])
        old, new, now = np.repeat(before, length), np.repeat(after, length), picture[where]
        if ((now != old) & (now != new)).any():
            raise ConflictError("The same voxels were changed in another tab or program.")
        picture[where] = new
        return Change.between(region, self.voxels[region], block)

    def apply(self, change: Change) -> None:
        region = change.region
        block = self.voxels[region]
        before = _counts_by_slice(block == self.undrawn)
        np.copyto(block, change.after, casting="unsafe", where=change.changed)
        for axis, after in enumerate(_counts_by_slice(block == self.undrawn)):
            self._undrawn_counts[axis][region[axis], region[3]] += after - before[axis]
        self.revision = secrets.token_hex(6)

    def over(self, proposal: np.ndarray | None, rest: int) -> np.ndarray:
        """What is drawn, over any proposal, over the value `rest`."""
        voxels = self.voxels.copy("F")
        if proposal is not None:
            np.copyto(voxels, proposal, casting="unsafe", where=voxels == self.undrawn)
        if rest != self.undrawn:
            voxels[voxels == self.undrawn] = rest
        return voxels

    def mask(self, voxels: np.ndarray, *, named: bool = True) -> LabelMap:
        """`voxels` as a mask on the scan's grid."""
        scan, names = self.scan, self.description.labels if named else {}
        voxels = voxels if voxels.shape[3] > 1 else voxels[..., 0]
        return LabelMap(voxels, scan.geometry, scan.source, scan.laterality, names)

    def header(self, case: Case, proposal: np.ndarray | None) -> dict[str, Any]:
        """What the viewer must know of the case. It does not zoom in on a few strokes."""
        if proposal is not None:
            shown = self.over(proposal, self.undrawn)
        elif self.finished(self.scan.geometry.slice_axis).any():
            shown = self.voxels
        else:
            shown = np.broadcast_to(self.voxels.dtype.type(self.undrawn), self.voxels.shape)
        description = self.description.model_copy(update={"ignore": self.undrawn})
        return Stack(self.scan, self.mask(shown), description, eye=case.eye).header()


def with_frames(voxels: np.ndarray) -> np.ndarray:
    return voxels if voxels.ndim == 4 else voxels[..., None]


def bounding_box(inside: np.ndarray, margin: int = 0) -> Region | None:
    """The smallest region that holds every true voxel, grown by `margin` within the array."""
    box = [slice(None)] * inside.ndim
    for axis in reversed(range(inside.ndim)):
        others = tuple(n for n in range(inside.ndim) if n != axis)
        held = np.flatnonzero(inside[tuple(box)].any(axis=others))
        if not held.size:
            return None
        start, stop = int(held[0]) - margin, int(held[-1]) + 1 + margin
        box[axis] = slice(max(start, 0), min(stop, inside.shape[axis]))
    return tuple(box)


def _counts_by_slice(marked: np.ndarray) -> list[np.ndarray]:
    """For each of the three stored axes, the number of marked voxels in each [slice, frame]."""
    along_i, along_k = (marked.sum(axis=axis, dtype=np.int32) for axis in (0, 2))
    return [along_k.sum(axis=1), along_k.sum(axis=0), along_i.sum(axis=0)]
