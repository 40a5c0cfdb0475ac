"""After training: choose the decoding and fit the review score, on validation cases only."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from lamina.core.errors import warn
from lamina.model.info import ModelInfo, Validation
from lamina.model.review.evidence import Evidence, Profile
from lamina.model.review.reviewer import Reviewer
from lamina.training.recipe import Recipe
from lamina.training.trials import SPECK_SIZES, Candidates, Outcome, Record
from lamina.training.validation import Scores, mean_dice

LEAST_GAIN = 0.001  # of Dice, for flips or a favour to be kept
_FAVOUR = 0.7  # a voxel is then a lesion if that is half as likely as the likeliest class
_SPECK_GAIN = 0.005
_NOISE = 1e-4  # a change of mean Dice that is no change
_MOST_LOSS = 0.02  # of one case's Dice, from clean-up: a true second piece must stay


def candidates(
    info: ModelInfo, recipe: Recipe, flips: bool, lesions: Sequence[int] = ()
) -> dict[str, ModelInfo]:
    """The decodings worth a trial. Only flips that training also made are tried.

    A network draws small `lesions` too small, since it is never sure of them.
    """
    if not recipe.tune:
        return {"plain": info}
    chances = {"across": recipe.augmentation.flip_across, "down": recipe.augmentation.flip_down}
    trained = tuple(f for f, chance in chances.items() if chance and flips and recipe.try_flips)
    orders = ("solid", "gaps") if info.description.layers else ("free",)
    found = {"plain": info.decoded(flips=(), layers="free")}
    faint = {info.values[n]: _FAVOUR for n in info.cleanable if info.values[n] in lesions}
    for mirrored, order, favour in product(((), trained), orders, ({}, faint)):
        words = ["flips"] * bool(mirrored) + [f"{order} layers"] * (order != "free")
        name = ", ".join(words + ["favoured lesions"] * bool(favour)) or "plain"
        found[name] = info.decoded(flips=mirrored, layers=order, favour=favour)
    return found


def compare(options: Candidates, records: Sequence[Record]) -> tuple[str, dict[str, float | None]]:
    """The best candidate's name, and the Dice of each that was tried on every record."""
    trials = {
        name: mean_dice(record[name]["whole"] for record in records)
        for name in options
        if all(name in record for record in records)
    }
    # Where the data set lists layers, their order is a promise and not a matter of Dice.
    allowed = [name for name in trials if options[name].decoding.layers != "free"] or list(trials)

    def worth(name: str) -> float:
        """Its Dice without specks, which a favoured lesion has more of."""
        info, outcomes = options[name], [record[name] for record in records]
        info = _despeckled(info.decoded(largest_only=()), outcomes)
        dice = mean_dice(final_scores(info, outcome) for outcome in outcomes) or 0
        return dice - LEAST_GAIN * (bool(info.decoding.flips) + bool(info.decoding.favour))

    return max(allowed, key=worth), trials


def choose(
    options: Candidates, records: Sequence[Record], training: Sequence[Profile], tune: bool
) -> ModelInfo:
    """The best candidate, with its clean-up, its validation score and its reviewer."""
    name, trials = compare(options, records)
    info, outcomes = options[name], [record[name] for record in records]
    cleaned = [_is_cleaned(info, n, outcomes, tune) for n in range(len(info.structures))]
    values = list(info.structures)
    info = info.decoded(largest_only=tuple(v for v, c in zip(values, cleaned, strict=True) if c))
    if tune:
        info = _despeckled(info, outcomes)
    scores = [final_scores(info, outcome) for outcome in outcomes]
    # Strokes keep away from borders, where most errors are, so they cannot calibrate the score.
    scored = [
        (Evidence.model_validate(outcome["evidence"]), 1 - dice)
        for outcome, own in zip(outcomes, scores, strict=True)
        if not outcome["partial"] and (dice := mean_dice([own])) is not None
    ]
    reviewer = Reviewer.fit(training, [e for e, _ in scored], [error for _, error in scored])
    validation = info.validation  # from the cached slices, if no case was scored here
    if (dice := mean_dice(scores)) is not None:
        labels = {v: mean_dice([own[n]] for own in scores) for n, v in enumerate(values)}
        validation = Validation(
            dice=dice,
            cases=len(records),
            partial=sum(outcome["partial"] for outcome in outcomes),
            labels={value: score for value, score in labels.items() if score is not None},
            trials={trial: score for trial, score in trials.items() if score is not None},
        )
    return info.model_copy(update={"reviewer": reviewer, "validation": validation})


def final_scores(info: ModelInfo, outcome: Outcome) -> Scores:
    """A volume's scores after the clean-up that `info` has."""
    least = info.decoding.least_piece
    return [
        outcome["specks"][n][SPECK_SIZES.index(least[label])]
        if least.get(label) in SPECK_SIZES
        else outcome["cleaned" if label in info.decoding.largest_only else "whole"][n]
        for n, label in enumerate(info.structures)
    ]


def _despeckled(info: ModelInfo, outcomes: Sequence[Outcome]) -> ModelInfo:
    least = {
        label: size
        for n, label in enumerate(info.structures)
        if label not in info.decoding.largest_only and (size := _least_piece(n, outcomes))
    }
    return info.decoded(least_piece=least)


def _least_piece(n: int, outcomes: Sequence[Outcome]) -> int | None:
    """The size below which pieces of structure n are specks, if removing them clearly gains.

    A speck scores 0 in a scan that has none of the structure. Small lesions are no specks, so the
    scans in which it was truly found may lose little.
    """
    hit = [outcome for outcome in outcomes if outcome["whole"][n]]
    best, most = None, mean_dice([o["whole"][n]] for o in outcomes) or 0
    for place, size in enumerate(SPECK_SIZES if hit else ()):
        dice = mean_dice([o["specks"][n][place]] for o in outcomes) or 0
        loss = np.mean([o["whole"][n] - o["specks"][n][place] for o in hit])
        if dice > most + _SPECK_GAIN and loss < _MOST_LOSS:
            best, most = size, dice
    return best


def _is_cleaned(info: ModelInfo, n: int, outcomes: Sequence[Outcome], tune: bool) -> bool:
    """Whether structure n keeps only its largest piece.

    That must gain on the whole and cost no case much. Where a fine-tuned model brings the
    clean-up with it, it stays unless it does harm: a few cases seldom show a stray piece.
    Nor do partial masks, since stray pieces lie where nothing was drawn.
    """
    label = list(info.structures)[n]
    if label not in (info.values[index] for index in info.cleanable):
        return False
    inherited = label in info.decoding.largest_only
    gains = [
        o["cleaned"][n] - o["whole"][n]
        for o in outcomes
        if None not in (o["whole"][n], o["cleaned"][n])
    ]
    if not tune or not gains:
        return inherited
    presumed = inherited or all(outcome["partial"] for outcome in outcomes)
    kept = bool(np.mean(gains) > (-_NOISE if presumed else _NOISE) and min(gains) > -_MOST_LOSS)
    if inherited and not kept:
        warn(
            f"The starting model kept only the largest piece of {info.description.name_of(label)}. "
            f"That costs a validation scan {-min(gains):.3f} Dice here, so this model keeps every "
            "piece."
        )
    return kept
