"""The view of all cases together: headline figures, scores, the worst cases and agreement."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from statistics import fmean
from typing import Any

import numpy as np

from lamina.description import Description
from lamina.measures.results import Agreement, HeartFunction, Measurements
from lamina.report.table import UNKNOWN, Row, Table, distance_unit, number, table
from lamina.scoring import Evaluation
from lamina.scoring.grouping import grouped
from lamina.scoring.results import Summary

WORST_CASES = 10
# The endings of the names of quantities, and how they are written.
_UNITS = {"_ml": "ml", "_percent": "%", "_g": "g", "_um": "µm", "_mm2": "mm²", "_mm3": "mm³"}
_HEART = [field.name for field in fields(HeartFunction) if field.name.endswith(tuple(_UNITS))]
_WORDS = {"lv": "LV", "rv": "RV", "edv": "end-diastolic volume", "esv": "end-systolic volume"}


def case_dice(evaluation: Evaluation) -> dict[str, float]:
    """Each case's mean Dice over its labels."""
    cases = grouped(evaluation.rows, lambda row: row.case)
    return {case: fmean(row.dice for row in rows) for case, rows in cases.items()}


def score_tiles(evaluation: Evaluation, description: Description) -> Iterator[tuple[str, str, str]]:
    """(name, value, detail) for each headline score."""
    for metric, name, decimals, scale, unit in (
        ("dice", "Mean Dice", 3, 1, ""),
        ("hd95", "Mean HD95", None, *distance_unit(evaluation.unit, description)),
        ("boundary_error_um", "Boundary error", None, 1, "µm"),
    ):
        if evaluation.mean.get(metric) is not None:
            mean, ends = _estimate(evaluation, metric, decimals, scale)
            detail = f"95% interval {ends}" if ends else "one patient, so no interval"
            yield name, f"{mean} {unit}".strip(), detail


def _estimate(
    scores: Evaluation | Summary, metric: str, decimals: int | None = None, scale: float = 1
) -> tuple[str, str]:
    """A mean, and its interval if it has one."""
    mean = scores.mean.get(metric)
    ends = (number(scale * end, decimals) for end in scores.intervals.get(metric) or ())
    return number(mean and scale * mean, decimals), " to ".join(ends)


def score_tables(
    evaluation: Evaluation, description: Description, review_scores: Mapping[str, float | None]
) -> list[Table]:
    def cell(scores: Summary, metric: str, decimals: int | None = None, scale: float = 1) -> str:
        mean, ends = _estimate(scores, metric, decimals, scale)
        return f"{mean} ({ends})" if ends else mean

    whole = Summary("Mean", len(evaluation.cases), evaluation.mean, evaluation.intervals)
    scale, unit = distance_unit(evaluation.unit, description)
    metrics = {
        "Dice": ("dice", 3, 1),
        "IoU": ("iou", 3, 1),
        f"HD95, {unit}": ("hd95", None, scale),
        f"Mean surface distance, {unit}": ("mean_surface_distance", None, scale),
    }
    scores = [
        Row([own.name, str(own.cases), *(cell(own, *metric) for metric in metrics.values())], label)
        for label, own in (*evaluation.labels.items(), (None, whole))
    ]
    terms, patients = evaluation.definitions, len(evaluation.patients)
    notes = (
        f"In brackets: a {terms['interval']} (n = {patients})" if patients > 1 else "",
        f"HD95 is {terms['hd95']}",
        terms["empty"],
    )
    boundaries = [
        Row([own.name, cell(own, "boundary_error_um"), cell(own, "boundary_error_px")])
        for own in evaluation.boundaries
    ]
    return [
        *table("Scores", ("", "Cases", *metrics), scores, *notes),
        *_worst(evaluation, review_scores),
        *table("Mean absolute error of each boundary", ("", "µm", "Pixels"), boundaries),
    ]


def _worst(evaluation: Evaluation, review_scores: Mapping[str, float | None]) -> list[Table]:
    dice = case_dice(evaluation)
    scores = grouped(evaluation.rows, lambda row: row.case)
    rows = []
    for case in sorted(dice, key=dice.__getitem__)[:WORST_CASES]:
        worst = min(scores[case], key=lambda row: row.dice)
        cells = [case, number(dice[case], 3), worst.name, number(worst.dice, 3)]
        rows.append(Row([*cells, number(review_scores.get(case), 2)], case=case))
    columns = ("", "Mean Dice", "Worst label", "Its Dice", "Review score")
    return table("Worst cases", columns, rows)


def measurement_table(measured: Measurements) -> list[Table]:
    """The spread of each measurement over the cases."""
    samples: list[tuple[str, str, int | None, float | None]] = []
    for heart in measured.heart:
        samples += [(key, "", None, getattr(heart, key)) for key in _HEART]
    for layer in measured.thickness:
        key = "thickness_px" if layer.thickness_um is None else "thickness_um"
        samples.append((key, layer.name, layer.label, getattr(layer, key)))
    if not any(sample[3] is not None for sample in samples):
        samples = [("volume_ml", row.name, row.label, row.volume_ml) for row in measured.rows]
    rows = []
    known = (sample for sample in samples if sample[3] is not None)
    for (quantity, name, label), own in grouped(known, lambda sample: sample[:3]).items():
        least, low, median, high, most = map(
            number, np.percentile([sample[3] or 0 for sample in own], [0, 25, 50, 75, 100])
        )
        cells = [str(len(own)), median, f"{low} to {high}", f"{least} to {most}"]
        rows.append(Row([", ".join(_title(quantity, name)), *cells], label))
    return table("Measurements", ("", "n", "Median", "Quartiles", "Range"), rows)


def plots(measured: Measurements) -> Iterator[dict[str, Any]]:
    """A Bland–Altman plot for each quantity. A point of a cardiac cycle opens end-diastole."""
    cases = {heart.study: heart.ed_case for heart in measured.heart}
    for agreement in sorted(measured.agreement, key=lambda own: "ejection" not in own.quantity):
        if agreement.quantity in _HEART:
            yield _plot(replace(agreement, name=""), cases)
        else:
            yield _plot(agreement, {})


def _plot(agreement: Agreement, cases: Mapping[str, str | None]) -> dict[str, Any]:
    title, unit = _title(agreement.quantity, agreement.name)
    limits = [end for end in (agreement.lower_limit, agreement.upper_limit) if end is not None]
    facts = {
        "n =": str(agreement.count),
        "mean absolute error": f"{number(agreement.mean_absolute_error)} {unit}",
        "ICC": number(agreement.icc, 3),
    }
    return {
        "title": title,
        "label": agreement.label,
        "unit": unit,
        "bias": agreement.bias,
        "limits": limits,
        "note": " · ".join(f"{name} {value}" for name, value in facts.items() if value != UNKNOWN),
        "points": [
            {"name": name, "case": cases.get(name, name), "mean": (a + b) / 2, "difference": a - b}
            for name, a, b in agreement.points
        ],
    }


def _title(quantity: str, name: str) -> tuple[str, str]:
    """A quantity in words, and its unit."""
    ending = next((ending for ending in _UNITS if quantity.endswith(ending)), "_px")
    words = " ".join(_WORDS.get(word, word) for word in quantity.removesuffix(ending).split("_"))
    words = "size" if words == "voxels" else words
    title = f"{name}: {words}" if name else words[0].upper() + words[1:]
    return title, _UNITS.get(ending, "pixels")
