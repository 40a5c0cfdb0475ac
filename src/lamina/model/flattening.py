"""Flattening a steep retina. Each A-scan moves by whole pixels, so nothing is resampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

_BLOCKS = 128  # along each side, for finding the tissue
_SMOOTHING = 0.02  # of the width


@dataclass(frozen=True)
class Band:
    """`rows` rows of each column of each slice, from the row `tops[slice, column]` down."""

    tops: np.ndarray
    rows: int
    height: int

    @classmethod
    def around_tissue(cls, slices: np.ndarray, rows: int) -> Self:
        """The band whose middle follows the bright tissue of slices[slice, row, column]."""
        centres = np.stack([centre_line(picture) for picture in slices])
        return cls(np.rint(centres - rows / 2).astype(int), rows, slices.shape[1])

    def flatten(self, slices: np.ndarray, outside: float) -> np.ndarray:
        """The band of [slice, row, column, ...]. Past the slices' edges it holds `outside`."""
        return _shifted(slices, self.tops, self.rows, outside)

    def restore(self, flat: np.ndarray, background: Sequence[int]) -> np.ndarray:
        """Undo `flatten`, for classes. The background at each end of a column runs on past it."""
        ends = flat[:, [0, -1]]
        ends[~np.isin(ends, background)] = background[0]
        padded = np.concatenate([ends[:, :1], flat, ends[:, 1:]], axis=1)
        return _shifted(padded, 1 - self.tops, self.height, None)


def _shifted(slices: np.ndarray, tops: np.ndarray, rows: int, outside: float | None) -> np.ndarray:
    """With no value for `outside`, the nearest row is repeated."""
    result = np.empty((len(slices), rows, *slices.shape[2:]), slices.dtype)
    columns = np.arange(slices.shape[2])
    for picture, top, shifted in zip(slices, tops, result, strict=True):
        wanted = top + np.arange(rows)[:, None]
        nearest = wanted.clip(0, len(picture) - 1)
        shifted[:] = picture[nearest, columns]
        if outside is not None:
            shifted[wanted != nearest] = outside
    return result


def centre_line(picture: np.ndarray) -> np.ndarray:
    """Each column's centre of brightness, smoothed. Dim columns follow their neighbours."""
    height, width = picture.shape
    down, across = (max(1, side // _BLOCKS) for side in picture.shape)
    coarse = ndimage.uniform_filter(picture.astype(np.float32), (2 * down + 1, across))
    coarse = coarse[::down]
    signal = (coarse - np.median(coarse)).clip(0)
    peaks = signal.max(axis=0)
    weights = (signal - peaks / 3).clip(0) ** 2
    rows = np.arange(0, height, down)[:, None]
    centres = (weights * rows).sum(axis=0) / weights.sum(axis=0).clip(1e-12)
    trust = peaks**2
    if not trust.any():
        return np.full(width, height / 2)
    trust += 1e-6 * trust.max()
    smooth = [
        ndimage.gaussian_filter1d(values, _SMOOTHING * width, mode="nearest")
        for values in (trust * centres, trust)
    ]
    return smooth[0] / smooth[1]
