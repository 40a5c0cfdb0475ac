"""Running a network on prepared slices: precision, CUDA graphs, tiles and flips."""

from collections.abc import Callable, Sequence
from itertools import combinations, product
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

from lamina.errors import warn
from lamina.model.info import Decoding
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware

# images[batch, channel, row, column] to float32 logits[batch, class, row, column]
Engine = Callable[[Tensor], Tensor]

PAD_TO = 32  # the coarsest stride of any network
_FLIP_AXES = {"down": 2, "across": 3}
_MAX_GRAPHS = 4


class Combined(nn.Module):
    """A network as one function from images to the logits of its prediction."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.combine(self.network(images), (images.shape[2], images.shape[3]))


class TorchEngine:
    """Runs a network that is in evaluation mode. With `graphs`, a repeated shape is replayed."""

    def __init__(self, network: Network, hardware: Hardware, graphs: bool = False) -> None:
        self.module = Combined(network)
        self.hardware = hardware
        self.use_graphs = graphs and hardware.is_cuda
        self.last_shape: torch.Size | None = None
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        images = images.to(self.hardware.device, memory_format=torch.channels_last)
        shape, repeated = images.shape, images.shape == self.last_shape
        self.last_shape = shape
        if self.use_graphs and repeated and shape not in self.graphs:
            self._capture(images)
        if shape not in self.graphs:
            return self._forward(images)
        graph, source, result = self.graphs[shape]
        source.copy_(images)
        graph.replay()
        return result.clone()

    def _forward(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.module(images).float()

    def _capture(self, images: Tensor) -> None:
        graph, source = torch.cuda.CUDAGraph(), images.clone()
        try:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                result = self._forward(source)
        except RuntimeError as error:
            warn(f"This network cannot run as a CUDA graph, so it runs step by step ({error}).")
            self.use_graphs = False
        else:
            self.graphs[images.shape] = graph, source, result
            self.use_graphs = len(self.graphs) < _MAX_GRAPHS


def views(engine: Engine, images: Tensor, decoding: Decoding) -> list[Tensor]:
    """Logits of the images as they are, then of each combination of flips, flipped back."""
    axes = [_FLIP_AXES[flip] for flip in decoding.flips]
    flipped = [c for count in range(len(axes)) for c in combinations(axes, count + 1)]
    return [
        tiled(engine, images, decoding),
        *(tiled(engine, images.flip(flip), decoding).flip(flip) for flip in flipped),
    ]


def tiled(engine: Engine, images: Tensor, decoding: Decoding) -> Tensor:
    """Logits over the whole field of view, blended from overlapping tiles if it needs several."""
    rows, columns = images.shape[2:]
    height, width = (
        tile if decoding.exact_tile else min(tile, ceil(side / PAD_TO) * PAD_TO)
        for side, tile in zip((rows, columns), decoding.tile, strict=True)
    )
    images = functional.pad(images, (0, max(0, width - columns), 0, max(0, height - rows)))
    if images.shape[2:] == (height, width):
        return engine(images)[..., :rows, :columns]
    weight = (_tent(height)[:, None] * _tent(width)).to(images.device)
    weights = images.new_zeros(images.shape[2:])
    total = None
    for top, left in product(_starts(images.shape[2], height), _starts(images.shape[3], width)):
        place = (..., slice(top, top + height), slice(left, left + width))
        logits = engine(images[place])
        if total is None:
            total = logits.new_zeros(*logits.shape[:2], *images.shape[2:])
        total[place] += logits * weight
        weights[place] += weight
    assert total is not None
    return (total / weights)[..., :rows, :columns]


def _starts(side: int, tile: int) -> Sequence[int]:
    gaps = ceil((side - tile) / (0.75 * tile))
    return [round(n * (side - tile) / max(gaps, 1)) for n in range(gaps + 1)]


def _tent(side: int) -> Tensor:
    steps = torch.arange(1.0, side + 1)
    return torch.minimum(steps, steps.flip(0))
