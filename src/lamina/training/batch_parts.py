"""Into how many parts a batch must be split, so that a training step fits in memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lamina.core.errors import LaminaError, warn
from lamina.runtime import memory
from lamina.runtime.hardware import Hardware

Loss = Callable[[int], Tensor]  # the loss of an example batch of this many samples

_PEAK_OVER_SAVED = 1.4  # the backward pass's own maps, and gaps between allocations
_WEIGHT_COPIES = 5  # weights, gradients and two moments, or those of a checkpoint being written


def count_parts(loss: Loss, weights: Sequence[Tensor], batch: int, hardware: Hardware) -> int:
    """The fewest equal parts that fit. A GPU is tried; a CPU that is tried gets killed."""
    choices = [parts for parts in range(1, batch + 1) if batch % parts == 0]
    advice = "Set a smaller patch in --config, or choose a smaller network."
    if hardware.device.type != "cpu":
        for parts in choices:
            if _fits(loss, weights, batch // parts):
                return parts
        raise LaminaError(f"One patch does not fit in the memory of {hardware}. {advice}")

    samples = min(batch, 2)  # batch norm may need two
    each = _PEAK_OVER_SAVED * memory.saved_bytes(lambda: loss(samples), weights) / samples
    fixed, spare = _WEIGHT_COPIES * sum(weight.nbytes for weight in weights), memory.spare_bytes()
    for parts in choices:
        if fixed + each * batch / parts <= spare:
            return parts
    warn(
        f"A step on one patch needs about {(fixed + each) / 1e9:.1f} GB, and this machine can "
        f"spare {max(0, spare) / 1e9:.1f} GB, so the system may end the run. {advice}"
    )
    return batch


def _fits(loss: Loss, weights: Sequence[Tensor], samples: int) -> bool:
    try:
        # Stands in for the optimiser's moments, which the first real step will add.
        moments = [torch.empty_like(weight) for weight in (*weights, *weights)]
        loss(samples).backward()
        del moments
    except RuntimeError as error:
        if not memory.is_out_of_memory(error):
            raise
        return False
    finally:
        for weight in weights:
            weight.grad = None
    return True
