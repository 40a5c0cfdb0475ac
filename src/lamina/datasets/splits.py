"""Training, validation and test cases, divided by patient."""

import hashlib
from dataclasses import replace

from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset
from lamina.errors import LaminaError, warn

FOLDS = 5


def parse_split(text: str, origin: object = "--split") -> Split:
    """The split that `text` names, in any of its usual spellings."""
    if split := SPLIT_NAMES.get(text.strip().casefold()):
        return split
    raise LaminaError(f"{origin}: {text!r:.60} is not a split. Use train, valid or test.")


def assign_splits(dataset: Dataset, seed: int = 0, fold: int | None = None) -> Dataset:
    """Put every case with a mask in a split, and every patient in only one. Test cases stay.

    With no `fold`, a data set's own validation cases stand. Otherwise the patients outside the test
    split are dealt into five folds by `seed`, unless the data set brings its own folds, and one of
    them, by default the first, validates. Cases with no mask are in no split but test.
    """
    given = {case.patient: case.split for case in dataset.cases if case.split}
    cases = [replace(case, split=case.split or given.get(case.patient)) for case in dataset.cases]
    pool = [case for case in cases if case.label and case.split != "test"]
    splits = _divide(dataset, pool, seed, fold)
    return replace(
        dataset,
        cases=tuple(
            case if case.split == "test" else replace(case, split=splits.get(case.name))
            for case in cases
        ),
    )


def _divide(dataset: Dataset, pool: list[Case], seed: int, fold: int | None) -> dict[str, Split]:
    if not pool:
        return {}
    if fold is None and any(case.split == "valid" for case in pool):
        return {case.name: case.split or "train" for case in pool}
    # A hash, unlike a generator, deals the same folds on every machine and in every version.
    patients = sorted(
        {case.patient for case in pool},
        key=lambda patient: hashlib.sha256(f"{seed} {patient!a}".encode()).digest(),
    )
    count = len(dataset.folds) or min(FOLDS, len(patients))
    if not 0 <= (fold or 0) < count:
        raise LaminaError(
            f"{dataset.root} has no fold {fold}: it has {count}, from {len(patients)} patients. "
            f"Give --fold from 0 to {count - 1}."
        )
    if dataset.folds:
        own = dataset.folds[fold or 0]
        return {case.name: own[case.label] for case in pool if case.label and case.label in own}
    if len(patients) == 1:
        warn(
            f"{dataset.root} has only one patient to train on, so none is held out, and no score "
            "says how the model does on anyone else. Add patients."
        )
        return {case.name: "train" for case in pool}
    if len(patients) < FOLDS:
        warn(
            f"{dataset.root} has only {len(patients)} patients to train on. One is held out for "
            "validation, so its score is rough."
        )
    held_out = set(patients[fold or 0 :: count])
    return {case.name: "valid" if case.patient in held_out else "train" for case in pool}
