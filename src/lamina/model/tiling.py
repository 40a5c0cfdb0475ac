"""Logits over whole slices, from a network that takes tiles: padding, blending and flips."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import ceil, prod

import torch
from torch import Tensor
from torch.nn import functional

from lamina.model.engine import Engine
from lamina.model.info import Decoding

_FLIP_AXES = {"down": -2, "across": -1}


def views(
    engine: Engine, images: Tensor, decoding: Decoding, batch_pixels: int
) -> Iterator[Tensor]:
    """Logits of the images as they are, then of each combination of flips, flipped back."""
    axes = [_FLIP_AXES[flip] for flip in decoding.flips]
    flipped = [c for count in range(len(axes)) for c in combinations(axes, count + 1)]
    yield tiled(engine, images, decoding, batch_pixels)
    for flip in flipped:
        yield tiled(engine, images.flip(flip), decoding, batch_pixels).flip(flip)


def tile_size(size: Sequence[int], decoding: Decoding) -> tuple[int, int]:
    """The rows and columns that the network is given, for slices of `size`."""
    height, width = (
        tile if decoding.exact_tile else min(tile, ceil(side / multiple) * multiple)
        for side, tile, multiple in zip(size, decoding.tile, decoding.multiple[1:], strict=True)
    )
    return height, width


def tiled(engine: Engine, images: Tensor, decoding: Decoding, batch_pixels: int) -> Tensor:
    """Logits over the whole field of view, blended from overlapping tiles if it needs several.

    Tiles go through together, in even batches of at most `batch_pixels` or one from each image.
    """
    rows, columns = images.shape[-2:]
    height, width = tile_size((rows, columns), decoding)
    images = functional.pad(images, (0, max(0, width - columns), 0, max(0, height - rows)))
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
    weight = (tent(height)[:, None] * tent(width)).to(images.device)
    total, weights = None, images.new_zeros(size)
    for first in range(0, len(places), step):
        batch = places[first : first + step]
        logits = engine(torch.cat([images[place] for place in batch]))
        if total is None:
            total = logits.new_zeros(len(images), *logits.shape[1:-2], *size)
        for place, tile in zip(batch, logits.split(len(images)), strict=True):
            total[place] += tile * weight
            weights[place] += weight
    assert total is not None
    return total.div_(weights)[..., :rows, :columns]


def starts(side: int, tile: int) -> Sequence[int]:
    """Where tiles begin, evenly spread, so that they overlap by a quarter or more."""
    gaps = ceil((side - tile) / (0.75 * tile))
    return [round(n * (side - tile) / max(gaps, 1)) for n in range(gaps + 1)]


def tent(side: int) -> Tensor:
    """Blending weights, which trust the middle of a tile most."""
    steps = torch.arange(1.0, side + 1)
    return torch.minimum(steps, steps.flip(0))
