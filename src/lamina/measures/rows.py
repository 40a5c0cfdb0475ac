"""The rows of the measurement tables, and how a case's status holds back their numbers.

None is a value that is not known, or is held back.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

from lamina.cohort.decisions import CohortCase, Status, least_settled
from lamina.core.errors import Affects, Finding
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset

AnyRow = TypeVar("AnyRow", bound="ResultRow")

_COVARIATES = ("visit", "condition", "sex", "age_years", "height_cm", "weight_kg", "heart_rate_bpm")

WITH_NUMBERS: tuple[Status, ...] = ("unreviewed", "accepted", "corrected")

_LENGTHS = ("_ml", "_mm", "_mm2", "_mm3", "_um", "_g", "_l_min")
_UNSCALED = ("_percent", "_px", "voxels", "_mean", "_std", "_min", "_max")
_COUNTED = ("columns", "coverage", "centre_i", "centre_j", "centre_k")


@dataclass(frozen=True, kw_only=True)
class ResultRow:
    """What every row says of the cases behind it.

    Attributes:
        qc_status: The least settled status of those cases.
        findings: What the checks found in them, less routine events.
        reader: Who reviewed them.
        reader_note: What the reader wrote.
        covariates: Sex, age, heart rate and the like, where known; and the user's own columns.
    """

    qc_status: Status = "unreviewed"
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    reader: str = field(default="", repr=False)
    reader_note: str = field(default="", repr=False)
    covariates: Mapping[str, object] = field(default_factory=dict, hash=False, repr=False)


def is_measurement(column: str) -> bool:
    """Whether a column holds a number that comes from the mask, going by its name's unit."""
    return column.endswith((*_LENGTHS, *_UNSCALED, "_m2")) or column in _COUNTED


def column_stem(name: str) -> str:
    """How a structure's name begins its columns in the table of visits."""
    return re.sub(r"\W+", "_", name.casefold()).strip("_")


@cache
def measured_columns(kind: type[ResultRow]) -> tuple[str, ...]:
    """The fields of a kind of row that hold measurements."""
    return tuple(column.name for column in fields(kind) if is_measurement(column.name))


def is_held(column: str, held: Collection[Affects], *, of_a_cycle: bool = False) -> bool:
    """Whether a column's number is among the kinds that are `held` back.

    `of_a_cycle` says that the number needs end-diastole and end-systole.
    """
    indexed = column.endswith("_m2")
    return is_measurement(column) and (
        "all" in held
        or ("function" in held and of_a_cycle)
        or ("indexed" in held and indexed)
        or ("size" in held and (indexed or column.endswith(_LENGTHS)))
    )


@dataclass(frozen=True)
class Region(ResultRow):
    """One label in one case. `frame` counts from 1, and is None unless the mask is 4D.

    A failed case whose labels are not known has one row, with no `label`.
    """

    case: str
    patient: str
    frame: int | None
    label: int | None
    name: str
    voxels: int | None
    volume_ml: float | None
    area_px: int | None  # in the slice where the label is largest
    area_mm2: float | None
    cut_off: bool | None  # it touches the edge of the field of view
    intensity_mean: float | None = None
    intensity_std: float | None = None
    intensity_min: float | None = None
    intensity_max: float | None = None
    note: str = ""
    partly_drawn: bool = False  # it may go on where nothing was drawn, so it has no volume

    @property
    def size_column(self) -> str:
        """The best measure of size that the spacing allows."""
        if self.volume_ml is not None:
            return "volume_ml"
        return "voxels" if self.area_mm2 is None else "area_mm2"


@dataclass(frozen=True)
class ChannelIntensity(ResultRow):
    """One label in one channel (from 1) of a scan that has several."""

    case: str
    label: int
    name: str
    channel: int
    intensity_mean: float | None
    intensity_std: float | None
    intensity_min: float | None
    intensity_max: float | None


