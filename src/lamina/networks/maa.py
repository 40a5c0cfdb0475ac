"""LightReSeg's multi-scale asymmetric attention (MAA)."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.networks.base import without_autocast
from lamina.networks.depthwise import Depthwise

MaaForm = Literal["release", "paper", "mean"]

# An attention weight below exp(-20) of its row's largest changes no float32 sum, but it breeds
# denormal numbers, which slow every product that they enter.
_SMALLEST_LOGIT = -20.0
_RUNS = 64


class MAA(nn.Module):
    """Multi-scale asymmetric attention: scales each value of a map by what lies around it.

    Four depthwise filters of growing reach make four branches. Each branch X (channels × pixels)
    becomes X + α · softmax(−XXᵀ) X, and a 1×1 convolution reads the four. The result multiplies the
    map, and has its shape. LightReSeg puts `skip + 0.8 * maa(skip)` in place of each skip.

    Args:
        channels: Those of the map.
        form: "release" is as above, with the branches concatenated. "paper" has +XXᵀ and sums
            them. "mean" divides the release's XXᵀ by the number of pixels, so that a network
            trained on patches sees the same magnitudes on whole images.
        spatial_dims: 2 for slices or 3 for volumes.

    Example:
        >>> import torch
        >>> lamina.networks.MAA(24)(torch.randn(2, 24, 13, 21)).shape
        torch.Size([2, 24, 13, 21])
    """

    def __init__(self, channels: int, form: MaaForm = "release", spatial_dims: int = 2) -> None:
        super().__init__()
        if form not in get_args(MaaForm) or spatial_dims not in (2, 3):
            raise LaminaError(
                f"MAA was given form={form!r} and spatial_dims={spatial_dims}. Choose one of "
                f"{', '.join(get_args(MaaForm))}, and 2 or 3."
            )
        self.form = form
        self.local = _depthwise(channels, *[5] * spatial_dims)
        # A strip filters along each axis in turn, the last one first.
        axes = range(spatial_dims)
        self.strips = nn.ModuleList(
            nn.Sequential(
                *(
                    _depthwise(channels, *(reach if axis == along else 1 for axis in axes))
                    for along in reversed(axes)
                )
            )
            for reach in (3, 7, 11)
        )
        self.alpha = nn.Parameter(torch.zeros(4))
        self.mix = nn.Conv2d(channels if form == "paper" else 4 * channels, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """With W a branch's part of the 1×1 convolution and A its attention, the result is the
        sum of W (I + αA) X: one small matrix per branch and image, and no concatenation."""
        local = self.local(maps)
        branches = [_pixels(branch) for branch in (local, *(strip(local) for strip in self.strips))]
        matrices = self.matrices(branches)
        assert self.mix.bias is not None
        mixed = torch.baddbmm(self.mix.bias, branches[0], matrices[0])
        for branch, matrix in zip(branches[1:], matrices[1:], strict=True):
            mixed = mixed.baddbmm_(branch, matrix.to(mixed.dtype))
        return (_pixels(maps) * mixed).unflatten(1, maps.shape[2:]).movedim(-1, 1)

    def matrices(self, branches: list[Tensor]) -> list[Tensor]:
        """Each branch's W (I + αA), transposed: [batch, channel in, channel out]."""
        _, pixels, channels = branches[0].shape
        with without_autocast(branches[0]):
            energy = torch.stack([_Gram.apply(branch) for branch in branches])
            if self.form != "paper":
                energy = -energy
            if self.form == "mean":
                energy = energy / pixels
            negligible = energy < energy.amax(-1, keepdim=True) + _SMALLEST_LOGIT
            attention = energy.masked_fill(negligible, -torch.inf).softmax(-1)
            weights = self.mix.weight.to(energy.dtype)
            weights = weights.reshape(channels, -1, 1, channels).permute(1, 2, 3, 0)
            return list((weights + self.alpha.view(4, 1, 1, 1) * attention.mT @ weights).unbind())


class _Gram(torch.autograd.Function):
    """XᵀX, in float32 at least. Its backward pass is one product, where autograd would take two.

    The sum over pixels overflows float16. bfloat16 has the range but few digits, so it sums runs
    of pixels, and their rounding errors cancel as float32 adds them up.
    """

    @staticmethod
    def forward(context: Any, pixels: Tensor) -> Tensor:
        context.save_for_backward(pixels)
        _, count, channels = pixels.shape
        if pixels.dtype == torch.bfloat16 and count % _RUNS == 0 and count > _RUNS * channels:
            runs = pixels.unflatten(1, (_RUNS, -1))
            return (runs.mT @ runs).sum(dim=1, dtype=torch.float32)
        pixels = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
        return pixels.mT @ pixels

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (pixels,) = context.saved_tensors
        dtype = gradient.dtype if pixels.dtype == torch.float16 else pixels.dtype
        # A captured or compiled backward pass may run under autocast, which would undo `dtype`.
        with without_autocast(pixels):
            return pixels.to(dtype) @ (gradient + gradient.mT).to(dtype)


def _depthwise(channels: int, *kernel: int) -> nn.Module:
    if len(kernel) == 2:
        return Depthwise(channels, *kernel)
    slices, rows, columns = kernel
    return nn.Conv3d(channels, channels, (slices, rows, columns), padding="same", groups=channels)


def _pixels(maps: Tensor) -> Tensor:
    """[batch, pixel, channel]. With channels last, this copies nothing."""
    return maps.movedim(1, -1).flatten(1, -2)
