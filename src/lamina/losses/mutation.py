"""MUTATION, from Rahman and Marculescu, "Multi-scale Hierarchical Vision Transformer with Cascaded
Attention Decoding for Medical Image Segmentation", 2023."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.losses.fused import fused_sums
from lamina.losses.sums import Subsets
from lamina.networks.base import Interpolation

SubsetRule = Literal["all", "single", "sum"]

EPSILON = 1e-5
LEAST_LEARNED_WEIGHT = 0.5


class MutationLoss(nn.Module):
    """The sum, over subsets of the maps, of Dice loss and cross-entropy on their added logits.

    A subset costs `dice_weight` × Dice loss + (1 − `dice_weight`) × cross-entropy. A class's Dice
    loss is 1 − (2 Σpt + ε) / (Σp² + Σt² + ε), summed over the whole batch, and the classes,
    background included, are averaged. With one map, this is the usual Dice plus cross-entropy.

    Args:
        dice_weight: 1 is Dice loss alone, and 0 is cross-entropy alone.
        ignore: a target value whose pixels count in neither term.
        subsets: "all" is every non-empty subset, "single" each map alone, "sum" all maps added.
        interpolation: how maps are resized to the target.
        learned_weights: the number of maps, to learn a weight for each subset. The weights
            average 1 and stay above 0.5, since the loss would otherwise fall by muting subsets.
            Give this module's parameters to the optimiser.

    Example:
        Two maps have three subsets, and with equal logits each has a cross-entropy of ln 4.

        >>> import torch
        >>> maps = [torch.zeros(1, 4, 8, 8), torch.zeros(1, 4, 16, 16)]
        >>> target = torch.zeros(1, 16, 16, dtype=torch.long)
        >>> round(float(lamina.MutationLoss(dice_weight=0)(maps, target)), 3)
        4.159
    """

    def __init__(
        self,
        dice_weight: float = 0.7,
        ignore: int | None = None,
        subsets: SubsetRule = "all",
        interpolation: Interpolation = "bilinear",
        learned_weights: int | None = None,
    ) -> None:
        super().__init__()
        if not 0 <= dice_weight <= 1:
            raise LaminaError(f"dice_weight is {dice_weight}. Give a number from 0 to 1.")
        for name, value, choices in (
            ("subsets", subsets, get_args(SubsetRule)),
            ("interpolation", interpolation, get_args(Interpolation)),
        ):
            if value not in choices:
                raise LaminaError(f"{name} is {value!r}. Choose one of {', '.join(choices)}.")
        self.dice_weight = dice_weight
        self.ignore = ignore
        self.subsets = subsets
        self.interpolation = interpolation
        self.learned_weights = learned_weights
        self.preferences = (
            nn.Parameter(torch.zeros(len(_subsets(subsets, learned_weights))))
            if learned_weights
            else None
        )

    def forward(self, maps: Sequence[Tensor] | Tensor, target: Tensor) -> Tensor:
        """`maps` are [batch, class, row, column] at any sizes; `target` is [batch, row, column]."""
        maps = [maps] if isinstance(maps, Tensor) else maps
        self._check(maps, target)
        classes = maps[0].shape[1]
        target = self._indices(target, classes)
        with torch.autocast(target.device.type, enabled=False):
            dtype = torch.promote_types(maps[0].dtype, torch.float32)
            maps = [logits.to(dtype) for logits in maps]
            sums = fused_sums(maps, target, _subsets(self.subsets, len(maps)), self.interpolation)
            sizes = _class_sizes(target, classes).to(dtype)
            dice = 1 - (2 * sums.overlap + EPSILON) / (sums.squares + sizes + EPSILON)
            cross_entropy = sums.cross_entropy / sizes.sum().clamp(min=1)
            losses = self.dice_weight * dice.mean(1) + (1 - self.dice_weight) * cross_entropy
            return (losses * self.subset_weights()).sum()

    def subset_weights(self) -> Tensor | float:
        """Each subset's weight, in the order {0}, {1}, {0, 1}, {2}, …; 1 unless learned."""
        if self.preferences is None:
            return 1.0
        shares = self.preferences.softmax(0) * len(self.preferences)
        return LEAST_LEARNED_WEIGHT + (1 - LEAST_LEARNED_WEIGHT) * shares

    def _check(self, maps: Sequence[Tensor], target: Tensor) -> None:
        if target.ndim != 3 or target.is_floating_point():
            raise LaminaError(
                f"The target is {target.dtype} of shape {list(target.shape)}. "
                "Give whole class indices, as [batch, row, column]."
            )
        if not maps or any(
            logits.ndim != 4 or logits.shape[:2] != (len(target), maps[0].shape[1])
            for logits in maps
        ):
            raise LaminaError(
                f"The maps have shapes {[list(logits.shape) for logits in maps]}. Give at least "
                f"one, each as [{len(target)}, class, row, column] with the same classes."
            )
        if self.learned_weights and len(maps) != self.learned_weights:
            raise LaminaError(
                f"learned_weights is {self.learned_weights}, but the network gives {len(maps)} "
                f"maps. Set it to {len(maps)}."
            )

    def _indices(self, target: Tensor, classes: int) -> Tensor:
        """The target as int64, with `classes` at the ignored pixels."""
        target = target.long().contiguous()
        stray = (target < 0) | (target >= classes)
        if self.ignore is not None:
            ignored = target == self.ignore
            stray &= ~ignored
            target = target.masked_fill(ignored, classes)
        if not (target.is_cpu or target.is_mps):
            # Reading the answer would wait for the device, and break a CUDA graph.
            torch._assert_async(~stray.any(), "The target holds a value that is not a class.")
        elif stray.any():
            raise LaminaError(
                f"The target holds {int(target[stray][0])}, but the maps have classes 0 to "
                f"{classes - 1}. Renumber it, or pass that value as `ignore`."
            )
        return target


def _subsets(rule: SubsetRule, maps: int) -> Subsets:
    codes = {"all": range(1, 2**maps), "single": [2**i for i in range(maps)], "sum": [2**maps - 1]}
    return tuple(tuple(i for i in range(maps) if code >> i & 1) for code in codes[rule])


def _class_sizes(target: Tensor, classes: int) -> Tensor:
    if target.is_cpu:
        return torch.bincount(target.flatten(), minlength=classes + 1)[:classes]
    # On a GPU, bincount waits for the device to learn the largest value.
    return (target.flatten() == torch.arange(classes, device=target.device)[:, None]).sum(1)
