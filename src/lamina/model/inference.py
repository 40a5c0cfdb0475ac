"""The inference loop, which prediction, validation and tuning share.

It walks a volume in chunks of neighbouring slices, and hands each chunk's logits to a decoder. It
does not know where the slices come from, nor what the logits become. Large slices go through the
network in overlapping tiles, and a volume network gets overlapping slabs of slices.

The loop runs on torch tensors, or on NumPy arrays where there is no torch `Hardware`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import ceil, prod
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from lamina.core.errors import LaminaError
from lamina.model.arrays import (
    Array,
    Device,
    like,
    mix_slices,
    namespace,
    pad_to,
    resize,
    slice_weights,
    zeros,
)
from lamina.model.info import Decoding, ModelInfo
from lamina.model.preprocessing import chunks
from lamina.networks import NETWORKS
from lamina.runtime.machine import is_out_of_memory

if TYPE_CHECKING:
    from lamina.runtime.hardware import Hardware

# From images[batch, channel, row, column] to float32 logits[batch, class, row, column].
# For a volume network, both have a slice axis before the rows.
Engine = Callable[[Array], Array]

# A CPU is fastest when a batch's maps stay near its cache.
BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21, "mps": 2**19}
# Slabs are made thinner than the model asks for if they would hold more logits than this.
MOST_LOGITS = 2**27
_FLIP_AXES = {"down": -2, "across": -1}


class Slices(Protocol):
    """A volume as the network sees it: a prepared scan, or one from training's cache."""

    @property
    def size(self) -> tuple[int, int]:
        """The rows and columns of a slice."""

    @property
    def depth(self) -> int:
        """How many slices it has at the network's resolution. `len` counts its own."""

    def __len__(self) -> int: ...

    def slab(self, chunk: slice, device: Device) -> Array:
        """Network input [slice, channel, row, column], for a run of those `depth` slices."""


class Decoder(Protocol):
    """What turns a volume's logits into a result, such as its classes."""

    def add(self, chunk: slice, views: Sequence[Array]) -> None:
        """Take the logits [slice, class, row, column] of `chunk`, from each member and flip."""


AnyDecoder = TypeVar("AnyDecoder", bound=Decoder)


@dataclass(frozen=True)
class Member:
    """One network of an ensemble."""

    info: ModelInfo
    engine: Engine


class OutOfMemoryError(LaminaError):
    """Not even one tile at a time fits in the device's memory."""


