"""What can be known of a mask's quality with no ground truth."""

from collections.abc import Sequence

import numpy as np

from lamina.core.settings import Settings
from lamina.model.postprocessing import bounds_of, components, is_among
from lamina.model.preprocessing import Stack

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
TEXTURE_SCALES = (1, 2, 4)
_SAMPLED_SLICES = 6
_SAMPLED_VOXELS = 1_500_000
_SMALLEST_PIECE = 0.01  # of its label


class Profile(Settings):
    """A scan and its mask in a few numbers, to hold against those of the training cases.

    `appearance` has the log of the texture at each scale, the quantiles of intensity, and each
    foreground class's mean intensity. `sizes` are logs of mean cross-sections. None is absent.
    """

    appearance: tuple[float | None, ...]
    sizes: tuple[float | None, ...]
    pieces: tuple[int, ...]


class Evidence(Settings):
    """`doubt` is the loss of Dice that the probabilities expect, for each foreground class.

    `disagreement` is the loss of Dice between flips or ensemble members and their mean.
    `disorder` is the share of the foreground that had to change to put the layers in order.
    """

    doubt: tuple[float | None, ...]
    disagreement: float
    disorder: float
    profile: Profile


def profile(stack: Stack, classes: np.ndarray, foreground: Sequence[int]) -> Profile:
    """Describe classes[slice, row, column] and the stack that they label."""
    stride = int(np.ceil(np.sqrt(classes.size / _SAMPLED_VOXELS)))
    sample = np.ascontiguousarray(classes[:, ::stride, ::stride])
    box = bounds_of(is_among(sample, foreground)) or (slice(0), slice(0), slice(0))
    held = sample[:, *box[1:]]
    areas = np.stack([np.bincount(p.ravel(), minlength=256)[foreground] for p in held])
    pixel = stack.size[0] * stack.size[1] / sample[0].size
    counts = {
        index: int((sizes >= _SMALLEST_PIECE * sizes.sum()).sum())
        for index, _, _, sizes in components(held, foreground)
    }
    occupied = np.flatnonzero(areas.any(axis=1)) if areas.any() else np.arange(len(sample))
    places = (np.arange(_SAMPLED_SLICES) + 0.5) / _SAMPLED_SLICES * len(occupied)
    chosen = np.unique(occupied[places.astype(int)])
    pixels = np.concatenate([stack.images(slice(n, n + 1), None)[:, 0] for n in chosen])
    rows, columns = (
        ((np.arange(side) + 0.5) * own / side).astype(int)
        for side, own in zip(stack.size, classes.shape[1:], strict=True)
    )
    labels = classes[chosen].take(rows, axis=1).take(columns, axis=2)
    under = [pixels[labels == index] for index in foreground]
    return Profile(
        appearance=(
            *(_texture(pixels, scale) for scale in TEXTURE_SCALES),
            *_quantiles(pixels[..., ::2, ::2]),
            *(float(values.mean()) if values.size else None for values in under),
        ),
        sizes=tuple(float(np.log(a[a > 0].mean() * pixel)) if a.any() else None for a in areas.T),
        pieces=tuple(counts.get(index, 0) for index in foreground),
    )


def _quantiles(values: np.ndarray) -> list[float]:
    """As `np.quantile` gives them, which takes several times as long as sorting does."""
    ordered = np.sort(values, axis=None)
    places = np.multiply(QUANTILES, len(ordered) - 1)
    low, high = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return (low + (high - low) * (places % 1)).tolist()


def _texture(images: np.ndarray, scale: int) -> float:
    """The log of the mean mixed second difference of images[slice, row, column], once pooled."""
    coarse = _pooled(_pooled(images, scale).swapaxes(1, 2), scale).swapaxes(1, 2)
    checker = np.abs(np.diff(np.diff(coarse, axis=1), axis=2))
    return float(np.log(checker.sum() / max(1, checker.size) + 1e-3))


def _pooled(images: np.ndarray, scale: int) -> np.ndarray:
    """The mean of each run of `scale` rows. The last run may be shorter."""
    if scale == 1:
        return images
    total, counts = images[:, ::scale].copy(order="K"), np.ones(-(-images.shape[1] // scale), "f")
    for first in range(1, scale):
        rows = images[:, first::scale]
        total[:, : rows.shape[1]] += rows
        counts[: rows.shape[1]] += 1
    return total / counts[:, None]
