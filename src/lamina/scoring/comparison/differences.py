"""From each method's rows to means, paired differences and corrected tests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lamina.scoring.comparison.estimates import Detection, Estimate, Metric
from lamina.scoring.comparison.method_scores import MethodScores
from lamina.scoring.grouping import grouped
from lamina.scoring.protocols import Unit
from lamina.scoring.results import Interval
from lamina.scoring.statistics import balanced_mean, holm, interval, paired_difference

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
        label, name, len(true), found, false, *_mean(true), *_mean(predicted),
        false_per_case=false / answered if answered else None,
    )  # fmt: skip
    f1 = dict.fromkeys((patients[case] for case in method.lost), 0.0)
    f1 |= _by_patient(true + predicted)  # the share of all lesions that are matched
    samples = [(value, patient, label) for patient, value in f1.items()]
    return counts, _estimate("lesion_f1", label, name, samples)


def against_first(methods: Sequence[Sequence[Estimate]]) -> list[list[Estimate]]:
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
    if not ours.keys() & theirs.keys():
        return estimate
    found = paired_difference(ours, theirs)
    return replace(
        estimate,
        difference=found.mean,
        interval=found.interval,
        p_uncorrected=found.p_value,
        patients=found.patients,
    )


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
