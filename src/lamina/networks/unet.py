"""U-Nets for slices (Ronneberger, Fischer and Brox, 2015) and volumes (Çiçek et al., 2016).

Residual stages descend by strided convolutions, and skips are added rather than concatenated,
which halves the decoder's work. The first stages of a pretrained ResNet can be the encoder of the
2D network. Where slices are thick, the first levels of the 3D network stay within a slice, until
the pixels have grown to the distance between slices.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import Field
from torch import Tensor, compiler, nn
from torch.nn import functional

from lamina.networks.base import Network, crop_padding, pad_to_multiple, upsample
from lamina.networks.resnet import Depth, ResNetStages

Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Width, ...], Field(min_length=2, max_length=6)]
Triple = tuple[int, int, int]  # between slices, down, across
RESNET_TAG = "a1_in1k"


class UNet(Network):
    """A residual U-Net for slices. `widths` are the channels at strides 1, 2, 4 and so on."""

    def __init__(
        self,
        classes: int,
        channels: int = 1,
        *,
        widths: Widths = (32, 64, 128, 256, 320),
        backbone: Depth | None = None,
        pretrained: bool = True,
        weights: Path | None = None,
    ) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.stem = _convolution(channels, widths[0])
        self.backbone = None
        if backbone:
            name, stages = f"{backbone}.{RESNET_TAG}", len(widths) - 1
            self.backbone = ResNetStages(backbone, channels, stages)
            if pretrained:
                from lamina.networks.backbone import resnet_weights

                self.backbone.load_state_dict(resnet_weights(name, channels, stages, weights))
            self.encoder = nn.ModuleList(
                nn.Identity() if given == width else _convolution(given, width, kernel=1)
                for given, width in zip(self.backbone.widths, widths[1:], strict=True)
            )
        else:
            self.encoder = nn.ModuleList(
                nn.Sequential(
                    _convolution(fine, coarse, stride=2), Residual(coarse, 1 + (level > 0))
                )
                for level, (fine, coarse) in enumerate(pairwise(widths))
            )
        rising = widths[::-1]
        self.narrowing = nn.ModuleList(map(_pointwise, rising, rising[1:]))
        self.decoder = nn.ModuleList(_convolution(width, width) for width in rising[1:])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        padded = pad_to_multiple(images, self.multiple)  # batch, channel, row, column
        skips = [self.stem(padded)]
        given = None if self.backbone is None else self.backbone(padded)
        for level, stage in enumerate(self.encoder):
            skips.append(stage(skips[-1] if given is None else given[level]))

        features = skips.pop()
        for narrow, stage in zip(self.narrowing, self.decoder, strict=True):
            features = upsample(narrow(features), 2.0)
            features = stage(features.add_(skips.pop()))
        return [crop_padding(self.head(features), images.shape[-2:])]


class Residual(nn.Module):
    """`depth` convolutions whose result is added to their input."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*(_convolution(width, width) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


def _convolution(channels: int, width: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )


def _pointwise(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))


class UNet3d(Network):
    """A residual U-Net for volumes. It takes images [batch, channel, slice, row, column].

    `widths` are the channels at strides 1, 2, 4 and so on. The first `flat_levels` of them neither
    look at the neighbouring slices nor halve their number.
    """

    volumetric = True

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
        self.stem = _convolution_3d(channels, widths[0], kernels[0])
        self.encoder = nn.ModuleList(
            nn.Sequential(
                _convolution_3d(fine, coarse, kernels[level], self.strides[level]),
                _Residual3d(coarse, 1 + (level > 0), kernels[level + 1]),
            )
            for level, (fine, coarse) in enumerate(pairwise(widths))
        )
        rising = widths[::-1]
        self.narrowing = nn.ModuleList(map(_pointwise_3d, rising, rising[1:]))
        self.decoder = nn.ModuleList(map(_convolution_3d, rising[1:], rising[1:], kernels[-2::-1]))
        self.head = _Pointwise3d(widths[0], classes, 1)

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
            features = upsample(narrow(features), stride)
            features = stage(features.add_(skips.pop()))
        return [self.head(features).narrow(2, 0, slices).narrow(3, 0, rows).narrow(4, 0, columns)]

    def combine(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        return maps[0]


class _Pointwise3d(nn.Conv3d):
    """A 1×1×1 convolution that stays channels-last, which torch's does not on one thread."""

    def forward(self, maps: Tensor) -> Tensor:
        if compiler.is_exporting():
            return super().forward(maps)
        mixed = functional.linear(maps.movedim(1, -1), self.weight.flatten(1), self.bias)
        return mixed.movedim(-1, 1)


class _Residual3d(nn.Module):
    """`depth` convolutions whose result is added to their input."""

    def __init__(self, width: int, depth: int, kernel: Triple) -> None:
        super().__init__()
        self.body = nn.Sequential(*(_convolution_3d(width, width, kernel) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


def _convolution_3d(
    channels: int, width: int, kernel: Triple, stride: Triple = (1, 1, 1)
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(channels, width, kernel, stride, (kernel[0] // 2, 1, 1), bias=False),
        nn.BatchNorm3d(width),
        nn.ReLU(inplace=True),
    )


def _pointwise_3d(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(_Pointwise3d(channels, width, 1, bias=False), nn.BatchNorm3d(width))
