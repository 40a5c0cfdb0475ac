"""What scoring returns, and its JSON and CSV forms."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from lamina.core.files import write_csv
from lamina.datasets.pairing import Failure
from lamina.scoring.protocols import DEFINITIONS, Protocol, Unit

Interval = tuple[float, float]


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


@dataclass(frozen=True)
class Evaluation:
    """The scores of a set of cases. Mean distances are in `unit`, from the rows in that unit."""

    protocol: Protocol
    unit: Unit
    rows: tuple[Score, ...]
    mean: Mapping[str, float | None]
    intervals: Mapping[str, Interval | None]
    labels: Mapping[int, Summary]
    patients: Mapping[str, Mapping[str, float | None]]  # `dice` and `dice_pooled` of each
    cases: tuple[str, ...]
    boundary_rows: tuple[BoundaryError, ...]
    boundaries: tuple[Summary, ...]
    columns_out_of_order: Mapping[str, int]  # by case; empty without layers
    failed: tuple[Failure, ...]
    missing: tuple[str, ...]  # true masks with no prediction, in the splits that were predicted
    unpaired: tuple[str, ...]  # predictions with no true mask
    notes: tuple[str, ...]

    @property
    def definitions(self) -> Mapping[str, str]:
        return DEFINITIONS[self.protocol]

    def to_json(self) -> dict[str, Any]:
        """Everything as plain values, with None for what is not defined."""
        content = asdict(self)
        content["labels"] = [{"label": key, **entry} for key, entry in content["labels"].items()]
        return listed({"definitions": dict(self.definitions), **content})

    def write_csv(self, path: Path) -> None:
        """Write the rows, with one more for each case that was not scored."""
        columns = [field.name for field in fields(Score)]
        named = {"protocol": self.protocol, "hd95_definition": self.definitions["hd95"]}
        rows: list[dict[str, object]] = [asdict(row) | named for row in self.rows]
        rows += [asdict(failure) | {"outcome": "failed"} for failure in self.failed]
        rows += [{"case": case, "outcome": "no prediction"} for case in self.missing]
        rows += [{"case": case, "outcome": "no truth"} for case in self.unpaired]
        write_csv(path, [*columns, *named, "message"], rows)


def listed(value: Any) -> Any:
    """`value` with lists for its tuples, as JSON gives it back."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return [listed(item) for item in value] if isinstance(value, tuple | list) else value
