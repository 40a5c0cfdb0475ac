"""The Triton engine of `fused`. No subset's logits or softmax ever leave the registers."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

# Values in a block of maps × classes × pixels: 64 for each of a program's 128 threads.
_TILE_VALUES = 8192
# Blocks that a forward program adds up before it pays for one sum across its threads.
_BLOCKS = 16


def sums(logits: Tensor, target: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    maps, classes, pixels = logits.shape
    sizes = block_sizes(maps, classes, len(members))
    spans = triton.cdiv(pixels, sizes["BLOCK"] * _BLOCKS)
    # Each program writes its own row, so the result does not depend on the order they ran in.
    parts = logits.new_empty(spans, len(members), 2 * classes + 1)
    with torch.cuda.device_of(logits):
        forward[(spans * len(members),)](logits, target, members, parts, pixels, _BLOCKS, **sizes)
    total = parts.sum(0)
    return total[:, :classes], total[:, classes:-1], total[:, -1]


def gradients_(logits: Tensor, target: Tensor, members: Tensor, of: Sequence[Tensor]) -> None:
    maps, classes, pixels = logits.shape
    sizes = block_sizes(maps, classes, len(members))
    a, b, c = (gradient.contiguous() for gradient in of)
    with torch.cuda.device_of(logits):
        backward[(triton.cdiv(pixels, sizes["BLOCK"]),)](
            logits, target, members, a, b, c, pixels, **sizes
        )


def block_sizes(maps: int, classes: int, subsets: int) -> dict[str, int]:
    map_block, class_block = triton.next_power_of_2(maps), triton.next_power_of_2(classes)
    return {
        "MAPS": maps,
        "CLASSES": classes,
        "SUBSETS": subsets,
        "MAP_BLOCK": map_block,
        "CLASS_BLOCK": class_block,
        "BLOCK": min(128, max(1, _TILE_VALUES // (max(4, map_block) * class_block))),
    }


# Not knowing that `pixels` is a multiple of 16, Triton gives each thread one pixel with all its
# classes, so that a softmax needs no exchange between threads.
@triton.jit(do_not_specialize=["pixels"])
def forward(
    logits: tl.tensor,
    target: tl.tensor,
    members: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    BLOCKS: tl.constexpr,
    MAPS: tl.constexpr,
    CLASSES: tl.constexpr,
    SUBSETS: tl.constexpr,
    MAP_BLOCK: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One subset over one span of pixels. Neighbouring programs share the span, and the cache."""
    program = tl.program_id(0).to(tl.int64)
    span, subset = program // SUBSETS, program % SUBSETS
    classes = tl.arange(0, CLASS_BLOCK)
    label = classes[:, None]
    overlap = tl.zeros((CLASS_BLOCK, BLOCK), tl.float32)
    squares = tl.zeros((CLASS_BLOCK, BLOCK), tl.float32)
    cross_entropy = tl.zeros((BLOCK,), tl.float32)
    for block in range(BLOCKS):
        pixel = (span * BLOCKS + block) * BLOCK + tl.arange(0, BLOCK)[None, :]
        truth = tl.load(target + pixel, pixel < pixels, other=CLASSES).to(tl.int32)
        labelled = (truth < CLASSES) & (label < CLASSES)
        z = tl.zeros((CLASS_BLOCK, BLOCK), tl.float32)
        for index in tl.static_range(MAPS):
            if tl.load(members + subset * MAPS + index) != 0:
                row = (index * CLASSES + label).to(tl.int64)
                z += tl.load(logits + row * pixels + pixel, labelled, other=0.0)
        z = tl.where(label < CLASSES, z, -float("inf"))
        z -= tl.max(z, 0)[None, :]
        e = tl.exp(z)
        total = tl.sum(e, 0)[None, :]
        p = tl.where(labelled, e * (1 / total), 0.0)
        t = labelled & (label == truth)
        overlap += tl.where(t, p, 0.0)
        squares += p * p
        cross_entropy += tl.sum(tl.where(t, tl.log(total) - z, 0.0), 0)
    out = parts + program * (2 * CLASSES + 1)
    tl.store(out + classes, tl.sum(overlap, 1), classes < CLASSES)
    tl.store(out + CLASSES + classes, tl.sum(squares, 1), classes < CLASSES)
    tl.store(out + 2 * CLASSES, tl.sum(cross_entropy, 0))


@triton.jit(do_not_specialize=["pixels"])
def backward(
    logits: tl.tensor,
    target: tl.tensor,
    members: tl.tensor,
    of_overlap: tl.tensor,
    of_squares: tl.tensor,
    of_cross_entropy: tl.tensor,
    pixels: tl.tensor,
    MAPS: tl.constexpr,
    CLASSES: tl.constexpr,
    SUBSETS: tl.constexpr,
    MAP_BLOCK: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Every subset over one block of pixels. `chunked.gradients_` has the formula."""
    index = tl.arange(0, MAP_BLOCK)[:, None, None]
    label = tl.arange(0, CLASS_BLOCK)[None, :, None]
    pixel = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, None, :]
    inside = (index < MAPS) & (label < CLASSES) & (pixel < pixels)
    places = logits + (index * CLASSES + label).to(tl.int64) * pixels + pixel
    tile = tl.load(places, inside, other=0.0)
    truth = tl.load(target + pixel, pixel < pixels, other=CLASSES).to(tl.int32)
    t = tl.where(label == truth, 1.0, 0.0)
    gradient = tl.zeros((MAP_BLOCK, CLASS_BLOCK, BLOCK), tl.float32)
    for subset in range(SUBSETS):
        held = tl.load(members + subset * MAPS + index, index < MAPS, other=0.0)
        a = tl.load(of_overlap + subset * CLASSES + label, label < CLASSES, other=0.0)
        b = tl.load(of_squares + subset * CLASSES + label, label < CLASSES, other=0.0)
        c = tl.load(of_cross_entropy + subset)
        z = tl.where(label < CLASSES, tl.sum(held * tile, 0, keep_dims=True), -float("inf"))
        e = tl.exp(z - tl.max(z, 1, keep_dims=True))
        p = e * (1 / tl.sum(e, 1, keep_dims=True))
        u = p * (a * t + 2 * b * p)
        gradient += held * (u - p * tl.sum(u, 1, keep_dims=True) + c * (p - t))
    tl.store(places, tl.where(truth < CLASSES, gradient, 0.0), inside)
