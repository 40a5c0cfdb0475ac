"""The subsets' sums without a compiler: a band of rows at a time, small enough to stay in cache.

The backward pass computes each band's softmax again, so no subset is ever stored.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lamina.losses.sums import Subsets, Sums

CPU_CHUNK_VALUES = 2**18
# An accelerator pays for each launch and not for cache misses.
ACCELERATOR_CHUNK_VALUES = 2**25
# A class this far below the likeliest changes no float32 sum. Further down, exp is slow and its
# squares are denormal numbers, which are slower still.
_SMALLEST_LOGIT = -25.0


def chunked_sums(maps: Sequence[Tensor], target: Tensor, subsets: Subsets) -> Sums:
    """As `plain_sums`, for maps that are already at the target's size."""
    return Sums(*_ChunkedSums.apply(target, subsets, *maps))


class _ChunkedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, target: Tensor, subsets: Subsets, *maps: Tensor) -> Any:
        context.save_for_backward(target, *maps)
        context.subsets = subsets
        classes = maps[0].shape[1]
        members = _members(subsets, maps)
        overlap, squares = maps[0].new_zeros(2, len(subsets), classes)
        surprise = maps[0].new_zeros(len(subsets))
        for band in _bands(target, len(subsets) * classes):
            # Axes are subset, class, pixel.
            truth, index, labelled = _truth(target[band], maps[0])
            logits = _shifted_logits(maps, band, members)
            at_truth = logits.gather(1, index.expand(len(subsets), 1, -1))
            p = logits.clamp_(min=_SMALLEST_LOGIT).exp_()
            total = p.sum(1, keepdim=True)
            surprise += ((total.log() - at_truth) * labelled).sum((1, 2))
            p *= labelled / total
            overlap.addmm_(p.gather(1, index.expand(len(subsets), 1, -1))[:, 0], truth.T)
            squares += p.square_().sum(2)
        return overlap, squares, surprise

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_overlap: Tensor, of_squares: Tensor, of_surprise: Tensor) -> Any:
        """With a, b, c the three gradients and u = p (a t + 2 b p), a subset's logits get
        u − p Σu + c (p − t), the sum being over classes."""
        target, *maps = context.saved_tensors
        subsets, classes = len(context.subsets), maps[0].shape[1]
        members = _members(context.subsets, maps)
        gradients = [torch.empty_like(logits) for logits in maps]
        twice_b, c = 2 * of_squares[:, :, None], of_surprise[:, None, None]
        with torch.autocast(target.device.type, enabled=False):
            for band in _bands(target, subsets * classes):
                truth, index, labelled = _truth(target[band], maps[0])
                p = _shifted_logits(maps, band, members).clamp_(min=_SMALLEST_LOGIT).exp_()
                p *= labelled / p.sum(1, keepdim=True)
                # The terms in t touch one class per pixel, so they are kept apart.
                a_p = (of_overlap @ truth)[:, None] * p.gather(1, index.expand(subsets, 1, -1))
                u = (p * twice_b).mul_(p)
                u.addcmul_(p, c - a_p - u.sum(1, keepdim=True))
                of_maps = (members.T @ u.flatten(1)).view(len(maps), classes, -1)
                of_maps.addcmul_((members.T @ (a_p - c)[:, 0])[:, None], truth)
                for gradient, part in zip(gradients, of_maps, strict=True):
                    view = _band_of(gradient, band)
                    view.copy_(part.view(view.shape))
        return None, None, *gradients


def _bands(target: Tensor, values_per_pixel: int) -> Iterator[tuple[slice, slice]]:
    """Images and rows that hold about one chunk of values."""
    batch, rows, columns = target.shape
    chunk = CPU_CHUNK_VALUES if target.is_cpu else ACCELERATOR_CHUNK_VALUES
    height = max(1, chunk // (values_per_pixel * columns))
    images = max(1, height // rows)
    for image in range(0, batch, images):
        for row in range(0, rows, height):
            yield slice(image, image + images), slice(row, row + height)


def _band_of(logits: Tensor, band: tuple[slice, slice]) -> Tensor:
    """A view, as [class, image, row, column]."""
    return logits[band[0], :, band[1]].transpose(0, 1)


def _members(subsets: Subsets, maps: Sequence[Tensor]) -> Tensor:
    """[subset, map], 1 where the subset holds the map."""
    # Built on the device, since a copy from the host could not be captured in a CUDA graph.
    each = torch.eye(len(maps), dtype=maps[0].dtype, device=maps[0].device).unbind()
    return torch.stack([sum((each[i] for i in subset[1:]), each[subset[0]]) for subset in subsets])


def _truth(target: Tensor, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The one-hot target [class, pixel], each pixel's class, and 1 where it is not ignored."""
    classes, target = like.shape[1], target.flatten()
    truth = (target == torch.arange(classes, device=target.device)[:, None]).to(like.dtype)
    return truth, target.clamp(max=classes - 1), (target < classes).to(like.dtype)


def _shifted_logits(maps: Sequence[Tensor], band: tuple[slice, slice], members: Tensor) -> Tensor:
    """Each subset's logits less their largest, as [subset, class, pixel]."""
    stacked = torch.stack([_band_of(logits, band) for logits in maps]).flatten(1)
    logits = (members @ stacked).view(len(members), maps[0].shape[1], -1)
    return logits.sub_(logits.amax(1, keepdim=True))
