"""A Bland–Altman plot of each measurement against the truth's."""

from collections.abc import Iterator, Mapping
from typing import Any

from lamina.datasets.text import some
from lamina.measures.results import Agreement, HeartFunction, Measurements
from lamina.report.quantities import HEART_QUANTITIES, quantity_title
from lamina.report.text_tables import UNKNOWN, number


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
