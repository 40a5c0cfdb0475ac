"""Compilation and CUDA graphs for the training step, each only where it can work."""

import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from lamina.core.errors import warn
from lamina.runtime.graphs import own_stream
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Plan

# Compiling takes minutes and saves a fraction of each step.
_REPAID_MINUTES = 30
_REPAID_STEPS = 20_000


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
    """Owns the weights but not the call, so that validation still finds the plain network."""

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
