"""RT structure sets: contours in millimetres, filled on the slices of a scan, and traced back."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, uid

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.labels import meaningful
from lamina.core.overlaps import has_label, labels_in
from lamina.core.palette import Colour, label_colour
from lamina.core.scan import LabelMap, Scan
from lamina.formats.anatomy import interpreted_type, term_for
from lamina.formats.dicom.contours import filled, traced
from lamina.formats.dicom.derived import (
    Derivation,
    Note,
    code_sequence,
    item,
    segment_title,
    telling_code,
)
from lamina.formats.dicom.headers import Header
from lamina.formats.dicom.images import grouped
from lamina.formats.dicom.references import (
    Drawing,
    Drawn,
    Origin,
    check_origin,
    closest,
    frames_drawn_on,
    origin_behind,
    origins_of_rtstruct,
    referenced,
    series_of,
)
from lamina.formats.dicom.series import ImageKey
from lamina.formats.dicom.stacking import pixel_axes
from lamina.formats.grids import indices_of
from lamina.formats.segments import Canvas, check_count, segments_of
from lamina.formats.stored import LPS, Stored
from lamina.formats.values import label_values

_EXCLUSIVE = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _EXCLUSIVE)
_OFF_SLICE = 0.25  # of a slice's step: further than rounding moves a contour
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a study to be called


class _Contour(NamedTuple):
    label: int
    title: str
    place: tuple[int, int]  # the axis across its slice, and that slice's index
    points: np.ndarray  # in the pixels of that slice
    exclusive: bool
    sources: tuple[ImageKey, ...]


def read_rtstruct(
    rt: Header, path: Path, like: Scan | LabelMap | None, wanted: Callable[[str], bool] | None
) -> Stored:
    """The `wanted` structures on the grid of `like`. A file of Lamina's notes its own grid."""
    if rt.cut_short or "ROIContourSequence" not in rt:
        raise LaminaError(f"{path} is cut short, or holds no contours. Copy or export it again.")
    rois = _by_number(rt, "StructureSetROISequence", "ROINumber")
    drawn = _by_number(rt, "ROIContourSequence", "ReferencedROINumber")
    titles = {number: roi.text("ROIName").strip() or str(number) for number, roi in rois.items()}
    closed = _closed_contours(rt)
    note = Note.of(rt)
    geometry = _grid(path, like, note)
    origin, elsewhere = _origin(rt, rois, like, path)
    if note and (labels := note.labels_of(titles)):
        names, colours, known = note.names, note.colours, note.overlaps
        named = meaningful({n: names.get(label, "") for n, label in labels.items()})
    else:  # points, open lines and structures that were never drawn hold no voxels
        labels = {n: n if min(rois) > 0 else n - min(rois) + 1 for n in rois if closed[n]}
        named = {n: titles[n] for n in labels}
        names, known = {labels[n]: titles[n] for n in labels}, {}
        colours = {labels[n]: rgb for n in labels if (rgb := _colour(drawn[n]))}
    unwanted = {n: name for n, name in named.items() if wanted and not wanted(name)}
    if strays := [titles[n] for n in labels if n in elsewhere and n not in unwanted]:
        warn(
            f"Left out of {path}, as drawn on a scan in another frame of reference: "
            f"{', '.join(map(repr, strays))}. Read the file with that scan to get them.",
            "other_frame_of_reference",
        )
    labels = {n: label for n, label in labels.items() if n not in unwanted and n not in elsewhere}
    check_count(path, len(labels))

    contours = [
        contour
        for number, label in labels.items()
        for contour in _on_slices(closed[number], label, titles[number], geometry, like, path)
    ]
    drawings = [Drawing(contour.title, contour.place, contour.sources) for contour in contours]
    # Lamina's own contours refer to the first frame of a cine, and hold for all.
    count, times = frames_drawn_on(drawings, None if note else series_of(like), path)
    canvas = Canvas((*geometry.shape, count), set(labels.values()), path)
    _fill(canvas, contours, times)
    places = {contour.place for contour in contours}
    if not note and len(places) > 2 and not any((axis, k + 1) in places for axis, k in places):
        warn(
            f"{path} has no contours on neighbouring slices, and those between them stay empty. "
            'If they were never drawn, set drawn = "slices" in dataset.toml.',
            "sparse_contours",
        )
    voxels, overlaps = canvas.finished(known)
    observations = _by_number(rt, "RTROIObservationsSequence", "ReferencedROINumber")
    codes = {
        names[labels[number]]: code
        for number, own in observations.items()
        if labels.get(number) in names
        and (code := telling_code(own.item("RTROIIdentificationCodeSequence")))
    }
    names = {label: name for label, name in names.items() if label in labels.values()}
    voxels = voxels if count > 1 else voxels[..., 0]
    stored = Stored(voxels, geometry, Drawn(origin, {}), names=names, colours=colours, codes=codes)
    left_out = tuple(unwanted.values())
    return replace(stored, overlaps=overlaps, left_out=left_out, partial=True, format="rtstruct")


