"""A binary DICOM segmentation, each of whose frames has the position of the image it refers to.

It is written by hand, as highdicom refuses anonymised sources and cannot hold a cine's frames.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from lamina.core.errors import LaminaError
from lamina.core.overlaps import has_label, labels_in
from lamina.formats.dicom import identity
from lamina.formats.dicom.frames import grouped
from lamina.formats.dicom.seg_items import (
    decimals,
    frame_item,
    reference_item,
    segment_item,
    sequence_of,
)
from lamina.formats.dicom.seg_note import SegNote
from lamina.formats.dicom.stacking import Series
from lamina.formats.segments import check_count
from lamina.formats.stored import Stored
from lamina.formats.values import label_values

_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
    ("TemporalPositionIndex", "FrameContentSequence"),
)


def write(stored: Stored, path: Path, scratch: Path) -> None:
    series, labels = on_series(stored, path, "a DICOM SEG")
    times = labels.shape[3]
    overlaps = stored.overlaps
    held = {at: label_values(labels[:, :, *at]) for at in np.ndindex(labels.shape[2:])}
    present = {
        (label, k, time)
        for (k, time), values in held.items()
        for label in labels_in(values, overlaps)
        if label != 0
    }
    # A SEG needs a segment and a frame, even if both are empty.
    entries = sorted(present) or [(min(set(stored.names) - {0}, default=1), 0, 0)]
    numbers = {value: n for n, value in enumerate(sorted({entry[0] for entry in entries}), 1)}
    check_count(path, len(numbers))
    fallback = fallback_of(series)
    seg = identity.derived_from(series.header, fallback)
    _describe(seg, series, times)
    shared = (len(overlaps.get(value, ())) > 1 for values in held.values() for value in values)
    seg.SegmentsOverlap = "YES" if any(shared) else "NO"
    seg.SegmentSequence = [segment_item(n, value, stored) for value, n in numbers.items()]
    sources = {frame.file: frame for place in series.frames for frame in place}
    seg.ReferencedSeriesSequence = [
        sequence_of(
            SeriesInstanceUID=identity.valid_uid(
                own[0].file.series.uid, "SeriesInstanceUID", fallback
            ),
            ReferencedInstanceSequence=[reference_item(frame, fallback) for frame in own],
        )[0]
        for own in grouped(list(sources.values()), lambda frame: frame.file.series)
    ]
    ranks = {k: rank for rank, k in enumerate(sorted({entry[1] for entry in entries}), 1)}
    seg.PerFrameFunctionalGroupsSequence = [
        frame_item(
            series.frames[k][time],
            [numbers[value], ranks[k], time + 1][: 2 + (times > 1)],
            fallback,
        )
        for value, k, time in entries
    ]
    seg.NumberOfFrames = len(entries)
    pictures = (has_label(labels[:, :, k, t], label, overlaps).T for label, k, t in entries)
    seg.add_new("PixelData", "OB", _pack(pictures))
    titles = [(s.SegmentLabel, v) for s, v in zip(seg.SegmentSequence, numbers, strict=True)]
    SegNote.about(stored, series.geometry, times, titles).add_to(seg)
    seg.ensure_file_meta()
    seg.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    seg.save_as(scratch, enforce_file_format=True)


def fallback_of(series: Series) -> str:
    """What stands in for the UIDs that an anonymiser has removed."""
    source = bytes(series.folder / series.frames[0][0].file.name)
    return hashlib.sha256(series.geometry.affine.tobytes() + source).hexdigest()


def on_series(stored: Stored, path: Path, kind: str) -> tuple[Series, np.ndarray]:
    """The source series, and labels[column, row, slice, time] in its order."""
    series = stored.header
    if not isinstance(series, Series) or not (
        series.geometry.oriented and series.geometry.known[0]
    ):
        raise LaminaError(
            f"{path} cannot be written: {kind} refers to a DICOM series that has positions "
            "and spacing, and this mask is not of one. Write .nii.gz or .seg.nrrd."
        )
    order = stored.geometry.order_onto(series.geometry)
    labels = stored.voxels if stored.voxels.ndim == 4 else stored.voxels[..., None]
    if order is None or labels.shape[3] not in (1, len(series.frames[0])):
        raise LaminaError(
            f"{path} cannot be written: the mask ({stored.geometry}) is not on the grid of its "
            f"series ({series.geometry}), or has other frames. Resample the mask to that grid."
        )
    return series, order.apply(labels)


def _describe(seg: Dataset, series: Series, times: int) -> None:
    first = series.frames[0][0]
    seg.SOPClassUID, seg.Modality = uid.SegmentationStorage, "SEG"
    seg.SeriesDescription = seg.ContentDescription = "Lamina segmentation, for research only"
    seg.ContentLabel, seg.ContentCreatorName = "SEGMENTATION", ""
    seg.ImageType = ["DERIVED", "PRIMARY"]
    seg.SegmentationType = "BINARY"
    seg.Columns, seg.Rows = first.file.size
    seg.SamplesPerPixel, seg.PhotometricInterpretation = 1, "MONOCHROME2"
    seg.BitsAllocated, seg.BitsStored, seg.HighBit, seg.PixelRepresentation = 1, 1, 0, 0
    seg.LossyImageCompression = "01" if series.header.get("LossyImageCompression") == "01" else "00"
    organisation = uid.generate_uid(None)
    seg.DimensionOrganizationSequence = sequence_of(DimensionOrganizationUID=organisation)
    seg.DimensionIndexSequence = [
        sequence_of(
            DimensionOrganizationUID=organisation,
            DimensionIndexPointer=Tag(name),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=name,
        )[0]
        for name, group in _DIMENSIONS[: 2 + (times > 1)]
    ]
    # Readers rebuild the grid from this step, so it is measured, and not copied from a tag.
    gaps = np.diff(np.array([place[0].position for place in series.frames]) @ first.normal)
    uneven = series.geometry.slice_offsets_mm is not None
    step = (gaps.min() if uneven else gaps.mean()) if gaps.size else first.lone_step_mm
    measures = sequence_of(PixelSpacing=decimals(np.asarray(first.spacing_mm)[::-1]))
    measures[0].SliceThickness = decimals([step or 1])
    if step and (not uneven or np.allclose(gaps / step, np.rint(gaps / step), atol=0.01)):
        measures[0].SpacingBetweenSlices = decimals([step])
    seg.SharedFunctionalGroupsSequence = sequence_of(
        PlaneOrientationSequence=sequence_of(ImageOrientationPatient=decimals(first.directions)),
        PixelMeasuresSequence=measures,
    )


def _pack(pictures: Iterable[np.ndarray]) -> bytes:
    """Bits with no padding between frames, and an even number of bytes in all."""
    packed, left_over = bytearray(), np.zeros(0, bool)
    for picture in pictures:
        bits = np.concatenate([left_over, picture.ravel()])
        whole = bits.size // 8 * 8
        packed += np.packbits(bits[:whole], bitorder="little").tobytes()
        left_over = bits[whole:]
    packed += np.packbits(left_over, bitorder="little").tobytes()
    return bytes(packed + b"\0" * (len(packed) % 2))
