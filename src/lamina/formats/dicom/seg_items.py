"""The items of a SEG's sequences: its segments, its frames, and the images that they refer to."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from lamina.core.palette import label_colour
from lamina.core.scan import Code
from lamina.formats.anatomy import TISSUE, Term, telling, term_for
from lamina.formats.colours import label_text
from lamina.formats.dicom import identity
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.headers import text
from lamina.formats.stored import Stored

_SOURCE_IMAGE = ("DCM", "121322", "Source image for image processing operation")
_SEGMENTATION = ("DCM", "113076", "Segmentation")
_SHORT_CODE = 16  # characters


def segment_label(value: int, name: str | None) -> str:
    plain = re.sub(r"[\\\x00-\x1f\x7f]", " ", name or "").encode()[:64].decode(errors="ignore")
    return plain.strip() or label_text(value)


def segment_item(number: int, value: int, stored: Stored) -> Dataset:
    import highdicom

    lab = highdicom.color.CIELabColor.from_rgb(*(stored.colours.get(value) or label_colour(value)))
    term = term_for(stored.names.get(value, ""), stored.codes) or Term(TISSUE, TISSUE)
    kind = code_item(term.type)
    if term.side:
        kind[0].SegmentedPropertyTypeModifierCodeSequence = code_item(term.side)
    return sequence_of(
        SegmentNumber=number,
        SegmentLabel=segment_label(value, stored.names.get(value)),
        SegmentDescription=f"Label {label_text(value)}",
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="Lamina",
        SegmentedPropertyCategoryCodeSequence=code_item(term.category),
        SegmentedPropertyTypeCodeSequence=kind,
        RecommendedDisplayCIELabValue=list(lab.value),
    )[0]


def frame_item(source: Frame, indices: list[int], fallback: str) -> Dataset:
    image = reference_item(source, fallback)
    if source.file.frame_count > 1:
        image.ReferencedFrameNumber = source.index + 1
    image.PurposeOfReferenceCodeSequence = code_item(_SOURCE_IMAGE)
    image.SpatialLocationsPreserved = "YES"
    content = sequence_of(DimensionIndexValues=indices)
    if len(indices) == 3:
        content[0].TemporalPositionIndex = indices[2]
    return sequence_of(
        DerivationImageSequence=sequence_of(
            SourceImageSequence=[image], DerivationCodeSequence=code_item(_SEGMENTATION)
        ),
        FrameContentSequence=content,
        PlanePositionSequence=sequence_of(ImagePositionPatient=decimals(source.position)),
        SegmentIdentificationSequence=sequence_of(ReferencedSegmentNumber=indices[0]),
    )[0]


def reference_item(source: Frame, fallback: str) -> Dataset:
    file = source.file
    return sequence_of(
        ReferencedSOPClassUID=file.sop_class or uid.SecondaryCaptureImageStorage,
        ReferencedSOPInstanceUID=identity.valid_uid(
            file.uid, "SOPInstanceUID", fallback + file.name
        ),
    )[0]


def sequence_of(**attributes: Any) -> list[Dataset]:
    """A sequence of one item."""
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return [item]


def code_item(code: Code) -> list[Dataset]:
    scheme, value, meaning = code
    key = "CodeValue" if len(value) <= _SHORT_CODE else "LongCodeValue"
    return sequence_of(CodingSchemeDesignator=scheme, CodeMeaning=meaning, **{key: value})


def given_code(items: Sequence[Dataset] | None) -> Code | None:
    """The code in a sequence, if it says anything."""
    if not items:
        return None
    value = text(items[0], "CodeValue") or text(items[0], "LongCodeValue")
    return telling((text(items[0], "CodingSchemeDesignator"), value, text(items[0], "CodeMeaning")))


def decimals(numbers: Any) -> list[str]:
    return [format_number_as_ds(round(number, 10)) for number in np.ravel(numbers).tolist()]
