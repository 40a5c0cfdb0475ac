"""Which structures keep only their largest piece. With no validation cases, the drawings decide."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lamina.model.postprocessing import components as pieces
from lamina.training.data.cache import Cache, Volume

_LEAST_SLICES = 3
_LARGEST_SHARE = 0.8
_SPLIT_SHARE = 0.1  # of a structure's slices: even one organ is cut twice now and then
_MOST_SLICES = 200


def single_pieces(cache: Cache, volumes: Sequence[Volume]) -> tuple[int, ...]:
    """The labels that are one piece in nearly every finished slice that holds them."""
    info = cache.info
    held = [(v, n) for v in volumes for n in {n for own in v.holding.values() for n in own}]
    seen: Counter[int] = Counter()
    split: Counter[int] = Counter()
    for volume, index in held[:: 1 + len(held) // _MOST_SLICES]:
        classes = cache.classes(volume, slice(index, index + 1))
        if not np.any(classes == info.unlabelled):
            for found, _, _, sizes in pieces(classes, info.foreground):
                seen[found] += 1
                split[found] += bool(sizes.max() < _LARGEST_SHARE * sizes.sum())
    return tuple(
        info.values[n]
        for n in info.foreground
        if seen[n] >= _LEAST_SLICES and split[n] <= _SPLIT_SHARE * seen[n]
    )
