"""Large float32 matrix products on a CPU.

torch gives them to MKL, which runs at under half of oneDNN's rate on AMD's processors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_MULTIPLICATIONS = 2**22  # in fewer, the call costs more than it saves


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, for tensors that need no gradient."""
    if (
        rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
        and torch.backends.mkldnn.is_available()
    ):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


class FrozenLinear(nn.Module):
    """A linear layer that can no longer be trained."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def times_transposed(first: Tensor, second: Tensor) -> Tensor:
    """first @ second.mT, of two batches of matrices."""
    if first.is_cpu and first[0].numel() * second.shape[1] >= _LEAST_MULTIPLICATIONS:
        return torch.stack(list(map(linear, first, second)))
    return first @ second.mT