@dataclass(frozen=True)
class HeartFunction(ResultRow):
    """One cardiac cycle: a cine, or the masks of one patient's visit. `study` names it.

    A cycle that gave no numbers keeps its row, with its `cases` and the reason in `note`.
    """

    study: str
    patient: str
    ed_case: str | None = None
    ed_frame: int | None = None
    es_case: str | None = None
    es_frame: int | None = None
    lv_edv_ml: float | None = None
    lv_esv_ml: float | None = None
    lv_stroke_volume_ml: float | None = None
    lv_ejection_fraction_percent: float | None = None
    rv_edv_ml: float | None = None
    rv_esv_ml: float | None = None
    rv_stroke_volume_ml: float | None = None
    rv_ejection_fraction_percent: float | None = None
    myocardial_mass_g: float | None = None
    cut_off: bool | None = None  # the field of view ends well inside the heart
    note: str = ""
    cases: tuple[str, ...] = ()
    phases_from: Literal["reader", "stated", "volumes"] | None = None
    body_surface_area_m2: float | None = None
    lv_edv_index_ml_m2: float | None = None
    lv_esv_index_ml_m2: float | None = None
    lv_stroke_volume_index_ml_m2: float | None = None
    rv_edv_index_ml_m2: float | None = None
    rv_esv_index_ml_m2: float | None = None
    rv_stroke_volume_index_ml_m2: float | None = None
    myocardial_mass_index_g_m2: float | None = None
    thickest_segment_mm: float | None = None  # at end-diastole
    wall_note: str = ""  # why there is no wall thickness
    lv_cardiac_output_l_min: float | None = None
    lv_cardiac_index_l_min_m2: float | None = None
    rv_cardiac_output_l_min: float | None = None
    rv_cardiac_index_l_min_m2: float | None = None

    def case_of(self, quantity: str) -> str:
        """The case to look at for one of this row's quantities."""
        systolic = quantity in ("lv_esv_ml", "rv_esv_ml")
        return (self.es_case if systolic else self.ed_case) or self.cases[0]


@dataclass(frozen=True)
class WallSegment(ResultRow):
    """The left ventricle's wall in one of the 16 AHA segments, in the cycle that `study` names."""

    study: str
    patient: str
    case: str
    segment: int
    name: str
    ed_thickness_mm: float | None
    es_thickness_mm: float | None
    thickening_mm: float | None
    thickening_percent: float | None
    note: str = ""
    unphased_thickness_mm: float | None = None  # of a frame whose place in the cycle is unknown


@dataclass(frozen=True)
class Visit(ResultRow):
    """One patient at one visit, under one condition, and for OCT one eye.

    `values` has each measurement by the name of its column, and `changes` how much each has risen
    since the first visit. `held_back` names the columns that the status leaves empty.
    `review_score` is the highest of its cases.
    """

    patient: str
    visit: str
    eye: str
    visit_number: int | None = None
    days_since_first: int | None = None
    review_score: float | None = None
    cases: tuple[str, ...] = ()
    note: str = ""
    condition: str = ""
    held_back: tuple[str, ...] = field(default=(), repr=False)
    values: Mapping[str, float] = field(default_factory=dict, hash=False)
    changes: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Thickness(ResultRow):
    """One layer in one case, over the `columns` that hold any layer. Label None is all layers."""

    case: str
    patient: str
    label: int | None
    name: str
    thickness_um: float | None
    thickness_px: float | None
    columns: int | None
    note: str = ""
    eye: str = "unknown"


@dataclass(frozen=True)
class Fluid(ResultRow):
    """One fluid label in one OCT case."""

    case: str
    patient: str
    label: int
    name: str
    voxels: int | None
    area_mm2: float | None  # in the B-scan that has the most
    en_face_area_mm2: float | None
    volume_mm3: float | None


@dataclass(frozen=True)
class Sector(ResultRow):
    """One layer in one ETDRS sector, of which the share `coverage` was scanned and segmented."""

    case: str
    patient: str
    eye: str
    label: int | None
    name: str
    sector: str
    thickness_um: float | None
    volume_mm3: float | None
    coverage: float | None
    note: str = ""


