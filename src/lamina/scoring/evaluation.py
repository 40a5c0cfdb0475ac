"""`evaluate`: the scores of a set of predictions, with their means and intervals."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.text import some
from lamina.datasets import Dataset
from lamina.datasets.dataset import AnyMasks
from lamina.datasets.gathering import under_one_numbering
from lamina.datasets.pairing import Pairing, is_predicted, pair, patient_of, read_pair
from lamina.scoring.case_scores import CaseScores, score_case
from lamina.scoring.masks import as_predictions, as_truth
from lamina.scoring.overlap import Counts
from lamina.scoring.results import (
    DEFINITIONS,
    PAPER_NOTE,
    BoundaryError,
    Evaluation,
    Failure,
    Protocol,
    Score,
    Summary,
    Unit,
)
from lamina.scoring.statistics import balanced_mean, grouped, interval


def evaluate(
    predictions: AnyMasks,
    truth: AnyMasks,
    protocol: Protocol = "standard",
    *,
    tolerance: float | None = None,
) -> Evaluation:
    """Score each mask in `predictions` against the mask of the same name in `truth`.

    A case that cannot be scored is listed in the result, and the rest are scored.

    Args:
        predictions: A folder, a file, a data set or a cohort; a `LabelMap`, or a nibabel or
            SimpleITK image; or a list of masks, or a dict by name. Of a cohort, the model's own
            predictions are scored, whatever readers made of them.
        truth: The same, of true masks; of a cohort, its corrections. What its dataset.toml states
            wins. Two lists pair in their order.
        protocol: `standard`, or `paper` to compare with the tables of MERIT and TransUNet.
        tolerance: Of surface Dice, in each row's unit. By default 2 mm, 0.01 mm for OCT, or
            2 pixels without spacing.

    Example:
        >>> result = lamina.evaluate("masks", "data")
        >>> low, high = result.intervals["dice"]
        >>> len(result.cases), low < result.mean["dice"] < high
        (20, True)
    """
    if protocol not in DEFINITIONS:
        raise LaminaError(f"{protocol!r} is not a protocol. Use standard or paper.")
    check_tolerance(tolerance)
    own, notes = as_predictions(predictions)
    truth, predictions = under_one_numbering([as_truth(truth), own])
    description, pairing = truth.description, pair(predictions, truth)

    scored, failed = {}, list(pairing.failed)
    for case, true_case in pairing.pairs:
        try:
            scored[case.name] = score_case(
                *read_pair(predictions, case, truth, true_case),
                description,
                protocol,
                tolerance=tolerance,
                case=case.name,
                patient=patient_of(true_case, case),
            )
        except LaminaError as error:
            failed.append(Failure(case.name, str(error)))
    pairing = replace(pairing, failed=tuple(failed))
    if not scored:
        raise nothing_scored(predictions, truth, pairing)
    notes += [PAPER_NOTE] if protocol == "paper" else []
    if is_predicted(truth) and not is_predicted(predictions):
        notes.append(f"The truth, {truth.root}, holds predictions. Are the two arguments swapped?")
    return _assemble(scored, pairing, description, protocol, [*notes, *truth.numbering_notes])


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise LaminaError(f"The tolerance is {tolerance}. Give a distance of 0 or more.")


def nothing_scored(predictions: Dataset, truth: Dataset, pairing: Pairing) -> LaminaError:
    if pairing.failed:
        return LaminaError(f"No case could be scored. {pairing.failed[0].message}")
    return LaminaError(
        f"No mask in {predictions.root} ({some(pairing.unpaired, 3)}) has a namesake among "
        f"the true masks in {truth.root} ({some((c.name for c in truth.cases), 3)}). "
        "Give them the same names; a suffix such as _gt may differ."
    )


def _assemble(
    scored: Mapping[str, CaseScores],
    pairing: Pairing,
    description: Description,
    protocol: Protocol,
    notes: Sequence[str],
) -> Evaluation:
    rows = [row for case in scored.values() for row in case.rows]
    frames = [blank for case in scored.values() for blank in case.blanks]
    errors = [error for case in scored.values() for error in case.boundaries]
    if protocol == "paper":
        rows = _with_absent(rows, frames, description)
        rows = [row for row in rows if row.label not in scored[row.case].undrawn_labels]
    unit: Unit = "mm" if any(frame.unit == "mm" for frame in frames) else "px"
    whole = summarise_all(rows, frames, errors, unit)
    disordered = {name: case.columns_out_of_order for name, case in scored.items() if errors}
    labels = sorted(grouped(rows, lambda row: row.label).items())
    boundaries = grouped(errors, lambda error: error.boundary).values()
    return Evaluation(
        protocol=protocol,
        unit=unit,
        rows=tuple(rows),
        mean={**whole.mean, "columns_out_of_order": sum(disordered.values())}
        if errors
        else whole.mean,
        intervals=whole.intervals,
        labels={label: summarise_labels(own[0].name, own, unit) for label, own in labels},
        patients=by_patient(rows),
        cases=tuple(scored),
        boundary_rows=tuple(errors),
        boundaries=tuple(map(summarise_boundary, boundaries)),
        columns_out_of_order=disordered,
        failed=pairing.failed,
        missing=pairing.missing,
        unpaired=pairing.unpaired,
        notes=(*notes, *_undrawn_note(scored), *_notes(rows, pairing, description, protocol, unit)),
    )


def _with_absent(rows: list[Score], frames: list[Score], description: Description) -> list[Score]:
    """The rows, with one for each label that is in neither mask of a frame."""
    names = description.structures
    names |= {row.label: row.name for row in rows}
    present = {(row.case, row.frame, row.label): row for row in rows}
    return [
        present.get((blank.case, blank.frame, label)) or replace(blank, label=label, name=name)
        for blank in frames
        for label, name in sorted(names.items())
    ]


def _undrawn_note(scored: Mapping[str, CaseScores]) -> Iterator[str]:
    if cases := [name for name, case in scored.items() if case.undrawn_frames]:
        count = sum(case.undrawn_frames for case in scored.values())
        yield f"Not scored, as the truth leaves them undrawn: {count} frames of {some(cases)}."
    if cases := [name for name, case in scored.items() if case.undrawn_labels]:
        yield f"Not scored, as the truth leaves them undrawn: some labels of {some(cases)}."


def _notes(
    rows: Sequence[Score],
    pairing: Pairing,
    description: Description,
    protocol: Protocol,
    unit: Unit,
) -> Iterator[str]:
    if pairing.missing:
        yield f"Left out, as they have no prediction: {some(pairing.missing)}."
    if pairing.unpaired:
        yield f"Left out, as they have no true mask: {some(pairing.unpaired)}."
    if others := sorted({row.case for row in rows if row.unit != unit}):
        yield (
            f"The spacing of {some(others)} is unknown, so their distances are in pixels and are "
            "left out of the mean distances and the mean surface Dice."
        )
    if unit == "px" and protocol == "standard":
        yield "Spacing is unknown, so distances are in pixels. Give spacing_mm in dataset.toml."
    named = description.structures
    unnamed = {row.label: row.name for row in rows if row.label not in named}
    if description.labels and unnamed:
        yield f"Scored, though dataset.toml does not name them: labels {some(unnamed.values())}."
    if not rows:
        yield "Every mask holds only background, so there is no label to score."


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
