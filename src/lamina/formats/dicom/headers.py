"""The few facts of a header that Lamina needs to sort a file, small enough to keep for a folder."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydicom import Dataset

from lamina.core.errors import LaminaError
from lamina.formats.exam import Exam

Content = Literal["image", "segmentation", "other"]

_EXAM = (
    *("StudyInstanceUID", "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate"),
    *("StudyDate", "StudyTime", "PatientSize", "PatientWeight"),
)
_exam = lru_cache(maxsize=16)(Exam)  # so that the files of a study share one


class SeriesKey(NamedTuple):
    """A series' UID, or its number where an anonymiser removed that."""

    uid: str
    number: str


@dataclass(frozen=True, eq=False, slots=True)
class Instance:
    """One file. It is known by its `name` alone, so that any spelling of its folder will do."""

    name: str
    uid: str
    sop_class: str
    secondary_capture: bool
    modality: str
    series_number: str
    description: str
    number: float
    size: tuple[int, int]  # columns, rows
    colour: bool
    frame_count: int
    laterality: str
    series: SeriesKey
    exam: Exam
    sequence: str  # the kind of MR sequence, less the numbers that follow the heart rate
    date: str
    series_time: str


def series_key(header: Dataset) -> SeriesKey:
    if not any(name in header for name in ("SeriesInstanceUID", "Rows", "DirectoryRecordSequence")):
        raise LaminaError("It holds neither a series nor an image. Copy or export it again.")
    uid = uid_text(header, "SeriesInstanceUID")
    return SeriesKey(uid, "" if uid else text(header, "SeriesNumber"))


def content_of(header: Dataset) -> Content:
    if "SegmentSequence" in header or "StructureSetROISequence" in header:
        return "segmentation"
    kind = _sop_class(header)
    image = "Rows" in header or not kind or "Image Storage" in getattr(kind, "name", "")
    return "image" if image and header.get("Modality") != "RTDOSE" else "other"


def instance_of(header: Dataset, path: Path) -> Instance:
    if not header.get("Rows") or not header.get("Columns"):
        raise LaminaError(f"{path} is cut short, or is not DICOM. Copy or export it again.")
    kind = _sop_class(header)
    sides = (
        header.get("ImageLaterality"),
        header.get("Laterality"),
        FrameHeader(header, 0).get("FrameAnatomySequence", "FrameLaterality"),
    )
    return Instance(
        name=path.name,
        uid=uid_text(header, "SOPInstanceUID"),
        sop_class=str(kind or ""),
        secondary_capture="Secondary Capture" in getattr(kind, "name", ""),
        modality=text(header, "Modality"),
        series_number=text(header, "SeriesNumber"),
        description=text(header, "SeriesDescription"),
        number=FrameHeader(header, 0).hint("", "InstanceNumber"),
        size=(int(header.Columns), int(header.Rows)),
        colour=header.get("SamplesPerPixel") == 3 or has_palette(header),
        frame_count=int(header.get("NumberOfFrames") or 1),
        laterality=str(next(filter(None, sides), "")),
        series=series_key(header),
        exam=exam_of(header),
        sequence=re.sub(r"\d", "", _raw(header, "ScanningSequence", "SequenceName")),
        date=uid_text(header, "AcquisitionDate") or uid_text(header, "SeriesDate"),
        series_time=uid_text(header, "SeriesTime"),
    )


def exam_of(header: Dataset) -> Exam:
    """As stored, since anonymisers leave values that are no dates or numbers."""
    *texts, height, weight = (_raw(header, name) for name in _EXAM)
    metres, kg = (float(t) if re.fullmatch(r"[\d.]+(E.?\d)?", t) else 0 for t in (height, weight))
    return _exam(*texts, round(metres * 100 if metres < 3 else metres, 2) or None, kg or None)


def _raw(header: Dataset, *names: str) -> str:
    return " ".join(uid_text(header, name).strip() for name in names)


def has_palette(header: Dataset) -> bool:
    return header.get("PhotometricInterpretation") == "PALETTE COLOR"


def text(header: Dataset, name: str) -> str:
    return str(header.get(name) or "")


def uid_text(header: Dataset, name: str) -> str:
    """A UID as it is stored. pydicom would warn of each malformed one, which is often each file."""
    value = getattr(header.get_item(name), "value", None) or ""
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).rstrip("\0 ")


class FrameHeader:
    """What a header says of one of its frames, whether it has one or many."""

    def __init__(self, header: Dataset, index: int) -> None:
        own = header.get("PerFrameFunctionalGroupsSequence")
        self._header = header
        self._groups = [own[index]] if own else []
        self._groups += header.get("SharedFunctionalGroupsSequence") or []

    def get(self, group: str, name: str) -> Any:
        """A frame's own value, else the one that all frames share, else a single-frame file's."""
        for groups in self._groups if group else ():
            if group in groups and (items := groups.get(group)) and name in items[0]:
                return items[0].get(name)
        return self._header.get(name) if name in self._header else None

    def numbers(self, group: str, name: str, size: int) -> np.ndarray | None:
        """The attribute, if it is `size` finite numbers."""
        if (value := self.get(group, name)) is None or value == "":
            return None
        numbers = np.array(value, np.float64).ravel()
        return numbers if numbers.size == size and np.isfinite(numbers).all() else None

    def number(self, group: str, name: str) -> float | None:
        found = self.numbers(group, name, 1)
        return None if found is None else float(found[0])

    def hint(self, group: str, name: str) -> float:
        """A number that only sorts images: 0 if it is absent, or an anonymiser has spoilt it."""
        try:
            return self.number(group, name) or 0
        except ValueError:
            return 0

    def words(self, group: str, name: str) -> tuple[str, ...]:
        value = self.get(group, name) or ()
        return (value,) if isinstance(value, str) else tuple(map(str, value))


def _sop_class(header: Dataset) -> Any:
    return header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
