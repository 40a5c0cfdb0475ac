"""Comparing sets of predictions against one truth."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.core.labels import name_key
from lamina.datasets import Case, Dataset
from lamina.datasets.gathering import as_dataset, under_one_numbering
from lamina.datasets.pairing import Masks, pair
from lamina.datasets.text import some
from lamina.scoring.comparison.caveats import caveats
from lamina.scoring.comparison.differences import against_first, detection, score_estimates
from lamina.scoring.comparison.estimates import Method, MethodComparison
from lamina.scoring.comparison.method_scores import MethodScores, score_methods
from lamina.scoring.evaluation import check_tolerance, nothing_scored
from lamina.scoring.lesions import LESION_IOU
from lamina.scoring.protocols import Unit

_IN_PIECES = 0.25  # of the true masks that hold a label, for its lesions to be counted


def compare(
    predictions: Sequence[Masks] | Mapping[str, Masks],
    truth: Masks,
    *,
    tolerance: float | None = None,
    lesions: Collection[str | int] | None = None,
    lesion_iou: float = LESION_IOU,
    shared_cases: bool = False,
) -> MethodComparison:
    """Score several methods on the same cases, and test each against the first, by patient.

    A case that one method has and another lacks or fails counts as missed for the other.

    Args:
        predictions: Two or more folders of masks, from any program or reader. A dict names them.
        truth: A data set or a folder of true masks.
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
    if isinstance(predictions, Masks) or len(predictions) < 2:
        raise LaminaError("Give two or more sets of predictions to compare. `evaluate` scores one.")
    check_tolerance(tolerance)
    if not 0 <= lesion_iou <= 1:
        raise LaminaError(f"The lesion IoU is {lesion_iou}. Give a number from 0 to 1.")
    if not isinstance(predictions, Mapping):
        predictions = dict(zip(method_names(predictions), predictions, strict=True))
    true, *datasets = under_one_numbering([*map(as_dataset, (truth, *predictions.values()))])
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
    estimates = against_first(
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
    return replace(result, notes=(*true.numbering_notes, *caveats(result, methods)))


def method_names(predictions: Sequence[Masks]) -> Iterator[str]:
    """The name of each folder, with as many of its parents as tell it from the others."""
    paths = [Path(p.root if isinstance(p, Dataset) else p).resolve() for p in predictions]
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
    values = {str(value): value for value in labels} | {name_key(n): v for v, n in labels.items()}
    keys = [name_key(str(item)) for item in ([wanted] if isinstance(wanted, str) else wanted)]
    if unknown := [key for key in keys if key not in values]:
        raise LaminaError(
            f"No mask holds the label {unknown[0]!r}, so it has no lesions to count. "
            f"Choose among {some(labels.values(), 20)}."
        )
    return {values[key] for key in keys}
