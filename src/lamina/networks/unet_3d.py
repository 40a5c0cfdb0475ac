"""3D U-Net, after Çiçek, Abdulkadir, Lienkamp, Brox and Ronneberger, MICCAI 2016.

It has the residual stages and added skips of the slice U-Net. Where slices are thick, its first
levels stay within a slice, until the pixels have grown to the distance between slices.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lamina.networks.base import Network
from lamina.networks.unet import Widths

Triple = tuple[int, int, int]  # between slices, down, across


class UNet3d(Network):
    """Takes images [batch, channel, slice, row, column] of any size.

    `widths` are the channels at strides 1, 2, 4 and so on. The first `flat_levels` of them neither
    look at the neighbouring slices nor halve their number.
    """

    def __init__(
        self,
        classes: int,
        channels: int = 1,
        *,
        widths: Widths = (16, 32, 64, 96, 160),
        flat_levels: Annotated[int, Field(ge=0, le=5)] = 0,
    ) -> None:
        super().__init__()
        flat = [level < min(flat_levels, len(widths) - 1) for level in range(len(widths))]
        kernels: list[Triple] = [(1 if within else 3, 3, 3) for within in flat]
        self.strides: list[Triple] = [(1 if within else 2, 2, 2) for within in flat[:-1]]
        self.multiple = 2 ** len(self.strides)
        self.slice_multiple = 2 ** flat[:-1].count(False)
        self.stem = _convolution(channels, widths[0], kernels[0])
        self.encoder = nn.ModuleList(
            nn.Sequential(
                _convolution(fine, coarse, kernels[level], self.strides[level]),
                _Residual(coarse, 1 + (level > 0), kernels[level + 1]),
            )
            for level, (fine, coarse) in enumerate(pairwise(widths))
        )
        rising = widths[::-1]
        self.narrowing = nn.ModuleList(map(_pointwise, rising, rising[1:]))
        self.decoder = nn.ModuleList(map(_convolution, rising[1:], rising[1:], kernels[-2::-1]))
        self.head = _Pointwise(widths[0], classes, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        slices, rows, columns = images.shape[2:]
        short = -columns % self.multiple, -rows % self.multiple, -slices % self.slice_multiple
        skips = [self.stem(functional.pad(images, (0, short[0], 0, short[1], 0, short[2])))]
        for stage in self.encoder:
            skips.append(stage(skips[-1]))

        features = skips.pop()
        for narrow, stage, stride in zip(
            self.narrowing, self.decoder, self.strides[::-1], strict=True
        ):
            features = functional.interpolate(narrow(features), scale_factor=stride)
            features = stage(features.add_(skips.pop()))
        return [self.head(features).narrow(2, 0, slices).narrow(3, 0, rows).narrow(4, 0, columns)]

    def combine(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        return maps[0]


class _Pointwise(nn.Conv3d):
    """Keeps the channels last, which torch's own does not do on one thread."""

    def forward(self, maps: Tensor) -> Tensor:
        mixed = functional.linear(maps.movedim(1, -1), self.weight.flatten(1), self.bias)
        return mixed.movedim(-1, 1)


class _Residual(nn.Module):
    def __init__(self, width: int, depth: int, kernel: Triple) -> None:
        super().__init__()
        self.body = nn.Sequential(*(_convolution(width, width, kernel) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


def _convolution(
    channels: int, width: int, kernel: Triple, stride: Triple = (1, 1, 1)
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(channels, width, kernel, stride, (kernel[0] // 2, 1, 1), bias=False),
        nn.BatchNorm3d(width),
        nn.ReLU(inplace=True),
    )


def _pointwise(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(_Pointwise(channels, width, 1, bias=False), nn.BatchNorm3d(width))
