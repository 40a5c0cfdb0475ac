"""Training, validation and test cases, divided by patient."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lamina.core.errors import LaminaError, warn
from lamina.core.text import some
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset

FOLDS = 5
MOSTLY_UNDRAWN = 0.5  # less `ignore` than this is a rim of doubt around a complete mask
_PLAN_FILE = "plan.json"


def parse_split(text: str, origin: object = "`split=`") -> Split:
    """The split that `text` names, in any of its usual spellings.

    Args:
        text: Such as `train`, `Validation` or `val`.
        origin: Where the text stood, for the refusal.

    Example:
        >>> lamina.datasets.parse_split("Validation")
        'valid'
    """
    if split := SPLIT_NAMES.get(text.strip().casefold()):
        return split
    raise LaminaError(f"{origin}: {text!r:.60} is not a split. Use train, valid or test.")


def assign_splits(
    dataset: Dataset,
    seed: int = 0,
    fold: int | None = None,
    *,
    by_author: bool = True,
    folds: int | None = None,
) -> Dataset:
    """Put every case with a mask in a split, and every patient in only one. Test cases stay.

    A case with no mask, or a flagged one, is in no split but test. A patient with a corrected
    mask trains, so that the correction is learned. So does one with a model's own mask, on which
    validation would flatter that model. Unless a fold or a split is given, complete masks validate
    rather than partial ones. The result's `unlabelled` lists the scans with no mask that may train.

    Args:
        dataset: What `open_dataset` gave.
        seed: Deals the patients into five folds, unless the data set brings its own.
        fold: The fold that validates. By default the data set's own validation cases, or fold 0.
        by_author: If false, every mask counts as drawn by hand, as for runs of Lamina 0.1.0.
        folds: How many folds there are, if not five or the data set's own.

    Example:
        >>> dataset = lamina.datasets.assign_splits(lamina.datasets.open_dataset("data"))
        >>> len({case.patient for case in dataset.cases if case.split == "valid"})
        1
    """
    if folds and len(dataset.folds) != folds:
        dataset = replace(dataset, folds=())
    given = {case.patient: case.split for case in dataset.cases if case.split}
    cases = [replace(case, split=case.split or given.get(case.patient)) for case in dataset.cases]
    usable = [case for case in cases if case.label and not (by_author and case.flagged)]
    pinned = always_training(usable) if by_author else set()
    if pinned:
        _warn_of_overruled(dataset, usable, pinned)
    pool = [case for case in usable if case.split != "test"]
    free = [case for case in pool if case.patient not in pinned]
    splits: dict[str, Split] = {case.name: "train" for case in pool if case.patient in pinned}
    if pool and not free and not fold:
        warn(
            f"Every patient of {dataset.root} has a corrected mask or a model's own, so all of "
            "them train, and no score says how the model does on anyone else. Score it on masks "
            "that were drawn independently."
        )
    elif pool:
        splits |= _divide(
            dataset, free, seed, fold, folds, others_train=bool(splits), choosy=by_author
        )
    return replace(
        dataset,
        cases=tuple(
            case if case.split == "test" else _placed(case, splits.get(case.name)) for case in cases
        ),
    )


def _placed(case: Case, split: Split | None) -> Case:
    held_out = case.held_out or (case.label is None and case.split == "valid")
    return replace(case, split=split, held_out=held_out)


def _is_complete(dataset: Dataset, case: Case) -> bool:
    """Whether every label is drawn throughout. Only scribbles take a reading of the mask."""
    if case.drawn == "slices" or case.undrawn:
        return False
    ignore = dataset.description.ignore
    if ignore is None:
        return True
    try:
        return bool((dataset.read_mask(case).voxels == ignore).mean() < MOSTLY_UNDRAWN)
    except LaminaError:  # which the check lists
        return False


def always_training(cases: Iterable[Case]) -> set[str]:
    """The patients who never validate, since not all their masks were drawn independently."""
    return {c.patient for c in cases if c.label and not c.flagged and c.author != "person"}


def _warn_of_overruled(dataset: Dataset, cases: list[Case], pinned: set[str]) -> None:
    if moved := [c.name for c in cases if c.split == "valid" and c.patient in pinned]:
        warn(
            f"{dataset.root} gives {some(moved)} for validation, but they train: their patients "
            "have a corrected mask or a model's own."
        )
    if unlearned := [c.name for c in cases if c.split == "test" and c.author == "corrected"]:
        warn(f"The corrections of {some(unlearned)} are not learned: their patients are for test.")


def _divide(
    dataset: Dataset,
    pool: list[Case],
    seed: int,
    fold: int | None,
    folds: int | None,
    *,
    others_train: bool,
    choosy: bool,
) -> dict[str, Split]:
    if fold is None and any(case.split == "valid" for case in pool):
        return {case.name: case.split or "train" for case in pool}
    # A hash, unlike a generator, deals the same folds on every machine and in every version.
    patients = sorted(
        {case.patient for case in pool},
        key=lambda patient: hashlib.sha256(f"{seed} {patient!a}".encode()).digest(),
    )
    count = len(dataset.folds) or min(folds or FOLDS, len(patients)) or 1
    whose = "with masks drawn by hand" if others_train else "to train on"
    if folds and count < folds:
        raise LaminaError(
            f"{dataset.root} has {len(patients)} patient(s) {whose}, too few for {folds} folds. "
            "Give fewer `folds=`, or add patients."
        )
    if not 0 <= (fold or 0) < count:
        raise LaminaError(
            f"{dataset.root} has no fold {fold}: it has {count}, from {len(patients)} patients "
            f"{whose}. Give `fold=` from 0 to {count - 1}."
        )
    if dataset.folds:
        own = dataset.folds[fold or 0]
        return {case.name: own[case.label] for case in pool if case.label and case.label in own}
    if len(patients) == 1:
        warn(
            f"{dataset.root} has only one patient {whose}, so none is held out, and no score "
            "says how the model does on anyone else. Add patients."
        )
        return {case.name: "train" for case in pool}
    if len(patients) < FOLDS and not folds:
        warn(
            f"{dataset.root} has only {len(patients)} patients {whose}. One is held out for "
            "validation, so its score is rough."
        )
    held_out = set(patients[fold or 0 :: count])
    if choosy and fold is None:
        partial = {case.patient for case in pool if not _is_complete(dataset, case)}
        complete = [patient for patient in patients if patient not in partial]
        if partial and complete:  # they are the best to learn from too, so half of them train
            held_out = set(complete[: min(len(held_out), math.ceil(len(complete) / 2))])
    return {case.name: "valid" if case.patient in held_out else "train" for case in pool}


class _PlannedSplits(BaseModel):
    """The part of a run's plan that prediction needs; the whole is training's."""

    cases: dict[str, Split]


def validation_digest(dataset: Dataset) -> str:
    """Identifies the validation cases, without giving their names away."""
    names = sorted(case.name for case in dataset.cases if case.split == "valid")
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def split_as_trained(
    dataset: Dataset, wanted: Split, origins: Sequence[Mapping[str, Any]], model: Path
) -> Dataset:
    """The `wanted` cases, for models of these provenances. The first, in `model`, decides."""
    origin = origins[0]
    if wanted != "test":
        stated = origin.get("fold") is None and any(c.split == "valid" for c in dataset.cases)
        opened = dataset
        dataset = assign_splits(dataset, 0, origin.get("fold"), folds=origin.get("folds"))
        if not stated and origin.get("split") not in (None, validation_digest(dataset)):
            # Lamina 0.1 dealt the cases whoever had made their masks.
            dataset = assign_splits(opened, 0, origin.get("fold"), by_author=False)
            if origin.get("split") != validation_digest(dataset):
                dataset = _as_planned(dataset, model)
    if wanted == "valid" and len({each.get("split") for each in origins} - {None}) > 1:
        warn(
            "These models validated on different cases, so some have trained on the first one's. "
            "A run with --folds has fair masks of every case in its folder out-of-fold."
        )
    return cases_of(dataset, wanted)


def cases_of(dataset: Dataset, wanted: Split) -> Dataset:
    """The cases in one split, each marked with it for the table of predictions."""
    cases = tuple(
        replace(case, from_split=wanted) for case in dataset.cases if case.split == wanted
    )
    if not cases:
        raise LaminaError(
            f"{dataset.root} has no {wanted} cases. Name another split, or leave `split=` out."
        )
    return replace(dataset, cases=cases)


def _as_planned(dataset: Dataset, model: Path) -> Dataset:
    """Take the run's own splits. Splitting a changed data set again would leak patients."""
    try:
        splits = _PlannedSplits.model_validate_json(model.with_name(_PLAN_FILE).read_bytes()).cases
    except (OSError, ValueError):
        raise LaminaError(
            f"{dataset.root} has other cases than {model} was trained with, so its split cannot be "
            "found again. Give the run folder as the model, or state the split in a cases.csv."
        ) from None
    warn(f"{dataset.root} has changed since training, so the split is taken from the run's plan.")
    return replace(
        dataset, cases=tuple(replace(c, split=splits.get(c.name)) for c in dataset.cases)
    )
