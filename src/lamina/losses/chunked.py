"""The plain torch engine of `fused`, which works on chunks small enough to stay in cache."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

CPU_CHUNK_VALUES = 2**19
ACCELERATOR_CHUNK_VALUES = 2**25
# A class this many bits below the likeliest changes no float32 sum. Further down, its square
# is a denormal number, which slows every product that it enters.
_SMALLEST_BITS = -36.0


def sums(logits: Tensor, target: Tensor, members: Tensor) -> Sequence[Tensor]:
    """The three `Sums` of each subset.

    Axes are subset, class, pixel. Logits are in bits, since exp2 is quicker than exp.
    """
    overlap, squares = logits.new_zeros(2, len(members), logits.shape[1])
    cross_entropy = logits.new_zeros(len(members))
    for chunk, truth in _chunks(logits, target, members):
        p, at_truth, total = _softmax(chunk, truth, members)
        cross_entropy.addmv_(total.log().sub_(at_truth, alpha=math.log(2)), truth.sum(0))
        overlap.addmm_(_exp2_(at_truth).div_(total), truth.T)
        squares += p.mul_(p).sum(2)
    return overlap, squares, cross_entropy


def gradients_(logits: Tensor, target: Tensor, members: Tensor, of: Sequence[Tensor]) -> None:
    """Overwrite the logits with their gradients.

    With a, b, c the gradients of the three sums and u = p (a t + 2 b p), a subset's logits get
    u − p Σu + c (p − t), the sum being over classes.
    """
    a, b, c = of
    twice_b, c = 2 * b[:, :, None], c[:, None]
    for chunk, truth in _chunks(logits, target, members):
        p, at_truth, total = _softmax(chunk, truth, members)
        # The terms in t touch one class of each pixel, so they are kept apart until the end.
        a_p = (a @ truth).mul_(_exp2_(at_truth)).div_(total)
        u = (p * twice_b).mul_(p)
        u.addcmul_(p, (c - a_p).sub_(u.sum(1))[:, None])
        dense = torch.tensordot(members.T, u, dims=1)
        torch.addcmul(dense, (members.T @ a_p.sub_(c))[:, None], truth, out=chunk)


def _chunks(logits: Tensor, target: Tensor, members: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Views of the logits, each with its one-hot target, which is all zeros where ignored."""
    classes = torch.arange(logits.shape[1], device=target.device)[:, None]
    values = CPU_CHUNK_VALUES if logits.is_cpu else ACCELERATOR_CHUNK_VALUES
    pixels = max(64, values // (len(members) * len(classes)) // 64 * 64)
    for chunk, labels in zip(logits.split(pixels, dim=2), target.split(pixels), strict=True):
        yield chunk, (labels == classes).to(logits.dtype)


def _softmax(chunk: Tensor, truth: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each subset's softmax, zero where ignored; and, as [subset, pixel], the two numbers that
    give the true class's: its logit less the largest, and the softmax's denominator."""
    bits = chunk * math.log2(math.e)
    # With the true class at 0 in every map, it is at 0 in every subset, and needs no look-up.
    bits -= (bits * truth).sum(1, keepdim=True)
    p = torch.tensordot(members, bits, dims=1)
    largest = p.amax(1, keepdim=True)
    total = _exp2_(p.sub_(largest)).sum(1, keepdim=True)
    return p.mul_(truth.sum(0) / total), largest.neg_()[:, 0], total[:, 0]


def _exp2_(bits: Tensor) -> Tensor:
    return bits.clamp_(_SMALLEST_BITS, 0).exp2_()
