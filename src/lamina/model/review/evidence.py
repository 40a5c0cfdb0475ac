"""What can be known of a mask's quality with no ground truth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lamina.core.settings import Settings
from lamina.model.postprocessing import best_class, pieces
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
    areas = np.stack([np.bincount(p.ravel(), minlength=256)[foreground] for p in sample])
    pixel = stack.size[0] * stack.size[1] / sample[0].size
    counts = {
        index: int((sizes >= _SMALLEST_PIECE * sizes.sum()).sum())
        for index, _, _, sizes in pieces(sample, foreground)
    }
    occupied = np.flatnonzero(areas.any(axis=1)) if areas.any() else np.arange(len(sample))
    places = (np.arange(_SAMPLED_SLICES) + 0.5) / _SAMPLED_SLICES * len(occupied)
    chosen = np.unique(occupied[places.astype(int)])
    images = torch.cat([stack.images(slice(n, n + 1))[:, :1] for n in chosen])
    native = torch.from_numpy(classes[chosen].astype(np.float32))[:, None]
    labels = functional.interpolate(native, stack.size, mode="nearest-exact").numpy()
    pixels = images.numpy()
    under = [pixels[labels == index] for index in foreground]
    return Profile(
        appearance=(
            *(_texture(images, scale) for scale in TEXTURE_SCALES),
            *np.quantile(pixels[..., ::2, ::2], QUANTILES).tolist(),
            *(float(values.mean()) if values.size else None for values in under),
        ),
        sizes=tuple(float(np.log(a[a > 0].mean() * pixel)) if a.any() else None for a in areas.T),
        pieces=tuple(counts.get(index, 0) for index in foreground),
    )


def _texture(images: Tensor, scale: int) -> float:
    coarse = functional.avg_pool2d(images, scale, ceil_mode=True)
    checker = coarse.diff(dim=2).diff(dim=3).abs()
    return float((checker.sum() / max(1, checker.numel()) + 1e-3).log())


class Doubt:
    """Sums, over chunks of slices, what `Evidence.doubt` and `.disagreement` are made from."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.soft = torch.zeros(2, classes, dtype=torch.float64)  # overlap and total of each Dice
        self.between = torch.zeros(2, classes, dtype=torch.float64)

    def add(self, mean: Tensor, views: Sequence[Tensor]) -> None:
        # Every second row and column tells as much, for a quarter of the work.
        probabilities = mean[..., ::2, ::2].softmax(dim=1)
        confidence, chosen = probabilities.max(dim=1)
        counts = self._count(chosen)
        self.soft[0] += self._count(chosen, confidence)
        self.soft[1] += counts + probabilities.sum(dim=(0, 2, 3)).cpu()
        for view in views if len(views) > 1 else ():
            own = best_class(view[..., ::2, ::2])
            self.between[0] += self._count(own, (own == chosen).float())
            self.between[1] += counts + self._count(own)

    def doubt(self, foreground: Sequence[int]) -> tuple[float | None, ...]:
        overlap, total = self.soft[:, foreground].tolist()
        return tuple(1 - 2 * o / t if o else None for o, t in zip(overlap, total, strict=True))

    def disagreement(self, foreground: Sequence[int]) -> float:
        overlap, total = self.between[:, foreground]
        return float((1 - 2 * overlap / total)[total > 0].mean()) if total.any() else 0.0

    def _count(self, classes: Tensor, weights: Tensor | None = None) -> Tensor:
        weights = None if weights is None else weights.flatten()
        return torch.bincount(classes.flatten(), weights, self.classes).cpu()
