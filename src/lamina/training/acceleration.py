"""Fitting the training step to the device: micro-batches, compilation and CUDA graphs."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from lamina.core.errors import LaminaError, warn
from lamina.runtime.hardware import Hardware, own_stream, saved_bytes
from lamina.runtime.machine import is_out_of_memory, spare_bytes
from lamina.training.plan import Plan

Loss = Callable[[int], Tensor]  # the loss of an example batch of this many samples

_PEAK_OVER_SAVED = 1.4  # the backward pass's own maps, and gaps between allocations
_WEIGHT_COPIES = 5  # weights, gradients and two moments, or those of a checkpoint being written
# Compiling takes minutes and saves a fraction of each step.
_REPAID_MINUTES = 30
_REPAID_STEPS = 20_000


def count_parts(loss: Loss, weights: Sequence[Tensor], batch: int, hardware: Hardware) -> int:
    """Into how few equal parts a batch must be split, for a step to fit in memory.

    A GPU is simply tried. On a CPU the need is estimated, since the system would kill a process
    that took too much.
    """
    choices = [parts for parts in range(1, batch + 1) if batch % parts == 0]
    advice = "Set a smaller patch in `config=`, or choose a smaller network."
    if hardware.device.type != "cpu":
        for parts in choices:
            if _fits(loss, weights, batch // parts):
                return parts
        raise LaminaError(f"One patch does not fit in the memory of {hardware}. {advice}")

    samples = min(batch, 2)  # batch norm may need two
    each = _PEAK_OVER_SAVED * saved_bytes(lambda: loss(samples), weights) / samples
    fixed, spare = _WEIGHT_COPIES * sum(weight.nbytes for weight in weights), spare_bytes()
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
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        for weight in weights:
            weight.grad = None
    return True


def should_compile(plan: Plan, hardware: Hardware) -> bool:
    if plan.recipe.compile is not None:
        return plan.recipe.compile
    steps = (plan.epochs or 0) * plan.epoch_steps
    long = (plan.minutes or 0) >= _REPAID_MINUTES or steps >= _REPAID_STEPS
    compiler = shutil.which(os.environ.get("CC", "cc"))
    return long and hardware.is_cuda and bool(compiler and find_spec("triton"))


def accelerated(
    objective: nn.Module,
    example: tuple[Tensor, Tensor],
    hardware: Hardware,
    compiled: bool,
    graphs: bool,
) -> nn.Module:
    """`objective`, or a faster module that shares its weights. Trying it moves its batch norms."""
    if not compiled and not (graphs and hardware.is_cuda):
        return objective
    try:
        if compiled:
            mode = "reduce-overhead" if graphs and hardware.is_cuda else None
            call = torch.compile(objective.forward, mode=mode, dynamic=False)
            # The compiler would otherwise trace the backward pass under the forward's autocast.
            faster = _Calls(objective, call, _backward_without_autocast)
        else:
            # Captured with autocast inside the call, so that the backward pass stays outside.
            faster = _Calls(objective, objective.forward, hardware.autocast)
            with own_stream():
                torch.cuda.make_graphed_callables(faster, example)
        with hardware.autocast():
            loss = faster(*example)
        loss.backward()
    except RuntimeError as error:
        what = "be compiled" if compiled else "run as a CUDA graph"
        warn(f"The step cannot {what} here, so it runs plainly ({str(error).splitlines()[0]}).")
        return objective
    finally:
        objective.zero_grad()
    return faster


def _backward_without_autocast() -> AbstractContextManager[object]:
    from torch._functorch import config

    return config.patch(backward_pass_autocast="off")


class _Calls(nn.Module):
    """A module that runs `call` on the weights of `owner`, which stays as it is for validation."""

    def __init__(
        self,
        owner: nn.Module,
        call: Callable[[Tensor, Tensor], Tensor],
        context: Callable[[], AbstractContextManager[object]],
    ) -> None:
        super().__init__()
        self.owner, self.call, self.context = owner, call, context

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        with self.context():
            return self.call(images, classes)
