"""Batches in which a box of one scan is pasted into another, with its labels.

Pasting between drawn and guessed masks (Bai et al., CVPR 2023) keeps a network from learning each
kind of scan on its own terms, and so from merely repeating its own guesses.
"""

import numpy as np
from torch import Tensor

from lamina.training.data.sampling import Sampler

_SIDES = 0.3, 0.7  # of the patch


class PastingSampler:
    """Mixes the crops of two samplers. A `share` of the crops begin as those of `other`."""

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
                sides = patch * random.uniform(*_SIDES, 2)
                corner = (crop - patch) / 2 + (patch - sides) * random.random(2)
                taken[*map(slice, corner.astype(int), (corner + sides).astype(int))] = True
            taken ^= random.random() < self.share
            np.copyto(images[n].numpy(), other_images[n].numpy(), where=taken)
            np.copyto(classes[n].numpy(), other_classes[n].numpy(), where=taken)
        return images, classes
