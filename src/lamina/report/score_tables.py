"""Scores over all cases: headline figures, each label's, and the worst cases."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from lamina.core.description import Description
from lamina.report.text_tables import TextRow, TextTable, distance_unit, number, table
from lamina.scoring import Evaluation
from lamina.scoring.grouping import grouped
from lamina.scoring.results import Summary

WORST_CASES = 10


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
) -> list[TextTable]:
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
        TextRow(
            [own.name, str(own.cases), *(cell(own, *metric) for metric in metrics.values())], label
        )
        for label, own in (*evaluation.labels.items(), (None, whole))
    ]
    terms, patients = evaluation.definitions, len(evaluation.patients)
    notes = (
        f"In brackets: a {terms['interval']} (n = {patients})" if patients > 1 else "",
        f"HD95 is {terms['hd95']}",
        terms["empty"],
    )
    boundaries = [
        TextRow([own.name, cell(own, "boundary_error_um"), cell(own, "boundary_error_px")])
        for own in evaluation.boundaries
    ]
    return [
        *table("Scores", ("", "Cases", *metrics), scores, *notes),
        *_worst(evaluation, review_scores),
        *table("Mean absolute error of each boundary", ("", "µm", "Pixels"), boundaries),
    ]


def _worst(evaluation: Evaluation, review_scores: Mapping[str, float | None]) -> list[TextTable]:
    dice = case_dice(evaluation)
    scores = grouped(evaluation.rows, lambda row: row.case)
    rows = []
    for case in sorted(dice, key=dice.__getitem__)[:WORST_CASES]:
        worst = min(scores[case], key=lambda row: row.dice)
        cells = [case, number(dice[case], 3), worst.name, number(worst.dice, 3)]
        rows.append(TextRow([*cells, number(review_scores.get(case), 2)], case=case))
    columns = ("", "Mean Dice", "Worst label", "Its Dice", "Review score")
    return table("Worst cases", columns, rows)