def _by_number(rt: Header, sequence: str, key: str) -> dict[int, Header]:
    numbered = ((own.number(key), own) for own in rt.sequence(sequence))
    return {int(number): own for number, own in numbered if number is not None}


def _origin(
    rt: Header, rois: dict[int, Header], like: Scan | LabelMap | None, path: Path
) -> tuple[Origin, set[int]]:
    """The origin that fits the scan, and the structures that lie in other frames of reference."""
    origins, scan = origins_of_rtstruct(rt), origin_behind(like)
    origin = closest(origins.values(), scan)
    # Contours have positions of their own, so within their series any images will do.
    if not (scan and origin.series & scan.series):
        check_origin(origin, like, path, placed=True)
    own = {"", *origin.frames_of_reference, *(scan.frames_of_reference if scan else ())}
    spaces = {number: roi.stored("ReferencedFrameOfReferenceUID") for number, roi in rois.items()}
    return origin, {number for number, space in spaces.items() if space not in own}


def _grid(path: Path, like: Scan | LabelMap | None, note: Note | None) -> Geometry:
    if like is None and note:
        return note.geometry
    if like is None:
        raise LaminaError(
            f"{path} is an RTSTRUCT, which has contours but no grid. Give its scan too: beside it "
            "in a data set, or as like=scan in Python."
        )
    if not like.geometry.oriented:
        raise LaminaError(
            f"{path} has contours in the patient's coordinates, and {like.title} states no "
            "position. Give the DICOM series that it was drawn on."
        )
    return like.geometry


def _closed_contours(rt: Header) -> dict[float | None, list[Header]]:
    """The closed contours of each structure by its number. Several items may hold some."""
    closed = defaultdict(list)
    for roi in rt.sequence("ROIContourSequence"):
        for own in roi.sequence("ContourSequence"):
            if own.stored("ContourGeometricType").strip() in _CLOSED and own.stored("ContourData"):
                closed[roi.number("ReferencedROINumber")].append(own)
    return closed


def _colour(roi: Header) -> Colour | None:
    parts = [min(max(int(part), 0), 255) for part in roi.numbers("ROIDisplayColor")]
    return (parts[0], parts[1], parts[2]) if len(parts) == 3 else None


def _on_slices(
    items: list[Header],
    label: int,
    title: str,
    geometry: Geometry,
    like: Scan | LabelMap | None,
    path: Path,
) -> list[_Contour]:
    """The contours of one structure, each in the pixels of its slice."""
    what, scan = f"{title!r} in {path}", f"{like.title if like else 'its scan'} ({geometry})"
    contours, beyond = [], False
    depths: dict[tuple[int, int], float] = {}
    for own in items:
        numbers = np.array(own.numbers("ContourData"))
        if numbers.size % 3 or not (np.abs(numbers) < 1e6).all():
            raise LaminaError(
                f"{what} has a contour that is not a list of points. Export it again."
            )
        points = indices_of(numbers.reshape(-1, 3) @ LPS[:3, :3], geometry)
        # A dot or a line lies in several planes, of which the acquired one is meant.
        flat = (axis for axis in geometry.slicing.axes if np.ptp(points[:, axis]) <= _OFF_SLICE)
        axis = next(flat, geometry.slice_axis)
        depth = points[:, axis].mean()
        place = axis, round(depth)
        outside = np.abs(points - np.clip(points, 0, np.array(geometry.shape) - 1))
        beyond |= bool((outside > 1).any())
        if not 0 <= place[1] < geometry.shape[axis]:
            beyond = True
            continue
        other_plane = abs(depths.setdefault(place, depth) - depth) > _OFF_SLICE / 2
        if other_plane or np.abs(points[:, axis] - place[1]).max() > _OFF_SLICE:
            raise LaminaError(
                f"{what} has contours that lie between or across the slices of {scan}. Give the "
                "series that it was drawn on."
            )
        exclusive = own.stored("ContourGeometricType") == _EXCLUSIVE
        sources = referenced(own.sequence("ContourImageSequence"))
        outline = np.delete(points, axis, axis=1)
        contours.append(_Contour(label, title, place, outline, exclusive, sources))
    if beyond and isinstance(like, LabelMap):  # which may be cropped
        raise LaminaError(f"{what} reaches beyond {scan}. Give the scan that it was drawn on.")
    if beyond:
        warn(f"{what} reaches beyond {scan}, and is cut off there.", "contours_beyond_scan")
    return contours


