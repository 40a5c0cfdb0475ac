"""One case of a data set: its files, who made its mask, and what is known of its scan."""

import datetime
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from lamina.core.description import Drawn
from lamina.core.errors import Finding, LaminaError
from lamina.core.tables import CellError, Row, is_date, is_missing
from lamina.core.text import composed

Split = Literal["train", "valid", "test"]
Phase = Literal["ed", "es"]
Eye = Literal["left", "right"]
Decision = Literal["accepted", "flagged"]
# A person; a model; a model, and a reviewer accepted it; a person, correcting a model's mask.
Author = Literal["person", "model", "accepted", "corrected"]

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
MAX_AGE_YEARS = 90  # anyone older counts as 90, since a greater age can identify a person
# The least and the most that can be meant. Beyond them lie other units, and placeholders.
BODY = {"height_cm": (20, 280), "weight_kg": (0, 650), "heart_rate_bpm": (10, 900)}

CASE_COLUMNS = ("case", "image", "label", "patient", "split")
# The columns that describe the scan, and so hold for every mask of it.
SCAN_COLUMNS = (
    *("phase", "eye", "centre_column", "centre_slice", "visit", "visit_day", "date", "condition"),
    *("height_cm", "weight_kg", "sex", "age_years", "heart_rate_bpm"),
)
# The columns that say how a mask was made. Some are Lamina's only beside the column that is given.
_BOOKKEEPING = {
    **dict.fromkeys(("made_by", "drawn", "undrawn", "finished_slices", "review_score"), ()),
    "scan_digest": ("finished_slices",),
    **dict.fromkeys(("status", "reasons", "uncertainty", "message", "model"), ("review_score",)),
    **dict.fromkeys(("decision", "note"), ("review_score", "made_by", "prediction")),
    **dict.fromkeys(("prediction", "digest", "rejected"), ("decision",)),
}
_UNITS: dict[str, dict[str, float]] = {
    "height_cm": {"cm": 1, "m": 100, "in": 2.54},
    "weight_kg": {"kg": 1, "g": 0.001, "lb": 0.45359237, "lbs": 0.45359237},
    "heart_rate_bpm": {"bpm": 1, "/min": 1},
    "age_years": {"years": 1, "yrs": 1, "y": 1, "months": 1 / 12, "m": 1 / 12},
    "visit_day": {
        **dict.fromkeys(("days", "day", "d"), 1),
        **dict.fromkeys(("weeks", "week", "wk", "w"), 7),
        **dict.fromkeys(("months", "month", "mo", "m"), 365.25 / 12),
        **dict.fromkeys(("years", "year", "yr", "y"), 365.25),
    },
}
# Columns that give a field in another unit, or in none.
_OTHER_UNITS = {
    "height_cm": {"height": "", "height_m": "m", "height_in": "in"},
    "weight_kg": {"weight": "", "weight_lb": "lb"},
}
COLUMNS = (
    *(*CASE_COLUMNS, *SCAN_COLUMNS, *_BOOKKEEPING, "laterality", "from_split", "left_out"),
    *(column for others in _OTHER_UNITS.values() for column in others),
)
SYNONYMS = {
    heading: column
    for column, headings in {
        "image": "images, image path, image file",
        "label": "labels, mask, masks, label path, mask path, segmentation",
        "case": "case id, case name",
        "patient": "patient id, subject, subject id, participant, participant id",
        "date": "scan date, study date, exam date, visit date, acquisition date",
        "sex": "gender, patient sex",
        "age_years": "age, age y, age yr, age yrs, patient age",
        "heart_rate_bpm": "heart rate, hr bpm",
        "height": "body height, patient height, patient size",
        "height_cm": "body height cm, patient height cm",
        "height_m": "body height m, patient height m",
        "weight": "body weight, patient weight",
        "weight_kg": "body weight kg, patient weight kg",
        "height_in": "height inches",
        "weight_lb": "weight lbs",
    }.items()
    for heading in headings.split(", ")
}

