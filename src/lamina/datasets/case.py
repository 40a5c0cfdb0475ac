"""One case of a data set: its files, who made its mask, and what its row of a table states."""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from lamina.core.description import Drawn
from lamina.core.errors import LaminaError

Split = Literal["train", "valid", "test"]
Phase = Literal["ed", "es"]
Eye = Literal["left", "right"]
Decision = Literal["accepted", "flagged"]
# A person; a model; a model, and a reviewer accepted it; a person, correcting a model's mask.
Author = Literal["person", "model", "accepted", "corrected"]
Fact = Literal["eye", "centre", "review_score", "height_cm", "weight_kg", "visit_day"]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
# The columns that describe the scan, and so hold for every mask of it.
SCAN_COLUMNS = (
    *("phase", "eye", "laterality", "centre_column", "centre_slice"),
    *("visit", "visit_day", "height_cm", "weight_kg"),
)
# The least and the most that can be meant. Beyond them lie other units.
BODY = {"height_cm": (20, 280), "weight_kg": (0, 650)}

_EYES: dict[str, Eye] = {
    **dict.fromkeys(("left", "l", "os"), "left"),
    **dict.fromkeys(("right", "r", "od"), "right"),
}
_PHASES: dict[Phase, str] = {
    "ed": r"ed|(end[ _-]?)?diastol(e|ic)",
    "es": r"es|(end[ _-]?)?systol(e|ic)",
}
_DECISIONS: dict[str, Decision] = {"accepted": "accepted", "flagged": "flagged"}


class Centre(NamedTuple):
    """The centre of the ETDRS grid, in pixels."""

    column: float
    slice: float


@dataclass(frozen=True)
class PredictionRecord:
    """What `predict` and a reviewer said of a case. `uncertainty` is relative to the table."""

    failed: bool = False
    message: str = ""
    review_score: float | None = None
    reasons: tuple[str, ...] = ()
    uncertainty: Path | None = None
    from_split: Split | None = None
    decision: Decision | None = None


@dataclass(frozen=True)
class Case:
    """One scan and its mask.

    The fields `phase` (with `phase_text`, as written), `visit`, `visit_day`, `height_cm`,
    `weight_kg`, `eye`, `centre` and `prediction` are read from `extra`, so they cannot disagree
    with it. A cell that cannot be read leaves its field None, and a message in `faults`.

    Args:
        name: The case's name, which is safe as a file name.
        images: A file for each channel of the scan.
        label: The mask, if there is one.
        patient: Cases of one patient stay in one split.
        split: `train`, `valid` or `test`, if it is given.
        extra: The other cells of the case's row, by their columns in lower case.
        author: Who made the mask: a `person`, a `model`, a model whose mask a reviewer `accepted`,
            or a person who `corrected` a model's mask.
        flagged: Whether a reviewer rejected this very mask. It is then never trained on.
        drawn: `all`, or `slices` if a slice with no label is unlabelled.
        undrawn: The labels that nobody drew in this case, so that its background may hold them.
        held_out: Whether the patient of a scan with no mask is for validation, so never trains.

    Example:
        >>> from pathlib import Path
        >>> from lamina.datasets import Case
        >>> Case("a", (Path("a.vol"),), None, extra={"eye": "OS"}).eye
        'left'
    """

    name: str
    images: tuple[Path, ...]
    label: Path | None
    patient: str = ""
    split: Split | None = None
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    author: Author = "person"
    flagged: bool = False
    drawn: Drawn = "all"
    undrawn: tuple[int, ...] = ()
    held_out: bool = False
    phase: Phase | None = field(init=False, compare=False, repr=False)
    phase_text: str = field(init=False, compare=False, repr=False)
    visit: str = field(init=False, compare=False, repr=False)
    visit_day: float | None = field(init=False, compare=False, repr=False)
    height_cm: float | None = field(init=False, compare=False, repr=False)
    weight_kg: float | None = field(init=False, compare=False, repr=False)
    eye: Eye | None = field(init=False, compare=False, repr=False)
    centre: Centre | None = field(init=False, compare=False, repr=False)
    prediction: PredictionRecord | None = field(init=False, compare=False, repr=False)
    faults: Mapping[Fact, str] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        row = _Row(self.name, self.extra)
        object.__setattr__(self, "phase", row.phase())
        object.__setattr__(self, "phase_text", row.cell("phase"))
        object.__setattr__(self, "visit", row.cell("visit"))
        object.__setattr__(self, "visit_day", row.quantity("visit_day", "180"))
        object.__setattr__(self, "height_cm", row.quantity("height_cm", "172"))
        object.__setattr__(self, "weight_kg", row.quantity("weight_kg", "68.5"))
        object.__setattr__(self, "eye", row.eye())
        object.__setattr__(self, "centre", row.centre())
        object.__setattr__(self, "prediction", row.prediction(self.label))
        object.__setattr__(self, "faults", row.faults)

    @property
    def file(self) -> Path:
        """The file that stands for this case in a message."""
        return self.images[0] if self.images else self.label or Path(self.name)

    def require(self, *facts: Fact) -> None:
        """Refuse to go on if the cell of one of `facts` could not be read."""
        if messages := [self.faults[fact] for fact in facts if fact in self.faults]:
            raise LaminaError(" ".join(messages))


