"""When to stop: how well proposals matched slices that the model had not yet learned from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

LATEST = 8  # slices, over which the match is pooled
LEAST_GAIN = 0.01  # of Dice, from one such run of slices to the next

Counts = Mapping[int, tuple[int, int]]


def is_untouched(drawn: np.ndarray) -> bool:
    """Whether a slice is drawn only where finished slices of the other planes cross it."""
    crossing = drawn.all(axis=0) | drawn.all(axis=1, keepdims=True)
    return not drawn.all() and not (drawn & ~crossing).any()


def count_match(proposed: np.ndarray, finished: np.ndarray, values: Iterable[int]) -> Counts:
    """For each structure in either: its voxels in both, and in the two together."""
    pairs = ((value, proposed == value, finished == value) for value in values)
    counts = {value: (int((a & b).sum()), int(a.sum() + b.sum())) for value, a, b in pairs}
    return {value: pair for value, pair in counts.items() if pair[1]}


def pooled_dice(slices: Sequence[Counts]) -> float:
    """The mean over structures of 2 |A ∩ B| / (|A| + |B|), with the slices taken as one volume."""
    both, together = Counter[int](), Counter[int]()
    for counts in slices:
        for value, (shared, summed) in counts.items():
            both[value] += shared
            together[value] += summed
    return fmean(2 * both[value] / together[value] for value in together)


def signal(matches: Iterable[Counts]) -> dict[str, Any]:
    """`curve` holds the match of the latest slices, as it stood after each slice."""
    slices = [counts for counts in matches if counts]
    ends = range(max(1, len(slices) - 99), len(slices) + 1)
    curve = [pooled_dice(slices[max(0, end - LATEST) : end]) for end in ends]
    gain = curve[-1] - curve[-1 - LATEST] if len(slices) >= 2 * LATEST else None
    return {
        "slices": min(len(slices), LATEST),
        "curve": curve,
        "gain": gain,
        "levelled": gain is not None and gain < LEAST_GAIN,
    }
