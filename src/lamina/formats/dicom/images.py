"""The table of images: for each picture of a file, where it lies, when it was taken, and how.

This is the only module that knows which attributes say so, in classic and enhanced files and in the
makers' private tags. Everything after it works on rows of this table. Positions and directions are
DICOM's: LPS millimetres.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lamina.core.errors import LaminaError
from lamina.formats.dicom.headers import SEGMENTS, Header
from lamina.formats.exam import Exam, Sex
from lamina.formats.limits import MAX_FRAMES, check_shape

Content = Literal["image", "segmentation", "other"]
Vector = tuple[float, ...]

DAY_S = 86_400
_SAME_DIRECTION = 1e-3
_STORAGE = "1.2.840.10008.5.1.4.1.1."
_IMAGE_CLASS = re.compile(re.escape(_STORAGE) + r"([1-4]|6|7|1[2-4]|20|77\.1|128|130)(\.[\d.]+)?")
_SPECTROSCOPY = _STORAGE + "4.2"
_CLOCK = re.compile(r"(\d\d):?(\d\d)?:?(\d\d(?:\.\d*)?)?")
_PERCENT = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d+)?) ?(?:%|PC)")
_SEXES: dict[str, Sex] = {"F": "female", "M": "male", "O": "other"}
_YEARS_PER = {"": 1, "Y": 1, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}
_OLDEST_YEARS = 90

_EXAM = (
    *("StudyInstanceUID", "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate"),
    *("StudyDate", "StudyTime", "PatientSize", "PatientWeight", "PatientSex", "PatientAge"),
)
# What `_setup` reads. The images that agree in all of these share one `Setup`.
_SETUP = (
    *_EXAM,
    *("SpecificCharacterSet", "SOPClassUID", "MediaStorageSOPClassUID", "Modality", "Manufacturer"),
    *("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime"),
    *("FrameOfReferenceUID", "BodyPartExamined", "ImageLaterality", "Laterality"),
    *("FrameLaterality", "Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation"),
    *("ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *("FrameType", "ImageType", "ComplexImageComponent", "component", "ConvolutionKernel", "KVP"),
    *("MonoenergeticEnergyEquivalent", "StackID", "ScanningSequence", "SequenceName"),
    *("PulseSequenceName", "EffectiveEchoTime", "EchoTime", "EchoNumbers", "DiffusionBValue"),
    *("b_value", "ge_b_value", "InversionTime", "InversionTimes", "FlipAngle"),
    *("CardiacNumberOfImages", "phase_count", "NominalInterval", "RRIntervalTimeNominal"),
    *("CardiacRRIntervalSpecified", "HeartRate"),
)


class SeriesKey(NamedTuple):
    """A series' UID, or its number where an anonymiser removed that."""

    uid: str
    number: str


class Kind(NamedTuple):
    """How an image was made. Two kinds over one range of positions are two scans."""

    image_type: tuple[str, ...]
    component: tuple[str, ...]  # magnitude, phase, real or imaginary
    kernel: tuple[str, ...]
    energy: tuple[float | None, float | None]  # kV and keV
    thickness_mm: float | None
    sequence: str  # less the numbers, which follow the heart rate or the b-value
    stack: str


class Contrast(NamedTuple):
    """What tells the channels of an MR scan apart. Each is 0 where it is not stated."""

    echo_ms: float = 0
    echo_number: float = 0
    b_value: float = 0
    inversion_ms: float = 0
    flip_degrees: float = 0


class Moment(NamedTuple):
    """What a header says of an image's place in a cycle or a time series."""

    temporal: float | None  # the number of its time point
    cardiac: float | None  # the number of its cardiac phase, or its percentage
    trigger_ms: float | None  # since the R wave; GE's dynamic series count from their start
    respiratory: float | None
    elapsed_s: float | None  # since the series began, as PET states it


