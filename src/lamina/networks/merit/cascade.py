"""The CASCADE decoder. Rahman and Marculescu, "Medical Image Segmentation via Cascaded Attention
Decoding", 2023, as MERIT uses it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Aggregation = Literal["add", "concatenate"]


class Cascade(nn.Module):
    """Turns a backbone's maps into as many decoded maps. Both lists run from coarse to fine.

    With `per_scale`, the batch norms keep other running statistics for the second scale.
    """

    def __init__(self, widths: Sequence[int], aggregation: Aggregation, per_scale: bool) -> None:
        super().__init__()
        self.aggregation = aggregation
        growth = 2 if aggregation == "concatenate" else 1
        self.entry = nn.Conv2d(widths[0], widths[0], 1)
        self.doubling = nn.ModuleList(
            Normed(DoublingConv(deeper, width), per_scale) for deeper, width in pairwise(widths)
        )
        self.gates = nn.ModuleList(AttentionGate(width, per_scale) for width in widths[1:])
        self.attention = nn.ModuleList(
            AttentionModule(width * growth if stage else width, width, per_scale)
            for stage, width in enumerate(widths)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Sequence[Tensor], scale: int) -> list[Tensor]:
        decoded = [self.attention[0](self.entry(features[0]), self.spatial, scale)]
        for stage, skip in enumerate(features[1:]):
            doubled = self.doubling[stage](decoded[-1], scale).relu_()
            gated = skip * self.gates[stage](doubled, skip, scale)
            joined = (
                gated + doubled if self.aggregation == "add" else torch.cat([gated, doubled], 1)
            )
            decoded.append(self.attention[stage + 1](joined, self.spatial, scale))
        return decoded


class AttentionGate(nn.Module):
    """How much of each of the skip's pixels to let through, from 0 to 1."""

    def __init__(self, width: int, per_scale: bool) -> None:
        super().__init__()
        self.of_doubled = Normed(nn.Conv2d(width, width // 2, 1), per_scale)
        self.of_skip = Normed(nn.Conv2d(width, width // 2, 1), per_scale)
        self.opening = Normed(nn.Conv2d(width // 2, 1, 1), per_scale)

    def forward(self, doubled: Tensor, skip: Tensor, scale: int) -> Tensor:
        both = self.of_doubled(doubled, scale) + self.of_skip(skip, scale)
        return self.opening(both.relu_(), scale).sigmoid()


class AttentionModule(nn.Module):
    """Channel attention, spatial attention through the decoder's one filter, two convolutions."""

    def __init__(self, channels: int, width: int, per_scale: bool) -> None:
        super().__init__()
        hidden = max(1, channels // 16)
        self.perceptron = nn.Sequential(
            nn.Linear(channels, hidden, bias=False),
            nn.ReLU(),
            nn.Linear(hidden, channels, bias=False),
        )
        self.first = Normed(nn.Conv2d(channels, width, 3, padding=1), per_scale)
        self.second = Normed(nn.Conv2d(width, width, 3, padding=1), per_scale)

    def forward(self, maps: Tensor, spatial: nn.Module, scale: int) -> Tensor:
        by_channel = self.perceptron(maps.mean((2, 3))) + self.perceptron(maps.amax((2, 3)))
        maps = maps * by_channel.sigmoid()[:, :, None, None]
        maps = maps * spatial(torch.stack([maps.mean(1), maps.amax(1)], dim=1)).sigmoid()
        return self.second(self.first(maps, scale).relu_(), scale).relu_()


class Normed(nn.Module):
    """A convolution and a batch norm, whose weight and bias both scales always share."""

    def __init__(self, conv: nn.Conv2d, per_scale: bool) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels)
        self.second_scale = nn.BatchNorm2d(conv.out_channels, affine=False) if per_scale else None

    def forward(self, maps: Tensor, scale: int) -> Tensor:
        if scale == 0 or self.second_scale is None:
            return self.norm(self.conv(maps))
        standard = self.second_scale(self.conv(maps))
        return standard * self.norm.weight[:, None, None] + self.norm.bias[:, None, None]


class DoublingConv(nn.Conv2d):
    """Nearest-neighbour doubling and then a 3×3 convolution, without the doubled map.

    Each output pixel sees only 2×2 distinct input pixels, so adding the taps that meet the same
    one gives a transposed convolution with four ninths of the work.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        return F.conv_transpose2d(maps, self.merged_taps(), self.bias, stride=2, padding=1)

    def merged_taps(self) -> Tensor:
        """[channel in, channel out, 4, 4]. Along each side, taps a, b, c become c, b+c, a+b, a."""
        taps = self.weight.flip(2, 3).transpose(0, 1)
        taps = F.pad(taps, (0, 1)) + F.pad(taps, (1, 0))
        return F.pad(taps, (0, 0, 0, 1)) + F.pad(taps, (0, 0, 1, 0))
