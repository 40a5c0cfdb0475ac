"""What SEG and RTSTRUCT have in common: their source's identity, codes, and Lamina's note."""

import hashlib
import re
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import UID, SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds, validate_value

from lamina.core import __version__
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.palette import label_text
from lamina.core.scan import Code
from lamina.formats.anatomy import telling
from lamina.formats.dicom.headers import Header
from lamina.formats.dicom.images import Image
from lamina.formats.dicom.references import stand_in_uid
from lamina.formats.dicom.series import Series
from lamina.formats.stored import Stored

# The standard wants these present, even if empty.
REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "StudyID", "AccessionNumber"),
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription", "PatientAge")
_SHORT_CODE = 16  # characters


class Note(BaseModel):
    """What a SEG or RTSTRUCT cannot say, in a private element: the whole grid and the labels."""

    shape: tuple[int, int, int]
    affine: list[list[float]]
    slice_offsets_mm: tuple[float, ...] | None
    times: int
    segments: list[tuple[str, int]]  # each segment's name in the file, and its label
    names: dict[int, str]
    colours: dict[int, tuple[int, int, int]]
    overlaps: dict[int, tuple[int, ...]] = {}

    @classmethod
    def of(cls, header: Header) -> Self | None:
        text = header.get("lamina_note")
        return cls.model_validate_json(text.rstrip(b"\0 ")) if text else None

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.shape, np.array(self.affine), slice_offsets_mm=self.slice_offsets_mm)

    def labels_of(self, titles: dict[int, str]) -> dict[int, int] | None:
        """The label of each segment by its number, unless an editor has changed the segments."""
        numbered = dict(enumerate(self.segments, 1))
        same = titles == {number: title for number, (title, _) in numbered.items()}
        return {number: label for number, (_, label) in numbered.items()} if same else None


class Derivation:
    """A mask on its DICOM series, and a new instance in that study which is to hold it.

    The new instance names its source by the source's own UIDs, even where those break the
    standard's rules, since an archive knows the images by no others. Only a missing UID gets a
    stand-in. With `numeric_uids`, so does one with letters, which many programs refuse to parse.

    Attributes:
        series: The source.
        labels: The mask as [column, row, slice, frame], in the order of the source.
        dataset: The new instance, with its patient and study filled in.
    """

    def __init__(self, stored: Stored, path: Path, kind: str, *, numeric_uids: bool) -> None:
        series = stored.header
        if not isinstance(series, Series) or not (
            series.geometry.oriented and series.plane.spacing_mm
        ):
            raise LaminaError(
                f"{path} cannot be written: {kind} refers to a DICOM series that has positions "
                "and spacing, and this mask is not of one. Write .nii.gz or .seg.nrrd."
            )
        order = stored.geometry.order_onto(series.geometry)
        labels = stored.voxels if stored.voxels.ndim == 4 else stored.voxels[..., None]
        if order is None or labels.shape[3] not in (1, len(series.images[0])):
            raise LaminaError(
                f"{path} cannot be written: the mask ({stored.geometry}) is not on the grid of its "
                f"series ({series.geometry}), or has other frames. Resample the mask to that grid."
            )
        self.series, self.labels = series, order.apply(labels)
        self._stored, self._path, self._numeric_uids = stored, path, numeric_uids
        self._replaced: set[str] = set()
        source = bytes(series.images[0][0].path)
        self._seed = hashlib.sha256(series.geometry.affine.tobytes() + source).hexdigest()
        self.dataset = self._new_instance(series.header)

    def _new_instance(self, source: Header) -> Dataset:
        now = datetime.now()
        copied = {name: _valid_text(source, name) for name in (*REQUIRED, *_OPTIONAL)}
        first = self.series.images[0][0].setup
        return item(
            SpecificCharacterSet="ISO_IR 192",
            **{name: text for name, text in copied.items() if text or name in REQUIRED},
            PositionReferenceIndicator=_valid_text(source, "PositionReferenceIndicator"),
            StudyInstanceUID=self.uid(first.exam.study_uid, "StudyInstanceUID"),
            FrameOfReferenceUID=self.uid(first.frame_of_reference, "FrameOfReferenceUID"),
            SeriesInstanceUID=generate_uid(None),
            SOPInstanceUID=generate_uid(None),
            SeriesNumber=900,
            InstanceNumber=1,
            SeriesDate=f"{now:%Y%m%d}",
            SeriesTime=f"{now:%H%M%S}",
            SeriesDescription="Lamina segmentation, for research only",
            Manufacturer="Lamina",
            ManufacturerModelName="Lamina",
            SoftwareVersions=__version__,
            DeviceSerialNumber="0",
        )

    def uid(self, text: str, name: str, seed: str = "") -> str:
        """What to write for the source's attribute `name`, which holds `text`."""
        if re.fullmatch(r"[0-9.]+" if self._numeric_uids else r"[!-\[\]-~]+", text):
            return text
        self._replaced.add(name)
        return stand_in_uid(text, name, self._seed + seed)

    def reference(self, image: Image, *, to_frame: bool = True) -> Dataset:
        """The item that names a source image."""
        reference = item(
            ReferencedSOPClassUID=image.setup.sop_class or SecondaryCaptureImageStorage,
            ReferencedSOPInstanceUID=self.uid(image.uid, "SOPInstanceUID", str(image.path)),
        )
        if to_frame and image.frame_count > 1:
            reference.ReferencedFrameNumber = image.index + 1
        return reference

    def save(self, scratch: Path, syntax: str, segments: list[tuple[str, int]]) -> None:
        """Add the note, with each segment's name and label, and write the file."""
        stored, grid = self._stored, self.series.geometry
        note = Note(
            shape=grid.shape,
            affine=grid.affine.tolist(),
            slice_offsets_mm=grid.slice_offsets_mm,
            times=self.labels.shape[3],
            segments=segments,
            names=dict(stored.names),
            colours=dict(stored.colours),
            overlaps=dict(stored.overlaps),
        )
        block = self.dataset.private_block(0x0063, "LAMINA 1", create=True)
        block.add_new(0x01, "UT", note.model_dump_json())
        self.dataset.ensure_file_meta()
        self.dataset.file_meta.TransferSyntaxUID = UID(syntax)
        self.dataset.save_as(scratch, enforce_file_format=True)
        if self._replaced:
            warn(
                f"The scan of {self._path} has no usable {', '.join(sorted(self._replaced))}, so "
                "a stand-in is written. Other programs may not link the two.",
                "stand_in_uids",
            )


