"""Spending the network only where the anatomy is: a cine's first frame shows where that is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, floor, prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lamina.model.inference import Inference
from lamina.model.preprocessing import Stack
from lamina.model.segmenter import Segmenter

_MARGIN = 24  # of the network's pixels: room to move in, and context for the network
_EDGE = 6  # anatomy this near to the crop's edge may go on beyond it
_STRIDE = 16  # a crop begins on this grid, so that pooling joins the same pixels as in the whole
_MOST_SHARE = 0.8  # of the slice; a larger crop is not worth its risk
_MOST_DOUBT = 0.16  # the share of a slice's foreground that the network expects to be wrong
_LEAST_SIZE = 400  # sampled pixels; doubt over fewer is of little weight
_CERTAIN = 20.0  # the background's logit outside the crop


@dataclass(frozen=True)
class Crop:
    """The `box` of rows and columns, in slices of `size` at the network's resolution."""

    box: tuple[slice, slice]
    size: tuple[int, int]

    @classmethod
    def around(cls, found: Segmenter, inference: Inference, stacks: Sequence[Stack]) -> Self | None:
        """The crop that holds all that was `found`, if there is one that saves work."""
        size, reach = found.stack.size, _reach(found)
        infos = [member.info for member in inference.members]
        # A network that resizes what it is given, or reads whole columns, needs the whole view.
        # One that takes volumes could not look again at one slice.
        whole = any(
            i.preprocessing.size or i.description.layers or i.decoding.slab > 1 for i in infos
        )
        if reach is None or whole or any(stack.size != size for stack in stacks):
            return None
        box = []
        for axis, ((low, high), side) in enumerate(zip(reach, size, strict=True)):
            least = max(info.decoding.tile[axis] * info.decoding.exact_tile for info in infos)
            multiple = max(info.decoding.multiple[axis + 1] for info in infos)
            first = max(0, floor((low - _MARGIN) / _STRIDE) * _STRIDE)
            length = max(least, multiple * ceil((high + _MARGIN - first) / multiple))
            box.append(slice(first, min(side, first + length)))
        share = prod(part.stop - part.start for part in box) / prod(size)
        return cls((box[0], box[1]), size) if share <= _MOST_SHARE else None

    def segment(
        self, inference: Inference, stacks: Sequence[Stack], new: Callable[[], Segmenter]
    ) -> Segmenter | None:
        """Segment within the crop. None if it holds nothing, or may have cut the anatomy."""
        cropped = [_Cropped(stack, self.box) for stack in stacks]
        found = inference.run(cropped, lambda: _Uncropped(new(), self, inference, stacks)).segmenter
        reach = _reach(found)
        inside = reach is not None and all(
            (part.start == 0 or low >= part.start + _EDGE)
            and (part.stop == side or high <= part.stop - _EDGE)
            for (low, high), part, side in zip(reach, self.box, self.size, strict=True)
        )
        return found if inside else None


def _reach(found: Segmenter) -> list[tuple[float, float]] | None:
    """The first and last row and column of the cleaned foreground, in the network's pixels."""
    seen = np.isin(found.cleaned(), found.info.foreground, kind="table").max(axis=0)
    if not seen.any():
        return None
    zooms = np.divide(found.stack.size, seen.shape)
    return [
        (float(held.min() * zoom), float((held.max() + 1) * zoom))
        for held, zoom in zip(np.nonzero(seen), zooms, strict=True)
    ]


@dataclass(frozen=True)
class _Cropped:
    stack: Stack
    box: tuple[slice, slice]

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self.box
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def depth(self) -> int:
        return self.stack.depth

    def __len__(self) -> int:
        return len(self.stack)

    def slab(self, chunk: slice, device: torch.device) -> Tensor:
        return self.stack.slab(chunk, device)[..., *self.box]


@dataclass(frozen=True)
class _Uncropped:
    """Passes a crop's logits on as those of whole slices. A slice in doubt is seen whole."""

    segmenter: Segmenter
    crop: Crop
    inference: Inference
    stacks: Sequence[Stack]

    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
        info, cropped = self.segmenter.info, torch.stack(list(views))
        whole = cropped.new_zeros(*cropped.shape[:3], *self.crop.size)
        whole[:, :, info.background[0]] = _CERTAIN
        whole[..., *self.crop.box] = cropped
        chances = cropped[..., ::2, ::2].mean(0).softmax(dim=1)
        doubt = (1 - chances.amax(dim=1)).sum((1, 2))
        sizes = chances[:, info.foreground].sum((1, 2, 3)).clamp(min=_LEAST_SIZE)
        for n in (doubt > _MOST_DOUBT * sizes).nonzero()[:, 0].tolist():
            parts = [
                stack.part(slice(chunk.start + n, chunk.start + n + 1)) for stack in self.stacks
            ]
            whole[:, n] = torch.cat(self.inference.run(parts, _Kept).views)
        self.segmenter.add(chunk, whole.unbind())


class _Kept:
    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
        self.views = list(views)
