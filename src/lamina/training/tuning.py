"""After training: choose the decoding and fit the review score, on validation cases only."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

import numpy as np
import torch

from lamina.datasets import Case, Dataset
from lamina.model.engine import Engine, views
from lamina.model.info import ModelInfo, Validation
from lamina.model.postprocessing import keep_largest
from lamina.model.review.evidence import Evidence, Profile
from lamina.model.review.reviewer import Reviewer
from lamina.model.segmenter import BATCH_PIXELS, Segmenter
from lamina.training.data.cache import prepared
from lamina.training.recipe import Recipe
from lamina.training.validation import Scores, dice_scores, mean_dice

LEAST_GAIN = 0.001  # of Dice, for flips to be worth their time
Record = dict[str, dict[str, Any]]  # for one volume, each candidate's scores and evidence


def candidates(info: ModelInfo, recipe: Recipe, flips: bool) -> dict[str, ModelInfo]:
    """The decodings worth a trial. Only flips that training also made are tried."""
    if not recipe.tune:
        return {"plain": info}
    chances = {"across": recipe.augmentation.flip_across, "down": recipe.augmentation.flip_down}
    trained = tuple(flip for flip, chance in chances.items() if chance and flips)
    orders = ("solid", "gaps") if info.description.layers else ("free",)
    found = {"plain": info}
    for mirrored in dict.fromkeys(((), trained)):
        for order in orders:
            words = ["flips"] * bool(mirrored) + [f"{order} layers"] * (order != "free")
            found[", ".join(words) or "plain"] = info.decoded(flips=mirrored, layers=order)
    return found


@torch.no_grad()
def try_candidates(
    engine: Engine,
    options: dict[str, ModelInfo],
    dataset: Dataset,
    cases: Sequence[Case],
    device: torch.device,
    deadline: float,
) -> Iterator[Record]:
    """Segment each case once for all candidates, until another would pass the deadline."""
    fullest = max(options.values(), key=lambda info: len(info.decoding.flips))
    slowest = 0.0
    for case in cases:
        start = monotonic()
        if start + slowest > deadline:
            return
        for stack, true in prepared(dataset, case, fullest):
            segmenters = {name: Segmenter(info, stack) for name, info in options.items()}
            for chunk in stack.chunks(BATCH_PIXELS[device.type]):
                if monotonic() > deadline:
                    return
                logits = views(engine, stack.images(chunk, device), fullest.decoding)
                for segmenter in segmenters.values():
                    segmenter.add(chunk, logits if segmenter.info.decoding.flips else logits[:1])
            yield {name: _outcome(segmenter, true) for name, segmenter in segmenters.items()}
        slowest = max(slowest, monotonic() - start)


def _outcome(segmenter: Segmenter, true: np.ndarray) -> dict[str, Any]:
    info = segmenter.info
    evidence = segmenter.evidence().model_dump()
    whole = dice_scores(segmenter.classes, true, info)
    keep_largest(segmenter.classes, _cleanable(info), info.background[0])
    return {
        "evidence": evidence,
        "whole": whole,
        "cleaned": dice_scores(segmenter.classes, true, info),
    }


def _cleanable(info: ModelInfo) -> list[int]:
    """Layers are cut by vessels and by the optic disc, so their pieces all stay."""
    return [n for n in info.foreground if info.values[n] not in info.description.layers]


def choose(
    options: dict[str, ModelInfo],
    records: Sequence[Record],
    training: Sequence[Profile],
    tune: bool,
) -> ModelInfo:
    """The best candidate, with its clean-up, its validation score and its reviewer."""
    trials = {name: mean_dice(record[name]["whole"] for record in records) for name in options}
    # Where the data set lists layers, their order is a promise and not a matter of Dice.
    allowed = [name for name, info in options.items() if info.decoding.layers != "free"] or list(
        options
    )
    name = max(
        allowed, key=lambda n: (trials[n] or 0) - LEAST_GAIN * bool(options[n].decoding.flips)
    )
    info, outcomes = options[name], [record[name] for record in records]
    cleaned = [tune and _cleaning_helps(outcomes, n) for n in range(len(info.foreground))]
    scores: list[Scores] = [
        [outcome["cleaned" if clean else "whole"][n] for n, clean in enumerate(cleaned)]
        for outcome in outcomes
    ]
    values = [info.values[index] for index in info.foreground]
    info = info.decoded(largest_only=tuple(v for v, c in zip(values, cleaned, strict=True) if c))
    scored = [
        (Evidence.model_validate(outcome["evidence"]), 1 - dice)
        for outcome, own in zip(outcomes, scores, strict=True)
        if (dice := mean_dice([own])) is not None
    ]
    reviewer = Reviewer.fit(training, [e for e, _ in scored], [error for _, error in scored])
    validation = info.validation  # from the cached slices, if no case was scored here
    if (dice := mean_dice(scores)) is not None:
        labels = {v: mean_dice([own[n]] for own in scores) for n, v in enumerate(values)}
        validation = Validation(
            dice=dice,
            cases=len(records),
            labels={value: score for value, score in labels.items() if score is not None},
            trials={trial: score for trial, score in trials.items() if score is not None},
        )
    return info.model_copy(update={"reviewer": reviewer, "validation": validation})


def _cleaning_helps(outcomes: Sequence[dict[str, Any]], n: int) -> bool:
    """Only if it gains on the whole and costs no case much: a true second piece must stay."""
    gains = [
        o["cleaned"][n] - o["whole"][n]
        for o in outcomes
        if None not in (o["whole"][n], o["cleaned"][n])
    ]
    return bool(gains) and np.mean(gains) > 1e-4 and min(gains) > -0.02