@dataclass(frozen=True, eq=False, slots=True)
class Setup:
    """What many images of a series have in common: their study, their plane and their sequence."""

    exam: Exam
    series: SeriesKey
    series_number: str
    series_clock: tuple[int, float]  # its day, and seconds into that day
    description: str
    modality: str
    body_part: str
    laterality: str
    sop_class: str
    frame_of_reference: str
    size: tuple[int, int]  # columns, rows
    colour: bool
    directions: Vector | None  # x, y and z across, and then down
    normal: Vector | None
    spacing_mm: tuple[float, float] | None  # across, down
    stated_step_mm: float | None
    kind: Kind
    contrast: Contrast
    phase_count: int | None  # how many cardiac phases the scanner made
    interval_ms: float | None  # between R waves
    heart_rate_bpm: float | None

    @property
    def secondary_capture(self) -> bool:
        return f"{self.sop_class}.".startswith(f"{_STORAGE}7.")

    @property
    def lone_step_mm(self) -> float | None:
        """The step of a slice that has no neighbour to measure it by."""
        return self.stated_step_mm or self.kind.thickness_mm

    def stacks_with(self, other: "Setup") -> bool:
        """Whether the two have one matrix, orientation and pixel spacing."""
        if self.directions is None or other.directions is None or self.size != other.size:
            return False
        if self.directions == other.directions and self.spacing_mm == other.spacing_mm:
            return True
        directions = zip(self.directions, other.directions, strict=True)
        spacings = zip(self.spacing_mm or (0, 0), other.spacing_mm or (0, 0), strict=True)
        return all(abs(a - b) < _SAME_DIRECTION for a, b in directions) and all(
            abs(a - b) <= 1e-3 * a for a, b in spacings
        )


@dataclass(eq=False, slots=True)
class Image:
    """One row of the table: a classic file, or one frame of a multi-frame file."""

    folder: Path
    name: str
    index: int  # of the frame in its file
    frame_count: int  # of its file
    uid: str
    setup: Setup
    position: Vector | None
    moment: Moment
    gradient: Vector  # the direction of diffusion weighting
    day: int  # of its acquisition, or 0
    clock_s: float | None  # of its acquisition, since midnight
    content_clock_s: float | None
    acquisition: float | None
    number: float | None
    dimension_indices: Vector
    location: float | None  # a slice's number or location, where it has no true position
    fundus_ends: Vector  # of a B-scan: the row and column of its two ends on the fundus picture

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def placed(self) -> bool:
        """Whether it stacks by position. A B-scan's says nothing of which way is up in it."""
        return self.position is not None and self.setup.modality != "OPT"

    @property
    def has_neighbours(self) -> bool:
        """Whether other files may hold more of its scan."""
        located = self.position is not None or bool(self.fundus_ends)
        return self.placed or (located and self.frame_count == 1)

    @property
    def when(self) -> tuple[Any, ...]:
        """Sorts by the time of acquisition, and where clocks agree or are absent, by number."""
        setup, (series_day, series_s) = self.setup, self.setup.series_clock
        number = len(setup.series_number), setup.series_number
        return self.day or series_day, self.clock_s or 0, series_s, *number, self.acquisition or 0


