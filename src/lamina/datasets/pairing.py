"""Finding each prediction's true mask, and saying what is left over."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lamina import formats
from lamina.datasets.case import Case
from lamina.datasets.dataset import BARE_MASKS, Dataset
from lamina.datasets.names import folded, pairing_key
from lamina.formats.finding import container_of

Masks = str | Path | Dataset


@dataclass(frozen=True)
class Failure:
    """A case that gave no result, and why."""

    case: str
    message: str


@dataclass(frozen=True)
class Pairing:
    """`pairs` and `misses` hold (prediction, truth). A miss has no mask, and is also `failed`."""

    pairs: tuple[tuple[Case, Case], ...]
    failed: tuple[Failure, ...]
    missing: tuple[str, ...]  # true masks with no prediction
    unpaired: tuple[str, ...]  # predictions with no true mask
    misses: tuple[tuple[Case, Case], ...] = ()


def is_predicted(dataset: Dataset) -> bool:
    """Whether every mask is a model's, and no reviewer has chosen among them."""
    return all(case.author == "model" for case in dataset.cases)


def patient_of(*accounts: Case) -> str:
    """The first stated patient among several accounts of a case. Unstated, it is its own."""
    stated = (case.patient for case in accounts if case.patient not in ("", case.name))
    return next(stated, accounts[-1].name)


def no_mask(case: Case) -> Failure:
    message = case.prediction.message if case.prediction else ""
    return Failure(case.name, message or f"{case.file} has no mask. Predict or draw one.")


class CaseIndex:
    """The cases of a data set, by the scan that they belong to and by their names."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases: dict[object, dict[str, Case]] = {}
        for case in cases:
            for key in _keys(case):
                self._cases.setdefault(key, {})[folded(case.name)] = case

    def candidates(self, case: Case) -> list[Case]:
        """The cases that may be `case`: one if the match is clear."""
        for key in _keys(case):
            found = self._cases.get(key, {})
            # In a bare folder, `a` beside `a_gt` is as likely a scan as a mask.
            same = found.get(folded(case.name))
            if same and (same.images or pairing_key(same.name) != folded(same.name)):
                return [same]
            if found:
                return list(found.values())
        return []


def pair(predictions: Dataset, truth: Dataset) -> Pairing:
    """Pair by scan, or else by name less a suffix such as `_gt`. Two lone masks always pair."""
    labelled = [case for case in truth.cases if case.label]
    lone = all(len(d.cases) == 1 and d.layout == BARE_MASKS for d in (predictions, truth))
    index = CaseIndex(labelled)
    claimed: dict[str, Case] = {}
    pairs, failed, unpaired, misses = [], [], [], []
    for case in predictions.cases:
        found = labelled if lone else index.candidates(case)
        if case.label is None:
            failed.append(no_mask(case))
            misses += [(case, found[0])] if len(found) == 1 else []
        elif not found:
            unpaired.append(case.name)
        elif len(found) > 1:
            files = " and ".join(str(other.label) for other in found[:2])
            message = f"{case.label} could be paired with {files}. Keep one mask of that name."
            failed.append(Failure(case.name, message))
        elif found[0].name in claimed:
            message = (
                f"{case.label} pairs with {found[0].label}, as {claimed[found[0].name].name} "
                "does. Keep one prediction for each case."
            )
            failed.append(Failure(case.name, message))
        else:
            pairs.append((case, found[0]))
        for other in found:
            claimed.setdefault(other.name, case)
    splits = {case.split for case in labelled if case.name in claimed}
    if all(case.prediction and case.prediction.from_split for case in predictions.cases):
        splits.discard(None)  # `predict` drew the split, and lists every case of it
    missing = [case.name for case in labelled if case.split in splits and case.name not in claimed]
    return Pairing(tuple(pairs), tuple(failed), tuple(missing), tuple(unpaired), tuple(misses))


def _keys(case: Case) -> list[object]:
    """What may identify a case, surest first."""
    scans = [Path(os.path.realpath(path)) for path in case.images[:1]]
    paths = [path for path in (*case.images[:1], case.label) if path]
    files = [formats.case_name(path) for path in paths if not container_of(path)]
    return [*scans, *map(pairing_key, (case.name, *files))]
