"""Which pieces of which slices make a batch. A step's batch depends on the seed and step alone."""

from collections.abc import Sequence
from math import ceil, cos, radians, sin

import numpy as np
import torch
from torch import Tensor

from lamina.runtime.processes import Processes
from lamina.training.cache import Cache, Volume
from lamina.training.partial_labels import class_offset
from lamina.training.plan import Plan

_PASTED_SIDES = 0.3, 0.7  # of the patch
_JITTER = 0.25  # of a patch, around the chosen foreground pixel
_GRAIN = 0.05  # the most noise in a blank patch, in normalised intensity


class Sampler:
    """Draws each step's crops from cached volumes, mostly near the foreground.

    A crop is larger than the patch, to leave room for rotation and zoom.
    """

    def __init__(
        self, cache: Cache, volumes: Sequence[Volume], plan: Plan, processes: Processes
    ) -> None:
        self.cache, self.volumes, self.plan, self.processes = cache, volumes, plan, processes
        self.starts = np.cumsum([0, *(volume.slices for volume in volumes)])
        foreground = plan.info.foreground
        holding = {index: self._slices_near([index]) for index in foreground}
        self.holding = {index: slices for index, slices in holding.items() if len(slices)}
        self.occupied = self._slices_near(foreground)
        self.batch = plan.batch_for(processes.size)
        self.crop = (_crop_slices(plan), *_crop_size(plan))
        self.drawn = np.concatenate(
            [
                start + np.array(range(v.slices) if v.drawn is None else v.drawn, int)
                for start, v in zip(self.starts, volumes, strict=False)
            ]
        )
        self.shuffled = (-1, np.empty(0, int))

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """Images [batch, channel, row, column] and their classes [batch, row, column].

        For a volume network, both have a slice axis before the rows.
        """
        return self.crops(
            (step * self.processes.size + self.processes.rank) * self.batch, self.batch
        )

    def crops(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        """The `count` samples from number `first` on, in the endless series that the seed fixes."""
        info = self.plan.info
        images = np.zeros((count, info.preprocessing.channels, *self.crop), np.float16)
        classes = np.full((count, *self.crop), info.unlabelled, np.int32)
        for n in range(count):
            self._fill(first + n, images[n], classes[n])
        if self.plan.recipe.patch_slices == 1:
            images, classes = images[:, :, 0], classes[:, 0]
        return torch.from_numpy(images), torch.from_numpy(classes)

    def _slices_near(self, wanted: Sequence[int]) -> np.ndarray:
        """Pairs of a slice to sample, and the nearest slice with a wanted class to centre it on.

        The slices just past a structure's ends look most like it. A network that seldom sees them
        draws the structure there too. A lone labelled slice shows no ends: its neighbours are more
        likely undrawn than empty.
        """
        reach, pairs = self.plan.recipe.margin_slices, []
        for start, volume in zip(self.starts, self.volumes, strict=False):
            held = {number for index in wanted for number in volume.holding[index]}
            steps = sorted(range(-reach, reach + 1), key=abs, reverse=True)
            runs = {number for number in held if held & {number - 1, number + 1}}
            nearest = {n + step: n for step in steps for n in (runs if step else held)}
            drawn = range(volume.slices) if volume.drawn is None else volume.drawn
            pairs += [(start + n, start + nearest[n]) for n in drawn if n in nearest]
        return np.array(pairs, int)

    def _fill(self, sample: int, image: np.ndarray, classes: np.ndarray) -> None:
        recipe, patch = self.plan.recipe, np.array(self.plan.patch)
        random = np.random.default_rng([self.plan.request.seed, 1, sample])
        wanted: list[int] = []
        if self.holding and random.random() < recipe.foreground:
            balanced = random.random() < recipe.balance
            wanted = [random.choice(list(self.holding))] if balanced else list(self.holding)
            number, guide = random.choice(self.holding[wanted[0]] if balanced else self.occupied)
        else:
            number = guide = self._in_turn(sample)
        place = int(np.searchsorted(self.starts, number, side="right")) - 1
        volume, index = self.volumes[place], int(number - self.starts[place])
        size = np.array(volume.size)
        if wanted:
            guide -= self.starts[place]
            aim = self.cache.classes(volume, slice(guide, guide + 1))
            pixel = random.choice(np.flatnonzero(np.isin(aim, wanted, kind="table")))
            centre = np.unravel_index(pixel, volume.size) + patch * random.uniform(
                -_JITTER, _JITTER, 2
            )
        else:
            centre = size * random.random(2)
        # A patch may overhang a little, so that the edges of the slice are learned as well.
        margin = np.minimum(patch * (0.4 if recipe.patch else 0.5), size / 2)
        within = (centre.clip(margin, size - margin) - np.array(self.crop[1:]) / 2).round()
        corner = np.array([self._first_slice(index, volume.slices, random), *within], int)
        low, high = corner.clip(0), np.minimum(corner + self.crop, [volume.slices, *size])
        source, target = (
            tuple(map(slice, low, high)),
            tuple(map(slice, low - corner, high - corner)),
        )
        image[:, *target] = self.cache.images(volume, source[0], source[1:]).swapaxes(0, 1)
        classes[target] = self.cache.classes(volume, source[0], source[1:])
        if random.random() < recipe.blank:
            self._blank(image, classes, random)
        if volume.undrawn in self.plan.undrawn:
            classes += class_offset(self.plan, volume.undrawn)
        elif volume.undrawn:  # a mask that has changed since the plan was made
            classes[np.isin(classes, self.plan.info.background)] = self.plan.info.unlabelled

    def _first_slice(self, index: int, slices: int, random: np.random.Generator) -> int:
        """Where a crop begins that shows slice `index`."""
        patch = self.plan.recipe.patch_slices
        if patch == 1:
            return index
        margin = min(0.4 * patch, slices / 2)
        centre = index + 0.5 + patch * random.uniform(-_JITTER, _JITTER)
        return round(np.clip(centre, margin, slices - margin) - self.crop[0] / 2)

    def _blank(self, image: np.ndarray, classes: np.ndarray, random: np.random.Generator) -> None:
        """Fill a crop with its darkest background, as the air around a body would.

        Patches are seldom that empty, and a network that has seen none may find organs in the air.
        """
        outside = np.isin(classes, self.plan.info.background)
        if outside.any():
            pixels = image[:, outside]
            darkest = pixels.sum(0, dtype=np.float32).argmin()
            grain = random.uniform(-_GRAIN, _GRAIN)  # half of the crops have none
            image[:] = random.normal(
                pixels[:, darkest, None, None, None], max(0, grain), image.shape
            )
            classes[:] = classes[outside][darkest]

    def _in_turn(self, sample: int) -> int:
        """The slice for `sample`: each drawn slice once an epoch, shuffled anew for each epoch."""
        epoch, place = divmod(sample, len(self.drawn))
        if self.shuffled[0] != epoch:
            random = np.random.default_rng([self.plan.request.seed, 0, epoch])
            self.shuffled = epoch, random.permutation(self.drawn)
        return self.shuffled[1][place]


class PastingSampler:
    """Copy-paste augmentation: a box of one sampler's crop goes into the other's, with its labels.

    Pasting between drawn masks and pseudo-labels (Bai et al., CVPR 2023) keeps a network from
    telling the two kinds of scan apart, and so from merely repeating its own predictions. A `share`
    of the crops begin as those of `other`.
    """

    def __init__(self, own: Sampler, other: Sampler, share: float) -> None:
        self.own, self.other, self.share = own, other, share

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        plan, rank = self.own.plan, self.own.processes.rank
        random = np.random.default_rng([plan.request.seed, 2, rank, step])
        images, classes = self.own(step)
        other_images, other_classes = (each.roll(1, 0) for each in self.other(step))
        patch, crop = np.array(plan.patch), np.array(classes.shape[-2:])
        for n in range(len(images)):
            taken = np.zeros(crop, bool)
            if random.random() < plan.recipe.paste:
                sides = patch * random.uniform(*_PASTED_SIDES, 2)
                corner = (crop - patch) / 2 + (patch - sides) * random.random(2)
                taken[*map(slice, corner.astype(int), (corner + sides).astype(int))] = True
            taken ^= random.random() < self.share
            np.copyto(images[n].numpy(), other_images[n].numpy(), where=taken)
            np.copyto(classes[n].numpy(), other_classes[n].numpy(), where=taken)
        return images, classes


def _crop_slices(plan: Plan) -> int:
    changes, slices = plan.recipe.augmentation, plan.recipe.patch_slices
    if slices == 1 or not changes.tilt_degrees:
        return slices
    reach = changes.zoom * (slices + max(plan.patch) * sin(radians(changes.tilt_degrees)))
    return slices + 2 * ceil((reach - slices) / 2)


def _crop_size(plan: Plan) -> tuple[int, int]:
    if plan.recipe.patch is None:
        return plan.patch
    changes = plan.recipe.augmentation
    angle = radians(min(changes.rotation_degrees, 45) if changes.rotation else 0)
    rows, columns = plan.patch
    if changes.turn_and_flip or changes.rotation_degrees > 45:
        rows = columns = max(rows, columns)

    def margin(side: int, along: int, other: int) -> int:
        zoom = changes.zoom * changes.stretch**0.5
        reach = zoom * (along * cos(angle) + other * sin(angle)) + 4 * changes.elastic_px
        return 2 * ceil(max(0, reach - side) / 2)

    height, width = plan.patch
    return height + margin(height, rows, columns), width + margin(width, columns, rows)
