"""A comparison as a figure for a journal: each patient's score, beside the paired differences."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.files import atomic
from lamina.scoring.comparison.estimates import Estimate, MethodComparison, Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ENDINGS = (".pdf", ".svg", ".png", ".tif", ".tiff")
_WIDTH_INCHES = 180 / 25.4  # two columns
_TITLES: dict[Metric, str] = {"dice": "Dice", "lesion_f1": "Lesion F1"}
# Okabe and Ito's colours, for colour-blind readers, and a marker each, for print in grey.
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osD^vPX*"
_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "xtick.major.width": 0.6,
    "ytick.left": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # text stays text, as publishers ask
    "svg.fonttype": "none",
}


def check_ending(path: Path) -> None:
    if path.suffix.lower() not in ENDINGS:
        raise LaminaError(f"{path} cannot be the figure. End its name in {', '.join(ENDINGS)}.")


def p_text(p: float | None) -> str:
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def write_figure(comparison: MethodComparison, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    check_ending(path)
    methods = comparison.methods
    panels = {metric: rows for metric in _TITLES if (rows := comparison.by_label(metric))}
    inches = [len(rows) * (0.12 + 0.14 * len(methods)) for rows in panels.values()]
    size = _WIDTH_INCHES, sum(inches) + 0.65 * len(panels) + 0.15 + 0.17 * -(-len(methods) // 4)
    with rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(
            len(panels), 2, sharey="row", squeeze=False, height_ratios=inches, width_ratios=(5, 4)
        )
        for (left, right), (metric, rows) in zip(grid, panels.items(), strict=True):
            _draw(left, right, rows)
            shown = {patient for row in rows for own in row for patient in own.by_patient}
            left.set_xlabel(f"{_TITLES[metric]} of each patient (n = {len(shown)})")
            right.set_xlabel(fill(f"Difference from {methods[0].name}, with 95% interval", 52))
        for letter, axes in zip("abcd", grid.flat, strict=False):
            axes.set_title(letter, loc="left", fontweight="bold", fontsize=9)
        keys = [Line2D([], [], linestyle="", **_marks(n)) for n in range(len(methods))]
        names = [fill(method.name, 26) for method in methods]
        figure.legend(keys, names, loc="outside upper center", ncols=4, frameon=False)
        with atomic(path) as scratch:
            tiff = path.suffix.lower() in (".tif", ".tiff")
            options: dict[str, Any] = {"pil_kwargs": {"compression": "tiff_lzw"}} if tiff else {}
            figure.savefig(scratch, dpi=300, **options)


def _draw(left: "Axes", right: "Axes", rows: Sequence[Sequence[Estimate]]) -> None:
    step = 0.84 / len(rows[0])
    for place, row in enumerate(rows):
        if place % 2 == 0:
            for axes in (left, right):
                axes.axhspan(place - 0.5, place + 0.5, color="0.955", linewidth=0, zorder=0)
        for n, estimate in enumerate(row):
            y = place + (n - (len(row) - 1) / 2) * step
            _draw_patients(left, list(estimate.by_patient.values()), y, step, n)
            if estimate.difference is not None:
                if estimate.interval:
                    right.hlines(y, *estimate.interval, _marks(n)["color"], linewidth=1.1)
                right.plot(estimate.difference, y, **_marks(n))
                _beside(right, p_text(estimate.p), y)
    right.axvline(0, color=_COLOURS[0], linewidth=0.6, linestyle=(0, (4, 2)), zorder=1)
    right.text(1.03, 1.02, "p (Holm)", transform=right.transAxes, va="bottom")
    right.margins(x=0.08)
    right.locator_params(axis="x", nbins=5)
    names = [fill(row[0].name, 22, max_lines=2, placeholder="…") for row in rows]
    left.set_yticks(range(len(rows)), names)
    left.set_ylim(len(rows) - 0.5, -0.5)
    if rows[0][0].label is None:
        left.get_yticklabels()[0].set_fontweight("bold")


def _draw_patients(axes: "Axes", values: Sequence[float], y: float, step: float, n: int) -> None:
    """A dot for each patient, under a box of the quartiles and the median."""
    if not values:
        return
    marks = _marks(n)
    spread = np.random.default_rng(0).uniform(-0.22, 0.22, len(values)) * step
    marks.update(markersize=2.4, alpha=0.6 if len(values) < 100 else 0.25)
    axes.plot(values, y + spread, linestyle="", **marks)
    low, median, high = np.percentile(values, [25, 50, 75])
    axes.barh(y, high - low, 0.76 * step, low, fill=False, ec=marks["color"], linewidth=0.7)
    axes.vlines(median, y - 0.38 * step, y + 0.38 * step, marks["color"], linewidth=1.5)
    axes.use_sticky_edges = False


def _beside(axes: "Axes", text: str, y: float) -> None:
    axes.text(1.03, y, text, transform=axes.get_yaxis_transform(), va="center")


def _marks(n: int) -> dict[str, Any]:
    colour, marker = _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 4.5, "markeredgewidth": 0}
