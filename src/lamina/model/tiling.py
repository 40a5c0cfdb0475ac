"""Logits over whole slices, from a network that takes tiles: padding, blending and flips."""

from collections.abc import Sequence
from itertools import combinations, product
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from lamina.model.engine import Engine
from lamina.model.info import Decoding

PAD_TO = 32  # the coarsest stride of any network
_FLIP_AXES = {"down": -2, "across": -1}


def views(engine: Engine, images: Tensor, decoding: Decoding, batch_pixels: int) -> list[Tensor]:
    """Logits of the images as they are, then of each combination of flips, flipped back."""
    axes = [_FLIP_AXES[flip] for flip in decoding.flips]
    flipped = [c for count in range(len(axes)) for c in combinations(axes, count + 1)]
    return [
        tiled(engine, images, decoding, batch_pixels),
        *(tiled(engine, images.flip(flip), decoding, batch_pixels).flip(flip) for flip in flipped),
    ]


def tile_size(size: Sequence[int], decoding: Decoding) -> tuple[int, int]:
    """The rows and columns that the network is given, for slices of `size`."""
    height, width = (
        tile if decoding.exact_tile else min(tile, ceil(side / PAD_TO) * PAD_TO)
        for side, tile in zip(size, decoding.tile, strict=True)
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
        for top, left in product(_starts(size[0], height), _starts(size[1], width))
    ]
    batches = ceil(len(places) / max(1, batch_pixels // (len(images) * height * width)))
    step = ceil(len(places) / batches)
    weight = (_tent(height)[:, None] * _tent(width)).to(images.device)
    total, weights = None, images.new_zeros(size)
    for first in range(0, len(places), step):
        batch = places[first : first + step]
        logits = engine(torch.cat([images[place] for place in batch]))
        if total is None:
            total = logits.new_zeros(len(images), logits.shape[1], *size)
        for place, tile in zip(batch, logits.split(len(images)), strict=True):
            total[place] += tile * weight
            weights[place] += weight
    assert total is not None
    return (total / weights)[..., :rows, :columns]


def _starts(side: int, tile: int) -> Sequence[int]:
    gaps = ceil((side - tile) / (0.75 * tile))
    return [round(n * (side - tile) / max(gaps, 1)) for n in range(gaps + 1)]


def _tent(side: int) -> Tensor:
    steps = torch.arange(1.0, side + 1)
    return torch.minimum(steps, steps.flip(0))