def grouped(images: Iterable[Image], key: Callable[[Image], Hashable]) -> list[list[Image]]:
    """The images that share a key, in the order in which the keys first occur."""
    groups: dict[Hashable, list[Image]] = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def dot(first: Vector | None, second: Vector | None) -> float:
    """The scalar product of two vectors that are known to be present."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]  # type: ignore[index]


def series_key(header: Header) -> SeriesKey:
    uid = header.stored("SeriesInstanceUID")
    return SeriesKey(uid, "" if uid else header.stored("SeriesNumber").strip())


def content_of(header: Header) -> Content:
    """What a file holds. One that ought to hold an image counts as one, to be refused by name."""
    if any(name in header for name in SEGMENTS):
        return "segmentation"
    sop_class = _sop_class(header)
    image = "Rows" in header or not sop_class or _IMAGE_CLASS.fullmatch(sop_class)
    other = sop_class == _SPECTROSCOPY or header.stored("Modality") == "RTDOSE"
    return "image" if image and not other else "other"


def images_of(header: Header, folder: Path, name: str) -> list[Image]:
    """A row for each frame of a file."""
    count = header.frame_count
    if not 0 < count <= MAX_FRAMES:
        raise LaminaError(
            f"{folder / name} claims {count:,} frames, and the limit is {MAX_FRAMES:,}."
        )
    uid = header.stored("SOPInstanceUID")
    # Without functional groups, a position is that of the first frame alone.
    positioned = count == 1 or "PerFrameFunctionalGroupsSequence" in header
    images = []
    for index, frame in enumerate(header.frames()):
        setup = _setup(tuple(map(frame.get, _SETUP)))
        position = _vector(frame, "ImagePositionPatient", 3)
        day, clock_s = _acquired(frame)
        images.append(
            Image(
                folder,
                name,
                index,
                count,
                uid,
                setup,
                position if position and positioned and setup.directions else None,
                _moment(frame, setup, index),
                _gradient(frame) if setup.contrast.b_value else (),
                day,
                clock_s,
                _seconds(frame.get("ContentTime")),
                frame.number("FrameAcquisitionNumber", "AcquisitionNumber"),
                frame.number("InstanceNumber"),
                frame.get("DimensionIndexValues", ()),
                _of_frame(frame, "SliceVector", index) or frame.number("SliceLocation"),
                _vector(frame, "ReferenceCoordinates", 4),
            )
        )
    return images


def exam_of(header: Header) -> Exam:
    return _exam(tuple(map(header.get, _EXAM)))


def _header(names: tuple[str, ...], values: tuple[Any, ...]) -> Header:
    return Header((name, value) for name, value in zip(names, values, strict=True) if value)


@lru_cache(maxsize=64)
def _exam(values: tuple[Any, ...]) -> Exam:
    """Identifiers stay byte for byte as stored, since patients' codes are checksums of them."""
    header = _header(_EXAM, values)
    study, patient, issuer, name, born, day, time = (header.stored(n).strip() for n in _EXAM[:7])
    height = max(header.number("PatientSize") or 0, 0)
    height_cm = round(height * 100 if height < 3 else height, 2)  # people also type centimetres
    weight_kg = max(header.number("PatientWeight") or 0, 0)
    sex = _SEXES.get(header.stored("PatientSex").strip().upper())
    facts = height_cm or None, weight_kg or None, sex, _age_years(header)
    return Exam(study, patient, issuer, name, born, day, time, *facts)


def _age_years(header: Header) -> float | None:
    """As stated, or else from the dates. A birth on 1 January may be an anonymiser's invention."""
    stated = re.fullmatch(r"(\d{1,3}) ?([YMWD]?)", header.stored("PatientAge").strip().upper())
    if stated and int(stated[1]):
        return min(round(int(stated[1]) * _YEARS_PER[stated[2]], 3), _OLDEST_YEARS)
    born, day = _day(header.get("PatientBirthDate")), _day(header.get("StudyDate"))
    if not 0 < born < day or header.stored("PatientBirthDate").endswith("0101"):
        return None
    first, last = date.fromordinal(born), date.fromordinal(day)
    years = last.year - first.year - ((last.month, last.day) < (first.month, first.day))
    return min(years, _OLDEST_YEARS) or round((day - born) / 365.25, 3)


