"""A depthwise convolution whose backward pass is quick on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# oneDNN has a vectorised weight gradient only for depthwise filters up to this wide. It takes
# about fifteen times as long for wider ones.
_WIDEST = 3


class Depthwise(nn.Conv2d):
    """Filters each channel on its own and keeps the map's size. Both sides must be odd."""

    def __init__(self, channels: int, rows: int, columns: int) -> None:
        super().__init__(
            channels, channels, (rows, columns), padding=(rows // 2, columns // 2), groups=channels
        )

    def forward(self, maps: Tensor) -> Tensor:
        if (
            self.kernel_size[1] > _WIDEST
            and maps.is_cpu
            and torch.is_grad_enabled()
            and not torch.compiler.is_compiling()
        ):
            half = torch.is_autocast_enabled("cpu")  # whose casts do not reach a backward pass
            dtype = torch.get_autocast_dtype("cpu") if half else maps.dtype
            assert self.bias is not None
            return _WideDepthwise.apply(maps.to(dtype), self.weight.to(dtype), self.bias.to(dtype))
        return super().forward(maps)


class _WideDepthwise(torch.autograd.Function):
    """A depthwise convolution whose weight gradient is taken a few columns at a time."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        return F.conv2d(maps, weight, bias, padding="same", groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps, weight = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        of_maps = F.conv2d(gradient, weight.flip(2, 3), padding="same", groups=len(weight))
        rows, columns = weight.shape[2:]
        if rows == 1:
            of_weight, of_bias = _narrow(_rows_upright(maps), _rows_upright(gradient), columns, 1)
            return of_maps, of_weight.mT, of_bias
        parts = []
        padded = F.pad(maps, (columns // 2, columns // 2))
        for first in range(0, columns, _WIDEST):
            width = min(_WIDEST, columns - first)
            seen = padded.narrow(3, first, maps.shape[3] + width - 1)
            part, of_bias = _narrow(seen, gradient, rows, width)
            parts.append(part)
        return of_maps, torch.cat(parts, dim=3), of_bias


def _rows_upright(maps: Tensor) -> Tensor:
    """Each row as an image one pixel wide. With channels last, this copies nothing."""
    return maps.permute(0, 2, 3, 1).flatten(0, 1).unsqueeze(2).permute(0, 3, 1, 2)


def _narrow(maps: Tensor, gradient: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """The gradients of a filter and its bias, for maps that are already padded at the sides."""
    channels = maps.shape[1]
    shape = maps.new_empty(channels, 1, rows, columns)
    _, of_weight, of_bias = torch.ops.aten.convolution_backward(
        gradient,
        maps.contiguous(memory_format=torch.channels_last),
        shape,
        bias_sizes=[channels],
        stride=[1, 1],
        padding=[rows // 2, 0],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=channels,
        output_mask=[False, True, True],
    )
    return of_weight, of_bias
