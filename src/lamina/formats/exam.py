"""What DICOM headers say of a scan besides its pixels: whose it is, and what kind of series."""

from dataclasses import dataclass
from typing import NamedTuple


class Exam(NamedTuple):
    """A study and its patient, as the header has them. These are identifiers: show none unasked."""

    study_uid: str
    patient_id: str
    issuer: str
    name: str
    birth_date: str
    date: str
    time: str
    height: str
    weight: str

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
        cine: Whether it is MR with frames that lie within one heartbeat.
        joinable: Whether other series may hold more of its slices.
    """

    exam: Exam
    series: str
    description: str
    image_type: tuple[str, ...]
    slices: int
    normal: tuple[float, ...] | None
    cine: bool
    joinable: bool

    def __str__(self) -> str:
        return " ".join(filter(None, ("series", self.series, self.description)))