@dataclass(frozen=True)
class Agreement(ResultRow):
    """One quantity from the masks against the same from the truth. Differences are mask − truth.

    `points` holds (case, mask's value, truth's value), for a Bland–Altman plot. `left_out` names
    the cases or cycles where the truth has a value and the masks have none.
    """

    quantity: str
    label: int | None
    name: str
    count: int
    bias: float
    lower_limit: float | None
    upper_limit: float | None
    mean_absolute_error: float
    icc: float | None
    points: tuple[tuple[str, float, float], ...] = field(repr=False)
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReaderAgreement(Agreement):
    """One quantity of the first reading against the second. Differences are first − second.

    `dice` is the mean overlap of a label's two masks; in a heart's cine, at the first reading's
    end-diastole and end-systole.
    """

    dice: float | None = None
    second_reader: str = ""


@dataclass(frozen=True)
class Lesion(ResultRow):
    """One connected piece of a label, numbered from the largest. Corners connect.

    Diameters run between the middles of the piece's outer voxel faces. The centre is given as an
    index from 0 into the mask's voxels[i, j, k], and in RAS millimetres if the scan is oriented.
    """

    case: str
    patient: str
    label: int
    name: str
    lesion: int
    voxels: int | None
    volume_ml: float | None
    longest_diameter_mm: float | None
    in_slice_diameter_mm: float | None
    centre_i: float | None
    centre_j: float | None
    centre_k: float | None
    centre_right_mm: float | None
    centre_anterior_mm: float | None
    centre_superior_mm: float | None
    cut_off: bool


@dataclass(frozen=True)
class FailedCase(ResultRow):
    """A case that gave no result, and why."""

    case: str
    message: str


@dataclass(frozen=True)
class CaseStatus(ResultRow):
    """One case that was received, whatever became of it.

    `checks` are those of its findings that measuring made, and `routine_events` the notes among
    its findings, such as a localiser left out.
    """

    case: str
    patient: str
    visit: str
    review_score: float | None = None
    checks: tuple[Finding, ...] = field(default=(), repr=False)
    routine_events: tuple[Finding, ...] = field(default=(), repr=False)


@dataclass(frozen=True, repr=False)
class Tables:
    """The tables of a set of cases.

    Attributes:
        rows: Each case and label. A 4D mask gives its first frame here.
        curves: Each frame and label of each 4D mask.
        channels: Each label and channel of a scan that has several.
        heart: Each cardiac cycle.
        thickness: Each case and retinal layer.
        fluid: Each OCT case and fluid label.
        etdrs: Each OCT volume, layer and ETDRS sector.
        agreement: Each quantity against the truth.
        failed: The cases that could not be read or segmented.
        notes: Everything else to tell the user.
        case_notes: Those of the notes that are about one case, by its name.
        pairing_notes: Those about masks that have no partner in the truth.
        segments: Each cardiac cycle and AHA segment.
        visits: Each patient, visit, condition and eye: the table to analyse.
        lesions: Each connected piece of a lesion, or of a structure in several pieces.
        readers: Each quantity of the first reading against the second.
        cases: Each case with its status.
        models: What a cohort records of the models that made its masks.
        sources: By name, each case with the data set that reads it.
    """

    rows: tuple[Region, ...] = ()
    curves: tuple[Region, ...] = ()
    channels: tuple[ChannelIntensity, ...] = ()
    heart: tuple[HeartFunction, ...] = ()
    thickness: tuple[Thickness, ...] = ()
    fluid: tuple[Fluid, ...] = ()
    etdrs: tuple[Sector, ...] = ()
    agreement: tuple[Agreement, ...] = ()
    failed: tuple[FailedCase, ...] = ()
    notes: tuple[str, ...] = ()
    case_notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    pairing_notes: tuple[str, ...] = ()
    segments: tuple[WallSegment, ...] = ()
    visits: tuple[Visit, ...] = ()
    lesions: tuple[Lesion, ...] = ()
    readers: tuple[ReaderAgreement, ...] = ()
    cases: tuple[CaseStatus, ...] = ()
    models: tuple[Mapping[str, Any], ...] = field(default=(), compare=False)
    sources: Mapping[str, tuple[Dataset, Case]] = field(default_factory=dict, compare=False)


