"""After training: choose the decoding and fit the review score, on validation cases only."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from lamina.core.errors import warn
from lamina.model.info import ModelInfo, Validation
from lamina.model.review import Evidence, Profile, ReviewScorer
from lamina.networks.base import Network
from lamina.training.augmentation import augment_contrast
from lamina.training.cache import Frame
from lamina.training.plan import Recipe
from lamina.training.validation import (
    SPECK_SIZES,
    Candidates,
    Outcome,
    Record,
    ValidationSet,
    mean_dice,
)

LEAST_GAIN = 0.001  # of Dice, for flips or a logit bias to be kept
_LOGIT_BIAS = 0.7  # a voxel is then a lesion if that is half as likely as the likeliest class
_SPECK_GAIN = 0.005
_NOISE = 1e-4  # a change of mean Dice that is no change
_MOST_LOSS = 0.02  # of one case's Dice, from clean-up: a true second component must stay
_CHANGED_COPIES = 2
_MOST_CHANGED_PIXELS = 2**22  # of a volume, since its contrast is changed all at once


def candidate_decodings(
    info: ModelInfo, recipe: Recipe, flips: bool, lesions: Sequence[int] = ()
) -> dict[str, ModelInfo]:
    """The decodings worth a trial. Only flips that training also made are tried.

    `lesions` are tried with a logit bias: a network is never sure of small ones, so it draws them
    too small.
    """
    if not recipe.tune:
        return {"plain": info}
    chances = {"across": recipe.augmentation.flip_across, "down": recipe.augmentation.flip_down}
    trained = tuple(f for f, chance in chances.items() if chance and flips and recipe.try_flips)
    orders = ("solid", "gaps") if info.description.layers else ("free",)
    found = {"plain": info.decoded(flips=(), layers="free")}
    biases = {info.values[n]: _LOGIT_BIAS for n in info.cleanable if info.values[n] in lesions}
    for mirrored, order, bias in product(((), trained), orders, ({}, biases)):
        words = ["flips"] * bool(mirrored) + [f"{order} layers"] * (order != "free")
        name = ", ".join(words + ["logit bias"] * bool(bias)) or "plain"
        found[name] = info.decoded(flips=mirrored, layers=order, logit_bias=bias)
    return found


def best_candidate(
    options: Candidates, records: Sequence[Record]
) -> tuple[str, dict[str, float | None]]:
    """The best candidate's name, and the Dice of each that was tried on every record."""
    trials = {
        name: mean_dice(record[name].whole for record in records)
        for name in options
        if all(name in record for record in records)
    }
    # Where the data set lists layers, their order is a promise and not a matter of Dice.
    allowed = [name for name in trials if options[name].decoding.layers != "free"] or list(trials)

    def worth(name: str) -> float:
        """Its Dice without specks, of which a logit bias makes more."""
        info, outcomes = options[name], [record[name] for record in records]
        info = _despeckled(info.decoded(largest_only=()), outcomes)
        dice = mean_dice(outcome.scores(info) for outcome in outcomes) or 0
        return dice - LEAST_GAIN * (bool(info.decoding.flips) + bool(info.decoding.logit_bias))

    return max(allowed, key=worth), trials


def choose_decoding(
    options: Candidates, records: Sequence[Record], training: Sequence[Profile], tune: bool
) -> ModelInfo:
    """The model under its best candidate, with its clean-up, validation Dice and review score."""
    name, trials = best_candidate(options, records)
    info, outcomes = options[name], [record[name] for record in records]
    cleaned = [_is_cleaned(info, n, outcomes, tune) for n in range(len(info.structures))]
    values = list(info.structures)
    info = info.decoded(largest_only=tuple(v for v, c in zip(values, cleaned, strict=True) if c))
    if tune:
        info = _despeckled(info, outcomes)
    scores = [outcome.scores(info) for outcome in outcomes]
    reviewer = ReviewScorer.fit(training, *_evidence_and_errors(info, outcomes))
    validation = None  # a Dice from the cached slices only served to choose the weights
    if (dice := mean_dice(scores)) is not None:
        labels = {v: mean_dice([own[n]] for own in scores) for n, v in enumerate(values)}
        validation = Validation(
            dice=dice,
            cases=len(records),
            partial=sum(outcome.partial for outcome in outcomes),
            labels={value: score for value, score in labels.items() if score is not None},
            trials={trial: score for trial, score in trials.items() if score is not None},
        )
    return info.model_copy(update={"reviewer": reviewer, "validation": validation})


