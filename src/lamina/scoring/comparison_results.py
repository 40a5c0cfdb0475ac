"""What `compare` returns, and its JSON, CSV and figure."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lamina.core.display import (
    COLOURS,
    TWO_COLUMNS_INCHES,
    Cells,
    chosen_table,
    counted,
    html_table,
    journal_figure,
    save_figure,
    to_frame,
    with_interval,
)
from lamina.core.files import write_csv
from lamina.scoring.results import DEFINITIONS, Failure, Unit, listed
from lamina.scoring.statistics import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

Metric = Literal["dice", "hd95", "surface_dice", "lesion_f1"]

_TITLES: dict[Metric, str] = {"dice": "Dice", "lesion_f1": "Lesion F1"}
_MARKERS = "osD^vPX*"  # one for each method, for print in grey
_DEFINITIONS = {
    "difference": "the mean over patients of the method's score less the first method's",
    "p": "a two-sided sign-flip permutation test over patients, with Holm's correction among the "
    "methods for a mean of all labels, and among methods and labels for single labels",
    "sensitivity": "found / true lesions, over all cases. Each end of its interval is the further "
    "of the exact (Clopper–Pearson) one and a bootstrap over patients; so for precision",
    "no_mask": "a case that a method lacks or fails counts as missed, with Dice 0",
    "lesion_f1": "2 × found / (true + predicted) of a label's connected pieces, matched one to "
    "one where their IoU reaches lesion_iou; for each patient, then the mean",
}


@dataclass(frozen=True)
class Estimate:
    """One metric of one method, for one label or (None) for the mean of all.

    `difference` is this method less the first, over the paired `patients`, with its 95% `interval`.
    `p` is corrected for the number of tests. The first method has none of these.
    """

    metric: Metric
    label: int | None
    name: str
    mean: float | None
    mean_interval: Interval | None
    by_patient: Mapping[str, float]
    difference: float | None = None
    interval: Interval | None = None
    p: float | None = None
    p_uncorrected: float | None = None
    patients: int | None = None


@dataclass(frozen=True)
class Detection:
    """How many of one label's lesions a method found, and how many of its own are false."""

    label: int
    name: str
    true: int
    found: int
    false: int
    sensitivity: float | None
    sensitivity_interval: Interval | None
    precision: float | None
    precision_interval: Interval | None
    false_per_case: float | None  # among the cases that the method gave a mask for


@dataclass(frozen=True)
class Method:
    """One set of predictions. `dice` to `p` repeat its estimate of the mean Dice."""

    name: str
    dice: float | None
    difference: float | None
    interval: Interval | None
    p: float | None
    estimates: tuple[Estimate, ...]
    lesions: tuple[Detection, ...]
    missing: tuple[str, ...]  # cases with no prediction, which count as missed
    failed: tuple[Failure, ...]  # these count as missed too
    unpaired: tuple[str, ...]  # predictions with no true mask


@dataclass(frozen=True, repr=False)
class MethodComparison:
    """What `compare` returns: the `methods` in the order given, all scored on the same `cases`.

    Distances are in `unit`. `notes` has what to know before quoting the comparison.
    """

    methods: tuple[Method, ...]
    cases: tuple[str, ...]
    patients: tuple[str, ...]
    unit: Unit
    tolerance: float  # of surface Dice
    lesion_iou: float
    failed: tuple[Failure, ...]  # true masks that could not be read
    notes: tuple[str, ...]

    def by_label(self, metric: str) -> list[tuple[Estimate, ...]]:
        """Every method's estimate, for the mean and for each label. One label is its own mean."""
        rows = zip(*(method.estimates for method in self.methods), strict=True)
        chosen = [row for row in rows if row[0].metric == metric]
        return chosen[1:] if len(chosen) == 2 and chosen[0][0].label is None else chosen

    def to_json(self) -> dict[str, Any]:
        """Everything as plain values, with None for what is not defined."""
        shared = ("dice", "hd95", "surface_dice", "empty", "mean", "interval")
        definitions = {key: DEFINITIONS["standard"][key] for key in shared} | _DEFINITIONS
        return listed({**asdict(self), "definitions": definitions})

    def to_frame(self, table: str = "estimates") -> "DataFrame":
        """A flat table, as a pandas data frame.

        Args:
            table: `estimates` has a row for each method, metric and label; `patients` adds the
                patient to those; `lesions` has a row for each method and counted label.
        """
        tables = {
            "estimates": self._estimates,
            "patients": self._patients,
            "lesions": self._lesions,
        }
        return to_frame(chosen_table(table, tables)())

    def write_csv(self, path: str | Path) -> None:
        """Write a row for each method, metric and label."""
        rows = self._estimates()
        write_csv(Path(path), list(rows[0]), rows)

    def plot(self) -> "Figure":
        """A matplotlib figure of each patient's score, beside the paired differences."""
        return _figure(self)

    def write_figure(self, path: str | Path) -> None:
        """Write `plot()` as PDF, SVG, PNG or TIFF."""
        save_figure(self.plot(), Path(path))

    def __repr__(self) -> str:
        dice = ", ".join(f"{m.name} {with_interval(m.dice, None)}" for m in self.methods)
        return f"<MethodComparison of {counted(len(self.patients), 'patient')}: Dice {dice}>"

    def _repr_html_(self) -> str:
        rows = [
            {
                "method": method.name,
                "Dice": with_interval(method.dice, method.estimates[0].mean_interval),
                "difference": with_interval(method.difference, method.interval, "+.3f"),
                "p": p_text(method.p),
            }
            for method in self.methods
        ]
        return html_table(rows, f"{counted(len(self.patients), 'patient')}, with 95% intervals")

    def _estimates(self) -> list[Cells]:
        return [_flat(method, own) for method in self.methods for own in method.estimates]

    def _lesions(self) -> list[Cells]:
        return [_flat(method, own) for method in self.methods for own in method.lesions]

    def _patients(self) -> list[Cells]:
        return [
            {"method": method.name, "metric": own.metric, "label": own.label, "name": own.name}
            | {"patient": patient, "score": score}
            for method in self.methods
            for own in method.estimates
            for patient, score in own.by_patient.items()
        ]


def _flat(method: Method, row: Estimate | Detection) -> Cells:
    cells: dict[str, object] = {"method": method.name}
    for name, value in vars(row).items():
        if name.endswith("interval"):
            cells[f"{name}_low"], cells[f"{name}_high"] = value or (None, None)
        elif name != "by_patient":
            cells[name] = value
    return cells


def p_text(p: float | None) -> str:
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _figure(comparison: MethodComparison) -> "Figure":
    from matplotlib.lines import Line2D

    methods = comparison.methods
    panels = {metric: rows for metric in _TITLES if (rows := comparison.by_label(metric))}
    inches = [len(rows) * (0.12 + 0.14 * len(methods)) for rows in panels.values()]
    height = sum(inches) + 0.65 * len(panels) + 0.15 + 0.17 * -(-len(methods) // 4)
    with journal_figure(TWO_COLUMNS_INCHES, height) as figure:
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
            axes.spines.left.set_visible(False)
            axes.tick_params(left=False)
        keys = [Line2D([], [], linestyle="", **_marks(n)) for n in range(len(methods))]
        names = [fill(method.name, 26) for method in methods]
        figure.legend(keys, names, loc="outside upper center", ncols=4)
    return figure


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
    right.axvline(0, color=COLOURS[0], linewidth=0.6, linestyle=(0, (4, 2)), zorder=1)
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
    colour, marker = COLOURS[n % len(COLOURS)], _MARKERS[n % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 4.5, "markeredgewidth": 0}
