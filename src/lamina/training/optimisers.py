"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lamina.training.recipe import Recipe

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
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(
                        weight.grad, memory_format=torch.contiguous_format
                    )
                momentum = state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                update = momentum.lerp(weight.grad, 1 - group["momentum"]).flatten(1)
                size = 0.2 * math.sqrt(max(update.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(
                    orthogonal(update, self.dtype).reshape(weight.shape), alpha=-group["lr"] * size
                )


def orthogonal(matrix: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`matrix` with its singular values brought near 1, by five Newton–Schulz steps.

    Each step multiplies by a polynomial in the small Gram matrix. In float32 the steps of a wide
    matrix are taken on that alone, and the wide matrix is multiplied only once.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T, dtype).T
    a, b, c = _NEWTON_SCHULZ
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    if dtype != torch.float32 or x.shape[1] < 2 * x.shape[0]:
        for _ in range(5):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.float()
    gram, product = x @ x.T, None
    for step in range(5):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if step < 4 else gram
    assert product is not None
    return product @ x


def build_optimisers(
    parameters: Sequence[nn.Parameter], recipe: Recipe, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser != "muon":
        kind = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
        return [kind(parameters, rate, weight_decay=decay, fused=True)]

    def is_matrix(weight: Tensor) -> bool:
        return weight.ndim in (2, 4, 5) and min(weight.shape[:2]) >= _LEAST_MUON_SIDE

    rest = [weight for weight in parameters if not is_matrix(weight)]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(rest, rate, weight_decay=0, fused=True)
    ]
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
