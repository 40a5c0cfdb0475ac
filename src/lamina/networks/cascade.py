"""The CASCADE decoder. Rahman and Marculescu, "Medical Image Segmentation via Cascaded Attention
Decoding", 2023, as MERIT uses it."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.networks.base import resize, upsample

Aggregation = Literal["add", "concatenate"]
Conv = nn.Conv2d | nn.Conv3d

_CONV: dict[int, Callable[..., Conv]] = {2: nn.Conv2d, 3: nn.Conv3d}


class Cascade(nn.Module):
    """The CASCADE decoder: turns an encoder's maps into as many decoded maps, coarse to fine.

    Each decoded map has the size and channels of one of the encoder's, so a 1×1 convolution on
    each gives the logits that `MutationLoss` takes. The maps may have any sizes.

    Args:
        widths: The channels of the encoder's maps, in the order in which it gives them.
        aggregation: Whether a gated skip is added to the decoder's map or concatenated with it.
        per_scale: Whether the batch norms keep separate running statistics for MERIT's second
            scale, which `forward` is told by `scale=1`.
        deepest_first: Whether the encoder's first map is its coarsest. If not given, the end with
            more channels is taken to be the coarsest.
        spatial_dims: 2 for slices or 3 for volumes.

    Attributes:
        widths: The channels of the decoded maps, coarse to fine.

    Example:
        >>> import torch
        >>> maps = [torch.randn(2, 8, 25, 25), torch.randn(2, 16, 13, 13)]
        >>> [tuple(each.shape) for each in lamina.networks.Cascade([8, 16])(maps)]
        [(2, 16, 13, 13), (2, 8, 25, 25)]
    """

    def __init__(
        self,
        widths: Sequence[int],
        aggregation: Aggregation = "add",
        per_scale: bool = False,
        *,
        deepest_first: bool | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__()
        if not widths or aggregation not in get_args(Aggregation) or spatial_dims not in _CONV:
            raise LaminaError(
                f"Cascade was given widths={list(widths)}, aggregation={aggregation!r} and "
                f'spatial_dims={spatial_dims}. It needs a width for each map, "add" or '
                '"concatenate", and 2 or 3.'
            )
        self.deepest_first = widths[0] >= widths[-1] if deepest_first is None else deepest_first
        self.widths = widths = list(widths if self.deepest_first else reversed(widths))
        self.aggregation = aggregation
        conv, growth = _CONV[spatial_dims], 2 if aggregation == "concatenate" else 1
        doubling = DoublingConv if spatial_dims == 2 else _DoublingConv3d
        self.entry = conv(widths[0], widths[0], 1)
        self.doubling = nn.ModuleList(
            Normed(doubling(deeper, width), per_scale) for deeper, width in pairwise(widths)
        )
        self.gates = nn.ModuleList(AttentionGate(conv, width, per_scale) for width in widths[1:])
        self.attention = nn.ModuleList(
            AttentionModule(conv, width * growth if stage else width, width, per_scale)
            for stage, width in enumerate(widths)
        )
        self.spatial = conv(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Sequence[Tensor], scale: int = 0) -> list[Tensor]:
        features = self._coarse_to_fine(features)
        decoded = [self.attention[0](self.entry(features[0]), self.spatial, scale)]
        for stage, skip in enumerate(features[1:]):
            doubled = self.doubling[stage](decoded[-1], scale).relu_()
            if doubled.shape[2:] != skip.shape[2:]:
                doubled = resize(doubled, skip.shape[2:])
            gated = skip * self.gates[stage](doubled, skip, scale)
            joined = (
                gated + doubled if self.aggregation == "add" else torch.cat([gated, doubled], 1)
            )
            decoded.append(self.attention[stage + 1](joined, self.spatial, scale))
        return decoded

    def _coarse_to_fine(self, features: Sequence[Tensor]) -> list[Tensor]:
        ordered = list(features if self.deepest_first else reversed(features))
        widths = [maps.shape[1] for maps in ordered]
        if widths != self.widths or ordered[0].shape[-1] > ordered[-1].shape[-1]:
            expected = self.widths if self.deepest_first else self.widths[::-1]
            raise LaminaError(
                f"Cascade expects maps with {expected} channels, the coarsest "
                f"{'first' if self.deepest_first else 'last'}, and was given "
                f"{[list(maps.shape) for maps in features]}. Check widths and deepest_first."
            )
        return ordered


class AttentionGate(nn.Module):
    """An attention gate: how much of each of the skip's pixels to let through, from 0 to 1."""

    def __init__(self, conv: Callable[..., Conv], width: int, per_scale: bool) -> None:
        super().__init__()
        half = max(1, width // 2)
        self.of_doubled = Normed(conv(width, half, 1), per_scale)
        self.of_skip = Normed(conv(width, half, 1), per_scale)
        self.opening = Normed(conv(half, 1, 1), per_scale)

    def forward(self, doubled: Tensor, skip: Tensor, scale: int) -> Tensor:
        both = self.of_doubled(doubled, scale) + self.of_skip(skip, scale)
        return self.opening(both.relu_(), scale).sigmoid()


class AttentionModule(nn.Module):
    """Channel attention, spatial attention through the decoder's one filter, two convolutions."""

    def __init__(
        self, conv: Callable[..., Conv], channels: int, width: int, per_scale: bool
    ) -> None:
        super().__init__()
        hidden = max(1, channels // 16)
        self.perceptron = nn.Sequential(
            nn.Linear(channels, hidden, bias=False),
            nn.ReLU(),
            nn.Linear(hidden, channels, bias=False),
        )
        self.first = Normed(conv(channels, width, 3, padding=1), per_scale)
        self.second = Normed(conv(width, width, 3, padding=1), per_scale)

    def forward(self, maps: Tensor, spatial: nn.Module, scale: int) -> Tensor:
        space = tuple(range(2, maps.ndim))
        by_channel = self.perceptron(maps.mean(space)) + self.perceptron(maps.amax(space))
        maps = maps * _over_pixels(by_channel.sigmoid(), maps)
        maps = maps * spatial(torch.stack([maps.mean(1), maps.amax(1)], dim=1)).sigmoid()
        return self.second(self.first(maps, scale).relu_(), scale).relu_()


class Normed(nn.Module):
    """A convolution and a batch norm, whose weight and bias both scales always share."""

    def __init__(self, conv: Conv, per_scale: bool) -> None:
        super().__init__()
        norm = nn.BatchNorm3d if isinstance(conv, nn.Conv3d) else nn.BatchNorm2d
        self.conv = conv
        self.norm = norm(conv.out_channels)
        self.second_scale = norm(conv.out_channels, affine=False) if per_scale else None

    def forward(self, maps: Tensor, scale: int) -> Tensor:
        if scale == 0 or self.second_scale is None:
            return self.norm(self.conv(maps))
        standard = self.second_scale(self.conv(maps))
        return standard * _over_pixels(self.norm.weight, maps) + _over_pixels(self.norm.bias, maps)


def _over_pixels(by_channel: Tensor, maps: Tensor) -> Tensor:
    return by_channel[(..., *[None] * (maps.ndim - 2))]


class _DoublingConv3d(nn.Conv3d):
    """Nearest-neighbour doubling and then a 3×3×3 convolution."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(upsample(maps, 2.0))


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
