"""Linear resampling that keeps the edges of the field of view: within slices, and between them."""

from math import ceil, floor

import torch
from torch import Tensor
from torch.nn import functional


def resize(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Resample [batch, channel, row, column] to `size`."""
    if maps.shape[2:] == size:
        return maps
    shrinks = max(maps.shape[2] / size[0], maps.shape[3] / size[1]) > 1.25
    if shrinks and maps.device.type == "mps":  # which has no antialiased resize
        return resize(maps.cpu(), size).to(maps.device)
    return functional.interpolate(maps, size, mode="bilinear", antialias=shrinks)


def slice_weights(old: int, new: int, chunk: slice) -> tuple[slice, Tensor]:
    """What makes `chunk` of a stack that is resampled from `old` slices to `new`.

    Returns the run of old slices that it needs, and their weights as [new slice, old slice].
    A new slice that is thicker than the old ones averages all that it covers.
    """
    step = old / new
    reach = max(1.0, step)
    centres = (torch.arange(chunk.start, chunk.stop, dtype=torch.float64) + 0.5) * step - 0.5
    first = max(0, floor(centres[0] - reach) + 1)
    stop = min(old, ceil(centres[-1] + reach))
    weights = (1 - (torch.arange(first, stop) - centres[:, None]).abs() / reach).clamp(min=0)
    return slice(first, stop), (weights / weights.sum(1, keepdim=True)).float()


def mix_slices(weights: Tensor, maps: Tensor) -> Tensor:
    """Apply `slice_weights` to maps[slice, ...]."""
    return torch.tensordot(weights.to(maps.device), maps, dims=1)