class Inference:
    """Runs `members` over volumes. A batch that had to shrink stays small for the next volume."""

    def __init__(self, members: Sequence[Member], hardware: "Hardware | None") -> None:
        self.members, self.hardware = members, hardware
        self.device = hardware.device if hardware else None
        self.batch_pixels = BATCH_PIXELS[hardware.device.type if hardware else "cpu"]
        if hardware and hardware.device.type == "cpu" and members[0].info.network.name in NETWORKS:
            self.batch_pixels *= NETWORKS[members[0].info.network.name].batch_factor

    def run(self, volumes: Sequence[Slices], new_decoder: Callable[[], AnyDecoder]) -> AnyDecoder:
        """Feed a new decoder the logits of one volume, which each member has prepared its way.

        If memory runs out, graphs are freed and the volume starts again with half the batch.
        """
        batch_pixels = self.batch_pixels
        tile = min(prod(tile_size(v.size, m.info.decoding)) for m, v in self._pairs(volumes))
        while True:
            try:
                decoder = self._feed(volumes, new_decoder(), batch_pixels)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            else:
                self.batch_pixels = batch_pixels
                return decoder
            # Only out here has the error let go of the failed pass's tensors.
            freed = self._release_graphs()
            if not freed and batch_pixels <= min(tile, self._slice_pixels(volumes)):
                rows, columns = volumes[0].size
                raise OutOfMemoryError(
                    f"One slice of {columns} × {rows} pixels does not fit in the memory of the "
                    f"device ({self.hardware or 'CPU'}). Close other programs, or choose "
                    "another `device=`."
                )
            batch_pixels = max(1, batch_pixels // 2)

    def chunk_slices(self, volumes: Sequence[Slices]) -> int:
        """How many slices go through at once."""
        slab = max(member.info.decoding.slab for member in self.members)
        return max(slab, self.batch_pixels // self._slice_pixels(volumes))

    def _feed(self, volumes: Sequence[Slices], decoder: AnyDecoder, pixels: int) -> AnyDecoder:
        size = volumes[0].size
        sources = [self._source(member, volume, pixels) for member, volume in self._pairs(volumes)]
        for chunk in chunks(len(volumes[0]), pixels // self._slice_pixels(volumes)):
            decoder.add(chunk, [resize(view, size) for each in sources for view in each(chunk)])
        return decoder

    def _source(
        self, member: Member, volume: Slices, pixels: int
    ) -> Callable[[slice], Iterable[Array]]:
        """What gives a member's logits for one run of the volume's own slices after another."""
        device, decoding = self.device, member.info.decoding
        if decoding.slab > 1:
            return Slabs(member.engine, member.info, volume, device, pixels).views
        return lambda chunk: views(member.engine, volume.slab(chunk, device), decoding, pixels)

    def _slice_pixels(self, volumes: Sequence[Slices]) -> int:
        """A slice costs its own pixels, or a whole tile's if it is padded to one."""
        return max(
            prod(map(max, volume.size, member.info.decoding.tile))
            if member.info.decoding.exact_tile
            else prod(volume.size)
            for member, volume in self._pairs(volumes)
        )

    def _pairs(self, volumes: Sequence[Slices]) -> list[tuple[Member, Slices]]:
        return list(zip(self.members, volumes, strict=True))

    def _release_graphs(self) -> bool:
        """Free the members' CUDA graphs, and return whether there were any."""
        pools = [pool for m in self.members if (pool := getattr(m.engine, "graphs", None))]
        held = any(pool.recorded for pool in pools)
        for pool in pools:
            pool.release()
        return held


class Slabs:
    """The logits of a volume network, a few slices at a time, blended from overlapping slabs.

    It walks the volume once, first slice to last, and holds only the slices that are still needed.
    """

    def __init__(
        self, engine: Engine, info: ModelInfo, volume: Slices, device: Device, pixels: int
    ) -> None:
        self.engine, self.decoding, self.volume = engine, info.decoding, volume
        self.device, self.pixels = device, pixels
        multiple = info.decoding.multiple[0]
        room = MOST_LOGITS // (prod(volume.size) * len(info.values)) // multiple
        whole = ceil(volume.depth / multiple)
        self.thickness = min(info.decoding.slab, multiple * max(1, min(room, whole)))
        self.starts = deque(starts(max(volume.depth, self.thickness), self.thickness))
        self.means: dict[tuple[int, int], Array] = {}  # by view and slice
        self.weights = [0.0] * volume.depth
        self.view_count = 2 ** len(info.decoding.flips)

    def views(self, chunk: slice) -> list[Array]:
        """Each flip's logits [slice, class, row, column], for a run of the volume's own slices."""
        needed, weights = slice_weights(self.volume.depth, len(self.volume), chunk)
        self.means = {key: mean for key, mean in self.means.items() if key[1] >= needed.start}
        while self.starts and self.starts[0] < needed.stop:
            self._add(self.starts.popleft())
        numbers = range(needed.start, needed.stop)
        xp = namespace(self.means[0, needed.start])
        found = [
            xp.asarray(xp.stack([self.means[view, n] for n in numbers]), dtype=xp.float32)
            for view in range(self.view_count)
        ]
        if self.volume.depth == len(self.volume):
            return found
        return [mix_slices(weights, logits) for logits in found]

    def _add(self, first: int) -> None:
        numbers = range(first, min(first + self.thickness, self.volume.depth))
        images = self.volume.slab(slice(first, numbers.stop), self.device).swapaxes(0, 1)[None]
        images = pad_to(images, (self.thickness, *self.volume.size))
        shares = []
        for n, weight in zip(numbers, tent(self.thickness).tolist(), strict=False):
            self.weights[n] += weight
            shares.append(weight / self.weights[n])
        for view, logits in enumerate(views(self.engine, images, self.decoding, self.pixels)):
            for n, share in zip(numbers, shares, strict=True):
                self.means[view, n] = _running_mean(
                    self.means.get((view, n)), logits[0, :, n - first], share
                )
            del logits  # before the next view is made


def _running_mean(mean: Array | None, new: Array, share: float) -> Array:
    """Tensors are held in half precision, which NumPy is slow to convert."""
    if isinstance(new, np.ndarray):
        return new.copy() if mean is None else mean + share * (new - mean)
    torch = namespace(new)
    mean = new if mean is None else mean.float().lerp_(new, share)
    return mean.to(torch.float16, memory_format=torch.contiguous_format)


def views(engine: Engine, images: Array, decoding: Decoding, batch_pixels: int) -> Iterator[Array]:
    """Logits of the images as they are, then of each combination of flips, flipped back."""
    axes = [_FLIP_AXES[flip] for flip in decoding.flips]
    flipped = [c for count in range(len(axes)) for c in combinations(axes, count + 1)]
    xp = namespace(images)
    yield tiled(engine, images, decoding, batch_pixels)
    for flip in flipped:
        yield xp.flip(tiled(engine, xp.flip(images, flip), decoding, batch_pixels), flip)


def tile_size(size: Sequence[int], decoding: Decoding) -> tuple[int, int]:
    """The rows and columns that the network is given, for slices of `size`."""
    height, width = (
        tile if decoding.exact_tile else min(tile, ceil(side / multiple) * multiple)
        for side, tile, multiple in zip(size, decoding.tile, decoding.multiple[1:], strict=True)
    )
    return height, width


def tiled(engine: Engine, images: Array, decoding: Decoding, batch_pixels: int) -> Array:
    """Logits over the whole field of view, blended from overlapping tiles if it needs several.

    Tiles go through together, in even batches of at most `batch_pixels` or one from each image.
    """
    rows, columns = images.shape[-2:]
    height, width = tile_size((rows, columns), decoding)
    images = pad_to(images, (height, width))
    size = images.shape[-2:]
    if size == (height, width):
        return engine(images)[..., :rows, :columns]
    places = [
        (..., slice(top, top + height), slice(left, left + width))
        for top, left in product(starts(size[0], height), starts(size[1], width))
    ]
    slices = len(images) * prod(images.shape[2:-2])
    batches = ceil(len(places) / max(1, batch_pixels // (slices * height * width)))
    step = ceil(len(places) / batches)
    weight = like(tent(height)[:, None] * tent(width), images)
    total, weights = None, zeros(size, images)
    for first in range(0, len(places), step):
        batch = places[first : first + step]
        logits = engine(namespace(images).concatenate([images[place] for place in batch]))
        if total is None:
            total = zeros((len(images), *logits.shape[1:-2], *size), logits)
        for n, place in enumerate(batch):
            total[place] += logits[n * len(images) : (n + 1) * len(images)] * weight
            weights[place] += weight
    assert total is not None
    total /= weights
    return total[..., :rows, :columns]


def starts(side: int, tile: int) -> Sequence[int]:
    """Where tiles begin, evenly spread, so that they overlap by a quarter or more."""
    gaps = ceil((side - tile) / (0.75 * tile))
    return [round(n * (side - tile) / max(gaps, 1)) for n in range(gaps + 1)]


def tent(side: int) -> np.ndarray:
    """Blending weights, which trust the middle of a tile most."""
    steps = np.arange(1, side + 1, dtype=np.float32)
    return np.minimum(steps, steps[::-1])
