"""The view of all cases together: headline figures, what is amiss, tables and plots."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lamina.core.description import Description
from lamina.datasets.text import some
from lamina.measures.results import Measurements, Visit
from lamina.report.agreement_plots import agreement_plots
from lamina.report.case_view import CaseView
from lamina.report.quantities import HEART_QUANTITIES, quantity_title
from lamina.report.score_tables import score_tables, score_tiles
from lamina.report.text_tables import UNKNOWN, TextRow, TextTable, number, table
from lamina.report.wall_tables import wall_table
from lamina.scoring import Evaluation
from lamina.scoring.grouping import grouped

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
    failed = sum(bool(view.failure) for view in views)
    tiles = [("Cases", f"{len(views):,}", f"{failed or 'none'} failed")]
    tables, notes = _measurements(measured, views), list(measured.notes)
    if (hearts := len({row.study for row in measured.segments})) > 1:
        tables += wall_table(f"Wall, mean of {hearts} hearts", measured.segments)
    tables += _changes(measured.visits)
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
    shown = [view for view in views if not view.failure]
    if names := [view.name for view in shown if view.problems]:
        yield f"With a problem, so shown or measured only in part: {some(names)}."
    if names := [view.name for view in shown if view.warnings]:
        yield f"With a warning, which stands beside the case: {some(names)}."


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
        TextRow([heart.study, heart.note or "A part is not in its masks."], case=heart.cases[0])
        for heart in measured.heart
        if not known or any(getattr(heart, key) is None for key in known)
    ]
    return table("Hearts with missing numbers", ("", "Why"), rows)