class Verdicts:
    """The status of each case, applied to the rows that are made from it.

    Args:
        cases: By name, each with all its findings.
        label_checks: By case and label, those of the findings that concern only that label.
        withhold: False keeps every number, for a reader who is about to rule on them.
    """

    def __init__(
        self,
        cases: Mapping[str, CohortCase],
        label_checks: Mapping[str, Mapping[int | None, Finding]],
        withhold: bool = True,
    ) -> None:
        self.cases, self._label_checks, self._withhold = cases, label_checks, withhold
        self._held = {name: case.held for name, case in cases.items()}
        self._cells: dict[tuple[str, ...], dict[str, Any]] = {}

    def status(self, names: Iterable[str]) -> Status:
        return least_settled(self.cases[name].qc_status for name in names)

    def held(self, names: Iterable[str], label: int | None = None) -> set[Affects]:
        """The kinds of number that a row of these cases, about this label, may not have."""
        held: set[Affects] = set()
        for name in names if self._withhold else ():
            checks, case = self._label_checks.get(name), self.cases[name]
            if checks:
                others = set(checks.values()) - {checks.get(label)}
                own = tuple(finding for finding in case.findings if finding not in others)
                held |= replace(case, findings=own).held
            else:
                held |= self._held[name]
        return held

    def apply(self, row: AnyRow, names: Sequence[str], *, of_a_cycle: bool = False) -> AnyRow:
        """The row with the status of the cases behind it, less the numbers that they hold back."""
        names = tuple(names)
        if names not in self._cells:
            self._cells[names] = self._shared_cells(names)
        held = self.held(names, getattr(row, "label", None))
        kind: type = type(row)
        columns = measured_columns(kind) if held else ()
        emptied: dict[str, Any] = {
            column: None for column in columns if is_held(column, held, of_a_cycle=of_a_cycle)
        }
        return replace(row, **self._cells[names], **emptied)

    def _shared_cells(self, names: Sequence[str]) -> dict[str, Any]:
        cases = [self.cases[name] for name in names]
        findings = (
            replace(finding, message=without_folders(finding.message, case))
            for case in cases
            for finding in case.findings
            if finding.severity != "note"
        )
        stated = [_covariates(case) for case in cases]
        columns = dict.fromkeys(column for own in stated for column in own)
        return {
            "qc_status": self.status(names),
            "findings": tuple(dict.fromkeys(findings)),
            "reader": _joined((case.reader for case in cases), "; "),
            "reader_note": _joined((case.note for case in cases), "; "),
            "covariates": {key: _merged([own.get(key) for own in stated]) for key in columns},
        }


def without_folders(message: str, *cases: Case) -> str:
    """The message, with the cases' files named without their folders, which may name a patient.

    It may hold a path as that was typed, or from before the folders were moved.
    """
    if "/" not in message and "\\" not in message:
        return message
    files = [file for case in cases for file in (*case.images, case.label) if file]
    cohorts = [case.folder for case in cases if isinstance(case, CohortCase) and case.folder]
    paths = dict.fromkeys((*files, *(file.parent for file in files), *cohorts))
    root = r"""(?<![^\s('"])(?:[A-Za-z]:)?[\\/]"""
    patterns = []
    for path in (path for path in paths if path.name in message):
        *folders, name = Path(os.path.normpath(path.absolute())).parts
        known = ""  # any number of the innermost folders, whose names may hold spaces
        for folder in folders[1:]:
            known = rf"(?:{known}{re.escape(folder)}[\\/]+)?"
        absolute, relative = rf"{root}(?:(?!{root}).)*", rf"""[^\s('"]*{known}"""
        patterns.append(rf"(?:{absolute}|{relative})(?<=[\\/])(?={re.escape(name)}(?!\w))")
    return re.sub("|".join(patterns), "", message)


def _covariates(case: CohortCase) -> dict[str, object]:
    known = {key: getattr(case, key) for key in _COVARIATES}
    known["date"] = case.date and case.date.isoformat()
    return {key: value for key, value in known.items() if value not in (None, "")} | dict(
        case.extra
    )


def _joined(texts: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(filter(None, texts)))


def _merged(values: Sequence[Any]) -> object:
    """One cell for several cases: the mean of numbers, and each different text."""
    numbers = [value for value in values if isinstance(value, int | float)]
    return fmean(numbers) if numbers else _joined(values, "|")
