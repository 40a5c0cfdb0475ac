"""What measuring returns: tidy tables of frozen rows. None is a value that is not known."""

from dataclasses import dataclass, fields
from pathlib import Path

from lamina.files import write_csv
from lamina.scoring.results import Failure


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
    """One cardiac cycle: a cine, or the frames of one patient. `study` names it."""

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

    `points` holds (case, mask's value, truth's value), for a Bland–Altman plot.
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


@dataclass(frozen=True)
class Measurements:
    """`rows` has one row for each case and label; a 4D mask gives its first frame there."""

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

    def write_csv(self, path: Path) -> list[Path]:
        """Write `rows` to `path`, and each other table that has rows to `NAME-TABLE.csv`."""
        write_csv(path, _columns(Region), map(vars, self.rows))
        written = [path]
        for name, kind in _TABLES.items():
            beside, columns = path.with_name(f"{path.stem}-{name}.csv"), _columns(kind)
            if rows := getattr(self, name):
                write_csv(beside, columns, map(vars, rows))
                written.append(beside)
            elif beside.is_file() and beside.read_bytes().startswith(",".join(columns).encode()):
                beside.unlink()  # an earlier run's table would pass for this run's
        return written


_TABLES = {
    "curves": Region,
    "channels": ChannelIntensity,
    "heart": HeartFunction,
    "thickness": Thickness,
    "fluid": Fluid,
    "etdrs": Sector,
    "agreement": Agreement,
    "failed": Failure,
}


def _columns(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if field.name != "points"]