def parse_eye(text: str | None) -> Eye | None:
    """The eye that an argument names."""
    if text and text.casefold() not in _EYES:
        raise LaminaError(f"{text!r} is not an eye. Use left or right (OS or OD).")
    return _EYES[text.casefold()] if text else None


@dataclass
class _Row:
    case: str
    cells: Mapping[str, str]
    faults: dict[Fact, str] = field(default_factory=dict)

    def phase(self) -> Phase | None:
        """Any other phase, such as a contrast phase, is no fault: it is not the heart's."""
        text = self.cell("phase").casefold()
        return next((p for p, words in _PHASES.items() if text and re.fullmatch(words, text)), None)

    def eye(self) -> Eye | None:
        try:
            return parse_eye(self.cell("eye") or self.cell("laterality"))
        except LaminaError as error:
            self.faults["eye"] = f"The eye of {self.case} in its table: {error}"
            return None

    def quantity(self, column: Fact, example: str) -> float | None:
        """A comma before one or two last digits can only be a decimal one."""
        text, (least, most) = self.cell(column), BODY.get(column, (-math.inf, math.inf))
        value = _number(re.sub(r",(?=\d\d?$)", ".", text))
        thousands = column == "visit_day" and re.fullmatch(r"[1-9]\d?\.\d{3}", text)
        if value is not None and least < value < most and not thousands:
            return value
        if text.casefold() not in ("", "na", "n/a", "nan", "-"):
            self.faults[column] = (
                f"The {column} of {self.case} in its table is {text!r:.40}, and is not used. "
                f"Give a number in that unit, such as {example}, or leave it empty."
            )
        return None

    def centre(self) -> Centre | None:
        cells = self.cell("centre_column"), self.cell("centre_slice")
        column, index = map(_number, cells)
        if column is not None and index is not None:
            return Centre(column, index)
        if any(cells):
            self.faults["centre"] = (
                f"centre_column and centre_slice of {self.case} are {cells[0]!r:.40} and "
                f"{cells[1]!r:.40}. Give two numbers, such as 255.5 and 24, or leave both empty."
            )
        return None

    def prediction(self, label: Path | None) -> PredictionRecord | None:
        # A user's own table may have a status too, which counts only where it explains no mask.
        if "review_score" not in self.cells and (label or "status" not in self.cells):
            return None
        score, uncertainty = self.cell("review_score"), self.cell("uncertainty")
        if score and _number(score) is None:
            self.faults["review_score"] = (
                f"The review_score of {self.case} in cases.csv is {score!r:.40}. "
                "Give a number with a decimal point, such as 0.25, or leave it empty."
            )
        return PredictionRecord(
            failed=self.cell("status").casefold() == "failed",
            message=self.cell("message"),
            review_score=_number(score),
            reasons=tuple(filter(None, self.cell("reasons").split("; "))),
            uncertainty=Path(uncertainty) if uncertainty else None,
            from_split=SPLIT_NAMES.get(self.cell("from_split")),
            decision=_DECISIONS.get(self.cell("decision").casefold()),
        )

    def cell(self, column: str) -> str:
        return (self.cells.get(column) or "").strip()


def _number(text: str) -> float | None:
    try:
        return float(text) if text and math.isfinite(float(text)) else None
    except ValueError:
        return None
