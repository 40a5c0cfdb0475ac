"""Logits of a volume network, a few slices at a time, from slabs that overlap."""

from collections import deque
from math import ceil, prod
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from lamina.model.engine import Engine
from lamina.model.info import ModelInfo
from lamina.model.resampling import mix_slices, slice_weights
from lamina.model.tiling import starts, tent, views

# Slabs are made thinner than the model asks for if they would hold more logits than this.
MOST_LOGITS = 2**27


class Slices(Protocol):
    """A volume as the network sees it: a prepared scan, or one from training's cache."""

    @property
    def size(self) -> tuple[int, int]:
        """The rows and columns of a slice."""

    @property
    def depth(self) -> int:
        """How many slices it has at the network's resolution. `len` counts its own."""

    def __len__(self) -> int: ...

    def slab(self, chunk: slice, device: torch.device) -> Tensor:
        """Network input [slice, channel, row, column], for a run of those `depth` slices."""


class Slabs:
    """Walks a volume once, first slice to last, and holds only the slices that are still needed."""

    def __init__(
        self, engine: Engine, info: ModelInfo, volume: Slices, device: torch.device, pixels: int
    ) -> None:
        self.engine, self.decoding, self.volume = engine, info.decoding, volume
        self.device, self.pixels = device, pixels
        multiple = info.decoding.multiple[0]
        room = MOST_LOGITS // (prod(volume.size) * len(info.values)) // multiple
        whole = ceil(volume.depth / multiple)
        self.thickness = min(info.decoding.slab, multiple * max(1, min(room, whole)))
        self.starts = deque(starts(max(volume.depth, self.thickness), self.thickness))
        self.means: dict[tuple[int, int], Tensor] = {}  # by view and slice, in half precision
        self.weights = [0.0] * volume.depth
        self.view_count = 2 ** len(info.decoding.flips)

    def views(self, chunk: slice) -> list[Tensor]:
        """Each flip's logits [slice, class, row, column], for a run of the volume's own slices."""
        needed, weights = slice_weights(self.volume.depth, len(self.volume), chunk)
        self.means = {key: mean for key, mean in self.means.items() if key[1] >= needed.start}
        while self.starts and self.starts[0] < needed.stop:
            self._add(self.starts.popleft())
        numbers = range(needed.start, needed.stop)
        found = [
            torch.stack([self.means[view, n] for n in numbers]).float()
            for view in range(self.view_count)
        ]
        if self.volume.depth == len(self.volume):
            return found
        return [mix_slices(weights, logits) for logits in found]

    def _add(self, first: int) -> None:
        numbers = range(first, min(first + self.thickness, self.volume.depth))
        images = self.volume.slab(slice(first, numbers.stop), self.device).transpose(0, 1)[None]
        images = functional.pad(images, (0, 0, 0, 0, 0, self.thickness - len(numbers)))
        shares = []
        for n, weight in zip(numbers, tent(self.thickness).tolist(), strict=False):
            self.weights[n] += weight
            shares.append(weight / self.weights[n])
        for view, logits in enumerate(views(self.engine, images, self.decoding, self.pixels)):
            for n, share in zip(numbers, shares, strict=True):
                own = logits[0, :, n - first]
                mean = own if share == 1 else self.means[view, n].float().lerp_(own, share)
                self.means[view, n] = mean.to(torch.float16, memory_format=torch.contiguous_format)
            del logits, own, mean  # before the next view is made
