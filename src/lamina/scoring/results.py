"""What `evaluate` returns, with the definitions of its metrics under each protocol."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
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
    to_frame,
    with_interval,
)
from lamina.core.files import write_csv
from lamina.datasets.pairing import Failure
from lamina.scoring.statistics import Interval, grouped

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Protocol = Literal["standard", "paper"]
Unit = Literal["mm", "px"]

TOLERANCE = 2.0  # of surface Dice, in millimetres or pixels
OCT_TOLERANCE_MM = 0.01  # a whole retina is thinner than the usual tolerance

_COMMON = {
    "dice": "2|P∩T| / (|P| + |T|), over a whole picture, volume or frame",
    "dice_pooled": "Dice of the voxel counts summed over a patient's cases; the mean over labels, "
    "then over patients",
    "iou": "|P∩T| / (|P| + |T| − |P∩T|)",
    "recall": "|P∩T| / |T|, the pixel accuracy of one label",
    "pixel_accuracy": "the share of a case's labelled voxels that are right, with all background "
    "values as one class",
    "mean_pixel_accuracy": "the mean recall of the scored labels in a case's truth",
    "mean_surface_distance": "the mean distance from each voxel of either border to the other",
    "surface_dice": "the share of both borders' voxels within the tolerance of the other border",
    "boundary_error": "the mean absolute distance along columns between the predicted and the "
    "true boundary",
    "columns_out_of_order": "predicted columns in which a layer lies below a later layer",
    "mean": "each label's mean over cases, then the mean over labels",
    "interval": "95% percentile bootstrap that resamples patients",
}

DEFINITIONS: dict[str, dict[str, str]] = {
    "standard": {
        "hd95": "the larger of the two directed 95th percentiles between border voxels",
        "empty": "a missed label has Dice 0 and the scan's diagonal as its distances; a label "
        "that is absent but predicted has Dice 0 and no distances; one in neither mask is left out",
        **_COMMON,
    },
    "paper": {
        "hd95": "the 95th percentile of both directions pooled, between border voxels, in voxels",
        "empty": "a label that is absent but predicted has Dice 1; a label that is not predicted "
        "has Dice 0; both have HD95 0",
        **_COMMON,
    },
}

PAPER_NOTE = (
    "The paper protocol exists only to compare with the tables of MERIT and TransUNet. It rewards "
    "false and missed organs, and ignores spacing. Report the standard protocol."
)


@dataclass(frozen=True)
class Score:
    """One label in one case, or in one frame (from 1) of a 4D case. Distances are in `unit`.

    `pixel_accuracy` and `mean_pixel_accuracy` belong to the case, and repeat in each of its rows.
    """

    case: str
    patient: str
    frame: int | None
    label: int
    name: str
    outcome: Literal["found", "missed", "spurious", "absent"]
    dice: float
    iou: float
    recall: float | None
    hd95: float | None
    mean_surface_distance: float | None
    surface_dice: float
    tolerance: float
    unit: Unit
    pixel_accuracy: float | None
    mean_pixel_accuracy: float | None
    true_voxels: int
    predicted_voxels: int
    shared_voxels: int


@dataclass(frozen=True)
class BoundaryError:
    """One layer boundary (0 is the top) in one case, over the `columns` where both masks have it.

    `columns_missed` counts the columns where only the truth has it.
    """

    case: str
    patient: str
    frame: int | None
    boundary: int
    name: str
    error_px: float | None
    error_um: float | None
    columns: int
    columns_missed: int


@dataclass(frozen=True)
class Summary:
    """Means by metric, with 95% intervals over patients where there are two or more."""

    name: str
    cases: int
    mean: Mapping[str, float | None]
    intervals: Mapping[str, Interval | None]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns: the scores of a set of cases.

    Attributes:
        protocol: `standard` or `paper`.
        unit: Of the mean distances, which come from the rows in that unit.
        rows: The scores of each case and label.
        mean: By metric, such as `dice` or `hd95`, the mean over labels of each label's mean.
        intervals: The 95% interval of each of those, over patients.
        labels: Each label's means and intervals.
        patients: Each patient's `dice` and `dice_pooled`.
        cases: The names of the cases that were scored.
        boundary_rows: The error of each case and layer boundary.
        boundaries: Each boundary's mean error.
        columns_out_of_order: By case, the predicted A-scans whose layers are out of order.
        failed: The cases that could not be scored, and why.
        missing: True masks with no prediction, in the splits that were predicted.
        unpaired: Predictions with no true mask.
        notes: What to know before quoting the scores.
    """

    protocol: Protocol
    unit: Unit
    rows: tuple[Score, ...]
    mean: Mapping[str, float | None]
    intervals: Mapping[str, Interval | None]
    labels: Mapping[int, Summary]
    patients: Mapping[str, Mapping[str, float | None]]
    cases: tuple[str, ...]
    boundary_rows: tuple[BoundaryError, ...]
    boundaries: tuple[Summary, ...]
    columns_out_of_order: Mapping[str, int]
    failed: tuple[Failure, ...]
    missing: tuple[str, ...]
    unpaired: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def definitions(self) -> Mapping[str, str]:
        return DEFINITIONS[self.protocol]

    def to_json(self) -> dict[str, Any]:
        """Everything as plain values, with None for what is not defined."""
        content = asdict(self)
        content["labels"] = [{"label": key, **entry} for key, entry in content["labels"].items()]
        return listed({"definitions": dict(self.definitions), **content})

    def write_csv(self, path: str | Path) -> None:
        """Write the rows, with one more for each case that was not scored."""
        columns = [field.name for field in fields(Score)]
        named = {"protocol": self.protocol, "hd95_definition": self.definitions["hd95"]}
        rows: list[dict[str, object]] = [asdict(row) | named for row in self.rows]
        rows += [asdict(failure) | {"outcome": "failed"} for failure in self.failed]
        rows += [{"case": case, "outcome": "no prediction"} for case in self.missing]
        rows += [{"case": case, "outcome": "no truth"} for case in self.unpaired]
        write_csv(Path(path), [*columns, *named, "message"], rows)

    def to_frame(self, table: str = "rows") -> "DataFrame":
        """A flat table, as a pandas data frame.

        Args:
            table: `rows` (each case and label), `labels` (means and intervals), `patients`,
                `boundaries` (each case and layer boundary) or `failed`.
        """
        tables: dict[str, list[Cells]] = {
            "rows": [vars(row) for row in self.rows],
            "labels": [{"label": label} | _flat(own) for label, own in self.labels.items()],
            "patients": [{"patient": name, **own} for name, own in self.patients.items()],
            "boundaries": [vars(row) for row in self.boundary_rows],
            "failed": [vars(row) for row in self.failed],
        }
        return to_frame(chosen_table(table, tables))

    def plot(self) -> "Figure":
        """A matplotlib figure of the Dice and HD95 of each case, by label, with their medians."""
        labels = grouped(self.rows, lambda row: row.label)
        places = range(len(labels))
        with journal_figure(TWO_COLUMNS_INCHES, 0.7 + 0.3 * len(labels)) as figure:
            left, right = figure.subplots(1, 2, sharey=True)
            for place, rows in zip(places, labels.values(), strict=True):
                distances = [r.hd95 for r in rows if r.hd95 is not None and r.unit == self.unit]
                for axes, values in ((left, [row.dice for row in rows]), (right, distances)):
                    if values:
                        heights = place + np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
                        axes.scatter(values, heights, 7, COLOURS[1], alpha=0.6, linewidths=0)
                        axes.vlines(np.median(values), place - 0.35, place + 0.35, "black")
            left.set_yticks(places, [fill(rows[0].name, 22) for rows in labels.values()])
            left.set(xlabel="Dice", ylim=(len(labels) - 0.5, -0.5))
            right.set_xlabel(f"HD95 ({self.unit})")
        return figure

    def __repr__(self) -> str:
        dice = with_interval(self.mean["dice"], self.intervals["dice"])
        distance = with_interval(self.mean["hd95"], None, ".3g")
        failed = f"; {len(self.failed)} failed" if self.failed else ""
        cases = counted(len(self.cases), "case")
        return f"<Evaluation of {cases}: Dice {dice}, HD95 {distance} {self.unit}{failed}>"

    def _repr_html_(self) -> str:
        whole = Summary("mean", len(self.cases), self.mean, self.intervals)
        titles = {"dice": "Dice", "hd95": f"HD95 ({self.unit})", "surface_dice": "surface Dice"}
        rows = [
            {"label": own.name}
            | {title: with_interval(own.mean[k], own.intervals[k]) for k, title in titles.items()}
            for own in (whole, *self.labels.values())
        ]
        return html_table(rows, f"{counted(len(self.cases), 'case')}, with 95% intervals")


def _flat(summary: Summary) -> dict[str, object]:
    cells: dict[str, object] = {"name": summary.name, "cases": summary.cases}
    for metric, mean in summary.mean.items():
        low, high = summary.intervals[metric] or (None, None)
        cells |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
    return cells


def listed(value: Any) -> Any:
    """`value` with lists for its tuples, as JSON gives it back."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return [listed(item) for item in value] if isinstance(value, tuple | list) else value
