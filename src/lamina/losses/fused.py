"""The sums that Dice and cross-entropy need for each subset of the maps, with no subset stored.

The backward pass keeps only the maps as they came. They are resized a few images at a time, and
again in the backward pass. An engine does the work on pixels: the Triton `kernel` on CUDA, and
`chunked` elsewhere.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

import lamina.losses.chunked as chunked
from lamina.core.errors import warn
from lamina.networks.base import Interpolation

# Resized values held at once. A CPU pays for cache misses, an accelerator for each launch.
CPU_VALUES = 2**21
ACCELERATOR_VALUES = 2**26


Subsets = tuple[tuple[int, ...], ...]


class Sums(NamedTuple):
    """The sums over labelled pixels, with p a subset's softmax and t the one-hot target."""

    overlap: Tensor
    """Σ pt, as [subset, class]."""
    squares: Tensor
    """Σ p², as [subset, class]."""
    cross_entropy: Tensor
    """−Σ t log p, as [subset]."""


class Engine(Protocol):
    """The two passes over pixels. Each takes logits, a target and the subsets' members.

    The logits are [map, class, pixel], the target [pixel], and the members [subset, map], 0 or 1.
    """

    def sums(self, logits: Tensor, target: Tensor, members: Tensor, /) -> Sequence[Tensor]:
        """The three `Sums`."""

    def gradients_(self, logits: Tensor, target: Tensor, members: Tensor, of: Sums, /) -> None:
        """Overwrite the logits with their gradients, given those `of` the sums."""


def fused_sums(
    maps: Sequence[Tensor],
    target: Tensor,
    subsets: Subsets,
    interpolation: Interpolation,
    engine: Engine | None = None,
) -> Sums:
    """`target` is [batch, row, column], and holds the number of classes where it is ignored."""
    if torch.compiler.is_compiling():
        # A compiler would unroll the loops over chunks, for minutes and to no gain.
        return torch.compiler.disable(fused_sums)(maps, target, subsets, interpolation, engine)
    if engine is None:
        on_gpu = maps[0].is_cuda and maps[0].dtype == torch.float32
        engine = _cuda_engine(maps[0].device) if on_gpu else chunked
    return Sums(*_FusedSums.apply(target, subsets, interpolation, engine, *maps))


@cache
def _cuda_engine(device: torch.device) -> Engine:
    try:
        import lamina.losses.kernel as kernel

        ones = torch.ones(2, 2, 2, device=device)
        target = torch.zeros(2, dtype=torch.int64, device=device)
        kernel.gradients_(ones, target, ones[0], kernel.sums(ones, target, ones[0]))
    except Exception as error:  # Triton, a C compiler, Python's headers: each fails its own way.
        warn(f"Triton cannot run here ({type(error).__name__}), so the loss takes a slower path.")
        return chunked
    return kernel


class _FusedSums(torch.autograd.Function):
    """`fused_sums` with its backward pass."""

    @staticmethod
    def forward(
        context: Any,
        target: Tensor,
        subsets: Subsets,
        interpolation: Interpolation,
        engine: Engine,
        *maps: Tensor,
    ) -> tuple[Tensor, ...]:
        members = _members(subsets, maps)
        resizers = [_Resizer(logits, target.shape[1:], interpolation) for logits in maps]
        context.save_for_backward(target, *maps)
        context.plan = engine, members, resizers
        parts = [
            engine.sums(logits.flatten(2), target[images].flatten(), members)
            for images, logits in _resized(maps, target, resizers)
        ]
        return tuple(torch.stack(each).sum(0) for each in zip(*parts, strict=True))

    @staticmethod
    @once_differentiable
    def backward(context: Any, *of_sums: Tensor) -> tuple[Tensor | None, ...]:
        target, *maps = context.saved_tensors
        engine, members, resizers = context.plan
        of = Sums(*(gradient.contiguous() for gradient in of_sums))
        gradients = [torch.empty_like(logits) for logits in maps]
        with torch.autocast(target.device.type, enabled=False):
            for images, logits in _resized(maps, target, resizers):
                engine.gradients_(logits.flatten(2), target[images].flatten(), members, of)
                for gradient, resizer, resized in zip(gradients, resizers, logits, strict=True):
                    gradient[images] = resizer.gradient(resized).transpose(0, 1)
        return None, None, None, None, *gradients


class _Resizer:
    """Resizes maps by a matrix on each side, which works since interpolation is separable.

    The gradient is then two more products, with none of the atomic additions that make torch's
    own slow and unrepeatable on a GPU.
    """

    def __init__(self, maps: Tensor, size: Sequence[int], mode: Interpolation) -> None:
        self.matrices: list[Tensor] = []
        if tuple(maps.shape[2:]) != tuple(size):
            for old, new in zip(maps.shape[2:], size, strict=True):
                unit = torch.eye(old, dtype=maps.dtype, device=maps.device)[None, None]
                self.matrices.append(F.interpolate(unit, (new, old), mode=mode)[0, 0].to(maps))

    def apply(self, maps: Tensor, out: Tensor) -> None:
        if self.matrices:
            torch.matmul(self.matrices[0] @ maps, self.matrices[1].T, out=out)
        else:
            out.copy_(maps)

    def gradient(self, of_resized: Tensor) -> Tensor:
        if self.matrices:
            return self.matrices[0].T @ (of_resized @ self.matrices[1])
        return of_resized


def _resized(
    maps: Sequence[Tensor], target: Tensor, resizers: Sequence[_Resizer]
) -> Iterator[tuple[slice, Tensor]]:
    """A few images at a time, their resized maps as [map, class, image, row, column]."""
    batch, rows, columns = target.shape
    classes = maps[0].shape[1]
    per_image = len(maps) * classes * rows * columns
    step = min(batch, max(1, (CPU_VALUES if target.is_cpu else ACCELERATOR_VALUES) // per_image))
    space = maps[0].new_empty(step * per_image)
    for first in range(0, batch, step):
        count = min(step, batch - first)
        images = slice(first, first + count)
        stacked = space[: count * per_image].view(len(maps), classes, count, rows, columns)
        for logits, resizer, out in zip(maps, resizers, stacked, strict=True):
            resizer.apply(logits[images].transpose(0, 1), out)
        yield images, stacked


def _members(subsets: Subsets, maps: Sequence[Tensor]) -> Tensor:
    # Built on the device, since a copy from the host could not be captured in a CUDA graph.
    each = torch.eye(len(maps), dtype=maps[0].dtype, device=maps[0].device).unbind()
    rows = torch.stack([each[index] for subset in subsets for index in subset])
    return torch.stack([part.sum(0) for part in rows.split([len(subset) for subset in subsets])])