@lru_cache(maxsize=256)
def _setup(values: tuple[Any, ...]) -> Setup:
    header = _header(_SETUP, values)
    columns, rows = header.number("Columns"), header.number("Rows")
    if not columns or not rows:
        raise LaminaError("It is cut short, or is not DICOM. Copy or export it again.")
    check_shape(Path("It"), (int(columns), int(rows)))
    modality, sop_class = header.stored("Modality"), _sop_class(header)
    # Ophthalmic images and secondary captures often hold a mere placeholder.
    lenient = modality == "OPT" or f"{sop_class}.".startswith(f"{_STORAGE}7.")
    directions, normal = _plane(_vector(header, "ImageOrientationPatient", 6), lenient=lenient)
    spacing = _vector(header, "PixelSpacing", 2)  # between rows, then between columns
    interval = ("NominalInterval", "RRIntervalTimeNominal", "CardiacRRIntervalSpecified")
    sides = map(header.stored, ("ImageLaterality", "Laterality", "FrameLaterality"))
    return Setup(
        exam=exam_of(header),
        series=series_key(header),
        series_number=header.stored("SeriesNumber").strip(),
        series_clock=(_day(header.get("SeriesDate")), _seconds(header.get("SeriesTime")) or 0),
        description=header.text("SeriesDescription"),
        modality=modality,
        body_part=header.stored("BodyPartExamined").strip(),
        laterality=next(filter(None, sides), ""),
        sop_class=sop_class,
        frame_of_reference=header.stored("FrameOfReferenceUID"),
        size=(int(columns), int(rows)),
        colour=header.number("SamplesPerPixel") == 3 or has_palette(header),
        directions=directions,
        normal=normal,
        spacing_mm=(spacing[1], spacing[0]) if spacing and min(spacing) > 0 else None,
        stated_step_mm=abs(header.number("SpacingBetweenSlices") or 0) or None,
        kind=_kind(header),
        contrast=_contrast(header) if modality != "CT" else Contrast(),
        phase_count=int(header.number("CardiacNumberOfImages", "phase_count") or 0) or None,
        interval_ms=header.number(*interval) or None,
        heart_rate_bpm=header.number("HeartRate") or None,
    )


def has_palette(header: Header) -> bool:
    return header.stored("PhotometricInterpretation") == "PALETTE COLOR"


def _sop_class(header: Header) -> str:
    return header.stored("SOPClassUID") or header.stored("MediaStorageSOPClassUID")


def _vector(header: Header, name: str, size: int) -> Vector:
    """The attribute if it is `size` finite numbers, or else an empty tuple."""
    numbers = header.numbers(name)
    return numbers if len(numbers) == size and math.isfinite(sum(numbers)) else ()


def _plane(stated: Vector, *, lenient: bool) -> tuple[Vector | None, Vector | None]:
    """The two directions at unit length, and their normal."""
    if not stated:
        return None, None
    across, down = stated[:3], stated[3:]
    if max(abs(dot(across, across) - 1), abs(dot(down, down) - 1), abs(dot(across, down))) > 0.05:
        if lenient:
            return None, None
        raise LaminaError(
            f"It has the orientation {list(stated)}, which is not two directions at right angles. "
            "Export the series again."
        )
    (a, b, c), (d, e, f) = across, down = _unit(across), _unit(down)
    return across + down, _unit((b * f - c * e, c * d - a * f, a * e - b * d))


def _unit(vector: Vector) -> Vector:
    length = math.sqrt(dot(vector, vector))
    return vector[0] / length, vector[1] / length, vector[2] / length


def _kind(header: Header) -> Kind:
    name = header.stored("SequenceName") or header.stored("PulseSequenceName")
    return Kind(
        header.words("FrameType") or header.words("ImageType"),
        header.words("ComplexImageComponent") + header.words("component"),
        header.words("ConvolutionKernel"),
        (header.number("KVP"), header.number("MonoenergeticEnergyEquivalent")),
        round(abs(header.number("SliceThickness") or 0), 3) or None,
        re.sub(r"_b\d.*|\d", "", f"{header.stored('ScanningSequence')} {name}"),
        header.stored("StackID"),
    )


def _contrast(header: Header) -> Contrast:
    return Contrast(
        header.number("EffectiveEchoTime", "EchoTime") or 0,
        header.number("EchoNumbers") or 0,
        _b_value(header),
        header.number("InversionTimes", "InversionTime") or 0,
        header.number("FlipAngle") or 0,
    )