def _despeckled(info: ModelInfo, outcomes: Sequence[Outcome]) -> ModelInfo:
    least = {
        label: size
        for n, label in enumerate(info.structures)
        if label not in info.decoding.largest_only and (size := _min_component_size(n, outcomes))
    }
    return info.decoded(min_component_size=least)


def _min_component_size(n: int, outcomes: Sequence[Outcome]) -> int | None:
    """The size below which structure n's components are specks, if removing them clearly gains.

    A speck scores 0 in a scan that has none of the structure. Small lesions are no specks, so the
    scans in which it was truly found may lose little.
    """
    hit = [outcome for outcome in outcomes if outcome.whole[n]]
    best, most = None, mean_dice([o.whole[n]] for o in outcomes) or 0
    for place, size in enumerate(SPECK_SIZES if hit else ()):
        dice = mean_dice([o.specks[n][place]] for o in outcomes) or 0
        loss = np.mean([(o.whole[n] or 0) - (o.specks[n][place] or 0) for o in hit])
        if dice > most + _SPECK_GAIN and loss < _MOST_LOSS:
            best, most = size, dice
    return best


def _is_cleaned(info: ModelInfo, n: int, outcomes: Sequence[Outcome], tune: bool) -> bool:
    """Whether structure n keeps only its largest piece.

    That must gain on the whole and cost no case much. A clean-up inherited from a starting model
    need only do no harm, since a few cases seldom show a stray piece. The same holds if all masks
    are partial, since stray pieces lie where nothing was drawn.
    """
    label = list(info.structures)[n]
    if label not in (info.values[index] for index in info.cleanable):
        return False
    inherited = label in info.decoding.largest_only
    pairs = ((o.whole[n], o.cleaned[n]) for o in outcomes)
    gains = [after - before for before, after in pairs if before is not None and after is not None]
    if not tune or not gains:
        return inherited
    presumed = inherited or all(outcome.partial for outcome in outcomes)
    kept = bool(np.mean(gains) > (-_NOISE if presumed else _NOISE) and min(gains) > -_MOST_LOSS)
    if inherited and not kept:
        warn(
            f"The starting model kept only the largest piece of {info.description.name_of(label)}. "
            f"That costs a validation scan {-min(gains):.3f} Dice here, so this model keeps every "
            "piece."
        )
    return kept


def calibrate_on_other_contrasts(
    info: ModelInfo, network: Network, valid: ValidationSet, seed: int, deadline: float
) -> ModelInfo:
    """Refit the review score, on the validation volumes and on copies in made-up contrasts.

    Validation scans alone seldom show the failures that the score is meant to catch.
    """
    scorer, cache = valid.scorer(network, {"final": info}), valid.cache
    usable = [v for v in valid.volumes if not v.is_partial and v.pixels <= _MOST_CHANGED_PIXELS]
    torch.manual_seed(seed)
    records = valid.gather(
        scorer.record(frame, volume.stem)
        for volume in valid.processes.share(usable)
        if valid.clock() < deadline
        for frame in _in_other_contrasts(cache.frame(volume), info.unlabelled)
    )
    evidence, errors = _evidence_and_errors(info, [record["final"] for record in records])
    if not evidence or not info.reviewer:
        return info
    weights = info.reviewer.calibrated(evidence, errors).weights
    return info.model_copy(
        update={"reviewer": info.reviewer.model_copy(update={"weights": weights})}
    )


def _in_other_contrasts(frame: Frame, unlabelled: int) -> Iterator[Frame]:
    """The frame itself, and then its changed copies."""
    images = torch.tensor(frame.stack.volume).float().movedim(-1, 0)[None]
    classes = torch.tensor(frame.classes).long()[None]
    for chance in (0, *[1] * _CHANGED_COPIES):
        changed = augment_contrast(images, classes, chance, unlabelled)[0].movedim(0, -1)
        yield frame._replace(stack=replace(frame.stack, volume=changed.numpy()))


def _evidence_and_errors(
    info: ModelInfo, outcomes: Sequence[Outcome]
) -> tuple[list[Evidence], list[float]]:
    """What the review score is fitted to: each volume's evidence, and 1 − its Dice.

    Scribbles keep away from borders, where most errors are, so they cannot calibrate the score.
    """
    dices = [None if o.partial else mean_dice([o.scores(info)]) for o in outcomes]
    scored = [(o, dice) for o, dice in zip(outcomes, dices, strict=True) if dice is not None]
    return [outcome.evidence for outcome, _ in scored], [1 - dice for _, dice in scored]
