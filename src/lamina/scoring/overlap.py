"""Overlap metrics, each a ratio of voxel counts."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from lamina.core.overlaps import Overlaps, labels_in, values_of

_CHUNK_VOXELS = 2**21

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Counts:
    """How many voxels have a label in both masks, in the prediction, and in the truth."""

    both: int = 0
    predicted: int = 0
    true: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.both + other.both, self.predicted + other.predicted, self.true + other.true
        )

    @property
    def dice(self) -> float | None:
        """2 |P ∩ T| / (|P| + |T|)."""
        return _ratio(2 * self.both, self.predicted + self.true)

    @property
    def iou(self) -> float | None:
        """|P ∩ T| / (|P| + |T| − |P ∩ T|)."""
        return _ratio(self.both, self.predicted + self.true - self.both)

    @property
    def recall(self) -> float | None:
        """|P ∩ T| / |T|, the pixel accuracy of one label."""
        return _ratio(self.both, self.true)


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, by (predicted, true) value, and each value's bounding box."""

    pairs: Counter[tuple[int, int]]
    boxes: dict[int, Box]

    def counts(self, label: int) -> Counts:
        return self.counts_of((label,), (label,))

    def counts_of(self, predicted: Collection[int], true: Collection[int]) -> Counts:
        """The counts of a structure that has these values in each mask."""
        pairs = self.pairs.items()
        return Counts(
            sum(self.pairs[ours, theirs] for ours in predicted for theirs in true),
            sum(count for (ours, _), count in pairs if ours in predicted),
            sum(count for (_, theirs), count in pairs if theirs in true),
        )

    def pixel_accuracy(
        self,
        background: Collection[int] = (0,),
        ignore: int | None = None,
        overlaps: tuple[Overlaps, Overlaps] = ({}, {}),
    ) -> float | None:
        """The share of labelled voxels that are right. All background values are one class."""
        right = total = 0
        for (predicted, true), count in self.pairs.items():
            if true != ignore:
                total += count
                ours, theirs = labels_in([predicted], overlaps[0]), labels_in([true], overlaps[1])
                right += count * (ours == theirs or {*ours, *theirs} <= set(background))
        return _ratio(right, total)


def label_boxes(boxes: Mapping[int, Box], *tables: Overlaps) -> dict[int, Box]:
    """From a box around each value, one around each label that it has in any of the `tables`."""
    found: dict[int, list[Box]] = {}
    for overlaps in tables:
        for label in labels_in(boxes, overlaps):
            own = (boxes[value] for value in values_of(label, overlaps) if value in boxes)
            found.setdefault(label, []).extend(own)
    return {
        label: tuple(
            slice(min(side.start for side in sides), max(side.stop for side in sides))
            for sides in zip(*found[label], strict=True)
        )
        for label in sorted(found)
    }


def dice(prediction: np.ndarray, truth: np.ndarray) -> float | None:
    """The Dice coefficient of two boolean masks, or None if both are empty."""
    return count(prediction, truth).dice


def iou(prediction: np.ndarray, truth: np.ndarray) -> float | None:
    """The intersection over union of two boolean masks, or None if both are empty."""
    return count(prediction, truth).iou


def count(prediction: np.ndarray, truth: np.ndarray) -> Counts:
    """The counts of two boolean masks."""
    both = np.logical_and(prediction, truth)
    return Counts(*(int(np.count_nonzero(mask)) for mask in (both, prediction, truth)))


def count_overlap(prediction: np.ndarray, truth: np.ndarray) -> Confusion:
    """Count and locate every label of two label arrays of one shape, in one pass.

    Masks are mostly long runs of one value along their last axis, so all the work but finding
    where a run starts is done once per run.
    """
    pairs: Counter[tuple[int, int]] = Counter()
    corners: dict[int, list[np.ndarray]] = {}
    height = max(1, _CHUNK_VOXELS // truth[0].size) if truth.ndim > 1 else len(truth)
    for top in range(0, len(truth), height):
        chunk = truth[top : top + height]
        predicted, true = prediction[top : top + height].ravel(), chunk.ravel()
        is_start = np.empty(true.size, bool)
        np.not_equal(true[1:], true[:-1], out=is_start[1:])
        is_start[1:] |= predicted[1:] != predicted[:-1]
        is_start[:: truth.shape[-1]] = True
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=true.size)

        sides = predicted[starts].astype(np.int64), true[starts].astype(np.int64)
        values = np.union1d(*sides)
        codes = [np.searchsorted(values, side) for side in sides]
        table = np.bincount(codes[0] * len(values) + codes[1], weights=lengths)
        for cell in np.flatnonzero(table):
            row, column = divmod(cell, len(values))
            pairs[int(values[row]), int(values[column])] += int(table[cell])

        low = np.full((truth.ndim, len(values)), true.size)
        high = np.zeros_like(low)
        for axis, first in enumerate(np.unravel_index(starts, chunk.shape)):
            last = first + lengths - 1 if axis == truth.ndim - 1 else first
            for code in codes:
                np.minimum.at(low[axis], code, first)
                np.maximum.at(high[axis], code, last)
        low[0] += top
        high[0] += top
        for place, value in enumerate(values.tolist()):
            corners.setdefault(value, []).extend((low[:, place], high[:, place]))

    boxes = {
        value: tuple(map(slice, np.min(points, 0).tolist(), (np.max(points, 0) + 1).tolist()))
        for value, points in sorted(corners.items())
    }
    return Confusion(pairs, boxes)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