def _fill(canvas: Canvas, contours: list[_Contour], times: list[Collection[int]]) -> None:
    together = defaultdict(list)
    for contour, own in zip(contours, times, strict=True):
        for time in own:
            together[contour.label, contour.place, time].append(contour)
    for (label, (axis, index), time), group in together.items():
        where = (*(index if n == axis else slice(None) for n in range(3)), time)
        outlines, exclusive = [c.points for c in group], any(c.exclusive for c in group)
        canvas.paint(
            filled(outlines, canvas.voxels[where].shape, exclusive=exclusive), label, where
        )


def write_rtstruct(stored: Stored, path: Path, scratch: Path) -> None:
    """Write a structure set, whose contours lie in the planes of the images that they refer to."""
    derivation = Derivation(stored, path, "an RTSTRUCT", numeric_uids=False)
    if derivation.labels.shape[3] > 1:
        raise LaminaError(f"{path} cannot hold a mask with several frames. Use a SEG or .nii.gz.")
    labels = segments_of(stored) or [1]
    check_count(path, len(labels))
    rt = _structure_set(derivation)
    outlines: dict[int, list[Dataset]] = {label: [] for label in labels}
    for k in range(derivation.labels.shape[2]):
        picture = derivation.labels[:, :, k, 0]
        for label in set(labels_in(label_values(picture), stored.overlaps)) - {0}:
            pieces = traced(has_label(picture, label, stored.overlaps))
            outlines[label] += [_contour(points, derivation, k) for points in pieces]
    titles = [segment_title(label, stored.names.get(label)) for label in labels]
    for number, (label, title) in enumerate(zip(labels, titles, strict=True), 1):
        rt.StructureSetROISequence.append(
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=rt.FrameOfReferenceUID,
                ROIName=title,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        colour = list(stored.colours.get(label) or label_colour(label))
        rt.ROIContourSequence.append(item(ReferencedROINumber=number, ROIDisplayColor=colour))
        if outlines[label]:
            rt.ROIContourSequence[-1].ContourSequence = outlines[label]
        rt.RTROIObservationsSequence.append(
            _observation(number, stored.names.get(label, ""), stored)
        )
    # With explicit value representations, a contour could not be longer than 64 kB.
    derivation.save(scratch, uid.ImplicitVRLittleEndian, list(zip(titles, labels, strict=True)))


def _structure_set(derivation: Derivation) -> Dataset:
    rt = derivation.dataset
    rt.SOPClassUID, rt.Modality = uid.RTStructureSetStorage, "RTSTRUCT"
    rt.StructureSetDate, rt.StructureSetTime = rt.SeriesDate, rt.SeriesTime
    rt.StructureSetName = rt.SeriesDescription
    rt.StructureSetLabel, rt.OperatorsName, rt.ApprovalStatus = "Lamina", "", "UNAPPROVED"
    rt.StructureSetROISequence, rt.ROIContourSequence, rt.RTROIObservationsSequence = [], [], []
    slices = [place[0] for place in derivation.series.images]
    sources = [
        item(
            SeriesInstanceUID=derivation.uid(own[0].setup.series.uid, "SeriesInstanceUID"),
            ContourImageSequence=list(map(derivation.reference, own)),
        )
        for own in grouped(slices, lambda image: image.setup.series)
    ]
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=rt.StudyInstanceUID,
        RTReferencedSeriesSequence=sources,
    )
    rt.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=rt.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    ]
    return rt


def _contour(points: np.ndarray, derivation: Derivation, k: int) -> Dataset:
    series = derivation.series
    points_mm = points @ pixel_axes(series.plane).T + np.asarray(series.positions)[k]
    contour = item(
        ContourImageSequence=[derivation.reference(series.images[k][0])],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # As bytes, which the file does not tell from decimals: pydicom would check each number.
    data = "\\".join(map(repr, (points_mm.round(5) + 0.0).ravel().tolist()))
    contour.add_new("ContourData", "OB", (data + " " * (len(data) % 2)).encode())
    return contour


def _observation(number: int, name: str, stored: Stored) -> Dataset:
    term = term_for(name, stored.codes)
    observation = item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=interpreted_type(name, term),
        ROIInterpreter="",
    )
    if term:
        observation.SegmentedPropertyCategoryCodeSequence = code_sequence(term.category)
        observation.RTROIIdentificationCodeSequence = code_sequence(term.type, term.side)
    return observation
