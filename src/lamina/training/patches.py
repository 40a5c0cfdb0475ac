"""Lamina's planned and augmented patches as a torch `Dataset`, for a training loop of your own."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lamina.datasets.joining import Data
from lamina.networks import NetworkChoice
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training.augmentation import augment
from lamina.training.cache import Cache
from lamina.training.partial_labels import possible_classes
from lamina.training.plan import Config
from lamina.training.planning.planner import make_plan
from lamina.training.run import make_request, open_split
from lamina.training.sampling import Sampler


class Patches(Dataset[tuple[Tensor, Tensor]]):
    """The patches that `train` would learn from: resampled, normalised, sampled and augmented.

    An item is an image [channel, row, column] in float32 and its target [row, column] of class
    indices. For a volume network, both have a slice axis before the rows. Every access draws a new
    patch by torch's random numbers, so `torch.manual_seed` repeats them, and there is no need to
    shuffle. The scans are prepared once, into a temporary folder.

    Args:
        data: A data set, or several, as for `train`.
        network: The network to plan for, as for `train`. "unet" gives slices and "unet-3d" volumes.
        length: The patches in an epoch; by default as many as cover the training slices once.
        recipe: As for `train`.
        minutes: The budget to plan for. A longer one gets larger patches and more augmentation.
        config: Settings that replace the recipe's, such as `{"patch": [96, 96]}`.
        fold: Which fifth of the patients is held out for validation.

    Attributes:
        classes: How many there are, with background. Class n is the label `plan.info.values[n]`.
        channels: How many an image has.
        ignore: The target's value where nothing was drawn, for the loss to leave out; or None if
            every mask is complete.
        plan: All settings.

    Example:
        >>> patches = lamina.Patches("data", config={"patch": [32, 32]})
        >>> image, target = patches[0]
        >>> tuple(image.shape), tuple(target.shape), patches.classes
        ((1, 32, 32), (32, 32), 4)
    """

    def __init__(
        self,
        data: Data,
        network: NetworkChoice = "unet",
        *,
        length: int | None = None,
        recipe: str = "default",
        minutes: float | None = None,
        config: Config = None,
        fold: int | None = None,
    ) -> None:
        asked = {"recipe": recipe, "minutes": minutes, "fold": fold, "pretrained": False}
        request, own = make_request(network, config, **asked)
        dataset = open_split(data, request)
        self.plan = plan = make_plan(dataset, request, Hardware.choose("cpu"), None, own)
        dataset, info = replace(dataset, description=plan.info.description), plan.info
        self._cache = Cache(Path(tempfile.mkdtemp(prefix="lamina-patches-")), info)
        weakref.finalize(self, shutil.rmtree, self._cache.folder, ignore_errors=True)
        cases = [case for case in dataset.cases if case.name in plan.cases]
        for case in cases:
            self._cache.add(dataset, case)
        training = self._cache.volumes([case for case in cases if case.split == "train"])
        self._valid = self._cache.volumes([case for case in cases if case.split == "valid"])
        self._sampler = Sampler(self._cache, training, plan, Processes())
        self._length = length or max(1, plan.slices // plan.recipe.patch_slices)
        self.classes, self.channels = len(info.values), info.preprocessing.channels
        is_partial = info.description.ignore is not None or any(case.undrawn for case in cases)
        self.ignore = info.unlabelled if is_partial else None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"There are {len(self)} patches in an epoch.")
        crops = self._sampler.crops(int(torch.randint(2**31, ())), 1)
        images, classes = augment(*crops, self.plan)
        span, sets = self.plan.info.unlabelled + 1, ((), *self.plan.undrawn)
        return images[0], self._target(classes[0] % span, sets[int(classes.max()) // span])

    def validation(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each validation scan, whole and not augmented, as one batch of images and targets.

        That is a batch of its slices or, for a volume network, a batch of one volume.
        """
        for volume in self._valid:
            images = torch.from_numpy(self._cache.images(volume, slice(None))).float()
            classes = torch.from_numpy(self._cache.classes(volume, slice(None))).long()
            target = self._target(classes, volume.undrawn)
            is_volume = self.plan.recipe.patch_slices > 1
            yield (images.transpose(0, 1)[None], target[None]) if is_volume else (images, target)

    def __repr__(self) -> str:
        shape = " × ".join(map(str, self.plan.patch_shape))
        return (
            f"<Patches: {len(self)} of {shape}, {self.channels} channel(s), {self.classes} classes>"
        )

    def _target(self, classes: Tensor, undrawn: tuple[int, ...]) -> Tensor:
        """Classes for any loss. What may hide an `undrawn` structure cannot count as background."""
        info = self.plan.info
        if self.ignore is None:  # only what lies beyond the scan is unlabelled
            return classes.masked_fill(classes == info.unlabelled, info.background[0])
        return classes.masked_fill(possible_classes(info, undrawn).sum(1)[classes] > 1, self.ignore)
