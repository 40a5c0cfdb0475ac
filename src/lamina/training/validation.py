"""Dice on the validation cases' cached slices, for choosing among a run's weights."""

from collections.abc import Iterable, Sequence
from time import monotonic

import numpy as np
import torch

from lamina.model.engine import Engine, tiled
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import best_class
from lamina.model.segmenter import BATCH_PIXELS
from lamina.scoring.overlap import count_overlap
from lamina.training.data.cache import Cache, Volume

Scores = list[float | None]  # the Dice of each foreground class; None if it is in neither mask


def dice_scores(predicted: np.ndarray, true: np.ndarray, info: ModelInfo) -> Scores:
    counted = count_overlap(np.where(true == info.unlabelled, true, predicted), true)
    return [counted.counts(index).dice for index in info.foreground]


def mean_dice(volumes: Iterable[Scores]) -> float | None:
    """Each label's mean over volumes, averaged over labels, as `evaluate` has it."""
    labels = [[s for s in scores if s is not None] for scores in zip(*volumes, strict=True)]
    means = [np.mean(scores) for scores in labels if scores]
    return float(np.mean(means)) if means else None


def score_cached(
    engine: Engine, cache: Cache, volumes: Sequence[Volume], device: torch.device
) -> list[Scores]:
    results = []
    for volume in volumes:
        step = max(1, BATCH_PIXELS[device.type] // (volume.size[0] * volume.size[1]))
        true = cache.classes(volume, slice(None))
        predicted = np.empty_like(true)
        for start in range(0, volume.slices, step):
            chunk = slice(start, min(start + step, volume.slices))
            images = torch.from_numpy(cache.images(volume, chunk)).to(device).float()
            predicted[chunk] = best_class(tiled(engine, images, cache.info.decoding)).cpu().numpy()
        results.append(dice_scores(predicted, true, cache.info))
    return results


def seconds_per_pixel(engine: Engine, cache: Cache, volume: Volume, device: torch.device) -> float:
    """The measured cost of prediction, from which a timed run sets aside time for validation."""
    count = min(
        volume.slices, max(1, BATCH_PIXELS[device.type] // (volume.size[0] * volume.size[1]))
    )
    images = torch.from_numpy(cache.images(volume, slice(0, count))).to(device).float()
    times = []
    for _ in range(2):  # the first call of a shape also prepares its kernels
        start = monotonic()
        best_class(tiled(engine, images, cache.info.decoding)).cpu()
        times.append(monotonic() - start)
    return min(times) / images[:, 0].numel()
