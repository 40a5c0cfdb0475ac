"""`compare`: several methods scored on the same cases, and tested patient by patient."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import LabelTable
from lamina.core.scan import LabelMap
from lamina.core.text import some
from lamina.datasets import Case, Dataset
from lamina.datasets.dataset import AnyMasks
from lamina.datasets.gathering import under_one_numbering
from lamina.datasets.pairing import Failure, Pairing, pair, patient_of, read_pair
from lamina.scoring.case_scores import LESION_IOU, LesionCounts, lesions_by_label, score_case
from lamina.scoring.comparison_results import Detection, Estimate, Method, MethodComparison, Metric
from lamina.scoring.evaluation import check_tolerance, nothing_scored
from lamina.scoring.masks import as_predictions, as_truth
from lamina.scoring.results import Score, Unit
from lamina.scoring.statistics import (
    Interval,
    against_first,
    balanced_mean,
    grouped,
    holm,
    interval,
    proportion_interval,
)


@dataclass(frozen=True)
class CaseLesions:
    """The lesions of one label in one case."""

    case: str
    patient: str
    label: int
    counts: LesionCounts


@dataclass
class MethodScores:
    """One method's scores, by the true cases' names. `lost` has the cases with no usable mask."""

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
    """Give Dice 0 to each case that a method has no mask for, even if its truth is empty.

    That holds for every label that any method is scored on there, or else for all labels.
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


_IN_PIECES = 0.25  # of the true masks that hold a label, for its lesions to be counted


def compare(
    predictions: Sequence[AnyMasks] | Mapping[str, AnyMasks],
    truth: AnyMasks,
    *,
    tolerance: float | None = None,
    lesions: Collection[str | int] | None = None,
    lesion_iou: float = LESION_IOU,
    shared_cases: bool = False,
) -> MethodComparison:
    """Score several methods on the same cases, and test each against the first, by patient.

    A case that one method has and another lacks or fails counts as missed for the other.

    Args:
        predictions: Two or more sets of masks, from any program or reader, each in a form that
            `evaluate` takes. A dict names them.
        truth: The true masks, as in `evaluate`.
        tolerance: Of surface Dice, as in `evaluate`.
        lesions: The names or values of the labels whose pieces are counted as lesions. By default
            those that the truth often has in several pieces.
        lesion_iou: The overlap at which a predicted piece finds a true one.
        shared_cases: Compare only the cases that every method was given. Failures still count.

    Example:
        >>> result = lamina.compare({"model": "masks", "reader": "data/labels"}, truth="data")
        >>> reader = result.methods[1]
        >>> reader.dice, reader.difference > 0, reader.p < 0.05
        (1.0, True, True)
        >>> result.write_figure("comparison.pdf")
    """
    if not isinstance(predictions, list | tuple | Mapping) or len(predictions) < 2:
        raise LaminaError("Give two or more sets of predictions to compare. `evaluate` scores one.")
    check_tolerance(tolerance)
    if not 0 <= lesion_iou <= 1:
        raise LaminaError(f"The lesion IoU is {lesion_iou}. Give a number from 0 to 1.")
    if not isinstance(predictions, Mapping):
        predictions = dict(zip(method_names(predictions), predictions, strict=True))
    opened, notes = zip(*map(as_predictions, predictions.values()), strict=True)
    true, *datasets = under_one_numbering([as_truth(truth), *opened])
    methods = [
        MethodScores(name, dataset, pair(dataset, true))
        for name, dataset in zip(predictions, datasets, strict=True)
    ]
    cases = _cases(methods, true, shared_cases)
    patients, unreadable = score_methods(methods, true, cases, tolerance, lesion_iou)
    rows = [row for method in methods for row in method.rows]
    if not rows:
        reason = unreadable[0].message if unreadable else "Every mask holds only background."
        raise LaminaError(f"There is nothing to compare. {reason}")

    labels = dict(sorted({row.label: row.name for row in rows}.items()))
    unit: Unit = "mm" if any(row.unit == "mm" for row in rows) else "px"
    chosen = _in_pieces(methods[0]) if lesions is None else _named(lesions, labels)
    detections = [[detection(m, v, labels[v], patients) for v in sorted(chosen)] for m in methods]
    estimates = with_differences(
        [
            [*score_estimates(method, labels, unit), *(f1 for _, f1 in found)]
            for method, found in zip(methods, detections, strict=True)
        ]
    )
    results = tuple(
        Method(
            method.name, own[0].mean, own[0].difference, own[0].interval, own[0].p, tuple(own),
            lesions=tuple(counts for counts, _ in found),
            missing=tuple(name for name in patients if name not in method.given),
            failed=(*method.pairing.failed, *method.failed),
            unpaired=method.pairing.unpaired,
        )
        for method, own, found in zip(methods, estimates, detections, strict=True)
    )  # fmt: skip
    result = MethodComparison(
        results,
        cases=tuple(patients),
        patients=tuple(dict.fromkeys(patients.values())),
        unit=unit,
        tolerance=next(row.tolerance for row in rows if row.unit == unit),
        lesion_iou=lesion_iou,
        failed=tuple(unreadable),
        notes=(),
    )
    return replace(result, notes=(*chain(*notes), *true.numbering_notes, *caveats(result, methods)))


