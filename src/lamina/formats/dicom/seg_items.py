"""The items of a SEG's sequences: its segments, its frames, and the images that they refer to."""

import re
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from lamina.formats.colours import Colour, label_text
from lamina.formats.dicom import identity
from lamina.formats.dicom.frames import Frame
from lamina.palette import label_colour

_TISSUE = ("85756007", "SCT", "Tissue")  # a label's name is free text, from which no code follows
_SOURCE_IMAGE = ("121322", "DCM", "Source image for image processing operation")
_SEGMENTATION = ("113076", "DCM", "Segmentation")


def segment_item(number: int, value: int, name: str | None, colour: Colour | None) -> Dataset:
    import highdicom

    plain = re.sub(r"[\\\x00-\x1f\x7f]", " ", name or "").encode()[:64].decode(errors="ignore")
    lab = highdicom.color.CIELabColor.from_rgb(*(colour or label_colour(value)))
    return sequence_of(
        SegmentNumber=number,
        SegmentLabel=plain.strip() or label_text(value),
        SegmentDescription=f"Label {label_text(value)}",
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="Lamina",
        SegmentedPropertyCategoryCodeSequence=_code(*_TISSUE),
        SegmentedPropertyTypeCodeSequence=_code(*_TISSUE),
        RecommendedDisplayCIELabValue=list(lab.value),
    )[0]


def frame_item(source: Frame, indices: list[int], fallback: str) -> Dataset:
    image = reference_item(source, fallback)
    if source.file.frame_count > 1:
        image.ReferencedFrameNumber = source.index + 1
    image.PurposeOfReferenceCodeSequence = _code(*_SOURCE_IMAGE)
    image.SpatialLocationsPreserved = "YES"
    content = sequence_of(DimensionIndexValues=indices)
    if len(indices) == 3:
        content[0].TemporalPositionIndex = indices[2]
    return sequence_of(
        DerivationImageSequence=sequence_of(
            SourceImageSequence=[image], DerivationCodeSequence=_code(*_SEGMENTATION)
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


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return sequence_of(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def decimals(numbers: Any) -> list[str]:
    return [format_number_as_ds(round(number, 10)) for number in np.ravel(numbers).tolist()]
