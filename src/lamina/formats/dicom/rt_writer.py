"""An RT structure set, whose contours lie in the planes of the images that they refer to."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from lamina.core.errors import LaminaError
from lamina.core.overlaps import has_label, labels_in
from lamina.core.palette import label_colour
from lamina.formats import anatomy, contours
from lamina.formats.dicom import identity
from lamina.formats.dicom.frames import Frame, grouped
from lamina.formats.dicom.seg_items import code_item, reference_item, segment_label, sequence_of
from lamina.formats.dicom.seg_note import SegNote
from lamina.formats.dicom.seg_writer import fallback_of, on_series
from lamina.formats.dicom.stacking import Series
from lamina.formats.segments import check_count, segments_of
from lamina.formats.stored import Stored
from lamina.formats.values import label_values

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a study to be called
_TARGETS = ("GTV", "CTV", "PTV")


def write(stored: Stored, path: Path, scratch: Path) -> None:
    series, voxels = on_series(stored, path, "an RTSTRUCT")
    if voxels.shape[3] > 1:
        raise LaminaError(f"{path} cannot hold a mask with several frames. Use a SEG or .nii.gz.")
    labels = segments_of(stored) or [1]
    check_count(path, len(labels))
    fallback = fallback_of(series)
    rt = _structure_set(series, fallback)
    outlines: dict[int, list[Dataset]] = {label: [] for label in labels}
    for k, (frame, *_) in enumerate(series.frames):
        picture = voxels[:, :, k, 0]
        for label in set(labels_in(label_values(picture), stored.overlaps)) - {0}:
            for points in contours.traced(has_label(picture, label, stored.overlaps)):
                outlines[label].append(_contour(points, frame, fallback))
    titles = [segment_label(label, stored.names.get(label)) for label in labels]
    for number, (label, title) in enumerate(zip(labels, titles, strict=True), 1):
        rt.StructureSetROISequence += sequence_of(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=rt.FrameOfReferenceUID,
            ROIName=title,
            ROIGenerationAlgorithm="AUTOMATIC",
        )
        rt.ROIContourSequence += sequence_of(
            ReferencedROINumber=number,
            ROIDisplayColor=list(stored.colours.get(label) or label_colour(label)),
            **({"ContourSequence": outlines[label]} if outlines[label] else {}),
        )
        term = anatomy.term_for(stored.names.get(label, ""), stored.codes)
        rt.RTROIObservationsSequence += sequence_of(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIInterpretedType=_kind(term),
            ROIInterpreter="",
            **({"RTROIIdentificationCodeSequence": code_item(term.type)} if term else {}),
        )
    SegNote.about(stored, series.geometry, 1, list(zip(titles, labels, strict=True))).add_to(rt)
    rt.ensure_file_meta()
    # With explicit value representations, a contour could not be longer than 64 kB.
    rt.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    rt.save_as(scratch, enforce_file_format=True)


def _structure_set(series: Series, fallback: str) -> Dataset:
    rt = identity.derived_from(series.header, fallback)
    rt.SOPClassUID, rt.Modality = uid.RTStructureSetStorage, "RTSTRUCT"
    rt.StructureSetDate, rt.StructureSetTime = rt.ContentDate, rt.ContentTime
    del rt.ContentDate, rt.ContentTime
    rt.SeriesDescription = rt.StructureSetName = "Lamina segmentation, for research only"
    rt.StructureSetLabel, rt.OperatorsName, rt.ApprovalStatus = "Lamina", "", "UNAPPROVED"
    rt.StructureSetROISequence, rt.ROIContourSequence, rt.RTROIObservationsSequence = [], [], []
    sources = [
        sequence_of(
            SeriesInstanceUID=identity.valid_uid(
                own[0].file.series.uid, "SeriesInstanceUID", fallback
            ),
            ContourImageSequence=[_image(frame, fallback) for frame in own],
        )[0]
        for own in grouped([place[0] for place in series.frames], lambda frame: frame.file.series)
    ]
    rt.ReferencedFrameOfReferenceSequence = sequence_of(
        FrameOfReferenceUID=rt.FrameOfReferenceUID,
        RTReferencedStudySequence=sequence_of(
            ReferencedSOPClassUID=_STUDY_CLASS,
            ReferencedSOPInstanceUID=rt.StudyInstanceUID,
            RTReferencedSeriesSequence=sources,
        ),
    )
    return rt


def _contour(points: np.ndarray, frame: Frame, fallback: str) -> Dataset:
    steps = np.asarray(frame.directions).T * frame.spacing_mm
    points_mm = points @ steps.T + frame.position
    (item,) = sequence_of(
        ContourImageSequence=[_image(frame, fallback)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # As bytes, which the file does not tell from decimals: pydicom would check each number.
    data = "\\".join(map(repr, (points_mm.round(5) + 0.0).ravel().tolist()))
    item.add_new("ContourData", "OB", (data + " " * (len(data) % 2)).encode())
    return item


def _image(frame: Frame, fallback: str) -> Dataset:
    image = reference_item(frame, fallback)
    if frame.file.frame_count > 1:
        image.ReferencedFrameNumber = frame.index + 1
    return image


def _kind(term: anatomy.Term | None) -> str:
    if term is None:
        return ""
    if term.type[2] == "Entire body":
        return "EXTERNAL"
    return (
        term.type[2] if term.type[2] in _TARGETS else "ORGAN" * (term.category == anatomy.ANATOMY)
    )
