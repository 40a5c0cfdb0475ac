"""U-Net, after Ronneberger, Fischer and Brox, MICCAI 2015.

Residual stages descend by strided convolutions, and skips are added rather than concatenated,
which halves the decoder's work.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lamina.networks.base import Network, crop_padding, pad_to_multiple

Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=2, max_length=6)
]


class UNet(Network):
    def __init__(
        self,
        classes: int,
        channels: int = 1,
        *,
        widths: Widths = (32, 64, 128, 256, 320),
        auxiliary_heads: Annotated[int, Field(ge=0, le=4)] = 0,
        backbone: Literal["resnet18", "resnet34", "resnet50"] | None = None,
        pretrained: bool = True,
        weights: Path | None = None,
    ) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.stem = _convolution(channels, widths[0])
        skips = list(widths)
        self.backbone = None
        if backbone:
            from lamina.networks import backbone as b

            name = f"{backbone}.a1_in1k"
            settings = {
                "features_only": True,
                "out_indices": tuple(range(len(widths) - 1)),
                "in_chans": channels,
            }
            self.backbone = (
                b._pretrained(name, weights or b._download(name, b._card(name).hf_hub_id), settings)
                if pretrained
                else b._create(name, settings)
            )
            skips[1:] = self.backbone.feature_info.channels()
            self.encoder = nn.ModuleList(
                _convolution(s, w, 1) if s != w else nn.Identity()
                for s, w in zip(skips[1:], widths[1:])
            )
        else:
            self.encoder = nn.ModuleList(
                nn.Sequential(
                    _convolution(fine, coarse, stride=2), Residual(coarse, 1 + (level > 0))
                )
                for level, (fine, coarse) in enumerate(zip(widths, widths[1:], strict=False))
            )
        rising = widths[::-1]
        self.narrowing = nn.ModuleList(map(_pointwise, rising, rising[1:]))
        self.decoder = nn.ModuleList(_convolution(width, width) for width in rising[1:])
        self.heads = nn.ModuleList(
            nn.Conv2d(width, classes, 1) for width in rising[1:][-1 - auxiliary_heads :]
        )
        self.head_weights = (0.0,) * (len(self.heads) - 1) + (1.0,)

    def forward(self, images: Tensor) -> list[Tensor]:
        padded = pad_to_multiple(images, self.multiple)  # batch, channel, row, column
        skips = [self.stem(padded)]
        if self.backbone is None:
            for stage in self.encoder:
                skips.append(stage(skips[-1]))
        else:
            skips += [
                fit(maps) for fit, maps in zip(self.encoder, self.backbone(padded), strict=True)
            ]

        features, maps = skips.pop(), []
        for narrow, stage in zip(self.narrowing, self.decoder, strict=True):
            features = functional.interpolate(narrow(features), scale_factor=2.0)
            features = stage(features.add_(skips.pop()))
            if len(skips) < len(self.heads):
                logits = self.heads[-1 - len(skips)](features)
                maps.append(crop_padding(logits, images.shape[-2:], stride=2 ** len(skips)))
        return maps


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
