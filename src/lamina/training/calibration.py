"""Fitting the review score to failures too. Validation scans alone seldom show any."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

import torch

from lamina.model.inference import Inference, Member
from lamina.model.info import ModelInfo
from lamina.model.review.evidence import Evidence
from lamina.model.segmenter import Segmenter
from lamina.training.data.cache import Cache, Volume
from lamina.training.data.contrast_augmentation import augment_contrast
from lamina.training.learner import Learner
from lamina.training.validation import dice_scores, mean_dice

_MADE_UP_COPIES = 2
_MOST_PIXELS = 2**22  # of a volume, which is changed whole


def calibrated_on_other_contrasts(
    info: ModelInfo, learner: Learner, cache: Cache, valid: Sequence[Volume], deadline: float
) -> ModelInfo:
    """Refit the reviewer's weights, on the `valid` volumes and on copies in made-up contrasts."""
    inference = Inference([Member(info, learner.engine())], learner.hardware)
    usable = [v for v in valid if not v.is_partial and v.pixels <= _MOST_PIXELS]
    torch.manual_seed(learner.plan.request.seed)
    own = [
        (evidence.model_dump(), error)
        for volume in learner.processes.share(usable)
        if monotonic() < deadline
        for evidence, error in _errors(inference, cache, volume)
    ]
    found = [pair for part in learner.processes.gather(own) for pair in part]
    if not found or not info.reviewer:
        return info
    fitted = info.reviewer.calibrated(
        [Evidence.model_validate(evidence) for evidence, _ in found], [error for _, error in found]
    )
    reviewer = info.reviewer.model_copy(update={"weights": fitted.weights})
    return info.model_copy(update={"reviewer": reviewer})


def _errors(inference: Inference, cache: Cache, volume: Volume) -> Iterator[tuple[Evidence, float]]:
    info, stack = inference.members[0].info, cache.stack(volume)
    true = cache.classes(volume, slice(None))
    images = torch.from_numpy(cache.images(volume, slice(None))).float().transpose(0, 1)[None]
    for chance in (0, *[1] * _MADE_UP_COPIES):
        shown = augment_contrast(images, torch.tensor(true).long()[None], chance, info.unlabelled)
        stack = replace(stack, volume=shown[0].movedim(0, -1).numpy())
        segmenter = inference.run([stack], partial(Segmenter, info, stack))
        dice = mean_dice([dice_scores(segmenter.cleaned(), true, info, volume.undrawn)])
        if dice is not None:
            yield segmenter.evidence(), 1 - dice
