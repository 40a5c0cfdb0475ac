"""LightReSeg's multi-scale asymmetric attention (MAA)."""

from typing import Literal

import torch
from torch import Tensor, nn

MaaForm = Literal["release", "paper", "mean"]

# An attention weight below exp(-30) of its row's largest changes no float32 sum, but as a
# denormal number it would slow every product that it enters.
_SMALLEST_LOGIT = -30.0


class Maa(nn.Module):
    """Scales each value of a map by what four depthwise filters of growing reach see around it.

    Each branch X (channels × pixels) becomes X + α · softmax(−XXᵀ) X, and a 1×1 convolution
    reads the four, concatenated. That is the form "release". The form "paper" has +XXᵀ and sums
    the branches. The form "mean" divides the release's XXᵀ by the number of pixels, so that a
    network trained on patches sees the same magnitudes on whole images.
    """

    def __init__(self, channels: int, form: MaaForm = "release") -> None:
        super().__init__()
        self.form = form
        self.local = _depthwise(channels, 5, 5)
        self.strips = nn.ModuleList(
            nn.Sequential(_depthwise(channels, 1, reach), _depthwise(channels, reach, 1))
            for reach in (3, 7, 11)
        )
        self.alpha = nn.Parameter(torch.zeros(4))
        self.mix = nn.Conv2d(channels if form == "paper" else 4 * channels, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """With W a branch's part of the 1×1 convolution and A its attention, the result is the
        sum of W (I + αA) X: one small matrix per branch and image, and no concatenation."""
        batch, channels, rows, columns = maps.shape
        local = self.local(maps)
        weights = self.mix.weight.flatten(1).split(channels, dim=1)
        assert self.mix.bias is not None
        mixed = self.mix.bias
        for index, branch in enumerate([local, *(strip(local) for strip in self.strips)]):
            pixels = branch.permute(0, 2, 3, 1).flatten(1, 2)  # batch, pixel, channel
            weight = weights[index % len(weights)]
            matrix = weight + self.alpha[index] * (weight @ self.attention(pixels))
            mixed = torch.baddbmm(mixed, pixels, matrix.mT)
        return maps * mixed.view(batch, rows, columns, channels).permute(0, 3, 1, 2)

    def attention(self, pixels: Tensor) -> Tensor:
        """[batch, channel, channel]. The sum over pixels overflows half precision."""
        with torch.autocast(pixels.device.type, enabled=False):
            wide = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
            energy = wide.mT @ wide
            if self.form != "paper":
                energy = -energy
            if self.form == "mean":
                energy = energy / pixels.shape[1]
            energy = energy - energy.detach().amax(-1, keepdim=True)
            return energy.clamp(min=_SMALLEST_LOGIT).softmax(-1).to(self.alpha.dtype)


def _depthwise(channels: int, rows: int, columns: int) -> nn.Conv2d:
    return nn.Conv2d(
        channels, channels, (rows, columns), padding=(rows // 2, columns // 2), groups=channels
    )
