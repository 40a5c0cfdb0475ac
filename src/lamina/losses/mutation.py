"""MUTATION, from Rahman and Marculescu, "Multi-scale Hierarchical Vision Transformer with Cascaded
Attention Decoding for Medical Image Segmentation", 2023."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.losses.fused import Subsets, Sums, fused_sums
from lamina.networks.base import Interpolation, resize

SubsetRule = Literal["all", "single", "sum"]

EPSILON = 1e-5
_DICE_WEIGHT = 0.7


class MutationLoss(nn.Module):
    """MUTATION: the sum, over subsets of a network's maps, of a loss on their added logits.

    The maps are [batch, class, row, column], or [batch, class, slice, row, column], at any sizes.

    By default a subset costs `dice_weight` × Dice loss + (1 − `dice_weight`) × cross-entropy. A
    class's Dice loss is 1 − (2 Σpt + ε) / (Σp² + Σt² + ε), summed over the whole batch, and the
    classes are averaged. With one map, this is the usual Dice plus cross-entropy. The target holds
    class indices, with no channel axis or with one of length 1 as in MONAI; or it is one-hot.

    Args:
        dice_weight: 1 is Dice loss alone, and 0 is cross-entropy alone.
        ignore: A target value whose pixels count in neither term.
        subsets: "all" is every non-empty subset, "single" each map alone, "sum" all maps added.
        interpolation: How maps are resized to the target. Volumes are resized trilinearly in
            place of "bilinear" and "bicubic".
        loss: Any `loss(logits, target)` in place of the default. It gets the target as you gave
            it, and does its own weighting and ignoring.
        class_weights: One for each class, background included. As in MONAI's `DiceCELoss`, they
            multiply each class's Dice loss, and make cross-entropy a weighted mean.
        include_background: False leaves class 0 out of the Dice loss. Cross-entropy keeps it.

    Example:
        Two maps have three subsets, and with equal logits each has a cross-entropy of ln 4.

        >>> import torch
        >>> maps = [torch.zeros(1, 4, 8, 8), torch.zeros(1, 4, 16, 16)]
        >>> target = torch.zeros(1, 16, 16, dtype=torch.long)
        >>> round(float(lamina.MutationLoss(loss=torch.nn.CrossEntropyLoss())(maps, target)), 3)
        4.159
    """

    class_weights: Tensor | None

    def __init__(
        self,
        dice_weight: float = _DICE_WEIGHT,
        ignore: int | None = None,
        subsets: SubsetRule = "all",
        interpolation: Interpolation = "bilinear",
        *,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        class_weights: Sequence[float] | Tensor | None = None,
        include_background: bool = True,
    ) -> None:
        super().__init__()
        if callable(dice_weight) or not 0 <= dice_weight <= 1:
            raise LaminaError(
                f"dice_weight is {dice_weight}. Give a number from 0 to 1, or a loss as `loss=`."
            )
        for name, value, choices in (
            ("subsets", subsets, get_args(SubsetRule)),
            ("interpolation", interpolation, get_args(Interpolation)),
        ):
            if value not in choices:
                raise LaminaError(f"{name} is {value!r}. Choose one of {', '.join(choices)}.")
        of_the_default = {
            "dice_weight": dice_weight != _DICE_WEIGHT,
            "ignore": ignore is not None,
            "class_weights": class_weights is not None,
            "include_background": not include_background,
        }
        if loss is not None and (given := [name for name, on in of_the_default.items() if on]):
            raise LaminaError(
                f"{given[0]} is a setting of the default loss, and has no effect on `loss=`. "
                "Set it on your own loss."
            )
        weights = None if class_weights is None else torch.as_tensor(class_weights).float()
        if weights is not None and not (
            weights.ndim == 1 and weights.isfinite().all() and weights.min() >= 0 < weights.max()
        ):
            raise LaminaError(
                f"class_weights is {class_weights}. Give one number for each class, none of them "
                "negative and not all zero."
            )
        self.dice_weight, self.ignore, self.include_background = (
            dice_weight,
            ignore,
            include_background,
        )
        self.subsets, self.interpolation, self.loss = subsets, interpolation, loss
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, maps: Sequence[Tensor] | Tensor, target: Tensor) -> Tensor:
        maps = [maps] if isinstance(maps, Tensor) else list(maps)
        _check_shapes(maps, target)
        subsets = _subsets(self.subsets, len(maps))
        with torch.autocast(target.device.type, enabled=False):
            dtype = torch.promote_types(maps[0].dtype, torch.float32)
            maps = [_plain(logits).to(dtype) for logits in maps]
            if self.loss is None:
                return self._dice_and_cross_entropy(maps, _plain(target), subsets)
            size = target.shape[2 - maps[0].ndim :]
            maps = [resize(logits, size, self.interpolation) for logits in maps]
            losses = [self.loss(_added(maps, subset), target) for subset in subsets]
            return sum(losses[1:], losses[0])

    def _dice_and_cross_entropy(
        self, maps: list[Tensor], target: Tensor, subsets: Subsets
    ) -> Tensor:
        classes, weights = maps[0].shape[1], self.class_weights
        target = self._indices(target, classes, has_channels=target.ndim == maps[0].ndim)
        if target.ndim == 4:  # once its maps have the target's size, a volume is one tall slice
            maps = [resize(m, target.shape[1:], self.interpolation).flatten(2, 3) for m in maps]
            target = target.flatten(1, 2)
        sizes = _class_sizes(target, classes).to(maps[0].dtype)
        if weights is None:
            sums = fused_sums(maps, target, subsets, self.interpolation)
            cross_entropy = sums.cross_entropy / sizes.sum().clamp(min=1)
        elif len(weights) == classes:
            weights = weights.to(sizes)
            sums = plain_sums(maps, target, subsets, self.interpolation, weights)
            cross_entropy = sums.cross_entropy / (sizes @ weights).clamp(min=1e-12)
        else:
            raise LaminaError(
                f"class_weights has {len(weights)} numbers, and the maps have {classes} classes. "
                "Give one for each, background included."
            )
        dice = 1 - (2 * sums.overlap + EPSILON) / (sums.squares + sizes + EPSILON)
        dice = dice if weights is None else dice * weights
        dice = dice if self.include_background else dice[:, 1:]
        return (self.dice_weight * dice.mean(1) + (1 - self.dice_weight) * cross_entropy).sum()

    def _indices(self, target: Tensor, classes: int, has_channels: bool) -> Tensor:
        """The target as int64 with no channel axis, and with `classes` at the ignored pixels."""
        if has_channels and target.shape[1] == 1:
            target = target[:, 0]
        elif has_channels:
            _refuse(
                (target.shape[1] != classes)
                | ((target != 0) & (target != 1)).any(1)
                | (target.sum(1) != 1),
                lambda _: (
                    f"The target of shape {list(target.shape)} is not one-hot over {classes} "
                    "classes. For soft or overlapping labels, give your own `loss=`."
                ),
            )
            target = target.byte().argmax(1)
        given, target = target, target.long().contiguous()
        stray = (target < 0) | (target >= classes)
        if given.is_floating_point():
            stray |= given != target
        if self.ignore is not None:
            ignored = target == self.ignore
            stray &= ~ignored
            target = target.masked_fill(ignored, classes)
        _refuse(
            stray,
            lambda where: (
                f"The target holds {given[where][0]:g}, but the maps have classes 0 to "
                f"{classes - 1}. Renumber it, or pass that value as `ignore`."
            ),
        )
        return target


def plain_sums(
    maps: Sequence[Tensor],
    target: Tensor,
    subsets: Subsets,
    interpolation: Interpolation,
    class_weights: Tensor | None = None,
) -> Sums:
    """What `fused_sums` computes, written as the paper has it, and with class weights."""
    classes = maps[0].shape[1]
    resized = [resize(logits, target.shape[1:], interpolation) for logits in maps]
    truth = target[:, None] == torch.arange(classes, device=target.device)[:, None, None]
    weighted = truth if class_weights is None else truth * class_weights[:, None, None]
    labelled = target[:, None] != classes
    rows = []
    for subset in subsets:
        log_p = _added(resized, subset).log_softmax(1)
        p = log_p.exp() * labelled
        rows.append(((p * truth).sum((0, 2, 3)), (p * p).sum((0, 2, 3)), -(log_p * weighted).sum()))
    return Sums(*map(torch.stack, zip(*rows, strict=True)))


def _added(maps: Sequence[Tensor], subset: Sequence[int]) -> Tensor:
    return sum((maps[index] for index in subset[1:]), maps[subset[0]])


def _plain(tensor: Tensor) -> Tensor:
    """MONAI's `MetaTensor` without its metadata, which it would copy in every operation."""
    return tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor


