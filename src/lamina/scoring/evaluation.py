"""Scoring a set of predictions against a set of true masks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lamina import formats
from lamina.datasets import Case, Dataset
from lamina.datasets.text import some
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.labels import as_described
from lamina.scan import LabelMap
from lamina.scoring import summary
from lamina.scoring.case import CaseScores, score_case
from lamina.scoring.pairing import (
    Masks,
    Pairing,
    as_dataset,
    combined,
    is_predicted,
    pair,
    patient_of,
    renumbered,
)
from lamina.scoring.protocols import DEFINITIONS, PAPER_NOTE, Protocol, Unit
from lamina.scoring.results import Evaluation, Failure, Score


def evaluate(
    predictions: Masks,
    truth: Masks,
    protocol: Protocol = "standard",
    *,
    tolerance: float | None = None,
) -> Evaluation:
    """Score each mask in `predictions` against the mask of the same name in `truth`.

    Each is a mask, a folder of masks, or a data set. `tolerance` is that of surface Dice, in each
    row's unit. A case that cannot be scored is listed in the result, and the rest are scored.
    """
    if protocol not in DEFINITIONS:
        raise LaminaError(f"{protocol!r} is not a protocol. Use standard or paper.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise LaminaError(f"The tolerance is {tolerance}. Give a distance of 0 or more.")
    predictions, truth = as_dataset(predictions), as_dataset(truth)
    notes = [PAPER_NOTE] if protocol == "paper" else []
    if names := renumbered(predictions.description, truth.description):
        notes.append(
            f"{predictions.root} and {truth.root} give different values to {some(names)}. "
            "Labels were compared by value; renumber one of them if that is wrong."
        )
    if is_predicted(truth) and not is_predicted(predictions):
        notes.append(f"The truth, {truth.root}, holds predictions. Are the two arguments swapped?")
    description = combined(truth.description, predictions.description)
    truth = replace(truth, description=description)
    pairing = pair(predictions, truth)

    scored, failed = {}, list(pairing.failed)
    for case, true_case in pairing.pairs:
        try:
            scored[case.name] = score_case(
                *_read(predictions, case, truth, true_case),
                description,
                protocol,
                tolerance=tolerance,
                case=case.name,
                patient=patient_of(true_case, case),
            )
        except LaminaError as error:
            failed.append(Failure(case.name, str(error)))
    if failed and not scored:
        raise LaminaError(f"No case could be scored. {failed[0].message}")
    if not scored:
        raise LaminaError(
            f"No mask in {predictions.root} ({some(pairing.unpaired, 3)}) has a namesake among "
            f"the true masks in {truth.root} ({some((c.name for c in truth.cases), 3)}). "
            "Give them the same names; a suffix such as _gt may differ."
        )
    return _assemble(scored, replace(pairing, failed=tuple(failed)), description, protocol, notes)


def _read(
    predictions: Dataset, case: Case, truth: Dataset, true_case: Case
) -> tuple[LabelMap, LabelMap]:
    """Both masks on one grid. Either may be a segmentation that covers only part of its scan."""

    def onto(owner: Case, other: LabelMap) -> LabelMap:
        mask = formats.read_mask(owner.label or owner.file, like=other)
        return as_described(mask, truth.description, truth.dropped)

    true = truth.read_mask(true_case)
    try:
        return onto(case, true), true
    except LaminaError as refusal:
        try:
            predicted = replace(predictions, description=truth.description).read_mask(case)
            return predicted, onto(true_case, predicted)
        except LaminaError:
            raise refusal from None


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
    unit: Unit = "mm" if any(frame.unit == "mm" for frame in frames) else "px"
    whole = summary.summarise_all(rows, frames, errors, unit)
    disordered = {name: case.columns_out_of_order for name, case in scored.items() if errors}
    labels = sorted(summary.grouped(rows, lambda row: row.label).items())
    boundaries = summary.grouped(errors, lambda error: error.boundary).values()
    return Evaluation(
        protocol=protocol,
        unit=unit,
        rows=tuple(rows),
        mean={**whole.mean, "columns_out_of_order": sum(disordered.values())}
        if errors
        else whole.mean,
        intervals=whole.intervals,
        labels={label: summary.summarise_labels(own[0].name, own, unit) for label, own in labels},
        patients=summary.by_patient(rows),
        cases=tuple(scored),
        boundary_rows=tuple(errors),
        boundaries=tuple(map(summary.summarise_boundary, boundaries)),
        columns_out_of_order=disordered,
        failed=pairing.failed,
        missing=pairing.missing,
        unpaired=pairing.unpaired,
        notes=(*notes, *_notes(rows, pairing, description, protocol, unit)),
    )


def _with_absent(rows: list[Score], frames: list[Score], description: Description) -> list[Score]:
    """The rows, with one for each label that is in neither mask of a frame."""
    names = {label: description.labels[label] for label in description.foreground}
    names |= {row.label: row.name for row in rows}
    present = {(row.case, row.frame, row.label): row for row in rows}
    return [
        present.get((blank.case, blank.frame, label)) or replace(blank, label=label, name=name)
        for blank in frames
        for label, name in sorted(names.items())
    ]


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
    unnamed = {row.label: row.name for row in rows if row.label not in description.labels}
    if description.labels and unnamed:
        yield f"Scored, though dataset.toml does not name them: labels {some(unnamed.values())}."
    if not rows:
        yield "Every mask holds only background, so there is no label to score."
