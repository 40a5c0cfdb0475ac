"""Cropping inference to the region that holds the anatomy.

A cine's first frame shows that region, and so do a few slices of a long stack.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import ceil, floor, prod
from typing import Self

import numpy as np

from lamina.model.arrays import Array, Box, Device, like, namespace, softmax, to_numpy, zeros
from lamina.model.inference import Inference
from lamina.model.postprocessing import bounds_of, is_among
from lamina.model.preprocessing import Stack
from lamina.model.segmenter import Segmenter

_SCOUTED_MARGIN = 24  # of the network's pixels: room to move in, and context for the network
_EDGE = 6  # anatomy this near to the crop's edge may go on beyond it
_STRIDE = 16  # a crop begins on this grid, so that pooling joins the same pixels as in the whole
_MOST_SHARE = 0.8  # of the slice; a larger crop is not worth its risk
_MOST_DOUBT = 0.16  # the share of a slice's foreground that the network expects to be wrong
_LEAST_SIZE = 550  # sampled pixels; doubt over fewer is of little weight
_CERTAIN = 20.0  # the background's logit outside the crop
_SCOUTED = 8  # one slice in so many
_FEWEST_SLICES = 3 * _SCOUTED


@dataclass(frozen=True)
class Crop:
    """The `box` of rows and columns, in slices of `size` at the network's resolution.

    A box that was `scouted` in a few slices need not suit the others, so each is checked alone.
    """

    box: Box
    size: tuple[int, int]
    scouted: bool = False
    canvases: dict[tuple[int, ...], Array] = field(default_factory=dict, compare=False)  # by shape

    @classmethod
    def scout(cls, inference: Inference, stacks: Sequence[Stack]) -> Self | None:
        """The crop that a few slices suggest, where no structure could hide in the others.

        That is so for layers, and for structures of one piece that have all been seen.
        """
        info = inference.members[0].info
        single = set(info.classes_of(info.decoding.largest_only)) >= set(info.foreground)
        worth = len(stacks[0]) >= _FEWEST_SLICES and _can_crop(inference, stacks)
        if not worth or not (single or info.description.layers):
            return None
        parts = [stack.part(slice(_SCOUTED // 2, None, _SCOUTED)) for stack in stacks]
        uncleaned = info.decoded(largest_only=())  # in so few slices, one organ looks like several
        found = inference.run(parts, lambda: Segmenter(uncleaned, parts[0], review=False))
        if not info.description.layers and not np.isin(info.foreground, found.classes).all():
            return None
        crop = cls.around(found, inference, stacks, _SCOUTED_MARGIN)
        return crop and replace(crop, scouted=True)

    @classmethod
    def around(
        cls, found: Segmenter, inference: Inference, stacks: Sequence[Stack], margin: int
    ) -> Self | None:
        """The crop that holds all that was `found` and a `margin`, if that saves work."""
        size, reach = found.stack.size, _reach(found)
        infos = [member.info for member in inference.members]
        if reach is None or not _can_crop(inference, stacks):
            return None
        if found.info.description.layers:  # which run from side to side
            reach[1] = 0, size[1]
        box = []
        for axis, ((low, high), side) in enumerate(zip(reach, size, strict=True)):
            least = max(info.decoding.tile[axis] * info.decoding.exact_tile for info in infos)
            multiple = max(info.decoding.multiple[axis + 1] for info in infos)
            first = max(0, floor((low - margin) / _STRIDE) * _STRIDE)
            length = max(least, multiple * ceil((high + margin - first) / multiple))
            box.append(slice(first, min(side, first + length)))
        share = prod(part.stop - part.start for part in box) / prod(size)
        return cls((box[0], box[1]), size) if share <= _MOST_SHARE else None

    def segment(
        self, inference: Inference, stacks: Sequence[Stack], new: Callable[[], Segmenter]
    ) -> Segmenter | None:
        """Segment within the crop. None if it holds nothing, or may have cut the anatomy."""
        cropped = [_Cropped(stack, self.box) for stack in stacks]
        found = inference.run(cropped, lambda: _Uncropped(new(), self, inference, stacks)).segmenter
        if self.scouted:
            return found
        reach = _reach(found)
        inside = reach is not None and all(
            (part.start == 0 or low >= part.start + _EDGE)
            and (part.stop == side or high <= part.stop - _EDGE)
            for (low, high), part, side in zip(reach, self.box, self.size, strict=True)
        )
        return found if inside else None


def _can_crop(inference: Inference, stacks: Sequence[Stack]) -> bool:
    """Not if a network resizes what it is given, or takes volumes and so cannot redo one slice."""
    infos = [member.info for member in inference.members]
    whole = any(info.preprocessing.size or info.decoding.slab > 1 for info in infos)
    return not whole and len({stack.size for stack in stacks}) == 1


def _reach(found: Segmenter) -> list[tuple[float, float]] | None:
    """The first and last row and column of the cleaned foreground, in the network's pixels."""
    classes = found.cleaned()
    box = bounds_of(is_among(classes, found.info.foreground))
    if box is None:
        return None
    zooms = np.divide(found.stack.size, classes.shape[1:]).tolist()
    return [
        (part.start * zoom, part.stop * zoom) for part, zoom in zip(box[1:], zooms, strict=True)
    ]


