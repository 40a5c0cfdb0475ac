"""Separate segments, as Slicer, DICOM, folders and one-hot arrays store them, as a label map."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.core.labels import count_labels
from lamina.core.overlaps import Combinations, Overlaps, labels_in, recombined
from lamina.core.scan import LabelMap, Scan
from lamina.core.text import some
from lamina.formats.limits import MAX_LABELS, check_shape
from lamina.formats.stored import Stored
from lamina.formats.values import integer_type, label_values

_MOST_COMBINATIONS = 16 * MAX_LABELS  # while painting, when later segments may still cover some
_FEW_STRUCTURES = 4


def check_count(path: Path, count: int) -> None:
    """Refuse a file with too many segments."""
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


def less_channels(
    stored: Stored, path: Path, like: Scan | LabelMap | None, description: Description
) -> Stored:
    """A one-hot mask, or one that is repeated for each channel of its scan, as one label map.

    A fourth axis stays as frames unless the scan has none, or the planes fill the volume once.
    """
    if stored.voxels.ndim < 4 or stored.names:
        return stored
    planes = np.moveaxis(stored.voxels, 3, 0)
    no_frames = like is not None and like.frame_count == 1
    no_frames = no_frames or (like is None and stored.stated_axis == "channels")
    is_repeated = like is not None and no_frames and like.components == len(planes)
    if is_repeated and all(np.array_equal(planes[0], plane) for plane in planes[1:]):
        return replace(stored, voxels=planes[0])
    highest = planes.max()
    if any(((plane != 0) & (plane != highest)).any() for plane in planes) or not highest:
        return stored
    depth = np.count_nonzero(planes[1:], axis=0)
    has_background = np.array_equal(planes[0] != 0, depth == 0)
    drawn = planes[1:] if has_background else planes
    listed = [value for value in description.foreground if value not in description.overlaps]
    if not has_background:
        # The frames of a cine lie on top of each other, and there are many of them.
        are_structures = len(drawn) in (len(listed), *range(_FEW_STRUCTURES + 1))
        if not (no_frames and (are_structures or (depth + (planes[0] != 0)).max() == 1)):
            return stored
    check_count(path, len(drawn))
    if listed and len(listed) != len(drawn):
        raise LaminaError(
            f"{path} has a mask for each of {len(drawn)} structures on its fourth axis, but its "
            f"data set names {len(listed)}. Name them all, in that order, under [labels]."
        )
    labels = listed or list(range(1, len(drawn) + 1))
    canvas = Canvas(planes.shape[1:], labels, path)
    for label, plane in zip(labels, drawn, strict=True):
        canvas.paint(plane != 0, label)
    voxels, overlaps = canvas.finished(description.overlaps)
    # No file is named, so that a data set of such masks gets one message.
    warn(
        f"A mask's fourth axis is read as one structure on each place, not as frames: the labels "
        f"{some(labels)}{', after the background' * has_background}.",
        "one_hot_mask",
    )
    return replace(stored, voxels=voxels, overlaps=overlaps)
