"""What comparing returns, and its JSON, CSV and figure."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from lamina.core.files import write_csv
from lamina.scoring.protocols import DEFINITIONS, Unit
from lamina.scoring.results import Failure, Interval, listed

Metric = Literal["dice", "hd95", "surface_dice", "lesion_f1"]

_DEFINITIONS = {
    "difference": "the mean over patients of the method's score less the first method's",
    "p": "a two-sided sign-flip permutation test over patients, with Holm's correction among the "
    "methods for a mean of all labels, and among methods and labels for single labels",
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
    """How many of one label's lesions a method found, and how many it made up."""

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


@dataclass(frozen=True)
class MethodComparison:
    """The methods in the order given, all scored on the same `cases`. Distances are in `unit`."""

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

    def write_csv(self, path: str | Path) -> None:
        """Write a row for each method, metric and label."""
        columns = ["method"]
        for name in (field.name for field in fields(Estimate) if field.name != "by_patient"):
            columns += [f"{name}_low", f"{name}_high"] if name.endswith("interval") else [name]
        rows = []
        for method in self.methods:
            for estimate in method.estimates:
                row = {"method": method.name, **vars(estimate)}
                for name in ("mean_interval", "interval"):
                    row[f"{name}_low"], row[f"{name}_high"] = row[name] or (None, None)
                rows.append(row)
        write_csv(Path(path), columns, rows)

    def write_figure(self, path: str | Path) -> None:
        """Draw each patient's score beside the paired differences, as PDF, SVG, PNG or TIFF."""
        from lamina.scoring.comparison.figure import write_figure

        write_figure(self, Path(path))
