"""U-Net, after Ronneberger, Fischer and Brox, MICCAI 2015.

Residual stages descend by strided convolutions, and skips are added rather than concatenated,
which halves the decoder's work. The first stages of a pretrained ResNet can be the encoder.
"""

from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lamina.networks.base import Network, crop_padding, pad_to_multiple
from lamina.networks.resnet import Depth, ResNetStages

Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Width, ...], Field(min_length=2, max_length=6)]
RESNET_TAG = "a1_in1k"


class UNet(Network):
    """`widths` are the channels at strides 1, 2, 4 and so on."""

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
            features = functional.interpolate(narrow(features), scale_factor=2.0)
            features = stage(features.add_(skips.pop()))
        return [crop_padding(self.head(features), images.shape[-2:])]


class Residual(nn.Module):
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
