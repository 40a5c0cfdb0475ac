"""What measuring returns: tidy tables of frozen rows. None is a value that is not known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from lamina.core.files import write_csv
from lamina.datasets.pairing import Failure


@dataclass(frozen=True)
class Region:
    """One label in one case. `frame` counts from 1, and is None unless the mask is 4D."""

    case: str
    patient: str
    frame: int | None
    label: int
    name: str
    voxels: int
    volume_ml: float | None
    area_px: int  # in the slice where the label is largest
    area_mm2: float | None
    cut_off: bool  # it touches the edge of the field of view
    intensity_mean: float | None = None
    intensity_std: float | None = None
    intensity_min: float | None = None
    intensity_max: float | None = None
    note: str = ""
    partly_drawn: bool = False  # it may go on where nothing was drawn, so it has no volume


@dataclass(frozen=True)
class ChannelIntensity:
    """One label in one channel (from 1) of a scan that has several."""

    case: str
    label: int
    name: str
    channel: int
    intensity_mean: float
    intensity_std: float
    intensity_min: float
    intensity_max: float


@dataclass(frozen=True)
class HeartFunction:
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
    cut_off: bool | None = None  # a part touches the edge of the field of view
    note: str = ""
    cases: tuple[str, ...] = ()
    phases_from: Literal["stated", "volumes"] | None = None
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

    def case_of(self, quantity: str) -> str:
        """The case to look at for one of this row's quantities."""
        systolic = quantity in ("lv_esv_ml", "rv_esv_ml")
        return (self.es_case if systolic else self.ed_case) or self.cases[0]


@dataclass(frozen=True)
class WallSegment:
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


@dataclass(frozen=True)
class Visit:
    """One patient at one visit, and for OCT one eye. `review_score` is the highest of its cases.

    `values` has each measurement by the name of its column, and `changes` how much each has risen
    since the first visit.
    """

    patient: str
    visit: str
    eye: str
    visit_number: int | None = None
    days_since_first: int | None = None
    review_score: float | None = None
    cases: tuple[str, ...] = ()
    note: str = ""
    values: Mapping[str, float] = field(default_factory=dict, hash=False)
    changes: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Thickness:
    """One layer in one case, over the `columns` that hold any layer. Label None is all layers."""

    case: str
    patient: str
    label: int | None
    name: str
    thickness_um: float | None
    thickness_px: float | None
    columns: int
    note: str = ""
    eye: str = "unknown"


@dataclass(frozen=True)
class Fluid:
    """One fluid label in one OCT case."""

    case: str
    patient: str
    label: int
    name: str
    voxels: int
    area_mm2: float | None  # in the B-scan that has the most
    en_face_area_mm2: float | None
    volume_mm3: float | None


@dataclass(frozen=True)
class Sector:
    """One layer in one ETDRS sector, of which the share `coverage` was scanned and segmented."""

    case: str
    patient: str
    eye: str
    label: int | None
    name: str
    sector: str
    thickness_um: float | None
    volume_mm3: float | None
    coverage: float
    note: str = ""


@dataclass(frozen=True)
class Agreement:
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
    points: tuple[tuple[str, float, float], ...]
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measurements:
    """`rows` has one row for each case and label; a 4D mask gives its first frame there.

    `notes` has everything to tell the reader. Of these, `case_notes` has each case's own, and
    `pairing_notes` those about masks that have no partner in the truth.
    """

    rows: tuple[Region, ...] = ()
    curves: tuple[Region, ...] = ()  # every frame of each 4D mask
    channels: tuple[ChannelIntensity, ...] = ()
    heart: tuple[HeartFunction, ...] = ()
    thickness: tuple[Thickness, ...] = ()
    fluid: tuple[Fluid, ...] = ()
    etdrs: tuple[Sector, ...] = ()
    agreement: tuple[Agreement, ...] = ()
    failed: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()
    case_notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    pairing_notes: tuple[str, ...] = ()
    segments: tuple[WallSegment, ...] = ()
    visits: tuple[Visit, ...] = ()

    def write_csv(self, path: str | Path) -> list[Path]:
        """Write `rows` to `path`, and each other table that has rows to `NAME-TABLE.csv`."""
        path = Path(path)
        write_csv(path, _columns(Region), map(_cells, self.rows))
        written = [path]
        for name, kind in TABLES.items():
            beside, columns = path.with_name(f"{path.stem}-{name}.csv"), _columns(kind)
            if rows := getattr(self, name):
                write_csv(beside, columns + _wide_columns(rows), map(_cells, rows))
                written.append(beside)
            elif beside.is_file() and beside.read_bytes().startswith(_start(columns)):
                beside.unlink()  # an earlier run's table would pass for this run's
        return written


TABLES = {
    "curves": Region,
    "channels": ChannelIntensity,
    "heart": HeartFunction,
    "thickness": Thickness,
    "fluid": Fluid,
    "etdrs": Sector,
    "agreement": Agreement,
    "failed": Failure,
    "segments": WallSegment,
    "visits": Visit,
}


def _columns(kind: type) -> list[str]:
    names = (column.name for column in fields(kind))
    return [name for name in names if name not in ("points", "values", "changes")]


def _wide_columns(rows: Sequence[object]) -> list[str]:
    """The measurements of the visits, and after them all their changes."""
    visits = [row for row in rows if isinstance(row, Visit)]
    keys = dict.fromkeys(key for row in visits for key in row.values)
    changed = {key for row in visits for key in row.changes}
    return [*keys, *(f"{key}_change" for key in keys if key in changed)]


def _start(columns: list[str]) -> bytes:
    """What marks a table as one of these, whatever columns a version adds at the end."""
    return ",".join(columns[:7]).encode()


def _cells(row: object) -> dict[str, object]:
    lists = {key: "|".join(vars(row)[key]) for key in ("cases", "left_out") if hasattr(row, key)}
    if isinstance(row, Visit):
        changes = {f"{key}_change": change for key, change in row.changes.items()}
        return {**vars(row), **lists, **row.values, **changes}
    return vars(row) | lists