def _check_shapes(maps: Sequence[Tensor], target: Tensor) -> None:
    if not maps or any(
        logits.ndim not in (4, 5)
        or logits.ndim != maps[0].ndim
        or logits.shape[:2] != (len(target), maps[0].shape[1])
        for logits in maps
    ):
        raise LaminaError(
            f"The maps have shapes {[list(logits.shape) for logits in maps]}. Give at least one, "
            f"each as [{len(target)}, class, row, column] or [{len(target)}, class, slice, row, "
            "column], with the same classes."
        )
    if maps[0].ndim - target.ndim not in (0, 1):
        axes = "slice, " * (maps[0].ndim == 5) + "row, column"
        raise LaminaError(
            f"The target has shape {list(target.shape)}. For these maps, give it as "
            f"[batch, {axes}] or [batch, 1, {axes}]."
        )


def _refuse(wrong: Tensor, message: Callable[[Tensor], str]) -> None:
    """Raise if any pixel of the target is `wrong`."""
    if not (wrong.is_cpu or wrong.is_mps):
        # Reading the answer would wait for the device, and break a CUDA graph.
        torch._assert_async(~wrong.any(), "The target holds a value that is not a class.")
    elif wrong.any():
        raise LaminaError(message(wrong))


def _subsets(rule: SubsetRule, maps: int) -> Subsets:
    codes = {"all": range(1, 2**maps), "single": [2**i for i in range(maps)], "sum": [2**maps - 1]}
    return tuple(tuple(i for i in range(maps) if code >> i & 1) for code in codes[rule])


def _class_sizes(target: Tensor, classes: int) -> Tensor:
    if target.is_cpu:
        return torch.bincount(target.flatten(), minlength=classes + 1)[:classes]
    # On a GPU, bincount waits for the device to learn the largest value.
    return (target.flatten() == torch.arange(classes, device=target.device)[:, None]).sum(1)
