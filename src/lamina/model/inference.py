"""The inference loop, which prediction, validation and tuning share.

It walks a volume in chunks of neighbouring slices, and hands each chunk's logits to a decoder. It
does not know where the slices come from, nor what the logits become.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from lamina.core.errors import LaminaError
from lamina.model.engine import Engine, TorchEngine
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import chunks
from lamina.model.resampling import resize
from lamina.model.slabs import Slabs, Slices
from lamina.model.tiling import tile_size, views
from lamina.networks import NETWORKS
from lamina.runtime.hardware import Hardware
from lamina.runtime.memory import is_out_of_memory

# A CPU is fastest when a batch's maps stay near its cache.
BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21, "mps": 2**19}


class Decoder(Protocol):
    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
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

    def __init__(self, members: Sequence[Member], hardware: Hardware) -> None:
        self.members, self.hardware = members, hardware
        self.batch_pixels = BATCH_PIXELS[hardware.device.type]
        network = NETWORKS.get(members[0].info.network.name)  # an ONNX file may name any
        if network and hardware.device.type == "cpu":
            self.batch_pixels *= network.batch_factor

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
                    f"device ({self.hardware}). Close other programs, or choose another --device."
                )
            batch_pixels = max(1, batch_pixels // 2)

    def chunk_slices(self, volumes: Sequence[Slices]) -> int:
        """How many slices go through at once."""
        slab = max(member.info.decoding.slab for member in self.members)
        return max(slab, self.batch_pixels // self._slice_pixels(volumes))

    @torch.no_grad()
    def _feed(self, volumes: Sequence[Slices], decoder: AnyDecoder, pixels: int) -> AnyDecoder:
        size = volumes[0].size
        sources = [self._source(member, volume, pixels) for member, volume in self._pairs(volumes)]
        for chunk in chunks(len(volumes[0]), pixels // self._slice_pixels(volumes)):
            decoder.add(chunk, [resize(view, size) for each in sources for view in each(chunk)])
        return decoder

    def _source(
        self, member: Member, volume: Slices, pixels: int
    ) -> Callable[[slice], Iterable[Tensor]]:
        """What gives a member's logits for one run of the volume's own slices after another."""
        device, decoding = self.hardware.device, member.info.decoding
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
        """Whether there were any."""
        engines = [member.engine for member in self.members]
        pools = [e.graphs for e in engines if isinstance(e, TorchEngine) and e.graphs]
        held = any(pool.recorded for pool in pools)
        for pool in pools:
            pool.release()
        return held