def _valid_text(source: Header, name: str) -> str:
    """An attribute of the source, or "" where an anonymiser broke it."""
    text = source.text(name).strip()
    if name == "PatientSex":
        return text if text in ("M", "F", "O") else ""
    try:
        validate_value(dictionary_VR(name), text, config.RAISE)
        if text and dictionary_VR(name) == "DA":
            datetime.strptime(text, "%Y%m%d")
    except ValueError:
        return ""
    return "" if "\\" in text else text


def item(**attributes: Any) -> Dataset:
    """A data set of these attributes. UIDs are not checked, since they are the source's."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        if keyword.endswith("UID"):
            dataset[keyword] = DataElement(keyword, "UI", value, validation_mode=config.IGNORE)
        else:
            setattr(dataset, keyword, value)
    return dataset


def code_sequence(code: Code, side: Code | None = None) -> list[Dataset]:
    """A code, with the side of the body as its modifier."""
    scheme, value, meaning = code
    key = "CodeValue" if len(value) <= _SHORT_CODE else "LongCodeValue"
    coded = item(CodingSchemeDesignator=scheme, CodeMeaning=meaning, **{key: value})
    if side:
        coded.SegmentedPropertyTypeModifierCodeSequence = code_sequence(side)
    return [coded]


def code_in(coded: Header) -> Code:
    value = coded.text("CodeValue") or coded.text("LongCodeValue")
    return coded.text("CodingSchemeDesignator"), value.strip(), coded.text("CodeMeaning")


def telling_code(coded: Header) -> Code | None:
    """The code in an item, if it says anything about the structure."""
    return telling(code_in(coded)) if coded else None


def segment_title(label: int, name: str | None) -> str:
    """A structure's name as a DICOM string can hold it."""
    plain = re.sub(r"[\\\x00-\x1f\x7f]", " ", name or "").encode()[:64].decode(errors="ignore")
    return plain.strip() or label_text(label)


def decimals(numbers: Any) -> list[str]:
    return [format_number_as_ds(round(number, 10)) for number in np.ravel(numbers).tolist()]