def _b_value(header: Header) -> float:
    if (stated := header.number("DiffusionBValue", "b_value")) is not None:
        return stated
    sequences = header.words("ScanningSequence")
    # GE adds 10⁹ in some versions, and keeps other things there in gradient-echo sequences.
    if (stated := header.number("ge_b_value")) and ("EP" in sequences or "GR" not in sequences):
        return stated % 1e9
    named = re.search(r"_b(\d+)", header.stored("SequenceName"))  # Siemens' *ep_b800t
    return float(named[1]) if named else 0


def _gradient(frame: Header) -> Vector:
    with suppress(ValueError):
        stated = (
            frame.numbers("DiffusionGradientOrientation")
            or frame.item("DiffusionGradientDirectionSequence").numbers(
                "DiffusionGradientOrientation"
            )
            or frame.numbers("gradient")
            or tuple(frame.number(f"gradient_{axis}") or 0 for axis in "xyz")
        )
        return tuple(round(part, 2) for part in stated)
    return ()


def _moment(frame: Header, setup: Setup, index: int) -> Moment:
    cardiac = frame.number("NominalPercentageOfCardiacPhase", "phase_number")
    if cardiac is None and setup.modality != "MR":
        cardiac = _of_frame(frame, "TimeSlotVector", index) or _ct_phase(frame, setup)
    elapsed_ms = frame.number("FrameReferenceTime")
    return Moment(
        frame.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        cardiac,
        frame.number("NominalCardiacTriggerDelayTime", "TriggerTime"),
        frame.number("NominalPercentageOfRespiratoryPhase", "NominalRespiratoryTriggerDelayTime"),
        frame.number("TemporalPositionTimeOffset") if elapsed_ms is None else elapsed_ms / 1000,
    )


def _ct_phase(frame: Header, setup: Setup) -> float | None:
    """The percentage of a gated CT, which makers keep in a private tag, or in a comment or name."""
    if setup.modality != "CT":
        return None
    texts = frame.stored("ScanOptions"), frame.stored("ImageComments"), setup.description
    return frame.number("phase_percent") or _percent_in(frame.stored("phase_percent"), *texts)


@lru_cache(maxsize=64)
def _percent_in(private: str, *texts: str) -> float | None:
    found = _PERCENT.search(" ".join([private and f"{private.strip('% ')}%", *texts]))
    return float(found[1]) if found else None


def _of_frame(frame: Header, name: str, index: int) -> float | None:
    """Nuclear medicine lists a value for each frame."""
    values = frame.get(name, ())
    return values[index] if isinstance(values, tuple) and index < len(values) else None


def _acquired(frame: Header) -> tuple[int, float | None]:
    for name in ("FrameAcquisitionDateTime", "FrameReferenceDateTime"):
        if (both := frame.get(name)) and (clock_s := _seconds(both[8:])) is not None:
            return _day(both[:8]), clock_s
    if (clock_s := _seconds(frame.get("AcquisitionTime"))) is not None:
        return _day(frame.get("AcquisitionDate")), clock_s
    both = frame.get("AcquisitionDateTime", b"")
    return _day(both[:8] or frame.get("AcquisitionDate")), _seconds(both[8:])


@lru_cache(maxsize=256)
def _seconds(time: bytes | None) -> float | None:
    if not time or not (found := _CLOCK.match(time.decode("latin-1").strip())):
        return None
    return 3600 * int(found[1]) + 60 * int(found[2] or 0) + float(found[3] or 0)


@lru_cache(maxsize=64)
def _day(stored: bytes | None) -> int:
    """The number of a day, or 0 if it is no date."""
    digits = re.sub(rb"\D", b"", stored or b"")
    try:
        return date(int(digits[:4]), int(digits[4:6]), int(digits[6:8])).toordinal()
    except ValueError:
        return 0
