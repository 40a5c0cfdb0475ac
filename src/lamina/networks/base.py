"""What every network offers to training and prediction."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Interpolation = Literal["bilinear", "nearest-exact", "area", "bicubic"]


class Network(nn.Module):
    """Turns images [batch, channel, row, column] into a list of logit maps, coarse to fine.

    Each map has its own resolution and covers the whole image. A volume network has a slice axis
    before the rows, in its images and in its maps.
    """

    is_own: bool = False
    """Whether it wraps a user's module, which Lamina must not fold, cast or rearrange."""
    volumetric: bool = False
    """Whether it takes volumes rather than single slices."""
    input_size: int | None = None
    """The side that images are resized to, or None if the network is fully convolutional."""
    multiple: int = 1
    """Images whose sides are multiples of this need no padding."""
    slice_multiple: int = 1
    """The same, for the slices of a volume network."""
    head_weights: tuple[float, ...] = (1.0,)
    """Each map's share of the prediction. A map of weight 0 serves only the loss."""
    interpolation: Interpolation = "bilinear"

    def logits(self, images: Tensor) -> Tensor:
        """The prediction as one tensor of the images' size, as a sliding window needs it."""
        return self.combine(self(images), images.shape[2:])

    def combine(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """The prediction's logits: the weighted sum of the maps, each resized to `size`."""
        terms = [
            resize(logits if weight == 1 else weight * logits, size, self.interpolation)
            for weight, logits in zip(self.head_weights, maps, strict=True)
            if weight != 0
        ]
        return sum(terms[1:], terms[0])


def resize(maps: Tensor, size: Sequence[int], mode: Interpolation = "bilinear") -> Tensor:
    """Resample maps to `size`. For volumes, "bilinear" and "bicubic" mean trilinear."""
    if maps.ndim == 5:
        size = (*maps.shape[2 : 5 - len(size)], *size)
    # Comparing sizes during an export would tie the graph to the example's size.
    if not torch.compiler.is_exporting() and tuple(maps.shape[2:]) == tuple(size):
        return maps
    linear = maps.ndim == 5 and mode in ("bilinear", "bicubic")
    return F.interpolate(maps, size=tuple(size), mode="trilinear" if linear else mode)


def upsample(maps: Tensor, factor: float | tuple[int, ...]) -> Tensor:
    """Repeat each value `factor` times, in the maps' own precision.

    Autocast on CUDA would do that in float32, which doubles the memory and gains nothing.
    """
    with without_autocast(maps):
        return F.interpolate(maps, scale_factor=factor)


def without_autocast(tensor: Tensor) -> torch.autocast:
    device = "cpu" if tensor.is_meta else tensor.device.type  # meta has no autocast
    return torch.autocast(device, enabled=False)


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sides are multiples of `multiple`."""
    below, right = (
        (side + multiple - 1) // multiple * multiple - side for side in images.shape[-2:]
    )
    if not torch.compiler.is_exporting() and below == right == 0:
        return images
    return F.pad(images, (0, right, 0, below), mode="replicate")


def crop_padding(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Undo `pad_to_multiple`, for images whose own size was `size`."""
    rows, columns = size
    return maps.narrow(-2, 0, rows).narrow(-1, 0, columns)