def method_names(predictions: Sequence[AnyMasks]) -> Iterator[str]:
    """The name of each folder, with as many of its parents as tell it from the others."""
    places = [one.root if isinstance(one, Dataset) else one for one in predictions]
    paths = [
        Path(place).resolve() if isinstance(place, str | os.PathLike) else Path(f"method {number}")
        for number, place in enumerate(places, 1)
    ]
    seen: Counter[Path] = Counter()
    for path in paths:
        others = [other.parts for other in paths if other != path]
        depth = 1
        while any(parts[-depth:] == path.parts[-depth:] for parts in others):
            depth += 1
        seen[path] += 1
        name = os.fsencode("/".join(path.parts[-depth:])).decode(errors="replace")
        yield name + (f" ({seen[path]})" if seen[path] > 1 else "")


def _cases(methods: Sequence[MethodScores], truth: Dataset, shared: bool) -> list[Case]:
    given = [method.given for method in methods]
    for method, own in zip(methods, given, strict=True):
        if not own:
            raise nothing_scored(method.dataset, truth, method.pairing)
    names = set.intersection(*given) if shared else set.union(*given)
    if not names:
        raise LaminaError("The methods have no case in common. Predict the same scans with each.")
    return [case for case in truth.cases if case.name in names]


def _in_pieces(method: MethodScores) -> set[int]:
    held = Counter(row.label for row in method.lesions if row.counts.true)
    several = Counter(row.label for row in method.lesions if row.counts.true > 1)
    return {label for label, count in several.items() if count >= _IN_PIECES * held[label]}


def _named(wanted: Collection[str | int], labels: Mapping[int, str]) -> set[int]:
    table, numbers = LabelTable(labels), {str(value): value for value in labels}
    keys = [str(item) for item in ([wanted] if isinstance(wanted, str) else wanted)]
    values = {key: numbers.get(key, table.find(key)) for key in keys}
    if unknown := [key for key, value in values.items() if value is None]:
        raise LaminaError(
            f"No mask holds the label {unknown[0]!r}, so it has no lesions to count. "
            f"Choose among {some(labels.values(), 20)}."
        )
    return {value for value in values.values() if value is not None}


ALL_LABELS = "mean"
_SCORES: tuple[Metric, ...] = ("dice", "hd95", "surface_dice")
# What a method earns on a patient where there is nothing to find, and it finds nothing.
_RIGHTLY_EMPTY: dict[Metric, float] = {"dice": 1.0, "surface_dice": 1.0, "lesion_f1": 1.0}

_Sample = tuple[float, str, int]  # a value, its patient and its label


def score_estimates(
    method: MethodScores, labels: Mapping[int, str], unit: Unit
) -> Iterator[Estimate]:
    """Each metric for the mean of all labels, then for each label."""
    for metric in _SCORES:
        samples = [
            (getattr(row, metric), row.patient, row.label)
            for row in method.rows
            if getattr(row, metric) is not None and (metric == "dice" or row.unit == unit)
        ]
        yield _estimate(metric, None, ALL_LABELS, samples)
        by_label = grouped(samples, lambda sample: sample[2])
        for label, name in labels.items():
            yield _estimate(metric, label, name, by_label.get(label, []))


def detection(
    method: MethodScores, label: int, name: str, patients: Mapping[str, str]
) -> tuple[Detection, Estimate]:
    """The counts of one label's lesions, and their F1. `patients` has the patient of each case."""
    true: list[_Sample] = []  # 1 for each lesion that is matched, and 0 for each other
    predicted: list[_Sample] = []
    for row in (row for row in method.lesions if row.label == label):
        for side, count in ((true, row.counts.true), (predicted, row.counts.predicted)):
            side += [(float(n < row.counts.found), row.patient, label) for n in range(count)]
    found = int(sum(value for value, *_ in true))
    false, answered = len(predicted) - found, len(patients) - len(method.lost)
    counts = Detection(
        label, name, len(true), found, false, *_proportion(true), *_proportion(predicted),
        false_per_case=false / answered if answered else None,
    )  # fmt: skip
    f1 = dict.fromkeys((patients[case] for case in method.lost), 0.0)
    f1 |= _by_patient(true + predicted)  # the share of all lesions that are matched
    samples = [(value, patient, label) for patient, value in f1.items()]
    return counts, _estimate("lesion_f1", label, name, samples)


