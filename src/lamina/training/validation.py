"""Dice on the validation cases' cached slices, for choosing among a run's weights."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from lamina.model.inference import Inference
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import best_class
from lamina.scoring.overlap import count_overlap
from lamina.training.data.cache import Cache, Volume

Scores = list[float | None]  # the Dice of each structure; None if it is in neither mask


def dice_scores(
    predicted: np.ndarray, true: np.ndarray, info: ModelInfo, undrawn: Collection[int] = ()
) -> Scores:
    """Only what was drawn counts: no unlabelled voxel, and no `undrawn` structure."""
    counted = count_overlap(np.where(true == info.unlabelled, true, predicted), true)
    return [
        None if label in undrawn else counted.counts_of(classes, classes).dice
        for label, classes in info.structures.items()
    ]


def mean_dice(volumes: Iterable[Scores]) -> float | None:
    """Each label's mean over volumes, averaged over labels, as `evaluate` has it."""
    labels = [[s for s in scores if s is not None] for scores in zip(*volumes, strict=True)]
    means = [np.mean(scores) for scores in labels if scores]
    return float(np.mean(means)) if means else None


def score_cached(inference: Inference, cache: Cache, volumes: Sequence[Volume]) -> list[Scores]:
    return [
        dice_scores(
            _Cached(cache, volume, volume.slices).classes(inference),
            cache.classes(volume, slice(None)),
            cache.info,
            volume.undrawn,
        )
        for volume in volumes
    ]


def seconds_to_score(inference: Inference, cache: Cache, volumes: Sequence[Volume]) -> float:
    """What `score_cached` would take, judged from one batch."""
    first = _Cached(cache, volumes[0], volumes[0].slices)
    batch = replace(first, length=min(len(first), inference.chunk_slices([first])))
    times = []
    for _ in range(2):  # the first call of a shape also prepares its kernels
        start = monotonic()
        batch.classes(inference)
        times.append(monotonic() - start)
    return min(times) * sum(volume.pixels for volume in volumes) / (len(batch) * prod(batch.size))


@dataclass(frozen=True)
class _Cached:
    """The first `length` slices of a cached volume, as the inference loop takes them."""

    cache: Cache
    volume: Volume
    length: int

    @property
    def size(self) -> tuple[int, int]:
        return self.volume.size

    @property
    def depth(self) -> int:
        return self.length

    def __len__(self) -> int:
        return self.length

    def slab(self, chunk: slice, device: torch.device) -> Tensor:
        return torch.from_numpy(self.cache.images(self.volume, chunk)).to(device).float()

    def classes(self, inference: Inference) -> np.ndarray:
        classes = np.empty((len(self), *self.size), np.min_scalar_type(self.cache.info.unlabelled))
        return inference.run([self], lambda: _Likeliest(classes)).classes


@dataclass(frozen=True)
class _Likeliest:
    classes: np.ndarray

    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
        self.classes[chunk] = best_class(views[0]).cpu().numpy()
