"""What DICOM headers say of a scan besides its pixels: whose it is, and what kind of series."""

import re
from dataclasses import dataclass
from typing import Literal

from lamina.core.scan import LabelMap, Scan

Sex = Literal["female", "male", "other"]
View = Literal["short axis", "long axis", ""]

_SHORT_AXIS = re.compile(r"(?<![a-z])(sax?|kax?|short[ _-]?ax(is)?)(?![a-z])", re.IGNORECASE)
_LONG_AXIS = re.compile(
    r"(?<![a-z])(lax|[hv]la|[lr]vot|long[ _-]?ax(is)?"
    r"|([234]|two|three|four)[ _-]?(ch?v?|chambers?|kb))(?![a-z])",
    re.IGNORECASE,
)
# Each condition, and the words for it. Of two that fit a description, the first counts.
_CONDITIONS = {
    "recovery": r"recovery|post ?(stress|exercise)",
    "rest": r"rest(ing)?|ruhe|repos|pre ?(stress|exercise)",
    "stress": r"stress|dobu[a-z]*|adeno(sine?)?|regadenoson|exercise|belastung",
    "arterial": r"arterial",
    "venous": r"portal|venous",
    "pre-contrast": r"pre( ?(contrast|gad[a-z]*|gd|km))?|nativ[e]?|non ?contrast|unenhanced",
    "post-contrast": r"post( ?(contrast|gad[a-z]*|gd|km))?",
}


@dataclass(frozen=True)
class Exam:
    """A study and its patient. The text fields are identifiers as stored: show none unasked.

    Attributes:
        height_cm: The patient's height, whether it was typed in metres or centimetres.
        weight_kg: The patient's weight. Like the height, it may be a scanner's default.
        age_years: At the study, and 90 for anyone older, as so great an age can identify.
    """

    study_uid: str
    patient_id: str
    issuer: str
    name: str
    birth_date: str
    date: str
    time: str
    height_cm: float | None = None
    weight_kg: float | None = None
    sex: Sex | None = None
    age_years: float | None = None

    @property
    def key(self) -> tuple[str, str]:
        """What all series of one study share."""
        return self.patient_id, self.study_uid or self.date


@dataclass(frozen=True)
class Outline:
    """One scan of a study, in enough detail to choose among them without reading any.

    Attributes:
        exam: Its study.
        series: The number of its series, or a range of them.
        description: The series' description.
        image_type: The words of its image type, such as `ORIGINAL`.
        slices: The number of positions.
        normal: Across its slices, in LPS; None if it has no orientation.
        cine: Whether it is MR with frames that are phases of one heartbeat.
        joinable: Whether it may be one part of a stack.
        frames: The usual number of images at a position.
        modality: DICOM's code, such as `MR`.
        body_part: As the header has it, such as `HEART`.
        interval_ms: The nominal time between R waves: the median over the slices.
        heart_rate_bpm: As stated, or else from that interval.
        trigger_ms: In a cine, the delay of each frame after the R wave, in a typical slice.
        span_mm: The positions of its first and last slice along `normal`.
    """

    exam: Exam
    series: str
    description: str
    image_type: tuple[str, ...]
    slices: int
    normal: tuple[float, ...] | None
    cine: bool
    joinable: bool = False
    frames: int = 1
    modality: str = ""
    body_part: str = ""
    interval_ms: float | None = None
    heart_rate_bpm: float | None = None
    trigger_ms: tuple[float, ...] = ()
    span_mm: tuple[float, float] | None = None

    @property
    def view(self) -> View:
        """The view of the heart that the description names, if any."""
        if _SHORT_AXIS.search(self.description):
            return "short axis"
        return "long axis" if _LONG_AXIS.search(self.description) else ""

    @property
    def condition(self) -> str:
        """What the description says of stress or contrast, such as `rest`; else it is empty."""
        return condition_in(self.description)

    def __str__(self) -> str:
        return " ".join(filter(None, ("series", self.series, self.description)))


def condition_in(description: str) -> str:
    """The state of stress or contrast that a series' description names, with any dose."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", description).casefold()
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced))
    named = (name for name, said in _CONDITIONS.items() if re.search(rf"\b({said})\b", words))
    condition = next(named, "")
    dose = re.search(r"\bdobu[a-z]* (\d+)|(\d+) (?:mcg|[uµμ]g|w|watts?)\b", words)
    return f"stress {dose[1] or dose[2]}" if dose and condition == "stress" else condition


def outline_of(scan: Scan | LabelMap) -> Outline | None:
    """What the DICOM headers of a scan say, or None if it was read from another format."""
    return getattr(scan.source and scan.source.header, "outline", None)
