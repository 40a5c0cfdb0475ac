"""Separate segments, as Slicer, DICOM and folders of files store them, into one label map."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.core.overlaps import Combinations, Overlaps, labels_in, recombined
from lamina.formats.limits import MAX_LABELS, check_shape
from lamina.formats.stored import Stored
from lamina.formats.values import integer_type, label_values

_MOST_COMBINATIONS = 16 * MAX_LABELS  # while painting, when later segments may still cover some


def check_count(path: Path, count: int) -> None:
    if count > MAX_LABELS:
        raise LaminaError(
            f"{path} has {count} segments, and the limit is {MAX_LABELS}. Merge or remove some."
        )


def segments_of(stored: Stored) -> list[int]:
    """The label of each segment to write: those that are named, and any others that occur."""
    return sorted({*labels_in(label_values(stored.voxels), stored.overlaps), *stored.names} - {0})


class Canvas:
    """A label map that takes one segment at a time, and gives each overlap a value of its own."""

    def __init__(self, shape: tuple[int, ...], labels: Collection[int], path: Path) -> None:
        check_shape(path, shape)
        dtype = integer_type(min(labels, default=0), max(labels, default=0))
        self.voxels = np.zeros(shape, dtype, order="F")
        self._labels, self._path = labels, path
        self._table = Combinations({}, labels)

    def paint(self, inside: np.ndarray, label: int, where: Any = ...) -> None:
        """Add `label` where `inside` is true. That covers the part `voxels[where]`."""
        # Both are transposed, since boolean indexing runs along the last axis.
        beneath = self.voxels[where].T[inside.T]
        if not beneath.any():
            self.voxels[where].T[inside.T] = label
            return
        values, which = np.unique(beneath, return_inverse=True)
        held = (
            labels_in([value] if value else [], self._table.overlaps) for value in values.tolist()
        )
        new = [self._table.value_of([*labels, label]) for labels in held]
        if len(self._table.overlaps) > _MOST_COMBINATIONS:
            raise self._too_many()
        if max(new) > np.iinfo(self.voxels.dtype).max:
            self.voxels = self.voxels.astype(np.promote_types(self.voxels.dtype, np.int32))
        self.voxels[where].T[inside.T] = np.array(new)[which]

    def finished(self, known: Overlaps) -> tuple[np.ndarray, Overlaps]:
        """The voxels and their overlaps. Those that a file of ours has noted keep their values."""
        if not (self._table.overlaps or known):
            return self.voxels, {}
        labels = {v: labels_in([v], self._table.overlaps) for v in count_labels(self.voxels) if v}
        if len(labels) > MAX_LABELS:
            raise self._too_many()
        # A note that an editor has carried over to other segments no longer describes them.
        known = {v: own for v, own in known.items() if v in own or v not in self._labels}
        return recombined(self.voxels, labels, known, self._labels)

    def _too_many(self) -> LaminaError:
        return LaminaError(
            f"The segments of {self._path} overlap in more than {MAX_LABELS} different ways, "
            "which is the limit. Keep only those that you need."
        )
