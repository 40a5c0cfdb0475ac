"""The report's view of all cases: headline figures, tables and Bland–Altman plots."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any

import numpy as np

from lamina.cohort import STATUSES
from lamina.core.description import Description
from lamina.core.text import some
from lamina.measures import Measurements
from lamina.measures.rows import Agreement, HeartFunction, Visit
from lamina.report.cases import CaseView
from lamina.scoring import Evaluation
from lamina.scoring.results import Summary
from lamina.scoring.statistics import grouped
from lamina.viewer.tables import (
    UNKNOWN,
    TextRow,
    TextTable,
    distance_unit,
    number,
    table,
    wall_table,
    why_missing,
)

_UNITS = {"_ml": "ml", "_percent": "%", "_g": "g", "_um": "µm", "_mm2": "mm²", "_mm3": "mm³"}
_WORDS = {"lv": "LV", "rv": "RV", "edv": "end-diastolic volume", "esv": "end-systolic volume"}

HEART_QUANTITIES = [f.name for f in fields(HeartFunction) if f.name.endswith(tuple(_UNITS))]


def quantity_title(quantity: str, name: str) -> tuple[str, str]:
    """A quantity of the structure `name` in words, and its unit."""
    ending = next((ending for ending in _UNITS if quantity.endswith(ending)), "_px")
    words = " ".join(_WORDS.get(word, word) for word in quantity.removesuffix(ending).split("_"))
    words = "size" if words == "voxels" else words
    title = f"{name}: {words}" if name else words[0].upper() + words[1:]
    return title, _UNITS.get(ending, "pixels")


_LEADING = (
    *("lv_ejection_fraction_percent", "lv_edv_ml", "myocardial_mass_g"),
    *("all_layers_central_um", "all_layers_thickness_um"),
)
_Sample = tuple[str, str, int | None, float | None]  # quantity, name, label and value


def summary_view(
    views: Sequence[CaseView],
    measured: Measurements,
    evaluation: Evaluation | None,
    description: Description,
    warnings: Sequence[str],
) -> dict[str, Any]:
    """`warnings` are those that belong to no one case."""
    counts = Counter(view.status for view in views)
    statuses = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    tiles = [("Cases", f"{len(views):,}", statuses)]
    tables, notes = _measurements(measured, views), list(measured.notes)
    if (hearts := len({row.study for row in measured.segments})) > 1:
        tables += wall_table(f"Wall, mean of {hearts} hearts", measured.segments)
    tables += _changes(measured.visits) + _readings(views)
    if evaluation:
        tiles += score_tiles(evaluation, description)
        scores = {view.name: view.score for view in views}
        tables = score_tables(evaluation, description, scores) + tables
        # Both say which cases had no partner.
        notes = [*evaluation.notes, *(n for n in notes if n not in measured.pairing_notes)]
        if len(evaluation.cases) < len(views):
            notes.insert(0, f"The scores cover {len(evaluation.cases)} of {len(views)} cases.")
    titles = {view.mask_title for view in views if not view.failure}
    plots = agreement_plots(measured, titles.pop() if len(titles) == 1 else "Mask")
    notes = [*_marked(views), *notes, *warnings]
    return {"tiles": tiles, "notes": notes, "tables": tables, "plots": list(plots)}


def _marked(views: Sequence[CaseView]) -> Iterator[str]:
    if names := [view.name for view in views if view.problems and not view.failure]:
        yield f"Shown or measured only in part: {some(names)}."


def _readings(views: Sequence[CaseView]) -> list[TextTable]:
    """Each case that lacks numbers or has a note, with the cause."""
    rows = []
    for view in views:
        held = [own.message for own in view.findings if own.severity in ("withhold", "invalid")]
        causes = [view.failure] if view.failure else held if view.status == "withheld" else []
        if causes or view.note or view.status in ("flagged", "excluded"):
            cells = [view.status, " ".join(causes), view.reader, view.note]
            rows.append(TextRow([view.name, *(cell or UNKNOWN for cell in cells)], case=view.name))
    columns = ("", "Status", "Cause", "Reader", "Note")
    return table("Cases that are held back or have a note", columns, rows)


def _measurements(measured: Measurements, views: Sequence[CaseView]) -> list[TextTable]:
    """The spread of each measurement over the cases, and who is not in it."""
    samples: list[_Sample] = []
    for heart in measured.heart:
        samples += [(key, "", None, getattr(heart, key)) for key in HEART_QUANTITIES]
    for layer in measured.thickness:
        key = "thickness_px" if layer.thickness_um is None else "thickness_um"
        samples.append((key, layer.name, layer.label, getattr(layer, key)))
    total = len(measured.heart) or len(views)
    if not any(sample[3] is not None for sample in samples):
        samples = [("volume_ml", row.name, row.label, row.volume_ml) for row in measured.rows]
        total = len(views)
    rows = []
    known = (sample for sample in samples if sample[3] is not None)
    for (quantity, name, label), own in grouped(known, lambda sample: sample[:3]).items():
        least, low, median, high, most = map(
            number, np.percentile([sample[3] or 0 for sample in own], [0, 25, 50, 75, 100])
        )
        count = f"{len(own)} of {total}" if len(own) < total else str(len(own))
        cells = [count, median, f"{low} to {high}", f"{least} to {most}"]
        rows.append(TextRow([", ".join(quantity_title(quantity, name)), *cells], label))
    columns = ("", "n", "Median", "Quartiles", "Range")
    return table("Measurements", columns, rows) + _hearts_left_out(measured)


def _changes(visits: Sequence[Visit]) -> list[TextTable]:
    """The leading measurements at each later visit, with their change since the first."""
    later = [visit for visit in visits if visit.changes]
    shared = list(dict.fromkeys(key for visit in later for key in visit.changes))
    keys = [key for key in _LEADING if key in shared] or shared[: len(_LEADING)]
    rows = []
    for visit in later:
        cells = [
            f"{number(visit.values[key])} ({'+' * (change > 0)}{number(change)})"
            if (change := visit.changes.get(key)) is not None
            else UNKNOWN
            for key in keys
        ]
        who = visit.patient + f", {visit.eye}" * bool(visit.eye)
        days = number(visit.days_since_first, 0)
        rows.append(TextRow([who, visit.visit or UNKNOWN, days, *cells], case=visit.cases[0]))
    titles = (", ".join(quantity_title(key, "")) for key in keys)
    return table("Change since the first visit", ("", "Visit", "Days", *titles), rows)


def _hearts_left_out(measured: Measurements) -> list[TextTable]:
    """The hearts that lack a number which others have."""
    known = [k for k in HEART_QUANTITIES if any(getattr(h, k) is not None for h in measured.heart)]
    rows = [
        TextRow([heart.study, why_missing(heart)], case=heart.cases[0])
        for heart in measured.heart
        if not known or any(getattr(heart, key) is None for key in known)
    ]
    return table("Hearts with missing numbers", ("", "Why"), rows)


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


def agreement_plots(measured: Measurements, mask_title: str) -> Iterator[dict[str, Any]]:
    """Each point leads to the case, and the frame, that it was measured on."""
    hearts = {heart.study: heart for heart in measured.heart}
    for agreement in sorted(measured.agreement, key=lambda own: "ejection" not in own.quantity):
        cycles = hearts if agreement.quantity in HEART_QUANTITIES else {}
        yield _plot(agreement, cycles) | {"mask_title": mask_title}


def _plot(agreement: Agreement, hearts: Mapping[str, HeartFunction]) -> dict[str, Any]:
    title, unit = quantity_title(agreement.quantity, "" if hearts else agreement.name)
    limits = [end for end in (agreement.lower_limit, agreement.upper_limit) if end is not None]
    left_out = agreement.left_out
    facts = {
        "n =": str(agreement.count) + f" of {agreement.count + len(left_out)}" * bool(left_out),
        "mean absolute error": f"{number(agreement.mean_absolute_error)} {unit}",
        "ICC": number(agreement.icc, 3),
    }
    points = [
        {"name": name, "mean": (a + b) / 2, "difference": a - b}
        | (_moment(hearts[name], agreement.quantity) if name in hearts else {"case": name})
        for name, a, b in agreement.points
    ]
    warning = f"Left out, with no value to compare: {some(left_out)}. This flatters the agreement."
    return {
        "title": title,
        "label": agreement.label,
        "unit": unit,
        "bias": agreement.bias,
        "limits": limits,
        "note": " · ".join(f"{name} {value}" for name, value in facts.items() if value != UNKNOWN),
        "left_out": warning if left_out else "",
        "points": points,
    }


def _moment(heart: HeartFunction, quantity: str) -> dict[str, Any]:
    systolic = quantity in ("lv_esv_ml", "rv_esv_ml")
    return {
        "case": heart.case_of(quantity),
        "frame": heart.es_frame if systolic else heart.ed_frame,
    }
