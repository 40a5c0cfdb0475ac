"""Scoring every method on the same cases, so that none gains by leaving a case out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.datasets import Case, Dataset
from lamina.datasets.common_grid import read_pair
from lamina.datasets.pairing import Failure, Pairing, patient_of
from lamina.scoring.lesions import LesionCounts, lesions_by_label
from lamina.scoring.mask_scores import score_case
from lamina.scoring.results import Score


@dataclass(frozen=True)
class CaseLesions:
    case: str
    patient: str
    label: int
    counts: LesionCounts


@dataclass
class MethodScores:
    """One method's rows, under the truth's names of the cases. `lost` cases have no usable mask."""

    name: str
    dataset: Dataset
    pairing: Pairing
    rows: list[Score] = field(default_factory=list)
    lesions: list[CaseLesions] = field(default_factory=list)
    lost: dict[str, Sequence[Score]] = field(default_factory=dict)  # each one's blank rows
    failed: list[Failure] = field(default_factory=list)

    @cached_property
    def given(self) -> set[str]:
        """The true cases that the method has a mask or a failure for."""
        return {true.name for _, true in (*self.pairing.pairs, *self.pairing.misses)}


def score_methods(
    methods: Sequence[MethodScores],
    truth: Dataset,
    cases: Sequence[Case],
    tolerance: float | None,
    lesion_iou: float,
) -> tuple[dict[str, str], list[Failure]]:
    """Fill `methods`. Return the patient of each case, and the true masks that cannot be read."""
    masks = [{true.name: case for case, true in method.pairing.pairs} for method in methods]
    patients: dict[str, str] = {}
    unreadable = []

    def score(method: MethodScores, ours: LabelMap, true: LabelMap, case: str) -> Sequence[Score]:
        description, patient = truth.description, patients[case]
        scores = score_case(
            ours, true, description, tolerance=tolerance, case=case, patient=patient
        )
        method.rows += scores.rows
        method.lesions += [
            CaseLesions(case, patient, *found)
            for found in lesions_by_label(ours, true, description, lesion_iou)
        ]
        return scores.blanks

    for true_case in cases:
        name, lacking, failures = true_case.name, [], []
        accounts = [own[name] for own in masks if name in own]
        patients[name] = patient_of(true_case, *accounts, true_case)
        true = None
        for method, own in zip(methods, masks, strict=True):
            if name not in own:
                lacking.append(method)
                continue
            try:
                ours, laid = read_pair(method.dataset, own[name], truth, true_case)
                score(method, ours, laid, name)
                true = laid
            except LaminaError as error:
                lacking.append(method)
                failures.append((method, Failure(own[name].name, str(error))))
        try:
            true = true or truth.read_mask(true_case)
        except LaminaError as error:
            unreadable.append(Failure(name, str(error)))
            del patients[name]
            continue
        for method, failure in failures:
            method.failed.append(failure)
        for method in lacking:
            empty = np.full_like(true.voxels, truth.description.background[0])
            method.lost[name] = score(method, replace(true, voxels=empty), true, name)
    _count_lost_as_wrong(methods)
    return patients, unreadable


def _count_lost_as_wrong(methods: Sequence[MethodScores]) -> None:
    """No mask is not a right answer, even for a label that the truth lacks.

    A lost case gets Dice 0 for every label that any method is scored on there, or else for all.
    """
    names = {row.label: row.name for method in methods for row in method.rows}
    scored: dict[tuple[str, int | None], set[int]] = {}
    for row in (row for method in methods for row in method.rows):
        scored.setdefault((row.case, row.frame), set()).add(row.label)
    for method in methods:
        own = {(row.case, row.frame, row.label) for row in method.rows}
        method.rows += [
            _wrong(blank, label, names)
            for blanks in method.lost.values()
            for blank in blanks
            for label in sorted(scored.get((blank.case, blank.frame), names))
            if (blank.case, blank.frame, label) not in own
        ]


def _wrong(blank: Score, label: int, names: Mapping[int, str]) -> Score:
    return replace(blank, label=label, name=names[label], hd95=None, mean_surface_distance=None)
