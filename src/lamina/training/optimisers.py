"""Optimisers, learning-rate schedules, and the moving average of the weights."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lamina.networks.base import Network, copy_network
from lamina.runtime.hardware import times_transposed
from lamina.training.plan import Recipe

WARM_UP = 0.04  # of the run
HALVING_EPOCHS = 40
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_LEAST_MUON_SIDE = 16


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal (Jordan et al., 2024), scaled to AdamW's size.

    torch's own takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:  # a user's network may not use all of its layers
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_together(weights, group)

    def _step_together(self, weights: Sequence[Tensor], group: Mapping[str, Any]) -> None:
        """Step weights of one shape at once. Each is flattened in its channels-last order."""
        share, rate = 1 - group["momentum"], group["lr"]
        updates = weights[0].new_empty(len(weights), *weights[0].movedim(1, -1).shape)
        for weight, update in zip(weights, updates, strict=True):
            assert weight.grad is not None
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, share)
            torch.lerp(momentum, weight.grad, share, out=update.movedim(-1, 1))
        steps = orthogonal(updates.flatten(2), self.dtype)
        size = 0.2 * math.sqrt(max(steps.shape[1:]))
        for weight, step in zip(weights, steps.reshape(updates.shape), strict=True):
            weight.mul_(1 - rate * group["weight_decay"])
            weight.add_(step.movedim(-1, 1), alpha=-rate * size)


def orthogonal(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """matrices[matrix, row, column] with their singular values near 1, by five Newton–Schulz steps.

    Each step multiplies by a polynomial in the small Gram matrix. In float32 the steps of a wide
    matrix are taken on that alone, and the wide matrix is multiplied only once.
    """
    _, rows, columns = matrices.shape
    if rows > columns:
        return orthogonal(matrices.mT, dtype).mT
    a, b, c = _NEWTON_SCHULZ
    if dtype != torch.float32 or columns < 2 * rows:
        x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.float()
    gram = times_transposed(matrices, matrices)
    square_norms = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    gram, product = gram / square_norms, None
    for step in range(5):  # all of these are polynomials in `gram`, and so symmetric
        factor = times_transposed(gram, gram).mul_(c).add_(gram, alpha=b)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else times_transposed(product, factor)
        gram = times_transposed(times_transposed(factor, gram), factor) if step < 4 else gram
    assert product is not None
    return times_transposed(product * square_norms.rsqrt(), matrices.mT)


def build_optimisers(
    parameters: Sequence[nn.Parameter], recipe: Recipe, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser != "muon":
        kind = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
        return [kind(parameters, rate, weight_decay=decay, fused=True)]

    def is_matrix(weight: Tensor) -> bool:
        return weight.ndim in (2, 4, 5) and min(weight.shape[:2]) >= _LEAST_MUON_SIDE

    optimisers: list[torch.optim.Optimizer] = []
    if rest := [weight for weight in parameters if not is_matrix(weight)]:
        optimisers.append(torch.optim.AdamW(rest, rate, weight_decay=0, fused=True))
    if matrices := list(filter(is_matrix, parameters)):
        # On a CPU, float32's shorter route through `orthogonal` wins even against bfloat16.
        half = dtype == torch.bfloat16 and not matrices[0].is_cpu
        optimisers.append(Muon(matrices, rate, decay, dtype if half else torch.float32))
    return optimisers


def learning_rate(recipe: Recipe, progress: float, epoch: int) -> float:
    """The rate when a share `progress` of the budget is spent."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    if recipe.schedule == "halving":
        return recipe.learning_rate * 0.5 ** (epoch // HALVING_EPOCHS)
    warm = min(1.0, 0.05 + progress / WARM_UP)
    return recipe.learning_rate * warm * (1 + math.cos(math.pi * min(progress, 1.0))) / 2


class EMA:
    """An exponential moving average of a network's weights, over about the last `span` steps.

    Attributes:
        network: A copy of the network that holds the average.
    """

    def __init__(self, network: Network, span: int) -> None:
        self.followed, self.network, self.span = network, copy_network(network), span

    @torch.no_grad()
    def update(self, steps: int) -> None:
        """Move towards the network, which has now made this many `steps`.

        The span starts short, so that the first, untrained weights are soon forgotten.
        """
        share = max(1 / self.span, 4 / (steps + 3))
        torch._foreach_lerp_(_floats(self.network), _floats(self.followed), share)


def _floats(network: nn.Module) -> list[Tensor]:
    """Each tensor once, though layers may share their weights."""
    tensors = dict.fromkeys(network.state_dict(keep_vars=True).values())
    return [tensor for tensor in tensors if tensor.is_floating_point()]