_EYES: dict[str, Eye] = {
    **dict.fromkeys(("left", "l", "os", "le", "left eye"), "left"),
    **dict.fromkeys(("right", "r", "od", "re", "right eye"), "right"),
}
_SEXES = {
    **dict.fromkeys(("female", "f", "w", "woman"), "female"),
    **dict.fromkeys(("male", "m", "man"), "male"),
    **dict.fromkeys(("other", "o"), "other"),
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


class UnreadCells(NamedTuple):
    """The cells of one field that could not be read, by their columns, and why."""

    cells: Mapping[str, str]
    cause: str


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


@dataclass(frozen=True, repr=False)
class Case:
    """One scan and its mask, with what a table or the scan's header says of them.

    Args:
        name: The case's name, which is safe as a file name.
        images: A file for each channel of the scan.
        label: The mask, if there is one.
        patient: Cases of one patient stay in one split.
        split: `train`, `valid` or `test`, if it is given.
        extra: The user's own columns of the case's row, by their headings in lower case.
        author: Who made the mask: a `person`, a `model`, a model whose mask a reviewer `accepted`,
            or a person who `corrected` a model's mask.
        flagged: Whether a reviewer rejected this very mask. It is then never trained on.
        drawn: `all`, or `slices` if a slice with no label is unlabelled.
        undrawn: The labels that nobody drew in this case, so that its background may hold them.
        held_out: Whether the patient of a scan with no mask is for validation, so never trains.
        visit: The visit's name.
        visit_day: The day of the visit, counted from any start that the patient's visits share.
        date: The date of the scan, if a table states it.
        condition: What sets this scan apart from others of its visit, such as `stress`.
        phase_text: The phase, as it was written. `phase` is the heart's, if it names one.
        eye: Which eye was scanned.
        centre: The centre of the ETDRS grid.
        height_cm: The patient's height.
        weight_kg: The patient's weight.
        sex: `female`, `male` or `other`; or else the study's own code.
        age_years: The patient's age, which is 90 for anyone older.
        heart_rate_bpm: The heart rate during the scan.
        from_split: The split that a predicted case was taken from.
        left_out: The other series of the scan's study, and why each was not taken.
        study_series: The title and path of each of those series, and of the scan's own.
        findings: What was noticed about the case while it was listed.
        bookkeeping: The cells that say how the mask was made, such as `status` and `drawn`.
        unread: For each field whose cell could not be read, that cell and the cause.

    Example:
        >>> from pathlib import Path
        >>> from lamina.datasets import Case
        >>> case = Case("a", (Path("a.vol"),), None).with_cells({"eye": "OS", "site": "Oslo"})
        >>> case.eye, case.extra
        ('left', {'site': 'Oslo'})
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
    visit: str = ""
    visit_day: float | None = None
    date: datetime.date | None = None
    condition: str = ""
    phase_text: str = ""
    eye: Eye | None = None
    centre: Centre | None = None
    height_cm: float | None = None
    weight_kg: float | None = None
    sex: str | None = None
    age_years: float | None = None
    heart_rate_bpm: float | None = None
    from_split: Split | None = None
    left_out: str = ""
    study_series: tuple[tuple[str, Path], ...] = ()
    findings: tuple[Finding, ...] = ()
    bookkeeping: Mapping[str, str] = field(default_factory=dict, hash=False)
    unread: Mapping[str, UnreadCells] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # A column that Lamina knows goes to its field, even if it was given as the user's own.
        if not _READERS_COLUMNS.isdisjoint(self.extra) or _bookkeeping_in(self.extra, self):
            for name, value in self._parsed(self.extra, own={}).items():
                object.__setattr__(self, name, value)
        if self.age_years is not None and self.age_years > MAX_AGE_YEARS:
            object.__setattr__(self, "age_years", MAX_AGE_YEARS)

    def __repr__(self) -> str:
        facts = {"patient": self.patient, "split": self.split, "visit": self.visit}
        stated = "".join(f", {key}={value!r}" for key, value in facts.items() if value)
        return f"Case({self.name!r}{stated}{'' if self.label else ', label=None'})"

    @property
    def file(self) -> Path:
        """The file that stands for this case in a message."""
        return self.images[0] if self.images else self.label or Path(self.name)

    @property
    def phase(self) -> Phase | None:
        """End-diastole or end-systole. None for any other phase, such as a contrast phase."""
        text = self.phase_text.casefold()
        return next((phase for phase, words in _PHASES.items() if re.fullmatch(words, text)), None)

    @property
    def faults(self) -> dict[str, str]:
        """A message for each field whose cell could not be read."""
        return {
            name: f"The {' and '.join(cells)} of {self.name} in its table is "
            f"{' and '.join(f'{cell!r:.40}' for cell in cells.values())}, and is not used: {cause}."
            for name, (cells, cause) in self.unread.items()
        }

    @property
    def cells(self) -> dict[str, str]:
        """The case's row as text, less `CASE_COLUMNS`. `with_cells` reads it back."""
        values = {
            "phase" if name == "phase_text" else name: getattr(self, name) for name in _READERS
        }
        if centre := values.pop("centre"):
            values |= {"centre_column": centre.column, "centre_slice": centre.slice}
        return {
            **self.extra,
            **{column: _as_text(v) for column, v in values.items() if v not in (None, "")},
            **self.bookkeeping,
            **{column: cell for cells, _ in self.unread.values() for column, cell in cells.items()},
        }

    @property
    def prediction(self) -> PredictionRecord | None:
        """What the row of a folder of predictions says, if this case comes from one."""
        row = Row(self.bookkeeping)
        if "review_score" not in row:
            return None
        return PredictionRecord(
            failed=row.get("status", "").casefold() in ("failed", "pending"),
            message=row.get("message", ""),
            review_score=None if "review_score" in self.unread else row.number("review_score"),
            reasons=tuple(filter(None, row.get("reasons", "").split("; "))),
            uncertainty=Path(row["uncertainty"]) if row.get("uncertainty") else None,
            from_split=self.from_split,
            decision=_DECISIONS.get(row.get("decision", "").casefold()),
        )

    def as_row(self) -> dict[str, object]:
        """The case as a flat row of typed values, less whatever is not known."""
        files = {"image": "|".join(map(str, self.images)), "label": self.label and str(self.label)}
        known = {
            "phase" if name == "phase_text" else name: value
            for name in _READERS
            if (value := getattr(self, name)) not in (None, "") and name != "centre"
        }
        centre = self.centre and {f"centre_{k}": v for k, v in self.centre._asdict().items()}
        named = {"case": self.name, "patient": self.patient, "split": self.split}
        return {**named, **files, **known, **(centre or {}), **self.extra}

    def with_cells(self, cells: Mapping[str, str]) -> Self:
        """This case with what `cells` state, by their columns. An empty cell clears its field."""
        return replace(self, **self._parsed(cells, own=self.extra))

    def filled_from(self, other: "Case") -> Self:
        """This case with whatever it does not state of its scan and patient taken from `other`."""
        unknown = [n for n in _READERS if getattr(self, n) in (None, "") and n not in self.unread]
        own = {key: cell for key, cell in self.extra.items() if cell or key not in other.extra}
        return replace(
            self,
            extra={**other.extra, **own},
            unread={**self.unread, **{n: other.unread[n] for n in unknown if n in other.unread}},
            **{name: getattr(other, name) for name in unknown},
        )

    def require(self, *fields: str) -> None:
        """Refuse to go on if the cell of one of `fields` could not be read."""
        if messages := [self.faults[name] for name in fields if name in self.unread]:
            raise LaminaError(" ".join(messages))

    def _parsed(self, cells: Mapping[str, str], own: Mapping[str, str]) -> dict[str, Any]:
        """The fields that `cells` change. The user's own columns are added to `own`."""
        row = cells
        if not isinstance(row, Row):
            row = Row({column: (cell or "").strip() for column, cell in cells.items()})
        bookkeeping = _bookkeeping_in(row, self)
        taken = {*CASE_COLUMNS, *_READERS_COLUMNS, *bookkeeping}
        changes: dict[str, Any] = {
            "extra": {
                **own,
                **{key: composed(cell) for key, cell in row.items() if key not in taken},
            },
            "bookkeeping": {**self.bookkeeping, **bookkeeping},
            "unread": dict(self.unread),
        }
        for name, (columns, read) in (*_READERS.items(), ("review_score", _SCORE)):
            if row.keys().isdisjoint(columns) or (name in changes and not row.get(name)):
                continue
            changes["unread"].pop(name, None)
            try:
                changes[name] = read(row)
            except (ValueError, CellError) as error:
                stated = {column: row[column] for column in columns if row.get(column)}
                changes["unread"][name] = UnreadCells(stated, getattr(error, "cause", str(error)))
                changes[name] = None
            if isinstance(changes[name], datetime.date) and name == "visit_day":
                changes["date"], changes[name] = changes[name], None
        if (score := changes.pop("review_score", None)) is not None:
            changes["bookkeeping"]["review_score"] = repr(score)
        return changes


def parse_eye(text: str | None) -> Eye | None:
    """The eye that an argument names."""
    if text and text.casefold() not in _EYES:
        raise LaminaError(f"{text!r} is not an eye. Use left or right (OS or OD).")
    return _EYES[text.casefold()] if text else None


def _bookkeeping_in(cells: Mapping[str, str], case: Case) -> dict[str, str]:
    columns = {*cells, *case.bookkeeping}
    return {
        column: cells[column]
        for column, beside in _BOOKKEEPING.items()
        if column in cells and not (beside and columns.isdisjoint(beside))
    }


def _as_text(value: object) -> str:
    """Never with three decimals, which a spreadsheet of another locale would take for thousands."""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return text + "0" * bool(isinstance(value, float) and re.search(r"\.\d{3}$", text))


def _eye(row: Row) -> Eye | None:
    cells = (row.get(column, "") for column in _EYE_COLUMNS)
    text = next((cell for cell in cells if not is_missing(cell)), "").casefold()
    if text and text not in _EYES:
        raise ValueError("it is not an eye; use left or right")
    return _EYES.get(text)


def _quantity(name: str, row: Row) -> float | None:
    """A field in its own unit, from any of the columns and units that may give it."""
    units, values = _UNITS[name], []
    for column, unit in {name: next(iter(units)), **_OTHER_UNITS.get(name, {})}.items():
        typed = re.search(r"(?<=\d) ?([a-z/]+)$", row.get(column, "").casefold())
        suffix = typed[1] if typed and typed[1] in units else ""
        if (number := row.number(column, suffix)) is not None:
            in_metres = name == "height_cm" and number < 3
            values.append(number * units.get(suffix or unit, 100 if in_metres else 1))
    if not values:
        return None
    least, most = BODY.get(name, (-1e-9, 130) if name == "age_years" else (-1e7, 1e7))
    if not all(least < value < most for value in values):
        raise ValueError(f"it is out of range; give it in {next(iter(units))}, or leave it empty")
    if max(values) - min(values) > 1:
        raise ValueError("they disagree; keep one of the two columns")
    return round(values[0], 6)


def _visit(row: Row) -> str:
    """A spreadsheet rewrites a visit named 2024-01-31 in its own way."""
    if not row["visit"].isdigit() and ":" not in row["visit"] and is_date(row["visit"]):
        with suppress(CellError):
            if re.fullmatch(r"[\d./ -]+|\d+-\w+-\d+", row["visit"]):
                return str(row.date("visit"))
    return composed(row["visit"])


def _visit_day(row: Row) -> float | datetime.date | None:
    """A number of days, or a date. `Day 7`, `6 months` and `baseline` are numbers of days."""
    text = row["visit_day"].casefold()
    if is_date(text):
        return row.date("visit_day")
    if text in ("baseline", "bl"):
        return 0
    if (match := re.fullmatch(r"([a-z]+)[ _]?([+-]?\d+)", text)) and match[1] in _UNITS[
        "visit_day"
    ]:
        return int(match[2]) * _UNITS["visit_day"][match[1]]
    if re.fullmatch(r"[1-9]\d?\.\d{3}", text) and not (row.table and row.table.decimal_mark()):
        raise ValueError(f"it could be thousands; write {text.replace('.', '')} or {text}0")
    if re.fullmatch(r"\d{6}", text) and len({*text}) > 1:
        raise ValueError("it is too many days; if it is a date, write it as 2024-01-31")
    return _quantity("visit_day", row)


def _sex(row: Row) -> str | None:
    """Nothing is computed from it, so a study's own code, such as 1 or 2, is kept as it is."""
    return None if is_missing(row["sex"]) else _SEXES.get(row["sex"].casefold(), row["sex"])


def _age(row: Row) -> float | None:
    return (
        MAX_AGE_YEARS
        if re.fullmatch(r"> ?89|90 ?\+", row["age_years"])
        else _quantity("age_years", row)
    )


def _centre(row: Row) -> Centre | None:
    column, index = row.number("centre_column"), row.number("centre_slice")
    if (column is None) != (index is None):
        raise ValueError("give both centre_column and centre_slice, or leave both empty")
    return None if column is None or index is None else Centre(column, index)


_Reader = tuple[tuple[str, ...], Callable[[Row], object]]
_EYE_COLUMNS = ("eye", "laterality")
# For each typed field: the columns that it is read from, and how.
_READERS: dict[str, _Reader] = {
    "phase_text": (("phase",), lambda row: row["phase"]),
    "eye": (_EYE_COLUMNS, _eye),
    "centre": (("centre_column", "centre_slice"), _centre),
    "visit": (("visit",), _visit),
    "visit_day": (("visit_day",), _visit_day),
    "date": (("date",), lambda row: row.date("date")),
    "condition": (("condition",), lambda row: composed(row["condition"])),
    **{
        name: ((name, *_OTHER_UNITS.get(name, ())), partial(_quantity, name))
        for name in ("height_cm", "weight_kg", "heart_rate_bpm")
    },
    "sex": (("sex",), _sex),
    "age_years": (("age_years",), _age),
    "from_split": (("from_split",), lambda row: SPLIT_NAMES.get(row["from_split"].casefold())),
    "left_out": (("left_out",), lambda row: row["left_out"]),
}
_READERS_COLUMNS = frozenset(column for columns, _ in _READERS.values() for column in columns)
_SCORE: _Reader = (("review_score",), lambda row: row.number("review_score"))