def with_differences(methods: Sequence[Sequence[Estimate]]) -> list[list[Estimate]]:
    """Each method's estimates, with its differences from the first. All list them in one order."""
    first, *others = methods
    paired = [[_paired(*both) for both in zip(own, first, strict=True)] for own in others]
    tests = [
        (own, place, estimate.p_uncorrected)
        for own in paired
        for place, estimate in enumerate(own)
        if estimate.p_uncorrected is not None
    ]
    families = grouped(tests, lambda test: (first[test[1]].metric, first[test[1]].label is None))
    for family in families.values():
        for (own, place, _), p in zip(family, holm([test[2] for test in family]), strict=True):
            own[place] = replace(own[place], p=p)
    return [list(first), *paired]


def _paired(estimate: Estimate, first: Estimate) -> Estimate:
    ours, theirs = dict(estimate.by_patient), dict(first.by_patient)
    if estimate.metric in _RIGHTLY_EMPTY:
        right = dict.fromkeys([*ours, *theirs], _RIGHTLY_EMPTY[estimate.metric])
        ours, theirs = right | ours, right | theirs
    (found,) = against_first([[theirs], [ours]])
    if found is None:
        return estimate
    return replace(
        estimate,
        difference=found.mean,
        interval=found.interval,
        p_uncorrected=found.p_uncorrected,
        patients=found.patients,
    )


def _proportion(samples: Sequence[_Sample]) -> tuple[float | None, Interval | None]:
    hits, patients = [sample[0] for sample in samples], [sample[1] for sample in samples]
    return fmean(hits) if hits else None, proportion_interval(hits, patients)


def _estimate(metric: Metric, label: int | None, name: str, samples: Sequence[_Sample]) -> Estimate:
    return Estimate(metric, label, name, *_mean(samples), _by_patient(samples))


def _by_patient(samples: Sequence[_Sample]) -> dict[str, float]:
    return {
        patient: balanced_mean([s[0] for s in own], [s[2] for s in own]) or 0.0
        for patient, own in grouped(samples, lambda sample: sample[1]).items()
    }


def _mean(samples: Sequence[_Sample]) -> tuple[float | None, Interval | None]:
    values, patients, labels = zip(*samples, strict=True) if samples else ((), (), ())
    return balanced_mean(values, labels), interval(values, patients, labels)


FEW_PATIENTS = 10
_SHOWN_DICE = 5e-4


def caveats(result: MethodComparison, scores: Sequence[MethodScores]) -> Iterator[str]:
    """The notes of a comparison: cases that were missed or left out, and too few patients."""
    first = result.methods[0]
    for method in result.methods:
        if method.missing:
            yield (
                f"{method.name} has no mask for {len(method.missing)} of {len(result.cases)} "
                f"cases, which count as missed: {some(method.missing)}. If it was never given "
                "them, compare with `shared_cases=True`."
            )
        if method.failed:
            listed = some(failure.case for failure in method.failed)
            yield f"{method.name} failed on cases, which count as missed: {listed}."
        if method.unpaired:
            yield f"Left out of {method.name}, with no true mask: {some(method.unpaired)}."
    lacking = {name for method in scores for name in method.pairing.missing}
    if left_out := sorted(lacking - {*result.cases, *(failure.case for failure in result.failed)}):
        yield f"Left out for every method, for want of predictions: {some(left_out)}."
    if others := sorted(
        {r.case for method in scores for r in method.rows if r.unit != result.unit}
    ):
        yield f"The spacing of {some(others)} is unknown, so only their Dice counts."
    if result.unit == "px":
        yield "Spacing is unknown, so distances are in pixels. Give spacing_mm in dataset.toml."
    if (count := len(result.patients)) < FEW_PATIENTS:
        yield (
            f"With {count} patient{'s' * (count > 1)}, the intervals are too narrow to trust, and "
            f"p cannot fall below {2 / 2**count:.2g}."
        )
    if any(
        abs((method.dice or 0) - (first.dice or 0) - method.difference) > _SHOWN_DICE
        for method in result.methods
        if method.difference is not None
    ):
        yield (
            "Means are over each label's cases, and differences are over patients, so two means "
            "need not differ by exactly the difference."
        )
