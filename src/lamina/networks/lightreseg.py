"""LightReSeg. He et al., "Lightweight Retinal Layer Segmentation With Global Reasoning", 2024."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from lamina.networks.base import Network, crop_padding, pad_to_multiple, resize
from lamina.networks.maa import MAA, MaaForm

WIDTHS = (16, 32, 64, 128)
MAA_SHARE = 0.8
POSITION_GRID = 38


class LightReSeg(Network):
    """A U shape with a transformer at the bottom and MAA on the skips, for any image size."""

    multiple = 16

    def __init__(
        self,
        classes: int,
        channels: int = 1,
        *,
        head: Literal["published", "plain"] = "published",
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5,
        position_embeddings: bool = True,
        maa: bool = True,
        transformer: bool = True,
        maa_form: MaaForm = "release",
    ) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(_stage, (channels, *WIDTHS[:-1]), WIDTHS))
        self.downsampling = nn.ModuleList(map(_downsampling, WIDTHS))
        self.reasoning = (
            GlobalReasoning(WIDTHS[-1], dropout, position_embeddings)
            if transformer
            else nn.Identity()
        )
        self.bottom = _stage(WIDTHS[-1], 2 * WIDTHS[-1])
        rising = WIDTHS[::-1]
        self.upsampling = nn.ModuleList(
            nn.ConvTranspose2d(2 * width, width, 3, stride=2, padding=1, output_padding=1)
            for width in rising
        )
        self.maa = nn.ModuleList(MAA(width, maa_form) for width in rising) if maa else None
        last = nn.Conv2d(WIDTHS[0], classes, 1)
        self.head = (
            last if head == "plain" else nn.Sequential(last, nn.ReLU(), nn.BatchNorm2d(classes))
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        features = pad_to_multiple(images, self.multiple)  # batch, channel, row, column
        skips = []
        for stage, downsample in zip(self.encoder, self.downsampling, strict=True):
            skips.append(stage(features))
            features = downsample(skips[-1])
        features = self.bottom(self.reasoning(features))

        for index, upsample in enumerate(self.upsampling):
            skip = skips.pop()
            features = upsample(features).add_(skip)
            if self.maa is not None:
                features = features.add_(self.maa[index](skip), alpha=MAA_SHARE)
        return [crop_padding(self.head(features), images.shape[-2:])]


class GlobalReasoning(nn.Module):
    """Three transformer layers over the pixels of the deepest map, added to that map."""

    def __init__(self, width: int, dropout: float, position_embeddings: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(width, width)

        def drawn(count: int) -> nn.Parameter:
            # On the meta device, where a model file's shapes are checked, randn imports sympy.
            return nn.Parameter(torch.randn(1, count, width, device="cpu").to(self.embed.weight))

        self.token = drawn(1)
        self.positions = drawn(1 + POSITION_GRID**2) if position_embeddings else None
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.Sequential(*(TransformerLayer(width) for _ in range(3)))

    def forward(self, features: Tensor) -> Tensor:
        batch, width, rows, columns = features.shape
        tokens = self.embed(features.flatten(2).mT)  # batch, token, channel
        tokens = torch.cat([self.token.expand(batch, -1, -1), tokens], dim=1)
        if self.positions is not None:
            grid = self.positions[:, 1:].mT.unflatten(2, (POSITION_GRID, POSITION_GRID))
            grid = resize(grid, (rows, columns)).flatten(2).mT
            tokens = tokens + torch.cat([self.positions[:, :1], grid], dim=1)
        tokens = self.layers(self.dropout(tokens))[:, 1:]
        return features + tokens.reshape(batch, rows, columns, width).permute(0, 3, 1, 2)


class TransformerLayer(nn.Module):
    """A pre-norm transformer layer: self-attention, then a perceptron."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(width), SelfAttention(width))
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 768), nn.GELU(), nn.Linear(768, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attention(tokens)
        return tokens + self.perceptron(tokens)


class SelfAttention(nn.Module):
    """Multi-head self-attention, with no bias on queries, keys and values."""

    def __init__(self, width: int, heads: int = 8, head_width: int = 64) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * heads * head_width, bias=False)
        self.project = nn.Linear(heads * head_width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        # Each is batch, head, token, channel.
        query, key, value = (
            self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        )
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.project(attended.transpose(1, 2).flatten(2))


class ScaledPointwise(nn.Conv2d):
    """A depthwise 1×1 convolution, which only scales each channel, and then a pointwise one."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 1, bias=False)
        self.scale = nn.Parameter(torch.empty(1, width, 1, 1).uniform_(-1, 1))

    def forward(self, maps: Tensor) -> Tensor:
        return F.conv2d(maps, self.weight * self.scale, self.bias)


def _stage(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, width, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(width),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.BatchNorm2d(width),
    )


def _downsampling(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(width, width, 3, stride=2, padding=1, groups=width, bias=False),
        nn.Conv2d(width, width, 1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        ScaledPointwise(width),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )
