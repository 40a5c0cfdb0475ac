"""From the scores of single cases to means and intervals."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean

from lamina.scoring.grouping import grouped
from lamina.scoring.overlap import Counts
from lamina.scoring.protocols import Unit
from lamina.scoring.results import BoundaryError, Score, Summary
from lamina.scoring.statistics import balanced_mean, interval

Sample = tuple[float | None, str, Hashable]  # a value, its patient, and the group it counts in


def summarise_labels(name: str, rows: Sequence[Score], unit: Unit) -> Summary:
    """The means of the metrics that belong to a label."""
    return _summary(name, len({row.case for row in rows}), _label_samples(rows, unit))


def summarise_boundary(rows: Sequence[BoundaryError]) -> Summary:
    return _summary(rows[0].name, len({row.case for row in rows}), _boundary_samples(rows))


def summarise_all(
    rows: Sequence[Score], frames: Sequence[Score], errors: Sequence[BoundaryError], unit: Unit
) -> Summary:
    """The means of everything. `frames` has one row for each case or frame."""
    samples = _label_samples(rows, unit)
    for metric in ("pixel_accuracy", "mean_pixel_accuracy"):
        samples[metric] = [(getattr(row, metric), row.patient, None) for row in frames]
    if errors:
        samples |= _boundary_samples(errors)
    return _summary("mean", len({row.case for row in frames}), samples)


def by_patient(rows: Sequence[Score]) -> dict[str, dict[str, float | None]]:
    return {
        patient: {
            "dice": balanced_mean([row.dice for row in own], [row.label for row in own]),
            "dice_pooled": _pooled_dice(own),
        }
        for patient, own in grouped(rows, lambda row: row.patient).items()
    }


def _pooled_dice(rows: Sequence[Score]) -> float | None:
    totals: dict[int, Counts] = defaultdict(Counts)
    for row in rows:
        totals[row.label] += Counts(row.shared_voxels, row.predicted_voxels, row.true_voxels)
    scores = [total.dice for total in totals.values() if total.dice is not None]
    return fmean(scores) if scores else None


def _label_samples(rows: Sequence[Score], unit: Unit) -> dict[str, list[Sample]]:
    def of(metric: str, chosen: Sequence[Score]) -> list[Sample]:
        return [(getattr(row, metric), row.patient, row.label) for row in chosen]

    patients = grouped(rows, lambda row: row.patient)
    alike = [row for row in rows if row.unit == unit]
    return {
        **{metric: of(metric, rows) for metric in ("dice", "iou", "recall")},
        "dice_pooled": [(_pooled_dice(own), patient, None) for patient, own in patients.items()],
        **{name: of(name, alike) for name in ("hd95", "mean_surface_distance", "surface_dice")},
    }


def _boundary_samples(rows: Sequence[BoundaryError]) -> dict[str, list[Sample]]:
    return {
        "boundary_error_px": [(row.error_px, row.patient, row.boundary) for row in rows],
        "boundary_error_um": [(row.error_um, row.patient, row.boundary) for row in rows],
    }


def _summary(name: str, cases: int, samples: Mapping[str, Sequence[Sample]]) -> Summary:
    means, intervals = {}, {}
    for metric, entries in samples.items():
        defined = [entry for entry in entries if entry[0] is not None]
        values, patients, groups = zip(*defined, strict=True) if defined else ((), (), ())
        means[metric] = balanced_mean(values, groups)
        intervals[metric] = interval(values, patients, groups)
    return Summary(name, cases, means, intervals)