@dataclass(frozen=True)
class _Cropped:
    """The part of a stack's slices that lies in `box`."""

    stack: Stack
    box: Box

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self.box
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def depth(self) -> int:
        return self.stack.depth

    def __len__(self) -> int:
        return len(self.stack)

    def slab(self, chunk: slice, device: Device) -> Array:
        return self.stack.slab(chunk, device, self.box)


@dataclass(frozen=True)
class _Uncropped:
    """Passes a crop's logits on as those of whole slices. A slice in doubt is seen whole."""

    segmenter: Segmenter
    crop: Crop
    inference: Inference
    stacks: Sequence[Stack]

    def add(self, chunk: slice, views: Sequence[Array]) -> None:
        cropped = namespace(views[0]).stack(list(views)) if len(views) > 1 else views[0][None]
        padded, doubted, first = self._padded(cropped), self._in_doubt(cropped), 0
        # Where one B-scan's layers leave the crop, its neighbours' may come close to its edge.
        box = None if self.segmenter.info.description.layers and doubted.any() else self.crop.box
        for again, run in groupby(doubted):
            part = slice(first, first := first + len(list(run)))
            place = slice(chunk.start + part.start, chunk.start + part.stop)
            if not again:
                self.segmenter.add(place, list(padded[:, part]), box)
                continue
            for n in range(place.start, place.stop):
                alone = [stack.part(slice(n, n + 1)) for stack in self.stacks]
                self.segmenter.add(slice(n, n + 1), self.inference.run(alone, _Kept).views)

    def _padded(self, cropped: Array) -> Array:
        """Logits[view, slice, class, row, column] of whole slices, valid until the next call."""
        info, (rows, _) = self.segmenter.info, self.crop.box
        if info.description.layers:  # above and below them may lie different backgrounds
            nearest = (np.arange(self.crop.size[0]) - rows.start).clip(0, cropped.shape[-2] - 1)
            return cropped[..., like(nearest, cropped), :]
        if (whole := self.crop.canvases.get(cropped.shape)) is None:
            whole = zeros((*cropped.shape[:3], *self.crop.size), cropped)
            whole[:, :, info.background[0]] = _CERTAIN
            self.crop.canvases[cropped.shape] = whole
        whole[..., *self.crop.box] = cropped
        return whole

    def _in_doubt(self, cropped: Array) -> np.ndarray:
        """Which slices of logits[view, slice, class, row, column] to segment again, whole."""
        info, xp = self.segmenter.info, namespace(cropped)
        sampled = cropped[..., ::2, ::2]
        chances = softmax(sampled.mean(0) if len(sampled) > 1 else sampled[0])
        inside, outside = chances[:, info.foreground], chances[:, info.background].sum(1)
        doubt = (1 - xp.maximum(xp.amax(inside, 1), outside)).sum((1, 2))
        again = to_numpy(doubt > _MOST_DOUBT * inside.sum((1, 2, 3)).clip(_LEAST_SIZE, None))
        if not self.crop.scouted:
            return again
        found, edge = to_numpy(outside < 0.5), _EDGE // 2
        for axis, (part, side) in enumerate(zip(self.crop.box, self.crop.size, strict=True)):
            lines = np.asarray(found.any(axis=2 - axis))
            again |= lines[:, :edge].any(axis=1) & (part.start > 0)
            again |= lines[:, -edge:].any(axis=1) & (part.stop < side)
        return again | ~found.any(axis=(1, 2)) & bool(info.description.layers)


class _Kept:
    """A decoder that keeps the logits of the last chunk."""

    def add(self, chunk: slice, views: Sequence[Array]) -> None:
        self.views = list(views)
